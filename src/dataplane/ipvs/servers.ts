// The virtual servers that are ours: what the kernel holds of each, and what it should hold.

import { formatPeer } from '../../base/address.js';
import { describeError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { Pacer } from '../../base/task.js';
import type { IpvsClient } from '../../kernel/ipvs/client.js';
import {
  type ListedDestination,
  type ListedServer,
  type ServerAddress,
  serverName,
} from '../../kernel/ipvs/objects.js';
import type { PortTraffic } from '../dataplane.js';
import {
  areSameSettings,
  removal,
  reordering,
  retirement,
  type ServerState,
  type ServerTransition,
  transitionTo,
  withoutDestinations,
} from './transition.js';
import { hashesClients, type WantedServer } from './wanted.js';

/** Never mutated, so that work that began with one can tell whether it is still current. */
export interface OwnedServer {
  readonly name: string;
  readonly address: ServerAddress;
  readonly state: ServerState;
  /** Absent once its frontend is gone and it only drains. */
  readonly wanted?: WantedServer;
}

export interface ServerStep {
  readonly name: string;
  readonly address: ServerAddress;
  readonly before?: OwnedServer;
  readonly wanted?: WantedServer;
  readonly transition: ServerTransition;
}

/** No destination is written with it, so one that someone gave limits or another forwarding method is set again. */
const ALTERED_WEIGHT = -1;
const NO_TRAFFIC = { packetsIn: 0, packetsOut: 0, bytesIn: 0, bytesOut: 0, activeConnections: 0 };

export function isDraining({ destinations }: ServerState): boolean {
  return destinations.some(({ weight }) => weight === 0);
}

export class VirtualServers {
  readonly #client: IpvsClient;
  readonly #log: Logger;
  #owned = new Map<string, OwnedServer>();
  readonly #untidy = new Set<string>();

  constructor(client: IpvsClient, log: Logger) {
    this.#client = client;
    this.#log = log;
  }

  get owned(): ReadonlyMap<string, OwnedServer> {
    return this.#owned;
  }

  /** The names of those that drain, or that hash with their destinations out of order. */
  get untidy(): ReadonlySet<string> {
    return this.#untidy;
  }

  /** Forgets what it believed, and reads the servers that it owned and those that are `recorded` as ours. */
  async reload(recorded: readonly ServerAddress[]): Promise<void> {
    const known = [...this.#owned.values()].map(({ address }) => address);
    const owned = new Map<string, OwnedServer>();
    const pacer = new Pacer();
    for (const [name, listed] of await this.#client.getServers([...known, ...recorded])) {
      owned.set(name, { ...(await this.#read(listed)), wanted: this.#owned.get(name)?.wanted });
      if (pacer.due()) await pacer.pause();
    }
    this.#owned = owned;
    this.#untidy.clear();
  }

  /**
   * A step for each wanted server, but for those that another program has made: they stay its own.
   * Nobody else serves a ClusterIP, so a server there is kube-proxy's or an earlier run's, and so are its siblings.
   */
  async stepsTo(servers: readonly WantedServer[]): Promise<ServerStep[]> {
    const unknown = servers.filter(({ name }) => !this.#owned.has(name));
    const found = await this.#client.getServers(unknown.map(({ address }) => address));
    const inherited = new Set(
      unknown.filter(({ name, frontend }) => frontend.kind === 'clusterIP' && found.has(name)).map(({ port }) => port),
    );
    const steps: ServerStep[] = [];
    const pacer = new Pacer();
    for (const wanted of servers) {
      const { name, address } = wanted;
      const listed = found.get(name);
      if (listed && !inherited.has(wanted.port)) {
        const fields = { server: name, service: wanted.serviceKey };
        this.#log.warn("Another program's virtual server has this address, so nftables serves the frontend", fields);
        continue;
      }
      const before = listed ? await this.#read(listed) : this.#owned.get(name);
      steps.push({ name, address, before, wanted, transition: transitionTo(wanted, before?.state) });
      if (pacer.due()) await pacer.pause();
    }
    return steps;
  }

  /** Lets a server drain, unless it must go `atOnce`. */
  stepsAwayFrom(name: string, { atOnce }: { atOnce: boolean }): ServerStep[] {
    const before = this.#owned.get(name);
    if (!before) return [];
    const { address, state } = before;
    return [{ name, address, before, transition: atOnce ? removal(address) : retirement(address, state) }];
  }

  /** Resolves to the number of operations. After an error, only `reload` tells what the kernel holds. */
  async take(steps: readonly ServerStep[]): Promise<number> {
    // Ownership comes first, since a write that fails may yet have added some.
    for (const { name, address, wanted, transition } of steps) {
      if (transition.state) this.#remember({ name, address, wanted, state: transition.state });
    }
    const operations = steps.flatMap(({ transition }) => transition.operations);
    for (const { operation, error } of await this.#client.write(operations)) {
      // IPVS takes no broadcast or multicast address, which an EndpointSlice can hold.
      if (operation.kind !== 'addDestination' || error.code !== 'EINVAL') throw error;
      const server = this.#owned.get(serverName(operation.server));
      if (!server) throw error;
      const { state } = withoutDestinations(server.address, server.state, [operation.destination]);
      this.#remember({ ...server, state });
      this.#log.warn('IPVS refused an endpoint', { service: server.wanted?.serviceKey, error: describeError(error) });
    }
    for (const { name, transition } of steps) {
      if (transition.state) continue;
      this.#owned.delete(name);
      this.#untidy.delete(name);
    }
    return operations.length;
  }

  /** IPVS announces nothing. `quick` looks at one server, which is enough to notice a flush. */
  async findDrift(depth: 'quick' | 'full'): Promise<string | undefined> {
    const [first] = this.#owned.values();
    const servers = depth === 'quick' && first ? [first] : [...this.#owned.values()];
    const found = await this.#client.getServers(servers.map(({ address }) => address));
    const pacer = new Pacer();
    for (const { name, state } of servers) {
      const listed = found.get(name);
      if (!listed) return `virtual server ${name} is gone`;
      if (!areSameSettings(listed, state.settings)) return `virtual server ${name} was changed`;
      if (depth === 'full' && fingerprint((await this.#read(listed)).state) !== fingerprint(state)) {
        return `the destinations of virtual server ${name} were changed`;
      }
      if (pacer.due()) await pacer.pause();
    }
    return undefined;
  }

  /** Adds IPVS's own figures, summed over a Service port's virtual servers, to the counts that nftables keeps. */
  async withTraffic(counts: readonly PortTraffic[]): Promise<PortTraffic[]> {
    const servers = [...this.#owned.values()];
    const sums = new Map<string, typeof NO_TRAFFIC>();
    const listed = await this.#client.getServers(servers.map(({ address }) => address));
    const pacer = new Pacer();
    for (const { name, address, wanted } of servers) {
      const traffic = listed.get(name)?.traffic;
      if (!wanted || !traffic?.packetsIn) continue;
      const key = `${wanted.serviceKey}/${wanted.port.name}`;
      const sum = sums.get(key) ?? { ...NO_TRAFFIC };
      for (const figure of ['packetsIn', 'packetsOut', 'bytesIn', 'bytesOut'] as const) sum[figure] += traffic[figure];
      for (const one of await this.#client.listDestinations(address)) sum.activeConnections += one.activeConnections;
      sums.set(key, sum);
      if (pacer.due()) await pacer.pause();
    }
    return counts.map((port) => ({ ...port, ipvs: sums.get(`${port.service}/${port.portName}`) ?? NO_TRAFFIC }));
  }

  #remember(server: OwnedServer): void {
    const { name, wanted, state } = server;
    this.#owned.set(name, server);
    const isUntidy =
      !wanted ||
      isDraining(state) ||
      (hashesClients(state.settings.scheduler) && reordering(wanted, state).operations.length > 0);
    if (isUntidy) this.#untidy.add(name);
    else this.#untidy.delete(name);
  }

  async #read(listed: ListedServer): Promise<OwnedServer> {
    const { protocol, address, port, scheduler, flags, persistenceSeconds } = listed;
    const believed = ({ address, port, weight, isPlainNat }: ListedDestination) => ({
      address,
      port,
      weight: isPlainNat ? weight : ALTERED_WEIGHT,
    });
    const destinations = (await this.#client.listDestinations(listed)).map(believed);
    const state = { settings: { scheduler, flags, persistenceSeconds }, destinations };
    return { name: serverName(listed), address: { protocol, address, port }, state };
  }
}

function fingerprint({ destinations }: ServerState): string {
  return destinations.map((destination) => `${formatPeer(destination)}*${destination.weight}`).join();
}
