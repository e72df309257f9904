import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../setup/project.js';

const RESULTS = join(ROOT, '.cache', 'results');
const LIMITS_MS = { tests: 30 * 60_000 };
const LAST_LINES = 20;
const FRUGAL = {
  // No test reaches an outside server, and Node would spend 50 ms of each start on reading those certificates.
  NODE_EXTRA_CA_CERTS: undefined,
  // The cores are all busy, so Kubernetes gains nothing by threads that spin for work or collect garbage early.
  GOMAXPROCS: '1',
  GOGC: '400',
};
/** Node 20 parses its own authorities, for 40 ms, even in a proxy that is given the cluster's. */
const WITHOUT_PUBLIC_AUTHORITIES = { NODE_OPTIONS: '--use-openssl-ca', SSL_CERT_FILE: '/dev/null' };

/** Each returns a list of `{ name, cause }`, without a cause for what passed. */
const READERS = {
  tests: (text, job) =>
    text
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line))
      .map(({ name, cause }) => ({ name: `${job.name}: ${name}`, cause })),
  scenarios: (text, job) =>
    JSON.parse(text).map(({ id, status, detail }) => ({
      name: `${job.name}: scenario ${id}`,
      cause: status === 'failed' ? detail : undefined,
      scenario: id,
      isInapplicable: status === 'inapplicable',
    })),
};

/** `ready` has what the set-up returned. Scenarios show their output as it comes, and the rest when they end. */
export async function runJob(job, ready) {
  const file = join(RESULTS, `${job.name.replace(/\W+/g, '-')}.json`);
  mkdirSync(RESULTS, { recursive: true });
  rmSync(file, { force: true });
  const startedAt = Date.now();
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', ...job.command(file, ready)], {
    cwd: ROOT,
    env: {
      ...process.env,
      ...FRUGAL,
      ...(job.kind === 'scenarios' && WITHOUT_PUBLIC_AUTHORITIES),
      ...(job.needs.includes('precompiled') && ready.precompiled),
      SHARED_DIR: RESULTS,
      ...job.env,
    },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: LIMITS_MS[job.kind],
    killSignal: 'SIGKILL',
  });
  const isLive = job.kind === 'scenarios';
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => {
      output += text;
      if (isLive) process.stdout.write(text);
    });
  }
  const [status, signal] = await once(child, 'close');
  const seconds = Math.round((Date.now() - startedAt) / 1000);
  console.log(`\n▶ ${job.name} (${seconds} s)\n${isLive ? '' : output}`);

  const results = existsSync(file) ? READERS[job.kind](readFileSync(file, 'utf8'), job) : [];
  if (job.kind === 'command' && status === 0) results.push({ name: job.name });
  if ((status !== 0 || results.length === 0) && !results.some(({ cause }) => cause !== undefined)) {
    const cause = output.trimEnd().split('\n').slice(-LAST_LINES).join('\n');
    results.push({ name: `${job.name} ended with status ${status ?? signal} after ${results.length} results`, cause });
  }
  return { job, seconds, results };
}
