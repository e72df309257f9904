// Has the kernel answer ARP and NDP for addresses that it does not hold, and stop by itself when a lease runs out.
//
// An address needs a proxy entry on its link and, for IPv4's sake, a route over another link. That one leads nowhere,
// so it also swallows whatever no Service rule takes. A table drops the questions once its one lease has expired.
import { FAMILIES, type Family } from '../base/address.js';
import { singleAddressCidr } from '../base/cidr.js';
import { errorCode } from '../base/errors.js';
import { ANNOUNCER } from './names.js';
import { ADDRESS_FAMILY, NETLINK_ROUTE, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REPLACE } from './netlink/framing.js';
import { Attributes } from './netlink/reader.js';
import { type NetlinkSocket, withSocket } from './netlink/socket.js';
import { MessageWriter } from './netlink/writer.js';
import { Nftables } from './nftables/client.js';
import { PRIORITY, type Rule, type SetSpec, type Table } from './nftables/objects.js';
import {
  NETWORK_HEADER,
  networkOf,
  payload,
  type Selector,
  sourceAddress,
  TRANSPORT_HEADER,
  transportProtocol,
} from './nftables/selectors.js';
import { drop, equals, jump, notInSet } from './nftables/statements.js';
import { Transaction } from './nftables/transaction.js';
import { addLink, deleteLink, listLinks } from './routes/links.js';
import { deleteRoute, EVERYWHERE, listRoutes, replaceRoute } from './routes/routes.js';

/** Where an address is answered for, and the node's own address there. */
export interface Placement {
  readonly linkIndex: number;
  readonly source: string;
}

const [RTM_NEWLINK, RTM_NEWNEIGH, RTM_DELNEIGH, RTM_GETNEIGH, RTM_SETNEIGHTBL] = [16, 28, 29, 30, 67];
const [NDA_DST, NTF_PROXY, NUD_PERMANENT] = [1, 0x08, 0x80];
const [NDTA_NAME, NDTA_PARMS, NDTPA_IFINDEX, NDTPA_PROXY_DELAY] = [1, 6, 1, 13];
const IFF_UP_NOARP = 0x81;
const MAIN_TABLE = 254;

const ANNOUNCED: SetSpec = { name: 'announced', key: ['address'] };
const LEASE: SetSpec = { name: 'lease', key: ['address'], dynamic: true };

/** The first is true of a question once the lease has run out. Both are in words that every nft can load again. */
function questionsOf(family: Family): { isLate: Rule; asked: Selector } {
  if (family === 'IPv4') {
    const asked = payload('arp daddr ip', 'address', NETWORK_HEADER, 24);
    const isRequest = equals(payload('arp operation', 'port', NETWORK_HEADER, 6), 1);
    return { asked, isLate: [isRequest, notInSet([networkOf(asked, 0)], LEASE)] };
  }
  const type = payload('icmpv6 type', 'protocol', TRANSPORT_HEADER, 0);
  const isSolicitation = [equals(transportProtocol, 58), equals(type, 135)];
  const asked = payload('icmpv6 taddr', 'address', TRANSPORT_HEADER, 8);
  return { asked, isLate: [...isSolicitation, notInSet([networkOf(sourceAddress, 0)], LEASE)] };
}

export class ProxyNeighbours {
  readonly #family: Family;
  readonly #table: Table;
  readonly #nftables = new Nftables();
  /** What the table lists. Undefined when it may hold anything. */
  #listed?: ReadonlySet<string>;

  constructor(family: Family) {
    this.#family = family;
    this.#table = { family, name: ANNOUNCER.table, isArp: family === 'IPv4' };
  }

  /** The addresses that the kernel answers for, and for how long it will. */
  async read(): Promise<{ addresses: Set<string>; leftMs: number }> {
    const found = { addresses: new Set<string>(), leftMs: 0 };
    try {
      await this.#nftables.forEachElement(this.#table, LEASE, ({ life }) => {
        found.leftMs = life?.leftMs ?? 0;
      });
      await this.#nftables.forEachElement(this.#table, ANNOUNCED, ({ key }) => found.addresses.add(String(key[0])));
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') throw error;
    }
    return found;
  }

  /** Answers for just these from now on. It also repairs, as when a link that went down has lost its entries. */
  async answerFor(wanted: ReadonlyMap<string, Placement>, leaseMs: number): Promise<void> {
    const before = this.#listed ?? (await this.read()).addresses;
    await withSocket(NETLINK_ROUTE, async (socket) => {
      const sink = await findSink(socket, wanted.size > 0);
      const routes = await listRoutes(socket, this.#family, ({ nextHops }) => nextHops[0]?.linkIndex === sink);
      const routed = new Set(
        routes.filter(({ table }) => table === MAIN_TABLE).map(({ destination }) => destination.address),
      );
      const entries = (await this.#listEntries(socket)).filter(
        ({ address }) => before.has(address) || routed.has(address),
      );
      const isRight = ({ address, linkIndex }: Entry): boolean => wanted.get(address)?.linkIndex === linkIndex;
      const routeTo = (address: string) =>
        ({
          type: 'unicast',
          table: MAIN_TABLE,
          destination: singleAddressCidr(address),
          linkIndex: sink ?? 0,
        }) as const;

      // No entry may exist without its lease, so the table changes between the removals and the additions.
      await this.#writeEntries(
        socket,
        RTM_DELNEIGH,
        entries.filter((entry) => !isRight(entry)),
      );
      for (const address of before)
        if (routed.has(address) && !wanted.has(address)) await deleteRoute(socket, routeTo(address));
      await this.#writeTable(new Set(wanted.keys()), leaseMs);
      const present = new Set(entries.filter(isRight).map(({ address }) => address));
      const absent = [...wanted].flatMap(([address, { linkIndex }]) =>
        present.has(address) ? [] : { address, linkIndex },
      );
      for (const linkIndex of new Set(absent.map((entry) => entry.linkIndex)))
        await this.#answerAtOnce(socket, linkIndex);
      await this.#writeEntries(socket, RTM_NEWNEIGH, absent);
      for (const [address, { source }] of wanted) {
        if (!routed.has(address)) await replaceRoute(socket, { ...routeTo(address), preferredSource: source });
      }
    });
  }

  close(): Promise<void> {
    return this.#nftables.close();
  }

  async #writeTable(addresses: ReadonlySet<string>, leaseMs: number): Promise<void> {
    const before = this.#listed;
    if (before?.size === 0 && addresses.size === 0) return;
    const isNew = before === undefined || before.size === 0 || addresses.size === 0;
    const transaction = new Transaction(this.#table);
    const key = [EVERYWHERE[this.#family].address];
    const { isLate, asked } = questionsOf(this.#family);
    this.#listed = undefined;
    if (isNew) transaction.deleteTable();
    else transaction.deleteElement(LEASE, key);
    if (isNew && addresses.size > 0) {
      transaction.addTable();
      for (const set of [ANNOUNCED, LEASE]) transaction.addSet(set);
      // The first hook of the arp family is its input, and has the number of the others' prerouting.
      transaction.addChain('questions', { type: 'filter', hook: 'prerouting', priority: PRIORITY.filter });
      transaction.addChain('expired');
      transaction.addRule('questions', [...isLate, jump('expired')]);
    }
    const kept = isNew ? new Set<string>() : before;
    const [gone, added] = [
      [...kept].filter((each) => !addresses.has(each)),
      [...addresses].filter((each) => !kept.has(each)),
    ];
    for (const address of gone) transaction.deleteElement(ANNOUNCED, [address]);
    for (const address of added) transaction.addElement(ANNOUNCED, [address]);
    if (gone.length > 0) transaction.flushChain('expired');
    // Older nft cannot load a rule that looks NDP's target up in a set.
    for (const address of gone.length > 0 ? addresses : added)
      transaction.addRule('expired', [equals(asked, address), drop]);
    if (addresses.size > 0) transaction.addElement(LEASE, key, undefined, { totalMs: leaseMs, leftMs: leaseMs });
    await this.#nftables.commit(transaction);
    this.#listed = addresses;
  }

  #entryHeader(linkIndex = 0): Buffer {
    const bytes = Buffer.alloc(12);
    bytes[0] = ADDRESS_FAMILY[this.#family];
    bytes.writeUInt32LE(linkIndex, 4);
    bytes.set([linkIndex === 0 ? 0 : NUD_PERMANENT, 0, NTF_PROXY], 8);
    return bytes;
  }

  #listEntries(socket: NetlinkSocket): Promise<Entry[]> {
    const request = new MessageWriter().message(RTM_GETNEIGH, NLM_F_DUMP, this.#entryHeader());
    return socket.dump('list proxy neighbours', request, (message) => {
      const address = new Attributes(message.payload, 12).address(NDA_DST, this.#family);
      return address === undefined ? undefined : { address, linkIndex: message.payload.readUInt32LE(4) };
    });
  }

  async #writeEntries(socket: NetlinkSocket, type: number, entries: readonly Entry[]): Promise<void> {
    const flags = type === RTM_NEWNEIGH ? NLM_F_CREATE | NLM_F_REPLACE : 0;
    for (const { address, linkIndex } of entries) {
      const request = new MessageWriter().message(type, flags, this.#entryHeader(linkIndex)).address(NDA_DST, address);
      await socket.request(`change the proxy entry of ${address}`, request);
    }
  }

  /** By default the kernel delays such answers by up to 0.8 s. Unlike its sysctl, this needs no writable /proc. */
  async #answerAtOnce(socket: NetlinkSocket, linkIndex: number): Promise<void> {
    const request = new MessageWriter().message(RTM_SETNEIGHTBL, 0, [ADDRESS_FAMILY[this.#family], 0, 0, 0]);
    request.string(NDTA_NAME, this.#family === 'IPv4' ? 'arp_cache' : 'ndisc_cache');
    request.nest(NDTA_PARMS, () => request.u32(NDTPA_IFINDEX, linkIndex).bytes(NDTPA_PROXY_DELAY, Buffer.alloc(8)));
    await socket.request('turn the delay of proxy answers off', request);
  }
}

interface Entry {
  readonly address: string;
  readonly linkIndex: number;
}

/** A bridge without ports, since not every kernel has the module dummy. */
async function findSink(socket: NetlinkSocket, isNeeded: boolean): Promise<number | undefined> {
  const link = (await listLinks(socket)).find(({ name }) => name === ANNOUNCER.link);
  if (!isNeeded || (link && (link.flags & IFF_UP_NOARP) === IFF_UP_NOARP)) return link?.index;
  if (link) {
    const flags = Buffer.from(new Uint32Array([0, link.index, IFF_UP_NOARP, IFF_UP_NOARP]).buffer);
    await socket.request(`set ${ANNOUNCER.link} up`, new MessageWriter().message(RTM_NEWLINK, 0, flags));
    return link.index;
  }
  await addLink(socket, ANNOUNCER.link, 'bridge').catch((error) => {
    // The other family was quicker.
    if (errorCode(error) !== 'EEXIST') throw error;
  });
  return findSink(socket, true);
}

/** The link goes with the last family's routes. */
export async function removeProxyNeighbours(family: Family): Promise<void> {
  const neighbours = new ProxyNeighbours(family);
  await neighbours.answerFor(new Map(), 0).finally(() => neighbours.close());
  for (const each of FAMILIES) {
    const other = new ProxyNeighbours(each);
    if ((await other.read().finally(() => other.close())).addresses.size > 0) return;
  }
  await withSocket(NETLINK_ROUTE, (socket) => deleteLink(socket, ANNOUNCER.link)).catch((error) => {
    if (errorCode(error) !== 'ENODEV') throw error;
  });
}
