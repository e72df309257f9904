// Asks the kernel whether a set holds something, so that networks, ranges and exceptions count as they do for a packet.
import type { Family } from '../../base/address.js';
import { ADDRESS_FAMILY, NLM_F_ACK } from '../netlink/framing.js';
import { required } from '../netlink/reader.js';
import type { NetlinkSocket } from '../netlink/socket.js';
import { COMMAND, DATA, listMembers, NLA_F_NET_BYTEORDER, putAddress, request, TOP, topLevel } from './sets.js';

/** Not a member, and outside a bitmap's range. */
const ABSENT_ERRNOS = [4103, 4352];

export interface IpsetHeader {
  /** Such as `hash:ip,port`. */
  readonly type: string;
  /** Absent for a set that holds no addresses. */
  readonly family?: Family;
}

/** One part for each dimension of the set's type. */
export interface IpsetKey {
  readonly addresses: readonly string[];
  readonly port?: number;
  readonly protocol?: number;
  readonly link?: string;
}

export async function readIpsetHeader(socket: NetlinkSocket, name: string): Promise<IpsetHeader> {
  const [reply] = await socket.request(`read ipset ${name}`, request(COMMAND.header, 0).string(TOP.name, name));
  const header = topLevel(required(reply, 'a header'));
  const family = (['IPv4', 'IPv6'] as const).find((each) => ADDRESS_FAMILY[each] === header.u8(TOP.family));
  return { type: required(header.string(TOP.type), 'a type'), family };
}

/** For `list:set`. */
export async function listSubsets(socket: NetlinkSocket, name: string): Promise<string[]> {
  return (await listMembers(socket, name)).flatMap((member) => member.string(DATA.name) ?? []);
}

export async function ipsetHolds(
  socket: NetlinkSocket,
  name: string,
  { addresses, port, protocol, link }: IpsetKey,
): Promise<boolean> {
  const writer = request(COMMAND.test, NLM_F_ACK).string(TOP.name, name);
  writer.nest(TOP.data, () => {
    for (const [index, address] of addresses.entries())
      putAddress(writer, index === 0 ? DATA.address : DATA.secondAddress, address);
    if (port !== undefined) writer.be16(DATA.port | NLA_F_NET_BYTEORDER, port);
    if (protocol !== undefined) writer.u8(DATA.protocol, protocol);
    if (link !== undefined) writer.string(DATA.link, link);
  });
  const { failures } = await socket.attempt(`look into ipset ${name}`, writer, ABSENT_ERRNOS);
  return failures.length === 0;
}
