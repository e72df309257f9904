// The nftables expressions that read something about the packet into a register.
import { addressBytes } from '../../base/address.js';
import { ADDRESS_FAMILY } from '../../kernel/netlink/framing.js';
import type { Attributes } from '../../kernel/netlink/reader.js';
import { CT_STATE } from '../../kernel/nftables/selectors.js';
import { ROUTE_TYPES } from '../../kernel/routes/routes.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { NetworkLink } from '../read/network.js';
import { type Bits, filled, known, unknownBits } from './headers.js';
import { type Packet, reversed, type Walk } from './packet.js';

/** `absent` ends the rule without a match, as when a packet has no conntrack entry. */
export type Loaded = Bits | 'absent';

export const NFT_CT_MARK = 3;
export const NFT_CT_LABELS = 13;

const IFNAMSIZ = 16;
const ETHERTYPES = { IPv4: 0x0800, IPv6: 0x86dd } as const;
const IPS = { SEEN_REPLY: 0x2, CONFIRMED: 0x8, SRC_NAT: 0x10, DST_NAT: 0x20, SRC_DONE: 0x80, DST_DONE: 0x100 } as const;
const NFTA_FIB = { RESULT: 2, FLAGS: 3 } as const;
const NFT_FIB_RESULT = { OIFNAME: 2, ADDRTYPE: 3 } as const;
const NFTA_FIB_F = { SADDR: 0x1, MARK: 0x4, IIF: 0x8, OIF: 0x10, PRESENT: 0x20 } as const;

export function hostWord(value: number): Bits {
  const bytes = filled(4, 0);
  bytes.writeUInt32LE(value >>> 0);
  return known(bytes);
}

const networkShort = (value: number): Bits => known(Buffer.from([value >> 8, value & 0xff]));

function nameBits(name = ''): Bits {
  const bytes = filled(IFNAMSIZ, 0);
  bytes.write(name);
  return known(bytes);
}

const ofLink = (link: NetworkLink | undefined, read: (link: NetworkLink) => Bits): Loaded =>
  link ? read(link) : 'absent';

/** By the numbers of `enum nft_meta_keys`. */
const META: Readonly<Record<number, (packet: Packet) => Loaded>> = {
  1: ({ family }) => networkShort(ETHERTYPES[family]),
  2: ({ priority }) => hostWord(priority),
  3: ({ mark }) => hostWord(mark),
  4: ({ inLink }) => hostWord(inLink?.index ?? 0),
  5: ({ outLink }) => hostWord(outLink?.index ?? 0),
  6: ({ inLink }) => nameBits(inLink?.name),
  7: ({ outLink }) => nameBits(outLink?.name),
  10: socketOwner,
  11: socketOwner,
  15: ({ family }) => hostWord(ADDRESS_FAMILY[family]),
  16: ({ protocol }) => hostWord(PROTOCOL_NUMBERS[protocol]),
  19: function packetTypeHost() {
    return hostWord(0);
  },
  21: ({ inLink }) => ofLink(inLink, ({ group }) => hostWord(group)),
  22: ({ outLink }) => ofLink(outLink, ({ group }) => hostWord(group)),
  26: ({ inLink }) => ofLink(inLink, ({ kind }) => nameBits(kind)),
  27: ({ outLink }) => ofLink(outLink, ({ kind }) => nameBits(kind)),
};

function socketOwner({ inLink }: Packet): Loaded {
  return inLink ? 'absent' : unknownBits(4);
}

export function loadMeta(packet: Packet, key: number): Loaded {
  return META[key]?.(packet) ?? unknownBits(4);
}

export function trackingState({ tracking, leg }: Packet): keyof typeof CT_STATE {
  if (tracking !== 'tracked') return tracking === 'pending' ? 'invalid' : 'untracked';
  return leg === 'request' ? 'new' : 'established';
}

/** `key` is one of `enum nft_ct_keys`. */
export function loadConntrack(packet: Packet, key: number, isReplyTuple: boolean): Loaded {
  if (key === 0) return hostWord(CT_STATE[trackingState(packet)]);
  if (packet.tracking !== 'tracked') return 'absent';
  const { connection, family, leg } = packet;
  const { source, destination } = isReplyTuple ? reversed(connection.translated) : connection.original;
  const status =
    (leg === 'reply' ? IPS.SEEN_REPLY | IPS.CONFIRMED : 0) |
    (connection.nat.source ? IPS.SRC_NAT : 0) |
    (connection.nat.destination ? IPS.DST_NAT : 0) |
    (connection.settled.source ? IPS.SRC_DONE : 0) |
    (connection.settled.destination ? IPS.DST_DONE : 0);
  const addressIn = (wanted: typeof family, address: string): Loaded =>
    wanted === family ? known(addressBytes(address)) : 'absent';
  const values: Record<number, () => Loaded> = {
    1: () => hostWord(leg === 'reply' ? 1 : 0),
    2: () => hostWord(status),
    [NFT_CT_MARK]: () => hostWord(connection.mark),
    6: function helper() {
      return 'absent';
    },
    7: () => hostWord(ADDRESS_FAMILY[family]),
    8: () => addressIn(family, source.address),
    9: () => addressIn(family, destination.address),
    10: () => hostWord(PROTOCOL_NUMBERS[packet.protocol]),
    11: () => networkShort(source.port),
    12: () => networkShort(destination.port),
    [NFT_CT_LABELS]: () => known(Buffer.from(connection.labels.toString(16).padStart(32, '0'), 'hex').reverse()),
    19: () => addressIn('IPv4', source.address),
    20: () => addressIn('IPv4', destination.address),
    21: () => addressIn('IPv6', source.address),
    22: () => addressIn('IPv6', destination.address),
  };
  return values[key]?.() ?? unknownBits(16);
}

export async function loadFib({ packet, network }: Walk, data: Attributes): Promise<Loaded> {
  const flags = data.be32(NFTA_FIB.FLAGS) ?? 0;
  const result = data.be32(NFTA_FIB.RESULT);
  const { address } = flags & NFTA_FIB_F.SADDR ? packet.source : packet.destination;
  const onlyLink = flags & NFTA_FIB_F.IIF ? packet.inLink : flags & NFTA_FIB_F.OIF ? packet.outLink : undefined;
  if (result === NFT_FIB_RESULT.ADDRTYPE) return hostWord(ROUTE_TYPES.indexOf(await network.typeOf(address, onlyLink)));
  const link = await network.linkTowards(address, flags & NFTA_FIB_F.MARK ? packet.mark : 0, onlyLink);
  if (flags & NFTA_FIB_F.PRESENT) return hostWord(link ? 1 : 0);
  return result === NFT_FIB_RESULT.OIFNAME ? nameBits(link?.name) : hostWord(link?.index ?? 0);
}
