// When work runs: again after a failure, no more often than its cost allows, and in stretches that let others in.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { describeError } from './errors.js';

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

export interface TaskOptions {
  run(): Promise<void> | void;
  /** `isRepeat` when the run before failed in the same words, which need not be logged again. */
  onError(error: unknown, failure: { readonly isRepeat: boolean }): void;
  /** The delay after a failure doubles from the first to the cap. */
  readonly retry?: { readonly firstMs: number; readonly capMs: number };
  /** How many milliseconds must pass between a run that took so long and the next. */
  rest?(tookMs: number): number;
}

/** Runs in the background, once at a time, and again after a failure. */
export class Task {
  readonly #options: TaskOptions;
  readonly #backoff: Backoff;
  #isRequested = false;
  #isStopped = false;
  #running?: Promise<void>;
  #timer?: NodeJS.Timeout;
  #notBefore = 0;
  #failure?: string;

  constructor(options: TaskOptions) {
    this.#options = options;
    this.#backoff = new Backoff(options.retry?.firstMs ?? 500, options.retry?.capMs ?? 30_000);
  }

  /** Requests during a run, a rest or a back-off merge into one more run. Resolves when no run is under way. */
  async request(): Promise<void> {
    this.#isRequested = true;
    if (!this.#timer) this.#running ??= Promise.resolve().then(() => this.#runWhileRequested());
    await this.#running;
  }

  /** Lets a run that is under way finish. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    await this.#running;
  }

  async #runWhileRequested(): Promise<void> {
    while (this.#isRequested && !this.#isStopped) {
      const waitMs = this.#notBefore - performance.now();
      if (waitMs > 0) {
        this.#timer = setTimeout(() => {
          this.#timer = undefined;
          this.#notBefore = 0;
          void this.request();
        }, waitMs);
        break;
      }
      this.#isRequested = false;
      const pauseMs = await this.#runOnce();
      this.#notBefore = performance.now() + pauseMs;
    }
    this.#running = undefined;
  }

  async #runOnce(): Promise<number> {
    const startedAt = performance.now();
    try {
      await this.#options.run();
      this.#backoff.reset();
      this.#failure = undefined;
      return this.#options.rest?.(performance.now() - startedAt) ?? 0;
    } catch (error) {
      const failure = describeError(error);
      this.#options.onError(error, { isRepeat: failure === this.#failure });
      this.#failure = failure;
      this.#isRequested = true;
      return this.#backoff.nextDelayMs();
    }
  }
}

export interface RetryOptions {
  readonly attempts: number;
  /** An error that another attempt cannot cure. */
  isFinal?(error: unknown): boolean;
  onRetry?(error: unknown): void;
  readonly retry?: TaskOptions['retry'];
}

/** For a step whose result the caller awaits. Rejects with the last error. */
export async function retrying<T>(work: () => Promise<T> | T, options: RetryOptions): Promise<T> {
  const backoff = new Backoff(options.retry?.firstMs ?? 20, options.retry?.capMs ?? 300);
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (attempt >= options.attempts || options.isFinal?.(error)) throw error;
      options.onRetry?.(error);
      await sleep(backoff.nextDelayMs());
    }
  }
}

/** Lets long loops give way to the health ports: `if (pacer.due()) await pacer.pause()`. */
export class Pacer {
  #startedAt = performance.now();
  readonly #stretchMs: number;

  constructor(stretchMs = 20) {
    this.#stretchMs = stretchMs;
  }

  due(): boolean {
    return performance.now() - this.#startedAt > this.#stretchMs;
  }

  async pause(): Promise<void> {
    await nextTurn();
    this.#startedAt = performance.now();
  }
}
