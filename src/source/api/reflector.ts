// Keeps a store in step with the server: list, watch, and recover. State never moves to an older version, unless a
// read of the server's present state says so, as after etcd was restored from a backup.
import { setTimeout as delay } from 'node:timers/promises';
import { Backoff } from '../../base/backoff.js';
import { describeError, errorCode, FairleadError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import type { ClusterEvent } from '../../model/objects.js';
import type { WatchEvent } from '../decode/codec.js';
import { type Kind, keyOf, type ObjectOf } from '../kinds.js';
import { ApiError, hasStatus, isVersionUnavailable } from './api-error.js';
import { type Collection, isOlder } from './collection.js';
import { Store } from './store.js';
import type { Timing } from './timing.js';

export interface ReflectorOptions {
  readonly log: Logger;
  readonly timing: Timing;
  readonly signal: AbortSignal;
  /** The proxy works without this kind, so a server that lacks or forbids it is asked only now and then. */
  readonly isOptional?: boolean;
  onEvent(event: ClusterEvent): void;
  /** Called after each list, and when an optional kind proves unavailable. */
  onListed(): void;
}

const LONGEST_UNAVAILABLE_RETRY_MS = 300_000;
/** The server gives up on a list after 60 s. */
const LONGEST_LIST_SILENCE_MS = 70_000;
/** A watch that lasted this long was sound, so its end is met without delay. */
const SOUND_WATCH_MS = 1000;
const REPEAT_WARNING_MS = 60_000;

export class Reflector<K extends Kind> {
  /** When the store was last known to be current. Undefined before the first list. */
  currentAt: number | undefined;
  readonly #collection: Collection<K>;
  readonly #options: ReflectorOptions;
  readonly #store: Store<K>;
  readonly #backoff: Backoff;
  /** It starts short, because a server forbids everything until it has loaded its roles. */
  readonly #unavailableBackoff: Backoff;
  #version = '0';
  #next: 'list' | 'check' | 'watch' = 'list';
  #listSilenceMs: number;
  #listedAt = 0;
  #warning: { readonly text: string; readonly at: number } | undefined;

  constructor(collection: Collection<K>, options: ReflectorOptions) {
    const { timing } = options;
    this.#collection = collection;
    this.#options = options;
    this.#store = new Store(collection.kind, options.onEvent);
    this.#backoff = new Backoff(timing.firstRetryMs, timing.longestRetryMs);
    this.#unavailableBackoff = new Backoff(timing.firstRetryMs, LONGEST_UNAVAILABLE_RETRY_MS);
    this.#listSilenceMs = timing.longestWatchSeconds * 1000 + timing.watchGraceMs;
  }

  /** Resolves when the signal aborts. */
  async run(): Promise<void> {
    const { signal } = this.#options;
    while (!signal.aborted) {
      try {
        if (this.#next === 'check') await this.#check();
        if (this.#next === 'list') await this.#list();
        await this.#watch();
      } catch (error) {
        if (signal.aborted) return;
        // The only rejection is the abort, which ends the loop.
        await delay(this.#recover(error), undefined, { signal }).catch(() => undefined);
      }
    }
  }

  async #list(): Promise<void> {
    const replacement = this.#store.replacement(this.currentAt === undefined);
    const version = await this.#collection.list(this.#version, replacement, this.#listSilenceMs);
    await replacement.commit();
    if (this.currentAt === undefined) this.#noteRecovery();
    this.#version = version;
    this.#listedAt = performance.now();
    this.#next = 'watch';
    this.currentAt = Date.now();
    this.#options.log.verbose(2, 'Listed', { resource: this.#collection.resource, count: this.#store.size, version });
    this.#options.onListed();
  }

  /** A server accepts a watch from a version that it has not reached, and then says nothing until it gets there. */
  async #check(): Promise<void> {
    const version = await this.#collection.probeVersion(this.#version, this.#listSilenceMs);
    this.#next = isOlder(version, this.#version) ? 'list' : 'watch';
    if (version === this.#version) this.currentAt = Date.now();
    this.#noteRecovery();
  }

  async #watch(): Promise<void> {
    const { longestWatchSeconds, watchGraceMs } = this.#options.timing;
    const seconds = Math.ceil(longestWatchSeconds * (1 - Math.random() / 3));
    const startedAt = performance.now();
    const lastedMs = () => performance.now() - startedAt;
    const startVersion = this.#version;
    try {
      await this.#collection.watch(startVersion, seconds, seconds * 1000 + watchGraceMs, (event) => this.#take(event));
    } finally {
      if (lastedMs() >= Math.min(seconds * 1000, 10 * SOUND_WATCH_MS)) this.#backoff.reset();
    }
    // With a margin for the two clocks.
    if (lastedMs() >= seconds * 950) {
      this.currentAt = Date.now();
      this.#noteRecovery();
    } else if (lastedMs() >= SOUND_WATCH_MS || this.#version !== startVersion) this.#next = 'check';
    else throw new FairleadError('SHORT_WATCH', 'the watch ended at once, without an event');
  }

  #take(event: WatchEvent<ObjectOf[K]>): void {
    if (this.#options.signal.aborted) return;
    if (event.type === 'ERROR') throw new ApiError(event.status);
    if (isOlder(event.version, this.#version)) {
      if (event.type === 'BOOKMARK') return;
      throw new FairleadError('STALE', `the watch went back from version ${this.#version} to ${event.version}`);
    }
    if (event.type === 'DELETED') this.#store.delete(keyOf(event.object));
    else if (event.type !== 'BOOKMARK') this.#store.put(event.object);
    this.#version = event.version || this.#version;
    this.currentAt = Date.now();
    this.#noteRecovery();
  }

  /** Chooses the next step, and returns the time to wait before it. */
  #recover(error: unknown): number {
    const { log, isOptional, onListed } = this.#options;
    const fields = { resource: this.#collection.resource, error: describeError(error) };
    if (errorCode(error) === 'SILENT' && this.#next === 'list') {
      this.#listSilenceMs = Math.min(2 * this.#listSilenceMs, LONGEST_LIST_SILENCE_MS);
    }
    // A restarted server expires every version. That is no further failure, unless it follows a list at once.
    const isRoutine = this.#next !== 'list' && performance.now() - this.#listedAt > SOUND_WATCH_MS;
    if (isRoutine && isVersionUnavailable(error)) this.#backoff.reset();
    if (this.#next !== 'list') this.#next = needsList(error) ? 'list' : 'check';
    if (isOptional && this.currentAt === undefined && hasStatus(error, 403, 404)) {
      if (this.#warning?.text !== fields.error) log.info('Going on without a kind that is not offered', fields);
      this.#warning = { text: fields.error, at: Date.now() };
      onListed();
      return this.#unavailableBackoff.nextDelayMs();
    }
    const retryInMs = this.#backoff.nextDelayMs();
    const isRepeat = this.#warning?.text === fields.error && Date.now() - this.#warning.at < REPEAT_WARNING_MS;
    if (isRepeat || isVersionUnavailable(error))
      log.verbose(2, 'Cannot follow the API server', { ...fields, retryInMs });
    else {
      log.warn('Cannot follow the API server, so the rules stay as they are', { ...fields, retryInMs });
      this.#warning = { text: fields.error, at: Date.now() };
    }
    return retryInMs;
  }

  #noteRecovery(): void {
    if (!this.#warning) return;
    this.#warning = undefined;
    this.#options.log.info('Following the API server again', { resource: this.#collection.resource });
  }
}

/** After a lost connection or a busy server the watch can resume. After these, it would only fail the same way. */
function needsList(error: unknown): boolean {
  if (error instanceof ApiError) return error.isVersionUnavailable || ![401, 403, 429, 502, 503].includes(error.status);
  return ['MALFORMED', 'INVALID_FIELD', 'LIMIT_EXCEEDED', 'STALE', 'SHORT_WATCH'].includes(errorCode(error) ?? '');
}
