import { type FSWatcher, lstatSync, readlinkSync, watch } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { describeError, hasCode } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { isManifestName } from './files.js';

const MAX_LINKS = 40;
/** A folder that is gone or closed to us. Its parent is watched, and reading it reports the fault. */
const EXPECTED_FAULTS = ['ENOENT', 'ENOTDIR', 'EACCES'];

interface FolderWatch {
  readonly names: Set<string>;
  holdsManifests: boolean;
  watcher?: FSWatcher;
}

/**
 * Watches every folder entry that resolving a path passes through. That one rule notices a renamed file, a replaced
 * folder, a retargeted link and the swap of a ConfigMap's `..data`.
 */
export class PathWatcher {
  readonly #onChange: () => void;
  readonly #log: Logger;
  #folders = new Map<string, FolderWatch>();
  #hasWarned = false;

  constructor(onChange: () => void, log: Logger) {
    this.#onChange = onChange;
    this.#log = log;
  }

  /** A watch follows an inode, not a name, so all are made anew. The old ones last until then. */
  renew(paths: Iterable<string>): void {
    const old = this.#folders;
    this.#folders = new Map();
    for (const path of paths) this.#follow(path);
    for (const { watcher } of old.values()) watcher?.close();
  }

  close(): void {
    this.renew([]);
  }

  #follow(path: string): void {
    const steps = (isAbsolute(path) ? path : `${process.cwd()}/${path}`).split('/');
    let folder = '/';
    let links = 0;
    try {
      for (let name = steps.shift(); name !== undefined && links < MAX_LINKS; name = steps.shift()) {
        if (name === '') continue;
        this.#watch(folder).names.add(name);
        const entry = join(folder, name);
        const stats = lstatSync(entry);
        if (stats.isDirectory()) folder = entry;
        else if (!stats.isSymbolicLink()) return;
        else {
          const target = readlinkSync(entry);
          if (isAbsolute(target)) folder = '/';
          steps.unshift(...target.split('/'));
          links++;
        }
      }
      this.#watch(folder).holdsManifests = true;
    } catch (error) {
      this.#report(error);
    }
  }

  #watch(folder: string): FolderWatch {
    const known = this.#folders.get(folder);
    if (known) return known;
    const entry: FolderWatch = { names: new Set(), holdsManifests: false };
    this.#folders.set(folder, entry);
    try {
      entry.watcher = watch(folder, (_event, name) => {
        if (name === null || entry.names.has(name) || (entry.holdsManifests && isManifestName(name))) this.#onChange();
      }).on('error', (error) => this.#report(error));
    } catch (error) {
      this.#report(error);
    }
    return entry;
  }

  #report(error: unknown): void {
    if (this.#hasWarned || hasCode(error, EXPECTED_FAULTS)) return;
    this.#hasWarned = true;
    this.#log.warn('Cannot watch the manifests, so changes are found by polling', { error: describeError(error) });
  }
}
