// iptables-nft keeps its chains in nftables tables of the usual names, which netlink can read.
import type { Family } from '../../base/address.js';
import { ADDRESS_FAMILY, NLM_F_DUMP } from '../netlink/framing.js';
import { type Attributes, required } from '../netlink/reader.js';
import { netfilterSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import { beginBatch, endBatch, isKernelWithoutNftables } from '../nftables/batch.js';
import { Nftables } from '../nftables/client.js';
import {
  attributesOf,
  EXPR,
  MSG,
  NFT_CHAIN,
  NFT_DATA,
  RULE,
  startMessage,
  TABLE,
  VERDICT,
  VERDICT_CODES,
} from '../nftables/protocol.js';
import { BUILT_IN_CHAINS, type Inspector, outlineOf, type TableName } from './ruleset.js';

const COMPAT = { get: 11 << 8, name: 1, revision: 2, isTarget: 3 } as const;
const NFTA_IMMEDIATE_DATA = 2;
const NLM_F_NONREC = 0x100;

/** Remembered, since each request for a missing subsystem makes the kernel run modprobe. */
let lacksNftables = false;

/** It rises with every commit by anyone. Undefined on a kernel without nf_tables. */
export async function readGeneration(): Promise<number | undefined> {
  if (lacksNftables) return undefined;
  try {
    return await new Nftables(netfilterSocket()).generation();
  } catch (error) {
    if (!isKernelWithoutNftables(error)) throw error;
    lacksNftables = true;
    return undefined;
  }
}

export class NftInspector implements Inspector {
  readonly #family: Family;
  readonly #fingerprints = new Map<string, { generation: number; value: string | undefined }>();

  constructor(family: Family) {
    this.#family = family;
  }

  async hasTable(table: TableName): Promise<boolean> {
    if ((await readGeneration()) === undefined) return false;
    return (await this.#get(`look for table ${table}`, this.#message(MSG.GETTABLE, table))) !== undefined;
  }

  async hasChain(table: TableName, chain: string): Promise<boolean> {
    return (await this.hasTable(table)) && (await this.#getChain(table, chain)) !== undefined;
  }

  async dropsByPolicy(table: TableName, chain: string): Promise<boolean> {
    return (await this.#getChain(table, chain))?.be32(NFT_CHAIN.POLICY) === VERDICT_CODES.drop;
  }

  /**
   * By name: the chain's rules and the jumps to it, added up. A list that commits interrupt may lack chains, but one
   * that is read again until none does may never end.
   */
  async chainUses(table: TableName): Promise<Map<string, number>> {
    const uses = new Map<string, number>();
    if (!(await this.hasTable(table))) return uses;
    const request = this.#message(MSG.GETCHAIN, table, NLM_F_DUMP);
    for (const reply of await netfilterSocket().request(`list the chains of table ${table}`, request)) {
      const chain = attributesOf(reply);
      if (chain.string(NFT_CHAIN.TABLE) === table)
        uses.set(chain.string(NFT_CHAIN.NAME) ?? '', chain.be32(NFT_CHAIN.USE) ?? 0);
    }
    return uses;
  }

  /** The rules of a chain, whoever wrote them, as outlines. */
  outline(table: TableName, chain: string): Promise<string[]> {
    const request = this.#message(MSG.GETRULE, table, NLM_F_DUMP).string(RULE.CHAIN, chain);
    return netfilterSocket().dump(`list chain ${chain}`, request, (message) => {
      const rule = attributesOf(message);
      const last = rule.list(RULE.EXPRESSIONS).at(-1);
      const data = last?.string(EXPR.NAME) === 'immediate' ? last.nested(EXPR.DATA) : undefined;
      const verdict = data?.nested(NFTA_IMMEDIATE_DATA)?.nested(NFT_DATA.VERDICT);
      const action = verdict?.be32(VERDICT.CODE) === VERDICT_CODES.accept ? 'ACCEPT' : '?';
      return outlineOf(required(rule.be64(RULE.HANDLE), 'a handle'), verdict?.string(VERDICT.CHAIN) ?? action);
    });
  }

  deleteRule(table: TableName, chain: string, handle: number): Promise<void> {
    return this.#delete(MSG.DELRULE, table, (batch) => batch.string(RULE.CHAIN, chain).be64(RULE.HANDLE, handle));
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
      handles.push(
        `${chain.be64(NFT_CHAIN.HANDLE)} ${chain.be32(NFT_CHAIN.POLICY)} ${await this.outline(table, name)}`,
      );
    }
    const value = handles.length > 0 ? handles.join(' ') : undefined;
    this.#fingerprints.set(key, { generation, value });
    return value;
  }

  async hasExtension(name: string): Promise<boolean> {
    const request = new MessageWriter(128)
      .message(COMPAT.get, 0, [ADDRESS_FAMILY[this.#family], 0, 0, 0])
      .string(COMPAT.name, name)
      .be32(COMPAT.revision, 0)
      .be32(COMPAT.isTarget, Number(name === name.toUpperCase()));
    const [failure] = (await netfilterSocket().exchange(`look for the extension ${name}`, request)).failures;
    // The second answer means that it exists, though not in revision 0.
    return failure === undefined || failure.code === 'EPROTONOSUPPORT';
  }

  async prune(table: TableName): Promise<void> {
    for (const name of BUILT_IN_CHAINS) {
      if ((await this.#getChain(table, name))?.be32(NFT_CHAIN.POLICY) !== VERDICT_CODES.accept) continue;
      await this.#delete(MSG.DELCHAIN, table, (batch) => batch.string(NFT_CHAIN.NAME, name));
    }
    await this.#delete(MSG.DELTABLE, table);
  }

  /** What is absent, or not empty, is left as it is. */
  async #delete(type: number, table: TableName, name?: (batch: MessageWriter) => void): Promise<void> {
    const batch = beginBatch(new MessageWriter(256));
    this.#message(type, table, NLM_F_NONREC, batch);
    name?.(batch);
    endBatch(batch);
    await netfilterSocket().attempt(`delete from table ${table}`, batch, ['EBUSY', 'ENOENT']);
  }

  #getChain(table: TableName, name: string): Promise<Attributes | undefined> {
    return this.#get(`look for chain ${name}`, this.#message(MSG.GETCHAIN, table).string(NFT_CHAIN.NAME, name));
  }

  async #get(operation: string, request: MessageWriter): Promise<Attributes | undefined> {
    const { replies } = await netfilterSocket().attempt(operation, request, ['ENOENT']);
    return replies[0] && attributesOf(replies[0]);
  }

  /** Tables, chains and rules all name the table in their first attribute. */
  #message(type: number, table: TableName, flags = 0, writer = new MessageWriter(128)): MessageWriter {
    return startMessage(writer, type, flags, this.#family).string(TABLE.NAME, table);
  }
}
