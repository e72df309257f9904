// Runs one nftables rule as the kernel does, from its expressions. No rule text is involved.
import { ADDRESS_BYTES, readAddress } from '../../base/address.js';
import { cached } from '../../base/maps.js';
import { ADDRESS_FAMILY } from '../../kernel/netlink/framing.js';
import { Attributes, required } from '../../kernel/netlink/reader.js';
import type { ListedRule } from '../../kernel/nftables/listing.js';
import type { NftablesReader, NftBaseChain, NftSet } from '../read/nftables.js';
import type { RuleRef } from '../read/rule-text.js';
import { type Bits, isKnown, known, readPayload, unknownBits, writePayload } from './headers.js';
import { hostWord, type Loaded, loadConntrack, loadFib, loadMeta, NFT_CT_LABELS, NFT_CT_MARK } from './nft-loads.js';
import { numberIn, Registers, valueIn } from './nft-registers.js';
import { ACCEPT, type Control, followChains, type HookedChain, stopTracking, type Truth, type Walk } from './packet.js';

type PickAttributes = Readonly<Record<'DREG' | 'MODULUS' | 'OFFSET', number>>;

const NFTA_IMMEDIATE = { DREG: 1, DATA: 2 } as const;
const NFTA_PAYLOAD = { DREG: 1, BASE: 2, OFFSET: 3, LEN: 4, SREG: 5 } as const;
export const NFTA_META = { DREG: 1, KEY: 2, SREG: 3 } as const;
const NFTA_CT = { DREG: 1, KEY: 2, DIRECTION: 3, SREG: 4 } as const;
const NFTA_LOOKUP = { SET: 1, SREG: 2, DREG: 3, FLAGS: 5 } as const;
/** A hash counts as a pick too, since one client stands for all of its kind. */
const PICKS: Readonly<Record<string, PickAttributes>> = {
  numgen: { DREG: 1, MODULUS: 2, OFFSET: 4 },
  hash: { DREG: 2, MODULUS: 4, OFFSET: 6 },
};
const NFTA_NAT = { TYPE: 1, FAMILY: 2, ADDRESS: 3, PORT: 5 } as const;
const NFTA_OBJREF = { TYPE: 1, SET_SREG: 3, SET_NAME: 4 } as const;
const NFTA_DATA_VERDICT = 2;
const NFTA_LIMIT_FLAGS = 5;
const NFTA_DYNSET = { SET: 1, OP: 3, SREG_KEY: 4, EXPR: 7 } as const;
const NFT_DYNSET_OP_DELETE = 2;
const NFTA_REDIR_PORT = 1;
const NFT_OBJECTS_THAT_MATCH = [2, 4, 5];
const NFPROTO_INET = 1;
const NFT_VERDICT = { DROP: 0, ACCEPT: 1, CONTINUE: -1, BREAK: -2, JUMP: -3, GOTO: -4, RETURN: -5 } as const;
const WRITABLE_META: Readonly<Record<number, 'priority' | 'mark'>> = { 2: 'priority', 3: 'mark' };
const INVERTED = 0x1;
const NO_DATA = new Attributes(Buffer.alloc(0));

/** A wider hash makes a key, and chooses among nothing. */
const MOST_SLOTS = 2 ** 20;
const MOVES_VALUES = new Set(['bitwise', 'byteorder', 'immediate', 'meta', 'payload']);
const WITHOUT_EFFECT = new Set(['counter', 'log', 'last', 'dup', 'flow_offload']);
/** They hand the packet to something whose decision the kernel does not hold. */
const HANDS_OVER = new Set(['queue', 'tproxy', 'synproxy', 'fwd', 'target']);
/** Where the register is named, in expressions whose value we cannot know. */
const OPAQUE_LOADS: Readonly<Record<string, number>> = { exthdr: 1, rt: 1, osf: 1, xfrm: 1, socket: 2, tunnel: 2 };

type Expression = ListedRule['expressions'][number];

/** A value of the pick for each thing that the map holds, and one that finds nothing. */
interface Draw {
  readonly hits: Map<string, number>;
  miss?: number;
}

/** Every replay of a walk makes the same draws. */
const DRAWS = new WeakMap<NftSet, Map<string, Promise<Draw>>>();

/** True goes on to the next expression and false to the next rule. */
type Result = Truth | Control;

class RuleRun {
  readonly #walk: Walk;
  readonly #rule: RuleRef;
  readonly #set: (name: string) => Promise<NftSet>;
  readonly #registers: Registers;
  /** An unknown match costs a branch only once the rule is about to do something. */
  #isDoubtful = false;
  /** What this rule has added to sets. Adding one field and looking up another is how a rule compares them. */
  readonly #added = new Set<string>();

  constructor(walk: Walk, rule: RuleRef, set: (name: string) => Promise<NftSet>, registers?: Registers) {
    this.#registers = new Registers(registers);
    this.#walk = walk;
    this.#rule = rule;
    this.#set = set;
  }

  async run(expressions: readonly Expression[]): Promise<Control | undefined> {
    for (const [index, { name, data = NO_DATA }] of expressions.entries()) {
      const pick = PICKS[name];
      const pending = pick
        ? this.#loadPick(data, pick, await this.#choose(data, pick, expressions.slice(index + 1)))
        : this.#evaluate(name, data);
      const result = pending instanceof Promise ? await pending : pending;
      if (result === false) return undefined;
      if (result === undefined) this.#isDoubtful = true;
      else if (result !== true) return this.#applies() ? result : undefined;
    }
    return undefined;
  }

  #applies(): boolean {
    const about = 'it depends on something that the kernel’s tables do not hold';
    return !this.#isDoubtful || this.#walk.chooser.assume({ about, rule: this.#rule });
  }

  #evaluate(name: string, data: Attributes): Result | Promise<Result> {
    const { packet } = this.#walk;
    const rule = this.#rule;
    switch (name) {
      case 'cmp':
        return this.#registers.compare(data);
      case 'range':
        return this.#registers.inRange(data);
      case 'bitwise':
      case 'byteorder':
        this.#registers[name](data);
        return true;
      case 'immediate':
        if (numberIn(data, NFTA_IMMEDIATE.DREG) === 0) return this.#verdict(data.nested(NFTA_IMMEDIATE.DATA));
        return this.#load(data, NFTA_IMMEDIATE.DREG, known(valueIn(data, NFTA_IMMEDIATE.DATA)));
      case 'payload':
        return this.#payload(data);
      case 'meta': {
        const key = numberIn(data, NFTA_META.KEY);
        if (data.has(NFTA_META.DREG)) return this.#load(data, NFTA_META.DREG, loadMeta(packet, key));
        const field = WRITABLE_META[key];
        return !field || this.#store(packet, field, numberIn(data, NFTA_META.SREG));
      }
      case 'ct': {
        const key = numberIn(data, NFTA_CT.KEY);
        const isReplyTuple = data.u8(NFTA_CT.DIRECTION) === 1;
        if (data.has(NFTA_CT.DREG)) return this.#load(data, NFTA_CT.DREG, loadConntrack(packet, key, isReplyTuple));
        if (packet.tracking !== 'tracked') return true;
        if (key === NFT_CT_LABELS) return this.#addLabels(numberIn(data, NFTA_CT.SREG));
        return key !== NFT_CT_MARK || this.#store(packet.connection, 'mark', numberIn(data, NFTA_CT.SREG));
      }
      case 'fib':
        return loadFib(this.#walk, data).then((value) => this.#load(data, 1, value));
      case 'lookup':
        return this.#lookup(data);
      case 'objref':
        return this.#objectReference(data);
      case 'dynset':
        return this.#dynset(data);
      case 'limit':
        // One connection is taken to be within any rate.
        return ((data.be32(NFTA_LIMIT_FLAGS) ?? 0) & INVERTED) === 0;
      case 'match':
        return data.string(1) === 'comment' ? true : undefined;
      case 'notrack':
        if (this.#applies()) stopTracking(this.#walk, rule);
        return true;
      case 'reject':
        return { kind: 'reject', rule };
      case 'masq':
        return { kind: 'masquerade', rule };
      case 'redir':
        return { kind: 'redirect', rule, port: this.#port(data.be32(NFTA_REDIR_PORT)) };
      case 'nat':
        return this.#nat(data);
      default:
        return this.#opaque(name, data);
    }
  }

  #opaque(name: string, data: Attributes): Result {
    if (WITHOUT_EFFECT.has(name)) return true;
    const registerAttribute = OPAQUE_LOADS[name];
    if (registerAttribute) return !data.has(registerAttribute) || this.#load(data, registerAttribute, unknownBits(16));
    if (!HANDS_OVER.has(name)) return undefined;
    this.#isDoubtful = true;
    return { kind: 'drop', rule: this.#rule };
  }

  #load(data: Attributes, registerAttribute: number, value: Loaded): boolean {
    if (value !== 'absent') this.#registers.write(numberIn(data, registerAttribute), value);
    return value !== 'absent';
  }

  #store<Field extends string>(holder: Record<Field, number>, field: Field, register: number): boolean {
    if (!this.#applies()) return false;
    holder[field] = this.#registers.read(register, 4).bytes.readUInt32LE();
    return true;
  }

  #addLabels(register: number): boolean {
    if (!this.#applies()) return false;
    this.#walk.packet.connection.labels |= BigInt(
      `0x${this.#registers.read(register, 16).bytes.reverse().toString('hex')}`,
    );
    return true;
  }

  #payload(data: Attributes): boolean {
    const { packet } = this.#walk;
    const base = numberIn(data, NFTA_PAYLOAD.BASE);
    const offset = numberIn(data, NFTA_PAYLOAD.OFFSET);
    const length = numberIn(data, NFTA_PAYLOAD.LEN);
    if (data.has(NFTA_PAYLOAD.DREG))
      return this.#load(data, NFTA_PAYLOAD.DREG, readPayload(packet, base, offset, length));
    if (!this.#applies()) return false;
    writePayload(packet, base, offset, this.#registers.read(numberIn(data, NFTA_PAYLOAD.SREG), length).bytes);
    return true;
  }

  #loadPick(data: Attributes, pick: PickAttributes, value: number): boolean {
    return this.#load(data, pick.DREG, hostWord(value + (data.be32(pick.OFFSET) ?? 0)));
  }

  /** A pick that is then looked up in a map branches by what it finds there, however many slots hold the same. */
  async #choose(data: Attributes, pick: PickAttributes, rest: readonly Expression[]): Promise<number> {
    const { chooser, packet } = this.#walk;
    const modulus = numberIn(data, pick.MODULUS);
    if (modulus > MOST_SLOTS) return 0;
    const at = rest.findIndex(({ name }) => !MOVES_VALUES.has(name));
    const lookup = rest[at]?.name === 'lookup' ? rest[at].data : undefined;
    if (!lookup?.has(NFTA_LOOKUP.DREG)) return chooser.pick(modulus);
    const setName = required(lookup.string(NFTA_LOOKUP.SET), 'a set name');
    const set = await this.#set(setName);
    const keyFor = (value: number): Bits => {
      const trial = new RuleRun({ ...this.#walk, packet: { ...packet } }, this.#rule, this.#set, this.#registers);
      trial.#loadPick(data, pick, value);
      for (const each of rest.slice(0, at)) trial.#evaluate(each.name, each.data ?? NO_DATA);
      return trial.#registers.read(numberIn(lookup, NFTA_LOOKUP.SREG), set.keyBytes);
    };
    const last = keyFor(modulus - 1);
    if (!isKnown(last) || last.bytes.equals(keyFor(0).bytes)) return chooser.pick(modulus);
    const values = chooser.spread(modulus);
    const use = [this.#rule.table, this.#rule.chain, setName, rest.map(({ name }) => name)].join(' ');
    const draws = cached(DRAWS, set, () => new Map<string, Promise<Draw>>());
    const { hits, miss } = await cached(draws, [use, values.length, last.bytes.toString('hex')].join(' '), async () => {
      const draw: Draw = { hits: new Map() };
      for (const value of values) {
        const element = await set.find(keyFor(value).bytes);
        if (element) draw.hits.set(`${use} ${element.dataText}`, value);
        else draw.miss = value;
      }
      return draw;
    });
    return chooser.draw(hits, miss !== undefined) ?? miss ?? 0;
  }

  async #lookup(data: Attributes): Promise<Result> {
    const name = required(data.string(NFTA_LOOKUP.SET), 'a set name');
    const set = await this.#set(name);
    const key = this.#registers.read(numberIn(data, NFTA_LOOKUP.SREG), set.keyBytes);
    const target = data.be32(NFTA_LOOKUP.DREG);
    if (!isKnown(key)) {
      if (target === 0) return this.#opaque('target', data);
      if (target !== undefined) this.#registers.write(target, unknownBits(16));
      return undefined;
    }
    const element = await set.find(key.bytes);
    const isMember = element !== undefined || this.#added.has(`${name} ${key.bytes.toString('hex')}`);
    if (target === undefined) return isMember !== Boolean((data.be32(NFTA_LOOKUP.FLAGS) ?? 0) & INVERTED);
    if (!element) return false;
    return target === 0
      ? this.#verdict(element.data)
      : this.#load(data, NFTA_LOOKUP.DREG, known(required(element.data?.bytes(1), 'a map value')));
  }

  async #dynset(data: Attributes): Promise<Truth> {
    const name = required(data.string(NFTA_DYNSET.SET), 'a set name');
    const key = this.#registers.read(numberIn(data, NFTA_DYNSET.SREG_KEY), (await this.#set(name)).keyBytes);
    if (data.be32(NFTA_DYNSET.OP) !== NFT_DYNSET_OP_DELETE) this.#added.add(`${name} ${key.bytes.toString('hex')}`);
    return (data.nested(NFTA_DYNSET.EXPR)?.string(1) ?? 'counter') === 'counter' || undefined;
  }

  async #objectReference(data: Attributes): Promise<Truth> {
    const setName = data.string(NFTA_OBJREF.SET_NAME);
    if (setName === undefined)
      return NFT_OBJECTS_THAT_MATCH.includes(numberIn(data, NFTA_OBJREF.TYPE)) ? undefined : true;
    const set = await this.#set(setName);
    const key = this.#registers.read(numberIn(data, NFTA_OBJREF.SET_SREG), set.keyBytes);
    return isKnown(key) ? (await set.find(key.bytes)) !== undefined : undefined;
  }

  #verdict(data: Attributes | undefined): Result {
    const verdict = required(data?.nested(NFTA_DATA_VERDICT), 'a verdict');
    const code = numberIn(verdict, 1) | 0;
    if (code === NFT_VERDICT.ACCEPT) return ACCEPT;
    if (code === NFT_VERDICT.DROP) return { kind: 'drop', rule: this.#rule };
    if (code === NFT_VERDICT.RETURN) return { kind: 'return' };
    if (code === NFT_VERDICT.CONTINUE || code === NFT_VERDICT.BREAK) return code === NFT_VERDICT.CONTINUE;
    if (code !== NFT_VERDICT.JUMP && code !== NFT_VERDICT.GOTO) return this.#opaque('queue', verdict);
    return { kind: code === NFT_VERDICT.JUMP ? 'jump' : 'goto', chain: required(verdict.string(2), 'a chain name') };
  }

  #nat(data: Attributes): Result {
    const { family } = this.#walk.packet;
    if (![ADDRESS_FAMILY[family], NFPROTO_INET].includes(numberIn(data, NFTA_NAT.FAMILY))) return true;
    const register = data.be32(NFTA_NAT.ADDRESS);
    const address = register && readAddress(family, this.#registers.read(register, ADDRESS_BYTES[family]).bytes);
    const kind = numberIn(data, NFTA_NAT.TYPE) === 1 ? 'dnat' : 'snat';
    return { kind, rule: this.#rule, address: address || undefined, port: this.#port(data.be32(NFTA_NAT.PORT)) };
  }

  #port(register: number | undefined): number | undefined {
    return register ? this.#registers.read(register, 2).bytes.readUInt16BE() : undefined;
  }
}

export function hookNftChain(reader: NftablesReader, base: NftBaseChain): HookedChain {
  const { family, table, hook, priority, links, isNat } = base;
  const policy: RuleRef = { backend: 'nftables', family, table, chain: base.name };
  const set = (name: string): Promise<NftSet> => reader.set(base, name);
  const run: HookedChain['run'] = async (walk) => {
    const verdict = await followChains(base.name, async (chain, from) => {
      const rules = await reader.rules(base, chain);
      for (const [offset, { handle, expressions }] of rules.slice(from).entries()) {
        const position = from + offset + 1;
        const control = await new RuleRun(walk, { ...policy, chain, position, handle }, set).run(expressions);
        if (control) return { control, next: position };
      }
      return undefined;
    });
    return verdict ?? (base.dropsByDefault ? { kind: 'drop', rule: policy } : ACCEPT);
  };
  return { hook, priority, links, policy, isNat, run };
}
