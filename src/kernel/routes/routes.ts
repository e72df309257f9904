import { ADDRESS_BYTES, type Family, familyOf, readAddress } from '../../base/address.js';
import { type Cidr, formatCidr, singleAddressCidr } from '../../base/cidr.js';
import { hasCode } from '../../base/errors.js';
import { MalformedMessageError } from '../netlink/errors.js';
import {
  ADDRESS_FAMILY,
  aligned,
  type Message,
  NLM_F_ACK,
  NLM_F_CREATE,
  NLM_F_DUMP,
  NLM_F_REPLACE,
} from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import type { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import { familyInHeader } from './addresses.js';

export const RTM_NEWROUTE = 24;
export const RTM_DELROUTE = 25;
const RTM_GETROUTE = 26;
export const RTNLGRP_ROUTE = { IPv4: 7, IPv6: 11 } as const;
export const RT_TABLE_LOCAL = 255;
const HEADER_BYTES = 12;
const NEXT_HOP_BYTES = 8;
const RTA_DST = 1;
const RTA_SRC = 2;
const RTA_IIF = 3;
const RTA_OIF = 4;
const RTA_GATEWAY = 5;
const RTA_PRIORITY = 6;
const RTA_PREFSRC = 7;
const RTA_MULTIPATH = 9;
const RTA_TABLE = 15;
const RTA_MARK = 16;
const RTA_VIA = 18;
const RTPROT_STATIC = 4;
const RT_SCOPE_LINK = 253;
const RT_SCOPE_HOST = 254;
/** From no route, an unreachable, a prohibit and a blackhole route, and a kernel without the family. */
const NO_ROUTE = ['ENETUNREACH', 'EHOSTUNREACH', 'EACCES', 'EINVAL', 'EOPNOTSUPP'];

/** In the order of the kernel's RTN_ numbers. */
export const ROUTE_TYPES = [
  'other',
  'unicast',
  'local',
  'broadcast',
  'anycast',
  'multicast',
  'blackhole',
  'unreachable',
  'prohibit',
  'throw',
] as const;

export type RouteType = (typeof ROUTE_TYPES)[number];

export interface NextHop {
  readonly linkIndex: number;
  /** May be of the other family. */
  readonly gateway?: string;
}

export interface KernelRoute {
  readonly type: RouteType;
  readonly table: number;
  readonly destination: Cidr;
  readonly nextHops: readonly NextHop[];
  readonly metric: number;
  readonly preferredSource?: string;
}

/** A route straight onto a link, such as `local default dev lo`. */
export interface DirectRoute {
  readonly type: 'local' | 'unicast';
  readonly table: number;
  readonly destination: Cidr;
  readonly linkIndex: number;
  readonly metric?: number;
  readonly preferredSource?: string;
}

export interface RouteQuery {
  readonly destination: string;
  readonly source?: string;
  /** With it, the question is about a packet that arrives rather than one that the node sends. */
  readonly inLinkIndex?: number;
  readonly mark?: number;
}

export const EVERYWHERE: Readonly<Record<Family, Cidr>> = {
  IPv4: { address: '0.0.0.0', prefixLength: 0 },
  IPv6: { address: '::', prefixLength: 0 },
};

export function decodeRoute({ payload }: Message): KernelRoute | undefined {
  const family = familyInHeader(payload);
  if (family === undefined) return undefined;
  const attributes = new Attributes(payload, HEADER_BYTES);
  const address = attributes.address(RTA_DST, family) ?? EVERYWHERE[family].address;
  return {
    type: ROUTE_TYPES[payload.readUInt8(7)] ?? 'other',
    table: attributes.u32(RTA_TABLE) ?? payload.readUInt8(4),
    destination: { address, prefixLength: payload.readUInt8(1) },
    nextHops: decodeNextHops(attributes, family),
    metric: attributes.u32(RTA_PRIORITY) ?? 0,
    preferredSource: attributes.address(RTA_PREFSRC, family),
  };
}

/** From all tables. `keep` spares the memory of a full BGP table. */
export function listRoutes(
  socket: NetlinkSocket,
  family: Family,
  keep: (route: KernelRoute) => boolean = () => true,
): Promise<KernelRoute[]> {
  const writer = new MessageWriter().message(RTM_GETROUTE, NLM_F_DUMP, routeHeader(EVERYWHERE[family]));
  return socket.dump(`list ${family} routes`, writer, (message) => {
    const route = familyInHeader(message.payload) === family ? decodeRoute(message) : undefined;
    return route && keep(route) ? route : undefined;
  });
}

/** Asks as `ip route get` does. No route throws, for instance ENETUNREACH; so does a source that rp_filter refuses. */
export async function lookUpRoute(socket: NetlinkSocket, query: RouteQuery): Promise<KernelRoute> {
  const { destination, source, inLinkIndex, mark } = query;
  const header = routeHeader(singleAddressCidr(destination));
  if (source !== undefined) header[2] = singleAddressCidr(source).prefixLength;
  const writer = new MessageWriter().message(RTM_GETROUTE, 0, header).address(RTA_DST, destination);
  if (source !== undefined) writer.address(RTA_SRC, source);
  if (inLinkIndex !== undefined) writer.u32(RTA_IIF, inLinkIndex);
  if (mark !== undefined) writer.u32(RTA_MARK, mark);
  const [reply] = await socket.request(`look up the route to ${destination}`, writer);
  return required(reply && decodeRoute(reply), 'the route');
}

/** Undefined where a route says that there is none, too. */
export function findRoute(socket: NetlinkSocket, query: RouteQuery): Promise<KernelRoute | undefined> {
  return lookUpRoute(socket, query).catch((error) => {
    if (hasCode(error, NO_ROUTE)) return undefined;
    throw error;
  });
}

/** Looks up a reserved address that nothing else covers. That is cheap, however many routes there are. */
export function findDefaultRoute(socket: NetlinkSocket, family: Family): Promise<KernelRoute | undefined> {
  return findRoute(socket, { destination: family === 'IPv4' ? '250.23.250.23' : '2001:db8:fa17::1' });
}

export async function replaceRoute(socket: NetlinkSocket, route: DirectRoute): Promise<void> {
  await socket.request(`add ${describe(route)}`, routeRequest(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, route));
}

/** Resolves to whether `replaceRoute` had made it. */
export async function deleteRoute(socket: NetlinkSocket, route: DirectRoute): Promise<boolean> {
  const request = routeRequest(RTM_DELROUTE, 0, route);
  const { failures } = await socket.attempt(`delete ${describe(route)}`, request, ['ESRCH', 'EOPNOTSUPP']);
  return failures.length === 0;
}

function describe({ type, destination, table }: DirectRoute): string {
  return `${type} route ${formatCidr(destination)} in table ${table}`;
}

function routeHeader({ address, prefixLength }: Cidr): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.set([ADDRESS_FAMILY[familyOf(address)], prefixLength]);
  return header;
}

function routeRequest(messageType: number, flags: number, route: DirectRoute): MessageWriter {
  const header = routeHeader(route.destination);
  header.set(
    [RTPROT_STATIC, route.type === 'local' ? RT_SCOPE_HOST : RT_SCOPE_LINK, ROUTE_TYPES.indexOf(route.type)],
    5,
  );
  const writer = new MessageWriter().message(messageType, flags | NLM_F_ACK, header);
  if (route.destination.prefixLength > 0) writer.address(RTA_DST, route.destination.address);
  if (route.metric !== undefined) writer.u32(RTA_PRIORITY, route.metric);
  if (route.preferredSource !== undefined) writer.address(RTA_PREFSRC, route.preferredSource);
  return writer.u32(RTA_TABLE, route.table).u32(RTA_OIF, route.linkIndex);
}

function decodeNextHops(attributes: Attributes, family: Family): NextHop[] {
  const paths = attributes.bytes(RTA_MULTIPATH);
  if (!paths) {
    const linkIndex = attributes.u32(RTA_OIF);
    return linkIndex === undefined ? [] : [{ linkIndex, gateway: decodeGateway(attributes, family) }];
  }
  const nextHops: NextHop[] = [];
  for (let at = 0; at + NEXT_HOP_BYTES <= paths.length; at += aligned(paths.readUInt16LE(at))) {
    const end = at + paths.readUInt16LE(at);
    if (end > paths.length) throw new MalformedMessageError('a next hop does not fit its route');
    const gateway = decodeGateway(new Attributes(paths, at + NEXT_HOP_BYTES, end), family);
    nextHops.push({ linkIndex: paths.readUInt32LE(at + 4), gateway });
  }
  return nextHops;
}

function decodeGateway(attributes: Attributes, family: Family): string | undefined {
  const via = attributes.bytes(RTA_VIA);
  const viaFamily = via && familyInHeader(via);
  if (!via || !viaFamily) return attributes.address(RTA_GATEWAY, family);
  if (via.length < 2 + ADDRESS_BYTES[viaFamily]) throw new MalformedMessageError('a gateway is too short');
  return readAddress(viaFamily, via, 2);
}
