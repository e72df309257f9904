// Finds the draining destinations that can go without cutting a connection.
import { type Family, formatPeer } from '../../base/address.js';
import { Pacer } from '../../base/task.js';
import { type Flow, listFlows } from '../../kernel/conntrack/flows.js';
import type { IpvsClient } from '../../kernel/ipvs/client.js';
import { type IpvsDestination, type ListedDestination, serverName } from '../../kernel/ipvs/objects.js';
import { NETLINK_NETFILTER } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import { isDraining, type OwnedServer, type ServerStep } from './servers.js';
import { removal, reordering, type ServerTransition, withoutDestinations } from './transition.js';
import { hashesClients } from './wanted.js';

/** After reading conntrack, it rests this many times as long. */
const REST_FACTOR = 100;
/** Rest that is owed may run up to this before a read is put off. */
const CREDIT_MS = 5000;
/** On a busy node a read may also have been slow because it waited for the processor. */
const LONGEST_REST_MS = 20_000;

interface Reading {
  readonly server: OwnedServer;
  readonly destinations: readonly ListedDestination[];
}

const isIdle = ({ weight, activeConnections }: ListedDestination): boolean => weight === 0 && activeConnections === 0;

export class DrainSurvey {
  readonly #client: IpvsClient;
  readonly #family: Family;
  #restUntil = 0;

  constructor(client: IpvsClient, family: Family) {
    this.#client = client;
    this.#family = family;
  }

  /** Only reads. A step holds for as long as its `before` is current. */
  async stepsFor(servers: readonly OwnedServer[]): Promise<ServerStep[]> {
    const readings: Reading[] = [];
    const pacer = new Pacer();
    for (const server of servers) {
      readings.push({ server, destinations: await this.#client.listDestinations(server.address) });
      if (pacer.due()) await pacer.pause();
    }
    const open = await this.#findOpenConnections(readings);
    return readings.flatMap(({ server, destinations }) => {
      const { name, address, wanted } = server;
      const hasEnded = (destination: ListedDestination): boolean =>
        destination.inactiveConnections === 0 ||
        (address.protocol === PROTOCOL_NUMBERS.TCP && open?.has(`${name} ${formatPeer(destination)}`) === false);
      const isQuiet = destinations.every(({ activeConnections }) => activeConnections === 0);
      const transition = tidying(server, destinations.filter(isIdle).filter(hasEnded), isQuiet);
      return transition.operations.length > 0 ? { name, address, before: server, wanted, transition } : [];
    });
  }

  /**
   * IPVS counts a half-closed connection, which may still carry a long answer, with those that only wait out two
   * minutes of TIME_WAIT. Conntrack tells them apart. Undefined when it was not asked.
   */
  async #findOpenConnections(readings: readonly Reading[]): Promise<Set<string> | undefined> {
    const protocol = PROTOCOL_NUMBERS.TCP;
    const doubtful = readings
      .filter(({ server }) => server.address.protocol === protocol)
      .filter(({ destinations }) => destinations.some((one) => isIdle(one) && one.inactiveConnections > 0));
    if (doubtful.length === 0 || performance.now() + CREDIT_MS < this.#restUntil) return undefined;

    const names = new Set(doubtful.map(({ server }) => server.name));
    const ports = new Set(doubtful.map(({ server }) => server.address.port));
    const filter = { protocol, dialledPort: ports.size === 1 ? [...ports][0] : undefined };
    const nameOf = ({ dialled }: Flow): string => serverName({ protocol, ...dialled });
    const flows = await withSocket(NETLINK_NETFILTER, async (socket) => {
      // Closing the socket is not counted: it only waits, for whoever is committing to nftables.
      const startedAt = performance.now();
      const open = await listFlows(socket, this.#family, filter, (flow) => !flow.isClosed && names.has(nameOf(flow)));
      const restMs = Math.min((performance.now() - startedAt) * REST_FACTOR, LONGEST_REST_MS);
      this.#restUntil = Math.max(this.#restUntil, startedAt) + restMs;
      return open;
    });
    return new Set(flows.map((flow) => `${nameOf(flow)} ${formatPeer(flow.server)}`));
  }
}

/** Moving a destination deletes it for an instant, so that waits until no connection is active. */
function tidying(
  { address, state, wanted }: OwnedServer,
  drained: IpvsDestination[],
  isQuiet: boolean,
): ServerTransition {
  const pruned = withoutDestinations(address, state, drained);
  if (!wanted) return pruned.state.destinations.length === 0 ? removal(address) : pruned;
  if (!isQuiet || isDraining(pruned.state) || !hashesClients(state.settings.scheduler)) return pruned;
  const ordered = reordering(wanted, pruned.state);
  return { operations: [...pruned.operations, ...ordered.operations], state: ordered.state };
}
