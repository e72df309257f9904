import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { PACKAGE_ROOT } from '#built/base/version.js';

export const PROGRAM = join(PACKAGE_ROOT, 'dist', 'cli', 'main.js');

/** Runs the command to its end, outside any cluster. */
export function fairlead(...args) {
  return spawnSync(process.execPath, [PROGRAM, ...args], { encoding: 'utf8', env: { PATH: process.env.PATH } });
}
