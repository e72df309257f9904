// Makes real connection attempts, all at once, and keeps what the kernel saw of each.
//
// The node and the pods that we can enter use sockets. Any other client's first packet is made to arrive on its link,
// and the answer is taken away as it leaves the node, unless a tc filter could still drop it.
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { familyOf } from '../../base/address.js';
import { describeError, errorCode } from '../../base/errors.js';
import { cached } from '../../base/maps.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import { Injector, readTrafficControl } from '../../kernel/routes/traffic-control.js';
import type { Namespace } from '../../kernel/sockets/namespace.js';
import { HandshakeTap } from '../../kernel/sockets/raw.js';
import { decodeHandshake, INIT_ACK } from '../../kernel/sockets/sctp.js';
import { Socket } from '../../kernel/sockets/socket.js';
import type { Destination } from '../../model/decide.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { PlayedClient } from '../clients.js';
import type { Network } from '../read/network.js';
import { decodeHeaders, flowKey, type TracedExchange } from '../trace/events.js';
import { probeTraceRules, Tracer } from '../trace/table.js';
import { type Peers, reversed } from '../walk/packet.js';
import { DATAGRAM, firstFrame, sctpInit } from './frames.js';
import { PodNamespaces } from './pods.js';

export interface ProbeAttempt {
  readonly client: PlayedClient;
  readonly destination: Destination;
}

export interface ProbeOutcome {
  /** `connected`, `answered`, `refused`, `no answer`, `interrupted`, or the name of an error such as ENETUNREACH. */
  readonly result: string;
  readonly isInjected: boolean;
  /** Absent when netfilter never saw it. */
  readonly exchange?: TracedExchange;
  /** The links on which a TCP packet between these ends was seen. */
  seenOn(peers: Peers, direction: 'in' | 'out'): number[];
  readonly peers: Peers;
}

/** Above the kernel's usual range, so that a port is seldom taken. */
const PORTS = { first: 61_000, count: 4535 } as const;
/** Conntrack keeps a failed probe's translation for two minutes, so the first port takes longer to come round. */
const MS_A_PORT = 30;
const LOOK_EVERY_MS = 10;
/** As TCP does, so that one lost packet is no fault. */
const RESEND_AFTER_MS = 1000;
const STRANGER_MAC = '02:fa:17:00:00:01';

interface Flight extends ProbeAttempt {
  readonly peers: Peers;
  readonly socket?: Socket;
  /** Its answer counts only once a link has sent it. The cluster's own hosts just reset it. */
  readonly mustLeave?: boolean;
  result?: string;
}

export const isAnswered = ({ result }: Pick<ProbeOutcome, 'result'>): boolean =>
  result === 'connected' || result === 'answered';

export class Prober {
  readonly pods = new PodNamespaces();
  /** Why clients without a socket of ours cannot be played, once that is known. */
  whyNoInjection?: string;
  /** Why the kernel's reports are incomplete, if they are. */
  loss?: string;
  readonly #network: Network;
  readonly #signal: AbortSignal;
  #injector?: Promise<Injector | undefined>;
  readonly #egressFilters = new Map<number, Promise<boolean>>();
  #turn: number;

  constructor(network: Network, signal: AbortSignal) {
    this.#network = network;
    this.#signal = signal;
    // Nodes play each other's pods, so each starts elsewhere.
    this.#turn = Math.floor(Date.now() / MS_A_PORT) + crc32(network.addresses.map(({ address }) => address).join());
  }

  /** Undefined for an attempt that cannot be made. With `inside`, the trace is that namespace's. */
  async send(
    attempts: readonly ProbeAttempt[],
    waitMs: number,
    inside?: Namespace,
  ): Promise<(ProbeOutcome | undefined)[]> {
    const all: (Flight | undefined)[] = [];
    const closers: (() => unknown)[] = [() => all.map((flight) => flight?.socket?.close())];
    try {
      for (const attempt of attempts) all.push(await this.#prepare(attempt));
      const flights = all.filter((flight) => flight !== undefined);
      const injected = flights.filter(({ socket, result }) => !socket && !result);
      const families = [...new Set(flights.map(({ destination }) => familyOf(destination.address)))];
      const rules = probeTraceRules(
        flights.map(({ peers, destination, socket, mustLeave }) => ({
          ...peers,
          protocol: destination.protocol,
          dropsAnswer: !socket && !mustLeave,
        })),
      );
      const tracers: Tracer[] = [];
      for (const namespace of inside ? [undefined, inside] : [undefined]) {
        const tracer = await Tracer.start(families, rules, flights.length, namespace);
        tracers.push(tracer);
        closers.push(() => tracer.close());
      }
      const taps = families.map((family) => new HandshakeTap(family));
      closers.push(() => taps.map((tap) => tap.close()));
      const sightings = new Map<string, number[]>();
      const exchangeOf = ({ destination, peers }: Flight, tracer = tracers[0]) =>
        tracer?.collector.find(PROTOCOL_NUMBERS[destination.protocol], peers);

      const seenOn: ProbeOutcome['seenOn'] = (peers, direction) =>
        sightings.get(`${direction} ${flowKey(PROTOCOL_NUMBERS.TCP, peers)}`) ?? [];
      const isHeldBack = ({ mustLeave, peers }: Flight) => mustLeave && seenOn(reversed(peers), 'out').length === 0;

      const collect = (): void => {
        for (const tracer of tracers) tracer.catchUp();
        for (const tap of taps) tap.forEachPacket((...seen) => noteSighting(sightings, ...seen));
      };
      for (const flight of flights) {
        flight.result ??= await this.#launch(flight);
        // The reports on a few hundred packets would overrun the socket.
        collect();
      }
      const startedAt = performance.now();
      for (let hasResent = false, isLast = false; !isLast; ) {
        await sleep(LOOK_EVERY_MS);
        const elapsedMs = performance.now() - startedAt;
        collect();
        for (const flight of flights)
          flight.result ??= flight.socket
            ? resultOnSocket(flight, flight.socket)
            : resultInTrace(flight, isHeldBack(flight) ? undefined : exchangeOf(flight));
        isLast = elapsedMs > waitMs || this.#signal.aborted || flights.every(({ result }) => result);
        if (isLast || hasResent || elapsedMs < RESEND_AFTER_MS) continue;
        hasResent = true;
        for (const flight of injected)
          if (!flight.result && flight.destination.protocol === 'TCP') await this.#inject(flight);
      }
      collect();
      this.loss ??= tracers[0]?.loss;
      for (const flight of injected) if (flight.destination.protocol === 'TCP') await this.#inject(flight, true);
      return all.map(
        (flight) =>
          flight && {
            result: flight.result ?? (this.#signal.aborted ? 'interrupted' : 'no answer'),
            isInjected: !flight.socket,
            exchange: exchangeOf(flight, tracers.at(-1)),
            peers: flight.peers,
            seenOn,
          },
      );
    } finally {
      await Promise.all(closers.map((close) => close()));
    }
  }

  /** Undefined on a kernel that cannot do it. */
  injector(): Promise<Injector | undefined> {
    this.#injector ??= Injector.open().catch((error) => {
      this.whyNoInjection = describeError(error);
      return undefined;
    });
    return this.#injector;
  }

  async close(): Promise<void> {
    this.pods.close();
    await (await this.#injector)?.close();
  }

  async #prepare(attempt: ProbeAttempt): Promise<Flight | undefined> {
    const { client, destination } = attempt;
    const isPod = client.kind === 'pod' || client.kind === 'itself';
    const namespace = isPod ? await this.pods.find(client.address) : undefined;
    const source = { address: client.address, port: PORTS.first + (this.#turn++ % PORTS.count) };
    const flight = {
      ...attempt,
      peers: { source, destination: { address: destination.address, port: destination.port } },
    };
    if (!namespace && client.link !== undefined) {
      const link = this.#network.linkNamed(client.link);
      if (!link || !(await this.injector())) return undefined;
      const isOfCluster = client.kind === 'other-node' || client.kind === 'other-pod';
      return {
        ...flight,
        mustLeave: isOfCluster && destination.protocol === 'TCP' && (await this.#hasEgressFilter(link.index)),
      };
    }
    const socket = Socket.open(namespace, familyOf(client.address), destination.protocol);
    try {
      socket.bind(source);
      return { ...flight, socket };
    } catch (error) {
      if (errorCode(error) === 'EADDRNOTAVAIL') return { ...flight, socket, result: 'EADDRNOTAVAIL' };
      socket.close();
      if (errorCode(error) === 'EADDRINUSE') return this.#prepare(attempt);
      throw error;
    }
  }

  #hasEgressFilter(linkIndex: number): Promise<boolean> {
    return cached(this.#egressFilters, linkIndex, async () => {
      const { filters } = await withSocket(NETLINK_ROUTE, (socket) => readTrafficControl(socket, linkIndex, 'egress'));
      return filters.length > 0;
    });
  }

  /** Resolves to the result, if the kernel gives one at once. */
  async #launch(flight: Flight): Promise<string | undefined> {
    const { socket, destination, peers } = flight;
    if (!socket) return void (await this.#inject(flight));
    const first = { TCP: undefined, UDP: DATAGRAM, SCTP: sctpInit(peers.source.port, destination.port) }[
      destination.protocol
    ];
    const error = socket.connect(destination) ?? (first && socket.send(first));
    return error && resultOfError(error);
  }

  async #inject({ client, destination, peers }: Flight, isReset = false): Promise<void> {
    const network = this.#network;
    const link = network.linkNamed(client.link);
    if (!link) return;
    const port = link.kind === 'bridge' ? network.bridgePortOf(link, client.address) : undefined;
    const from = network.neighbours.find(({ address }) => address === client.address)?.hardwareAddress ?? STRANGER_MAC;
    const frame = firstFrame(destination.protocol, peers, [link.mac ?? STRANGER_MAC, from], isReset);
    await (await this.injector())?.inject((port ?? link).index, frame);
  }
}

function resultOfError(code: string): string {
  // A server may reset a connection as soon as it has accepted it.
  return { ECONNREFUSED: 'refused', ECONNRESET: 'connected', EPIPE: 'connected' }[code] ?? code;
}

function resultOnSocket({ destination, peers }: Flight, socket: Socket): string | undefined {
  const error = socket.takeError();
  if (error) return resultOfError(error);
  if (destination.protocol === 'TCP') return socket.isConnected() ? 'connected' : undefined;
  for (let received = socket.receive(); received; received = socket.receive()) {
    if ('error' in received) return resultOfError(received.error);
    if (destination.protocol === 'UDP') return 'answered';
    const reply = decodeHandshake(socket.family, received.data);
    if (reply?.destinationPort === peers.source.port) return reply.type === INIT_ACK ? 'answered' : 'refused';
  }
  return undefined;
}

function resultInTrace({ destination, peers }: Flight, exchange: TracedExchange | undefined): string | undefined {
  const { reply } = exchange ?? {};
  if (reply?.events.at(-1)?.chain !== 'postrouting-last') return undefined;
  if (reply.first.isReset) return 'refused';
  const { source } = reply.last;
  if (source.address !== peers.destination.address || source.port !== peers.destination.port) return undefined;
  return destination.protocol === 'TCP' ? 'connected' : 'answered';
}

function noteSighting(sightings: Map<string, number[]>, packet: Buffer, linkIndex: number, isOutgoing: boolean): void {
  const first = packet.readUInt8(0);
  const headers = decodeHeaders(packet, packet.subarray(first >> 4 === 6 ? 40 : (first & 0xf) * 4));
  if (!headers) return;
  const key = `${isOutgoing ? 'out' : 'in'} ${flowKey(headers.protocol, headers)}`;
  sightings.set(key, [...(sightings.get(key) ?? []), linkIndex]);
}
