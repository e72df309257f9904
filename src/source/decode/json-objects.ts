// Objects from parsed JSON or YAML, for the API server and manifests alike.
import type { EndpointSlice, Node, Service, SliceEndpoint } from '../../model/objects.js';
import type { Kind, ObjectOf } from '../kinds.js';
import {
  ANNOTATION_SLOTS,
  buildNode,
  buildService,
  buildSlice,
  compact,
  defaultEndpoint,
  LABEL_SLOTS,
  Metadata,
  type PortFields,
} from './build.js';
import type { Field } from './field.js';

export const JSON_DECODERS: { readonly [K in Kind]: (root: Field) => ObjectOf[K] } = {
  Service: readService,
  EndpointSlice: readSlice,
  Node: readNode,
  ServiceCIDR: (root) => ({ name: readMetadata(root).name, cidrs: compact(root.at('spec').at('cidrs').strings()) }),
};

function readMetadata(root: Field): Metadata {
  const field = root.at('metadata');
  const metadata = new Metadata();
  metadata.name = field.at('name').string();
  metadata.namespace = field.at('namespace').string();
  metadata.uid = field.at('uid').string();
  metadata.createdAt = Math.floor(Date.parse(field.at('creationTimestamp').string()) / 1000) || 0;
  metadata.deleted = field.at('deletionTimestamp').isSet;
  const labels = field.at('labels');
  const annotations = field.at('annotations');
  for (const [key, slot] of LABEL_SLOTS) metadata[slot] = readEntry(labels, key);
  for (const [key, slot] of ANNOTATION_SLOTS) metadata[slot] = readEntry(annotations, key);
  return metadata;
}

/** A key without a value is present, and empty. */
function readEntry(mapping: Field, key: string): string | undefined {
  const value = mapping.at(key).optionalString();
  return value ?? (mapping.isSet && Object.hasOwn(mapping.value as object, key) ? '' : undefined);
}

function readPort(port: Field): PortFields {
  return {
    name: port.at('name').string(),
    protocol: port.at('protocol').string(),
    port: port.at('port').integer(),
    nodePort: port.at('nodePort').integer(),
  };
}

function readService(root: Field): Service {
  const spec = root.at('spec');
  const ingress = root.at('status').at('loadBalancer').at('ingress').items();
  return buildService(readMetadata(root), {
    type: spec.at('type').string(),
    clusterIP: spec.at('clusterIP').string(),
    clusterIPs: spec.at('clusterIPs').strings(),
    ports: spec.at('ports').items().map(readPort),
    externalIPs: spec.at('externalIPs').strings(),
    ingress: ingress.map((entry) => ({ ip: entry.at('ip').string(), ipMode: entry.at('ipMode').string() })),
    sourceRanges: spec.at('loadBalancerSourceRanges').strings(),
    externalTrafficPolicy: spec.at('externalTrafficPolicy').string(),
    internalTrafficPolicy: spec.at('internalTrafficPolicy').string(),
    healthCheckNodePort: spec.at('healthCheckNodePort').integer(),
    sessionAffinity: spec.at('sessionAffinity').string(),
    affinitySeconds: spec.at('sessionAffinityConfig').at('clientIP').at('timeoutSeconds').integer(),
  });
}

function readSlice(root: Field): EndpointSlice {
  const ports = root.at('ports').items().map(readPort);
  const endpoints = root.at('endpoints').items().map(readEndpoint);
  return buildSlice(readMetadata(root), root.at('addressType').string(), ports, endpoints);
}

function readEndpoint(field: Field): SliceEndpoint {
  const endpoint = defaultEndpoint();
  const conditions = field.at('conditions');
  const target = field.at('targetRef');
  const hints = field.at('hints');
  endpoint.address = field.at('addresses').strings()[0] ?? '';
  endpoint.ready = conditions.at('ready').boolean(endpoint.ready);
  endpoint.serving = conditions.at('serving').boolean(endpoint.serving);
  endpoint.terminating = conditions.at('terminating').boolean(endpoint.terminating);
  endpoint.nodeName = field.at('nodeName').string() || undefined;
  if (target.at('kind').string() === 'Pod') endpoint.pod = target.at('name').string() || undefined;
  endpoint.forZones = readHints(hints.at('forZones'));
  endpoint.forNodes = readHints(hints.at('forNodes'));
  return endpoint;
}

function readHints(list: Field): string[] | undefined {
  const names = list.items().map((hint) => hint.at('name').string());
  return names.length > 0 ? names : undefined;
}

function readNode(root: Field): Node {
  const spec = root.at('spec');
  const addresses = root.at('status').at('addresses').items();
  const taints = spec.at('taints').items();
  return buildNode(readMetadata(root), {
    podCIDR: spec.at('podCIDR').string(),
    podCIDRs: spec.at('podCIDRs').strings(),
    addresses: addresses.map((entry) => ({ type: entry.at('type').string(), address: entry.at('address').string() })),
    taintKeys: taints.map((taint) => taint.at('key').string()),
  });
}
