// Builds the API objects that a kubelet, a controller or a load balancer would write.

import type { Protocol } from '../../base/address.js';
import { FAMILIES, type Family } from '../../base/address.js';
import type { Dual } from '../net/host.js';
import { both, POD_PORT, type ServiceAddresses } from './addresses.js';
import type { KubeObject } from './backing.js';
import type { Node } from './hosts.js';

/** A pod, or anything else that has addresses, such as `{ name, addresses: node.addresses, node }` for hostNetwork. */
export interface Backend {
  readonly name: string;
  readonly addresses: Dual;
  readonly node?: { readonly name: string };
}

export interface EndpointSpec {
  readonly pod: Backend;
  /** Ready unless it says otherwise. Fields that are left out stay out of the object. */
  readonly conditions?: { readonly ready?: boolean; readonly serving?: boolean; readonly terminating?: boolean };
  readonly forZones?: readonly string[];
  readonly forNodes?: readonly string[];
}

export interface PortSpec {
  readonly protocol: Protocol;
  readonly port: number;
  /** By default the protocol and the port, such as `tcp-80`. */
  readonly name?: string;
  readonly targetPort?: number;
  readonly nodePort?: number;
}

export interface ServiceSpec extends Partial<ServiceAddresses> {
  readonly name?: string;
  readonly namespace?: string;
  /** A LoadBalancer also gets an externalIP, so that it has every kind of frontend. */
  readonly type?: 'ClusterIP' | 'NodePort' | 'LoadBalancer';
  readonly endpoints?: readonly (Backend | EndpointSpec)[];
  /** By default port 80 over TCP and UDP. */
  readonly ports?: readonly PortSpec[];
  readonly families?: readonly Family[];
  readonly externalTrafficPolicy?: 'Cluster' | 'Local';
  readonly internalTrafficPolicy?: 'Cluster' | 'Local';
  /** Turns on session affinity. */
  readonly affinitySeconds?: number;
  readonly sourceRanges?: readonly string[];
  readonly ipMode?: 'VIP' | 'Proxy';
  readonly healthCheckNodePort?: number;
  readonly labels?: Readonly<Record<string, string>>;
  readonly annotations?: Readonly<Record<string, string>>;
  /** Laid over the Service's `spec`. */
  readonly spec?: Readonly<Record<string, unknown>>;
}

/** A spec with its name, addresses and ports decided. */
export type ResolvedSpec = ServiceSpec &
  Required<Pick<ServiceSpec, 'name' | 'namespace' | 'type' | 'ports' | 'clusterIPs'>>;

export function terminating(pod: Backend): EndpointSpec {
  return { pod, conditions: { ready: false, serving: true, terminating: true } };
}

export function notReady(pod: Backend): EndpointSpec {
  return { pod, conditions: { ready: false, serving: false, terminating: false } };
}

function portName({ name, protocol, port }: PortSpec): string {
  return name ?? `${protocol.toLowerCase()}-${port}`;
}

export function nodeObject(node: Node, { zone = node.zone, spec = {} } = {}): KubeObject {
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name: node.name, labels: { 'topology.kubernetes.io/zone': zone } },
    spec: { podCIDR: node.podCidrs.IPv4, podCIDRs: both(node.podCidrs), ...spec },
    status: { addresses: both(node.addresses).map((address) => ({ type: 'InternalIP', address })) },
  };
}

export function objectOfService(service: ResolvedSpec): KubeObject {
  const { name, namespace, labels, annotations, type, families = FAMILIES, affinitySeconds, ipMode } = service;
  const ofFamilies = (addresses?: Dual): string[] => (addresses ? families.map((family) => addresses[family]) : []);
  const clusterIPs = ofFamilies(service.clusterIPs);
  const isLoadBalancer = type === 'LoadBalancer';
  const hasHealthCheck = isLoadBalancer && service.externalTrafficPolicy === 'Local';
  const ingress = ofFamilies(service.loadBalancerIPs).map((ip) => ({ ip, ipMode }));
  return {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace, labels, annotations },
    spec: {
      type,
      clusterIP: clusterIPs[0],
      clusterIPs,
      ipFamilies: families,
      ipFamilyPolicy: families.length > 1 ? 'RequireDualStack' : 'SingleStack',
      ports: service.ports.map((port) => ({
        ...port,
        name: portName(port),
        targetPort: port.targetPort ?? POD_PORT,
        nodePort: type === 'ClusterIP' ? undefined : port.nodePort,
      })),
      externalIPs: ofFamilies(service.externalIPs),
      externalTrafficPolicy: service.externalTrafficPolicy,
      internalTrafficPolicy: service.internalTrafficPolicy,
      healthCheckNodePort: hasHealthCheck ? service.healthCheckNodePort : undefined,
      loadBalancerSourceRanges: service.sourceRanges,
      sessionAffinity: affinitySeconds ? 'ClientIP' : 'None',
      sessionAffinityConfig: affinitySeconds ? { clientIP: { timeoutSeconds: affinitySeconds } } : undefined,
      ...service.spec,
    },
    status: isLoadBalancer ? { loadBalancer: { ingress } } : undefined,
  };
}

/** One slice for each family. A `suffix` tells further slices of the same Service apart. */
export function sliceObjects(service: ResolvedSpec, suffix = ''): KubeObject[] {
  const { name, namespace, families = FAMILIES } = service;
  const endpoints = (service.endpoints ?? []).map((each): EndpointSpec => ('pod' in each ? each : { pod: each }));
  const named = (names?: readonly string[]): object[] | undefined => names?.map((each) => ({ name: each }));
  return families.map((family) => ({
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: {
      name: `${name}-${family.toLowerCase()}${suffix}`,
      namespace,
      labels: { ...service.labels, 'kubernetes.io/service-name': name },
    },
    addressType: family,
    ports: service.ports.map((port) => ({
      name: portName(port),
      protocol: port.protocol,
      port: port.targetPort ?? POD_PORT,
    })),
    endpoints: endpoints.map(({ pod, conditions, forZones, forNodes }) => ({
      addresses: [pod.addresses[family]],
      conditions: conditions ?? { ready: true, serving: true, terminating: false },
      nodeName: pod.node?.name,
      targetRef: { kind: 'Pod', namespace, name: pod.name },
      hints: forZones || forNodes ? { forZones: named(forZones), forNodes: named(forNodes) } : undefined,
    })),
  }));
}
