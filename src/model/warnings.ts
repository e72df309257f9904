import type { Notice } from './plan.js';

export type Warning = Omit<Notice, 'service'>;

/** Bounds the Events that one Service can cause. */
const MOST_AT_ONCE = 10;
const NONE: readonly Warning[] = [];

/** Collects what is wrong with the Service at hand. */
export class Warnings {
  #found = NONE;

  add(reason: Warning['reason'], message: string): void {
    if (this.#found.length >= MOST_AT_ONCE || this.#found.some((each) => each.message === message)) return;
    this.#found = [...this.#found, { reason, message }];
  }

  take(): readonly Warning[] {
    const found = this.#found;
    this.#found = NONE;
    return found;
  }
}
