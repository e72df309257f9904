// The matches and actions of which a rule is a list.

import { ADDRESS_BYTES } from '../../base/address.js';
import type { Cidr } from '../../base/cidr.js';
import { ADDRESS_FAMILY } from '../netlink/framing.js';
import type { Statement } from './expressions.js';
import { type ExpressionWriter, FIRST_REGISTER, registerAfter, VERDICT_REGISTER } from './expressions.js';
import type { Verdict } from './fields.js';
import { encodeTuple } from './fields.js';
import type { SetSpec } from './objects.js';
import {
  destinationAddress,
  loadKey,
  networkOf,
  type Selector,
  tcpFlags,
  textOf,
  type Variable,
  type WritableSelector,
} from './selectors.js';

type Key = readonly Selector[];

const NFT_NAT_DNAT = 1;
const DYNSET = ['set', 'setId', 'op', 'key', 'data', 'timeout'] as const;
const DYNSET_OP = { update: 1, delete: 2 } as const;
const LAST_REGISTER = FIRST_REGISTER + 15;
const NFT_META_NFTRACE = 12;
const NFT_CT_LABELS = 13;
const LABEL_BYTES = 16;
const NF_NAT_RANGE_PROTO_RANDOM_FULLY = 0x10;
const PORT_UNREACHABLE = { IPv4: 3, IPv6: 4 } as const;

/** `template` has `%` where the key's text goes. `use` finds the key in the first registers. */
function withKey(key: Key, template: string, use: (out: ExpressionWriter) => void): Statement {
  return {
    text: template.replace('%', textOf(key)),
    encode(out) {
      loadKey(out, key);
      use(out);
    },
  };
}

function word(out: ExpressionWriter, value: number): Buffer {
  return encodeTuple(out.family, ['mark'], [value]);
}

function comparison(selector: Selector, isEqual: boolean, value: string | number): Statement {
  return withKey([selector], `% ${isEqual ? '==' : '!='} ${JSON.stringify(value)}`, (out) =>
    out.compare(FIRST_REGISTER, isEqual, encodeTuple(out.family, [selector.type], [value])),
  );
}

export function equals(selector: Selector, value: string | number): Statement {
  return comparison(selector, true, value);
}

export function differs(selector: Selector, value: string | number): Statement {
  return comparison(selector, false, value);
}

export function startsWith(link: Selector, prefix: string): Statement {
  return withKey([link], `% == ${JSON.stringify(prefix)}*`, (out) =>
    out.compare(FIRST_REGISTER, true, Buffer.from(prefix)),
  );
}

export function inCidr(address: Selector, cidr: Cidr): Statement {
  return equals(networkOf(address, cidr.prefixLength), cidr.address);
}

function bitTest(selector: Selector, mask: number, isZero: boolean): Statement {
  return withKey([selector], `% & ${mask >>> 0} ${isZero ? '==' : '!='} 0`, (out) => {
    out.bitwise(FIRST_REGISTER, word(out, mask));
    out.compare(FIRST_REGISTER, isZero, word(out, 0));
  });
}

export function hasAnyBit(selector: Selector, mask: number): Statement {
  return bitTest(selector, mask, false);
}

export function hasNoBit(selector: Selector, mask: number): Statement {
  return bitTest(selector, mask, true);
}

function tcpFlagTest(flags: number, isZero: boolean): Statement {
  return withKey([tcpFlags], `% & ${flags} ${isZero ? '==' : '!='} 0`, (out) => {
    out.bitwise(FIRST_REGISTER, Buffer.of(flags));
    out.compare(FIRST_REGISTER, isZero, Buffer.of(0));
  });
}

/** This and `lacksTcpFlags` come only after a match on TCP. */
export function hasTcpFlag(flags: number): Statement {
  return tcpFlagTest(flags, false);
}

export function lacksTcpFlags(flags: number): Statement {
  return tcpFlagTest(flags, true);
}

/** Before Linux 6.5 the set may not be a map. */
export function inSet(key: Key, set: SetSpec): Statement {
  return withKey(key, `% @${set.name}`, (out) => out.lookup(set.name, {}));
}

export function notInSet(key: Key, set: SetSpec): Statement {
  return withKey(key, `% != @${set.name}`, (out) => out.lookup(set.name, { isInverted: true }));
}

function changeBits(mark: WritableSelector, mask: number, bits: number): Statement {
  return withKey([mark], `${mark.text} set % & ${~mask >>> 0} | ${bits >>> 0}`, (out) => {
    out.bitwise(FIRST_REGISTER, word(out, ~mask), word(out, bits));
    mark.store(out, FIRST_REGISTER);
  });
}

export function setBits(mark: WritableSelector, mask: number): Statement {
  return changeBits(mark, mask, mask);
}

export function clearBits(mark: WritableSelector, mask: number): Statement {
  return changeBits(mark, mask, 0);
}

/** The packet's field is put back at once, before anything can end the rule. */
export function assign({ text, field, register }: Variable, value: Selector): Statement {
  return withKey([value], `${text} = %`, (out) => {
    field.load(out, LAST_REGISTER);
    field.store(out, FIRST_REGISTER);
    field.load(out, register);
    field.store(out, LAST_REGISTER);
  });
}

/** The 128 labels of a connection, with one set. */
function labelBits(label: number): Buffer {
  const bits = Buffer.alloc(LABEL_BYTES);
  bits.writeUInt8(1 << (label % 8), label >> 3);
  return bits;
}

/** Leaves other labels alone. A connection that began while no rule used labels has no room for one, and gets none. */
export function setLabel(label: number): Statement {
  return {
    text: `ct label set ${label}`,
    encode(out) {
      out.immediate(FIRST_REGISTER, labelBits(label));
      out.conntrack(NFT_CT_LABELS, { sreg: FIRST_REGISTER });
    },
  };
}

function labelTest(label: number, isAbsent: boolean): Statement {
  return {
    text: `ct label & ${label} ${isAbsent ? '==' : '!='} 0`,
    encode(out) {
      out.conntrack(NFT_CT_LABELS, { dreg: FIRST_REGISTER });
      out.bitwise(FIRST_REGISTER, labelBits(label));
      out.compare(FIRST_REGISTER, isAbsent, Buffer.alloc(LABEL_BYTES));
    },
  };
}

export function hasLabel(label: number): Statement {
  return labelTest(label, false);
}

/** Like `hasLabel`, it never matches an untracked or invalid packet. */
export function lacksLabel(label: number): Statement {
  return labelTest(label, true);
}

function verdict(...value: Verdict): Statement {
  return { text: value.join(' '), encode: (out) => out.immediate(VERDICT_REGISTER, value) };
}

export const accept = verdict('accept');
export const drop = verdict('drop');
export const returnToCaller = verdict('return');

export function jump(chain: string): Statement {
  return verdict('jump', chain);
}

export function goto(chain: string): Statement {
  return verdict('goto', chain);
}

/** Whenever a jump is added to the map, the kernel checks every jump of the table again. */
export function verdictFrom(key: Key, map: SetSpec): Statement {
  return withKey(key, `% vmap @${map.name}`, (out) => out.lookup(map.name, { dreg: VERDICT_REGISTER }));
}

/** The map yields an address, and perhaps a port. On a miss the next rule runs. For nft, the key must hold the protocol. */
export function dnatFrom(key: Key, map: SetSpec): Statement {
  return withKey(key, `dnat to % map @${map.name}`, (out) => {
    out.lookup(map.name, { dreg: FIRST_REGISTER });
    out.add('nat', ['type', 'family', 'addressMin', 'addressMax', 'portMin'], {
      type: NFT_NAT_DNAT,
      family: ADDRESS_FAMILY[out.family],
      addressMin: FIRST_REGISTER,
      ...(map.value?.length === 2 && { portMin: registerAfter(FIRST_REGISTER, ADDRESS_BYTES[out.family]) }),
    });
  });
}

/** Changes nothing, but settles the destination, so that no later NAT chain sees the connection. */
export const keepDestination: Statement = withKey([destinationAddress], 'dnat to %', (out) =>
  out.add('nat', ['type', 'family', 'addressMin'], {
    type: NFT_NAT_DNAT,
    family: ADDRESS_FAMILY[out.family],
    addressMin: FIRST_REGISTER,
  }),
);

export const masquerade: Statement = {
  text: 'masquerade fully-random',
  encode: (out) => out.add('masq', ['flags'], { flags: NF_NAT_RANGE_PROTO_RANDOM_FULLY }),
};

/** With ICMP port unreachable. */
export const reject: Statement = {
  text: 'reject',
  encode: (out) => out.add('reject', ['type', 'code'], { type: 0, code: { byte: PORT_UNREACHABLE[out.family] } }),
};

/** Only after a match on TCP. */
export const rejectWithReset: Statement = {
  text: 'reject with tcp reset',
  encode: (out) => out.add('reject', ['type'], { type: 1 }),
};

/**
 * Adds the key to a dynamic set or map, or renews it and leaves its value. When the set is full the rule ends here.
 * nft 1.0.6 aborts on loading this for a map whose key starts with an IPv6 address and goes on.
 */
export function remember(key: Key, set: SetSpec, seconds: number, value?: Variable): Statement {
  const operands = { op: DYNSET_OP.update, data: value?.register, timeout: BigInt(seconds * 1000) };
  return withKey(key, `update @${set.name} { % timeout ${seconds}s${value ? ` : ${value.text}` : ''} }`, (out) =>
    out.add('dynset', DYNSET, { set: set.name, key: FIRST_REGISTER, ...operands }),
  );
}

/** The kernel asks for a value, and ignores it. */
export function forget(key: Key, map: SetSpec, value: Variable): Statement {
  return withKey(key, `delete @${map.name} { % : ${value.text} }`, (out) =>
    out.add('dynset', DYNSET, { set: map.name, op: DYNSET_OP.delete, key: FIRST_REGISTER, data: value.register }),
  );
}

/** Counts in the named counter that the map yields. On a miss the rule ends here. */
export function countIn(key: Key, map: SetSpec): Statement {
  return withKey(key, `counter name % map @${map.name}`, (out) =>
    out.add('objref', ['type', 'name', 'sreg', 'set'], { sreg: FIRST_REGISTER, set: map.name }),
  );
}

export const startTrace: Statement = {
  text: 'meta nftrace set 1',
  encode(out) {
    out.immediate(FIRST_REGISTER, Buffer.from([1]));
    out.meta(NFT_META_NFTRACE, { sreg: FIRST_REGISTER });
  },
};
