// The node's own addresses, and its neighbours'.
import { type Family, familyOf } from '../../base/address.js';
import { ADDRESS_FAMILY, type Message, NLM_F_DUMP } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import type { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import { formatMac } from './links.js';

const RTM_DELADDR = 21;
const RTM_GETADDR = 22;
export const RTNLGRP_ADDRESS = { IPv4: 5, IPv6: 9 } as const;
const HEADER_BYTES = 8;
const IFA_ADDRESS = 1;
const IFA_LOCAL = 2;
const RTM_GETNEIGH = 30;
const NEIGHBOUR_HEADER_BYTES = 12;
const NDA_DST = 1;
const NDA_LLADDR = 2;
const AF_BRIDGE = 7;

export interface LinkAddress {
  readonly address: string;
  readonly prefixLength: number;
  readonly linkIndex: number;
}

export function decodeAddress({ payload }: Message): LinkAddress | undefined {
  const family = familyInHeader(payload);
  if (family === undefined) return undefined;
  const attributes = new Attributes(payload, HEADER_BYTES);
  // On a point-to-point link, IFA_ADDRESS is the far end.
  const address = attributes.address(IFA_LOCAL, family) ?? attributes.address(IFA_ADDRESS, family);
  return {
    address: required(address, "a link's address"),
    prefixLength: payload.readUInt8(1),
    linkIndex: payload.readUInt32LE(4),
  };
}

export function listAddresses(socket: NetlinkSocket): Promise<LinkAddress[]> {
  const writer = new MessageWriter().message(RTM_GETADDR, NLM_F_DUMP, Buffer.alloc(HEADER_BYTES));
  return socket.dump('list addresses', writer, decodeAddress);
}

/** One that is gone already is fine. */
export async function deleteAddresses(socket: NetlinkSocket, addresses: readonly LinkAddress[]): Promise<void> {
  if (addresses.length === 0) return;
  const writer = new MessageWriter();
  for (const { address, prefixLength, linkIndex } of addresses) {
    const header = Buffer.from([ADDRESS_FAMILY[familyOf(address)], prefixLength, 0, 0, 0, 0, 0, 0]);
    header.writeUInt32LE(linkIndex, 4);
    writer.message(RTM_DELADDR, 0, header).address(IFA_LOCAL, address);
  }
  await socket.attempt('delete addresses', writer, ['EADDRNOTAVAIL'], { inBackground: true });
}

export interface Neighbour {
  readonly linkIndex: number;
  readonly hardwareAddress: string;
  /** Absent in a bridge's entries. */
  readonly address?: string;
}

/** The resolved entries of the ARP or NDP table, or what the bridges have learnt about their ports. */
export function listNeighbours(
  socket: NetlinkSocket,
  table: keyof typeof ADDRESS_FAMILY | 'bridge',
): Promise<Neighbour[]> {
  const header = Buffer.alloc(NEIGHBOUR_HEADER_BYTES);
  header[0] = table === 'bridge' ? AF_BRIDGE : ADDRESS_FAMILY[table];
  const writer = new MessageWriter().message(RTM_GETNEIGH, NLM_F_DUMP, header);
  return socket.dump(`list ${table} neighbours`, writer, ({ payload }) => {
    const family = familyInHeader(payload);
    const attributes = new Attributes(payload, NEIGHBOUR_HEADER_BYTES);
    const hardwareAddress = formatMac(attributes.bytes(NDA_LLADDR));
    if (!hardwareAddress || payload[0] !== header[0]) return undefined;
    return {
      linkIndex: payload.readUInt32LE(4),
      hardwareAddress,
      address: family && attributes.address(NDA_DST, family),
    };
  });
}

/** Each header starts with the family. A dump for a family that the kernel lacks answers with all the others. */
export function familyInHeader(payload: Buffer): Family | undefined {
  if (payload[0] === ADDRESS_FAMILY.IPv4) return 'IPv4';
  return payload[0] === ADDRESS_FAMILY.IPv6 ? 'IPv6' : undefined;
}
