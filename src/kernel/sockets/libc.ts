import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import koffi from 'koffi';
import { FairleadError } from '../../base/errors.js';

export const libc = koffi.load(null);

// The calls that every kind of socket makes. Any other is declared where it is used, so that a start does not pay for it.
export const socket = libc.func('int socket(int, int, int)');
export const bind = libc.func('int bind(int, void *, unsigned int)');
export const setsockopt = libc.func('int setsockopt(int, int, int, void *, unsigned int)');

export const SOL_SOCKET = 1;
export const NONBLOCK_CLOEXEC = 0x800 | 0x80000;

/** The name of the error of the system call that just failed, such as `EAGAIN`. */
export function lastError(): string {
  const errno = koffi.errno();
  // libuv has no name for this one.
  return errno === constants.errno.EINPROGRESS ? 'EINPROGRESS' : getSystemErrorName(-errno);
}

export function orThrow(result: number, operation: string): number {
  if (result >= 0) return result;
  const code = lastError();
  throw new FairleadError(code, `cannot ${operation}: ${code}`);
}
