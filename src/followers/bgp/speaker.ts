// Has BIRD advertise the load balancer addresses whose rules are in force on this node.
import { FAMILIES, type Family, familyOf } from '../../base/address.js';
import { describeError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { cached } from '../../base/maps.js';
import { Task } from '../../base/task.js';
import { addressesOf, commonHosts } from '../../model/balancer/announcing.js';
import { findLoops, type Loops } from '../../model/balancer/loops.js';
import { type BgpRoute, routesOf } from '../../model/balancer/routing.js';
import { anySelects, type BalancerSetup, type BgpPeer, setupOfFlag } from '../../model/balancer/setup.js';
import type { BgpSession, SpeakerStatus } from '../../model/status.js';
import { Announcements } from '../announcer/addresses.js';
import type { AnnouncerSettings, Applied, ClusterView, FollowerContext } from '../follower.js';
import { Bird } from './bird.js';
import { protocolName, renderConfiguration } from './configuration.js';
import { guardAgainst } from './loop-guard.js';
import { nodeStatusOf } from './report.js';

interface SpeakerOptions extends AnnouncerSettings {
  readonly folder: string;
  readonly nodeName: string;
  readonly cluster: ClusterView;
  readonly log: Logger;
  /** A session has come up, gone down, or fails for a new cause. */
  onSession(session: BgpSession): void;
}

const POLL_MS = 500;
/** Under the Local policy, how long another node is given to advertise before this one, still serving, withdraws. */
const HAND_OVER_MS = 1000;
/** More new addresses at once than this get no Events, which would crowd out warnings. */
const MOST_EVENTS = 20;

export class Speaker {
  readonly #options: SpeakerOptions;
  readonly #bird: Bird;
  readonly #announcements = new Announcements();
  readonly #contexts = new Map<Family, FollowerContext>();
  readonly #addresses: Partial<Record<Family, string>> = {};
  /** For each address under the Local policy, since when each node has had its pods. */
  readonly #hostsSince = new Map<string, Map<string, number>>();
  readonly #writing: Task;
  readonly #polling: Task;
  readonly #guarding = new Map<Family, Task>();
  readonly #timer: NodeJS.Timeout;
  #setup = setupOfFlag([]);
  /** They hold until the setup or the cluster's revision changes. */
  #loops?: { readonly revision: number; readonly of: Map<Family, Loops | undefined> };
  #passwords: ReadonlyMap<string, string | undefined> = new Map();
  #advertised = new Map<string, BgpRoute[]>();
  /** They hold until the address, a node or a peer changes. */
  #verdicts = { revision: -1, of: new Map<string, ReturnType<typeof routesOf>>() };
  /** Undefined until BIRD has been asked. */
  #sessions?: readonly BgpSession[];
  readonly #failures: { write?: string; poll?: string } = {};
  /** What the last write went by, beside the plan. Undefined when another is due in any case. */
  #writtenFor?: string;
  #hasStarted = false;

  constructor(options: SpeakerOptions) {
    this.#options = options;
    this.#bird = new Bird(options.folder);
    const task = (name: 'write' | 'poll', run: () => Promise<void>): Task =>
      new Task({
        run: async () => {
          // A configuration without one family's addresses would withdraw them.
          if (this.#hasStarted) await run();
          this.#failures[name] = undefined;
        },
        onError: (error, { isRepeat }) => {
          if (!isRepeat) options.log.error('Cannot steer BIRD, and will keep trying', { error });
          this.#failures[name] = describeError(error);
        },
        retry: { firstMs: 50, capMs: 250 },
      });
    this.#writing = task('write', () => this.#write());
    this.#polling = task('poll', () => this.#poll());
    for (const family of FAMILIES) {
      const guarding = new Task({
        run: () => this.#guard(family),
        onError: (error, { isRepeat }) => {
          if (!isRepeat)
            options.log.error('Cannot keep stray packets from looping, and will keep trying', { family, error });
        },
      });
      this.#guarding.set(family, guarding);
    }
    this.#timer = setInterval(() => void this.#polling.request(), POLL_MS);
  }

  get status(): SpeakerStatus {
    return { failure: this.#failures.write ?? this.#failures.poll, sessions: this.#sessions ?? [] };
  }

  get nodeStatus(): object | undefined {
    return this.#sessions && nodeStatusOf(this.status, this.#advertised.values());
  }

  setSetup(setup: BalancerSetup, passwords: ReadonlyMap<string, string | undefined>): void {
    [this.#setup, this.#passwords, this.#loops] = [setup, passwords, undefined];
    this.#verdicts.of.clear();
    for (const family of this.#contexts.keys()) this.check(family);
    void this.#writing.request();
  }

  follow(context: FollowerContext, { plan, changes, isFull }: Applied): void {
    if (this.#contexts.size === 0) {
      void context.firstSyncs().then(() => {
        this.#hasStarted = true;
        for (const family of this.#contexts.keys()) this.check(family);
        return this.#writing.request();
      });
    }
    this.#contexts.set(context.family, context);
    this.#addresses[context.family] = plan.node.address;
    const touched = this.#announcements.apply(changes);
    for (const address of touched) {
      this.#verdicts.of.delete(address);
      const before = this.#hostsSince.get(address);
      const hosts = commonHosts([...(this.#announcements.get(address)?.values() ?? [])]);
      if (hosts)
        this.#hostsSince.set(address, new Map(hosts.map((name) => [name, before?.get(name) ?? performance.now()])));
      else this.#hostsSince.delete(address);
    }
    if (isFull || touched.size > 0) void this.#writing.request();
  }

  check(family: Family): void {
    if (this.#hasStarted && this.#contexts.has(family)) void this.#guarding.get(family)?.request();
  }

  /** BIRD goes on advertising until the lease ends, which gives a successor that long. */
  async stop(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([this.#writing, this.#polling, ...this.#guarding.values()].map((task) => task.stop()));
  }

  get #circumstances(): string {
    return String([this.#options.cluster.revision, ...[...this.#contexts.values()].map((each) => each.isHealthy())]);
  }

  get #ownPeers(): BgpPeer[] {
    const { cluster, nodeName } = this.#options;
    return this.#setup.peers.filter(({ nodeSelectors }) =>
      anySelects(nodeSelectors, cluster.nodes.get(nodeName)?.labels),
    );
  }

  #guard(family: Family): Promise<void> {
    const { cluster, nodeName } = this.#options;
    if (this.#loops?.revision !== cluster.revision) this.#loops = { revision: cluster.revision, of: new Map() };
    const find = () => findLoops(family, this.#setup, cluster.nodes.get(nodeName), cluster.host);
    return guardAgainst(family, cached(this.#loops.of, family, find));
  }

  async #write(): Promise<void> {
    const { nodeName, cluster, leaseMs } = this.#options;
    this.#writtenFor = this.#circumstances;
    const [peers, before, advertised] = [this.#ownPeers, this.#advertised, this.#judge()];
    const routes = [...advertised.values()];
    const speaking = {
      nodeName,
      addresses: this.#addresses,
      host: cluster.host,
      peers,
      passwords: this.#passwords,
      routes,
    };
    // The file is written before this returns, so a BIRD that the lease starts finds it. Only then can BIRD answer.
    const configuring = this.#bird.configure(renderConfiguration(speaking));
    await Promise.all([configuring, (async () => this.#bird.renewLease(leaseMs))()]);
    this.#advertised = advertised;
    this.#tell([...advertised.keys()].filter((address) => !before.has(address)));
  }

  #judge(): Map<string, BgpRoute[]> {
    const { nodeName: name, cluster, ignoresExcludeLabel } = this.#options;
    const advertiser = { name, node: cluster.nodes.get(name), peers: this.#setup.peers, ignoresExcludeLabel };
    const nodeAddresses = new Set([...cluster.nodes.values()].flatMap(addressesOf));
    const isHealthy = new Map([...this.#contexts].map(([family, context]) => [family, context.isHealthy()]));
    const advertised = new Map<string, BgpRoute[]>();
    if (this.#verdicts.revision !== cluster.revision) this.#verdicts = { revision: cluster.revision, of: new Map() };
    for (const [address, services] of this.#announcements) {
      const hosts = this.#hostsSince.get(address);
      // Rules that cannot be kept up to date are still better than no route.
      const hasOthers = (hosts ?? cluster.nodes).size > 1;
      if (nodeAddresses.has(address) || (hasOthers && !isHealthy.get(familyOf(address)))) continue;
      const routes = this.#verdicts.of.get(address) ?? routesOf(address, [...services.values()], advertiser);
      this.#verdicts.of.set(address, routes);
      if (typeof routes !== 'string') advertised.set(address, routes);
      const last = this.#advertised.get(address);
      const isHandingOver =
        routes === 'no-local-endpoint' &&
        [...services.values()].every(({ isServedHere }) => isServedHere) &&
        hosts?.size &&
        performance.now() - Math.min(...hosts.values()) < HAND_OVER_MS;
      if (!last || !isHandingOver) continue;
      advertised.set(address, last);
      this.#writtenFor = undefined;
    }
    return advertised;
  }

  #tell(added: readonly string[]): void {
    const note = `announcing from node "${this.#options.nodeName}" with protocol "bgp"`;
    for (const address of added.length > MOST_EVENTS ? [] : added) {
      for (const key of this.#announcements.get(address)?.keys() ?? [])
        this.#contexts.get(familyOf(address))?.report.tellService(key, 'nodeAssigned', 'Announce', note);
    }
  }

  async #poll(): Promise<void> {
    if (this.#writtenFor !== this.#circumstances) void this.#writing.request();
    else this.#bird.renewLease(this.#options.leaseMs);
    const protocols = await this.#bird.readProtocols().catch((error) => {
      this.#noteSessions(new Map());
      throw error;
    });
    this.#noteSessions(protocols);
  }

  #noteSessions(protocols: Awaited<ReturnType<Bird['readProtocols']>>): void {
    const before = this.#sessions ?? [];
    this.#sessions = this.#ownPeers.map(({ name: peer, address, port, source }) => {
      const { state = 'unknown', error, cause, exported = 0 } = protocols.get(protocolName(peer)) ?? {};
      const [isUp, hasPassword] = [state === 'Established', this.#passwords.get(peer) !== undefined];
      return {
        peer,
        address,
        port,
        source,
        hasPassword,
        isUp,
        state,
        error: isUp ? undefined : error,
        cause: isUp ? undefined : cause,
        prefixes: exported,
      };
    });
    for (const session of this.#sessions) {
      const { isUp = false, error } = before.find(({ peer }) => peer === session.peer) ?? {};
      if (isUp !== session.isUp || (session.error && session.error !== error)) this.#options.onSession(session);
    }
  }
}
