// These scripts run in a bare clone, so they import nothing but Node's own modules until `build` has run.
import { spawnSync } from 'node:child_process';
import { dirname, join } from 'node:path';

export const ROOT = dirname(dirname(import.meta.dirname));

/** Something that the user must mend. It is shown without a stack. */
export class SetupError extends Error {}

/** Its output goes to stderr, which leaves stdout to the command that the user asked for. */
export function run(program, args, env = {}) {
  const options = { cwd: ROOT, stdio: ['ignore', 2, 2], env: { ...process.env, ...env } };
  const { status, error } = spawnSync(program, args, options);
  if (status !== 0) throw new SetupError(`${[program, ...args].join(' ')} failed${error ? `: ${error.message}` : '.'}`);
}

export function requireRoot(command, alternative = '') {
  if (process.platform !== 'linux') throw new SetupError(`${command} needs Linux.`);
  if (process.getuid() === 0) return;
  const advice = `Run: sudo env "PATH=$PATH" ${command}`;
  throw new SetupError(`${command} needs root, to create network namespaces. ${advice}\n${alternative}`.trimEnd());
}

export function build() {
  run(process.execPath, [join(ROOT, 'scripts', 'build.js')]);
}

export async function main(work) {
  try {
    process.exitCode = await work();
  } catch (error) {
    console.error(error instanceof SetupError ? error.message : error);
    process.exitCode = 1;
  }
}
