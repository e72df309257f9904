// The last good content of each file, and the objects that all of them add up to.

import { isSameData } from '../../base/equal.js';
import { FairleadError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { decodeText } from '../../base/text.js';
import { describeFault } from './files.js';
import { lineOfManifest, type Manifest, type ParsedPiece, parseManifests } from './parse.js';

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

export class Catalog {
  readonly #log: Logger;
  readonly #pieces = new Map<string, readonly ParsedPiece[]>();
  readonly #faults = new Map<string, string>();

  constructor(log: Logger) {
    this.#log = log;
  }

  async update(path: string, bytes: Buffer): Promise<void> {
    try {
      const { pieces, warnings } = await parseManifests(decodeText(bytes), this.#pieces.get(path));
      for (const { line, problem } of warnings) warnOfManifest(this.#log, `${path}:${line}: ${problem}`);
      if (pieces.length === 0) warnOfManifest(this.#log, `${path}: the file is empty, so it defines nothing`);
      this.#pieces.set(path, pieces);
      this.#faults.delete(path);
    } catch (error) {
      this.markBroken(path, error);
    }
  }

  markBroken(path: string, error: unknown): void {
    this.#faults.set(path, describeFault(path, error));
  }

  remove(path: string): void {
    this.#pieces.delete(path);
    this.#faults.delete(path);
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
