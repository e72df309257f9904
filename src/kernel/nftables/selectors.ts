// What a rule can read from a packet.
import { ADDRESS_BYTES, type Family } from '../../base/address.js';
import { prefixMask } from '../../base/cidr.js';
import { type ExpressionWriter, FIRST_REGISTER, registerAfter } from './expressions.js';
import type { FieldType } from './fields.js';
import { encodeTuple, fieldBytes } from './fields.js';
import type { SetSpec } from './objects.js';

export interface Selector {
  /** Close to nft's syntax. Two selectors with one text must be the same. */
  readonly text: string;
  readonly type: FieldType;
  load(out: ExpressionWriter, register: number): void;
}

export interface WritableSelector extends Selector {
  store(out: ExpressionWriter, register: number): void;
}

export const NETWORK_HEADER = 1;
export const TRANSPORT_HEADER = 2;
export const ADDRESS_OFFSETS = { source: { IPv4: 12, IPv6: 8 }, destination: { IPv4: 16, IPv6: 24 } } as const;

/** A number for which each family may have its own. */
type PerFamily = number | Readonly<Record<Family, number>>;

const inFamily = ({ family }: ExpressionWriter, number: PerFamily): number =>
  typeof number === 'number' ? number : number[family];

export function payload(text: string, type: FieldType, base: number, offset: PerFamily): Selector {
  const load = (out: ExpressionWriter, dreg: number): void => {
    const operands = { dreg, base, offset: inFamily(out, offset), len: fieldBytes(out.family, type) };
    out.add('payload', ['dreg', 'base', 'offset', 'len'], operands);
  };
  return { text, type, load };
}

function meta(text: string, type: FieldType, key: number): WritableSelector {
  return { text, type, load: (out, dreg) => out.meta(key, { dreg }), store: (out, sreg) => out.meta(key, { sreg }) };
}

function conntrack(text: string, type: FieldType, key: PerFamily, direction?: 'original' | 'reply'): Selector {
  return { text, type, load: (out, dreg) => out.conntrack(inFamily(out, key), { dreg }, direction) };
}

function addressType(text: string, flags: number): Selector {
  const NFT_FIB_RESULT_ADDRTYPE = 3;
  const load = (out: ExpressionWriter, dreg: number): void =>
    out.add('fib', ['dreg', 'result', 'flags'], { dreg, result: NFT_FIB_RESULT_ADDRTYPE, flags });
  return { text, type: 'mark', load };
}

function numgen(text: string, type: number, modulus: number): Selector {
  const load = (out: ExpressionWriter, dreg: number): void =>
    out.add('numgen', ['dreg', 'modulus', 'type'], { dreg, modulus, type });
  return { text: `numgen ${text} mod ${modulus}`, type: 'mark', load };
}

export const sourceAddress = payload('saddr', 'address', NETWORK_HEADER, ADDRESS_OFFSETS.source);
export const destinationAddress = payload('daddr', 'address', NETWORK_HEADER, ADDRESS_OFFSETS.destination);
export const sourcePort = payload('th sport', 'port', TRANSPORT_HEADER, 0);
export const destinationPort = payload('th dport', 'port', TRANSPORT_HEADER, 2);
/** One byte. */
export const tcpFlags = payload('tcp flags', 'protocol', TRANSPORT_HEADER, 13);
export const TCP_FLAGS = { FIN: 1, SYN: 2, RST: 4, PSH: 8, ACK: 16, URG: 32 } as const;

export const transportProtocol: Selector = meta('meta l4proto', 'protocol', 16);
/** In IPv6 an extension header hides the transport protocol from it. */
export const nextHeader = payload('protocol', 'protocol', NETWORK_HEADER, { IPv4: 9, IPv6: 6 });
/** Empty for the node's own packets. */
export const inputLink: Selector = meta('iifname', 'link', 6);
export const outputLink: Selector = meta('oifname', 'link', 7);
export const packetMark = meta('meta mark', 'mark', 3);

/**
 * A number that lasts until the end of its rule. It lives in a register, for which nft has no words, so `assign` also
 * passes it through a field of the packet, and nft lists that field in its place.
 */
export interface Variable extends Selector {
  readonly field: WritableSelector;
  readonly register: number;
}

function variable(field: WritableSelector, register: number): Variable {
  return {
    text: `$${field.type}`,
    type: field.type,
    field,
    register,
    load: (out, dreg) => out.copyWord(register, dreg),
  };
}

export const priorityVariable = variable(meta('meta priority', 'priority', 2), FIRST_REGISTER + 13);
export const markVariable = variable(packetMark, FIRST_REGISTER + 14);

export const connectionState = conntrack('ct state', 'mark', 0);
export const CT_STATE = { invalid: 1, established: 2, related: 4, new: 8, untracked: 64 } as const;
export const connectionStatus = conntrack('ct status', 'mark', 2);
export const CT_STATUS = { confirmed: 0x8, snat: 0x10, dnat: 0x20 } as const;
/** One byte: 0 for the original direction and 1 for replies. */
export const connectionDirection = conntrack('ct direction', 'protocol', 1);
export const connectionProtocol = conntrack('ct protocol', 'protocol', 10);
export const originalSourcePort = conntrack('ct original proto-src', 'port', 11, 'original');
export const originalDestinationPort = conntrack('ct original proto-dst', 'port', 12, 'original');
export const originalSourceAddress = conntrack('ct original saddr', 'address', { IPv4: 19, IPv6: 21 }, 'original');
export const originalDestinationAddress = conntrack('ct original daddr', 'address', { IPv4: 20, IPv6: 22 }, 'original');
export const replySourceAddress = conntrack('ct reply saddr', 'address', { IPv4: 19, IPv6: 21 }, 'reply');
export const replySourcePort = conntrack('ct reply proto-src', 'port', 11, 'reply');

export const sourceAddressType = addressType('fib saddr type', 1);
export const destinationAddressType = addressType('fib daddr type', 2);
export const RTN_LOCAL = 2;

export function randomSlot(slots: number): Selector {
  return numgen('random', 1, slots);
}

/** Counts up from 0, separately in each rule that uses it. */
export function nextSlot(slots: number): Selector {
  return numgen('inc', 0, slots);
}

/** The seed must not be 0, which nft would not print, and so would load again as a random one. */
export function hashOf(key: readonly Selector[], modulus: number, seed: number): Selector {
  const load = (out: ExpressionWriter, dreg: number): void => {
    const sreg = dreg + 1;
    const len = (loadKey(out, key, sreg) - sreg) * 4;
    out.add('hash', ['sreg', 'dreg', 'len', 'modulus', 'seed'], { sreg, dreg, len, modulus, seed });
  };
  return { text: `jhash ${textOf(key)} mod ${modulus} seed ${seed}`, type: 'mark', load };
}

/** An address with its host bits cleared. */
export function networkOf(address: Selector, prefixLength: number): Selector {
  const load = (out: ExpressionWriter, register: number): void => {
    address.load(out, register);
    if (prefixLength < ADDRESS_BYTES[out.family] * 8) out.bitwise(register, prefixMask(out.family, prefixLength));
  };
  return { text: `${address.text}/${prefixLength}`, type: 'address', load };
}

/** An address with only the bits that the mask, an address itself, has. */
export function maskedBy(address: Selector, mask: string): Selector {
  const load = (out: ExpressionWriter, register: number): void => {
    address.load(out, register);
    out.bitwise(register, encodeTuple(out.family, ['address'], [mask]));
  };
  return { text: `${address.text} & ${mask}`, type: 'address', load };
}

export function constant(value: number): Selector {
  const load = (out: ExpressionWriter, register: number): void =>
    out.immediate(register, encodeTuple(out.family, ['mark'], [value]));
  return { text: String(value), type: 'mark', load };
}

/** The number that a map holds for the key. A miss ends the rule. It overwrites the first registers: `assign` it. */
export function mapped(key: readonly Selector[], map: SetSpec): Selector {
  const load = (out: ExpressionWriter, dreg: number): void => {
    loadKey(out, key);
    out.lookup(map.name, { dreg });
  };
  return { text: `${textOf(key)} map @${map.name}`, type: 'mark', load };
}

export function textOf(key: readonly Selector[]): string {
  return key.map(({ text }) => text).join(' . ');
}

/** Loads a concatenation, and returns the register after it. */
export function loadKey(out: ExpressionWriter, key: readonly Selector[], first = FIRST_REGISTER): number {
  let register = first;
  for (const selector of key) {
    selector.load(out, register);
    register = registerAfter(register, fieldBytes(out.family, selector.type));
  }
  return register;
}
