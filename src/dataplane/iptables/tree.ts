// Dispatch on a packet's destination through a shallow tree of chains: by address, and within one address by port.
// The shape depends only on the entries, never on their history, so a restart arrives at the chains that are there.
import { ADDRESS_BYTES, addressAt, type Family, numberOf, PROTOCOLS, type Protocol } from '../../base/address.js';
import type { Edits } from '../../kernel/iptables/ruleset.js';
import { host, ports, range, rule } from '../../kernel/iptables/ruleset.js';
import { isRange, type Span } from '../../model/port-ranges.js';
import { hashedName } from './names.js';

/** A packet meets at most eight jumps on each level, and 10,000 Services take about 600 chains. */
const DIGIT_BITS = 3;
const LEAF_ENTRIES = 48;
/** nf_tables allows 16 nested chains, and some come before and after the tree. */
const MAX_DEPTH = 9;
/** A port key is the protocol's index above the port, at the start of a digit. */
const PROTOCOL_SHIFT = 18;
/** From here on come ranges, and last the entry without a port. No chain below takes those, so single ports go first. */
const RANGES = PROTOCOLS.length << PROTOCOL_SHIFT;
const ANY_PORT = 2 * RANGES;

export interface Entry {
  readonly address: bigint;
  readonly portKey: number;
  /** Each rule must match the whole destination itself. Made on demand, since the text of all rules is large. */
  rules(): readonly string[];
}

/** Without a port, the entry comes after all others of its address. */
export function entryFor(address: string, rules: Entry['rules'], port?: Span & { protocol: Protocol }): Entry {
  return {
    address: numberOf(address),
    portKey: port
      ? (isRange(port) ? RANGES : 0) + (PROTOCOLS.indexOf(port.protocol) << PROTOCOL_SHIFT) + port.port
      : ANY_PORT,
    rules,
  };
}

interface Split {
  /** Undefined for an entry that stays in the chain itself. */
  digitOf(entry: Entry): number | undefined;
  /** Matches all that share this entry's digit. */
  matchFor(entry: Entry): string;
  /** Tells this chain's children from others with the same match. */
  readonly scope: string;
}

export class Tree {
  readonly #root: string;
  readonly #family: Family;
  readonly #otherwise: readonly string[];
  readonly #entries = new Set<Entry>();
  #changed: Entry[] = [];
  #nodes = new Map<string, { readonly depth: number; readonly children: readonly string[] }>();

  /** `otherwise` ends every chain. Only for entries without a port, where no packet comes back from a chain below. */
  constructor(root: string, family: Family, otherwise: readonly string[] = []) {
    this.#otherwise = otherwise;
    this.#root = root;
    this.#family = family;
  }

  add(entry: Entry): void {
    this.#entries.add(entry);
    this.#changed.push(entry);
  }

  delete(entry: Entry): void {
    this.#entries.delete(entry);
    this.#changed.push(entry);
  }

  /** Adds the chains on the way to each changed entry, and those that are no longer needed. Yields after each chain. */
  *flush(edits: Edits): Generator<void> {
    if (this.#changed.length === 0 && this.#nodes.size > 0) return;
    yield* this.#layOut(this.#root, 0, [...this.#entries], this.#changed, edits);
    this.#changed = [];
    const reachable = new Set([this.#root]);
    for (const name of reachable) {
      for (const child of this.#nodes.get(name)?.children ?? []) reachable.add(child);
    }
    for (const name of this.#nodes.keys()) {
      if (reachable.has(name)) continue;
      this.#nodes.delete(name);
      edits.deleted.add(name);
    }
  }

  *#layOut(name: string, depth: number, entries: Entry[], changed: readonly Entry[], edits: Edits): Generator<void> {
    const split = entries.length > LEAF_ENTRIES && depth < MAX_DEPTH ? this.#splitFor(entries) : undefined;
    const staying: Entry[] = [];
    const groups: Entry[][] = Array.from({ length: 1 << DIGIT_BITS }, () => []);
    for (const entry of entries) (groups[split?.digitOf(entry) ?? -1] ?? staying).push(entry);
    const rules: string[] = [];
    const children: string[] = [];
    for (const [digit, group] of groups.entries()) {
      if (!split || !group[0]) continue;
      const match = split.matchFor(group[0]);
      const child = hashedName(`${this.#root}-`, split.scope + match);
      const changedBelow = changed.filter((entry) => split.digitOf(entry) === digit);
      if (changedBelow.length > 0 || this.#nodes.get(child)?.depth !== depth + 1) {
        yield* this.#layOut(child, depth + 1, group, changedBelow, edits);
      }
      children.push(child);
      rules.push(rule(match, `${staying.length > 0 ? '-j' : '-g'} ${child}`));
    }
    staying.sort((one, other) => Number(one.address - other.address) || one.portKey - other.portKey);
    for (const entry of staying) rules.push(...entry.rules());
    this.#nodes.set(name, { depth, children });
    edits.written.set(name, rules.concat(this.#otherwise));
    yield;
  }

  /** On the highest digit in which the entries differ. */
  #splitFor(entries: readonly Entry[]): Split {
    const address = entries[0]?.address ?? 0n;
    const differing = entries.reduce((found, entry) => found | (entry.address ^ address), 0n);
    if (differing !== 0n) return addressSplit(this.#family, shiftOfHighestDigit(differing));
    const keys = entries.map(({ portKey }) => portKey).filter((key) => key < RANGES);
    return portSplit(address, shiftOfHighestDigit(keys.reduce((found, key) => found | (key ^ (keys[0] ?? 0)), 0)));
  }
}

/** A tree with one rule for each address that some Service names. */
export class AddressTree {
  readonly tree: Tree;
  readonly #ruleFor: (range: string) => string;
  readonly #uses = new Map<string, { readonly entry: Entry; count: number }>();

  constructor(tree: Tree, ruleFor: (range: string) => string) {
    this.tree = tree;
    this.#ruleFor = ruleFor;
  }

  count(address: string, step: 1 | -1): void {
    const use = this.#uses.get(address) ?? { entry: entryFor(address, () => [this.#ruleFor(host(address))]), count: 0 };
    if (use.count === 0) {
      this.#uses.set(address, use);
      this.tree.add(use.entry);
    }
    use.count += step;
    if (use.count > 0) return;
    this.#uses.delete(address);
    this.tree.delete(use.entry);
  }
}

function shiftOfHighestDigit(value: bigint | number): number {
  return (value.toString(1 << DIGIT_BITS).length - 1) * DIGIT_BITS;
}

function addressSplit(family: Family, shift: number): Split {
  const bytes = ADDRESS_BYTES[family];
  const bigShift = BigInt(shift);
  return {
    scope: '',
    digitOf: ({ address }) => Number(BigInt.asUintN(DIGIT_BITS, address >> bigShift)),
    matchFor: ({ address }) => range('-d', addressAt(family, (address >> bigShift) << bigShift), bytes * 8 - shift),
  };
}

function portSplit(address: bigint, shift: number): Split {
  return {
    scope: `${address} `,
    digitOf: ({ portKey }) => (portKey >= RANGES ? undefined : (portKey >> shift) % (1 << DIGIT_BITS)),
    matchFor: ({ portKey }) => {
      const protocol = PROTOCOLS[portKey >> PROTOCOL_SHIFT] ?? 'TCP';
      const first = ((portKey & 0xffff) >> shift) << shift;
      return shift === PROTOCOL_SHIFT
        ? `-p ${protocol.toLowerCase()}`
        : ports(protocol, first, first + (1 << shift) - 1);
    },
  };
}
