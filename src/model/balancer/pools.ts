// The addresses that the load balancer may hand out and announce.
import { ADDRESS_BYTES, addressAt, canonicalAddress, familyOf, numberOf } from '../../base/address.js';
import { type Cidr, lastAddressOf, parseCidr, parseCidrs } from '../../base/cidr.js';

/** Canonical addresses of one family, both included. */
export interface AddressRange {
  readonly first: string;
  readonly last: string;
}

/** Addresses that belong to something else, and that no Service may be given. */
export interface Reserved {
  readonly range: AddressRange;
  /** Such as `the ServiceCIDR 10.96.0.0/12`. */
  readonly what: string;
}

/** Loopback, link-local, multicast and the like, for which no neighbour would ask. */
const UNUSABLE = ['0.0.0.0/8', '127.0.0.0/8', '224.0.0.0/3', '::/8', 'fe80::/10', 'ff00::/8'];

export function rangeOfCidr(cidr: Cidr): AddressRange {
  return { first: cidr.address, last: lastAddressOf(cidr) };
}

export function formatRange({ first, last }: AddressRange): string {
  return first === last ? first : `${first}-${last}`;
}

export function sizeOf({ first, last }: AddressRange): bigint {
  return numberOf(last) - numberOf(first) + 1n;
}

export function rangesOverlap(one: AddressRange, other: AddressRange): boolean {
  if (familyOf(one.first) !== familyOf(other.first)) return false;
  return numberOf(one.first) <= numberOf(other.last) && numberOf(other.first) <= numberOf(one.last);
}

export function rangeContains(range: AddressRange, address: string): boolean {
  return rangesOverlap(range, { first: address, last: address });
}

/** Whether some CIDR of that length lies wholly inside the range. */
export function holdsPrefix({ first, last }: AddressRange, prefixLength: number): boolean {
  const size = 1n << BigInt(ADDRESS_BYTES[familyOf(first)] * 8 - prefixLength);
  return ((numberOf(first) + size - 1n) / size) * size + size - 1n <= numberOf(last);
}

/** The fewest CIDRs that cover the range, if none may be longer than that. */
export function cidrsAround({ first, last }: AddressRange, longest: number): Cidr[] {
  const family = familyOf(first);
  const [low, high] = [numberOf(first), numberOf(last)];
  const cover = (start: bigint, prefixLength: number): Cidr[] => {
    const size = 1n << BigInt(ADDRESS_BYTES[family] * 8 - prefixLength);
    if (start > high || start + size <= low) return [];
    const isInside = start >= low && start + size - 1n <= high;
    if (isInside || prefixLength === longest) return [{ address: addressAt(family, start), prefixLength }];
    return [start, start + size / 2n].flatMap((half) => cover(half, prefixLength + 1));
  };
  return cover(0n, 0);
}

/** How many addresses of the range end in .0 or .255. */
export function countEnds({ first, last }: AddressRange): bigint {
  const below = (number: bigint): bigint => (number + 255n) / 256n + number / 256n;
  return familyOf(first) === 'IPv4' ? below(numberOf(last) + 1n) - below(numberOf(first)) : 0n;
}

/** Each text is a CIDR, `first-last` or one address. */
export function parsePool(texts: readonly string[]): { ranges: AddressRange[] } | { fault: string } {
  const unusable = parseCidrs(UNUSABLE).map(rangeOfCidr);
  const ranges: AddressRange[] = [];
  for (const text of texts) {
    const range = parseRange(text.trim());
    const fault = (problem: string) => ({ fault: `${JSON.stringify(text)} ${problem}` });
    if (typeof range === 'string') return fault(range);
    if (unusable.some((other) => rangesOverlap(range, other))) return fault('has addresses that no host can have');
    const twin = ranges.find((other) => rangesOverlap(range, other));
    if (twin) return fault(`overlaps ${formatRange(twin)}`);
    ranges.push(range);
  }
  return { ranges };
}

/** Returns the range, or what is wrong with the text. */
function parseRange(text: string): AddressRange | string {
  const cidr = parseCidr(text);
  if (cidr) {
    const range = rangeOfCidr(cidr);
    // Someone who writes a host's address with its subnet's prefix does not mean to give the whole subnet away.
    const isExact = canonicalAddress(text.slice(0, text.indexOf('/'))) === cidr.address;
    return isExact ? range : `has bits set past its prefix, and would stand for ${formatRange(range)}`;
  }
  const ends = text.split(/\s*[-–]\s*/).map(canonicalAddress);
  const [first, last] = [ends[0], ends.at(-1)];
  if (!first || !last || ends.length > 2) return 'is not a CIDR, two whole addresses as first-last, or one address';
  if (familyOf(first) !== familyOf(last)) return 'mixes IPv4 and IPv6';
  return numberOf(first) <= numberOf(last) ? { first, last } : 'ends before it begins';
}
