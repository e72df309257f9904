// Which frontends nftables hands to IPVS. It translates the others itself, just as in nftables mode.

import { formatPeer } from '../../base/address.js';
import { serverName } from '../../kernel/ipvs/objects.js';
import type { PoolName, ServicePlan, ServicePort } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';
import { isTooLargeForIpvs, poolOfServer } from '../../model/schedulers.js';
import type { DelegatedFrontend } from '../nft-rules/frontend.js';
import { isDraining, type OwnedServer, type ServerStep } from './servers.js';
import type { ServerState } from './transition.js';
import { canSkipDraining, serverAddressOf, serverNamesOf, type WantedServer } from './wanted.js';

/** The pool that a frontend's virtual server takes, by the server's name. */
export type Delegation = (name: string) => PoolName | undefined;

/** The last copy of each port. The rules skip a port that is the very one that they have. */
const copies = new WeakMap<ServicePort, ServicePort>();

/** The plan itself, if it says so already. */
export function delegate(plan: ServicePlan, delegation: Delegation): ServicePlan {
  if (isTooLargeForIpvs(plan)) return plan;
  const ports = plan.ports.map((port) => {
    if (isRange(port)) return port;
    const pools = port.frontends.map((frontend) => delegation(serverName(serverAddressOf(port, frontend))));
    const fits = ({ frontends }: ServicePort): boolean =>
      frontends.every(({ delegated }: DelegatedFrontend, index) => delegated === pools[index]);
    const known = copies.get(port) ?? port;
    if (fits(known)) return known;
    const copy = {
      ...port,
      frontends: port.frontends.map((frontend, index) => ({ ...frontend, delegated: pools[index] })),
    };
    copies.set(port, copy);
    return copy;
  });
  return ports.every((port, index) => port === plan.ports[index]) ? plan : { ...plan, ports };
}

/** The frontends, by name, whose every connection nftables translates under this plan. */
export function translatedBy(plan: ServicePlan): string[] {
  return serverNamesOf(
    plan,
    (frontend: DelegatedFrontend) => !frontend.delegated && poolOfServer(frontend) !== undefined,
  );
}

export function poolAtRest(server: OwnedServer | undefined): PoolName | undefined {
  return server?.wanted && canSchedule(server.state) ? server.wanted.pool : undefined;
}

/** IPVS has no transactions. Where a step passes through a state that fails connections, nftables stands in. */
export function poolDuring({ before, wanted, transition }: ServerStep): PoolName | undefined {
  if (!wanted || !transition.state || !canSchedule(transition.state)) return undefined;
  // While the kernel swaps schedulers, which takes some milliseconds, it has none.
  const swapsScheduler = before && before.state.settings.scheduler !== wanted.settings.scheduler;
  return swapsScheduler || (before && narrowsToLocal(before, wanted)) ? undefined : wanted.pool;
}

/** Masquerading would stop while connections still go to other nodes. */
function narrowsToLocal(before: OwnedServer, wanted: WantedServer): boolean {
  if (wanted.pool !== 'local' || before.wanted?.pool === 'local') return false;
  const staying = new Set(wanted.destinations.map(formatPeer));
  return before.state.destinations.some((one) => one.weight !== 0 && !staying.has(formatPeer(one)));
}

function canSchedule(state: ServerState): boolean {
  return canSkipDraining(state.settings.scheduler) || !isDraining(state);
}
