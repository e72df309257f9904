// The parts of Kubernetes objects that a Service proxy reads. A source fills in the API's defaults and passes
// addresses on as they were written: the model canonicalises them.

import type { Protocol } from '../base/address.js';
import type { Labels } from './selectors.js';

export type TrafficPolicy = 'Cluster' | 'Local';

export const PROTOCOL_NUMBERS: Readonly<Record<Protocol, number>> = { TCP: 6, UDP: 17, SCTP: 132 };

export const SCHEDULER_ANNOTATION = 'fairlead/scheduler';
export const WEIGHTS_ANNOTATION = 'fairlead/weights';
/** A source copies each of these, unparsed, to the field of a Service that is named here. */
export const SERVICE_ANNOTATIONS = {
  scheduler: SCHEDULER_ANNOTATION,
  weights: WEIGHTS_ANNOTATION,
  portRanges: 'fairlead/port-ranges',
  affinityScope: 'fairlead/affinity-scope',
} as const;

export interface DeclaredPort {
  readonly name: string;
  readonly protocol: Protocol;
  readonly port: number;
  /** Only for a range from the annotation. */
  readonly lastPort?: number;
  /** 0 when there is none. */
  readonly nodePort: number;
}

export interface Ingress {
  readonly ip: string;
  readonly ipMode: 'VIP' | 'Proxy';
}

/** What a Service of type LoadBalancer asks of its load balancer, unparsed. */
export interface BalancerRequest {
  readonly className?: string;
  /** `spec.loadBalancerIP`, and MetalLB's annotation `loadBalancerIPs`. */
  readonly address?: string;
  readonly addresses?: string;
}

export interface ServiceObject extends Readonly<Partial<Record<keyof typeof SERVICE_ANNOTATIONS, string>>> {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  /** Seconds since 1970, or 0 when a manifest does not say. */
  readonly createdAt: number;
  readonly type: 'ClusterIP' | 'NodePort' | 'LoadBalancer' | 'ExternalName';
  /** `spec.clusterIPs`, or `spec.clusterIP` alone. Empty or `None` for a headless Service. */
  readonly clusterIPs: readonly string[];
  readonly ports: readonly DeclaredPort[];
  readonly externalIPs: readonly string[];
  readonly ingress: readonly Ingress[];
  /** Its load balancer is known by a name alone, and so is in no `ingress`. */
  readonly hasNamedBalancer?: true;
  readonly request?: BalancerRequest;
  /** Only of a LoadBalancer, and while MetalLB's resources are followed. */
  readonly labels?: Labels;
  readonly sourceRanges: readonly string[];
  readonly externalTrafficPolicy: TrafficPolicy;
  readonly internalTrafficPolicy: TrafficPolicy;
  /** 0 when there is none. */
  readonly healthCheckNodePort: number;
  /** 0 without `ClientIP` affinity. */
  readonly affinitySeconds: number;
  /** The value of the label `service.kubernetes.io/service-proxy-name`, whose presence leaves it to another proxy. */
  readonly proxyName?: string;
  /** The keys of annotations that begin with `fairlead` and are none of ours. */
  readonly unknownAnnotations?: readonly string[];
}

export interface SlicePort {
  readonly name: string;
  readonly protocol: Protocol;
  /** 0 when the slice gives none. */
  readonly port: number;
}

export interface SliceEndpoint {
  /** `addresses[0]`. A source leaves out endpoints without one. */
  readonly address: string;
  readonly ready: boolean;
  readonly serving: boolean;
  readonly terminating: boolean;
  readonly nodeName?: string;
  /** `targetRef.name`, when that is a Pod. */
  readonly pod?: string;
  readonly forZones?: readonly string[];
  readonly forNodes?: readonly string[];
}

export interface EndpointSlice {
  readonly namespace: string;
  readonly name: string;
  /** The label `kubernetes.io/service-name`, or empty. */
  readonly serviceName: string;
  readonly addressType: 'IPv4' | 'IPv6' | 'FQDN';
  readonly ports: readonly SlicePort[];
  readonly endpoints: readonly SliceEndpoint[];
  /** The annotation `endpoints.kubernetes.io/last-change-trigger-time`, in milliseconds since 1970. */
  readonly triggeredAt?: number;
}

export interface NodeObject {
  readonly name: string;
  readonly uid: string;
  /** The label `topology.kubernetes.io/zone`. */
  readonly zone?: string;
  readonly podCIDRs: readonly string[];
  /** The InternalIP addresses, then the ExternalIP ones. */
  readonly addresses: readonly string[];
  /** It has a `deletionTimestamp` or the taint `ToBeDeletedByClusterAutoscaler`. */
  readonly leaving: boolean;
  /** The conditions Ready and NetworkUnavailable. */
  readonly isReady?: boolean;
  readonly isNetworkUnavailable?: boolean;
  /** It has the label `node.kubernetes.io/exclude-from-external-load-balancers`. */
  readonly isExcludedFromBalancers?: boolean;
  /** Only while MetalLB's resources are followed. */
  readonly labels?: Labels;
}

export interface ServiceCIDR {
  readonly name: string;
  readonly cidrs: readonly string[];
}

/** `key` is `namespace/name`, or the name of a Node or ServiceCIDR. No `object` means that it was deleted. */
export type ClusterEvent =
  | { readonly kind: 'Service'; readonly key: string; readonly object?: ServiceObject }
  | { readonly kind: 'EndpointSlice'; readonly key: string; readonly object?: EndpointSlice }
  | { readonly kind: 'Node'; readonly key: string; readonly object?: NodeObject }
  | { readonly kind: 'ServiceCIDR'; readonly key: string; readonly object?: ServiceCIDR };
