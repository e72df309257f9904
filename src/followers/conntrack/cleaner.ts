// Removes stale flows beside the loop, so that no change waits for a walk over the conntrack table. For UDP that is any
// flow, and for TCP and SCTP only an attempt that nothing has answered: a connection is never cut.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Protocol } from '../../base/address.js';
import { containedIn } from '../../base/cidr.js';
import { hasCode } from '../../base/errors.js';
import { Task } from '../../base/task.js';
import { deleteFlows, type Flow, listFlows } from '../../kernel/conntrack/flows.js';
import { NETLINK_NETFILTER, NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { NetlinkSocket, withSocket } from '../../kernel/netlink/socket.js';
import { lookUpRoute } from '../../kernel/routes/routes.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Frontend, ServicePlan, ServicePort } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';
import type { Applied, Follower, FollowerContext } from '../follower.js';
import {
  type Evidence,
  FrontendIndex,
  frontendsOnlyIn,
  isStale,
  isTranslated,
  losesEndpoint,
  sendsTo,
} from './stale.js';

/** After a pass, rest so many times as long, so that churn takes a bounded share of the CPU. */
const REST_FACTOR = 4;
const LONGEST_REST_MS = 250;
/** An attempt that has just been sent to a pod that is leaving may still be answered. The wait also spaces out passes. */
const ANSWER_WAIT_MS = 300;
/** Up to this many ports, the kernel walks its table once for each and sends only that port's flows. */
const MOST_FILTERED_PORTS = 4;
const MOST_FORMER_PORTS = 100_000;
/** The kernel's answers for an address without a route, and for unreachable, prohibit, blackhole and throw routes. */
const NO_WAY = ['ENETUNREACH', 'EHOSTUNREACH', 'EACCES', 'EINVAL', 'EAGAIN'];

/** What the next pass has to look at, for one protocol. */
interface Search {
  isFull: boolean;
  /** A range has changed, so flows to any port may be stale. */
  isWide?: boolean;
  readonly numbers: Set<number>;
  readonly former: ServicePort[];
}

export class ConntrackCleaner implements Follower {
  readonly #context: FollowerContext;
  readonly #tasks: Readonly<Record<Protocol, Task>>;
  readonly #searches = new Map<Protocol, Search>();
  /** The protocols whose table has not been read whole since the last full sync. */
  readonly #unread = new Set<Protocol>();
  /** Guarded addresses that flows have reached all the same: before the guard was there, or as somebody's. */
  readonly #reached = new Set<string>();
  #isGuarded = (_address: string): boolean => false;
  #applied?: Pick<Applied, 'plan' | 'kept'>;
  #socket?: NetlinkSocket;

  constructor(context: FollowerContext) {
    this.#context = context;
    const taskFor = (protocol: Protocol): Task =>
      new Task({
        run: () => this.#pass(protocol),
        onError: context.report.failure('remove stale conntrack entries'),
        rest: (tookMs) => Math.min(LONGEST_REST_MS, tookMs * REST_FACTOR),
      });
    this.#tasks = { UDP: taskFor('UDP'), TCP: taskFor('TCP'), SCTP: taskFor('SCTP') };
  }

  follow(applied: Applied): void {
    const isFirst = !this.#applied;
    this.#applied = { plan: applied.plan, kept: applied.kept };
    if (applied.isFull) {
      this.#isGuarded = containedIn(applied.plan.node.guardedRanges);
      for (const protocol of ['UDP', 'TCP', 'SCTP'] as const) {
        this.#unread.add(protocol);
        this.#search(protocol).isFull = true;
      }
    }
    for (const { before, after } of applied.changes) {
      for (const address of after?.spared ?? []) this.#reached.add(address);
      if (isFirst) continue;
      // A port that a range has served has flows before it is declared.
      if (before?.clusterIP && before.ports.some(({ frontends }) => frontends.some(isRange)))
        this.#reached.add(before.clusterIP);
      const unmatched = new Map(before?.ports.map((port) => [`${port.protocol} ${port.name}`, port]));
      for (const port of after?.ports ?? []) {
        const earlier = unmatched.get(`${port.protocol} ${port.name}`);
        unmatched.delete(`${port.protocol} ${port.name}`);
        if (port !== earlier) this.#compare(port.protocol, earlier, port, after);
      }
      for (const port of unmatched.values()) this.#compare(port.protocol, port, undefined, after);
    }
  }

  /** The next start finds whatever is left. */
  async stop(): Promise<void> {
    await Promise.all(Object.values(this.#tasks).map((task) => task.stop()));
    await this.#socket?.close();
  }

  #compare(protocol: Protocol, before?: ServicePort, after?: ServicePort, service?: ServicePlan): void {
    // The guard drops a packet before conntrack keeps its flow.
    const mayHaveFlows = ({ kind, address }: Frontend): boolean =>
      kind !== 'clusterIP' ||
      service?.clusterIPHeldByHost === true ||
      this.#unread.has(protocol) ||
      this.#reached.has(address) ||
      !this.#isGuarded(address);
    const added = frontendsOnlyIn(after, before).filter(mayHaveFlows);
    const left = before && after && losesEndpoint(before, after) ? before.frontends : frontendsOnlyIn(before, after);
    if (added.length + left.length === 0) return;
    const search = this.#search(protocol);
    for (const { port } of [...added, ...left]) search.numbers.add(port);
    search.isWide ||= [...added, ...left].some(isRange);
    if (before && left.length > 0 && search.former.length < MOST_FORMER_PORTS) search.former.push(before);
  }

  #search(protocol: Protocol): Search {
    const search = this.#searches.get(protocol) ?? { isFull: false, numbers: new Set(), former: [] };
    this.#searches.set(protocol, search);
    void this.#tasks[protocol].request();
    return search;
  }

  async #pass(protocol: Protocol): Promise<void> {
    const { log, report, family } = this.#context;
    const search = this.#searches.get(protocol);
    if (!search) return;
    this.#searches.delete(protocol);
    if (protocol !== 'UDP' && (search.isFull || search.former.length > 0)) await sleep(ANSWER_WAIT_MS);
    const startedAt = performance.now();
    try {
      this.#socket ??= new NetlinkSocket(NETLINK_NETFILTER, { inBackground: true });
      const suspects = await this.#findSuspects(this.#socket, protocol, search);
      const deleted = await deleteFlows(this.#socket, family, await this.#confirm(suspects, protocol, search));
      if (search.isFull && !this.#searches.get(protocol)?.isFull) this.#unread.delete(protocol);
      if (deleted > 0) log.verbose(2, 'Removed stale conntrack entries', { family, protocol, deleted });
      report.cleanedConntrack((performance.now() - startedAt) / 1000, deleted);
    } catch (error) {
      const next = this.#search(protocol);
      next.isFull ||= search.isFull;
      next.isWide ||= search.isWide;
      for (const number of search.numbers) next.numbers.add(number);
      for (const port of search.former.slice(0, MOST_FORMER_PORTS - next.former.length)) next.former.push(port);
      throw error;
    }
  }

  async #findSuspects(socket: NetlinkSocket, protocol: Protocol, search: Search): Promise<Flow[]> {
    const numbers = search.isFull || search.isWide ? undefined : search.numbers;
    let evidence: Evidence | undefined;
    const isSuspect = (flow: Flow): boolean => {
      // A helper has tied a related flow to another, as TFTP's transfer to its request. No rule decided its way.
      if (flow.isRelated || numbers?.has(flow.dialled.port) === false) return false;
      if (!numbers && !isTranslated(flow) && this.#isGuarded(flow.dialled.address))
        this.#reached.add(flow.dialled.address);
      evidence ??= this.#evidence(protocol, search, numbers);
      return isStale(flow, false, evidence) || isStale(flow, true, evidence);
    };
    const filter = { protocol: PROTOCOL_NUMBERS[protocol], openingOnly: protocol !== 'UDP' };
    const mostPorts = protocol === 'UDP' ? MOST_FILTERED_PORTS : 1;
    const found: Flow[][] = [];
    for (const dialledPort of numbers && numbers.size <= mostPorts ? numbers : [undefined]) {
      found.push(await listFlows(socket, this.#context.family, { ...filter, dialledPort }, isSuspect));
    }
    return found.flat();
  }

  /** Judges again, by the plan as it is now: an endpoint may have come back while the table was read. */
  async #confirm(suspects: readonly Flow[], protocol: Protocol, search: Search): Promise<Flow[]> {
    if (suspects.length === 0) return [];
    const numbers = new Set(suspects.map(({ dialled }) => dialled.port));
    const { current, former } = this.#evidence(protocol, search, numbers);
    const atNodePorts = suspects.filter(({ dialled }) => current.hasNodePort(dialled) || former.hasNodePort(dialled));
    const local = await localAmong(new Set(atNodePorts.map(({ dialled }) => dialled.address)));
    const evidence = this.#evidence(protocol, search, numbers);
    const next = protocol === 'UDP' ? undefined : this.#searches.get(protocol);
    const justLeft = next && this.#evidence(protocol, next, numbers).former;
    return suspects.filter((flow) => {
      const isLocal = local.has(flow.dialled.address);
      return (
        isStale(flow, isLocal, evidence) && !justLeft?.at(flow.dialled, isLocal).some((port) => sendsTo(port, flow))
      );
    });
  }

  #evidence(protocol: Protocol, search: Search, numbers?: ReadonlySet<number>): Evidence {
    const { plan, kept = new Map() } = this.#applied as Applied;
    const [current, former] = [new FrontendIndex(plan.node), new FrontendIndex(plan.node)];
    for (const services of [plan.services, kept]) {
      for (const { ports } of services.values()) {
        for (const port of ports) if (port.protocol === protocol) current.add(port, numbers);
      }
    }
    for (const port of search.former) former.add(port, numbers);
    return { current, former, isAfterFullSync: search.isFull };
  }
}

async function localAmong(addresses: ReadonlySet<string>): Promise<Set<string>> {
  const local = new Set<string>();
  if (addresses.size === 0) return local;
  return withSocket(NETLINK_ROUTE, async (socket) => {
    for (const destination of addresses) {
      const route = await lookUpRoute(socket, { destination }).catch((error) =>
        hasCode(error, NO_WAY) ? undefined : Promise.reject(error),
      );
      if (route?.type === 'local') local.add(destination);
    }
    return local;
  });
}
