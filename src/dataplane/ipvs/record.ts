// IPVS cannot label a virtual server. An nftables set lists ours, from before each is made until after it is gone.
import type { Family } from '../../base/address.js';
import { type ServerAddress, serverName } from '../../kernel/ipvs/objects.js';
import { MODE_TABLES } from '../../kernel/names.js';
import { noneWithoutNftables } from '../../kernel/nftables/batch.js';
import { withNftables } from '../../kernel/nftables/client.js';
import type { Tuple } from '../../kernel/nftables/fields.js';
import type { ChainSpec, SetSpec, Table } from '../../kernel/nftables/objects.js';
import type { TableKeeper } from '../../kernel/nftables/table/keeper.js';
import { readUnmanagedSet } from '../../kernel/nftables/table/read.js';
import { Transaction } from '../../kernel/nftables/transaction.js';
import { frontendSet } from '../nft-rules/frontend.js';

export const SERVER_RECORD = frontendSet('virtual-servers');

export function ownTable(family: Family): Table {
  return { family, name: MODE_TABLES.ipvs };
}

/** For what no dataplane looks after. `sets` gives the keys of each. */
export async function replaceTable(
  table: Table,
  sets: ReadonlyMap<SetSpec, readonly Tuple[]>,
  chains: readonly ChainSpec[],
): Promise<void> {
  const transaction = new Transaction(table);
  transaction.deleteTable();
  transaction.addTable();
  for (const [set, keys] of sets) {
    transaction.addSet(set);
    for (const key of keys) transaction.addElement(set, key);
  }
  for (const { name, hook, rules } of chains) {
    transaction.addChain(name, hook);
    for (const rule of rules) transaction.addRule(name, rule);
  }
  await withNftables((nftables) => nftables.commit(transaction, { inBackground: true }));
}

export async function readRecord(family: Family): Promise<ServerAddress[]> {
  const reading = withNftables((nftables) => readUnmanagedSet(nftables, ownTable(family), SERVER_RECORD));
  return (await reading.catch(noneWithoutNftables)).map(({ key: [address, protocol, port] }) => ({
    address: String(address),
    protocol: Number(protocol),
    port: Number(port),
  }));
}

export class ServerRecord {
  readonly #keeper: TableKeeper;
  #listed = new Map<string, ServerAddress>();

  constructor(keeper: TableKeeper) {
    this.#keeper = keeper;
  }

  async reload(): Promise<ServerAddress[]> {
    const servers = await readRecord(this.#keeper.table.family);
    this.#listed = new Map(servers.map((server) => [serverName(server), server]));
    return servers;
  }

  /** The keeper hears of changes to the set, but leaves it out when it has missed some and reads the table. */
  async findDrift(): Promise<string | undefined> {
    const held = new Set((await readRecord(this.#keeper.table.family)).map(serverName));
    const lost = [...this.#listed.keys()].find((name) => !held.has(name));
    return lost && `the nftables set ${SERVER_RECORD.name} lost ${lost}`;
  }

  /** This and `remove` resolve to the number of elements that they wrote. */
  async add(servers: readonly ServerAddress[]): Promise<number> {
    const absent = servers.filter((server) => !this.#listed.has(serverName(server)));
    await this.#commit('addElement', absent);
    for (const server of absent) this.#listed.set(serverName(server), server);
    return absent.length;
  }

  async remove(servers: readonly ServerAddress[]): Promise<number> {
    const present = servers.filter((server) => this.#listed.has(serverName(server)));
    await this.#commit('deleteElement', present);
    for (const server of present) this.#listed.delete(serverName(server));
    return present.length;
  }

  async #commit(change: 'addElement' | 'deleteElement', servers: readonly ServerAddress[]): Promise<void> {
    if (servers.length === 0) return;
    const transaction = new Transaction(this.#keeper.table);
    for (const server of servers) transaction[change](SERVER_RECORD, keyOf(server));
    await this.#keeper.commit(transaction);
  }
}

export function keyOf({ address, protocol, port }: ServerAddress): Tuple {
  return [address, protocol, port];
}
