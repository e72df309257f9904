// Which addresses of the Service ranges are nobody's. A connection to one would leave by the default route, and loop
// where a router sends the range back to the nodes. But a LAN, a VPN or pods may share the range, and stay reachable.
import { canonicalAddress } from '../base/address.js';
import { type Cidr, cidrContains, cidrsOverlap, disjointCidrs, subtractCidrs } from '../base/cidr.js';
import type { EndpointSlice, ServiceObject } from './objects.js';
import type { HostRoute } from './options.js';

/** A range with more foreign parts than this is left alone. Each part costs rules, and a full sync as it comes or goes. */
const MOST_FOREIGN_PARTS = 32;

const NONE: readonly string[] = [];

export function guardedRanges(
  serviceCIDRs: readonly Cidr[],
  routes: readonly HostRoute[],
  pods: readonly Cidr[],
): Cidr[] {
  return serviceCIDRs.flatMap((range) => {
    const routed = routes.filter((route) => leadsToHosts(route, range)).map(({ destination }) => destination);
    const foreign = disjointCidrs([...routed, ...pods.filter((cidr) => cidrsOverlap(cidr, range))]);
    return foreign.length > MOST_FOREIGN_PARTS ? [] : subtractCidrs(range, foreign);
  });
}

function leadsToHosts({ destination, source }: HostRoute, range: Cidr): boolean {
  // VPNs write their default route as two halves.
  if (destination.prefixLength <= 1 || !cidrsOverlap(destination, range)) return false;
  // A route to just the Service range is there to let the node dial Services, unless the node itself lives in it.
  return destination.prefixLength !== range.prefixLength || (source !== undefined && cidrContains(range, source));
}

/** The guarded addresses that a Service shows to be somebody's: another proxy's, a load balancer's or an endpoint's. */
export function sparedAddresses(
  service: ServiceObject,
  slices: readonly EndpointSlice[],
  isGuarded: (address: string) => boolean,
): readonly string[] {
  let spared: Set<string> | undefined;
  const consider = (text: string): void => {
    const address = canonicalAddress(text);
    if (address !== undefined && isGuarded(address)) spared = (spared ?? new Set()).add(address);
  };
  if (service.proxyName !== undefined) service.clusterIPs.forEach(consider);
  for (const { ip } of service.ingress) consider(ip);
  for (const { endpoints } of slices) for (const { address } of endpoints) consider(address);
  return spared ? [...spared].sort() : NONE;
}
