// Every node sends the same Events about a Service, so each must send few.
import { setTimeout as delay } from 'node:timers/promises';
import { Backoff } from '../../base/backoff.js';
import { describeError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { JSON_TYPE } from '../decode/codec.js';
import type { KubernetesEvent } from '../source.js';
import { ApiError } from './api-error.js';
import type { ApiClient } from './client.js';
import type { Timing } from './timing.js';
import { TokenBucket } from './token-bucket.js';

const MAX_QUEUED = 200;
const MAX_REMEMBERED = 1000;
const REPEAT_AFTER_MS = 30 * 60_000;
const PER_SECOND = 0.5;
const BURST = 25;
const MAX_ATTEMPTS = 8;
const SILENCE_MS = 65_000;
/** The API server's limits. */
const MAX_NOTE_BYTES = 1024;
const MAX_WORD_LENGTH = 128;
const MAX_NAME_PREFIX = 230;

export interface PublisherOptions {
  readonly nodeName: string;
  readonly log: Logger;
  readonly timing: Timing;
  readonly signal: AbortSignal;
}

export class EventPublisher {
  readonly #client: ApiClient;
  readonly #options: PublisherOptions;
  readonly #queue: { readonly namespace: string; readonly body: string }[] = [];
  readonly #queuedAt = new Map<string, number>();
  readonly #bucket = new TokenBucket(PER_SECOND, BURST);
  #isLosing = false;

  constructor(client: ApiClient, options: PublisherOptions) {
    this.#client = client;
    this.#options = options;
  }

  publish(event: KubernetesEvent): void {
    const { regarding, reason } = event;
    const note = truncate(event.note, MAX_NOTE_BYTES);
    const identity = JSON.stringify([regarding.kind, regarding.namespace, regarding.name, regarding.uid, reason, note]);
    if (Date.now() - (this.#queuedAt.get(identity) ?? 0) < REPEAT_AFTER_MS) return;
    if (this.#queue.length >= MAX_QUEUED) {
      this.#noteLoss(`${MAX_QUEUED} are waiting already`);
      return;
    }
    this.#queuedAt.delete(identity);
    this.#queuedAt.set(identity, Date.now());
    if (this.#queuedAt.size > MAX_REMEMBERED) this.#queuedAt.delete(this.#queuedAt.keys().next().value ?? '');
    const namespace = regarding.namespace || 'default';
    const body = JSON.stringify(this.#toObject({ ...event, note }, namespace));
    if (this.#queue.push({ namespace, body }) === 1) void this.#drain();
  }

  async #drain(): Promise<void> {
    const { signal } = this.#options;
    for (let next = this.#queue[0]; next && !signal.aborted; next = this.#queue[0]) {
      try {
        await delay(this.#bucket.reserve(), undefined, { signal });
        await this.#post(next.namespace, next.body);
        if (this.#queue.length === 1) this.#isLosing = false;
      } catch (error) {
        if (!signal.aborted) this.#noteLoss(describeError(error));
      }
      this.#queue.shift();
    }
  }

  async #post(namespace: string, body: string): Promise<void> {
    const { timing, signal } = this.#options;
    const backoff = new Backoff(timing.firstRetryMs, timing.longestRetryMs);
    const path = `/apis/events.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/events`;
    const read = async () => ({ push: () => undefined, end: () => undefined });
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#client.request({ path, accept: JSON_TYPE, body, silenceMs: SILENCE_MS, read });
      } catch (error) {
        const status = error instanceof ApiError ? error.status : 0;
        // An earlier attempt arrived after all.
        if (status === 409) return;
        if (attempt === MAX_ATTEMPTS || (status >= 400 && status < 500 && status !== 429)) throw error;
      }
      await delay(backoff.nextDelayMs(), undefined, { signal });
    }
  }

  #toObject({ type, regarding, reason, action, note }: KubernetesEvent, namespace: string): object {
    const prefix = regarding.name.slice(0, MAX_NAME_PREFIX).replace(/[^a-z0-9]+$/, '');
    const suffix = Date.now().toString(16) + Math.random().toString(16).slice(2, 10);
    return {
      apiVersion: 'events.k8s.io/v1',
      kind: 'Event',
      metadata: { namespace, name: `${prefix}.${suffix}` },
      // The server wants exactly six decimals.
      eventTime: new Date().toISOString().replace('Z', '000Z'),
      // Filters and alerts that were written for kube-proxy's Events go on working.
      reportingController: 'kube-proxy',
      reportingInstance: `kube-proxy-${this.#options.nodeName}`.slice(0, MAX_WORD_LENGTH),
      type,
      regarding: { apiVersion: 'v1', ...regarding },
      reason: reason.slice(0, MAX_WORD_LENGTH),
      action: action.slice(0, MAX_WORD_LENGTH),
      note,
    };
  }

  #noteLoss(error: string): void {
    if (!this.#isLosing) this.#options.log.warn('Dropping Events that cannot be sent to the API server', { error });
    this.#isLosing = true;
  }
}

function truncate(text: string, maxBytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes)).read);
}
