// tc: what sits between a link and netfilter, and the one way to make a packet arrive on a link of our choice.
import { randomBytes } from 'node:crypto';
import { errorCode } from '../../base/errors.js';
import { NETLINK_ROUTE, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import { FrameSender } from '../sockets/raw.js';
import { addLink, deleteLink, IFF_UP, listLinks } from './links.js';

const RTM = { NEWQDISC: 36, GETQDISC: 38, NEWTFILTER: 44, GETTFILTER: 46 } as const;
const HEADER_BYTES = 20;
const TCA = { KIND: 1, OPTIONS: 2, STATS: 3 } as const;
const TCA_U32 = { SEL: 5, ACT: 7 } as const;
const CLSACT = { handle: 0xffff0000, parent: 0xfffffff1, ingress: 0xfffffff2, egress: 0xfffffff3 } as const;
const ROOT = 0xffffffff;
/** In network order, as a filter's header has it. */
const ALL_PROTOCOLS = 0x0300;
const LINK_PREFIX = 'fl-probe-';
/** The link's name has its time of birth in seconds, modulo this. No probe takes a minute. */
const NAME_CLOCK = 0x1000;

export type Direction = 'ingress' | 'egress';

function request(type: number, flags: number, linkIndex = 0, handle = 0, parent = 0, info = 0): MessageWriter {
  return new MessageWriter().message(
    type,
    flags,
    Buffer.from(Uint32Array.of(0, linkIndex, handle, parent, info).buffer),
  );
}

export interface TrafficControl {
  readonly filters: readonly { readonly kind?: string; readonly preference: number }[];
  readonly droppingQueues: readonly { readonly kind?: string; readonly drops: number }[];
}

/** What can lose a packet on a link in one direction. */
export async function readTrafficControl(
  socket: NetlinkSocket,
  linkIndex: number,
  direction: Direction,
): Promise<TrafficControl> {
  const queues = await socket.dump('list queueing disciplines', request(RTM.GETQDISC, NLM_F_DUMP), ({ payload }) => {
    const attributes = new Attributes(payload, HEADER_BYTES);
    const [kind, drops] = [attributes.string(TCA.KIND), attributes.bytes(TCA.STATS)?.readUInt32LE(12) ?? 0];
    return payload.readUInt32LE(4) === linkIndex ? { kind, drops, parent: payload.readUInt32LE(12) } : undefined;
  });
  const hook = queues.find(({ parent }) => parent === CLSACT.parent);
  // The older `ingress` discipline answers for both directions with its one list.
  const hasFilters = hook && (hook.kind === 'clsact' || direction === 'ingress');
  const listing = request(RTM.GETTFILTER, NLM_F_DUMP, linkIndex, 0, CLSACT[direction]);
  const filters = !hasFilters
    ? []
    : await socket.dump('list tc filters', listing, ({ payload }) => {
        const kind = new Attributes(payload, HEADER_BYTES).string(TCA.KIND);
        return { kind, preference: payload.readUInt16LE(18) };
      });
  const droppingQueues = queues.filter(
    ({ parent, drops }) => drops > 0 && (parent === ROOT ? direction === 'egress' : hasFilters),
  );
  return { filters, droppingQueues };
}

/**
 * Frames go out of a link of our own that leads nowhere, where a filter turns them into arrivals on another link.
 * That needs no other namespace, and changes nothing about the other link.
 */
export class Injector {
  readonly #socket = new NetlinkSocket(NETLINK_ROUTE);
  readonly #name = `${LINK_PREFIX}${clock().toString(16).padStart(3, '0')}${randomBytes(2).toString('hex').slice(1)}`;
  #sender?: FrameSender;
  #index = 0;
  #target = 0;
  /** The filter with the lowest number comes first, so each new one replaces the last. */
  #preference = 0xffff;

  static async open(): Promise<Injector> {
    const injector = new Injector();
    try {
      await injector.#setUp();
      return injector;
    } catch (error) {
      await injector.close();
      throw error;
    }
  }

  async inject(linkIndex: number, frame: Buffer): Promise<void> {
    if (linkIndex !== this.#target) await this.#aimAt(linkIndex);
    this.#sender?.send(this.#index, frame);
  }

  async close(): Promise<void> {
    this.#sender?.close();
    await this.#remove(this.#name);
    await this.#socket.close();
  }

  async #setUp(): Promise<void> {
    this.#sender = new FrameSender();
    await addLink(this.#socket, this.#name, 'veth', IFF_UP);
    const links = await listLinks(this.#socket);
    this.#index = required(links.find(({ name }) => name === this.#name)?.index, 'the link that was just added');
    // What a process that was killed has left.
    for (const { name } of links.filter(({ name }) => name.startsWith(LINK_PREFIX))) {
      const age = (clock() - Number.parseInt(name.slice(LINK_PREFIX.length, -3), 16) + NAME_CLOCK) % NAME_CLOCK;
      if (age > 600) await this.#remove(name);
    }
    const discipline = request(RTM.NEWQDISC, NLM_F_ACK | NLM_F_CREATE, this.#index, CLSACT.handle, CLSACT.parent);
    await this.#socket.request('add the tc discipline clsact', discipline.string(TCA.KIND, 'clsact'));
    await this.#aimAt(this.#index);
  }

  async #aimAt(linkIndex: number): Promise<void> {
    const [TERMINAL, STOLEN, INGRESS_REDIRECT] = [1, 4, 3];
    const out = request(
      RTM.NEWTFILTER,
      NLM_F_ACK | NLM_F_CREATE,
      this.#index,
      0,
      CLSACT.egress,
      (this.#preference-- << 16) | ALL_PROTOCOLS,
    );
    const matchAll = Buffer.from(Uint32Array.of(TERMINAL, 0, 0, 0).buffer);
    const redirect = Buffer.from(Uint32Array.of(0, 0, STOLEN, 0, 0, INGRESS_REDIRECT, linkIndex).buffer);
    const action = () => out.string(1, 'mirred').nest(2, () => out.bytes(2, redirect));
    out
      .string(TCA.KIND, 'u32')
      .nest(TCA.OPTIONS, () => out.bytes(TCA_U32.SEL, matchAll).nest(TCA_U32.ACT, () => out.nest(1, action)));
    await this.#socket.request('add a tc filter (the modules cls_u32 and act_mirred)', out);
    this.#target = linkIndex;
  }

  async #remove(name: string): Promise<void> {
    await deleteLink(this.#socket, name).catch((error) => errorCode(error) === 'ENODEV' || Promise.reject(error));
  }
}

const clock = (): number => Math.floor(Date.now() / 1000) % NAME_CLOCK;
