// Decides which files changed, and whether their writers have finished.
import { type BigIntStats, fstatSync } from 'node:fs';
import { errorCode } from '../../base/errors.js';
import { readLimited, withFile } from '../decode/file.js';
import { LIMITS } from '../limits.js';
import type { Catalog } from './catalog.js';
import { signatureOf } from './files.js';
import { takeReadLease } from './lease.js';

/** How long a file must stay as it is before it is believed. One that arrives whole, by a rename, needs no time. */
const SETTLE_MS = {
  /** A script may append to it in several steps. */
  rewritten: 20,
  /** Editors move a file away before they write the new one. */
  removed: 100,
  /** Its writer may have died without closing it, and NFS says this of every file. */
  openForWriting: 10_000,
  /** It would delete all of its objects, and is more likely the first step of a script than the last. */
  emptied: 2000,
};
/** File times advance once a kernel tick, so a second write within it can leave the signature as it was. */
const CLOCK_TICK_MS = 12;

interface LoadedFile {
  readonly signature: string;
  readonly inode: bigint;
  /** It could not be read, or was read within the tick in which it was written. */
  readonly isInDoubt: boolean;
}

export interface ScanResult {
  readonly hasChanged: boolean;
  /** Some file has not settled, so another scan must follow soon. */
  readonly isUnsettled: boolean;
}

export class Scanner {
  readonly #catalog: Catalog;
  readonly #loaded = new Map<string, LoadedFile>();
  #settling = new Map<string, { signature: string; since: number }>();

  constructor(catalog: Catalog) {
    this.#catalog = catalog;
  }

  /** Brings the catalog up to date with the files that exist now. */
  async scan(files: ReadonlyMap<string, BigIntStats>): Promise<ScanResult> {
    const before = this.#settling;
    this.#settling = new Map();
    let hasChanged = false;
    for (const path of new Set([...this.#loaded.keys(), ...files.keys()])) {
      const stats = files.get(path);
      const signature = stats ? signatureOf(stats) : 'removed';
      const loaded = this.#loaded.get(path);
      if (loaded?.signature === signature && !loaded.isInDoubt) continue;
      const earlier = before.get(path);
      const since = earlier?.signature === signature ? earlier.since : performance.now();
      const quietMs = performance.now() - since;
      if (stats ? await this.#load(path, stats, quietMs) : this.#remove(path, quietMs)) hasChanged = true;
      else this.#settling.set(path, { signature, since });
    }
    return { hasChanged, isUnsettled: this.#settling.size > 0 };
  }

  #remove(path: string, quietMs: number): boolean {
    if (quietMs < SETTLE_MS.removed) return false;
    this.#loaded.delete(path);
    this.#catalog.remove(path);
    return true;
  }

  async #load(path: string, stats: BigIntStats, quietMs: number): Promise<boolean> {
    const signature = signatureOf(stats);
    const ageMs = Date.now() - Number(stats.ctimeMs);
    let bytes: Buffer | undefined;
    try {
      bytes = withFile(path, (descriptor) => {
        if (Math.max(quietMs, ageMs) < this.#settleMs(path, stats, descriptor)) return undefined;
        const content = readLimited(descriptor, LIMITS.manifestFileBytes);
        return signatureOf(fstatSync(descriptor, { bigint: true })) === signature ? content : undefined;
      });
    } catch (error) {
      if (errorCode(error) === 'ENOENT') return false;
      this.#catalog.markBroken(path, error);
      this.#loaded.set(path, { signature, inode: stats.ino, isInDoubt: true });
      return true;
    }
    if (!bytes) return false;
    this.#loaded.set(path, { signature, inode: stats.ino, isInDoubt: Math.abs(ageMs) < CLOCK_TICK_MS });
    await this.#catalog.update(path, bytes);
    return true;
  }

  #settleMs(path: string, stats: BigIntStats, descriptor: number): number {
    const lease = takeReadLease(descriptor);
    if (lease === 'being-written') return SETTLE_MS.openForWriting;
    const loaded = this.#loaded.get(path);
    if (stats.size === 0n) return loaded ? SETTLE_MS.emptied : SETTLE_MS.removed;
    const isRewritten = loaded?.inode === stats.ino && loaded.signature !== signatureOf(stats);
    return isRewritten || lease === 'unavailable' ? SETTLE_MS.rewritten : 0;
  }
}
