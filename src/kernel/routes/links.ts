import { type Message, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import type { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';

const RTM_NEWLINK = 16;
export const RTM_DELLINK = 17;
const RTM_GETLINK = 18;
export const RTNLGRP_LINK = 1;
const HEADER_BYTES = 16;
const IFLA_ADDRESS = 1;
const IFLA_IFNAME = 3;
const IFLA_MTU = 4;
const IFLA_LINK = 5;
const IFLA_MASTER = 10;
const IFLA_LINKINFO = 18;
const IFLA_TARGET_NETNSID = 46;
const IFLA_INFO_KIND = 1;

export const IFF_UP = 0x1;
export const IFF_LOOPBACK = 0x8;
export const IFF_LOWER_UP = 0x10000;

export interface Link {
  readonly index: number;
  readonly name: string;
  readonly flags: number;
  readonly mtu: number;
  /** Absent unless it is an Ethernet address. */
  readonly mac?: string;
  /** The driver of a virtual link, such as `veth`. */
  readonly kind?: string;
  /** The index of the bridge or bond that it belongs to. */
  readonly master?: number;
  /** The index of the link below it, or of a veth's peer in the peer's namespace. */
  readonly parent?: number;
  readonly attributes: Attributes;
}

export function decodeLink({ payload }: Message): Link {
  const attributes = new Attributes(payload, HEADER_BYTES);
  return {
    index: payload.readUInt32LE(4),
    name: required(attributes.string(IFLA_IFNAME), "a link's name"),
    flags: payload.readUInt32LE(8),
    mtu: attributes.u32(IFLA_MTU) ?? 0,
    mac: formatMac(attributes.bytes(IFLA_ADDRESS)),
    kind: attributes.nested(IFLA_LINKINFO)?.string(IFLA_INFO_KIND),
    master: attributes.u32(IFLA_MASTER),
    parent: attributes.u32(IFLA_LINK),
    attributes,
  };
}

export function formatMac(bytes: Buffer | undefined): string | undefined {
  return bytes?.length === 6 ? bytes.toString('hex').replace(/..(?!$)/g, '$&:') : undefined;
}

export function listLinks(socket: NetlinkSocket): Promise<Link[]> {
  return socket.dump('list links', linkRequest(RTM_GETLINK, NLM_F_DUMP), decodeLink);
}

/** Throws EEXIST if the name is taken. */
export async function addLink(socket: NetlinkSocket, name: string, kind: string, flags = 0): Promise<void> {
  const writer = linkRequest(RTM_NEWLINK, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, flags).string(IFLA_IFNAME, name);
  writer.nest(IFLA_LINKINFO, () => writer.string(IFLA_INFO_KIND, kind));
  await socket.request(`add ${kind} link ${name}`, writer);
}

/** Throws ENODEV if there is none. */
export async function deleteLink(socket: NetlinkSocket, name: string): Promise<void> {
  await socket.request(`delete link ${name}`, linkRequest(RTM_DELLINK, NLM_F_ACK).string(IFLA_IFNAME, name));
}

function linkRequest(type: number, flags: number, linkFlags = 0): MessageWriter {
  return new MessageWriter().message(type, flags, Buffer.from(Uint32Array.of(0, 0, linkFlags, linkFlags).buffer));
}

/** A link of another network namespace, such as a veth's peer. Undefined when it is gone, or may not be seen. */
export async function readLinkElsewhere(
  socket: NetlinkSocket,
  namespaceId: number,
  index: number,
): Promise<Link | undefined> {
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32LE(index, 4);
  const writer = new MessageWriter().message(RTM_GETLINK, 0, header).u32(IFLA_TARGET_NETNSID, namespaceId);
  const { replies } = await socket.attempt("read a link's peer", writer, ['ENODEV', 'EINVAL', 'EACCES']);
  return replies[0] && decodeLink(replies[0]);
}
