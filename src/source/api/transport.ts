import type { IncomingHttpHeaders } from 'node:http';
import type { Socket } from 'node:net';
import type { SecureContext, TLSSocket } from 'node:tls';
import type { Dialer } from './dial.js';
import { Http2Connection } from './http2-connection.js';
import type { Timing } from './timing.js';

export interface HttpRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: Readonly<Record<string, string | string[]>>;
  readonly body?: string;
  readonly signal: AbortSignal;
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: AsyncIterable<Buffer>;
}

/** All requests share one HTTP/2 connection. Where only HTTP/1.1 is spoken, each has a connection of its own. */
export class Transport {
  readonly #server: URL;
  readonly #dialer: Dialer;
  readonly #timing: Timing;
  #speaksHttp2: boolean;
  #connection: Http2Connection | undefined;
  #connectionTls: SecureContext | undefined;
  #opening: Promise<void> | undefined;

  constructor(server: URL, dialer: Dialer, timing: Timing) {
    this.#server = server;
    this.#dialer = dialer;
    this.#timing = timing;
    this.#speaksHttp2 = server.protocol === 'https:' && !process.env.DISABLE_HTTP2;
  }

  async send(request: HttpRequest, tls: SecureContext | undefined): Promise<HttpResponse> {
    if (this.#speaksHttp2 && (!this.#connection?.isOpen || tls !== this.#connectionTls)) {
      this.#opening ??= this.#open(tls).finally(() => {
        this.#opening = undefined;
      });
      await this.#opening;
    }
    if (this.#connection) return this.#connection.send(request);
    return this.#sendHttp1(request, await this.#dialer.dial(tls, ['http/1.1']));
  }

  /** Ends the shared connection and the requests on it. The next request opens another. */
  disconnect(cause: Error): void {
    this.#connection?.destroy(cause);
  }

  async #open(tls: SecureContext | undefined): Promise<void> {
    const socket = await this.#dialer.dial(tls, ['h2', 'http/1.1']);
    this.#connection?.retire();
    this.#speaksHttp2 = (socket as TLSSocket).alpnProtocol === 'h2';
    this.#connection = this.#speaksHttp2 ? new Http2Connection(this.#server, socket, this.#timing) : undefined;
    this.#connectionTls = tls;
    if (!this.#speaksHttp2) socket.destroy();
  }

  async #sendHttp1({ method, path, headers, body, signal }: HttpRequest, socket: Socket): Promise<HttpResponse> {
    const { request } = await import('node:http');
    return new Promise((resolve, reject) => {
      if (signal.aborted) socket.destroy();
      signal.throwIfAborted();
      signal.addEventListener('abort', () => socket.destroy());
      request({ method, path, headers: { ...headers, host: this.#server.host }, createConnection: () => socket })
        .on('response', (message) =>
          resolve({ status: message.statusCode ?? 0, headers: message.headers, body: message }),
        )
        .on('error', reject)
        .end(body);
    });
  }
}
