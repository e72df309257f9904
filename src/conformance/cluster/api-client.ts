import { once } from 'node:events';
import { type ClientHttp2Session, connect, constants } from 'node:http2';
import { text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';
import { joinHostPort, type Peer } from '../../base/address.js';
import { errorCode, FairleadError } from '../../base/errors.js';
import type { Host } from '../net/host.js';
import type { KubeObject } from './backing.js';

/** All that it takes to use a control plane. It is plain JSON, so that it can be handed to another machine. */
export interface ControlPlaneAccess extends Peer {
  readonly certificateAuthority: string;
  readonly adminToken: string;
  /** For the user `system:kube-proxy`, which has kube-proxy's rights and no more. */
  readonly proxyToken: string;
}

export function objectPath({ apiVersion, kind, metadata }: KubeObject): string {
  const root = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
  const scope = metadata.namespace ? `/namespaces/${metadata.namespace}` : '';
  return `${root}${scope}/${kind.toLowerCase().replace(/y$/, 'ie')}s/${metadata.name}`;
}

/** The administrator's connection to the API server. */
export class AdminClient {
  readonly #host: Host;
  readonly #access: ControlPlaneAccess;
  #session: ClientHttp2Session | undefined;

  constructor(host: Host, access: ControlPlaneAccess) {
    this.#host = host;
    this.#access = access;
  }

  /** Resolves with the decoded answer. An error's code is `HTTP_` and the status, such as `HTTP_404`. */
  async request<T = unknown>(method: string, path: string, body?: unknown, type = 'application/json'): Promise<T> {
    try {
      return await this.#send(method, path, body, type);
    } catch (error) {
      // The server was closing an idle connection, and has not acted on the request.
      if (errorCode(error) !== 'STREAM_REFUSED') throw error;
      this.#session?.close();
      return this.#send(method, path, body, type);
    }
  }

  close(): void {
    this.#session?.destroy();
  }

  async #send<T>(method: string, path: string, body: unknown, type: string): Promise<T> {
    const authorization = `Bearer ${this.#access.adminToken}`;
    const headers = { ':method': method, ':path': path, authorization, 'content-type': type };
    const stream = this.#connected().request(headers, { endStream: body === undefined });
    if (body !== undefined) stream.end(JSON.stringify(body));
    const [[response], answer] = await Promise.all([once(stream, 'response'), text(stream)]).catch((cause) => {
      if (stream.rstCode !== constants.NGHTTP2_REFUSED_STREAM) throw cause;
      throw new FairleadError('STREAM_REFUSED', `${method} ${path} was refused`, { cause });
    });
    const decoded = response['content-type'] === 'application/json' ? JSON.parse(answer) : answer;
    const status = Number(response[':status']);
    if (status < 300) return decoded;
    throw new FairleadError(`HTTP_${status}`, `${method} ${path.split('?')[0]}: ${decoded.message ?? answer}`);
  }

  #connected(): ClientHttp2Session {
    if (this.#session && !this.#session.closed && !this.#session.destroyed) return this.#session;
    const { address, port, certificateAuthority: ca } = this.#access;
    const session = connect(`https://${joinHostPort(address, port)}`, {
      createConnection: () => {
        const socket = this.#host.dial(this.#access).setNoDelay();
        socket.on('error', (error) => session.destroy(error));
        return connectTls({ socket, host: address, ca, ALPNProtocols: ['h2'] });
      },
    });
    // Each open request fails with the same error.
    session.on('error', () => session.destroy());
    this.#session = session;
    return session;
  }
}
