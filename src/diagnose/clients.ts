// The clients that a node serves, each with an address and the link that its packets come in over.

import { addressBytes, canonicalAddress, type Family, familyOf, readAddress } from '../base/address.js';
import {
  type Cidr,
  cidrContains,
  cidrsOfFamily,
  cidrsOverlap,
  lastAddressOf,
  parseCidrs,
  singleAddressCidr,
} from '../base/cidr.js';
import { cached } from '../base/maps.js';
import { addressesOf } from '../model/balancer/announcing.js';
import type { Destination, Match, Sender } from '../model/decide.js';
import { IPVS_LINK } from '../model/node-rules.js';
import type { Frontend, ServicePort } from '../model/plan.js';
import { ASSUMED_UPLINK, type Inspection } from './inspection.js';
import type { NetworkLink } from './read/network.js';
import { endpointsOf, nodePortAddresses } from './target.js';
import type { Attempt } from './walk/journey.js';

/** Reserved for documentation, so that no firewall has a rule of its own for them. */
const FAR_AWAY: Readonly<Record<Family, string>> = { IPv4: '203.0.113.77', IPv6: '2001:db8:ffff::77' };

type ClientKind = 'pod' | 'itself' | 'node' | 'outside' | 'other-node' | 'other-pod' | 'address';

export interface PlayedClient extends Sender {
  readonly kind: ClientKind;
  /** Such as `a pod on this node`. */
  readonly label: string;
  /** No pod may have this address. Its path through the rules is a pod's, but no answer could reach it. */
  readonly isAssumed?: true;
}

export const destinationOf = ({ frontend, port }: Match): Destination => ({
  address: frontend.address,
  port: frontend.port,
  protocol: port.protocol,
});

export class Clients {
  readonly #inspection: Inspection;
  readonly #endpointsHere = new Set<string>();
  readonly #podRanges: readonly Cidr[];
  readonly #ownPods = new Map<Family, Promise<PlayedClient[]>>();
  readonly #otherPods = new Map<Family, string | undefined>();
  #routed: Map<string, NetworkLink> | undefined;
  #subnetLinks: readonly { subnet: Cidr; link: NetworkLink }[] | undefined;

  constructor(inspection: Inspection) {
    const { cluster, planner, network, hostNode, nodeName } = inspection;
    this.#inspection = inspection;
    // A proxy with the wrong node name changes its rules, but not where the pods are.
    const node = (network && hostNode) || planner.cluster.node;
    this.#podRanges = parseCidrs(node?.podCIDRs ?? []);
    for (const { endpoints } of cluster.slices) {
      for (const { address, nodeName: home } of endpoints) {
        if (home === (node?.name ?? nodeName)) this.#endpointsHere.add(canonicalAddress(address) ?? address);
      }
    }
  }

  /** One of this node's pods, and if possible not an endpoint of the port. Undefined on a node without pods. */
  async pod(family: Family, port?: ServicePort): Promise<PlayedClient | undefined> {
    const pods = await this.#pods(family);
    const endpoints = port ? endpointsOf(port) : [];
    return pods.find(({ address }) => !endpoints.some((endpoint) => endpoint.address === address)) ?? pods[0];
  }

  /** An endpoint on this node that dials its own Service. */
  async itself({ service, port }: Match): Promise<PlayedClient | undefined> {
    const endpoints = endpointsOf(port);
    const pod = (await this.#pods(service.family)).find(({ address }) =>
      endpoints.some((endpoint) => endpoint.address === address),
    );
    return pod && { ...pod, kind: 'itself', label: 'an endpoint that dials its own Service' };
  }

  /** A stand-in, for when no pod of the node is known. */
  imaginedPod(family: Family): PlayedClient {
    const { podDetector } = this.#inspection.planner.plan(family).node;
    const range =
      cidrsOfFamily(this.#podRanges, family)[0] ?? (podDetector?.kind === 'source' ? podDetector.cidr : undefined);
    return this.#podAt(range ? lastHostOf(range) : FAR_AWAY[family], this.#assumedPodLink(family));
  }

  async node(destination: string): Promise<PlayedClient> {
    const { network, planner } = this.#inspection;
    const family = familyOf(destination);
    const route = await network?.route({ destination });
    const listed =
      planner.cluster.node && addressesOf(planner.cluster.node).find((address) => familyOf(address) === family);
    const address =
      route?.preferredSource ?? listed ?? nodePortAddresses(this.#inspection, family)[0] ?? FAR_AWAY[family];
    return { kind: 'node', label: 'this node', address };
  }

  /** A client far away that the frontend admits, or a near one on a node that has no way to reach that far. */
  async outside(frontend: Pick<Frontend, 'address' | 'allowedSources'>): Promise<PlayedClient | undefined> {
    const family = familyOf(frontend.address);
    const { network } = this.#inspection;
    const admitted = frontend.allowedSources?.map(lastHostOf).filter((address) => !this.#isInside(address));
    const subnets =
      network?.addressesOn(this.#linkFacing(frontend.address), family).map(({ subnet }) => lastHostOf(subnet)) ?? [];
    for (const address of admitted ?? [FAR_AWAY[family], ...subnets]) {
      const back = await network?.route({ destination: address });
      if (network && back?.type !== 'unicast') continue;
      return {
        kind: 'outside',
        label: 'an outside client',
        address,
        link: this.#linkNear(address)?.name ?? back?.link.name ?? ASSUMED_UPLINK,
      };
    }
    return undefined;
  }

  /** A client far away, whether or not the node can answer it. */
  async stranger(dialled: string): Promise<PlayedClient> {
    return { ...(await this.at(FAR_AWAY[familyOf(dialled)], dialled)), kind: 'outside', label: 'an outside client' };
  }

  async otherNode({ service: { family }, frontend }: Match): Promise<PlayedClient | undefined> {
    const { cluster, nodeName, network } = this.#inspection;
    const others = cluster.nodes.filter(({ name }) => name !== nodeName).flatMap(addressesOf);
    const address = others.find((each) => familyOf(each) === family && !network?.isLocal(each));
    if (address === undefined) return undefined;
    return { ...(await this.at(address, frontend.address)), kind: 'other-node', label: 'another node' };
  }

  async otherPod({ service, port, frontend }: Match): Promise<PlayedClient | undefined> {
    const { podDetector } = this.#inspection.planner.plan(service.family).node;
    const listings = this.#inspection.planner
      .candidatesOf(service, port)
      .filter(({ listing, isLocal }) => listing.nodeName && !isLocal);
    const home = this.#inspection.cluster.nodes.find(({ name }) => name === listings[0]?.listing.nodeName);
    const [range] = cidrsOfFamily(parseCidrs(home?.podCIDRs ?? []), service.family);
    const address = range ? lastHostOf(range) : listings[0]?.endpoint.address;
    if (address === undefined || podDetector?.kind !== 'source' || !cidrContains(podDetector.cidr, address))
      return undefined;
    return { ...(await this.at(address, frontend.address)), kind: 'other-pod', label: 'a pod on another node' };
  }

  /** Who sends here what their own node has translated already: a pod of another node, and such a node itself. */
  async fromOtherNodes(match: Match): Promise<PlayedClient[]> {
    const { cluster, nodeName, network } = this.#inspection;
    const { family } = match.service;
    const address = cached(this.#otherPods, family, () => {
      const others = cluster.nodes.filter(({ name }) => name !== nodeName);
      const hosts = new Set(others.flatMap(addressesOf));
      const listed = cluster.slices.flatMap(({ endpoints, addressType }) => (addressType === family ? endpoints : []));
      const real = listed.find(
        (each) =>
          each.pod &&
          each.nodeName &&
          !hosts.has(each.address) &&
          !this.isBehindNode(each.address) &&
          !network?.isLocal(each.address),
      );
      const [range] = cidrsOfFamily(
        others.flatMap(({ podCIDRs }) => parseCidrs(podCIDRs)),
        family,
      );
      return real ? canonicalAddress(real.address) : range && lastHostOf(range);
    });
    // The Service's own pods elsewhere are real clients too, and a rule may be about them.
    const fellow = this.#inspection.planner
      .candidatesOf(match.service, match.port)
      .filter(({ listing, isLocal }) => listing.pod && listing.nodeName && !isLocal)
      .map(({ endpoint }) => endpoint.address)
      .find((each) => !this.isBehindNode(each) && !cluster.nodes.some((node) => addressesOf(node).includes(each)));
    const pods = [...new Set([address ?? [], fellow ?? []].flat())];
    const clients: PlayedClient[] = [];
    for (const client of [
      await this.otherNode(match),
      ...pods.map((each) => ({ kind: 'other-pod' as const, label: 'a pod on another node', address: each })),
    ]) {
      const back = client && (await network?.route({ destination: client.address }));
      if (client && back && back.type === 'unicast') clients.push({ ...client, link: back.link.name });
    }
    return clients;
  }

  /** Whoever has this address. A stranger is taken to come in over the link that faces the address that it dials. */
  async at(address: string, dialled: string): Promise<PlayedClient> {
    const { network, planner } = this.#inspection;
    const family = familyOf(address);
    const own = planner.cluster.node ? addressesOf(planner.cluster.node) : [];
    if (network ? network.isLocal(address) : own.includes(address))
      return { kind: 'node', label: 'this node', address };
    const back = await network?.route({ destination: address });
    if (this.isBehindNode(address)) return this.#podAt(address, back?.link.name ?? this.#assumedPodLink(family));
    const isPod = this.isOtherNodesPod(address);
    const link = (isPod ? back?.link : (this.#linkNear(address) ?? this.#linkFacing(dialled))) ?? back?.link;
    return {
      kind: 'address',
      label: isPod ? 'a pod on another node' : 'the client',
      address,
      link: link?.name ?? ASSUMED_UPLINK,
    };
  }

  /** The link on whose subnet the address lies: the one that clients of that address arrive over. */
  facing(address: string): string | undefined {
    return this.#linkFacing(address)?.name;
  }

  isBehindNode(address: string): boolean {
    if (this.#inspection.network?.isLocal(address)) return false;
    return (
      this.#endpointsHere.has(address) ||
      this.#podRanges.some((range) => cidrContains(range, address)) ||
      this.#routedPods.has(address)
    );
  }

  /** Known only where the proxy tells pods by the cluster's range. */
  isOtherNodesPod(address: string): boolean {
    return this.#isInside(address) && !this.#inspection.network?.isLocal(address) && !this.isBehindNode(address);
  }

  /** Undefined when the client's link is not one of this host's. */
  flow(client: PlayedClient, destination: Destination): Attempt | undefined {
    const link = this.#inspection.network?.linkNamed(client.link);
    if (client.link !== undefined && !link) return undefined;
    const isPod = client.kind === 'pod' || client.kind === 'itself';
    return {
      source: client.address,
      link,
      destination,
      isBehindNode: (address) => (isPod && address === client.address) || this.isBehindNode(address),
    };
  }

  /** Routed pod networks give each pod a route of its own, straight onto a veth. */
  get #routedPods(): ReadonlyMap<string, NetworkLink> {
    const { network } = this.#inspection;
    this.#routed ??= new Map(
      network?.directRoutes.flatMap(({ destination, nextHops }) => {
        const link = network.linkAt(nextHops[0]?.linkIndex);
        const isSingle = destination.prefixLength === singleAddressCidr(destination.address).prefixLength;
        const isPod = isSingle && !network.isLocal(destination.address) && !destination.address.startsWith('fe80:');
        return link && isPod && ['veth', 'netkit'].includes(link.kind ?? '') && !this.#isUplink(link)
          ? [[destination.address, link] as const]
          : [];
      }),
    );
    return this.#routed;
  }

  #pods(family: Family): Promise<PlayedClient[]> {
    return cached(this.#ownPods, family, async () => {
      const { network } = this.#inspection;
      const neighbours = network?.neighbours.flatMap(({ address }) => address ?? []) ?? [];
      const addresses = new Set([...this.#routedPods.keys(), ...neighbours, ...this.#endpointsHere]);
      const pods: PlayedClient[] = [];
      for (const address of network ? addresses : []) {
        if (familyOf(address) !== family || !this.isBehindNode(address)) continue;
        const link = this.#routedPods.get(address) ?? this.#linkNear(address);
        if (!link || this.#isUplink(link)) continue;
        // A neighbour entry outlives its pod, and the bridge's own entry does not.
        const isGone =
          link.kind === 'bridge' && !this.#endpointsHere.has(address) && !network?.bridgePortOf(link, address);
        if (!isGone) pods.push(this.#podAt(address, link.name));
      }
      // A bridge's other pods may be unknown, but any address of its subnet fares as they do.
      for (const { subnet, link } of network?.addresses ?? []) {
        const hasPods =
          pods.some((pod) => pod.link === link.name) || this.#podRanges.some((range) => cidrsOverlap(range, subnet));
        const isPodBridge = link.kind === 'bridge' && hasPods && network?.portsOf(link).length && !this.#isUplink(link);
        if (isPodBridge && familyOf(subnet.address) === family)
          pods.push({ ...this.#podAt(lastHostOf(subnet), link.name), isAssumed: true });
      }
      return pods;
    });
  }

  #podAt(address: string, link: string): PlayedClient {
    return { kind: 'pod', label: 'a pod on this node', address, link };
  }

  #assumedPodLink(family: Family): string {
    const { podDetector } = this.#inspection.planner.plan(family).node;
    if (podDetector?.kind === 'link') return podDetector.name;
    return podDetector?.kind === 'linkPrefix' ? `${podDetector.prefix}0` : 'pod link';
  }

  #isUplink(link: NetworkLink): boolean {
    const { network, hostNode } = this.#inspection;
    const own = hostNode ? addressesOf(hostNode) : [];
    // Some pod networks lend the node's address to every pod link, as a /32.
    return (
      network?.addresses.some(
        (each) => each.link === link && own.includes(each.address) && each.subnet.address !== each.address,
      ) ?? false
    );
  }

  #isInside(address: string): boolean {
    const { podDetector } = this.#inspection.planner.plan(familyOf(address)).node;
    return (
      this.#inspection.network?.isLocal(address) ||
      (podDetector?.kind === 'source' && cidrContains(podDetector.cidr, address))
    );
  }

  #linkNear(address: string): NetworkLink | undefined {
    this.#subnetLinks ??=
      this.#inspection.network?.addresses.filter(({ link }) => link.name !== 'lo' && link.name !== IPVS_LINK) ?? [];
    return this.#subnetLinks.find(({ subnet }) => cidrContains(subnet, address))?.link;
  }

  #linkFacing(address: string): NetworkLink | undefined {
    const link = this.#linkNear(address);
    const isPodSide =
      link &&
      (this.#podRanges.some((range) => cidrContains(range, address)) || [...this.#routedPods.values()].includes(link));
    return isPodSide ? undefined : link;
  }
}

/** The last address but one, since the very last may be a broadcast address. */
function lastHostOf(range: Cidr): string {
  const last = lastAddressOf(range);
  const bytes = addressBytes(last);
  if (range.prefixLength > bytes.length * 8 - 2) return last;
  bytes[bytes.length - 1] = bytes.readUInt8(bytes.length - 1) - 1;
  return readAddress(familyOf(last), bytes);
}
