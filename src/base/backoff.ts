/** Delays that double up to a cap. Jitter adds up to as much again, so that nodes do not retry in step. */
export class Backoff {
  readonly #firstMs: number;
  readonly #capMs: number;
  #nextMs: number;

  constructor(firstMs: number, capMs: number) {
    this.#firstMs = firstMs;
    this.#capMs = capMs;
    this.#nextMs = firstMs;
  }

  nextDelayMs(): number {
    const delayMs = this.#nextMs;
    this.#nextMs = Math.min(delayMs * 2, this.#capMs);
    return Math.round(delayMs * (1 + Math.random()));
  }

  reset(): void {
    this.#nextMs = this.#firstMs;
  }
}
