import { errorCode } from '../../base/errors.js';
import { Pacer } from '../../base/task.js';
import { type Message, NETLINK_NETFILTER, NLM_F_DUMP } from '../netlink/framing.js';
import { type Attributes, forEachAttribute, required } from '../netlink/reader.js';
import { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import { BatchError, noneWithoutNftables, StepBatch } from './batch.js';
import { decodeElement, type Element } from './elements.js';
import * as listing from './listing.js';
import type { SetSpec, Table } from './objects.js';
import {
  attributesOf,
  CATCH_ALL,
  ELEM,
  ELEM_FLAGS,
  ELEM_LIST,
  GEN,
  LIST_ELEM,
  MSG,
  NFT_DATA,
  RULE,
  startMessage,
  TABLE,
  type TableFamily,
} from './protocol.js';
import { Transaction } from './transaction.js';

/** Everything, the tables of one family, or one table. */
export interface TableScope {
  readonly family?: TableFamily;
  readonly name?: string;
  /** For rules: only those of this chain. */
  readonly chain?: string;
}

export interface CommitOptions {
  /** Gives up atomicity, and cuts the transaction into batches of about this size. */
  readonly batchBytes?: number;
  /** For work that is long although its message is short, such as deleting a table. */
  readonly inBackground?: boolean;
}

/** With the longest step after it, a batch of this size fits the send buffer that any process may have. */
const SMALL_BATCH_BYTES = 128 * 1024;

/** Reads and writes the nftables of the network namespace in which its socket was made. */
export class Nftables {
  readonly #socket: NetlinkSocket;

  constructor(socket = new NetlinkSocket(NETLINK_NETFILTER)) {
    this.#socket = socket;
  }

  /** Notifications of this client's commits carry it. */
  get portId(): number {
    return this.#socket.portId;
  }

  /**
   * Atomic, unless asked otherwise or the kernel will not take so large a batch, as in a user namespace.
   * Resolves to the number of batches. Throws `BatchError` when the kernel refuses one.
   */
  async commit(transaction: Transaction, options: CommitOptions = {}): Promise<number> {
    const steps = transaction.steps();
    let batchBytes = options.batchBytes ?? Number.POSITIVE_INFINITY;
    let batches = 0;
    for (let done = 0; done < steps.length; ) {
      const batch = await StepBatch.encode(steps, done, batchBytes);
      try {
        const { failures } = await this.#socket.exchange('commit', batch.writer, options);
        const [failure] = failures;
        if (failure) throw new BatchError(transaction.table, failure, batch.describeFailure(failure), done === 0);
        done += batch.length;
        batches++;
      } catch (error) {
        if (errorCode(error) !== 'EMSGSIZE' || batchBytes <= SMALL_BATCH_BYTES) throw error;
        batchBytes = SMALL_BATCH_BYTES;
      }
    }
    return batches;
  }

  /** Has the kernel check a transaction and load the modules that it needs, and then take it back. */
  async rehearse(transaction: Transaction): Promise<void> {
    const batch = await StepBatch.encode(transaction.steps(), 0, Number.POSITIVE_INFINITY, 'abort');
    const [failure] = (await this.#socket.exchange('try out nftables', batch.writer, { inBackground: true })).failures;
    if (failure) throw new BatchError(transaction.table, failure, batch.describeFailure(failure), true);
  }

  /** Rises by one with each commit of any program. */
  async generation(): Promise<number> {
    const request = startMessage(new MessageWriter(32), MSG.GETGEN, 0);
    const [reply] = await this.#socket.request('read the nftables generation', request);
    return required(reply && attributesOf(reply).be32(GEN.ID), 'the generation');
  }

  tables(scope: TableScope = {}): Promise<listing.ListedTable[]> {
    return this.#list('tables', MSG.GETTABLE, scope, listing.decodeTable);
  }

  chains(scope: TableScope = {}): Promise<listing.ListedChain[]> {
    return this.#list('chains', MSG.GETCHAIN, scope, listing.decodeChain);
  }

  /** In the order in which they run. */
  rules(scope: TableScope = {}): Promise<listing.ListedRule[]> {
    return this.#list('rules', MSG.GETRULE, scope, listing.decodeRule);
  }

  /** Throws ENOENT when the scope names an absent table. */
  sets(scope: TableScope = {}): Promise<listing.ListedSet[]> {
    return this.#list('sets', MSG.GETSET, scope, listing.decodeSet);
  }

  counters(scope: TableScope = {}): Promise<listing.ListedCounter[]> {
    return this.#list('counters', MSG.GETOBJ, scope, listing.decodeCounter);
  }

  /** While the kernel resizes a set, it may list an element twice or not at all. */
  async forEachElement(table: Table, set: SetSpec, visit: (element: Element) => void): Promise<void> {
    const request = dumpRequest(MSG.GETSETELEM, table).string(ELEM_LIST.SET, set.name);
    await this.#dumpOnce(`list the nftables set ${set.name}`, request, (message) => {
      const list = attributesOf(message).bytes(ELEM_LIST.ELEMENTS);
      if (!list) return;
      forEachAttribute(list, 0, list.length, (_, start, end) =>
        visit(decodeElement(table.family, set, list, start, end)),
      );
    });
  }

  close(): Promise<void> {
    return this.#socket.close();
  }

  /** These three take any program's set, and leave its attributes undecoded. */
  async rawSet(table: TableScope, name: string): Promise<Attributes> {
    const [reply] = await this.#socket.request(`read the nftables set ${name}`, setRequest(MSG.GETSET, 0, table, name));
    return attributesOf(required(reply, 'a set'));
  }

  async rawElements(table: TableScope, set: string): Promise<Attributes[]> {
    const request = setRequest(MSG.GETSETELEM, NLM_F_DUMP, table, set);
    const messages = await this.#socket.request(`list the nftables set ${set}`, request);
    return messages.flatMap((message) => attributesOf(message).list(ELEM_LIST.ELEMENTS));
  }

  /** Without a key, the catch-all element. */
  async rawElement(table: TableScope, set: string, key?: Buffer): Promise<Attributes | undefined> {
    const request = setRequest(MSG.GETSETELEM, 0, table, set);
    const select = () =>
      key ? request.nest(ELEM.KEY, () => request.bytes(NFT_DATA.VALUE, key)) : request.be32(ELEM_FLAGS, CATCH_ALL);
    request.nest(ELEM_LIST.ELEMENTS, () => request.nest(LIST_ELEM, select));
    // Kernels before 5.13 know no catch-all elements.
    const absent = key ? ['ENOENT'] : ['ENOENT', 'EINVAL', 'EOPNOTSUPP'];
    const [reply] = (await this.#socket.attempt('look up an nftables set element', request, absent)).replies;
    return reply && attributesOf(reply).list(ELEM_LIST.ELEMENTS)[0];
  }

  async #list<T extends listing.Listed>(what: string, type: number, scope: TableScope, decode: listing.Decoder<T>) {
    const operation = `list nftables ${what}`;
    const inScope = (message: Message): T | undefined => {
      const item = decode(message);
      return scope.name === undefined || item?.table === scope.name ? item : undefined;
    };
    const walksOneTable = scope.name !== undefined && (type === MSG.GETRULE || type === MSG.GETSET);
    if (!walksOneTable) return this.#socket.dump(operation, dumpRequest(type, scope), inScope);
    const items: T[] = [];
    await this.#dumpOnce(operation, dumpRequest(type, scope), (message) => {
      const item = inScope(message);
      if (item) items.push(item);
    });
    return items;
  }

  /**
   * The kernel calls a dump interrupted after a commit to any table. One that walks a single table is none the worse
   * for commits to others, and beside a busy program a long one would never get through.
   */
  async #dumpOnce(operation: string, request: MessageWriter, visit: (message: Message) => void): Promise<void> {
    const messages = await this.#socket.request(operation, request);
    const pacer = new Pacer();
    for (const message of messages) {
      visit(message);
      if (pacer.due()) await pacer.pause();
    }
  }
}

function setRequest(type: number, flags: number, { family, name = '' }: TableScope, set: string): MessageWriter {
  return startMessage(new MessageWriter(256), type, flags, family).string(TABLE.NAME, name).string(ELEM_LIST.SET, set);
}

function dumpRequest(type: number, { family, name, chain, isArp }: TableScope & Pick<Table, 'isArp'>): MessageWriter {
  const request = startMessage(new MessageWriter(128), type, NLM_F_DUMP, isArp ? 'arp' : family);
  if (name !== undefined) request.string(TABLE.NAME, name);
  return chain === undefined ? request : request.string(RULE.CHAIN, chain);
}

/** Opens a client for the length of some work. */
export async function withNftables<T>(work: (nftables: Nftables) => Promise<T>): Promise<T> {
  const nftables = new Nftables();
  try {
    return await work(nftables);
  } finally {
    await nftables.close();
  }
}

export function removalOf(table: Table): Transaction {
  const transaction = new Transaction(table);
  transaction.deleteTable();
  return transaction;
}

/** Resolves to whether the table was there. */
export async function removeTable(table: Table): Promise<boolean> {
  const found = await withNftables((nftables) => nftables.tables(table)).catch(noneWithoutNftables);
  if (found.length === 0) return false;
  await withNftables((nftables) => nftables.commit(removalOf(table), { inBackground: true }));
  return true;
}
