// Reads what listing programs print.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { errorCode, FairleadError } from '../../base/errors.js';

const TIMEOUT_MS = 120_000;

/** What a listing program prints, or undefined when it is not installed. */
export async function listWith(program: string, args: readonly string[]): Promise<string | undefined> {
  // sudo and cron often leave the sbin folders out.
  const env = { ...process.env, PATH: `${process.env.PATH ?? '/usr/bin:/bin'}:/usr/sbin:/sbin`, LC_ALL: 'C' };
  try {
    const { stdout } = await promisify(execFile)(program, args, { env, maxBuffer: 2 ** 29, timeout: TIMEOUT_MS });
    return stdout;
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return undefined;
    throw new FairleadError('CANNOT_LOOK', `${program} failed`, { cause: error });
  }
}
