// The virtual servers that a Service's plan asks for.
import {
  IP_VS_SVC_F_PERSISTENT,
  IP_VS_SVC_F_SCHED_FALLBACK,
  IP_VS_SVC_F_SCHED_PORT,
  type IpvsDestination,
  type ServerAddress,
  type ServerSettings,
  serverName,
} from '../../kernel/ipvs/objects.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Endpoint, Frontend, NodeRules, PoolName, Scheduler, ServicePlan, ServicePort } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';
import {
  endpointAt,
  isTooLargeForIpvs,
  kernelNameOf,
  poolOfServer,
  schedulingOf,
  whyNoServer,
} from '../../model/schedulers.js';
import { rotate } from '../../model/slots.js';

const SH_BUCKETS = 256;

export interface WantedServer {
  readonly name: string;
  readonly address: ServerAddress;
  readonly serviceKey: string;
  readonly port: ServicePort;
  readonly frontend: Frontend;
  readonly settings: ServerSettings;
  /** The pool that IPVS picks from. Routes to any other are translated by nftables. */
  readonly pool?: PoolName;
  /** In the order in which the scheduler should see them. */
  readonly destinations: readonly IpvsDestination[];
}

export function serverAddressOf({ protocol }: ServicePort, { address, port }: Frontend): ServerAddress {
  return { protocol: PROTOCOL_NUMBERS[protocol], address, port };
}

export function serverNamesOf(plan: ServicePlan, among: (frontend: Frontend) => boolean = () => true): string[] {
  return plan.ports.flatMap((port) =>
    (isRange(port) ? [] : port.frontends).filter(among).map((frontend) => serverName(serverAddressOf(port, frontend))),
  );
}

/** Such a server cannot be left to drain, since it would take the packets that a node-local cache keeps for itself. */
export function heldServerNames(plan: ServicePlan): string[] {
  return plan.clusterIPHeldByHost
    ? serverNamesOf(plan, (frontend) => whyNoServer(plan, frontend) === 'address-held')
    : [];
}

export function wantedServers(plan: ServicePlan, node: NodeRules): WantedServer[] {
  if (isTooLargeForIpvs(plan)) return [];
  return plan.ports.flatMap((port) =>
    port.frontends
      .filter((frontend) => !whyNoServer(plan, frontend))
      .map((frontend) => wantedServer(plan, port, frontend, node)),
  );
}

/** A server keeps its destinations while rules pick for it, so that connections from before go on. */
function wantedServer(plan: ServicePlan, port: ServicePort, frontend: Frontend, node: NodeRules): WantedServer {
  const address = serverAddressOf(port, frontend);
  const forwardsTo = poolOfServer(frontend);
  const scheduling = forwardsTo && schedulingOf(node, plan, port, frontend, forwardsTo);
  const pool = scheduling?.by === 'ipvs' ? forwardsTo : undefined;
  const settings = settingsFor(scheduling?.by === 'ipvs' ? scheduling.scheduler : plan.scheduler, plan.affinitySeconds);
  // When the rules pick the endpoint that is the frontend itself, the packet stays as it is and meets this server.
  const itself = !pool && endpointAt(frontend, port.cluster.endpoints);
  const endpoints = fitWeights(settings.scheduler, itself ? [itself] : forwardsTo ? port[forwardsTo].endpoints : []);
  const destinations = hashesClients(settings.scheduler) ? endpoints : rotate(endpoints, node.rotation);
  return { name: serverName(address), address, serviceKey: plan.key, port, frontend, settings, pool, destinations };
}

function settingsFor(scheduler: Scheduler, affinitySeconds: number): ServerSettings {
  const name = kernelNameOf(scheduler);
  let flags = affinitySeconds > 0 ? IP_VS_SVC_F_PERSISTENT : 0;
  // Without it, the clients that hash to a draining destination are refused.
  if (hashesClients(name)) flags |= IP_VS_SVC_F_SCHED_FALLBACK;
  // As under kube-proxy.
  if (scheduler === 'ipvs:mh') flags |= IP_VS_SVC_F_SCHED_PORT;
  return { scheduler: name, flags, persistenceSeconds: affinitySeconds };
}

/** The outcome then depends on the order of the destinations, and on those that only drain. */
export function hashesClients(kernelName: string): boolean {
  return kernelName === 'mh' || kernelName === 'sh';
}

/** `dh` has no fallback: it may pick a destination of weight 0 and then refuses every connection. */
export function canSkipDraining(kernelName: string): boolean {
  return kernelName !== 'dh';
}

/** `sh` gives each destination in turn as many buckets as its weight, so heavy ones would leave none for the last. */
function fitWeights(kernelName: string, endpoints: readonly Endpoint[]): readonly Endpoint[] {
  const total = endpoints.reduce((sum, { weight }) => sum + weight, 0);
  if (kernelName !== 'sh' || total <= SH_BUCKETS) return endpoints;
  return endpoints.map((endpoint) => ({
    ...endpoint,
    weight: Math.max(1, Math.floor((endpoint.weight * SH_BUCKETS) / total)),
  }));
}
