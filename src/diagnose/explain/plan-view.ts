// What the model decides for one connection, with its own reasons.

import { formatPeer } from '../../base/address.js';
import type { Decision, Destination, Match } from '../../model/decide.js';
import { type LeftOutReason, whyLeftOut } from '../../model/endpoints.js';
import type { FrontendKind, PoolReason, Scheduler } from '../../model/plan.js';
import { ANY_LOCAL, type Endpoint, type PoolName } from '../../model/plan.js';
import { DECISION_REASONS, LEFT_OUT_REASONS, POOL_REASONS } from '../../model/reasons.js';
import { SCHEDULING_REASONS, type Scheduling, type SchedulingReason, schedulingOf } from '../../model/schedulers.js';
import { sharesOf } from '../../model/slots.js';
import type { PlayedClient } from '../clients.js';
import type { Inspection } from '../inspection.js';

interface Reasoned<Reason> {
  readonly reason: Reason;
  readonly because: string;
}

export interface ListedEndpoint {
  readonly address: string;
  readonly port: number;
  readonly pod?: string;
  readonly node?: string;
}

interface UsedEndpoint extends ListedEndpoint {
  /** Of new connections, from 0 to 1. */
  readonly share: number;
  readonly masqueraded: boolean;
  /** The source address that it sees. Absent when that is an address of a node whose routes are not known. */
  readonly sees?: string;
}

export interface PlanView extends Reasoned<Decision['reason']> {
  readonly client: PlayedClient;
  readonly destination: Destination;
  readonly service?: string;
  readonly frontend?: FrontendKind;
  readonly portName?: string;
  readonly action: Decision['action'];
  readonly masquerade?: boolean;
  /** The one in force for this client. `scheduling` says why it may not be the one that was asked for. */
  readonly scheduler?: Scheduler;
  readonly scheduling?: Reasoned<SchedulingReason> & { readonly asked: Scheduler };
  readonly affinitySeconds?: number;
  readonly hasServiceAffinity?: boolean;
  readonly pool?: Reasoned<PoolReason>;
  readonly endpoints: readonly UsedEndpoint[];
  readonly leftOut: readonly (ListedEndpoint & Reasoned<LeftOutReason>)[];
}

export async function viewPlan(
  inspection: Inspection,
  client: PlayedClient,
  destination: Destination,
  decision: Decision,
): Promise<PlanView> {
  const { action, reason } = decision;
  const common = { client, destination, action, reason, because: DECISION_REASONS[reason], endpoints: [], leftOut: [] };
  if (!('match' in decision)) return { ...common, service: 'service' in decision ? decision.service.key : undefined };
  const { service, port, frontend } = decision.match;
  const about = { ...common, service: service.key, frontend: frontend.kind, portName: port.name };
  if (reason === 'source-not-allowed') return about;

  const poolName = decision.action === 'forward' ? decision.poolName : action === 'drop' ? 'local' : 'cluster';
  const pool = port[poolName];
  const candidates = new Map(
    inspection.planner
      .candidatesOf(service, port)
      .map((each) => ({ ...each, endpoint: { ...each.endpoint, port: each.endpoint.port || frontend.port } }))
      .map((each) => [formatPeer(each.endpoint), each]),
  );
  const listed = (endpoint: Endpoint): ListedEndpoint => {
    const { pod, nodeName: node } = candidates.get(formatPeer(endpoint))?.listing ?? {};
    return { address: endpoint.address, port: endpoint.port, pod, node };
  };
  const used = new Set(action === 'forward' ? pool.endpoints.map(formatPeer) : []);
  const leftOut = [...candidates].flatMap(([peer, candidate]) => {
    if (used.has(peer)) return [];
    const why = whyLeftOut(candidate, poolName, pool);
    return { ...listed(candidate.endpoint), reason: why, because: LEFT_OUT_REASONS[why] };
  });
  if (decision.action !== 'forward') return { ...about, leftOut };

  const scheduling = schedulingFor(inspection, decision.match, poolName);
  const endpoints: UsedEndpoint[] = [];
  for (const [endpoint, share] of sharesOf(scheduling.scheduler, pool.endpoints)) {
    const masqueraded = decision.masquerade || endpoint.address === client.address;
    const sees = masqueraded ? await masqueradeAddress(inspection, client, endpoint.address) : client.address;
    endpoints.push({ ...listed(endpoint), share, masqueraded, sees });
  }
  return {
    ...about,
    masquerade: decision.masquerade,
    scheduler: scheduling.scheduler,
    scheduling: { asked: service.scheduler, reason: scheduling.reason, because: SCHEDULING_REASONS[scheduling.reason] },
    affinitySeconds: service.affinitySeconds,
    hasServiceAffinity: service.hasServiceAffinity,
    pool: { reason: pool.reason, because: POOL_REASONS[pool.reason] },
    endpoints,
    leftOut,
  };
}

function schedulingFor(
  { plans, proxy }: Inspection,
  { service, port, frontend }: Match,
  pool: PoolName,
): Pick<Scheduling, 'scheduler' | 'reason'> {
  // kube-proxy has one scheduler for everything.
  if (proxy?.program === 'kube-proxy') return { scheduler: service.scheduler, reason: 'as-asked' };
  const shared =
    frontend.kind === 'nodePort' && port.frontends.find(({ address }) => address === ANY_LOCAL[service.family]);
  return schedulingOf(plans[service.family].node, service, port, shared || frontend, pool);
}

async function masqueradeAddress(
  { network }: Inspection,
  client: PlayedClient,
  endpoint: string,
): Promise<string | undefined> {
  // A packet that stays on the host passes no masquerading rule.
  if (network?.isLocal(endpoint) && client.link !== undefined) return client.address;
  return network?.masqueradeAddress(endpoint, await network.route({ destination: endpoint }));
}
