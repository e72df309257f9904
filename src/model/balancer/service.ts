// What the load balancer adds to one Service's plan.
import { canonicalAddress, type Family, familyOf } from '../../base/address.js';
import { cidrContains } from '../../base/cidr.js';
import { type Candidate, isReady, isUsable } from '../endpoints.js';
import type { ServiceObject } from '../objects.js';
import type { PlanOptions } from '../options.js';
import type { Announcement, NodeRules, ServicePlan, ServicePort } from '../plan.js';
import { namedAddresses } from './allocation.js';
import { type Advertisement, anySelects, type BalancerSetup, poolOf } from './setup.js';

export function isBalanced({ request }: ServiceObject, { balancer }: PlanOptions): boolean {
  return balancer !== undefined && request !== undefined && request.className === balancer.className;
}

export function withSetup(options: PlanOptions, setup: BalancerSetup | undefined): PlanOptions {
  return options.balancer && setup ? { ...options, balancer: { ...options.balancer, setup } } : options;
}

/** Manifests have no allocator, so a Service gets the addresses of the pool that it names. */
export function selfServedAddresses(service: ServiceObject, options: PlanOptions): string[] {
  const { balancer } = options;
  if (!balancer?.hasNoAllocator || !service.request || !isBalanced(service, options)) return [];
  const asked = namedAddresses(service.request);
  const { pools } = balancer.setup;
  return 'named' in asked ? asked.named.filter((each) => poolOf(pools, each) ?? poolOf(pools, each, 'former')) : [];
}

/** `candidates` are those of all ports. */
export function planAnnouncements(
  service: ServiceObject,
  ports: readonly ServicePort[],
  candidates: readonly Candidate[],
  { balancer }: PlanOptions,
  rules: Readonly<Record<Family, NodeRules>>,
): Announcement[] {
  // A node whose last pod is terminating still serves, but gives the address to one that has a ready pod.
  const serving = candidates.some(isReady) ? candidates.filter(isReady) : candidates.filter(isUsable);
  const hosts = [...new Set(serving.flatMap(({ listing }) => listing.nodeName ?? []))].sort();
  const nodes = service.externalTrafficPolicy === 'Local' || serving.length === 0 ? hosts : undefined;
  const served = ports.flatMap(({ frontends }) => frontends.filter(({ kind }) => kind === 'loadBalancer'));
  const isServedHere = candidates.some((each) => each.isLocal && isUsable(each));
  const { pools = [], layer2 = [], bgp = [] } = balancer?.setup ?? {};
  return [...new Set(served.map(({ address }) => address))].map((address) => {
    const { serviceCIDRs, podDetector } = rules[familyOf(address)];
    const reserved = [...serviceCIDRs, ...(podDetector?.kind === 'source' ? [podDetector.cidr] : [])];
    const isReserved = reserved.some((cidr) => cidrContains(cidr, address));
    const pool = isReserved ? undefined : (poolOf(pools, address) ?? poolOf(pools, address, 'former'))?.name;
    const applies = (each: Advertisement): boolean =>
      pool !== undefined && each.pools.includes(pool) && anySelects(each.serviceSelectors, service.labels);
    return {
      address,
      orderedBy: canonicalAddress(service.ingress[0]?.ip ?? '') ?? address,
      nodes,
      ...(nodes && isServedHere && { isServedHere }),
      pool,
      layer2: layer2.filter(applies),
      bgp: bgp.filter(applies),
    };
  });
}

/**
 * A router moves flows between nodes when one comes or goes. If every node picks by the client's address, a UDP flow
 * then stays with its pod. TCP gains nothing, since the pod sees the new node's address, and nor does the Local policy.
 */
export function gainsByHashing(service: ServiceObject, { announcements = [], ports }: ServicePlan): boolean {
  return (
    service.scheduler === undefined &&
    service.externalTrafficPolicy === 'Cluster' &&
    announcements.some(({ bgp }) => bgp.length > 0) &&
    ports.some(({ protocol }) => protocol === 'UDP')
  );
}
