// npm test [-- PART...]: sets the machine up and runs the tests. With --long, the long runs instead.
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { prepareMachine } from './setup/machine.js';
import { build, main, requireRoot, SetupError } from './setup/project.js';
import { runJob } from './test/run-job.js';

/** One more than there are cores, since a job spends some of its time waiting for silence. */
const LANES = availableParallelism() + 1;
const CAUSE_LINES = 20;

const ensureKernel = async (name) => (await import('#lab/guest/kernels.js')).ensureGuestKernel(name);
const ensureReleased = async () => (await import('#lab/released.js')).ensureReleased();

/** User-mode Linux depends on details of the host's processor and kernel. Where it does not boot, QEMU does. */
async function prepareIpvs() {
  const kernel = (await import('#lab/guest/kernels.js')).chooseKernel(undefined, true);
  if (!kernel) return;
  try {
    await (await import('#lab/guest/guest.js')).runInGuest(['true'], { kernel });
  } catch (error) {
    if (kernel !== 'user-mode') throw error;
    console.error(error, '\nUser-mode Linux does not run here. IPVS mode is tested under QEMU, which is much slower.');
    process.env.FAIRLEAD_LAB_KERNEL = 'current';
    await ensureKernel('current');
  }
}

/** All that needs the network, which the tests do not have. In the order in which it is done. */
const SET_UP = {
  machine() {
    requireRoot('npm test', 'The unit tests need none: npm run test:quick');
    return prepareMachine();
  },
  released: ensureReleased,
  precompiled: async () => (await import('#lab/precompile.js')).precompiledPrograms(),
  ipvs: prepareIpvs,
  current: () => ensureKernel('current'),
  'debian-11': () => ensureKernel('debian-11'),
  'nft-tools': async () => (await import('#lab/nft-releases.js')).ensureNftTools(),
  'lts-node': async () => (await import('./setup/kubelets.js')).ensureLtsNode(),
  kubelets: async () => (await import('./setup/kubelets.js')).prepareKubelets(await ensureReleased()),
};

async function selectJobs(words, isLong) {
  const { fileJobs, longJobs, usualJobs } = await import('./test/jobs.js');
  const jobs = isLong ? longJobs() : usualJobs();
  if (words.length === 0) return jobs;
  return words.flatMap((word) => {
    const chosen = word.startsWith('test/')
      ? fileJobs().filter(({ name }) => name.startsWith(word))
      : jobs.filter(({ part }) => part === word);
    if (chosen.length > 0) return chosen;
    const parts = [...new Set(jobs.map(({ part }) => part))].join(', ');
    throw new SetupError(
      `${JSON.stringify(word)} names no test. Give a file or folder below test/, or one of ${parts}.`,
    );
  });
}

function scenariosThatNeverRan(results) {
  const ran = new Set(results.filter(({ isInapplicable }) => !isInapplicable).map(({ scenario }) => scenario));
  const unrun = new Set(results.map(({ scenario }) => scenario).filter((id) => !ran.has(id)));
  return [...unrun].map((id) => ({ name: `scenario ${id}`, cause: 'It applied in no mode.' }));
}

/** It repeats each cause, since a log of this length is often kept only by its end. */
function printSummary(runs, results, setUpSeconds) {
  const seconds = new Map([['set-up', setUpSeconds]]);
  for (const run of runs) seconds.set(run.job.part, (seconds.get(run.job.part) ?? 0) + run.seconds);
  seconds.set(`all, ${LANES} at a time`, process.uptime());
  for (const [part, time] of seconds) console.log(`${time.toFixed(0).padStart(5)} s  ${part}`);
  const failures = results.filter(({ cause }) => cause !== undefined);
  for (const { name, cause } of failures) {
    const lines = cause.split('\n').filter((line) => line.trim() !== '');
    console.log([`✖ ${name}`, ...lines.slice(0, CAUSE_LINES)].join('\n    '));
  }
  const counted = results.filter(({ isInapplicable }) => !isInapplicable);
  console.log(`${counted.length - failures.length} passed, ${failures.length} failed`);
  return failures.length;
}

await main(async () => {
  const { values, positionals } = parseArgs({ allowPositionals: true, options: { long: { type: 'boolean' } } });
  build();
  const jobs = await selectJobs(positionals, values.long);
  const ready = {};
  for (const [need, setUp] of Object.entries(SET_UP)) {
    if (jobs.some(({ needs }) => needs.includes(need))) ready[need] = await setUp();
  }
  const setUpSeconds = process.uptime();
  const runs = [];
  const lane = async () => {
    for (let job = jobs.shift(); job; job = jobs.shift()) runs.push(await runJob(job, ready));
  };
  await Promise.all(Array.from({ length: LANES }, lane));
  const results = runs.flatMap((run) => run.results);
  if (positionals.length === 0 && !values.long) results.push(...scenariosThatNeverRan(results));
  return printSummary(runs, results, setUpSeconds) > 0 ? 1 : 0;
});
