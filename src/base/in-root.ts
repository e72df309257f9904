import { lstatSync, readlinkSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { FairleadError } from './errors.js';

const MOST_LINKS = 40;

/**
 * Where a container's absolute path is from here, given its root such as /proc/PID/root. Left to the kernel, an
 * absolute link like /var/run would lead out of the container and into our own files.
 */
export function pathInRoot(root: string, path: string): string {
  const remaining = path.split('/');
  let resolved = '/';
  let links = 0;
  for (let name = remaining.shift(); name !== undefined; name = remaining.shift()) {
    const next = join(resolved, name);
    if (next === '/' || !lstatSync(root + next, { throwIfNoEntry: false })?.isSymbolicLink()) {
      resolved = next;
      continue;
    }
    if (++links > MOST_LINKS) throw new FairleadError('ELOOP', `${path} in ${root} has too many symbolic links`);
    const target = readlinkSync(root + next);
    if (isAbsolute(target)) resolved = '/';
    remaining.unshift(...target.split('/'));
  }
  return root + resolved;
}
