// The kernel's connection tracking table: <linux/netfilter/nfnetlink_conntrack.h>.
import type { Family, Peer } from '../../base/address.js';
import { FLOW_LABEL } from '../names.js';
import { ADDRESS_FAMILY, type Message, NETLINK_NETFILTER, NLA_F_NESTED, NLM_F_DUMP } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import { type NetlinkSocket, withSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';

const HEADER_BYTES = 4;
const IPCTNL_MSG_CT_GET = 0x101;
const IPCTNL_MSG_CT_DELETE = 0x102;
const IPCTNL_MSG_CT_GET_STATS_CPU = 0x104;
const CTA_STATS = { insertFailed: 9, drop: 10, earlyDrop: 11 } as const;
const CTA_TUPLE_ORIG = 1;
const CTA_TUPLE_REPLY = 2;
const CTA_STATUS = 3;
const CTA_PROTOINFO = 4;
const CTA_ID = 12;
const CTA_ZONE = 18;
const CTA_LABELS = 22;
const CTA_FILTER = 25;
const CTA_STATUS_MASK = 26;
const CTA_TUPLE_IP = 1;
const CTA_TUPLE_PROTO = 2;
const CTA_IP_SOURCE = { IPv4: 1, IPv6: 3 } as const;
const CTA_IP_DESTINATION = { IPv4: 2, IPv6: 4 } as const;
const CTA_PROTO_NUM = 1;
const CTA_PROTO_SRC_PORT = 2;
const CTA_PROTO_DST_PORT = 3;
const CTA_FILTER_ORIG_FLAGS = 1;
const FILTER_BY_PROTOCOL = 1 << 3;
const FILTER_BY_DESTINATION_PORT = 1 << 5;
const CTA_PROTOINFO_TCP = 1;
const CTA_PROTOINFO_TCP_STATE = 1;
const TCP_CONNTRACK_SYN_SENT = 1;
const TCP_CONNTRACK_TIME_WAIT = 7;
const TCP_CONNTRACK_CLOSE = 8;
const IPS_EXPECTED = 1 << 0;
const IPS_SEEN_REPLY = 1 << 1;
const IPS_DST_NAT = 1 << 5;

const DELETIONS_PER_SEND = 1000;

export interface Flow {
  readonly protocol: number;
  readonly client: Peer;
  /** Where the client sent its first packet. */
  readonly dialled: Peer;
  /** Where that packet went: the same, unless it was translated. */
  readonly server: Peer;
  readonly isAnswered: boolean;
  /** By a NAT rule. IPVS sends a flow elsewhere without one. */
  readonly isTranslated: boolean;
  /** A TCP connection that was reset, or that both sides have closed. */
  readonly isClosed: boolean;
  /** Nothing has answered, and for TCP only a SYN was seen. */
  readonly isOpening: boolean;
  /** A helper expected it on behalf of another flow. */
  readonly isRelated: boolean;
  /** It has `FLOW_LABEL`. */
  readonly isOurs: boolean;
  readonly id: number;
  readonly zone?: number;
  /** As the kernel wrote it, to name the flow in a deletion. */
  readonly originalTuple: Buffer;
}

export interface FlowFilter {
  readonly protocol?: number;
  /** Counts only beside `protocol`. */
  readonly dialledPort?: number;
  readonly openingOnly?: boolean;
}

export function decodeFlow({ payload }: Message, family: Family): Flow {
  const attributes = new Attributes(payload, HEADER_BYTES);
  const originalTuple = required(attributes.bytes(CTA_TUPLE_ORIG), "a flow's tuple");
  const original = decodeTuple(new Attributes(originalTuple), family);
  const reply = decodeTuple(required(attributes.nested(CTA_TUPLE_REPLY), "a flow's reply tuple"), family);
  const tcpState = attributes.nested(CTA_PROTOINFO)?.nested(CTA_PROTOINFO_TCP)?.u8(CTA_PROTOINFO_TCP_STATE);
  const status = attributes.be32(CTA_STATUS) ?? 0;
  const isAnswered = (status & IPS_SEEN_REPLY) !== 0;
  return {
    protocol: original.protocol,
    client: original.source,
    dialled: original.destination,
    server: reply.source,
    isAnswered,
    isTranslated: (status & IPS_DST_NAT) !== 0,
    isClosed: tcpState === TCP_CONNTRACK_TIME_WAIT || tcpState === TCP_CONNTRACK_CLOSE,
    isOpening: !isAnswered && (tcpState ?? TCP_CONNTRACK_SYN_SENT) === TCP_CONNTRACK_SYN_SENT,
    isRelated: (status & IPS_EXPECTED) !== 0,
    isOurs: ((attributes.bytes(CTA_LABELS)?.[FLOW_LABEL >> 3] ?? 0) & (1 << (FLOW_LABEL & 7))) !== 0,
    id: required(attributes.be32(CTA_ID), "a flow's id"),
    zone: attributes.be16(CTA_ZONE),
    originalTuple,
  };
}

export function listFlows(
  socket: NetlinkSocket,
  family: Family,
  filter: FlowFilter,
  keep: (flow: Flow) => boolean = () => true,
): Promise<Flow[]> {
  return socket.dump(`list ${family} flows`, dumpRequest(family, filter), (message) => {
    // Linux filters by protocol and port from 5.8, and by status from 5.15. Decoding a whole flow is what takes time.
    const status = filter.openingOnly ? new Attributes(message.payload, HEADER_BYTES).be32(CTA_STATUS) : 0;
    if ((status ?? 0) & IPS_SEEN_REPLY) return undefined;
    const flow = decodeFlow(message, family);
    return passes(flow, filter) && keep(flow) ? { ...flow, originalTuple: Buffer.from(flow.originalTuple) } : undefined;
  });
}

/** The id spares a newer flow with the same tuple. Resolves to the number that were still there. */
export async function deleteFlows(socket: NetlinkSocket, family: Family, flows: readonly Flow[]): Promise<number> {
  let deleted = flows.length;
  for (let first = 0; first < flows.length; first += DELETIONS_PER_SEND) {
    const writer = new MessageWriter();
    for (const { originalTuple, id, zone } of flows.slice(first, first + DELETIONS_PER_SEND)) {
      writer.message(IPCTNL_MSG_CT_DELETE, 0, [ADDRESS_FAMILY[family], 0, 0, 0]);
      writer.bytes(CTA_TUPLE_ORIG | NLA_F_NESTED, originalTuple).be32(CTA_ID, id);
      if (zone !== undefined) writer.be16(CTA_ZONE, zone);
    }
    const { failures } = await socket.attempt(`delete ${family} flows`, writer, ['ENOENT']);
    deleted -= failures.length;
  }
  return deleted;
}

/** Packets dropped, and flows evicted, since the table was full or an insertion failed. */
export async function countConntrackDrops(): Promise<number> {
  const request = new MessageWriter().message(IPCTNL_MSG_CT_GET_STATS_CPU, NLM_F_DUMP, [0, 0, 0, 0]);
  const counts = await withSocket(NETLINK_NETFILTER, (socket) =>
    socket.dump('read conntrack statistics', request, ({ payload }) => {
      const attributes = new Attributes(payload, HEADER_BYTES);
      return Object.values(CTA_STATS).map((type) => attributes.be32(type) ?? 0);
    }),
  );
  return counts.flat().reduce((sum, count) => sum + count, 0);
}

function passes(flow: Flow, { protocol, dialledPort, openingOnly }: FlowFilter): boolean {
  if (openingOnly && !flow.isOpening) return false;
  if (protocol === undefined) return true;
  return flow.protocol === protocol && (dialledPort === undefined || flow.dialled.port === dialledPort);
}

/** There is no filter by address, since many kernels invert its IPv6 form. */
function dumpRequest(family: Family, { protocol, dialledPort, openingOnly }: FlowFilter): MessageWriter {
  const writer = new MessageWriter().message(IPCTNL_MSG_CT_GET, NLM_F_DUMP, [ADDRESS_FAMILY[family], 0, 0, 0]);
  if (openingOnly) writer.be32(CTA_STATUS, 0).be32(CTA_STATUS_MASK, IPS_SEEN_REPLY);
  if (protocol === undefined) return writer;
  const tuple = writer.beginNest(CTA_TUPLE_ORIG);
  const transport = writer.beginNest(CTA_TUPLE_PROTO);
  writer.u8(CTA_PROTO_NUM, protocol);
  if (dialledPort !== undefined) writer.be16(CTA_PROTO_DST_PORT, dialledPort);
  writer.endNest(transport).endNest(tuple);
  const fields = FILTER_BY_PROTOCOL | (dialledPort === undefined ? 0 : FILTER_BY_DESTINATION_PORT);
  return writer.nest(CTA_FILTER, () => writer.u32(CTA_FILTER_ORIG_FLAGS, fields));
}

function decodeTuple(tuple: Attributes, family: Family): { protocol: number; source: Peer; destination: Peer } {
  const network = required(tuple.nested(CTA_TUPLE_IP), "a tuple's addresses");
  const transport = required(tuple.nested(CTA_TUPLE_PROTO), "a tuple's protocol");
  const peer = (addressType: number, portType: number): Peer => ({
    address: required(network.address(addressType, family), "a tuple's address"),
    port: transport.be16(portType) ?? 0,
  });
  return {
    protocol: required(transport.u8(CTA_PROTO_NUM), "a tuple's protocol number"),
    source: peer(CTA_IP_SOURCE[family], CTA_PROTO_SRC_PORT),
    destination: peer(CTA_IP_DESTINATION[family], CTA_PROTO_DST_PORT),
  };
}
