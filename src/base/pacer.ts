import { setImmediate as nextTurn } from 'node:timers/promises';

const STRETCH_MS = 20;

/** Lets long loops give way to the health ports: `if (pacer.due()) await pacer.pause()`. */
export class Pacer {
  #startedAt = performance.now();

  due(): boolean {
    return performance.now() - this.#startedAt > STRETCH_MS;
  }

  async pause(): Promise<void> {
    await nextTurn();
    this.#startedAt = performance.now();
  }
}
