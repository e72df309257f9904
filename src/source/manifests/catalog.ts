// The last good content of each file, and the objects that all of them add up to.

import { isSameData } from '../../base/equal.js';
import { FairleadError } from '../../base/errors.js';
import { type Logger, silentLogger } from '../../base/log.js';
import { decodeText } from '../../base/text.js';
import { listEachKind } from '../kinds/index.js';
import { LIMITS, readLimited } from '../limits.js';
import type { ClusterSnapshot, SnapshotOptions } from '../source.js';
import { describeFault, listFiles } from './files.js';
import { lineOfManifest, type Manifest, type ManifestOptions, type ParsedPiece, parseManifests } from './parse.js';

export interface Merged {
  /** By `id`. One that is defined twice, and differently, is left out. */
  readonly manifests: Map<string, Manifest>;
  readonly faults: string[];
  readonly warnings: string[];
}

const MAX_NAMED_DUPLICATES = 10;

export function unreadable(faults: readonly string[]): FairleadError {
  return new FairleadError('INVALID_MANIFESTS', faults.join('\n'));
}

export function warnOfManifest(log: Logger, problem: string): void {
  log.warn('A manifest may not do what was meant', { problem });
}

export async function readManifests(paths: readonly string[], options: SnapshotOptions): Promise<ClusterSnapshot> {
  const catalog = new Catalog(silentLogger, options);
  const listing = listFiles(paths);
  for (const path of listing.files.keys())
    await catalog.update(path, () => readLimited(path, LIMITS.manifestFileBytes));
  const { manifests, faults } = await catalog.merge();
  if (listing.faults.length + faults.length > 0) throw unreadable([...listing.faults, ...faults]);
  const all = [...manifests.values()];
  const lists = await listEachKind((kind) => all.filter((each) => each.kind === kind).map(({ object }) => object));
  return { origin: paths.join(', '), ...lists, unread: [] };
}

export class Catalog {
  readonly #log: Logger;
  readonly #pieces = new Map<string, readonly ParsedPiece[]>();
  readonly #faults = new Map<string, string>();
  /** Emptying a file is the first step of writing it, however long the second takes. So what it held stays. */
  readonly #emptied = new Map<string, readonly ParsedPiece[]>();

  readonly #wanted: ManifestOptions;

  constructor(log: Logger, wanted: ManifestOptions) {
    this.#wanted = wanted;
    this.#log = log;
  }

  async update(path: string, read: () => Buffer): Promise<void> {
    try {
      const text = decodeText(read());
      const before = this.#pieces.get(path) ?? this.#emptied.get(path) ?? [];
      const { pieces, warnings } = await parseManifests(text, before, this.#wanted);
      for (const { line, problem } of warnings) warnOfManifest(this.#log, `${path}:${line}: ${problem}`);
      this.remove(path);
      if (text.trim() !== '') this.#pieces.set(path, pieces);
      else {
        this.#emptied.set(path, before);
        const effect = before.length > 0 ? 'its objects stay until it is written or deleted' : 'it defines nothing';
        warnOfManifest(this.#log, `${path}: the file is empty, so ${effect}`);
      }
    } catch (error) {
      this.#faults.set(path, describeFault(path, error));
    }
  }

  remove(path: string): void {
    for (const map of [this.#pieces, this.#faults, this.#emptied]) map.delete(path);
  }

  async merge(): Promise<Merged> {
    const manifests = new Map<string, Manifest>();
    const conflicts = new Set<string>();
    const copies = new Set<string>();
    for (const pieces of this.#pieces.values()) {
      for (const manifest of pieces.flatMap((piece) => piece.manifests)) {
        const first = manifests.get(manifest.id);
        if (!first) manifests.set(manifest.id, manifest);
        else if (isSameData(first.object, manifest.object)) copies.add(manifest.id);
        else conflicts.add(manifest.id);
      }
    }
    for (const manifest of [...this.#emptied.values()].flat().flatMap((piece) => piece.manifests)) {
      if (!manifests.has(manifest.id)) manifests.set(manifest.id, manifest);
    }
    for (const id of conflicts) manifests.delete(id);
    const conflictFaults = await this.#nameDuplicates([...conflicts], 'differently');
    const warnings = await this.#nameDuplicates([...copies], 'with the same content');
    return { manifests, faults: [...this.#faults.values(), ...conflictFaults], warnings };
  }

  async #nameDuplicates(ids: readonly string[], how: string): Promise<string[]> {
    const problems: string[] = [];
    for (const id of ids.slice(0, MAX_NAMED_DUPLICATES)) {
      const [first, ...others] = await this.#placesOf(id);
      problems.push(`${others[0]}: ${id} is also defined, ${how}, at ${[first, ...others.slice(1)].join(' and ')}`);
    }
    return problems;
  }

  async #placesOf(id: string): Promise<string[]> {
    const places: string[] = [];
    for (const [path, pieces] of this.#pieces) {
      for (const piece of pieces) {
        for (const manifest of piece.manifests) {
          if (manifest.id !== id) continue;
          if (places.push(`${path}:${await lineOfManifest(piece, manifest)}`) >= MAX_NAMED_DUPLICATES) return places;
        }
      }
    }
    return places;
  }
}
