// The kernel's trace messages, gathered into the course of each packet.
import { formatPeer, readAddress } from '../../base/address.js';
import type { Message } from '../../kernel/netlink/framing.js';
import { required } from '../../kernel/netlink/reader.js';
import { attributesOf, familyOfMessage, MSG, type TableFamily } from '../../kernel/nftables/protocol.js';
import { ADDRESS_OFFSETS, TCP_FLAGS } from '../../kernel/nftables/selectors.js';
import { type Leg, type Peers, reversed } from '../walk/packet.js';

export const TRACE_TABLE_PREFIX = 'fairlead-trace-';
const NFTA_TRACE = {
  TABLE: 1,
  CHAIN: 2,
  HANDLE: 3,
  TYPE: 4,
  VERDICT: 5,
  ID: 6,
  NETWORK: 8,
  TRANSPORT: 9,
  IIF: 10,
  OIF: 12,
  POLICY: 16,
} as const;
const NFT_TRACETYPE = { POLICY: 1, RULE: 3 } as const;
const NF_VERDICT_MASK = 0xff;
const NF_DROP = 0;
const LOOPBACK_INDEX = 1;
const IPPROTO_TCP = 6;

export interface Headers extends Peers {
  readonly protocol: number;
  readonly isReset: boolean;
  readonly inLinkIndex?: number;
  readonly outLinkIndex?: number;
}

export interface TraceEvent {
  readonly packetId: number;
  readonly family: TableFamily;
  readonly table: string;
  readonly chain: string;
  /** A rule that matched. Absent at the end of a chain. */
  readonly handle?: number;
  readonly drops: boolean;
  /** The first message from each base chain has them. */
  readonly headers?: Headers;
}

export function decodeEvent(message: Message): TraceEvent | undefined {
  const family = familyOfMessage(message);
  if ((message.type & 0xff) !== MSG.TRACE || !family) return undefined;
  const trace = attributesOf(message);
  const type = trace.be32(NFTA_TRACE.TYPE);
  const verdict =
    type === NFT_TRACETYPE.POLICY ? trace.be32(NFTA_TRACE.POLICY) : trace.nested(NFTA_TRACE.VERDICT)?.be32(1);
  const headers = decodeHeaders(trace.bytes(NFTA_TRACE.NETWORK), trace.bytes(NFTA_TRACE.TRANSPORT));
  return {
    packetId: required(trace.u32(NFTA_TRACE.ID), 'a trace id'),
    family,
    table: required(trace.string(NFTA_TRACE.TABLE), 'a table name'),
    chain: required(trace.string(NFTA_TRACE.CHAIN), 'a chain name'),
    handle: type === NFT_TRACETYPE.RULE ? trace.be64(NFTA_TRACE.HANDLE) : undefined,
    // The upper bits of a drop may hold an errno.
    drops: verdict !== undefined && (verdict & NF_VERDICT_MASK) === NF_DROP,
    headers: headers && {
      ...headers,
      inLinkIndex: trace.be32(NFTA_TRACE.IIF),
      outLinkIndex: trace.be32(NFTA_TRACE.OIF),
    },
  };
}

export function decodeHeaders(network: Buffer | undefined, transport: Buffer | undefined): Headers | undefined {
  if (!network || !transport || network.length < 20 || transport.length < 4) return undefined;
  const family = network.readUInt8(0) >> 4 === 6 ? 'IPv6' : 'IPv4';
  const { source, destination } = ADDRESS_OFFSETS;
  const protocol = network.readUInt8(family === 'IPv4' ? 9 : 6);
  return {
    protocol,
    source: { address: readAddress(family, network, source[family]), port: transport.readUInt16BE(0) },
    destination: { address: readAddress(family, network, destination[family]), port: transport.readUInt16BE(2) },
    isReset: protocol === IPPROTO_TCP && ((transport[13] ?? 0) & TCP_FLAGS.RST) !== 0,
  };
}

export interface Course {
  readonly first: Headers;
  last: Headers;
  readonly events: TraceEvent[];
}

export type TracedExchange = { readonly request: Course; reply?: Course };

export const isOurs = ({ table }: TraceEvent): boolean => table.startsWith(TRACE_TABLE_PREFIX);

export const flowKey = (protocol: number, { source, destination }: Peers): string =>
  `${protocol} ${formatPeer(source)} ${formatPeer(destination)}`;

/** Keeps the first packet of each connection and the first answer to it, up to a number of connections. */
export class Collector {
  readonly exchanges: TracedExchange[] = [];
  readonly #ownTable: string;
  readonly #most: number;
  /** Undefined for a packet that is of no interest, such as a retransmission. */
  readonly #byId = new Map<number, Course | undefined>();
  /** By each tuple that a request began with, and that it or its answer has had since. */
  readonly #byFirst = new Map<string, TracedExchange>();
  readonly #byTuple = new Map<string, Course>();
  readonly #owners = new Map<Course, TracedExchange>();

  constructor(ownTable: string, most: number) {
    this.#ownTable = ownTable;
    this.#most = most;
  }

  find(protocol: number, peers: Peers): TracedExchange | undefined {
    return this.#byFirst.get(flowKey(protocol, peers));
  }

  add(event: TraceEvent): void {
    const { packetId, headers, handle, table, chain } = event;
    // Another trace may run at the same time.
    if (isOurs(event) && table !== this.#ownTable) return;
    const isStart =
      isOurs(event) && handle !== undefined && !chain.endsWith('last') && headers?.inLinkIndex !== LOOPBACK_INDEX;
    if (isStart && headers)
      this.#byId.set(packetId, this.#start(chain.endsWith('first') ? 'request' : 'reply', headers));
    else if (headers && this.#isFree(packetId, headers)) this.#byId.set(packetId, this.#continued(headers));
    const course = this.#byId.get(packetId);
    // What follows the end is a tunnel's outer packet, which keeps the flag that is being traced.
    if (!course || hasEnded(course)) return;
    course.events.push(event);
    course.last = headers ?? course.last;
    if (headers) this.#byTuple.set(flowKey(headers.protocol, headers), course);
  }

  /** An id comes from a buffer's address, so a later packet may have it too. A repeated packet stays of no interest. */
  #isFree(packetId: number, { inLinkIndex }: Headers): boolean {
    const course = this.#byId.get(packetId);
    return !this.#byId.has(packetId) || (course ? hasEnded(course) : inLinkIndex === LOOPBACK_INDEX);
  }

  #start(leg: Leg, headers: Headers): Course | undefined {
    const course: Course = { first: headers, last: headers, events: [] };
    if (leg === 'request') {
      if (this.find(headers.protocol, headers) || this.exchanges.length >= this.#most) return undefined;
      const exchange = { request: course };
      this.exchanges.push(exchange);
      this.#byFirst.set(flowKey(headers.protocol, headers), exchange);
      this.#owners.set(course, exchange);
      return course;
    }
    const request = this.#byTuple.get(flowKey(headers.protocol, reversed(headers)));
    const exchange = request && this.#owners.get(request);
    if (!exchange || exchange.reply) return undefined;
    exchange.reply = course;
    return course;
  }

  /** The id changes when a packet passes the loopback link, or is copied. */
  #continued(headers: Headers): Course | undefined {
    const key = flowKey(headers.protocol, headers);
    const course = this.#byTuple.get(key);
    return course && flowKey(headers.protocol, course.last) === key && !hasEnded(course) ? course : undefined;
  }
}

function hasEnded({ events, last }: Course): boolean {
  const event = events.at(-1);
  return (
    event !== undefined &&
    (event.drops ||
      event.chain === 'input-last' ||
      (event.chain === 'postrouting-last' && last.outLinkIndex !== LOOPBACK_INDEX))
  );
}
