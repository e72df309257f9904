// What the built-in load balancer does with a Service's addresses, by the running proxy's account.
import { namedAddresses } from '../model/balancer/allocation.js';
import { CANDIDACY_REASONS } from '../model/balancer/announcing.js';
import { formatRange } from '../model/balancer/pools.js';
import { ROUTING_REASONS, routesOf } from '../model/balancer/routing.js';
import { isBalanced } from '../model/balancer/service.js';
import { poolOf } from '../model/balancer/setup.js';
import type { ServiceObject } from '../model/objects.js';
import type { Announcement } from '../model/plan.js';
import type { AnnouncerStatus } from '../model/status.js';
import { listSome } from './findings/finding.js';
import type { Inspection } from './inspection.js';
import { plansOf } from './target.js';

type Announced = AnnouncerStatus['addresses'][number];

export interface BalancedAddress extends Announced {
  /** Why the Service has the address, and who answers for it and why, as sentences. */
  readonly origin: string;
  readonly announcer: string;
  /** Which nodes advertise it by BGP, and why the others do not. Empty without a BGPAdvertisement. */
  readonly routes: readonly string[];
}

/** `keys` names the only Services of interest. */
export function balancedAddresses(inspection: Inspection, keys?: readonly string[]): BalancedAddress[] {
  return Object.values(inspection.proxy?.status?.announcers ?? {})
    .flatMap(({ addresses }) => addresses)
    .filter(({ services }) => !keys || services.some((key) => keys.includes(key)))
    .map((each) => {
      const announcements = each.services
        .flatMap((key) => plansOf(inspection, key).flatMap((plan) => plan.announcements ?? []))
        .filter(({ address }) => address === each.address);
      const origin = originOf(inspection, each, announcements[0]?.pool);
      const routes = routeLines(inspection, each.address, announcements, keys !== undefined);
      return { ...each, origin, announcer: announcerOf(inspection, each), routes };
    });
}

/** The other nodes are judged by the objects. Only this one's sessions are known. */
function routeLines(
  { settings, cluster, nodeName, proxy }: Inspection,
  address: string,
  announcements: readonly Announcement[],
  withOthers: boolean,
): string[] {
  const { balancer } = settings.plan;
  if (!balancer || announcements.every(({ bgp }) => bgp.length === 0)) return [];
  const nodes = new Map(cluster.nodes.map((node) => [node.name, node]));
  const isDown = (peer: string) => proxy?.status?.speaker?.sessions.some((each) => each.peer === peer && !each.isUp);
  const groups = new Map<string, string[]>();
  for (const name of new Set([nodeName, ...(withOthers ? nodes.keys() : [])])) {
    const routes = routesOf(address, announcements, { ...balancer, ...balancer.setup, name, node: nodes.get(name) });
    const text =
      typeof routes === 'string'
        ? `not advertised, since ${ROUTING_REASONS[routes]}`
        : [
            ...new Set(
              routes.map(
                ({ prefix, peer }) =>
                  `${prefix} to ${peer}${name === nodeName && isDown(peer) ? ', whose session is down' : ''}`,
              ),
            ),
          ].join('; ');
    groups.set(text, [...(groups.get(text) ?? []), name]);
  }
  return [...groups].map(([text, names]) => `by BGP from ${listSome(names, 8)}: ${text}`);
}

function originOf({ planner }: Inspection, { address, services }: Announced, pool: string | undefined): string {
  const namer = services.find((key) => {
    const asked = namedAddresses(planner.cluster.services.get(key)?.request ?? {});
    return 'named' in asked && asked.named.includes(address);
  });
  if (namer) return `${namer} asks for this address`;
  return pool ? `it was allocated from the pool ${pool}` : 'the status of the Service lists it';
}

function announcerOf({ nodeName }: Inspection, { isHeld, answeredBy, link, order, reason }: Announced): string {
  if (reason === 'not-advertised') return `no node answers ARP or NDP for it, since ${CANDIDACY_REASONS[reason]}`;
  const candidates =
    order.length > 0
      ? `the candidates are ${order.join(', ')}, and a holder keeps its address`
      : 'no node is a candidate';
  if (isHeld)
    return `${nodeName} answers for it on ${link}${answeredBy ? `, and so does ${answeredBy}` : ''}: ${candidates}`;
  if (answeredBy) return `the machine with hardware address ${answeredBy} answers for it: ${candidates}`;
  if (reason === 'candidate') return `nobody answers for it yet: ${candidates}`;
  return `${nodeName} does not answer for it, since ${CANDIDACY_REASONS[reason]}; ${candidates}`;
}

/** Undefined unless the Service waits for an address from our pool. */
export function whyPending(inspection: Inspection, service: ServiceObject): string | undefined {
  const { plan } = inspection.settings;
  const hasAddress = (): boolean =>
    plansOf(inspection, `${service.namespace}/${service.name}`).some(({ announcements }) => announcements?.length);
  if (
    !plan.balancer ||
    !isBalanced(service, plan) ||
    service.proxyName !== undefined ||
    service.ingress.length > 0 ||
    hasAddress()
  )
    return undefined;
  const { setup, hasNoAllocator } = plan.balancer;
  const pool = setup.pools.flatMap(({ ranges }) => ranges);
  if (pool.length === 0) return 'there is no valid pool';
  const asked = namedAddresses(service.request ?? {});
  if ('fault' in asked) return asked.fault;
  const stray = asked.named.find((address) => !poolOf(setup.pools, address));
  if (stray) return `it asks for ${stray}, which is not in the pool ${pool.map(formatRange).join(', ')}`;
  return hasNoAllocator
    ? 'manifests have no allocator, so it must name an address of the pool'
    : 'no allocator runs, or the address that it could get is taken';
}
