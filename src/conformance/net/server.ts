import { EventEmitter } from 'node:events';
import type { Protocol } from '../../base/address.js';
import { FAMILIES, type Family, familyOf, type Peer } from '../../base/address.js';
import type { Namespace } from '../../kernel/sockets/namespace.js';
import { decodeHandshake, encodeHandshake, INIT, INIT_ACK } from '../../kernel/sockets/sctp.js';
import { RECEIVE_BUFFER_BYTES, Socket } from '../../kernel/sockets/socket.js';

export const ANY_ADDRESS: Readonly<Record<Family, string>> = { IPv4: '0.0.0.0', IPv6: '::' };
/** A datagram that starts with this gets no answer. It is announced on `arrivals` instead. */
export const ONE_WAY = 'one-way';

/** Emits `(server name, sequence number)` under the id of a one-way flow. */
export const arrivals = new EventEmitter();

export interface Answer {
  /** The name of the server. */
  readonly by: string;
  /** The source address that it saw. */
  readonly sees: string;
}

export interface ServerOptions {
  readonly name: string;
  readonly port: number;
  /** By default all, in both families. A host with several must name one for UDP, or it may reply from another. */
  readonly addresses?: readonly string[];
  readonly protocols?: readonly Protocol[];
}

export function parseAnswer(text: string): Answer | undefined {
  const [, by, sees] = /^(\S+) (\S+)\n$/.exec(text) ?? [];
  return by && sees ? { by, sees } : undefined;
}

/** Answers with a line: its name and the source address that it sees. Over TCP it then echoes what it is sent. */
export class Server {
  /** Connections and datagrams so far, whether or not the answer got back. */
  hits = 0;
  readonly #name: string;
  readonly #open = new Set<{ close(): void }>();

  constructor(namespace: Namespace, { name, port, addresses, protocols = ['TCP', 'UDP'] }: ServerOptions) {
    this.#name = name;
    for (const address of addresses ?? FAMILIES.map((family) => ANY_ADDRESS[family])) {
      for (const protocol of protocols) {
        const socket = Socket.open(namespace, familyOf(address), protocol);
        this.#open.add(socket);
        socket.set('reuseAddress', 1);
        if (socket.family === 'IPv6' && protocol !== 'SCTP') socket.set('onlyIPv6', 1);
        socket.bind({ address, port });
        if (protocol === 'TCP') this.#acceptConnections(socket);
        else if (protocol === 'UDP') this.#onPackets(socket, (data, peer) => this.#answerUdp(socket, data, peer));
        else this.#onPackets(socket, (data, peer) => this.#answerSctp(socket, port, data, peer));
      }
    }
  }

  close(): void {
    for (const each of this.#open) each.close();
    this.#open.clear();
  }

  #greeting(peer: Peer): string {
    this.hits++;
    return `${this.#name} ${peer.address}\n`;
  }

  #acceptConnections(listener: Socket): void {
    listener.listen();
    listener.watch(() => {
      for (let accepted = listener.accept(); accepted; accepted = listener.accept()) {
        const { connection, peer } = accepted;
        this.#open.add(connection);
        connection.send(Buffer.from(this.#greeting(peer)));
        connection.watch(() => this.#echoOrClose(connection));
      }
    });
  }

  #echoOrClose(connection: Socket): void {
    const received = connection.receive();
    if (!received) return;
    this.#open.delete(connection);
    if ('error' in received || received.data.length === 0) {
      connection.close();
      return;
    }
    const stream = connection.toStream().setNoDelay().unref();
    const entry = { close: () => stream.destroy() };
    this.#open.add(entry);
    // Clients end with a reset, and it is they who report a broken connection.
    stream.on('error', entry.close).on('close', () => this.#open.delete(entry));
    stream.write(Buffer.from(received.data));
    stream.pipe(stream);
  }

  #onPackets(socket: Socket, handle: (data: Buffer, peer: Peer) => void): void {
    socket.set('receiveBuffer', RECEIVE_BUFFER_BYTES);
    socket.watch(() => {
      for (let received = socket.receive(); received; received = socket.receive()) {
        if ('data' in received) handle(received.data, received.peer);
      }
    });
  }

  #answerUdp(socket: Socket, data: Buffer, peer: Peer): void {
    const greeting = this.#greeting(peer);
    const [kind, flow = '', sequence] = data.toString().split(' ');
    if (kind === ONE_WAY) arrivals.emit(flow, this.#name, Number(sequence));
    else socket.send(Buffer.from(greeting), peer);
  }

  #answerSctp(socket: Socket, port: number, data: Buffer, peer: Peer): void {
    const init = decodeHandshake(socket.family, data);
    if (init?.type !== INIT || init.destinationPort !== port) return;
    const reply = encodeHandshake({
      type: INIT_ACK,
      sourcePort: port,
      destinationPort: init.sourcePort,
      verificationTag: init.initiateTag,
      initiateTag: init.initiateTag,
      cookie: this.#greeting(peer),
    });
    socket.send(reply, { address: peer.address, port: 0 });
  }
}
