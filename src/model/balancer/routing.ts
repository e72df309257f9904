// From which nodes an address is advertised by BGP, to which peers, and as what.
import { familyOf } from '../../base/address.js';
import { formatCidr, parseCidr, singleAddressCidr } from '../../base/cidr.js';
import type { NodeObject } from '../objects.js';
import type { Announcement } from '../plan.js';
import { CANDIDACY_REASONS, commonHosts, whyUnable } from './announcing.js';
import { anySelects, type BgpAdvertisement, type BgpPeer } from './setup.js';

export const ROUTING_REASONS = {
  'no-endpoints': CANDIDACY_REASONS['no-endpoints'],
  'no-local-endpoint': CANDIDACY_REASONS['no-local-endpoint'],
  'excluded-by-label': CANDIDACY_REASONS['excluded-by-label'],
  'network-unavailable': CANDIDACY_REASONS['network-unavailable'],
  'not-selected': 'no BGPAdvertisement of the address selects the node',
  'no-peer': 'the node has no BGPPeer that the advertisement names and that carries this family',
} as const;

export interface BgpRoute {
  readonly peer: string;
  readonly prefix: string;
  readonly advertisement: BgpAdvertisement;
}

export interface Advertiser {
  readonly name: string;
  /** Manifests need not hold one. */
  readonly node?: NodeObject;
  readonly peers: readonly BgpPeer[];
  readonly ignoresExcludeLabel: boolean;
}

/** For the Services that share one address. Returns this node's routes, or why it has none. */
export function routesOf(
  address: string,
  announcements: readonly Announcement[],
  { name, node, peers, ignoresExcludeLabel }: Advertiser,
): BgpRoute[] | keyof typeof ROUTING_REASONS {
  const served = announcements.filter(({ nodes }) => nodes?.length !== 0);
  if (served.length === 0) return 'no-endpoints';
  const unable = whyUnable(node, ignoresExcludeLabel);
  if (unable) return unable;
  const advertisements = served
    .flatMap(({ bgp }) => bgp)
    .filter((each) => anySelects(each.nodeSelectors, node?.labels));
  if (advertisements.length === 0) return 'not-selected';
  if (commonHosts(served)?.includes(name) === false) return 'no-local-endpoint';
  const family = familyOf(address);
  const carriers = peers.filter(
    (peer) => (peer.isDualStack || familyOf(peer.address) === family) && anySelects(peer.nodeSelectors, node?.labels),
  );
  const single = singleAddressCidr(address);
  const routes = advertisements.flatMap((advertisement) => {
    const length = advertisement.prefixLengths[family];
    const prefix = formatCidr((length < single.prefixLength && parseCidr(`${address}/${length}`)) || single);
    return carriers
      .filter((peer) => advertisement.peers.length === 0 || advertisement.peers.includes(peer.name))
      .map((peer) => ({ peer: peer.name, prefix, advertisement }));
  });
  return routes.length > 0 ? routes : 'no-peer';
}
