import { isSameData } from '../../base/equal.js';
import { Pacer } from '../../base/pacer.js';
import type { ClusterEvent } from '../../model/objects.js';
import { eventOf, type Kind, keyOf, type ObjectOf } from '../kinds.js';
import type { ListReceiver } from './collection.js';

/** The objects of one kind as last reported: the very ones that the listener holds, not copies. */
export class Store<K extends Kind> {
  readonly #kind: K;
  readonly #onEvent: (event: ClusterEvent) => void;
  readonly #objects = new Map<string, ObjectOf[K]>();

  constructor(kind: K, onEvent: (event: ClusterEvent) => void) {
    this.#kind = kind;
    this.#onEvent = onEvent;
  }

  get size(): number {
    return this.#objects.size;
  }

  put(object: ObjectOf[K]): void {
    const key = keyOf(object);
    if (isSameData(this.#objects.get(key), object)) return;
    this.#objects.set(key, object);
    this.#onEvent(eventOf(this.#kind, key, object));
  }

  delete(key: string): void {
    if (this.#objects.delete(key)) this.#onEvent(eventOf(this.#kind, key, undefined));
  }

  /**
   * Takes a list that replaces the content on `commit`. Until then it holds only the differences, so a list that
   * breaks off or proves stale changes nothing. The very first one has nothing to spoil, and is reported as it comes.
   */
  replacement(isFirst: boolean): ListReceiver<ObjectOf[K]> & { commit(): Promise<void> } {
    let missing = new Set<string>();
    let changed: ObjectOf[K][] = [];
    return {
      begin: () => {
        missing = new Set(this.#objects.keys());
        changed = [];
      },
      add: (object) => {
        if (missing.size > 0) missing.delete(keyOf(object));
        if (isFirst) this.put(object);
        else if (!isSameData(this.#objects.get(keyOf(object)), object)) changed.push(object);
      },
      commit: async () => {
        const pacer = new Pacer();
        // Additions come first, so that endpoints which moved to a new slice are never absent.
        for (const step of [...changed, ...missing]) {
          if (typeof step === 'string') this.delete(step);
          else this.put(step);
          if (pacer.due()) await pacer.pause();
        }
      },
    };
  }
}
