// Reads /proc, where a file may be absent and a process may end at any moment.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { hasCode } from '../base/errors.js';

/** Undefined when the kernel has no such file, or when the process that it describes is gone. */
export function readProcFile(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (hasCode(error, ['ENOENT', 'ESRCH'])) return undefined;
    throw error;
  }
}

export const listProcesses = (): string[] => readdirSync('/proc').filter((name) => /^\d+$/.test(name));

/** Undefined for a process that is gone, that belongs to another user, or that has no such link. */
export function readProcessLink(pid: string, name: string): string | undefined {
  try {
    return readlinkSync(`/proc/${pid}/${name}`);
  } catch (error) {
    if (hasCode(error, ['ENOENT', 'ESRCH', 'EACCES', 'EPERM'])) return undefined;
    throw error;
  }
}

export function sharesNamespace(pid: string, kind: 'net' | 'mnt' | 'user'): boolean {
  return readProcessLink(pid, `ns/${kind}`) === readProcessLink('self', `ns/${kind}`);
}
