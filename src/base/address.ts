// Addresses travel as canonical text, so that equal addresses are equal strings.
// Kubernetes reads leading zeros as decimal and IPv4-mapped text as IPv4, which general parsers do not.

export type Family = 'IPv4' | 'IPv6';
export type Protocol = 'TCP' | 'UDP' | 'SCTP';

export const FAMILIES: readonly Family[] = ['IPv4', 'IPv6'];
/** The iptables mode lays out its chains in this order. */
export const PROTOCOLS: readonly Protocol[] = ['TCP', 'UDP', 'SCTP'];
export const ADDRESS_BYTES: Readonly<Record<Family, number>> = { IPv4: 4, IPv6: 16 };

const OCTET = '(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)';
const CANONICAL_IPV4 = new RegExp(`^${OCTET}(?:\\.${OCTET}){3}$`);
const DOT = 46;
const ZERO = 48;

/** Only for canonical text. */
export function familyOf(address: string): Family {
  return address.includes(':') ? 'IPv6' : 'IPv4';
}

/** Undefined when the text is not an IP address. */
export function canonicalAddress(text: string): string | undefined {
  if (CANONICAL_IPV4.test(text)) return text;
  if (!text.includes(':')) return parseOctets(text)?.join('.');
  const groups = parseGroups(text);
  if (!groups) return undefined;
  const isMapped = groups[5] === 0xffff && groups.slice(0, 5).every((group) => group === 0);
  if (!isMapped) return formatGroups(groups);
  return groups
    .slice(6)
    .flatMap((group) => [group >> 8, group & 0xff])
    .join('.');
}

/** Writes a canonical address in network order and returns the offset after it. */
export function writeAddress(address: string, target: Uint8Array, offset: number): number {
  let at = offset;
  if (familyOf(address) === 'IPv6') {
    const groups = parseGroups(address);
    if (!groups) throw new RangeError(`${JSON.stringify(address)} is not an IP address`);
    for (const group of groups) {
      target[at++] = group >> 8;
      target[at++] = group & 0xff;
    }
    return at;
  }
  let octet = 0;
  for (let index = 0; index < address.length; index++) {
    const code = address.charCodeAt(index);
    if (code === DOT) {
      target[at++] = octet;
      octet = 0;
    } else {
      octet = octet * 10 + code - ZERO;
    }
  }
  target[at++] = octet;
  return at;
}

export function addressBytes(address: string): Buffer {
  const bytes = Buffer.alloc(ADDRESS_BYTES[familyOf(address)]);
  writeAddress(address, bytes, 0);
  return bytes;
}

export function readAddress(family: Family, source: Buffer, offset = 0): string {
  if (family === 'IPv6') {
    const groups: number[] = [];
    for (let at = offset; at < offset + ADDRESS_BYTES.IPv6; at += 2) groups.push(source.readUInt16BE(at));
    return formatGroups(groups);
  }
  const value = source.readUInt32BE(offset);
  return [value >>> 24, (value >>> 16) & 0xff, (value >>> 8) & 0xff, value & 0xff].join('.');
}

export function numberOf(address: string): bigint {
  return BigInt(`0x${addressBytes(address).toString('hex')}`);
}

export function addressAt(family: Family, number: bigint): string {
  return readAddress(family, Buffer.from(number.toString(16).padStart(ADDRESS_BYTES[family] * 2, '0'), 'hex'));
}

/** One end of a connection. */
export interface Peer {
  readonly address: string;
  /** 0 for a protocol without ports. */
  readonly port: number;
}

/** `10.0.0.1:80` or `[fd00::1]:80`. */
export function joinHostPort(address: string, port: number): string {
  return address.includes(':') ? `[${address}]:${port}` : `${address}:${port}`;
}

export const formatPeer = ({ address, port }: Peer): string => joinHostPort(address, port);

export const samePeer = (one: Peer, other: Peer): boolean => one.address === other.address && one.port === other.port;

function parseOctets(text: string): number[] | undefined {
  if (!/^\d+(?:\.\d+){3}$/.test(text)) return undefined;
  const octets = text.split('.').map(Number);
  return octets.every((octet) => octet <= 255) ? octets : undefined;
}

function parseGroups(text: string): number[] | undefined {
  const [front = '', back, ...excess] = text.split('::');
  const head = parseGroupRun(front, back === undefined);
  if (back === undefined) return head?.length === 8 ? head : undefined;
  const tail = parseGroupRun(back, true);
  if (!head || !tail || excess.length > 0 || head.length + tail.length > 7) return undefined;
  return [...head, ...new Array<number>(8 - head.length - tail.length).fill(0), ...tail];
}

function parseGroupRun(text: string, mayEndInIPv4: boolean): number[] | undefined {
  const groups: number[] = [];
  const parts = text === '' ? [] : text.split(':');
  for (const [index, part] of parts.entries()) {
    if (/^0*[\da-f]{1,4}$/i.test(part)) {
      groups.push(Number.parseInt(part, 16));
      continue;
    }
    const octets = mayEndInIPv4 && index === parts.length - 1 ? parseOctets(part) : undefined;
    if (!octets) return undefined;
    const bytes = Buffer.from(octets);
    groups.push(bytes.readUInt16BE(0), bytes.readUInt16BE(2));
  }
  return groups;
}

/** RFC 5952: the first longest run of two or more zero groups is left out. */
function formatGroups(groups: readonly number[]): string {
  let longestEnd = 0;
  let longestLength = 1;
  let length = 0;
  for (let index = 0; index < groups.length; index++) {
    length = groups[index] === 0 ? length + 1 : 0;
    if (length <= longestLength) continue;
    longestEnd = index + 1;
    longestLength = length;
  }
  const hex = groups.map((group) => group.toString(16));
  if (longestEnd === 0) return hex.join(':');
  return [hex.slice(0, longestEnd - longestLength).join(':'), hex.slice(longestEnd).join(':')].join('::');
}
