// A table that turns on the kernel's rule tracing for chosen packets. From Linux 5.13 on, the kernel removes it when
// our socket closes, so it cannot outlive the process, however that ends.
import { type Family, familyOf, type Protocol } from '../../base/address.js';
import { describeError, hasCode } from '../../base/errors.js';
import { NETLINK_NETFILTER } from '../../kernel/netlink/framing.js';
import { Subscription } from '../../kernel/netlink/subscription.js';
import { Nftables, removalOf } from '../../kernel/nftables/client.js';
import type { Statement } from '../../kernel/nftables/expressions.js';
import type { SetSpec, Table } from '../../kernel/nftables/objects.js';
import { NFNLGRP_NFTRACE } from '../../kernel/nftables/protocol.js';
import * as selectors from '../../kernel/nftables/selectors.js';
import { accept, drop, equals, hasTcpFlag, inSet, startTrace } from '../../kernel/nftables/statements.js';
import { Transaction } from '../../kernel/nftables/transaction.js';
import type { Namespace } from '../../kernel/sockets/namespace.js';
import type { Destination } from '../../model/decide.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Peers } from '../walk/packet.js';
import { Collector, decodeEvent, TRACE_TABLE_PREFIX } from './events.js';

const { TCP_FLAGS } = selectors;
const START_HOOKS = ['prerouting', 'output'] as const;
const TRACED_HOOKS = ['prerouting', 'input', 'forward', 'output', 'postrouting'] as const;

/**
 * Chains are named `HOOK-PLACE`. Those that hold no rule still report each traced packet, which shows what
 * iptables-legacy, IPVS and routing did to it in between.
 */
const PRIORITIES = { first: -500, replies: -199, last: 2 ** 31 - 2 } as const;
/** Tracing is dear, and the Service may be busy. */
const PACKETS_PER_SECOND = 50;

/** Fills one family's table with the rules that choose packets. */
type TraceRules = (transaction: Transaction) => void;

const withinRate: Statement = {
  text: `limit rate ${PACKETS_PER_SECOND}/second`,
  encode: (out) =>
    out.add('limit', ['rate', 'unit', 'burst'], { rate: BigInt(PACKETS_PER_SECOND), unit: 1n, burst: 10 }),
};

const opening = (protocol: Protocol, flags: number): Statement[] => (protocol === 'TCP' ? [hasTcpFlag(flags)] : []);
const isReply = equals(selectors.connectionDirection, 1);

export class Tracer {
  readonly collector: Collector;
  /** Why some events may be missing. */
  loss?: string;
  readonly #client = new Nftables();
  readonly #subscription: Subscription;
  readonly #unowned: Table[] = [];

  private constructor(most: number) {
    this.collector = new Collector(TRACE_TABLE_PREFIX + this.#client.portId, most);
    this.#subscription = new Subscription(NETLINK_NETFILTER, [NFNLGRP_NFTRACE], {
      onMessage: (message) => {
        const event = decodeEvent(message);
        if (event) this.collector.add(event);
      },
      onLoss: (error) => {
        this.loss ??= describeError(error);
      },
    });
  }

  /** `most` limits the connections that are kept. */
  static async start(families: Iterable<Family>, rules: TraceRules, most: number, inside?: Namespace): Promise<Tracer> {
    const tracer = inside ? inside.enter(() => new Tracer(most)) : new Tracer(most);
    try {
      for (const family of families)
        await tracer.#install({ family, name: TRACE_TABLE_PREFIX + tracer.#client.portId }, rules, true);
      return tracer;
    } catch (error) {
      await tracer.close();
      throw error;
    }
  }

  catchUp(): void {
    this.#subscription.deliverQueued();
  }

  async close(): Promise<void> {
    this.#subscription.close();
    for (const table of this.#unowned) await this.#client.commit(removalOf(table));
    await this.#client.close();
  }

  async #install(table: Table, rules: TraceRules, isOwned: boolean): Promise<void> {
    const transaction = new Transaction(table);
    transaction.addTable({ isOwned });
    for (const hook of TRACED_HOOKS) {
      const places = START_HOOKS.some((each) => each === hook)
        ? (['first', 'replies', 'last'] as const)
        : (['first', 'last'] as const);
      for (const place of places)
        transaction.addChain(`${hook}-${place}`, { type: 'filter', hook, priority: PRIORITIES[place] });
    }
    rules(transaction);
    try {
      await this.#client.commit(transaction);
      if (!isOwned) this.#unowned.push(table);
    } catch (error) {
      if (!isOwned || !hasCode(error, ['EOPNOTSUPP', 'EINVAL'])) throw error;
      await this.#install(table, rules, false);
    }
  }
}

/** For other programs' connections. No `sources` stands for all. */
export function liveRules(destinations: readonly Destination[], sources: readonly string[]): TraceRules {
  return (transaction) => {
    const isOfFamily = (address: string): boolean => familyOf(address) === transaction.table.family;
    const senders =
      sources.length > 0 ? sources.filter(isOfFamily).map((each) => [equals(selectors.sourceAddress, each)]) : [[]];
    for (const { address, port, protocol } of destinations.filter(({ address }) => isOfFamily(address))) {
      const transport = equals(selectors.transportProtocol, PROTOCOL_NUMBERS[protocol]);
      const request = [
        transport,
        equals(selectors.destinationAddress, address),
        equals(selectors.destinationPort, port),
        ...opening(protocol, TCP_FLAGS.SYN),
      ];
      const connection = [
        equals(selectors.originalDestinationAddress, address),
        equals(selectors.originalDestinationPort, port),
      ];
      const answer = [transport, ...connection, isReply, ...opening(protocol, TCP_FLAGS.SYN | TCP_FLAGS.RST)];
      for (const hook of START_HOOKS) {
        for (const from of senders) transaction.addRule(`${hook}-first`, [...request, ...from, withinRate, startTrace]);
        transaction.addRule(`${hook}-replies`, [...answer, withinRate, startTrace]);
      }
    }
  };
}

/** For our own probes. An answer that nobody waits for is dropped at the last moment. */
export function probeTraceRules(
  probes: readonly (Peers & { readonly protocol: Protocol; readonly dropsAnswer: boolean })[],
): TraceRules {
  const { transportProtocol, sourceAddress, sourcePort, destinationAddress, destinationPort } = selectors;
  const forth = [sourceAddress, sourcePort, destinationAddress, destinationPort, transportProtocol];
  const back = [destinationAddress, destinationPort, sourceAddress, sourcePort, transportProtocol];
  const connection = [
    selectors.originalSourcePort,
    selectors.originalDestinationAddress,
    selectors.originalDestinationPort,
  ];
  const setOf = (name: string, key: readonly selectors.Selector[]): SetSpec => ({
    name,
    key: key.map(({ type }) => type),
  });
  const sets = {
    sent: setOf('sent', forth),
    injected: setOf('injected', forth),
    tracked: setOf('tracked', connection),
  };
  return (transaction) => {
    for (const set of Object.values(sets)) transaction.addSet(set);
    for (const { source, destination, protocol, dropsAnswer } of probes) {
      if (familyOf(source.address) !== transaction.table.family) continue;
      const key = [source.address, source.port, destination.address, destination.port, PROTOCOL_NUMBERS[protocol]];
      transaction.addElement(sets.sent, key);
      if (dropsAnswer) transaction.addElement(sets.injected, key);
      transaction.addElement(sets.tracked, key.slice(1, 4));
    }
    for (const protocol of new Set(probes.map((each) => each.protocol))) {
      const transport = equals(transportProtocol, PROTOCOL_NUMBERS[protocol]);
      const answer = [transport, ...opening(protocol, TCP_FLAGS.SYN | TCP_FLAGS.RST)];
      for (const hook of START_HOOKS) {
        transaction.addRule(`${hook}-first`, [
          transport,
          ...opening(protocol, TCP_FLAGS.SYN),
          inSet(forth, sets.sent),
          startTrace,
        ]);
        transaction.addRule(`${hook}-replies`, [
          ...answer,
          isReply,
          inSet(connection, sets.tracked),
          startTrace,
          accept,
        ]);
        transaction.addRule(`${hook}-replies`, [...answer, inSet(back, sets.sent), startTrace]);
      }
    }
    transaction.addRule('postrouting-last', [inSet(back, sets.injected), drop]);
  };
}
