import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '../base/log.js';
import { UnsupportedError } from '../dataplane/dataplane.js';

const RETRY_DELAYS_MS = [20, 100, 300];

/** For a step of the start that can be repeated. A passing fault, such as a lost netlink reply, must not end the process. */
export async function patiently<T>(step: string, log: Logger, work: () => Promise<T> | T): Promise<T> {
  for (const delayMs of RETRY_DELAYS_MS) {
    try {
      return await work();
    } catch (error) {
      if (error instanceof UnsupportedError) throw error;
      log.verbose(2, 'Cannot reach the kernel; trying again', { step, error });
      await sleep(delayMs);
    }
  }
  return work();
}
