import {
  ADDRESS_BYTES,
  addressBytes,
  canonicalAddress,
  type Family,
  familyOf,
  readAddress,
  writeAddress,
} from './address.js';

export interface Cidr {
  /** The first address of the range, canonical. */
  readonly address: string;
  readonly prefixLength: number;
}

/** Host bits are cleared. Undefined when the text is not a CIDR. */
export function parseCidr(text: string): Cidr | undefined {
  const [, addressText = '', lengthText] = /^([^/]+)\/(\d{1,8})$/.exec(text) ?? [];
  const address = canonicalAddress(addressText);
  if (address === undefined) return undefined;
  const family = familyOf(address);
  const mappedBits = family === 'IPv4' && addressText.includes(':') ? 96 : 0;
  const prefixLength = Number(lengthText) - mappedBits;
  if (prefixLength < 0 || prefixLength > ADDRESS_BYTES[family] * 8) return undefined;
  return { address: networkOf(address, prefixLength), prefixLength };
}

/** Leaves out what is not a CIDR. */
export function parseCidrs(texts: readonly string[]): Cidr[] {
  return texts.flatMap((text) => parseCidr(text) ?? []);
}

export function formatCidr({ address, prefixLength }: Cidr): string {
  return `${address}/${prefixLength}`;
}

export function singleAddressCidr(address: string): Cidr {
  return { address, prefixLength: ADDRESS_BYTES[familyOf(address)] * 8 };
}

export function prefixMask(family: Family, prefixLength: number): Buffer {
  const mask = Buffer.alloc(ADDRESS_BYTES[family]);
  mask.fill(0xff, 0, prefixLength >> 3);
  if (prefixLength % 8 !== 0) mask[prefixLength >> 3] = 0xff00 >> (prefixLength % 8);
  return mask;
}

export function lastAddressOf({ address, prefixLength }: Cidr): string {
  return combineWithMask(address, prefixLength, (byte, mask) => byte | ~mask);
}

export function cidrContains(cidr: Cidr, address: string): boolean {
  return familyOf(cidr.address) === familyOf(address) && networkOf(address, cidr.prefixLength) === cidr.address;
}

export function cidrsOverlap(one: Cidr, other: Cidr): boolean {
  return cidrContains(one, other.address) || cidrContains(other, one.address);
}

export function cidrsOfFamily(cidrs: readonly Cidr[], family: Family): Cidr[] {
  return cidrs.filter((cidr) => familyOf(cidr.address) === family);
}

/** The same addresses, sorted and without overlap, as the kernel's interval sets require. One family at a time. */
export function disjointCidrs(cidrs: readonly Cidr[]): Cidr[] {
  const sorted = cidrs
    .map((cidr) => ({ cidr, bytes: addressBytes(cidr.address) }))
    .sort((one, other) => one.bytes.compare(other.bytes) || one.cidr.prefixLength - other.cidr.prefixLength);
  const kept: Cidr[] = [];
  for (const { cidr } of sorted) {
    const previous = kept.at(-1);
    if (!previous || !cidrContains(previous, cidr.address)) kept.push(cidr);
  }
  return kept;
}

/** The same as `cidrContains` for any of the ranges, without its allocations. */
export function containedIn(cidrs: readonly Cidr[]): (address: string) => boolean {
  const scratch = Buffer.alloc(ADDRESS_BYTES.IPv6);
  const ranges = cidrs.map(({ address, prefixLength }) => ({
    bytes: addressBytes(address),
    mask: prefixMask(familyOf(address), prefixLength),
  }));
  return (address) => {
    const length = writeAddress(address, scratch, 0);
    return ranges.some(
      ({ bytes, mask }) =>
        bytes.length === length && bytes.every((byte, at) => ((scratch[at] ?? 0) & (mask[at] ?? 0)) === byte),
    );
  };
}

/** What is left of a range, sorted. */
export function subtractCidrs(range: Cidr, removed: readonly Cidr[]): Cidr[] {
  const overlapping = removed.filter((cidr) => cidrsOverlap(cidr, range));
  if (overlapping.length === 0) return [range];
  if (overlapping.some(({ prefixLength }) => prefixLength <= range.prefixLength)) return [];
  const prefixLength = range.prefixLength + 1;
  const halves = [range.address, networkOf(lastAddressOf(range), prefixLength)];
  return halves.flatMap((address) => subtractCidrs({ address, prefixLength }, overlapping));
}

function networkOf(address: string, prefixLength: number): string {
  return combineWithMask(address, prefixLength, (byte, mask) => byte & mask);
}

function combineWithMask(
  address: string,
  prefixLength: number,
  combine: (byte: number, mask: number) => number,
): string {
  const family = familyOf(address);
  const bytes = addressBytes(address);
  for (const [index, mask] of prefixMask(family, prefixLength).entries()) {
    bytes[index] = combine(bytes.readUInt8(index), mask);
  }
  return readAddress(family, bytes);
}
