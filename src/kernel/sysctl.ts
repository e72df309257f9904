import { writeFileSync } from 'node:fs';
import { describeError } from '../base/errors.js';
import type { Logger } from '../base/log.js';
import { readProcFile } from './proc.js';

/** `name` is the path under /proc/sys, since link names may hold dots. Undefined when the kernel has no such setting. */
export function readSysctl(name: string): number | undefined {
  const text = readProcFile(`/proc/sys/${name}`);
  return text === undefined ? undefined : Number.parseInt(text, 10);
}

/** Writes only a value that differs. A failure is a warning, since /proc/sys is read-only in many containers. */
export function ensureSysctl(name: string, value: number, log: Logger): boolean {
  try {
    if (readSysctl(name) === value) return true;
    writeFileSync(`/proc/sys/${name}`, String(value), { flag: 'r+' });
    log.info('Set sysctl', { name, value });
    return true;
  } catch (error) {
    log.warn('Could not set sysctl', { name, value, error: describeError(error) });
    return false;
  }
}
