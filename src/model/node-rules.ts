// What all Services on a node share, from the settings, the Node object and the host's own network.
import { addressBytes, canonicalAddress, type Family, familyOf } from '../base/address.js';
import {
  type Cidr,
  cidrContains,
  cidrsOfFamily,
  cidrsOverlap,
  disjointCidrs,
  parseCidrs,
  singleAddressCidr,
} from '../base/cidr.js';
import type { Capabilities } from './capabilities.js';
import { guardedRanges } from './guard.js';
import type { NodeObject, ServiceCIDR } from './objects.js';
import type { HostNetwork, HostRoute, PlanOptions } from './options.js';
import { ANY_LOCAL, type NodeRules, type PodDetector } from './plan.js';
import { hashText } from './slots.js';

/** kube-proxy's IPVS mode binds every Service address to it, so its addresses say nothing about the host. */
export const IPVS_LINK = 'kube-ipvs0';

const LINK_LOCAL = /^fe[89ab].:/;

export interface NodeFacts {
  readonly options: PlanOptions;
  readonly capabilities: Capabilities;
  readonly host: HostNetwork;
  readonly node?: NodeObject;
  readonly serviceCIDRs: readonly ServiceCIDR[];
}

export function isLoopback(address: string): boolean {
  return address === '::1' || address.startsWith('127.');
}

/** The primary address, then the first of the other family if there is one. Empty when the node has none. */
export function nodeAddressesOf(node: NodeObject | undefined, override: string | undefined): string[] {
  const listed = (node?.addresses ?? []).flatMap((text) => canonicalAddress(text) ?? []);
  const primary = override ?? listed[0];
  if (primary === undefined) return [];
  const secondary = listed.find((address) => familyOf(address) !== familyOf(primary));
  return secondary === undefined ? [primary] : [primary, secondary];
}

export function planNode(family: Family, facts: NodeFacts, isClusterIP: (address: string) => boolean): NodeRules {
  const { options, node } = facts;
  const nodeAddresses = nodeAddressesOf(node, options.nodeAddressOverride).filter((address) => !isLoopback(address));
  const podDetector = detectorFor(family, facts);
  const seesOtherNodesPods = options.detectLocal.mode === 'ClusterCIDR' && podDetector?.kind === 'source';
  const declared = facts.serviceCIDRs.flatMap(({ cidrs }) => parseCidrs(cidrs));
  const serviceCIDRs = disjointCidrs(cidrsOfFamily(declared, family));
  const routes = facts.host.routes.filter(({ link }) => link !== IPVS_LINK);
  const pods = [
    ...(podDetector?.kind === 'source' ? [podDetector.cidr] : []),
    ...cidrsOfFamily(parseCidrs(node?.podCIDRs ?? []), family),
  ];
  const ranges = nodePortRanges(family, facts, nodeAddresses);
  const listed = listNodePortAddresses(family, facts, ranges).filter((address) => !isClusterIP(address));
  const everyLocal = options.localhostNodePorts && family === 'IPv4' ? 'all' : 'all-but-loopback';
  return {
    podDetector,
    uplinks: seesOtherNodesPods
      ? findUplinks(facts.host, podDetector.cidr, nodeAddresses)
      : podDetector
        ? []
        : linksOutOfNode(facts),
    serviceCIDRs,
    guardedRanges: guardedRanges(serviceCIDRs, routes, pods),
    nodePortAddresses: ranges === undefined && facts.capabilities.matchesLocalAddresses ? everyLocal : listed,
    // Some load balancers probe at their own address, which a local route delivers and only a wildcard accepts.
    healthCheckAddresses: ranges === undefined ? [ANY_LOCAL[family]] : listed,
    rotation: rotationOf(nodeAddresses[0], options.nodeName),
    address: nodeAddresses.find((address) => familyOf(address) === family),
    capabilities: facts.capabilities,
  };
}

/** `isLocal` is whether the kernel calls the address local. */
export function servesNodePorts({ nodePortAddresses }: NodeRules, address: string, isLocal: boolean): boolean {
  if (typeof nodePortAddresses !== 'string') return nodePortAddresses.includes(address);
  return isLocal && (nodePortAddresses === 'all' || !isLoopback(address));
}

function detectorFor(family: Family, { options: { detectLocal }, node }: NodeFacts): PodDetector | undefined {
  if (detectLocal.mode === 'BridgeInterface') return { kind: 'link', name: detectLocal.name };
  if (detectLocal.mode === 'InterfaceNamePrefix') return { kind: 'linkPrefix', prefix: detectLocal.prefix };
  const cidrs = detectLocal.mode === 'NodeCIDR' ? parseCidrs(node?.podCIDRs ?? []) : detectLocal.cidrs;
  const [cidr] = cidrsOfFamily(cidrs, family);
  return cidr && { kind: 'source', cidr };
}

/** A node reaches its own pods directly. All other pods are behind a gateway, a tunnel or the node's own network. */
function findUplinks(host: HostNetwork, pods: Cidr, nodeAddresses: readonly string[]): string[] {
  const links = new Set(host.tunnels);
  for (const { destination, link, kind } of host.routes) {
    if (links.has(link)) continue;
    // The subnet marks the node's own network. Its address alone does not, since some plugins put it on each pod's link.
    const isOwnNetwork = kind === 'direct' && nodeAddresses.some((address) => isSubnetOf(destination, address));
    if (isOwnNetwork ? !leadsToPod(host, link, pods) : kind === 'gateway' && cidrsOverlap(destination, pods))
      links.add(link);
  }
  links.delete('lo');
  links.delete(IPVS_LINK);
  return [...links].sort();
}

/**
 * For a node that is told nothing of its pods. These links are listed, and not the pods', since they stay the same as
 * pods come and go. A node that is itself a container has a veth as well, but reaches a network or a gateway over it.
 */
function linksOutOfNode({ host, node }: NodeFacts): string[] {
  const containerLinks = new Map(host.containerLinks?.map(({ name, isBridge }) => [name, isBridge]));
  const nodeAddresses = nodeAddressesOf(node, undefined);
  const leadsOut = ({ destination, link, kind }: HostRoute): boolean => {
    const isBridge = containerLinks.get(link);
    if (isBridge === undefined || kind === 'gateway') return true;
    if (isBridge) return nodeAddresses.some((address) => isSubnetOf(destination, address));
    return isSubnetOf(destination, destination.address) && !LINK_LOCAL.test(destination.address);
  };
  const links = new Set([...host.tunnels, ...host.routes.filter(leadsOut).map(({ link }) => link)]);
  return [...links].filter((link) => link !== 'lo' && link !== IPVS_LINK).sort();
}

function isSubnetOf(range: Cidr, address: string): boolean {
  return range.prefixLength < singleAddressCidr(address).prefixLength && cidrContains(range, address);
}

function leadsToPod({ routes }: HostNetwork, link: string, pods: Cidr): boolean {
  return routes.some(
    ({ destination, ...route }) =>
      route.link === link &&
      route.kind === 'direct' &&
      destination.prefixLength > pods.prefixLength &&
      cidrContains(pods, destination.address),
  );
}

/** Undefined when the family is unrestricted. */
function nodePortRanges(
  family: Family,
  { options, node, host }: NodeFacts,
  nodeAddresses: string[],
): Cidr[] | undefined {
  const { nodePortAddresses } = options;
  const named = cidrsOfFamily(
    nodePortAddresses.filter((each) => each !== 'primary'),
    family,
  );
  const hasPrimary = nodePortAddresses.includes('primary');
  if (named.some(({ prefixLength }) => prefixLength === 0)) return undefined;
  if (hasPrimary && node && nodeAddresses.length === 0) {
    // The kubelet would have chosen from these. Every address would include those that were meant to be closed.
    const isDefault = ({ destination, kind }: HostRoute): boolean => destination.prefixLength === 0 && kind !== 'local';
    const links = new Set(host.routes.filter(isDefault).map(({ link }) => link));
    const first = host.addresses.find(({ address, link }) => links.has(link) && isUsable(address, family));
    return first ? [...named, singleAddressCidr(first.address)] : named;
  }
  const ranges = [...named, ...cidrsOfFamily(hasPrimary ? nodeAddresses.map(singleAddressCidr) : [], family)];
  return ranges.length === 0 ? undefined : ranges;
}

function isUsable(address: string, family: Family): boolean {
  return familyOf(address) === family && !LINK_LOCAL.test(address);
}

function listNodePortAddresses(family: Family, { options, host }: NodeFacts, ranges: Cidr[] | undefined): string[] {
  const addresses = host.addresses
    .filter(({ address, link }) => link !== IPVS_LINK && isUsable(address, family))
    .map(({ address }) => address)
    .filter((address) => !isLoopback(address) || (options.localhostNodePorts && family === 'IPv4'))
    .filter((address) => ranges?.some((range) => cidrContains(range, address)) ?? true);
  return [...new Set(addresses)].sort();
}

/** Nodes mostly have consecutive addresses, which then start at consecutive endpoints. */
function rotationOf(nodeAddress: string | undefined, nodeName: string): number {
  if (nodeAddress === undefined) return hashText(nodeName) & 0xffff;
  const bytes = addressBytes(nodeAddress);
  return bytes.readUInt16BE(bytes.length - 2);
}
