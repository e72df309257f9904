// iptables-nft keeps its chains in nftables tables of the usual names, which netlink can read.
import type { Family } from '../../base/address.js';
import { errorCode } from '../../base/errors.js';
import { ADDRESS_FAMILY, type Message, NLM_F_DUMP } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import { netfilterSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import { BUILT_IN_CHAINS, type Inspector, outlineOf, type TableName } from './ruleset.js';

const NFTABLES = 10;
const MESSAGE = {
  getTable: 1,
  deleteTable: 2,
  getChain: 4,
  deleteChain: 5,
  getRule: 7,
  deleteRule: 8,
  getGeneration: 16,
} as const;
const BATCH = { begin: 16, end: 17, header: [0, 0, 0, NFTABLES] } as const;
const COMPAT = { get: 11 << 8, name: 1, revision: 2, isTarget: 3 } as const;
/** Tables, chains and rules all name the table in their first attribute. */
const TABLE = 1;
const CHAIN = { handle: 2, name: 3, policy: 5, uses: 6 } as const;
const RULE = { chain: 2, handle: 3, expressions: 4 } as const;
/** Each lies within the one before, but for the two last, which are both a verdict's. */
const EXPRESSION = { name: 1, data: 2, immediate: 2, verdict: 2, code: 1, chain: 2 } as const;
const GENERATION_ID = 1;
const NF_DROP = 0;
const NF_ACCEPT = 1;
const NLM_F_NONREC = 0x100;
const NO_SUBSYSTEM = ['EINVAL', 'EOPNOTSUPP', 'EPROTONOSUPPORT'];

/** Remembered, since each request for a missing subsystem makes the kernel run modprobe. */
let lacksNftables = false;

const attributesOf = ({ payload }: Message): Attributes => new Attributes(payload, 4);

/** It rises with every commit by anyone. Undefined on a kernel without nf_tables. */
export async function readGeneration(): Promise<number | undefined> {
  if (lacksNftables) return undefined;
  try {
    const request = new MessageWriter(32).message((NFTABLES << 8) | MESSAGE.getGeneration, 0, [0, 0, 0, 0]);
    const [reply] = await netfilterSocket().request('read the nftables generation', request);
    return reply && attributesOf(reply).be32(GENERATION_ID);
  } catch (error) {
    if (!NO_SUBSYSTEM.includes(errorCode(error) ?? '')) throw error;
    lacksNftables = true;
    return undefined;
  }
}

export class NftInspector implements Inspector {
  readonly #header: readonly number[];
  readonly #fingerprints = new Map<string, { generation: number; value: string | undefined }>();

  constructor(family: Family) {
    this.#header = [ADDRESS_FAMILY[family], 0, 0, 0];
  }

  async hasTable(table: TableName): Promise<boolean> {
    if ((await readGeneration()) === undefined) return false;
    return (await this.#get(`look for table ${table}`, this.#message('getTable', table))) !== undefined;
  }

  async hasChain(table: TableName, chain: string): Promise<boolean> {
    return (await this.hasTable(table)) && (await this.#getChain(table, chain)) !== undefined;
  }

  async dropsByPolicy(table: TableName, chain: string): Promise<boolean> {
    return (await this.#getChain(table, chain))?.be32(CHAIN.policy) === NF_DROP;
  }

  /**
   * By name: the chain's rules and the jumps to it, added up. A list that commits interrupt may lack chains, but one
   * that is read again until none does may never end.
   */
  async chainUses(table: TableName): Promise<Map<string, number>> {
    const uses = new Map<string, number>();
    if (!(await this.hasTable(table))) return uses;
    const request = this.#message('getChain', table, NLM_F_DUMP);
    for (const reply of await netfilterSocket().request(`list the chains of table ${table}`, request)) {
      const chain = attributesOf(reply);
      if (chain.string(TABLE) === table) uses.set(chain.string(CHAIN.name) ?? '', chain.be32(CHAIN.uses) ?? 0);
    }
    return uses;
  }

  /** The rules of a chain, whoever wrote them, as outlines. */
  outline(table: TableName, chain: string): Promise<string[]> {
    const request = this.#message('getRule', table, NLM_F_DUMP).string(RULE.chain, chain);
    return netfilterSocket().dump(`list chain ${chain}`, request, (message) => {
      const rule = attributesOf(message);
      const last = rule.list(RULE.expressions).at(-1);
      const data = last?.string(EXPRESSION.name) === 'immediate' ? last.nested(EXPRESSION.data) : undefined;
      const verdict = data?.nested(EXPRESSION.immediate)?.nested(EXPRESSION.verdict);
      const action = verdict?.be32(EXPRESSION.code) === NF_ACCEPT ? 'ACCEPT' : '?';
      return outlineOf(required(rule.be64(RULE.handle), 'a handle'), verdict?.string(EXPRESSION.chain) ?? action);
    });
  }

  deleteRule(table: TableName, chain: string, handle: number): Promise<void> {
    return this.#delete('deleteRule', table, (batch) => batch.string(RULE.chain, chain).be64(RULE.handle, handle));
  }

  async fingerprint(table: TableName, chains: readonly string[]): Promise<string | undefined> {
    const generation = await readGeneration();
    if (generation === undefined) return undefined;
    const key = `${table} ${chains}`;
    const known = this.#fingerprints.get(key);
    if (known?.generation === generation) return known.value;
    const handles: string[] = [];
    for (const name of chains) {
      const chain = await this.#getChain(table, name);
      if (!chain) continue;
      handles.push(`${chain.be64(CHAIN.handle)} ${chain.be32(CHAIN.policy)} ${await this.outline(table, name)}`);
    }
    const value = handles.length > 0 ? handles.join(' ') : undefined;
    this.#fingerprints.set(key, { generation, value });
    return value;
  }

  async hasExtension(name: string): Promise<boolean> {
    const request = new MessageWriter(128)
      .message(COMPAT.get, 0, this.#header)
      .string(COMPAT.name, name)
      .be32(COMPAT.revision, 0)
      .be32(COMPAT.isTarget, Number(name === name.toUpperCase()));
    const [failure] = (await netfilterSocket().exchange(`look for the extension ${name}`, request)).failures;
    // The second answer means that it exists, though not in revision 0.
    return failure === undefined || failure.code === 'EPROTONOSUPPORT';
  }

  async prune(table: TableName): Promise<void> {
    for (const name of BUILT_IN_CHAINS) {
      if ((await this.#getChain(table, name))?.be32(CHAIN.policy) !== NF_ACCEPT) continue;
      await this.#delete('deleteChain', table, (batch) => batch.string(CHAIN.name, name));
    }
    await this.#delete('deleteTable', table);
  }

  /** What is absent, or not empty, is left as it is. */
  async #delete(type: keyof typeof MESSAGE, table: TableName, name?: (batch: MessageWriter) => void): Promise<void> {
    const batch = new MessageWriter(256).message(BATCH.begin, 0, BATCH.header);
    this.#message(type, table, NLM_F_NONREC, batch);
    name?.(batch);
    batch.message(BATCH.end, 0, BATCH.header);
    await netfilterSocket().attempt(`delete from table ${table}`, batch, ['EBUSY', 'ENOENT']);
  }

  #getChain(table: TableName, name: string): Promise<Attributes | undefined> {
    return this.#get(`look for chain ${name}`, this.#message('getChain', table).string(CHAIN.name, name));
  }

  async #get(operation: string, request: MessageWriter): Promise<Attributes | undefined> {
    const { replies } = await netfilterSocket().attempt(operation, request, ['ENOENT']);
    return replies[0] && attributesOf(replies[0]);
  }

  #message(type: keyof typeof MESSAGE, table: TableName, flags = 0, writer = new MessageWriter(128)): MessageWriter {
    return writer.message((NFTABLES << 8) | MESSAGE[type], flags, this.#header).string(TABLE, table);
  }
}
