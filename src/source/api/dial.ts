import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import { type ConnectionOptions, checkServerIdentity, connect as connectTls, type SecureContext } from 'node:tls';
import { FairleadError } from '../../base/errors.js';
import { type Access, describeUrl } from '../credentials/access.js';
import { createTlsContext } from '../credentials/credentials.js';
import type { ClientObserver } from '../observer.js';
import { type Endpoint, endpointOf, proxyFromEnvironment } from './proxy-rules.js';

const KEEP_ALIVE_MS = 30_000;

export interface DialOptions {
  readonly connectMs: number;
  readonly signal: AbortSignal;
  readonly observer?: ClientObserver;
}

/** Opens connections to the API server: TCP, then a proxy's tunnel if there is one, then TLS. */
export class Dialer {
  readonly #access: Access;
  readonly #proxy: URL | undefined;
  readonly #options: DialOptions;

  constructor(access: Access, options: DialOptions) {
    this.#access = access;
    this.#proxy = access.proxy ?? proxyFromEnvironment(access.server);
    this.#options = options;
  }

  async dial(tls: SecureContext | undefined, protocols: string[]): Promise<Socket> {
    const { connectMs, signal: stopping } = this.#options;
    stopping.throwIfAborted();
    const attempt = new AbortController();
    const abort = () => attempt.abort(new Error(`no answer within ${connectMs / 1000} s`));
    const timer = setTimeout(abort, connectMs);
    stopping.addEventListener('abort', abort);
    try {
      return await this.#connect(tls, protocols, attempt.signal);
    } catch (error) {
      const cause = attempt.signal.reason ?? error;
      attempt.abort();
      const through = this.#proxy ? ` through the proxy ${describeUrl(this.#proxy)}` : '';
      throw new FairleadError('UNREACHABLE', `cannot connect to ${describeUrl(this.#access.server)}${through}`, {
        cause,
      });
    } finally {
      clearTimeout(timer);
      stopping.removeEventListener('abort', abort);
    }
  }

  async #connect(tls: SecureContext | undefined, protocols: string[], signal: AbortSignal): Promise<Socket> {
    const { server, tlsServerName, isInsecure } = this.#access;
    const target = endpointOf(server);
    const proxy = this.#proxy;
    let socket = await this.#connectTcp(proxy ? endpointOf(proxy) : target, signal);
    if (proxy?.protocol === 'https:') {
      socket = await secure(socket, endpointOf(proxy).host, { secureContext: createTlsContext({}) }, signal);
    }
    if (proxy) await (await import('./tunnel.js')).openTunnel(socket, proxy, target, signal);
    if (!tls) return socket;
    const options = { secureContext: tls, ALPNProtocols: protocols, rejectUnauthorized: !isInsecure };
    return secure(socket, tlsServerName ?? target.host, options, signal);
  }

  #connectTcp({ host, port }: Endpoint, signal: AbortSignal): Promise<Socket> {
    const startedAt = performance.now();
    const socket = connect({ host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS });
    socket.once('lookup', () => this.#options.observer?.resolved(host, (performance.now() - startedAt) / 1000));
    return whenReady(socket, 'connect', signal);
  }
}

function secure(socket: Socket, name: string, options: ConnectionOptions, signal: AbortSignal): Promise<Socket> {
  const secured = connectTls({
    rejectUnauthorized: true,
    ...options,
    socket,
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_host, certificate) => checkServerIdentity(name, certificate),
  });
  return whenReady(secured, 'secureConnect', signal);
}

async function whenReady(socket: Socket, event: string, signal: AbortSignal): Promise<Socket> {
  // Whoever uses the socket learns of an error too. Between two users, it must not end the process.
  socket.on('error', () => socket.destroy());
  signal.addEventListener('abort', () => socket.destroy());
  await once(socket, event, { signal });
  return socket;
}
