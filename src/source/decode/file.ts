import { closeSync, constants, fstatSync, openSync, readFileSync } from 'node:fs';
import { FairleadError } from '../../base/errors.js';
import { tooLarge } from '../limits.js';

/** Opening never blocks, not even on a named pipe. */
export function withFile<T>(path: string, use: (descriptor: number) => T): T {
  const descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    return use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

export function readLimited(descriptor: number, limitBytes: number): Buffer {
  const stats = fstatSync(descriptor);
  if (!stats.isFile()) throw new FairleadError('NOT_A_FILE', 'it is not a regular file');
  if (stats.size > limitBytes) throw tooLarge('the file', limitBytes);
  return readFileSync(descriptor);
}
