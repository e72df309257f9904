// The system calls behind a netlink socket, which Node does not offer.

import { closeSync } from 'node:fs';
import { constants } from 'node:os';
import koffi from 'koffi';
import { bind, libc, NONBLOCK_CLOEXEC, SOL_SOCKET, setsockopt, socket } from '../sockets/libc.js';
import { NetlinkError } from './errors.js';

const AF_NETLINK = 16;
const SOCK_RAW = 3;
const MSG_TRUNC = 0x20;
const SOL_NETLINK = 270;
const BUFFER_OPTIONS = { send: { plain: 7, forced: 32 }, receive: { plain: 8, forced: 33 } } as const;
const NETLINK_ADD_MEMBERSHIP = 1;
const NETLINK_DROP_MEMBERSHIP = 2;
const NETLINK_CAP_ACK = 10;
const NETLINK_EXT_ACK = 11;
const DUMP_PART_BYTES = 32 * 1024;
const { EAGAIN, EMSGSIZE, EBADF } = constants.errno;

const getsockname = libc.func('int getsockname(int, void *, void *)');
const send = libc.func('long send(int, void *, size_t, int)');
const recv = libc.func('long recv(int, void *, size_t, int)');

/** Datagrams are copied out of it at once, so all sockets share one. */
const landing = Buffer.allocUnsafeSlow(256 * 1024);

export class Descriptor {
  readonly portId: number;
  #fd: number;
  #ownLanding: Buffer | undefined;

  constructor(protocol: number) {
    this.#fd = socket(AF_NETLINK, SOCK_RAW | NONBLOCK_CLOEXEC, protocol);
    if (this.#fd < 0) throw new NetlinkError('open a netlink socket', koffi.errno());
    const address = new Uint32Array([AF_NETLINK, 0, 0]);
    const length = new Uint32Array([address.byteLength]);
    if (bind(this.#fd, address, address.byteLength) < 0 || getsockname(this.#fd, address, length) < 0) {
      const failure = new NetlinkError('bind a netlink socket', koffi.errno());
      this.close();
      throw failure;
    }
    this.portId = address[1] ?? 0;
    this.#setOption(SOL_NETLINK, NETLINK_CAP_ACK, 1, 'shorten netlink acknowledgements');
    this.#setOption(SOL_NETLINK, NETLINK_EXT_ACK, 1, 'turn on extended netlink acknowledgements');
  }

  get fd(): number {
    if (this.#fd < 0) throw new NetlinkError('use a closed netlink socket', EBADF);
    return this.#fd;
  }

  /** Without NET_ADMIN in the host's user namespace, the kernel caps the size at `wmem_max` or `rmem_max`. */
  resizeBuffer(which: 'send' | 'receive', bytes: number): void {
    const { forced, plain } = BUFFER_OPTIONS[which];
    if (setsockopt(this.fd, SOL_SOCKET, forced, new Int32Array([bytes]), 4) === 0) return;
    this.#setOption(SOL_SOCKET, plain, bytes, `resize a netlink ${which} buffer`);
  }

  setMembership(group: number, isMember: boolean): void {
    const option = isMember ? NETLINK_ADD_MEMBERSHIP : NETLINK_DROP_MEMBERSHIP;
    this.#setOption(SOL_NETLINK, option, group, `${isMember ? 'join' : 'leave'} netlink group ${group}`);
  }

  /** The kernel does the work inside this call: when it returns, every acknowledgement is queued. */
  send(datagram: Buffer, operation: string): void {
    if (send(this.fd, datagram, datagram.length, 0) < 0) throw new NetlinkError(operation, koffi.errno());
  }

  /** The same on a worker thread. */
  async sendInBackground(datagram: Buffer, operation: string): Promise<void> {
    const { result, errno } = await onWorkerThread(send, this.fd, datagram, datagram.length, 0);
    if (result < 0) throw new NetlinkError(operation, errno);
  }

  /** Undefined when nothing is queued. Throws ENOBUFS once after the kernel had to drop messages. */
  receive(operation: string): Buffer | undefined {
    const length: number = recv(this.fd, landing, landing.length, MSG_TRUNC);
    return datagramIn(landing, length, koffi.errno(), operation);
  }

  /** The same on a worker thread, for dumps in which one read may search a large table. */
  async receiveInBackground(operation: string): Promise<Buffer | undefined> {
    this.#ownLanding ??= Buffer.allocUnsafeSlow(DUMP_PART_BYTES);
    const { result, errno } = await onWorkerThread(recv, this.fd, this.#ownLanding, DUMP_PART_BYTES, MSG_TRUNC);
    return datagramIn(this.#ownLanding, result, errno, operation);
  }

  /** Calls back while there is something to read, without keeping the process alive. Returns the way to stop. */
  whenReadable(onReadable: () => void): () => void {
    let isStopped = false;
    // koffi calls back outside Node's own callback scope, where promises would not be continued.
    const onPoll = (status: unknown): void => {
      setImmediate(() => {
        if (!isStopped) onReadable();
        // An overrun shows as POLLERR, upon which libuv stops polling.
        if (status !== 0 && !isStopped) handle.start({ readable: true }, onPoll);
      });
    };
    const handle = koffi.node.poll(this.fd, { readable: true }, onPoll);
    handle.unref();
    return () => {
      isStopped = true;
      handle.close();
    };
  }

  close(): void {
    if (this.#fd >= 0) closeSync(this.#fd);
    this.#fd = -1;
  }

  #setOption(level: number, option: number, value: number, operation: string): void {
    if (setsockopt(this.fd, level, option, new Int32Array([value]), 4) < 0) {
      throw new NetlinkError(operation, koffi.errno());
    }
  }
}

function onWorkerThread(call: typeof send, ...args: unknown[]): Promise<{ result: number; errno: number }> {
  return new Promise((resolve, reject) => {
    call.async(...args, (error: unknown, result: number) => {
      if (error) reject(error);
      else resolve({ result, errno: koffi.errno() });
    });
  });
}

function datagramIn(buffer: Buffer, length: number, errno: number, operation: string): Buffer | undefined {
  if (length > buffer.length) throw new NetlinkError(operation, EMSGSIZE);
  if (length >= 0) return Buffer.from(buffer.subarray(0, length));
  if (errno === EAGAIN) return undefined;
  throw new NetlinkError(operation, errno);
}
