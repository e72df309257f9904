// A router sends a node all packets for a prefix that it advertises. Those that no Service takes must not go back.
import { type Family, familyOf } from '../../base/address.js';
import { type Cidr, cidrContains, cidrsOfFamily, containedIn, disjointCidrs, parseCidrs } from '../../base/cidr.js';
import type { NodeObject } from '../objects.js';
import type { HostNetwork, HostRoute } from '../options.js';
import { addressesOf } from './announcing.js';
import { cidrsAround } from './pools.js';
import { anySelects, type BalancerSetup } from './setup.js';

/** A packet loops if it arrives on one link, would leave on another, and is for one of `ranges` and none of `spared`. */
export interface Loops {
  readonly inLinks: readonly string[];
  readonly outLinks: readonly string[];
  readonly ranges: readonly Cidr[];
  /** The node has a way to these that leads to no router, so a real host may have them. */
  readonly spared: readonly Cidr[];
  /** What these send has not come from a router, even where they share a bridge with the way to it. */
  readonly pods: readonly Cidr[];
}

/** It goes by whole pools, and so holds before an address is advertised and after it is withdrawn. */
export function findLoops(
  family: Family,
  setup: BalancerSetup,
  node: NodeObject | undefined,
  host: HostNetwork,
): Loops | undefined {
  const peers = setup.peers.filter(({ nodeSelectors }) => anySelects(nodeSelectors, node?.labels));
  const ranges = disjointCidrs(
    setup.bgp
      .filter(({ nodeSelectors }) => anySelects(nodeSelectors, node?.labels))
      .flatMap(({ pools, prefixLengths }) =>
        setup.pools
          .flatMap(({ name, ranges, former = [] }) => (pools.includes(name) ? [...ranges, ...former] : []))
          .flatMap((range) => (familyOf(range.first) === family ? cidrsAround(range, prefixLengths[family]) : [])),
      ),
  );
  if (peers.length === 0 || ranges.length === 0) return undefined;

  const routes = host.routes.filter(({ kind }) => kind !== 'local');
  const own = node ? addressesOf(node) : [];
  const inLinks = [
    ...peers.flatMap(({ address }) => linksTo(address, routes)),
    ...host.addresses.flatMap(({ address, link }) => (own.includes(address) ? link : [])),
  ];
  const isWider = ({ destination }: HostRoute): boolean => {
    const contains = containedIn([destination]);
    return ranges.some(({ address, prefixLength }) => destination.prefixLength < prefixLength && contains(address));
  };
  const isInRanges = containedIn(ranges);
  const overlapping = routes.filter((route) => isInRanges(route.destination.address) || isWider(route));
  const upstream = overlapping.filter((route) => isWider(route) && (route.gateway || !route.destination.prefixLength));
  const routers = [...peers.map(({ address }) => address), ...upstream.flatMap(({ gateway }) => gateway ?? [])];
  const outLinks = [...inLinks, ...upstream.map(({ link }) => link)];
  const spared = overlapping.filter(
    (route) => outLinks.includes(route.link) && !upstream.includes(route) && !routers.includes(route.gateway ?? ''),
  );
  return {
    inLinks: [...new Set(inLinks)].sort(),
    outLinks: [...new Set(outLinks)].sort(),
    ranges,
    spared: disjointCidrs(spared.map(({ destination }) => destination)),
    pods: cidrsOfFamily(parseCidrs(node?.podCIDRs ?? []), family),
  };
}

export function linksTo(address: string, routes: readonly HostRoute[]): string[] {
  const matching = routes.filter(({ destination }) => cidrContains(destination, address));
  const longest = Math.max(...matching.map(({ destination }) => destination.prefixLength));
  return matching.flatMap(({ destination, link }) => (destination.prefixLength === longest ? link : []));
}
