// Bare sockets. Node's own open their descriptor on a later tick, in whichever namespace the thread is in by then,
// cannot send SCTP, and cost several times as much for each probe.

import { closeSync } from 'node:fs';
import { Socket as Stream } from 'node:net';
import { getSystemErrorName } from 'node:util';
import koffi from 'koffi';
import {
  ADDRESS_BYTES,
  type Family,
  familyOf,
  formatPeer,
  type Peer,
  type Protocol,
  readAddress,
  writeAddress,
} from '../../base/address.js';
import { ETHER_TYPES } from '../../base/discovery.js';
import { bind, lastError, libc, NONBLOCK_CLOEXEC, orThrow, SOL_SOCKET, setsockopt, socket } from './libc.js';
import type { Namespace } from './namespace.js';

const DOMAINS = { IPv4: 2, IPv6: 10 } as const;
/** Room for all that arrives while the lab sends a burst of probes and reads nothing. */
export const RECEIVE_BUFFER_BYTES = 16 * 1024 * 1024;
const AF_PACKET = 17;
const SOCK_RAW = 3;
const ADDRESS_OFFSETS = { IPv4: 4, IPv6: 8 } as const;
const SOCKET_ADDRESS_BYTES = 28;
/** Type and protocol number. SCTP is raw, so that the kernel needs no SCTP sockets. */
const KINDS = { TCP: [1, 6], UDP: [2, 17], SCTP: [SOCK_RAW, 132] } as const;
const MSG_NOSIGNAL = 0x4000;
const SO_ERROR = 4;
/** Level and name. */
const OPTIONS = {
  reuseAddress: [SOL_SOCKET, 2],
  linger: [SOL_SOCKET, 13],
  receiveBuffer: [SOL_SOCKET, 33],
  mark: [SOL_SOCKET, 36],
  onlyIPv6: [41, 26],
} as const;

const linkIndex = libc.func('unsigned int if_nametoindex(const char *)');
const listen = libc.func('int listen(int, int)');
const accept = libc.func('int accept4(int, void *, void *, int)');
const connect = libc.func('int connect(int, void *, unsigned int)');
const getpeername = libc.func('int getpeername(int, void *, void *)');
const getsockopt = libc.func('int getsockopt(int, int, int, void *, void *)');
const sendto = libc.func('int sendto(int, void *, size_t, int, void *, unsigned int)');
const recvfrom = libc.func('int recvfrom(int, void *, size_t, int, void *, void *)');

const landing = Buffer.allocUnsafeSlow(64 * 1024);
const peerBytes = Buffer.alloc(SOCKET_ADDRESS_BYTES);
const peerLength = (): Uint32Array => Uint32Array.of(SOCKET_ADDRESS_BYTES);

/** Probes use few addresses many times, and turning them into bytes and back is dear under emulation. */
const encodedAddresses = new Map<string, Buffer>();
const decodedAddresses = new Map<string, string>();

function encodePeer({ address, port }: Peer): Buffer {
  let bytes = encodedAddresses.get(address);
  if (!bytes) {
    const family = familyOf(address);
    bytes = Buffer.alloc(SOCKET_ADDRESS_BYTES);
    bytes.writeUInt16LE(DOMAINS[family]);
    writeAddress(address, bytes, ADDRESS_OFFSETS[family]);
    encodedAddresses.set(address, bytes);
  }
  bytes.writeUInt16BE(port, 2);
  return bytes;
}

/** Methods whose failure is a result to a probe return the error's name. The others throw. */
export class Socket {
  readonly family: Family;
  #fd: number;
  #poll: ReturnType<typeof koffi.node.poll> | undefined;

  private constructor(fd: number, family: Family) {
    this.#fd = fd;
    this.family = family;
  }

  /** Without a namespace it stays in this one, which needs no right to enter any. */
  static open(namespace: Namespace | undefined, family: Family, protocol: Protocol): Socket {
    const [type, number] = KINDS[protocol];
    const open = (): number => orThrow(socket(DOMAINS[family], type | NONBLOCK_CLOEXEC, number), 'open a socket');
    return new Socket(namespace ? namespace.enter(open) : open(), family);
  }

  /** Whole Ethernet frames of one family's neighbour discovery: ARP, or all of IPv6. */
  static openFrames(namespace: Namespace, family: Family, link: string): Socket {
    return namespace.enter(() => {
      const fd = orThrow(socket(AF_PACKET, SOCK_RAW | NONBLOCK_CLOEXEC, 0), 'open a packet socket');
      peerBytes.fill(0).writeUInt16LE(AF_PACKET);
      peerBytes.writeUInt16BE(ETHER_TYPES[family], 2);
      peerBytes.writeUInt32LE(linkIndex(link), 4);
      orThrow(bind(fd, peerBytes, SOCKET_ADDRESS_BYTES), `bind a packet socket to ${link}`);
      return new Socket(fd, family);
    });
  }

  set(option: keyof typeof OPTIONS, ...values: number[]): void {
    const value = Int32Array.from(values);
    orThrow(setsockopt(this.#fd, ...OPTIONS[option], value, value.byteLength), `set the socket option ${option}`);
  }

  bind(local: Peer): void {
    const result = bind(this.#fd, encodePeer(local), SOCKET_ADDRESS_BYTES);
    if (result < 0) orThrow(result, `bind ${formatPeer(local)}`);
  }

  listen(): void {
    orThrow(listen(this.#fd, 4096), 'listen');
  }

  accept(): { connection: Socket; peer: Peer } | undefined {
    const fd = accept(this.#fd, peerBytes, peerLength(), NONBLOCK_CLOEXEC);
    if (fd < 0 && lastError() === 'EAGAIN') return undefined;
    return { connection: new Socket(orThrow(fd, 'accept a connection'), this.family), peer: this.#decodePeer() };
  }

  connect(peer: Peer): string | undefined {
    if (connect(this.#fd, encodePeer(peer), SOCKET_ADDRESS_BYTES) === 0) return undefined;
    const error = lastError();
    return error === 'EINPROGRESS' ? undefined : error;
  }

  isConnected(): boolean {
    return getpeername(this.#fd, peerBytes, peerLength()) === 0;
  }

  /** Includes an ICMP error that came while `connect` was still running, which wakes nobody. */
  takeError(): string | undefined {
    const errno = new Int32Array(1);
    orThrow(getsockopt(this.#fd, SOL_SOCKET, SO_ERROR, errno, Uint32Array.of(4)), 'read the error of a socket');
    return errno[0] ? getSystemErrorName(-errno[0]) : undefined;
  }

  send(data: Buffer, to?: Peer): string | undefined {
    const [address, length] = to ? [encodePeer(to), SOCKET_ADDRESS_BYTES] : [null, 0];
    return sendto(this.#fd, data, data.length, MSG_NOSIGNAL, address, length) < 0 ? lastError() : undefined;
  }

  /** Undefined when nothing waits. The data is valid until any socket receives again; TCP gives no peer. */
  receive(): { data: Buffer; peer: Peer } | { error: string } | undefined {
    const length = recvfrom(this.#fd, landing, landing.length, 0, peerBytes, peerLength());
    if (length >= 0) return { data: landing.subarray(0, length), peer: this.#decodePeer() };
    const error = lastError();
    return error === 'EAGAIN' ? undefined : { error };
  }

  /** Calls back while data or an error waits. It does not keep the process alive. */
  watch(onReady: () => void): void {
    const onPoll = (status: unknown): void => {
      onReady();
      // libuv stops polling a descriptor that has had an error.
      if (status !== 0) this.#poll?.start({ readable: true }, onPoll);
    };
    this.#poll = koffi.node.poll(this.#fd, { readable: true }, onPoll);
    this.#poll.unref();
  }

  unwatch(): void {
    this.#poll?.close();
    this.#poll = undefined;
  }

  /** Hands a TCP socket over to Node. */
  toStream(): Stream {
    return new Stream({ fd: this.#release(), readable: true, writable: true });
  }

  close(): void {
    if (this.#fd >= 0) closeSync(this.#release());
  }

  #release(): number {
    const fd = this.#fd;
    this.unwatch();
    this.#fd = -1;
    return fd;
  }

  #decodePeer(): Peer {
    const offset = ADDRESS_OFFSETS[this.family];
    const bytes = peerBytes.toString('latin1', offset, offset + ADDRESS_BYTES[this.family]);
    const address = decodedAddresses.get(bytes) ?? readAddress(this.family, peerBytes, offset);
    decodedAddresses.set(bytes, address);
    return { address, port: peerBytes.readUInt16BE(2) };
  }
}
