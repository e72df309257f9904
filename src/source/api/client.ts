// One request from start to end: its turn, its credentials, its retries, and a limit on silence.
import { setMaxListeners } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { FairleadError } from '../../base/errors.js';
import { Pacer } from '../../base/pacer.js';
import { VERSION } from '../../base/version.js';
import type { Access } from '../credentials/access.js';
import { type CredentialOptions, Credentials, type Identity, redact } from '../credentials/credentials.js';
import { type BodyReader, codecFor, type Status } from '../decode/codec.js';
import type { RequestLabels } from '../observer.js';
import { ApiError } from './api-error.js';
import { Dialer } from './dial.js';
import type { Timing } from './timing.js';
import type { TokenBucket } from './token-bucket.js';
import { type HttpResponse, Transport } from './transport.js';

export interface ClientOptions extends CredentialOptions {
  readonly timing: Timing;
  readonly limiter?: TokenBucket;
}

export interface ApiRequest<Result> {
  /** With its query. */
  readonly path: string;
  readonly accept: string;
  /** JSON to post. */
  readonly body?: string;
  /** A watch is not held back by the rate limit. */
  readonly isWatch?: boolean;
  /** How long the server may send nothing. */
  readonly silenceMs: number;
  /** Called when a successful response begins. */
  read(contentType: string): Promise<BodyReader<Result>>;
}

const MAX_RETRIES = 10;
const LONGEST_RETRY_AFTER_SECONDS = 120;
const MAX_ERROR_BYTES = 64 * 1024;
/** A decoder is given no more than this between two chances to yield to the event loop. */
const STEP_BYTES = 32 * 1024;
const USER_AGENT = `fairlead/${VERSION} (linux/${process.arch})`;

type Outcome<Result> = { readonly result: Result } | { readonly error: ApiError; readonly retryAfter?: string };

/** It asks for no compression: inside a cluster, that costs both ends more time than it saves. */
export class ApiClient {
  readonly #server: URL;
  readonly #options: ClientOptions;
  readonly #credentials: Credentials;
  readonly #transport: Transport;

  constructor(access: Access, options: ClientOptions) {
    const { timing, signal, observer } = options;
    this.#server = access.server;
    this.#options = options;
    this.#credentials = new Credentials(access, options);
    const dialer = new Dialer(access, { connectMs: timing.connectMs, signal, observer });
    this.#transport = new Transport(access.server, dialer, timing);
    setMaxListeners(32, signal);
    signal.addEventListener('abort', () => this.#transport.disconnect(signal.reason));
    observer?.transportCreated();
  }

  async request<Result>(request: ApiRequest<Result>): Promise<Result> {
    const { observer, signal, hasUser } = this.#options;
    const labels = { verb: request.body === undefined ? 'GET' : 'POST', host: this.#server.host };
    for (let retries = 0; ; retries++) {
      if (!request.isWatch) await this.#awaitTurn(labels);
      const identity = await this.#credentials.current();
      const outcome = await this.#attempt(request, identity, labels);
      if ('result' in outcome) return outcome.result;
      const { error, retryAfter = '' } = outcome;
      if (error.status === 401) {
        if (!(await this.#credentials.replace(identity)) || retries > 0) throw error;
      } else {
        const isBusy = (error.status === 429 || error.status >= 500) && !error.isVersionUnavailable;
        if (!isBusy || !/^\d+$/.test(retryAfter) || retries >= (hasUser ? 1 : MAX_RETRIES)) throw error;
        const seconds = Math.min(Number(retryAfter), LONGEST_RETRY_AFTER_SECONDS);
        await delay(seconds * 1000 * (1 + Math.random() / 4), undefined, { signal });
      }
      observer?.retried(labels, String(error.status));
    }
  }

  async #awaitTurn(labels: RequestLabels): Promise<void> {
    const { limiter, observer, signal } = this.#options;
    const waitMs = limiter?.reserve() ?? 0;
    if (waitMs > 0) await delay(waitMs, undefined, { signal });
    observer?.throttled(labels, waitMs / 1000);
  }

  async #attempt<Result>(
    request: ApiRequest<Result>,
    identity: Identity,
    labels: RequestLabels,
  ): Promise<Outcome<Result>> {
    const { observer, signal: stopping } = this.#options;
    stopping.throwIfAborted();
    const startedAt = performance.now();
    const attempt = new AbortController();
    const abort = () => attempt.abort(stopping.reason);
    stopping.addEventListener('abort', abort);
    const watchdog = setTimeout(() => {
      const error = new FairleadError('SILENT', `the API server sent nothing for ${request.silenceMs / 1000} s`);
      attempt.abort(error);
      // A new connection may reach another server behind the same address.
      this.#transport.disconnect(error);
    }, request.silenceMs);
    let receivedBytes = 0;
    try {
      const response = await this.#send(request, identity, labels, attempt.signal);
      const isSuccess = response.status >= 200 && response.status < 300;
      if (!isSuccess)
        return { error: await readRefusal(response, identity), retryAfter: response.headers['retry-after'] };
      const reader = await request.read(response.headers['content-type'] ?? '');
      await feed(response.body, reader, request.isWatch === true, (bytes) => {
        receivedBytes += bytes;
        watchdog.refresh();
      });
      attempt.signal.throwIfAborted();
      return { result: reader.end() };
    } catch (error) {
      throw attempt.signal.reason ?? error;
    } finally {
      clearTimeout(watchdog);
      stopping.removeEventListener('abort', abort);
      attempt.abort();
      // Only now can a connection that was still being opened be ended.
      if (stopping.aborted) this.#transport.disconnect(stopping.reason);
      const seconds = (performance.now() - startedAt) / 1000;
      if (!request.isWatch) observer?.completed(labels, seconds, Buffer.byteLength(request.body ?? ''), receivedBytes);
    }
  }

  async #send(
    { path, accept, body }: ApiRequest<unknown>,
    identity: Identity,
    labels: RequestLabels,
    signal: AbortSignal,
  ): Promise<HttpResponse> {
    const { observer, log } = this.#options;
    const headers: Record<string, string | string[]> = { ...identity.headers, accept, 'user-agent': USER_AGENT };
    if (body !== undefined) headers['content-type'] = 'application/json';
    const fullPath = this.#server.pathname.replace(/\/+$/, '') + path;
    let code = '<error>';
    try {
      const request = { method: labels.verb, path: fullPath, headers, body, signal };
      const response = await this.#transport.send(request, identity.tls);
      code = String(response.status);
      return response;
    } finally {
      observer?.answered(labels, code);
      log.verbose(6, 'API request', { verb: labels.verb, path, code });
    }
  }
}

async function feed(
  body: AsyncIterable<Buffer>,
  reader: BodyReader<unknown>,
  isWatch: boolean,
  onBytes: (count: number) => void,
): Promise<void> {
  let pacer = new Pacer();
  for await (const chunk of body) {
    onBytes(chunk.length);
    // A watch has been idle, not busy, since its last chunk, and its event must not wait for a pause.
    if (isWatch) pacer = new Pacer();
    for (let start = 0; start < chunk.length; start += STEP_BYTES) {
      if (pacer.due()) await pacer.pause();
      reader.push(chunk.subarray(start, start + STEP_BYTES));
    }
  }
}

async function readRefusal({ status: code, headers, body }: HttpResponse, identity: Identity): Promise<ApiError> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of body) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > MAX_ERROR_BYTES) break;
  }
  const bytes = Buffer.concat(chunks);
  const type = headers['content-type'] ?? '';
  const plain: Status = {
    code,
    reason: '',
    message: type.startsWith('text/plain') ? `${bytes}`.trim() : '',
    causes: [],
  };
  // A gateway in front of the server answers with pages of its own, and then the code says enough.
  const status = await codecFor(type)
    .then((codec) => codec.status(bytes))
    .catch(() => plain);
  return new ApiError({ ...status, code, message: redact(status.message, identity) });
}
