import { Backoff } from '../base/backoff.js';

const FIRST_RETRY_MS = 500;
const RETRY_CAP_MS = 30_000;

/** Work beside the loop, which no change waits for. It runs once at a time, and again after a failure. */
export class Chore {
  readonly #work: () => Promise<void>;
  readonly #onFailed: (error: unknown) => void;
  readonly #backoff = new Backoff(FIRST_RETRY_MS, RETRY_CAP_MS);
  #isRequested = false;
  #running?: Promise<void>;
  #retryTimer?: NodeJS.Timeout;
  #stopped = false;

  constructor(work: () => Promise<void>, onFailed: (error: unknown) => void) {
    this.#work = work;
    this.#onFailed = onFailed;
  }

  /** Requests during a run or a back-off are merged into one more run. Resolves when none is under way. */
  async request(): Promise<void> {
    this.#isRequested = true;
    this.#running ??= Promise.resolve().then(() => this.#run());
    await this.#running;
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    await this.#running;
    clearTimeout(this.#retryTimer);
  }

  async #run(): Promise<void> {
    while (this.#isRequested && !this.#stopped && !this.#retryTimer) {
      this.#isRequested = false;
      try {
        await this.#work();
        this.#backoff.reset();
      } catch (error) {
        this.#onFailed(error);
        this.#retryTimer = setTimeout(() => {
          this.#retryTimer = undefined;
          void this.request();
        }, this.#backoff.nextDelayMs());
      }
    }
    this.#running = undefined;
  }
}
