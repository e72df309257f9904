// Takes a node over from earlier proxies: carries their session affinity, and then removes what they left.

import { FAMILIES, type Family } from '../../base/address.js';
import { describeError, FairleadError } from '../../base/errors.js';
import { Task } from '../../base/task.js';
import type { ModeName } from '../../model/options.js';
import type { FamilyPlan, KnownClient } from '../../model/plan.js';
import { removeAnnouncements, removeLoopGuard } from '../announcer/follower.js';
import { removeForwardingException } from '../firewall/exception.js';
import type { Follower, FollowerContext } from '../follower.js';
import { removeServiceRoutes } from '../service-routes.js';

/**
 * Address translation comes before IPVS on a packet's way, so the virtual servers are the last resort and go last.
 * kube-proxy's ipsets go with them, which the kernel allows only once no iptables rule refers to them.
 */
const REMOVAL_ORDER: readonly ModeName[] = ['nftables', 'iptables', 'ipvs'];

/** Time for the answer to a datagram that is under way, and the least between two looks at what still drains. */
const DRAIN_POLL_MS = 1000;
/** Each look walks through conntrack. */
const DRAIN_REST_FACTOR = 20;

export class Takeover implements Follower {
  readonly #context: FollowerContext;
  readonly #task: Task;
  #stage: 'waiting' | 'removing' | 'removed' | 'draining' = 'waiting';

  constructor(context: FollowerContext) {
    this.#context = context;
    this.#task = new Task({
      run: () => (this.#stage === 'removing' ? this.#removeOtherModes() : this.#drain()),
      onError: context.report.failure("remove an earlier proxy's rules"),
      rest: (tookMs) => Math.max(DRAIN_POLL_MS, this.#stage === 'draining' ? tookMs * DRAIN_REST_FACTOR : 0),
    });
  }

  async prepare({ services }: FamilyPlan): Promise<void> {
    const { family, log, readClients, adoptClients } = this.#context;
    const plans = [...services.values()].filter(({ affinitySeconds }) => affinitySeconds > 0);
    if (plans.length === 0) return;
    const found = await Promise.all(
      REMOVAL_ORDER.map((mode) =>
        readClients(mode, plans).catch((error) => {
          log.warn("Cannot read an earlier proxy's session affinity; its clients are placed afresh", {
            family,
            mode,
            error,
          });
          return [];
        }),
      ),
    );
    // IPVS remembers a client for each frontend. The latest connection decides.
    const latestLast = found.flat().sort((one, other) => one.secondsLeft - other.secondsLeft);
    const keyOf = ({ service, portName, address }: KnownClient): string => `${service}/${portName} ${address}`;
    const clients = [...new Map(latestLast.map((client) => [keyOf(client), client])).values()];
    if (clients.length === 0) return;
    adoptClients(clients);
    log.info('Carrying session affinity over', { family, clients: clients.length });
  }

  follow(): void {
    if (this.#stage !== 'waiting') return;
    this.#stage = 'removing';
    void this.#task.request();
  }

  stop(): Promise<void> {
    return this.#task.stop();
  }

  async #removeOtherModes(): Promise<void> {
    const { family, mode, log, ...proxy } = this.#context;
    // Removing old rules loads modules and starts programs, which would slow the other family's first sync.
    await proxy.firstSyncs();
    if (!proxy.cluster?.speaker) await removeLoopGuard(family);
    // nftables mode replaces kube-proxy's table as it syncs. The other two have leftovers of their own kind:
    // chains in the other iptables backend, and kube-proxy's ipsets.
    const others = REMOVAL_ORDER.filter((name) => name !== 'nftables' || mode !== 'nftables');
    const removed = await tryAll(others.map((name) => removalOf(name, family, proxy.cleanUpMode)));
    const modes = others.filter((_, index) => removed[index]);
    this.#stage = 'removed';
    void this.#task.request();
    if (modes.length === 0) return;
    log.info("Removed an earlier proxy's rules", { family, modes });
    // Until now those rules could still pin a flow to an endpoint that is gone.
    proxy.followAgain();
  }

  async #drain(): Promise<void> {
    const { family, log, drainIpvs } = this.#context;
    if (!(await drainIpvs())) {
      if (this.#stage === 'draining') log.info("The earlier proxy's last connection has ended", { family });
      return;
    }
    if (this.#stage !== 'draining') log.info('IPVS goes on serving the connections that it had', { family });
    this.#stage = 'draining';
    void this.#task.request();
  }
}

type CleanUp = (mode: ModeName, family: Family) => Promise<boolean>;

/** Has `cleanUp` see to each mode, and removes what belongs to none. Resolves to whether there was anything. */
export async function cleanUpAll(cleanUp: CleanUp, families = FAMILIES): Promise<boolean> {
  const steps = families.flatMap((family) => [
    { what: `the ${family} announcements`, remove: () => removeAnnouncements(family) },
    { what: `the ${family} loop guard`, remove: () => removeLoopGuard(family) },
    ...REMOVAL_ORDER.map((name) => removalOf(name, family, cleanUp)),
    { what: `the ${family} forwarding exception`, remove: () => removeForwardingException(family) },
    { what: `the ${family} routes to Services`, remove: () => removeServiceRoutes(family) },
  ]);
  return (await tryAll(steps)).includes(true);
}

interface Removal {
  readonly what: string;
  remove(): Promise<boolean>;
}

function removalOf(name: ModeName, family: Family, cleanUp: CleanUp): Removal {
  return { what: `${name} mode's ${family} rules`, remove: () => cleanUp(name, family) };
}

/** A step that fails does not keep the others from being tried. */
async function tryAll(steps: readonly Removal[]): Promise<boolean[]> {
  const removed: boolean[] = [];
  const failures: string[] = [];
  for (const { what, remove } of steps) {
    try {
      removed.push(await remove());
    } catch (error) {
      failures.push(`${what}: ${describeError(error)}`);
    }
  }
  if (failures.length > 0) throw new FairleadError('CLEANUP_FAILED', `Could not remove ${failures.join('; ')}`);
  return removed;
}
