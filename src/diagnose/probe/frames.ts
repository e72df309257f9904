// The first packet of a connection, as a client elsewhere would send it.
import { addressBytes, familyOf, type Protocol } from '../../base/address.js';
import { TCP_FLAGS } from '../../kernel/nftables/selectors.js';
import { encodeHandshake, INIT } from '../../kernel/sockets/sctp.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Peers } from '../walk/packet.js';

const HOP_LIMIT = 60;
const CHECKSUM_AT = { TCP: 16, UDP: 6 } as const;
/** The one line that a UDP probe says. */
export const DATAGRAM = Buffer.from('\n');

const words = (...values: number[]): Buffer => Buffer.from(Uint16Array.from(values).buffer).swap16();

function checksumOf(bytes: Buffer): number {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += (bytes.readUInt8(at) << 8) | (bytes[at + 1] ?? 0);
  return 0xffff - (sum % 0xffff);
}

export function sctpInit(sourcePort: number, destinationPort: number): Buffer {
  return encodeHandshake({
    type: INIT,
    sourcePort,
    destinationPort,
    verificationTag: 0,
    initiateTag: sourcePort,
    cookie: '',
  });
}

function segmentOf(protocol: Protocol, { source, destination }: Peers, isReset: boolean): Buffer {
  const ports = [source.port, destination.port];
  if (protocol === 'SCTP') return sctpInit(source.port, destination.port);
  if (protocol === 'UDP') return Buffer.concat([words(...ports, 8 + DATAGRAM.length, 0), DATAGRAM]);
  // The sequence number follows from the port, so that a reset can name the next one.
  const [sequence, flags] = isReset ? [1, TCP_FLAGS.RST] : [0, TCP_FLAGS.SYN];
  const maximumSegment = [0x0204, 1200];
  return words(...ports, source.port, sequence, 0, 0, 0x6000 | flags, 0xffff, 0, 0, ...maximumSegment);
}

/** `isReset` makes the segment that ends a TCP attempt. */
export function firstFrame(
  protocol: Protocol,
  peers: Peers,
  macs: readonly [to: string, from: string],
  isReset = false,
): Buffer {
  const segment = segmentOf(protocol, peers, isReset);
  const number = PROTOCOL_NUMBERS[protocol];
  const ends = Buffer.concat([addressBytes(peers.source.address), addressBytes(peers.destination.address)]);
  if (protocol !== 'SCTP')
    segment.writeUInt16BE(
      checksumOf(Buffer.concat([ends, words(number, segment.length), segment])),
      CHECKSUM_AT[protocol],
    );
  const link = Buffer.from(macs.join('').replaceAll(':', ''), 'hex');
  if (familyOf(peers.source.address) === 'IPv6')
    return Buffer.concat([link, words(0x86dd, 0x6000, 0, segment.length, (number << 8) | HOP_LIMIT), ends, segment]);
  const header = Buffer.concat([words(0x4500, 20 + segment.length, 0, 0x4000, (HOP_LIMIT << 8) | number, 0), ends]);
  header.writeUInt16BE(checksumOf(header), 10);
  return Buffer.concat([link, words(0x0800), header, segment]);
}
