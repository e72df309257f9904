import { type ClientHttp2Session, connect, constants } from 'node:http2';
import type { Socket } from 'node:net';
import { FairleadError } from '../../base/errors.js';
import type { Timing } from './timing.js';
import type { HttpRequest, HttpResponse } from './transport.js';

/** HTTP/2's default of 64 KiB would cost a list one round trip for every 64 KiB. */
const STREAM_WINDOW_BYTES = 4 * 1024 * 1024;
const CONNECTION_WINDOW_BYTES = 4 * STREAM_WINDOW_BYTES;

/** One HTTP/2 connection, which ends itself when pings go unanswered. */
export class Http2Connection {
  readonly #session: ClientHttp2Session;
  readonly #socket: Socket;
  readonly #idleTimer: NodeJS.Timeout | undefined;
  #pingTimer: NodeJS.Timeout | undefined;

  constructor(server: URL, socket: Socket, timing: Timing) {
    this.#socket = socket;
    this.#session = connect(server.origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES },
      maxSessionMemory: 64,
    });
    this.#session.once('connect', () => this.isOpen && this.#session.setLocalWindowSize(CONNECTION_WINDOW_BYTES));
    // Each open stream gets the same error.
    this.#session.on('error', () => socket.destroy());
    this.#session.once('close', () => {
      clearTimeout(this.#idleTimer);
      clearTimeout(this.#pingTimer);
    });
    if (timing.pingAfterMs > 0) this.#idleTimer = setTimeout(() => this.#ping(timing), timing.pingAfterMs).unref();
  }

  get isOpen(): boolean {
    return !this.#session.closed && !this.#session.destroyed;
  }

  send({ method, path, headers, body, signal }: HttpRequest): Promise<HttpResponse> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const stream = this.#session.request({ ...headers, ':method': method, ':path': path }, { endStream: !body });
      signal.addEventListener('abort', () => {
        stream.close(constants.NGHTTP2_CANCEL);
        stream.destroy(signal.reason);
      });
      stream.on('error', reject);
      stream.once('close', () => reject(new FairleadError('INTERRUPTED', 'the connection closed without an answer')));
      stream.once('response', (received) => {
        this.#heard();
        resolve({ status: received[':status'] ?? 0, headers: received, body: this.#listenTo(stream) });
      });
      if (body) stream.end(body);
    });
  }

  /** Lets the requests in flight finish. */
  retire(): void {
    this.#session.close();
  }

  destroy(cause: Error): void {
    this.#session.destroy(cause);
    // The session would wait for its farewell to be written, which a dead peer never allows.
    this.#socket.destroy();
  }

  async *#listenTo(stream: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of stream) {
      this.#heard();
      yield chunk;
    }
  }

  #heard(): void {
    clearTimeout(this.#pingTimer);
    this.#idleTimer?.refresh();
  }

  #ping({ pingTimeoutMs }: Timing): void {
    if (!this.isOpen) return;
    const giveUp = () =>
      this.destroy(new FairleadError('SILENT', `no answer to a ping within ${pingTimeoutMs / 1000} s`));
    this.#pingTimer = setTimeout(giveUp, pingTimeoutMs).unref();
    this.#session.ping((error) => error === null && this.#heard());
  }
}
