// Statements that rewrite a packet's IP header without translating its connection.
import { ADDRESS_BYTES } from '../../base/address.js';
import type { Statement } from './expressions.js';
import { type ExpressionWriter, FIRST_REGISTER } from './expressions.js';
import { encodeTuple } from './fields.js';
import { ADDRESS_OFFSETS, NETWORK_HEADER, type Selector } from './selectors.js';

const PAYLOAD = ['dreg', 'base', 'offset', 'len', 'sreg', 'checksumType', 'checksumOffset'] as const;
const FRAGMENT_FIELD = { base: NETWORK_HEADER, offset: 6, len: 2 };
const IPV4_CHECKSUM = { checksumType: 1, checksumOffset: 10 };
const FLAG_MASK = 0xc0;

export const FRAGMENT_FLAG = { reserved: 0x80, dontFragment: 0x40 } as const;

/**
 * The transport's checksum does not follow, so the address must be put back before anything checks that. IPv4's own does:
 * with br_netfilter, the kernel checks it after the prerouting hook.
 */
export function overwrite(field: 'saddr' | 'daddr', value: string | Selector): Statement {
  return {
    text: `${field} set ${typeof value === 'string' ? value : value.text}`,
    encode(out) {
      if (typeof value === 'string') out.immediate(FIRST_REGISTER, encodeTuple(out.family, ['address'], [value]));
      else value.load(out, FIRST_REGISTER);
      const place = {
        base: NETWORK_HEADER,
        offset: ADDRESS_OFFSETS[field === 'saddr' ? 'source' : 'destination'][out.family],
        len: ADDRESS_BYTES[out.family],
      };
      out.add('payload', PAYLOAD, { sreg: FIRST_REGISTER, ...place, ...(out.family === 'IPv4' && IPV4_CHECKSUM) });
    },
  };
}

function loadFragmentField(out: ExpressionWriter, mask: number[], xor?: number[]): void {
  out.add('payload', PAYLOAD, { dreg: FIRST_REGISTER, ...FRAGMENT_FIELD });
  out.bitwise(FIRST_REGISTER, Buffer.from(mask), xor && Buffer.from(xor));
}

/** IPv4 only. Matches if of the two flags only `from` is set, and then leaves only `to` set. */
export function swapFragmentFlag(from: number, to: number): Statement {
  return {
    text: `ip frag-off & 0xc000 == ${from << 8} ip frag-off set ip frag-off & 0x3fff | ${to << 8}`,
    encode(out) {
      loadFragmentField(out, [FLAG_MASK, 0]);
      out.compare(FIRST_REGISTER, true, Buffer.from([from, 0]));
      loadFragmentField(out, [~FLAG_MASK, 0xff], [to, 0]);
      out.add('payload', PAYLOAD, { sreg: FIRST_REGISTER, ...FRAGMENT_FIELD, ...IPV4_CHECKSUM });
    },
  };
}
