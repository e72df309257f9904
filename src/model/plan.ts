// What one node must do with packets. A mode renders this and decides nothing.
// Every address is canonical, every list is in an order that depends only on the input, and nothing is ever mutated.
import type { Family, Protocol } from '../base/address.js';
import type { Cidr } from '../base/cidr.js';
import type { BgpAdvertisement, Layer2Advertisement } from './balancer/setup.js';
import type { Capabilities, Scheduler } from './capabilities.js';

export interface Endpoint {
  readonly address: string;
  /** `SAME_PORT` in a range. */
  readonly port: number;
  /** It names this node, or none. For diagnosis: rules find a hairpin by its addresses, whatever the endpoint names. */
  readonly mayBeLocal: boolean;
  /** 1 to 1000. An endpoint of weight 0 is in no pool. */
  readonly weight: number;
}

export type PoolName = 'cluster' | 'local';
export type PoolReason = 'ready' | 'node-hints' | 'zone-hints' | 'draining' | 'empty' | 'unused';

/** Distinct endpoints, sorted by address text and then port. Never empty when a route forwards to it. */
export interface Pool {
  readonly endpoints: readonly Endpoint[];
  readonly reason: PoolReason;
}

/**
 * Who sent a packet.
 * - `pod`: the node's `podDetector` matches.
 * - `localPod`: the same, and the packet did not come in over one of the node's `uplinks`.
 * - `container`: it came in over a link that is none of the `uplinks`. Only without a detector, and after a `node` rule.
 * - `node`: its source is a local address.
 */
export type Origin = 'pod' | 'localPod' | 'container' | 'node' | 'any';

export type Route =
  | { readonly action: 'forward'; readonly pool: PoolName; readonly masquerade: boolean }
  | { readonly action: 'drop' }
  /** ICMP port unreachable, or a reset. */
  | { readonly action: 'refuse' };

export type RouteReason =
  | 'no-endpoints'
  | 'masquerade-all'
  | 'pod-to-cluster-ip'
  | 'foreign-to-cluster-ip'
  | 'no-pod-detector'
  | 'internal-local-without-endpoint'
  | 'external-cluster'
  | 'external-local-from-pod'
  | 'external-local-from-node'
  | 'external-local-from-outside'
  | 'external-local-without-endpoint';

export interface PolicyRule {
  readonly from: Origin;
  readonly route: Route;
  readonly reason: RouteReason;
}

/** One of the few values in `POLICIES`, so it compares by identity. The first matching rule wins; the last is `any`. */
export interface Policy {
  /** Lower-case letters and dashes, stable between releases. */
  readonly name: string;
  readonly rules: readonly PolicyRule[];
}

export type FrontendKind = 'clusterIP' | 'nodePort' | 'loadBalancer' | 'externalIP';

/**
 * The address of a NodePort's only frontend, which serves all of `NodeRules.nodePortAddresses`. It ranks below a
 * ClusterIP that the node holds, and above every other frontend at one of those addresses.
 */
export const ANY_LOCAL: Readonly<Record<Family, string>> = { IPv4: '0.0.0.0', IPv6: '::' };

/** Address, protocol and port belong to one frontend on the node. A NodePort has one for each address, or `ANY_LOCAL`. */
export interface Frontend {
  readonly kind: FrontendKind;
  readonly address: string;
  readonly port: number;
  /** A range's, or that of a piece of it. No two ranges overlap, and every other frontend outranks them. */
  readonly lastPort?: number;
  readonly policy: Policy;
  /**
   * Disjoint, empty if nobody is allowed, and the same for all of a Service's frontends that have it. New connections
   * from elsewhere are dropped before the policy is consulted.
   */
  readonly allowedSources?: readonly Cidr[];
}

export type { Scheduler };

export interface ServicePort {
  /** Text from users: unique within its Service, possibly empty. */
  readonly name: string;
  readonly protocol: Protocol;
  readonly port: number;
  /** Only for a range. Ranges come after the declared ports. */
  readonly lastPort?: number;
  readonly frontends: readonly Frontend[];
  readonly cluster: Pool;
  readonly local: Pool;
  /** For UDP, every endpoint that may keep its flows, whether or not it is in a pool. Empty for other protocols. */
  readonly serving: readonly Endpoint[];
}

/** An address that the built-in load balancer is to answer for. */
export interface Announcement {
  readonly address: string;
  /** The only nodes that may, if not all may. Empty without an endpoint. */
  readonly nodes?: readonly string[];
  /** Beside `nodes`: this node has a serving endpoint, if only a terminating one. */
  readonly isServedHere?: true;
  /** The Service's first address, from which MetalLB derives the order of nodes for both families. */
  readonly orderedBy: string;
  /** Absent for an address in no pool, which has no advertisements either. */
  readonly pool?: string;
  readonly layer2: readonly Layer2Advertisement[];
  readonly bgp: readonly BgpAdvertisement[];
}

/** One Service in one family: the unit of change. */
export interface ServicePlan {
  /** `namespace/name`. */
  readonly key: string;
  readonly family: Family;
  /** New connections to it that match no frontend are refused. Absent if an older Service has the same address. */
  readonly clusterIP?: string;
  /** Another program, such as a node-local DNS cache, holds the ClusterIP on one of the node's links. */
  readonly clusterIPHeldByHost: boolean;
  /** Addresses in `NodeRules.guardedRanges` that are somebody's. Several Services may name one. */
  readonly spared: readonly string[];
  /** None for another proxy's Service, which has a plan only to spare its address. */
  readonly ports: readonly ServicePort[];
  /** 0 without affinity. */
  readonly affinitySeconds: number;
  /** A client keeps one address over all ports, and not one endpoint for each. Never without affinity. */
  readonly hasServiceAffinity?: true;
  /** The one that the Service asks for, or the default. `schedulingOf` says which is in force. */
  readonly scheduler: Scheduler;
  /** Only for a load balancer with `externalTrafficPolicy: Local`. */
  readonly healthCheck?: { readonly port: number; readonly localEndpoints: number };
  readonly announcements?: readonly Announcement[];
}

export type PodDetector =
  | { readonly kind: 'source'; readonly cidr: Cidr }
  | { readonly kind: 'link'; readonly name: string }
  | { readonly kind: 'linkPrefix'; readonly prefix: string };

/** What all Services of one family share. */
export interface NodeRules {
  /** Without one, no policy in use has a `pod` or `localPod` rule. */
  readonly podDetector?: PodDetector;
  /** Names of the links over which other nodes' pods arrive. Without a detector, of all that lead out of the node. */
  readonly uplinks: readonly string[];
  readonly serviceCIDRs: readonly Cidr[];
  /**
   * Disjoint parts of those. A new connection to one is dropped, unless it is to a frontend, a ClusterIP, a `spared`
   * address or what the kernel calls local, or another program translates it.
   */
  readonly guardedRanges: readonly Cidr[];
  /** Where NodePorts answer. The words stand for whatever the kernel calls local, and come only with `ANY_LOCAL`. */
  readonly nodePortAddresses: 'all' | 'all-but-loopback' | readonly string[];
  /** Where health check ports listen. */
  readonly healthCheckAddresses: readonly string[];
  /** Differs between nodes. Round robin starts at this slot, modulo the number of slots. */
  readonly rotation: number;
  /** The node's own in this family. */
  readonly address?: string;
  readonly capabilities: Capabilities;
}

export interface FamilyPlan {
  readonly node: NodeRules;
  readonly services: ReadonlyMap<string, ServicePlan>;
}

/** `before` is the very plan that was last applied for the Service. At least one of the two is present. */
export interface ServiceChange {
  readonly before?: ServicePlan;
  readonly after?: ServicePlan;
}

/** A client that session affinity ties to an endpoint. */
export interface KnownClient {
  /** `namespace/name`. */
  readonly service: string;
  readonly portName: string;
  readonly address: string;
  readonly endpoint: Pick<Endpoint, 'address' | 'port'>;
  readonly secondsLeft: number;
}

/** Something that a Service's owner should hear about, as a Warning Event. */
export interface Notice {
  readonly service: { readonly namespace: string; readonly name: string; readonly uid: string };
  readonly reason:
    | 'AddressConflict'
    | 'AddressIgnored'
    | 'SourceRangesCloseFamily'
    | 'InvalidSourceRange'
    | 'InvalidScheduler'
    | 'InvalidWeights'
    | 'InvalidPortRanges'
    | 'InvalidAffinityScope'
    | 'UnknownAnnotation'
    | 'UnusedWeight'
    | 'SliceWithoutPorts'
    | 'ServiceTooLarge';
  readonly message: string;
}
