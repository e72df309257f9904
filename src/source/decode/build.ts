// The API's defaults, applied once for both encodings. Every property is always set, and in one order, so that all
// objects of a kind share a hidden class. A value that a later Kubernetes adds gets its most harmless reading.
import type {
  DeclaredPort,
  EndpointSlice,
  Ingress,
  Node,
  Protocol,
  Service,
  SliceEndpoint,
  SlicePort,
} from '../../model/objects.js';
import { SCHEDULER_ANNOTATION, WEIGHTS_ANNOTATION } from '../../model/objects.js';

export const PROXY_NAME_LABEL = 'service.kubernetes.io/service-proxy-name';
export const HEADLESS_LABEL = 'service.kubernetes.io/headless';
export const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';
export const LEAVING_TAINT = 'ToBeDeletedByClusterAutoscaler';

export const PROTOCOLS = ['TCP', 'UDP', 'SCTP'] as const;
export const SERVICE_TYPES = ['ClusterIP', 'NodePort', 'LoadBalancer', 'ExternalName'] as const;
export const ADDRESS_TYPES = ['IPv4', 'IPv6', 'FQDN'] as const;

const DEFAULT_AFFINITY_SECONDS = 10800;
const NONE: readonly never[] = [];

export class Metadata {
  name = '';
  namespace = '';
  uid = '';
  createdAt = 0;
  deleted = false;
  proxyName: string | undefined = undefined;
  serviceName: string | undefined = undefined;
  zone: string | undefined = undefined;
  scheduler: string | undefined = undefined;
  weights: string | undefined = undefined;
  triggerTime: string | undefined = undefined;
}

export type MetadataSlots = ReadonlyMap<
  string,
  'proxyName' | 'serviceName' | 'zone' | 'scheduler' | 'weights' | 'triggerTime'
>;

export const LABEL_SLOTS: MetadataSlots = new Map([
  [PROXY_NAME_LABEL, 'proxyName'],
  [SERVICE_NAME_LABEL, 'serviceName'],
  ['topology.kubernetes.io/zone', 'zone'],
]);

export const ANNOTATION_SLOTS: MetadataSlots = new Map([
  [SCHEDULER_ANNOTATION, 'scheduler'],
  [WEIGHTS_ANNOTATION, 'weights'],
  ['endpoints.kubernetes.io/last-change-trigger-time', 'triggerTime'],
]);

export class PortFields {
  name = '';
  protocol = '';
  port = 0;
  nodePort = 0;
}

export class ServiceFields {
  type = '';
  clusterIP = '';
  clusterIPs: string[] = [];
  ports: PortFields[] = [];
  externalIPs: string[] = [];
  ingress: { ip: string; ipMode: string }[] = [];
  sourceRanges: string[] = [];
  externalTrafficPolicy = '';
  internalTrafficPolicy = '';
  healthCheckNodePort = 0;
  sessionAffinity = '';
  affinitySeconds = 0;
}

export class NodeFields {
  podCIDR = '';
  podCIDRs: string[] = [];
  addresses: { type: string; address: string }[] = [];
  taintKeys: string[] = [];
}

/** An array that grew by `push` has room for 17 items. A copy has none to spare. */
export function compact<T>(items: readonly T[]): readonly T[] {
  return items.length === 0 ? NONE : items.slice();
}

export function buildService(metadata: Metadata, fields: ServiceFields): Service {
  const ports: DeclaredPort[] = [];
  for (const { name, protocol: protocolName, port, nodePort } of fields.ports) {
    const protocol = protocolOf(protocolName);
    if (protocol) ports.push({ name, protocol, port, nodePort });
  }
  const ingress: Ingress[] = [];
  for (const { ip, ipMode } of fields.ingress) {
    if (ip !== '') ingress.push({ ip, ipMode: ipMode === '' || ipMode === 'VIP' ? 'VIP' : 'Proxy' });
  }
  return {
    namespace: metadata.namespace || 'default',
    name: metadata.name,
    uid: metadata.uid,
    createdAt: metadata.createdAt,
    type: known(SERVICE_TYPES, fields.type) ?? 'ClusterIP',
    clusterIPs: pluralOrSingular(fields.clusterIPs, fields.clusterIP),
    ports: compact(ports),
    externalIPs: compact(fields.externalIPs),
    ingress: compact(ingress),
    sourceRanges: compact(fields.sourceRanges),
    externalTrafficPolicy: fields.externalTrafficPolicy === 'Local' ? 'Local' : 'Cluster',
    internalTrafficPolicy: fields.internalTrafficPolicy === 'Local' ? 'Local' : 'Cluster',
    healthCheckNodePort: fields.healthCheckNodePort,
    affinitySeconds: fields.sessionAffinity === 'ClientIP' ? fields.affinitySeconds || DEFAULT_AFFINITY_SECONDS : 0,
    proxyName: metadata.proxyName,
    scheduler: metadata.scheduler,
    weights: metadata.weights,
  };
}

export type EndpointDraft = { -readonly [Key in keyof SliceEndpoint]: SliceEndpoint[Key] };

/** Filled in place, since endpoints outnumber everything else. */
export function defaultEndpoint(): EndpointDraft {
  return {
    address: '',
    ready: true,
    serving: true,
    terminating: false,
    nodeName: undefined,
    pod: undefined,
    forZones: undefined,
    forNodes: undefined,
  };
}

export function buildSlice(
  metadata: Metadata,
  addressType: string,
  portFields: readonly PortFields[],
  endpoints: readonly SliceEndpoint[],
): EndpointSlice {
  const ports: SlicePort[] = [];
  for (const { name, protocol: protocolName, port } of portFields) {
    const protocol = protocolOf(protocolName);
    if (protocol) ports.push({ name, protocol, port });
  }
  const triggeredAt = metadata.triggerTime === undefined ? Number.NaN : Date.parse(metadata.triggerTime);
  return {
    namespace: metadata.namespace || 'default',
    name: metadata.name,
    serviceName: metadata.serviceName ?? '',
    addressType: known(ADDRESS_TYPES, addressType) ?? 'FQDN',
    ports: compact(ports),
    endpoints: compact(endpoints.filter((endpoint) => endpoint.address !== '')),
    triggeredAt: Number.isNaN(triggeredAt) ? undefined : triggeredAt,
  };
}

export function buildNode(metadata: Metadata, fields: NodeFields): Node {
  const addressesOf = (wanted: string) =>
    fields.addresses.filter(({ type }) => type === wanted).map(({ address }) => address);
  return {
    name: metadata.name,
    uid: metadata.uid,
    zone: metadata.zone,
    podCIDRs: pluralOrSingular(fields.podCIDRs, fields.podCIDR),
    addresses: compact([...addressesOf('InternalIP'), ...addressesOf('ExternalIP')]),
    leaving: metadata.deleted || fields.taintKeys.includes(LEAVING_TAINT),
  };
}

function pluralOrSingular(plural: readonly string[], singular: string): readonly string[] {
  return plural.length === 0 && singular !== '' ? [singular] : compact(plural);
}

function protocolOf(name: string): Protocol | undefined {
  return name === '' ? 'TCP' : known(PROTOCOLS, name);
}

function known<T extends string>(choices: readonly T[], text: string): T | undefined {
  return choices[choices.indexOf(text as T)];
}
