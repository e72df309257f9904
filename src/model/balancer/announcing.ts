// Which addresses are announced, and which nodes may do it, in which order.
import { canonicalAddress, familyOf } from '../../base/address.js';
import { type Cidr, cidrContains } from '../../base/cidr.js';
import type { NodeObject } from '../objects.js';
import type { HostNetwork } from '../options.js';
import type { Announcement } from '../plan.js';
import { selects } from '../selectors.js';
import { anySelects, FROM_EVERY_NODE, type Layer2Advertisement } from './setup.js';

/** Only so many of the first candidates watch an address, so that the probes on a segment do not grow with the cluster. */
const MOST_WATCHERS = 8;
/** Of a larger cluster only so many nodes are candidates, since each address puts them all in order. */
const MOST_CANDIDATES = 128;

export type CandidacyReason =
  | 'candidate'
  | 'far-down-the-order'
  | 'outside-the-pool'
  | 'not-advertised'
  | 'not-selected'
  | 'no-endpoints'
  | 'no-local-endpoint'
  | 'excluded-by-label'
  | 'network-unavailable'
  | 'no-link'
  | 'held-by-the-node';

export const CANDIDACY_REASONS: Readonly<Record<CandidacyReason, string>> = {
  candidate: 'it is a candidate',
  'far-down-the-order': `${MOST_WATCHERS} living candidates stand before it`,
  'outside-the-pool': 'the address is in no pool, or belongs to a node, the pods or the Service range',
  'not-advertised': 'no L2Advertisement selects its pool and its Service',
  'not-selected': 'no L2Advertisement of the address selects the node',
  'no-endpoints': 'the Service has no serving endpoint',
  'no-local-endpoint': 'externalTrafficPolicy is Local, and other nodes have the endpoints',
  'excluded-by-label':
    'it has the label node.kubernetes.io/exclude-from-external-load-balancers, which --lb-ignore-exclude-label overrides',
  'network-unavailable': 'its Node has the condition NetworkUnavailable',
  'no-link': 'none of its links is in the subnet of the address, or is one that the advertisement names',
  'held-by-the-node': 'another program has made the address local',
};

/** The subnet in which an address is asked for. */
export interface Segment {
  readonly link: string;
  readonly subnet: Cidr;
  /** The node's own address in it. */
  readonly source: string;
}

export interface AddressVerdict {
  readonly reason: CandidacyReason;
  /** The first candidates, best first. */
  readonly order: readonly string[];
  /** Present if this node may answer. Without a `rank`, it may only keep what it has. */
  readonly segment?: Segment;
  readonly rank?: number;
}

export interface Electorate {
  readonly nodeName: string;
  readonly nodes: ReadonlyMap<string, NodeObject>;
  readonly dead: ReadonlySet<string>;
  readonly host: HostNetwork;
  readonly ignoresExcludeLabel: boolean;
  /** In hexadecimal. */
  sha256(text: string): string;
}

export function whyUnable(
  node: NodeObject | undefined,
  ignoresExcludeLabel: boolean,
): 'network-unavailable' | 'excluded-by-label' | undefined {
  if (node?.isNetworkUnavailable) return 'network-unavailable';
  return node?.isExcludedFromBalancers && !ignoresExcludeLabel ? 'excluded-by-label' : undefined;
}

/** The nodes that can serve all Services of one address. Undefined if any can. */
export function commonHosts(served: readonly Announcement[]): string[] | undefined {
  const [first, ...others] = served.flatMap(({ nodes }) => (nodes ? [nodes] : []));
  return first?.filter((name) => others.every((each) => each.includes(name)));
}

const distinct = (all: readonly Layer2Advertisement[]) => [...new Map(all.map((each) => [each.name, each])).values()];

export function addressesOf({ addresses }: NodeObject): string[] {
  return addresses.flatMap((text) => canonicalAddress(text) ?? []);
}

/** Holds what all addresses share, for as long as the nodes and the host stay the same. */
export class Candidates {
  readonly #electorate: Electorate;
  readonly #segments: readonly Segment[];
  readonly #local: ReadonlySet<string>;
  readonly #nodeAddresses: ReadonlySet<string>;
  readonly #bySegment = new Map<string, readonly string[]>();

  constructor(electorate: Electorate) {
    const { host, nodes } = electorate;
    this.#electorate = electorate;
    this.#local = new Set(host.addresses.map(({ address }) => address));
    this.#nodeAddresses = new Set([...nodes.values()].flatMap(addressesOf));
    this.#segments = host.routes
      .filter(({ kind, destination, link }) => kind === 'direct' && destination.prefixLength > 0 && link !== 'lo')
      .flatMap(({ link, destination: subnet }) => {
        const own = host.addresses.find((each) => each.link === link && cidrContains(subnet, each.address));
        return own ? { link, subnet, source: own.address } : [];
      })
      .sort((one, other) => other.subnet.prefixLength - one.subnet.prefixLength);
  }

  /** For the Services that share one address. */
  judge(address: string, announcements: readonly Announcement[]): AddressVerdict {
    const { nodeName, nodes, dead } = this.#electorate;
    const isInPool = announcements.every(({ pool }) => pool !== undefined);
    const advertisements = isInPool ? distinct(announcements.flatMap(({ layer2 }) => layer2)) : [FROM_EVERY_NODE];
    if (advertisements.length === 0) return { reason: 'not-advertised', order: [] };
    const served = announcements.filter(({ nodes }) => nodes?.length !== 0);
    if (served.length === 0) return { reason: 'no-endpoints', order: [] };
    const own = this.#selecting(advertisements, nodeName);
    const segment = this.#segmentFor(address, own.length > 0 ? own : advertisements);
    const hosts = commonHosts(served);
    const able =
      hosts?.filter((name) => !this.#whyUnable(nodes.get(name)) && this.#selecting(advertisements, name).length > 0) ??
      this.#ableNodes(segment, advertisements);
    const [orderedBy = address] = served.map((each) => each.orderedBy).sort();
    const living = able.filter((name) => !dead.has(name));
    const order = this.#inOrder(living, orderedBy, advertisements).slice(0, MOST_WATCHERS);
    const reason =
      this.#whyUnable(nodes.get(nodeName)) ??
      (own.length === 0 ? 'not-selected' : undefined) ??
      (hosts && !hosts.includes(nodeName) ? 'no-local-endpoint' : undefined) ??
      (this.#local.has(address) ? 'held-by-the-node' : undefined);
    if (reason || !segment) return { reason: reason ?? 'no-link', order };
    // What a node holds was in a pool when it took it, and stays up through an edit of the pool.
    if (this.#nodeAddresses.has(address) || !isInPool) {
      return { reason: 'outside-the-pool', order: [], segment };
    }
    const rank = order.indexOf(nodeName);
    return rank < 0 ? { reason: 'far-down-the-order', order, segment } : { reason: 'candidate', order, segment, rank };
  }

  /** Other machines that should answer on a segment. If none does, this node is cut off. */
  witnesses({ subnet, source }: Segment): string[] {
    const { host } = this.#electorate;
    const gateways = host.routes.flatMap(
      ({ gateway, destination }) => (destination.prefixLength === 0 && gateway) || [],
    );
    const all = [...new Set([...gateways, ...this.#nodeAddresses])];
    return all.filter((address) => address !== source && cidrContains(subnet, address)).slice(0, 4);
  }

  #whyUnable(node: NodeObject | undefined): CandidacyReason | undefined {
    return whyUnable(node, this.#electorate.ignoresExcludeLabel);
  }

  #selecting(advertisements: readonly Layer2Advertisement[], name: string): Layer2Advertisement[] {
    return advertisements.filter((each) => anySelects(each.nodeSelectors, this.#electorate.nodes.get(name)?.labels));
  }

  /** A link that is named need not be in the address's subnet. */
  #segmentFor(address: string, advertisements: readonly Layer2Advertisement[]): Segment | undefined {
    const isAny = advertisements.some(({ interfaces }) => interfaces.length === 0);
    const isNamed = ({ link }: Segment): boolean => advertisements.some(({ interfaces }) => interfaces.includes(link));
    const isOfFamily = ({ source }: Segment): boolean =>
      familyOf(source) === familyOf(address) && !source.startsWith('fe80:');
    return (
      this.#segments.find((each) => cidrContains(each.subnet, address) && (isAny || isNamed(each))) ??
      this.#segments.find((each) => isNamed(each) && isOfFamily(each))
    );
  }

  /** MetalLB's order, so that taking over from it moves no address. */
  #inOrder(names: readonly string[], address: string, advertisements: readonly Layer2Advertisement[]): string[] {
    const { nodes, sha256 } = this.#electorate;
    const preferring = advertisements.filter(({ preferences }) => preferences.length > 0);
    const weightOf = (name: string): number =>
      this.#selecting(preferring, name)
        .flatMap(({ preferences }) => preferences)
        .reduce((sum, { weight, preference }) => sum + (selects(preference, nodes.get(name)?.labels) ? weight : 0), 0);
    return names
      .map((name) => ({ name, weight: weightOf(name), digest: sha256(`${name}#${address}`) }))
      .sort((one, other) => other.weight - one.weight || (one.digest < other.digest ? -1 : 1))
      .map(({ name }) => name);
  }

  #ableNodes(segment: Segment | undefined, advertisements: readonly Layer2Advertisement[]): readonly string[] {
    const key = JSON.stringify([segment, advertisements]);
    const known = this.#bySegment.get(key);
    if (known) return known;
    const { nodes, nodeName } = this.#electorate;
    // Where the subnet is the one that Nodes list, it shows which of them could answer at all.
    const isListed = segment !== undefined && this.#nodeAddresses.has(segment.source);
    const isOnSegment = (node: NodeObject): boolean => {
      const own = addressesOf(node).filter((address) => segment && familyOf(address) === familyOf(segment.source));
      return !isListed || own.length === 0 || own.some((address) => cidrContains(segment.subnet, address));
    };
    const names = [...nodes.values()]
      .filter((node) => !this.#whyUnable(node) && isOnSegment(node))
      .map(({ name }) => name);
    // Manifests need not hold a Node.
    if (!nodes.has(nodeName)) names.push(nodeName);
    const selected = names.filter((name) => this.#selecting(advertisements, name).length > 0);
    const able =
      selected.length > MOST_CANDIDATES
        ? this.#inOrder(selected, '', advertisements).slice(0, MOST_CANDIDATES)
        : selected;
    this.#bySegment.set(key, able);
    return able;
  }
}
