// The changes that the kernel does not hold yet: those that wait for a write, and those that it has refused.

import { describeError } from '../../base/errors.js';
import { Backoff } from '../../base/task.js';
import type { ServicePlan } from '../../model/plan.js';
import { nextBatch, type WantedPlans } from './batches.js';
import type { Refusals } from './writer.js';

const FIRST_RETRY_MS = 250;
const RETRY_CAP_MS = 30_000;
/** Bounds what a family that keeps failing holds on to. */
const MOST_TRIGGERS = 10_000;

type Plans = ReadonlyMap<string, ServicePlan>;

export interface Batch {
  readonly wanted: WantedPlans;
  /** The plans of which `wanted` has only a piece. */
  readonly unfinished: WantedPlans;
  readonly isAll: boolean;
  /** When the changes happened at their origin, in milliseconds since 1970. */
  readonly triggeredAt: readonly number[];
}

export interface BacklogListener {
  onSetAside(key: string, error: Error): void;
  onRestored(key: string): void;
}

export class Backlog {
  #waiting = new Map<string, ServicePlan | undefined>();
  #triggeredAt: number[] = [];
  #prefersNewest = true;
  readonly #setAside = new Map<string, { readonly backoff: Backoff; error: Error; timer: NodeJS.Timeout }>();
  readonly #listener: BacklogListener;
  readonly #onRetry: () => void;

  constructor(listener: BacklogListener, onRetry: () => void) {
    this.#listener = listener;
    this.#onRetry = onRetry;
  }

  get waiting(): WantedPlans {
    return this.#waiting;
  }

  get setAside(): { key: string; error: string }[] {
    return Array.from(this.#setAside, ([key, { error }]) => ({ key, error: describeError(error) }));
  }

  /** With `isFirst` nothing has been written, so a deletion needs no write. */
  add(changed: WantedPlans, triggeredAt: readonly number[], isFirst: boolean): void {
    for (const [key, service] of changed) {
      // The refused plan must not overtake this one.
      clearTimeout(this.#setAside.get(key)?.timer);
      if (service || !isFirst) this.#waiting.set(key, service);
      else this.#waiting.delete(key);
    }
    this.#triggeredAt.push(...triggeredAt.slice(0, MOST_TRIGGERS - this.#triggeredAt.length));
  }

  take(applied: Plans, maySplit: boolean): Batch {
    const waiting = this.#waiting;
    const wanted = maySplit ? nextBatch(waiting, applied, this.#prefersNewest) : waiting;
    const unfinished = new Map<string, ServicePlan | undefined>();
    this.#prefersNewest = wanted.size === 0 || wanted.has(waiting.keys().next().value ?? '');
    if (wanted === waiting) {
      this.#waiting = new Map();
      return { wanted, unfinished, isAll: true, triggeredAt: this.#triggeredAt.splice(0) };
    }
    for (const [key, piece] of wanted) {
      const service = waiting.get(key);
      waiting.delete(key);
      if (piece === service) continue;
      // At the back, so that large Services take turns.
      waiting.set(key, service);
      unfinished.set(key, service);
    }
    return { wanted, unfinished, isAll: false, triggeredAt: [] };
  }

  /** After a write. What the kernel refused is offered again later. */
  settle({ wanted, unfinished }: Batch, refusals: Refusals): void {
    for (const [key, { timer }] of this.#setAside) {
      if (!wanted.has(key) || refusals.has(key) || unfinished.has(key)) continue;
      clearTimeout(timer);
      this.#setAside.delete(key);
      if (wanted.get(key)) this.#listener.onRestored(key);
    }
    for (const [key, { service: refused, error }] of refusals) {
      const service = unfinished.get(key) ?? refused;
      const known = this.#setAside.get(key);
      const backoff = known?.backoff ?? new Backoff(FIRST_RETRY_MS, RETRY_CAP_MS);
      const timer = setTimeout(() => {
        this.#waiting.set(key, service);
        this.#onRetry();
      }, backoff.nextDelayMs());
      clearTimeout(known?.timer);
      if (this.#waiting.get(key) === service) this.#waiting.delete(key);
      if (this.#waiting.has(key)) clearTimeout(timer);
      this.#setAside.set(key, { backoff, error, timer });
      if (!known) this.#listener.onSetAside(key, error);
    }
  }

  /** After a failure. Deletions of what never reached the kernel are forgotten, so a lasting one does not collect them. */
  putBack({ wanted, triggeredAt }: Batch, applied: Plans): void {
    const owed = [...wanted].filter(([key, service]) => service || applied.has(key) || this.#setAside.has(key));
    this.#waiting = new Map([...owed, ...this.#waiting]);
    this.#triggeredAt = [...triggeredAt, ...this.#triggeredAt].slice(0, MOST_TRIGGERS);
  }

  stop(): void {
    for (const { timer } of this.#setAside.values()) clearTimeout(timer);
  }
}
