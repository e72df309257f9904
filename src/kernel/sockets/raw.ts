// Sockets for whole frames and for ICMP, which Node does not offer. They never block, and are read by polling.

import { closeSync } from 'node:fs';
import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import koffi from 'koffi';
import { addressBytes, type Family, familyOf, readAddress } from '../../base/address.js';
import { ETHER_TYPES } from '../../base/discovery.js';
import { FairleadError } from '../../base/errors.js';
import { ADDRESS_FAMILY } from '../netlink/framing.js';
import { bind, libc, NONBLOCK_CLOEXEC, SOL_SOCKET, setsockopt, socket } from './libc.js';

const AF_PACKET = 17;
const [SOCK_DGRAM, SOCK_RAW] = [2, 3];
/** Only a socket for every protocol hears outgoing frames, and incoming ones before any filter. */
const ETH_P_ALL = 3;
const PACKET_OUTGOING = 4;
const SO_ATTACH_FILTER = 26;
/** SO_SNDBUF and SO_RCVBUF, each in the form that NET_ADMIN may use and then in the one that the kernel caps. */
const BUFFER_OPTIONS = [
  [32, 7],
  [33, 8],
];
const BUFFER_BYTES = 4 * 1024 * 1024;
const MOST_READ_AT_ONCE = 20_000;
const { EAGAIN, ENETDOWN, ENOBUFS, ENETUNREACH, EHOSTUNREACH, EPERM, EACCES, EINVAL, EADDRNOTAVAIL } = constants.errno;
/** To the caller these are lost packets: a link that is down or full, no route, or the node's own firewall. */
const LOSSES = [EAGAIN, ENETDOWN, ENOBUFS, ENETUNREACH, EHOSTUNREACH, EPERM, EACCES, EINVAL, EADDRNOTAVAIL];

const sendto = libc.func('long sendto(int, void *, size_t, int, void *, unsigned int)');
const recvfrom = libc.func('long recvfrom(int, void *, size_t, int, void *, void *)');

/** A classic BPF program that passes a packet if each of these bytes lies in its range. */
type ByteTest = readonly [offset: number, least: number, most: number, mask?: number];
const PACKET_TYPE = -0x1000 + 4;

function filterFor(tests: readonly ByteTest[]): Buffer {
  const [LOAD_BYTE, AND, IF_AT_LEAST, IF_ABOVE, RETURN] = [0x30, 0x54, 0x35, 0x25, 0x06];
  const steps = tests.flatMap(([offset, least, most, mask = 0xff], index) => {
    const toRefusal = (tests.length - index) * 4 - 2;
    return [
      [LOAD_BYTE, 0, 0, offset],
      [AND, 0, 0, mask],
      [IF_AT_LEAST, 0, toRefusal, least],
      [IF_ABOVE, toRefusal - 1, 0, most],
    ];
  });
  const program = Buffer.alloc((steps.length + 2) * 8);
  for (const [index, [code = 0, yes = 0, no = 0, operand = 0]] of [...steps, [RETURN, 0, 0, 128], [RETURN]].entries()) {
    program.set([code, 0, yes, no], index * 8);
    program.writeInt32LE(operand, index * 8 + 4);
  }
  return program;
}

function failure(operation: string): FairleadError {
  const code = getSystemErrorName(-koffi.errno());
  return new FairleadError(code, `Cannot ${operation}: ${code}${code === 'EPERM' ? '. It needs NET_RAW' : ''}`);
}

class RawSocket {
  readonly #fd: number;
  readonly #landing = Buffer.alloc(128);
  readonly #sender = Buffer.alloc(28);

  /** Each packet is cut to its first 128 bytes. */
  constructor(domain: number, protocol: number, tests: readonly ByteTest[], address?: Buffer, type = SOCK_RAW) {
    this.#fd = socket(domain, type | NONBLOCK_CLOEXEC, protocol);
    if (this.#fd < 0) throw failure('open a raw socket');
    const program = filterFor(tests);
    const filter = new BigUint64Array([BigInt(program.length / 8), koffi.address(program)]);
    const set = (option: number, value: ArrayBufferView): boolean =>
      setsockopt(this.#fd, SOL_SOCKET, option, value, value.byteLength) === 0;
    const isReady =
      set(SO_ATTACH_FILTER, filter) &&
      BUFFER_OPTIONS.every((forms) => forms.some((option) => set(option, new Int32Array([BUFFER_BYTES])))) &&
      (!address || bind(this.#fd, address, address.length) === 0);
    if (isReady) return;
    const error = failure('set a raw socket up');
    this.close();
    throw error;
  }

  close(): void {
    closeSync(this.#fd);
  }

  protected write(packet: Buffer, to?: Buffer): void {
    const result = sendto(this.#fd, packet, packet.length, 0, to ?? null, to?.length ?? 0);
    if (result < 0 && !LOSSES.includes(koffi.errno())) throw failure('send a probe');
  }

  /** The buffers are valid only within `visit`. */
  protected read(visit: (packet: Buffer, sender: Buffer) => void): void {
    for (let count = 0; count < MOST_READ_AT_ONCE; count++) {
      const room = new Uint32Array([this.#sender.length]);
      const length: number = recvfrom(this.#fd, this.#landing, this.#landing.length, 0, this.#sender, room);
      if (length >= 0) visit(this.#landing.subarray(0, length), this.#sender);
      else if (koffi.errno() === EAGAIN) return;
      else if (!LOSSES.includes(koffi.errno())) throw failure('read a raw socket');
    }
  }
}

/** Link 0 stands for all. */
function linkAddress(linkIndex: number, protocol: number): Buffer {
  const address = Buffer.alloc(20);
  address.writeUInt16LE(AF_PACKET);
  address.writeUInt16BE(protocol, 2);
  address.writeInt32LE(linkIndex, 4);
  return address;
}

/** Sends whole Ethernet frames, and hears nothing. */
export class FrameSender extends RawSocket {
  constructor() {
    super(AF_PACKET, 0, []);
  }

  send(linkIndex: number, frame: Buffer): void {
    this.write(frame, linkAddress(linkIndex, frame.readUInt16BE(12)));
  }
}

/** TCP's SYNs and their answers, as they enter and leave the links. */
export class HandshakeTap extends RawSocket {
  constructor(family: Family) {
    const [version, protocolAt, flagsAt] = family === 'IPv4' ? [0x40, 9, 33] : [0x60, 6, 53];
    const tests: ByteTest[] = [
      [0, version, version, 0xf0],
      [protocolAt, 6, 6],
      [flagsAt, 1, 0xff, 0x06],
    ];
    super(AF_PACKET, 0, tests, linkAddress(0, ETH_P_ALL), SOCK_DGRAM);
  }

  forEachPacket(visit: (packet: Buffer, linkIndex: number, isOutgoing: boolean) => void): void {
    this.read((packet, from) => visit(packet, from.readInt32LE(4), from[10] === PACKET_OUTGOING));
  }
}

/** ARP, or NDP's solicitations and advertisements, on one link. */
export class DiscoverySocket extends RawSocket {
  /** With `hearsOwn`, also what this host's kernel and other programs send. */
  constructor(family: Family, linkIndex: number, { hearsOwn = false } = {}) {
    const type = ETHER_TYPES[family];
    const tests: ByteTest[] = [
      // Frames for another host, or of another VLAN, say nothing about this segment.
      [PACKET_TYPE, 0, hearsOwn ? PACKET_OUTGOING : 2],
      [12, type >> 8, type >> 8],
      [13, type & 0xff, type & 0xff],
    ];
    if (family === 'IPv6') tests.push([20, 58, 58], [54, 135, 136]);
    super(AF_PACKET, 0, tests, linkAddress(linkIndex, hearsOwn ? ETH_P_ALL : type));
  }

  send(frame: Buffer): void {
    this.write(frame);
  }

  forEachFrame(visit: (frame: Buffer) => void): void {
    this.read(visit);
  }
}

const ICMP = {
  IPv4: { protocol: 1, request: 8, reply: 0, headerAt: 20, addressAt: 4, addressBytes: 16 },
  IPv6: { protocol: 58, request: 128, reply: 129, headerAt: 0, addressAt: 8, addressBytes: 28 },
} as const;
/** One identifier for all, so that each node costs one conntrack entry. */
const ECHO_ID = 0xfa17;

export class EchoSocket extends RawSocket {
  readonly #family: Family;
  readonly #request = Buffer.alloc(8);

  constructor(family: Family) {
    const { protocol, request, reply, headerAt } = ICMP[family];
    const [high, low] = [ECHO_ID >> 8, ECHO_ID & 0xff];
    super(ADDRESS_FAMILY[family], protocol, [
      [headerAt, reply, reply],
      [headerAt + 4, high, high],
      [headerAt + 5, low, low],
    ]);
    this.#family = family;
    this.#request.set([request, 0, 0, 0, high, low]);
    // The kernel fills in ICMPv6's checksum.
    if (family === 'IPv4') this.#request.writeUInt16BE(0xffff - (((request << 8) + ECHO_ID) % 0xffff), 2);
  }

  ping(address: string): void {
    const { addressAt, addressBytes: length } = ICMP[familyOf(address)];
    const to = Buffer.alloc(length);
    to.writeUInt16LE(ADDRESS_FAMILY[this.#family]);
    to.set(addressBytes(address), addressAt);
    this.write(this.#request, to);
  }

  forEachAnswer(visit: (address: string) => void): void {
    this.read((_, sender) => visit(readAddress(this.#family, sender, ICMP[this.#family].addressAt)));
  }
}
