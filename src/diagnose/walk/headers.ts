// The bytes of the packet's headers, for rules that read them by offset.
import { ADDRESS_BYTES, readAddress, writeAddress } from '../../base/address.js';
import { ADDRESS_OFFSETS, NETWORK_HEADER, TCP_FLAGS, TRANSPORT_HEADER } from '../../kernel/nftables/selectors.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Packet } from './packet.js';

/** Bytes of which only some bits may be known. Unknown bits are set in `unknown` and clear in `bytes`. */
export interface Bits {
  readonly bytes: Buffer;
  readonly unknown: Buffer;
}

const LONGEST_HEADER = 64;

/** From Node's pool, which is many times faster for the small buffers that every rule needs. */
export const filled = (length: number, byte: number): Buffer => Buffer.allocUnsafe(length).fill(byte);

export const known = (bytes: Buffer): Bits => ({ bytes, unknown: filled(bytes.length, 0) });

export const unknownBits = (length: number): Bits => ({
  bytes: filled(length, 0),
  unknown: filled(length, 0xff),
});

export const isKnown = ({ unknown }: Bits): boolean => unknown.every((byte) => byte === 0);

export const tcpFlagsOf = ({ leg }: Packet): number => TCP_FLAGS.SYN | (leg === 'reply' ? TCP_FLAGS.ACK : 0);

export function readPayload(packet: Packet, base: number, offset: number, length: number): Bits {
  if (offset + length > LONGEST_HEADER) return unknownBits(length);
  const { bytes, unknown } = header(packet, base);
  return { bytes: bytes.subarray(offset, offset + length), unknown: unknown.subarray(offset, offset + length) };
}

/** Stateless rewriting. Only addresses and ports matter to the rest of the walk. */
export function writePayload(packet: Packet, base: number, offset: number, value: Buffer): void {
  const { bytes } = header(packet, base);
  if (offset < bytes.length) value.copy(bytes, offset);
  for (const [index, end] of (['source', 'destination'] as const).entries()) {
    if (base === TRANSPORT_HEADER) packet[end] = { ...packet[end], port: bytes.readUInt16BE(index * 2) };
    if (base !== NETWORK_HEADER) continue;
    packet[end] = { ...packet[end], address: readAddress(packet.family, bytes, ADDRESS_OFFSETS[end][packet.family]) };
  }
}

function header(packet: Packet, base: number): Bits {
  const bits = unknownBits(LONGEST_HEADER);
  const put = (offset: number, ...values: number[]): void => {
    bits.bytes.set(values, offset);
    bits.unknown.fill(0, offset, offset + values.length);
  };
  const { family, source, destination } = packet;
  if (base === TRANSPORT_HEADER) {
    put(0, source.port >> 8, source.port & 0xff, destination.port >> 8, destination.port & 0xff);
    if (packet.protocol === 'TCP') put(13, tcpFlagsOf(packet));
  } else if (base === NETWORK_HEADER) {
    const protocol = PROTOCOL_NUMBERS[packet.protocol];
    if (family === 'IPv4') {
      put(0, 0x45, 0);
      put(6, 0x40, 0);
      put(9, protocol);
    } else {
      put(0, 0x60);
      put(6, protocol);
    }
    const start = ADDRESS_OFFSETS.source[family];
    writeAddress(destination.address, bits.bytes, writeAddress(source.address, bits.bytes, start));
    bits.unknown.fill(0, start, start + 2 * ADDRESS_BYTES[family]);
  }
  return bits;
}
