/** A burst of this many writes, such as a rollout's, is not slowed. */
const FREE_WRITES = 5;
const MOST_REST_PER_WRITE = 5;
const LONGEST_REST_MS = 1000;

/** Spaces out writes that keep following each other, so that each carries more changes and they take less of a core. */
export class ChurnBrake {
  #streak = 0;
  #freeAt = Number.NEGATIVE_INFINITY;

  /** How long to wait after a write. A lull as long as the write itself ends the streak. */
  restAfter(startedAt: number, endedAt: number): number {
    const writeMs = endedAt - startedAt;
    this.#streak = startedAt - this.#freeAt < writeMs ? this.#streak + 1 : 1;
    const factor = Math.min(Math.max(0, this.#streak - FREE_WRITES), MOST_REST_PER_WRITE);
    const restMs = Math.min(writeMs * factor, LONGEST_REST_MS);
    this.#freeAt = endedAt + restMs;
    return restMs;
  }
}
