// What all Services on a node share, from the settings, the Node object and the host's own network.
import { addressBytes, canonicalAddress, type Family, familyOf } from '../base/address.js';
import {
  type Cidr,
  cidrContains,
  cidrsOfFamily,
  cidrsOverlap,
  disjointCidrs,
  parseCidr,
  singleAddressCidr,
} from '../base/cidr.js';
import type { Node, ServiceCIDR } from './objects.js';
import type { Host, PlanOptions } from './options.js';
import type { NodeRules, PodDetector } from './plan.js';
import { hashText } from './slots.js';

/** kube-proxy's IPVS mode binds every Service address to it, so its addresses say nothing about the host. */
export const IPVS_LINK = 'kube-ipvs0';

export interface NodeFacts {
  readonly options: PlanOptions;
  readonly host: Host;
  readonly node?: Node;
  readonly serviceCIDRs: readonly ServiceCIDR[];
}

export function isLoopback(address: string): boolean {
  return address === '::1' || address.startsWith('127.');
}

/** The primary address, then the first of the other family if there is one. Empty when the node has none. */
export function nodeAddressesOf(node: Node | undefined, override: string | undefined): string[] {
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
  const serviceRanges = facts.serviceCIDRs.flatMap(({ cidrs }) => cidrs);
  return {
    podDetector,
    uplinks: seesOtherNodesPods ? findUplinks(facts.host, podDetector.cidr, nodeAddresses) : [],
    serviceCIDRs: disjointCidrs(parseCidrs(serviceRanges, family)),
    nodePortAddresses: findNodePortAddresses(family, facts, nodeAddresses).filter((address) => !isClusterIP(address)),
    rotation: rotationOf(nodeAddresses[0], options.nodeName),
  };
}

function parseCidrs(texts: readonly string[], family: Family): Cidr[] {
  const cidrs = texts.flatMap((text) => parseCidr(text) ?? []);
  return cidrsOfFamily(cidrs, family);
}

function detectorFor(family: Family, { options: { detectLocal }, node }: NodeFacts): PodDetector | undefined {
  if (detectLocal.mode === 'BridgeInterface') return { kind: 'link', name: detectLocal.name };
  if (detectLocal.mode === 'InterfaceNamePrefix') return { kind: 'linkPrefix', prefix: detectLocal.prefix };
  const [cidr] =
    detectLocal.mode === 'NodeCIDR'
      ? parseCidrs(node?.podCIDRs ?? [], family)
      : cidrsOfFamily(detectLocal.cidrs, family);
  return cidr && { kind: 'source', cidr };
}

/** A node reaches its own pods directly. All other pods are behind a gateway, a tunnel or the node's own network. */
function findUplinks(host: Host, pods: Cidr, nodeAddresses: readonly string[]): string[] {
  const links = new Set(host.tunnels);
  for (const { destination, link } of host.gatewayRoutes) {
    if (!links.has(link) && cidrsOverlap(destination, pods)) links.add(link);
  }
  for (const { address, link } of host.addresses) {
    if (nodeAddresses.includes(address)) links.add(link);
  }
  links.delete('lo');
  links.delete(IPVS_LINK);
  return [...links].sort();
}

function findNodePortAddresses(family: Family, { options, host }: NodeFacts, nodeAddresses: string[]): string[] {
  const { nodePortAddresses, localhostNodePorts } = options;
  const wanted = nodePortAddresses === 'primary' ? nodeAddresses.map(singleAddressCidr) : nodePortAddresses;
  const ranges = cidrsOfFamily(wanted, family);
  const addresses = host.addresses
    .filter(({ address, link }) => link !== IPVS_LINK && familyOf(address) === family)
    .map(({ address }) => address)
    .filter((address) => !/^fe[89ab].:/.test(address))
    .filter((address) => !isLoopback(address) || (localhostNodePorts && family === 'IPv4'))
    .filter((address) => ranges.length === 0 || ranges.some((range) => cidrContains(range, address)));
  return [...new Set(addresses)].sort();
}

/** Nodes mostly have consecutive addresses, which then start at consecutive endpoints. */
function rotationOf(nodeAddress: string | undefined, nodeName: string): number {
  if (nodeAddress === undefined) return hashText(nodeName) & 0xffff;
  const bytes = addressBytes(nodeAddress);
  return bytes.readUInt16BE(bytes.length - 2);
}
