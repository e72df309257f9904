// Knows the other nodes and pings them, for the load balancer and --avoid-dead-nodes. Without those it is not loaded.
import { FAMILIES, type Family, familyOf } from '../base/address.js';
import { errorCode } from '../base/errors.js';
import type { Logger } from '../base/log.js';
import type { ClusterView } from '../followers/follower.js';
import { EchoSocket } from '../kernel/sockets/raw.js';
import { addressesOf } from '../model/balancer/announcing.js';
import { Liveness, ROUND_MS } from '../model/balancer/liveness.js';
import type { NodeObject } from '../model/objects.js';
import { EMPTY_HOST, type HostNetwork } from '../model/options.js';
import type { AnnouncerStatus, ProxyStatus } from '../model/status.js';
import type { Metrics } from './metrics/registry.js';

/** An API server that was heard from this lately would know of a node that died. */
const FRESH_MS = 60_000;

interface PeerWatchOptions {
  readonly nodeName: string;
  readonly log: Logger;
  readonly metrics: Metrics;
  currentAt(): number | undefined;
  onDeadNodes(dead: ReadonlySet<string>): void;
  onBroken(error: unknown): void;
}

export class PeerWatch implements ClusterView {
  readonly nodes = new Map<string, NodeObject>();
  readonly announcers = new Map<Family, () => AnnouncerStatus>();
  speaker?: ClusterView['speaker'];
  host = EMPTY_HOST;
  revision = 0;
  readonly #options: PeerWatchOptions;
  readonly #liveness = new Liveness();
  readonly #sockets = new Map<Family, EchoSocket>();
  readonly #addresses = new Map<string, string>();
  readonly #names = new Map<string, string>();
  #timer?: NodeJS.Timeout;

  /** Throws without NET_RAW. */
  constructor(options: PeerWatchOptions) {
    this.#options = options;
    for (const family of FAMILIES) {
      try {
        this.#sockets.set(family, new EchoSocket(family));
      } catch (error) {
        if (errorCode(error) !== 'EAFNOSUPPORT') throw error;
      }
    }
    this.#addMetrics(options.metrics);
  }

  get dead(): ReadonlySet<string> {
    return this.#liveness.dead;
  }

  get status(): Pick<ProxyStatus, 'deadNodes' | 'announcers'> {
    const announcers = Object.fromEntries([...this.announcers].map(([family, read]) => [family, read()]));
    return { deadNodes: [...this.dead], announcers };
  }

  record(name: string, node: NodeObject | undefined): void {
    if (node) this.nodes.set(name, node);
    else this.nodes.delete(name);
    this.revision++;
    const address = node && name !== this.#options.nodeName ? addressesOf(node)[0] : undefined;
    const before = this.#addresses.get(name);
    if (address === before) return;
    // What was known of the old address says nothing of the new.
    this.#noticing(() => this.#liveness.remove(name));
    this.#addresses.delete(name);
    if (before !== undefined && this.#names.get(before) === name) this.#names.delete(before);
    if (address === undefined) return;
    this.#addresses.set(name, address);
    this.#names.set(address, name);
    this.#liveness.add(name);
  }

  setHost(host: HostNetwork): void {
    this.host = host;
    this.revision++;
  }

  start(): void {
    if (this.#sockets.size === 0) return;
    this.#timer = setInterval(() => {
      try {
        this.#noticing(() => this.#probe());
      } catch (error) {
        this.#options.onBroken(error);
      }
    }, ROUND_MS);
  }

  stop(): void {
    clearInterval(this.#timer);
    for (const socket of this.#sockets.values()) socket.close();
    this.#sockets.clear();
  }

  #probe(): void {
    for (const socket of this.#sockets.values()) {
      socket.forEachAnswer((address) => this.#liveness.answered(this.#names.get(address) ?? ''));
    }
    const isFresh = Date.now() - (this.#options.currentAt() ?? 0) < FRESH_MS;
    for (const name of this.#liveness.nextRound((each) => isFresh && this.nodes.get(each)?.isReady === true)) {
      const address = this.#addresses.get(name);
      if (address) this.#sockets.get(familyOf(address))?.ping(address);
    }
  }

  #noticing(work: () => void): void {
    const { log, onDeadNodes } = this.#options;
    const before = this.dead;
    work();
    if (this.dead === before) return;
    for (const node of this.dead) if (!before.has(node)) log.warn('A node has stopped answering', { node });
    for (const node of before) if (!this.dead.has(node)) log.info('A node is no longer avoided', { node });
    this.revision++;
    onDeadNodes(this.dead);
  }

  #addMetrics(metrics: Metrics): void {
    metrics.sampled('gauge', 'fairlead_dead_nodes', '1 for each node that has stopped answering.', ['dead_node'], () =>
      [...this.dead].map((name) => [{ dead_node: name }, 1]),
    );
    const statuses = () => [...this.announcers].map(([ip_family, read]) => ({ ip_family, ...read() }));
    metrics.sampled('gauge', 'fairlead_announced', '1 for each address that this node answers for.', ['address'], () =>
      statuses().flatMap(({ addresses }) =>
        addresses.filter(({ isHeld }) => isHeld).map(({ address }) => [{ address }, 1] as const),
      ),
    );
    const byFamily = (
      type: 'counter' | 'gauge',
      name: string,
      help: string,
      count: (status: AnnouncerStatus) => number,
    ): void =>
      metrics.sampled(type, name, help, ['ip_family'], () =>
        statuses().map((each) => [{ ip_family: each.ip_family }, count(each)]),
      );
    byFamily(
      'counter',
      'fairlead_announcer_claims_total',
      'Times that an address moved to this node.',
      ({ claims }) => claims,
    );
    byFamily(
      'gauge',
      'fairlead_announcer_conflicts',
      "This node's addresses that another machine answers for too.",
      ({ addresses }) => addresses.filter(({ isHeld, answeredBy }) => isHeld && answeredBy).length,
    );
  }
}
