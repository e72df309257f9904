import { NLA_F_NESTED, NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL } from '../netlink/framing.js';
import { forEachAttribute } from '../netlink/reader.js';
import type { MessageWriter } from '../netlink/writer.js';
import { decodeElement, type Element, ElementEncoder, formatElement, type Lifetime } from './elements.js';
import { ExpressionWriter } from './expressions.js';
import { fieldBytes, type Tuple } from './fields.js';
import { type ChainHook, formatRule, type Rule, type SetSpec, type Table } from './objects.js';
import {
  ELEM_LIST,
  HOOK,
  HOOKS,
  LIST_ELEM,
  MSG,
  NFT_CHAIN,
  NFT_COUNTER,
  OBJ,
  OBJECT_COUNTER,
  RULE,
  SET,
  SET_DESC,
  SET_FIELD,
  startMessage,
  TABLE,
} from './protocol.js';
import { shapeOf } from './set-shape.js';
import { encodeComment, encodeSetUserdata } from './userdata.js';

/** What a step does, and to which object. */
export interface Subject {
  /** Such as `delete chain x`. */
  readonly text: string;
  /** It takes a whole chain, set or counter away. */
  readonly isRemoval?: boolean;
  /** For a rule its chain's, and for an element its set's. */
  readonly name: string;
  /** Only when a single element is meant. */
  readonly key?: Tuple;
}

/** One message of a batch. */
export interface Step {
  /** `bytesFromEnd` places the kernel's complaint in the message. */
  describe(bytesFromEnd?: number): Subject;
  write(out: MessageWriter): void;
  /** A batch that must be cut is not cut before this step. */
  readonly continues?: boolean;
  /** Its size, if that is known and may be large. */
  readonly bytes?: number;
}

const ELEMENTS_SHOWN = 3;
const TABLE_F_OWNER = 0x2;
const CREATE_NEW = NLM_F_CREATE | NLM_F_EXCL;
/** Expired elements already miss. The kernel's default would wake a worker for each dynamic set every second. */
const COLLECT_EXPIRED_MS = 10_000;

/**
 * Changes to one table. Calls may come in any order: what is referred to is created first and removed last, rules of
 * base chains come after all others, and an element that is both deleted and added is replaced.
 */
export class Transaction {
  readonly table: Table;
  #creations: Step[] = [];
  readonly #deletedElements = new Map<string, ElementEncoder>();
  #addedElements = new Map<string, ElementEncoder>();
  #rules: Step[] = [];
  readonly #hookRules: Step[] = [];
  readonly #setRemovals: Step[] = [];
  readonly #lastRemovals: Step[] = [];
  readonly #hookedChains = new Set<string>();
  #lastChain = '';
  #size = 0;
  #splitOff = 0;

  constructor(table: Table) {
    this.table = table;
  }

  /** The number of objects that it adds or removes. */
  get size(): number {
    return this.#size;
  }

  /** The same, with what was split off. */
  get total(): number {
    return this.#size + this.#splitOff;
  }

  /** Must come first. The table may be absent. */
  deleteTable(): void {
    this.#add(this.#creations, 'find table', this.table.name, MSG.NEWTABLE, NLM_F_CREATE);
    this.#add(this.#creations, 'delete table', this.table.name, MSG.DELTABLE, 0);
  }

  /** Must come before the table's contents. An owned table goes away with the socket that made it. */
  addTable({ comment, isOwned = false }: { comment?: string; isOwned?: boolean } = {}): void {
    this.#add(this.#creations, 'add table', this.table.name, MSG.NEWTABLE, CREATE_NEW, (out) => {
      out.be32(TABLE.FLAGS, isOwned ? TABLE_F_OWNER : 0);
      if (comment !== undefined) out.bytes(TABLE.USERDATA, encodeComment(comment));
    });
  }

  addChain(name: string, hook?: ChainHook): void {
    if (hook) this.#hookedChains.add(name);
    this.#add(this.#creations, 'add chain', name, MSG.NEWCHAIN, CREATE_NEW, (out) => {
      out.string(NFT_CHAIN.NAME, name);
      if (!hook) return;
      out.nest(NFT_CHAIN.HOOK, () =>
        out.be32(HOOK.HOOKNUM, HOOKS.indexOf(hook.hook)).be32(HOOK.PRIORITY, hook.priority),
      );
      out.string(NFT_CHAIN.TYPE, hook.type);
    });
  }

  /** Comes before the chain's new rules. */
  flushChain(name: string): void {
    this.#lastChain = name;
    this.#add(this.#rulesOf(name), 'flush chain', name, MSG.DELRULE, 0, (out) => out.string(RULE.CHAIN, name));
  }

  deleteChain(name: string): void {
    this.flushChain(name);
    this.#add(this.#lastRemovals, 'delete chain', name, MSG.DELCHAIN, 0, (out) => out.string(NFT_CHAIN.NAME, name));
  }

  addRule(chain: string, rule: Rule, comment?: string): void {
    const continues = chain === this.#lastChain;
    this.#lastChain = chain;
    this.#size++;
    this.#rulesOf(chain).push({
      continues,
      describe: () => ({ text: `add rule ${chain} ${formatRule(rule)}`, name: chain }),
      write: (out) => {
        this.#start(out, MSG.NEWRULE, NLM_F_CREATE | NLM_F_APPEND).string(RULE.CHAIN, chain);
        const expressions = new ExpressionWriter(this.table.family, out);
        const nest = out.beginNest(RULE.EXPRESSIONS);
        for (const statement of rule) statement.encode(expressions);
        out.endNest(nest);
        if (comment !== undefined) out.bytes(RULE.USERDATA, encodeComment(comment));
      },
    });
  }

  addSet(set: SetSpec): void {
    const { size } = set;
    this.#add(this.#creations, 'add set', set.name, MSG.NEWSET, CREATE_NEW, (out) => {
      const { flags, keyType, keyBytes, valueType, valueBytes } = shapeOf(this.table.family, set);
      out.string(SET.NAME, set.name).be32(SET.ID, out.messageCount).be32(SET.FLAGS, flags);
      out.be32(SET.KEY_TYPE, keyType).be32(SET.KEY_LEN, keyBytes);
      if (valueType !== 0) out.be32(SET.DATA_TYPE, valueType).be32(SET.DATA_LEN, valueBytes);
      if (set.value === 'counter') out.be32(SET.OBJ_TYPE, OBJECT_COUNTER);
      if (size) out.nest(SET.DESC, () => out.be32(SET_DESC.SIZE, size));
      if (set.isRanged) {
        const field = (bytes: number) => out.nest(LIST_ELEM, () => out.be32(SET_FIELD.LEN, bytes));
        out.nest(SET.DESC, () =>
          out.nest(SET_DESC.CONCAT, () => set.key.map((type) => field(fieldBytes(this.table.family, type)))),
        );
      }
      // nft cannot read it back for a map.
      if (set.dynamic && !set.value) out.be32(SET.GC_INTERVAL, COLLECT_EXPIRED_MS);
      out.bytes(SET.USERDATA, encodeSetUserdata(set));
    });
  }

  deleteSet(name: string): void {
    this.#add(this.#setRemovals, 'delete set', name, MSG.DELSET, 0, (out) => out.string(SET.NAME, name));
  }

  /** Adding what is there already, with the same value, is no error. */
  addElement(set: SetSpec, key: Tuple, value?: Tuple, life?: Lifetime): void {
    this.#size++;
    this.#encoderIn(this.#addedElements, set).add(key, value, life);
  }

  deleteElement(set: SetSpec, key: Tuple): void {
    this.#size++;
    this.#encoderIn(this.#deletedElements, set).add(key);
  }

  addCounter(name: string, { packets, bytes } = { packets: 0, bytes: 0 }): void {
    this.#add(this.#creations, 'add counter', name, MSG.NEWOBJ, CREATE_NEW, (out) => {
      out.string(OBJ.NAME, name).be32(OBJ.TYPE, OBJECT_COUNTER);
      out.nest(OBJ.DATA, () => out.be64(NFT_COUNTER.PACKETS, packets).be64(NFT_COUNTER.BYTES, bytes));
    });
  }

  deleteCounter(name: string): void {
    this.#add(this.#lastRemovals, 'delete counter', name, MSG.DELOBJ, 0, (out) => {
      out.string(OBJ.NAME, name).be32(OBJ.TYPE, OBJECT_COUNTER);
    });
  }

  /** Moves all but the rules of base chains to a transaction of its own. Only for one that deletes nothing. */
  splitOff(): Transaction {
    const earlier = new Transaction(this.table);
    earlier.#creations = this.#creations.splice(0);
    earlier.#rules = this.#rules.splice(0);
    earlier.#addedElements = this.#addedElements;
    earlier.#size = this.#size - this.#hookRules.length;
    this.#splitOff += earlier.#size;
    this.#addedElements = new Map();
    this.#size = this.#hookRules.length;
    return earlier;
  }

  steps(): Step[] {
    return this.#creations.concat(
      // Before the elements, since the kernel walks a map for each new rule that uses it.
      this.#rules,
      this.#elementSteps('delete', this.#deletedElements),
      this.#elementSteps('add', this.#addedElements),
      this.#hookRules,
      this.#setRemovals,
      this.#lastRemovals,
    );
  }

  #rulesOf(chain: string): Step[] {
    return this.#hookedChains.has(chain) ? this.#hookRules : this.#rules;
  }

  /** In every kind of message, the table's name is the first attribute. */
  #start(out: MessageWriter, type: number, flags: number): MessageWriter {
    return startMessage(out, type, flags, this.table.isArp ? 'arp' : this.table.family).string(
      TABLE.NAME,
      this.table.name,
    );
  }

  #add(
    steps: Step[],
    action: string,
    name: string,
    type: number,
    flags: number,
    fill?: (out: MessageWriter) => void,
  ): void {
    this.#size++;
    const write = (out: MessageWriter): void => {
      this.#start(out, type, flags);
      fill?.(out);
    };
    const isRemoval = type === MSG.DELRULE || type === MSG.DELCHAIN || type === MSG.DELSET || type === MSG.DELOBJ;
    steps.push({ describe: () => ({ text: `${action} ${name}`, name, isRemoval }), write });
  }

  #encoderIn(encoders: Map<string, ElementEncoder>, set: SetSpec): ElementEncoder {
    let encoder = encoders.get(set.name);
    if (!encoder) {
      encoder = new ElementEncoder(this.table.family, set);
      encoders.set(set.name, encoder);
    }
    return encoder;
  }

  #elementSteps(verb: 'add' | 'delete', encoders: Map<string, ElementEncoder>): Step[] {
    const [type, flags] = verb === 'add' ? [MSG.NEWSETELEM, NLM_F_CREATE] : [MSG.DELSETELEM, 0];
    return [...encoders.values()].flatMap((encoder) =>
      encoder.runs().map((run) => ({
        bytes: run.length,
        describe: (bytesFromEnd?: number) => this.#describeRun(verb, encoder.set, run, bytesFromEnd),
        write: (out: MessageWriter) => {
          this.#start(out, type, flags).string(ELEM_LIST.SET, encoder.set.name);
          out.bytes(ELEM_LIST.ELEMENTS | NLA_F_NESTED, run);
        },
      })),
    );
  }

  /** The element at fault where the kernel points at one, otherwise the first few. */
  #describeRun(verb: string, set: SetSpec, run: Buffer, bytesFromEnd = Number.POSITIVE_INFINITY): Subject {
    const fault = run.length - bytesFromEnd;
    const elements: Element[] = [];
    forEachAttribute(run, 0, run.length, (_, start, end) => {
      if (end <= fault || elements.length > (fault < 0 ? ELEMENTS_SHOWN : 0)) return;
      elements.push(decodeElement(this.table.family, set, run, start, end));
    });
    const texts = elements.map((element, index) => (index < ELEMENTS_SHOWN ? formatElement(element) : '...'));
    const key = elements.length === 1 ? elements[0]?.key : undefined;
    return { text: `${verb} element ${set.name} { ${texts.join(', ')} }`, name: set.name, key };
  }
}
