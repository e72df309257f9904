// Creating, reading and removing ipsets, after <linux/netfilter/ipset/ip_set.h>. Sockets are NETLINK_NETFILTER.
import { type Family, familyOf } from '../../base/address.js';
import { hasCode } from '../../base/errors.js';
import { ADDRESS_FAMILY, type Message, NLM_F_DUMP } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import type { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';

const NFNL_SUBSYS_IPSET = 6;
const NETFILTER_HEADER = [ADDRESS_FAMILY.IPv4, 0, 0, 0];
const OLDEST_PROTOCOL = 6;
export const COMMAND = { create: 2, destroy: 3, flush: 4, list: 7, add: 9, test: 11, header: 12, type: 13 } as const;
export const TOP = { protocol: 1, name: 2, type: 3, revision: 4, family: 5, flags: 6, data: 7, members: 8 } as const;
export const DATA = { address: 1, port: 4, timeout: 6, protocol: 7, name: 18, secondAddress: 20, link: 23 } as const;
const SIZE = { buckets: 18, members: 19 } as const;
const ADDRESS = { IPv4: 1, IPv6: 2 } as const;
const IPSET_FLAG_LIST_SETNAME = 0x2;
export const NLA_F_NET_BYTEORDER = 0x4000;
const TYPE_REVISION = 1;
const BUCKET_MEMBERS = 12;
const NO_SUBSYSTEM = ['EINVAL', 'EOPNOTSUPP'];

/** A rule still refers to the set. */
const IPSET_ERR_BUSY = 4100;
const IPSET_ERR_HASH_FULL = 4352;

export interface IpsetShape {
  readonly type: 'hash:ip' | 'hash:ip,port';
  /** A set that packets fill never grows, and a bucket holds 12 members. */
  readonly buckets: number;
  /** For members that are added without one. */
  readonly timeoutSeconds: number;
}

/** The parts that the set's type has. */
export interface IpsetMember {
  readonly address?: string;
  readonly protocol?: number;
  readonly port?: number;
  readonly secondsLeft?: number;
}

/** Loads the type's module if need be. */
export async function hasIpsetType(socket: NetlinkSocket, { type }: IpsetShape, family: Family): Promise<boolean> {
  const writer = request(COMMAND.type, 0).string(TOP.type, type).u8(TOP.family, ADDRESS_FAMILY[family]);
  return (await socket.exchange(`look for the ipset type ${type}`, writer)).failures.length === 0;
}

/** None on a kernel without ipset. */
export async function listIpsets(socket: NetlinkSocket): Promise<string[]> {
  const namesOnly = request(COMMAND.list, NLM_F_DUMP).be32(TOP.flags | NLA_F_NET_BYTEORDER, IPSET_FLAG_LIST_SETNAME);
  try {
    return await socket.dump('list ipsets', namesOnly, (reply) => required(topLevel(reply).string(TOP.name), 'a name'));
  } catch (error) {
    if (hasCode(error, NO_SUBSYSTEM)) return [];
    throw error;
  }
}

export async function listMembers(socket: NetlinkSocket, name: string): Promise<Attributes[]> {
  const writer = request(COMMAND.list, NLM_F_DUMP).string(TOP.name, name);
  return (await socket.dump(`list ipset ${name}`, writer, (message) => topLevel(message).list(TOP.members))).flat();
}

export async function listIpsetMembers(socket: NetlinkSocket, name: string): Promise<IpsetMember[]> {
  return (await listMembers(socket, name)).map(readMember);
}

/** A set of the same name and shape is kept as it is. */
export async function createIpset(
  socket: NetlinkSocket,
  name: string,
  family: Family,
  shape: IpsetShape,
): Promise<void> {
  const writer = request(COMMAND.create, 0)
    .string(TOP.name, name)
    .string(TOP.type, shape.type)
    .u8(TOP.revision, TYPE_REVISION)
    .u8(TOP.family, ADDRESS_FAMILY[family]);
  writer.nest(TOP.data, () =>
    writer
      .be32(DATA.timeout | NLA_F_NET_BYTEORDER, shape.timeoutSeconds)
      .be32(SIZE.buckets | NLA_F_NET_BYTEORDER, shape.buckets)
      .be32(SIZE.members | NLA_F_NET_BYTEORDER, shape.buckets * BUCKET_MEMBERS),
  );
  await socket.request(`create ipset ${name}`, writer);
}

/** Adds an address or sets its time, which is at least a second. A full set is left as it is. */
export async function addToIpset(socket: NetlinkSocket, name: string, address: string, seconds: number): Promise<void> {
  const writer = request(COMMAND.add, 0).string(TOP.name, name);
  writer.nest(TOP.data, () => {
    putAddress(writer, DATA.address, address);
    writer.be32(DATA.timeout | NLA_F_NET_BYTEORDER, Math.max(1, Math.ceil(seconds)));
  });
  await socket.attempt(`add to ipset ${name}`, writer, [IPSET_ERR_HASH_FULL]);
}

/** An absent set is fine. */
export async function flushIpset(socket: NetlinkSocket, name: string): Promise<void> {
  await socket.attempt(`flush ipset ${name}`, request(COMMAND.flush, 0).string(TOP.name, name), ['ENOENT']);
}

/** False while a rule refers to the set, which with iptables-nft lasts a moment longer than the rule. */
export async function destroyIpset(socket: NetlinkSocket, name: string): Promise<boolean> {
  const writer = request(COMMAND.destroy, 0).string(TOP.name, name);
  // The kernel may wait for a grace period.
  const { failures } = await socket.attempt(`destroy ipset ${name}`, writer, [IPSET_ERR_BUSY, 'ENOENT'], {
    inBackground: true,
  });
  return failures[0]?.errno !== IPSET_ERR_BUSY;
}

export function request(command: number, flags: number): MessageWriter {
  const writer = new MessageWriter(256).message((NFNL_SUBSYS_IPSET << 8) | command, flags, NETFILTER_HEADER);
  return writer.u8(TOP.protocol, OLDEST_PROTOCOL);
}

export function topLevel({ payload }: Message): Attributes {
  return new Attributes(payload, NETFILTER_HEADER.length);
}

export function putAddress(writer: MessageWriter, type: number, address: string): void {
  writer.nest(type, () => writer.address(ADDRESS[familyOf(address)] | NLA_F_NET_BYTEORDER, address));
}

function readMember(member: Attributes): IpsetMember {
  const address = member.nested(DATA.address);
  return {
    address: address?.address(ADDRESS.IPv4, 'IPv4') ?? address?.address(ADDRESS.IPv6, 'IPv6'),
    protocol: member.u8(DATA.protocol),
    port: member.be16(DATA.port),
    secondsLeft: member.be32(DATA.timeout),
  };
}
