// A walk is plain sequential code that asks a Chooser wherever the kernel could go more than one way.
// `explore` replays it once for every combination of answers, so no state ever needs copying.
import type { RuleRef } from '../read/rule-text.js';

/** Something that the kernel's state does not settle. */
export interface Doubt {
  readonly about: string;
  /** Absent when the doubt is about the order of chains. */
  readonly rule?: RuleRef;
}

/** A `pick` goes every way in turn, as connections come. A `doubt` goes one way, and we do not know which. */
type Outcomes<T> =
  | { readonly kind: 'leaf'; readonly value: T }
  | { readonly kind: 'pick'; readonly branches: readonly Outcomes<T>[] }
  | { readonly kind: 'doubt'; readonly doubt: Doubt; readonly branches: readonly Outcomes<T>[] };

export interface Limits {
  /** Of a wider pick, this many values are followed, evenly spread. */
  readonly pickWidth: number;
  readonly walks: number;
}

export const WALK_LIMITS: Limits = { pickWidth: 32, walks: 128 };

export interface Exploration<T> {
  readonly tree: Outcomes<T>;
  /** False when a limit left some branches out. */
  readonly isComplete: boolean;
}

interface Fork {
  readonly width: number;
  readonly doubt?: Doubt;
}

export class Chooser {
  readonly forks: Fork[] = [];
  skippedValues = false;
  readonly #answers: readonly number[];
  readonly #pickWidth: number;
  readonly #offered = new Set<string>();
  readonly #assumed = new Map<string, boolean>();

  constructor(answers: readonly number[], pickWidth: number) {
    this.#answers = answers;
    this.#pickWidth = pickWidth;
  }

  /** The numbers below `count` that will be followed. */
  spread(count: number): number[] {
    const width = Math.min(count, this.#pickWidth);
    this.skippedValues ||= width < count;
    return Array.from({ length: width }, (_, index) => index && Math.round((index * (count - 1)) / (width - 1)));
  }

  /** A number below `count`. */
  pick(count: number): number {
    const values = this.spread(count);
    return values.length > 1 ? (values[this.#fork({ width: values.length })] ?? 0) : 0;
  }

  /**
   * One of several named results, where undefined is a miss. Rules that draw again after a miss would multiply the
   * walks, so a result that an earlier draw of this walk could have given is left to that draw's branch.
   */
  draw<T>(results: ReadonlyMap<string, T>, mayMiss: boolean): T | undefined {
    const fresh = [...results].filter(([name]) => !this.#offered.has(name));
    for (const [name] of fresh) this.#offered.add(name);
    const width = fresh.length + (mayMiss ? 1 : 0);
    if (width === 0) return results.values().next().value;
    return fresh[width > 1 ? this.#fork({ width }) : 0]?.[1];
  }

  /** The same doubt gets the same answer throughout one walk. */
  assume(doubt: Doubt): boolean {
    const key = JSON.stringify(doubt);
    const answer = this.#assumed.get(key) ?? this.#fork({ width: 2, doubt }) === 1;
    this.#assumed.set(key, answer);
    return answer;
  }

  #fork(fork: Fork): number {
    return this.#answers[this.forks.push(fork) - 1] ?? 0;
  }
}

export async function explore<T>(limits: Limits, walk: (chooser: Chooser) => Promise<T>): Promise<Exploration<T>> {
  let walks = 0;
  let isComplete = true;

  async function grow(answers: readonly number[]): Promise<Outcomes<T>> {
    const chooser = new Chooser(answers, limits.pickWidth);
    walks++;
    let tree: Outcomes<T> = { kind: 'leaf', value: await walk(chooser) };
    isComplete &&= !chooser.skippedValues;
    for (const [depth, { width, doubt }] of [...chooser.forks.entries()].slice(answers.length).reverse()) {
      const branches: Outcomes<T>[] = [tree];
      const before = [...answers, ...new Array<number>(depth - answers.length).fill(0)];
      while (branches.length < width && walks < limits.walks) branches.push(await grow([...before, branches.length]));
      isComplete &&= branches.length === width;
      tree = doubt ? { kind: 'doubt', doubt, branches } : { kind: 'pick', branches };
    }
    return tree;
  }

  const tree = await grow([]);
  return { tree, isComplete };
}

export function leavesOf<T>(tree: Outcomes<T>): T[] {
  return tree.kind === 'leaf' ? [tree.value] : tree.branches.flatMap(leavesOf);
}

interface Selection<T> {
  /** Some connections end like one of these, whichever way the doubts fall. */
  readonly certain: readonly T[];
  /** These depend on a doubt. */
  readonly possible: readonly { readonly value: T; readonly doubt: Doubt }[];
}

export function select<T>(tree: Outcomes<T>, wanted: (value: T) => boolean): Selection<T> {
  if (tree.kind === 'leaf') return { certain: wanted(tree.value) ? [tree.value] : [], possible: [] };
  const parts = tree.branches.map((branch) => select(branch, wanted));
  const certain = parts.flatMap((part) => part.certain);
  const possible = parts.flatMap((part) => part.possible);
  if (tree.kind === 'pick') return { certain, possible };
  const holdsEitherWay = parts.length === 2 && parts.every((part) => part.certain.length > 0);
  // The first branch assumes that the doubtful rule does not match, so it names what stays when that rule is gone.
  if (holdsEitherWay) return { certain: parts[0]?.certain ?? [], possible };
  return { certain: [], possible: [...possible, ...certain.map((value) => ({ value, doubt: tree.doubt }))] };
}
