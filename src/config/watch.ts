import { statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { describeError } from '../base/errors.js';
import type { Logger } from '../base/log.js';
import { configure } from './load.js';
import { type ConfigFile, readConfigFile } from './read-file.js';

const PERIOD_MS = 1000;

interface Reading {
  readonly text?: string;
  readonly problem?: string;
}

interface WatchOptions {
  readonly flags: ReadonlyMap<string, unknown>;
  readonly log: Logger;
  readonly signal: AbortSignal;
  readonly periodMs?: number;
}

/**
 * Resolves to true once the file holds other text that is valid, and to false on abort. Broken text is logged once.
 * Reading by path follows a ConfigMap's swap of symlinks and an editor's rename alike, and needs no inotify watch,
 * of which busy nodes run out.
 */
export async function waitForValidChange(file: ConfigFile, options: WatchOptions): Promise<boolean> {
  const { flags, log, signal, periodMs = PERIOD_MS } = options;
  // A pipe can be read only once.
  if (statSync(file.path, { throwIfNoEntry: false })?.isFile() === false) return false;
  let previous: Reading = { text: file.text };
  let judged = previous;
  while (await pause(periodMs, signal)) {
    const current = await read(file.path);
    // The first half of a file that is being written may be valid too, so the text has to hold still.
    const isSettled = isDeepStrictEqual(current, previous);
    previous = current;
    if (!isSettled || isDeepStrictEqual(current, judged)) continue;
    judged = current;
    if (current.text === file.text) continue;
    const err =
      current.text === undefined ? current.problem : await findProblem(flags, { ...file, text: current.text });
    if (err === undefined) return true;
    log.error('The configuration file cannot be used; the running settings stay', { err });
  }
  return false;
}

function read(path: string): Promise<Reading> {
  return readConfigFile(path).then(
    ({ text }) => ({ text }),
    (error) => ({ problem: describeError(error) }),
  );
}

function findProblem(flags: ReadonlyMap<string, unknown>, file: ConfigFile): Promise<string | undefined> {
  return configure(flags, file).then(() => undefined, describeError);
}

function pause(ms: number, signal: AbortSignal): Promise<boolean> {
  return sleep(ms, true, { signal }).catch(() => false);
}
