// Keeps one kind in step with the server: list, watch, and recover. State never moves to an older version, unless a
// read of the server's present state says so, as after etcd was restored from a backup.
import { setTimeout as delay } from 'node:timers/promises';
import { isSameData } from '../../base/equal.js';
import { describeError, FairleadError, hasCode } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { Backoff } from '../../base/task.js';
import type { ClusterEvent } from '../../model/objects.js';
import {
  ApiError,
  END_OF_LIST,
  type Encoded,
  hasStatus,
  isVersionUnavailable,
  OBJECT_NAME,
  OBJECT_VERSION,
} from '../decode/codec.js';
import { type ClusterObject, eventOf, objectKey } from '../kinds/index.js';
import { type Collection, isOlder } from './collection.js';
import { childOf, type Timing } from './timing.js';

interface ReflectorOptions {
  readonly log: Logger;
  readonly timing: Timing;
  readonly signal: AbortSignal;
  onEvent(event: ClusterEvent): void;
  /** Called after each list, and when an optional kind proves unavailable. */
  onListed(): void;
  /** More objects than this are not watched, but listed again after a rest that grows with their number. */
  readonly mostWatched?: number;
  readonly restMsAnObject?: number;
}

const LONGEST_UNAVAILABLE_RETRY_MS = 300_000;
/** A watch that lasted this long was sound, so its end is met without delay. */
const SOUND_WATCH_MS = 1000;
/** Lists that follow each other more closely than this are spaced out further and further. */
const RELIST_MEMORY_MS = 120_000;
const REPEAT_WARNING_MS = 60_000;
const STREAMING_LIST = { sendInitialEvents: 'true', resourceVersionMatch: 'NotOlderThan' };

export class Reflector {
  /** When the objects were last known to be current. Undefined before the first list. */
  currentAt: number | undefined;
  readonly #collection: Collection;
  readonly #options: ReflectorOptions;
  /** As last reported: the very objects that the listener holds, not copies. */
  readonly #objects = new Map<string, ClusterObject>();
  readonly #backoff: Record<'failure' | 'relist' | 'unavailable', Backoff>;
  #version = '0';
  /** `resume` is a watch of what may be another server. `poll` stands in for a watch that the role forbids. */
  #next: 'stream' | 'list' | 'watch' | 'resume' | 'poll';
  #listedAt = 0;
  #heardAt = 0;
  #pollingSince: number | undefined;
  #warning: { readonly text: string; readonly at: number } | undefined;

  constructor(collection: Collection, options: ReflectorOptions) {
    const { firstRetryMs, longestRetryMs } = options.timing;
    this.#collection = collection;
    this.#options = options;
    // A streaming list saves a request, but the server does not compress it. So it suits the kinds with few objects.
    this.#next = collection.kind.scope === 'namespace' || options.mostWatched ? 'list' : 'stream';
    this.#backoff = {
      failure: new Backoff(firstRetryMs, longestRetryMs),
      relist: new Backoff(2 * firstRetryMs, 1.5 * longestRetryMs),
      // It starts short, because a server forbids everything until it has loaded its roles.
      unavailable: new Backoff(firstRetryMs, LONGEST_UNAVAILABLE_RETRY_MS),
    };
  }

  /** Resolves when the signal aborts. */
  async run(): Promise<void> {
    const { signal } = this.#options;
    while (!signal.aborted) {
      try {
        if (this.#next === 'poll') await this.#poll();
        if (this.#next === 'list') await this.#relist();
        const { mostWatched = Number.POSITIVE_INFINITY, restMsAnObject = 0 } = this.#options;
        if (this.#objects.size <= mostWatched) await this.#watch();
        else {
          await delay(this.#objects.size * restMsAnObject * (1 + Math.random() / 4), undefined, { signal });
          this.#next = 'list';
        }
      } catch (error) {
        // The only rejection is the abort, which ends the loop.
        if (!signal.aborted) await delay(this.#recover(error), undefined, { signal }).catch(() => undefined);
      }
    }
  }

  /** A list that breaks off or proves stale changes nothing. The first has nothing to spoil, and is reported as it comes. */
  async #relist(): Promise<void> {
    let missing = new Set<string>();
    const changed = new Map<string, ClusterObject>();
    const version = await this.#collection.list(this.#version, {
      begin: () => {
        missing = new Set(this.#objects.keys());
        changed.clear();
      },
      add: (key, object) => {
        if (missing.size > 0) missing.delete(key);
        if (this.currentAt === undefined) this.#put(key, object);
        else if (object && !isSameData(this.#objects.get(key), object)) changed.set(key, object);
      },
    });
    // Additions come first, so that endpoints which moved to a new slice are never absent.
    for (const [key, object] of changed) this.#put(key, object);
    for (const key of missing) this.#delete(key);
    this.#listedAt = performance.now();
    this.#noteListed(version);
  }

  async #poll(): Promise<void> {
    const isCurrent = (await this.#collection.version(this.#version)) === this.#version;
    this.#next = isCurrent ? 'watch' : 'list';
    if (isCurrent) this.currentAt = Date.now();
  }

  async #watch(): Promise<void> {
    const { timing, signal } = this.#options;
    const seconds = Math.ceil(timing.watchSeconds * (1 + Math.random()));
    const [startedAt, resourceVersion] = [performance.now(), this.#version];
    const lastedMs = () => performance.now() - startedAt;
    const query = { allowWatchBookmarks: 'true', resourceVersion, timeoutSeconds: `${seconds}` };
    const watch = childOf(signal);
    const onOpen = () => {
      this.#pollingSince = undefined;
      this.#checkOpened(watch.signal).catch((error) => watch.abort(error));
    };
    this.#heardAt = startedAt;
    this.#probeWhileQuiet(watch.signal).catch((error) => watch.abort(error));
    try {
      const all = this.#next === 'stream' ? { ...query, ...STREAMING_LIST } : query;
      await this.#collection.watch(all, seconds * 1000 + timing.probeMs, watch.signal, this.#take, onOpen);
    } finally {
      watch.abort();
      if (lastedMs() >= 10 * SOUND_WATCH_MS) this.#backoff.failure.reset();
    }
    if (this.#next === 'stream' || (lastedMs() < SOUND_WATCH_MS * 0.95 && this.#version === resourceVersion)) {
      throw new FairleadError('SHORT_WATCH', 'the watch ended at once, without an event');
    }
    // With a margin for the two clocks.
    if (lastedMs() >= seconds * 950) this.#noteCurrent();
    else this.#next = 'resume';
  }

  /** Runs beside a watch that the server has accepted, and rejects if it will never deliver. */
  async #checkOpened(signal: AbortSignal): Promise<void> {
    const { probeMs, longestRetryMs } = this.#options.timing;
    // A gateway may drop the parameters of a streaming list, or the bookmark that ends it.
    if (this.#next === 'stream') await delay(probeMs / 5, undefined, { signal });
    if (this.#next === 'stream') throw new FairleadError('SILENT', 'the streaming list does not end');
    // A server accepts a watch from a version that it has not reached, and then says nothing until it gets there.
    for (const asked = this.#version; this.#next === 'resume'; await delay(longestRetryMs, undefined, { signal })) {
      const version = await this.#collection.version(asked).catch((error) => this.#excuse(error));
      if (version === undefined || signal.aborted) continue;
      if (isOlder(version, asked)) throw new FairleadError('STALE', `the server went back to version ${version}`);
      this.#next = 'watch';
      if (version === this.#version) this.#noteCurrent();
    }
  }

  /**
   * A watch can go silent on a connection that answers pings. So a second one of a second's length asks for what has
   * happened since. Only an event that the first has missed gives it up: a probe that waits or fails proves nothing.
   */
  async #probeWhileQuiet(signal: AbortSignal): Promise<void> {
    const { quietMs, probeMs, firstRetryMs } = this.#options.timing;
    const periodMs = quietMs * (1 - Math.random() / 5);
    for (let probedAt = 0, failures = 0; ; ) {
      const waitMs = Math.max(this.#heardAt, probedAt) + periodMs - performance.now();
      if (waitMs > 0) {
        await delay(waitMs, undefined, { signal });
        continue;
      }
      if (this.#next === 'stream') throw new FairleadError('SILENT', 'the streaming list does not begin');
      probedAt = performance.now();
      let hasNews = false;
      const query = { resourceVersion: this.#version, timeoutSeconds: '1' };
      const probe = this.#collection.watch(query, probeMs, signal, () => {
        hasNews = true;
      });
      const isAnswered = await probe.then(
        () => true,
        (error) => this.#excuse(error),
      );
      await delay(firstRetryMs, undefined, { signal });
      if (this.#heardAt > probedAt) continue;
      if (hasNews) throw new FairleadError('SILENT', 'the watch is silent, though there are changes');
      if (isAnswered && this.#next === 'watch') this.#noteCurrent();
      // A probe that waited in vain has retired its connection, so the next one is worth sending at once.
      failures = isAnswered ? 0 : failures + 1;
      if (failures === 1) probedAt = 0;
    }
  }

  /** For a request beside the watch. Only a version that the server lacks says something about the watch itself. */
  #excuse(error: unknown): undefined {
    if (isVersionUnavailable(error)) throw error;
    const fields = { resource: this.#collection.kind.resource, error: describeError(error) };
    this.#options.log.verbose(2, 'Cannot check a watch, so it stays open', fields);
  }

  readonly #take = (type: string, object: Encoded): void => {
    const version = object(OBJECT_VERSION);
    const isStreaming = this.#next === 'stream';
    this.#heardAt = performance.now();
    if (!isStreaming && isOlder(version, this.#version)) {
      if (type === 'BOOKMARK') return;
      throw new FairleadError('STALE', `the watch went back from version ${this.#version} to ${version}`);
    }
    if (type === 'ADDED' || type === 'MODIFIED') this.#collection.decode(object, this.#put);
    else if (type === 'DELETED') this.#delete(objectKey(object(OBJECT_NAME)));
    else if (type !== 'BOOKMARK') throw new FairleadError('MALFORMED', 'a watch event is of an unknown type');
    if (!isStreaming) {
      this.#version = version || this.#version;
      this.#noteCurrent();
    } else if (type === 'BOOKMARK' && object(END_OF_LIST).length > 0) this.#noteListed(version);
  };

  readonly #put = (key: string, object: ClusterObject | undefined): void => {
    if (!object || isSameData(this.#objects.get(key), object)) return;
    this.#objects.set(key, object);
    this.#options.onEvent(eventOf(this.#collection.kind, key, object));
  };

  #delete(key: string): void {
    if (this.#objects.delete(key)) this.#options.onEvent(eventOf(this.#collection.kind, key));
  }

  #noteListed(version: string): void {
    const { log, onListed } = this.#options;
    if (this.currentAt === undefined) this.#noteCurrent();
    [this.#version, this.#next, this.currentAt] = [version, 'watch', Date.now()];
    log.verbose(2, 'Listed', { resource: this.#collection.kind.resource, count: this.#objects.size, version });
    onListed();
  }

  #noteCurrent(): void {
    const { resource } = this.#collection.kind;
    if (this.#warning) this.#options.log.info('Following the API server again', { resource });
    [this.currentAt, this.#warning] = [Date.now(), undefined];
  }

  /** Chooses the next step, and returns the time to wait before it. */
  #recover(error: unknown): number {
    const { log, timing, onListed } = this.#options;
    const { resource, isOptional } = this.#collection.kind;
    const failed = this.#next;
    const fields = { resource, error: describeError(error) };
    const wasWatching = failed === 'watch' || failed === 'resume';
    const isForbidden = hasStatus(error, 403);
    if (failed === 'stream') {
      log.verbose(2, 'No streaming list', fields);
      this.#next = 'list';
      return 0;
    }
    if (wasWatching && isForbidden) {
      this.#warn('The role lacks a right, so changes are found by listing', { right: `watch ${resource}`, ...fields });
      this.#next = 'poll';
      this.#pollingSince ??= performance.now();
      // Quick at first, since a server that starts forbids everything. Then slower, and slower still for long lists.
      const restMs = Math.max((performance.now() - this.#pollingSince) / 60, this.#objects.size / 4);
      return Math.min(1.5 * timing.firstRetryMs + restMs, timing.longestRetryMs) * (1 + Math.random());
    }
    if (failed !== 'list') this.#next = needsList(error) ? 'list' : wasWatching ? 'resume' : failed;
    if (isOptional && this.currentAt === undefined && hasStatus(error, 403, 404)) {
      if (this.#warning?.text !== fields.error) log.info('Going on without a kind that is not offered', fields);
      this.#warning = { text: fields.error, at: Date.now() };
      onListed();
      return this.#backoff.unavailable.nextDelayMs();
    }
    if (performance.now() - this.#listedAt > RELIST_MEMORY_MS) this.#backoff.relist.reset();
    const retryInMs = this.#backoff[wasWatching && this.#next === 'list' ? 'relist' : 'failure'].nextDelayMs();
    if (isVersionUnavailable(error)) log.verbose(2, 'Listing again', { ...fields, retryInMs });
    else if (!isForbidden)
      this.#warn('Cannot follow the API server, so the rules stay as they are', { ...fields, retryInMs });
    else this.#warn('The role lacks a right, so the rules stay as they are', { right: `list ${resource}`, ...fields });
    return retryInMs;
  }

  #warn(message: string, fields: { readonly error: string } & Record<string, string | number>): void {
    if (this.#warning?.text === fields.error && Date.now() - this.#warning.at < REPEAT_WARNING_MS) return;
    this.#options.log.warn(message, fields);
    this.#warning = { text: fields.error, at: Date.now() };
  }
}

/** After a lost connection or a busy server the watch can resume. After these, it would only fail the same way. */
function needsList(error: unknown): boolean {
  if (error instanceof ApiError) return error.isVersionUnavailable || ![401, 403, 429, 502, 503].includes(error.status);
  return hasCode(error, ['MALFORMED', 'INVALID_FIELD', 'LIMIT_EXCEEDED', 'STALE', 'SHORT_WATCH']);
}
