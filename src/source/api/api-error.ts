import { FairleadError } from '../../base/errors.js';
import type { Status } from '../decode/codec.js';

/** The server refused, by an HTTP status or by an ERROR event in a watch. */
export class ApiError extends FairleadError {
  readonly status: number;
  /** The server no longer has, or does not yet have, the resource version that was asked for. */
  readonly isVersionUnavailable: boolean;

  constructor({ code, reason, message, causes }: Status) {
    const words = [reason, message.slice(0, 500)].filter((text) => text !== '');
    super('API_REFUSED', `the API server answered ${[code, ...new Set(words)].join(': ')}`);
    this.status = code;
    this.isVersionUnavailable =
      code === 410 ||
      reason === 'Expired' ||
      reason === 'Gone' ||
      causes.includes('ResourceVersionTooLarge') ||
      message.includes('Too large resource version');
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

export function isVersionUnavailable(error: unknown): boolean {
  return error instanceof ApiError && error.isVersionUnavailable;
}
