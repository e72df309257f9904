import { familyOf } from '../../base/address.js';
import {
  type BalancerRequest,
  type DeclaredPort,
  type Ingress,
  SERVICE_ANNOTATIONS,
  type ServiceObject,
} from '../../model/objects.js';
import type { Field } from '../decode/field.js';
import {
  checked,
  compact,
  converted,
  message,
  only,
  repeated,
  utf8,
  type ValueOf,
  varint,
  type Warn,
  word,
} from '../decode/schema.js';
import {
  checkAddress,
  checkCidr,
  checkDistinct,
  checkDnsLabel,
  checkPortNumber,
  checkRange,
  checkRoutableAddress,
  choice,
  invalid,
} from './checks.js';
import {
  findChoice,
  HEADLESS_LABEL,
  type KindDescriptor,
  metadata,
  PORT_FIELDS,
  PROXY_NAME_LABEL,
  portLists,
  protocolOf,
} from './kind.js';

const SERVICE_TYPES = ['ClusterIP', 'NodePort', 'LoadBalancer', 'ExternalName'] as const;
const DEFAULT_AFFINITY_SECONDS = 10800;

const sharedPorts = portLists<DeclaredPort>();
const optionalPort = checked(varint, (field) => field.value === 0 || checkPortNumber(field));
const port = converted(
  message({ ...PORT_FIELDS, nodePort: [5, optionalPort] }, 'appProtocol targetPort'),
  (fields): DeclaredPort | undefined => {
    const protocol = protocolOf(fields.protocol);
    return protocol && { name: fields.name, protocol, port: fields.port, nodePort: fields.nodePort };
  },
);
const ingress = converted(
  message({ ip: [1, checked(utf8, checkAddress)], ipMode: [3, choice('VIP', 'Proxy')] }, 'hostname ports'),
  ({ ip, ipMode }): Ingress => ({ ip, ipMode: ipMode === '' || ipMode === 'VIP' ? 'VIP' : 'Proxy' }),
);
const spec = message(
  {
    ports: [1, repeated(port)],
    clusterIP: [3, word],
    type: [4, choice(...SERVICE_TYPES)],
    externalIPs: [5, repeated(checked(utf8, checkRoutableAddress))],
    sessionAffinity: [7, choice('None', 'ClientIP')],
    loadBalancerIP: [8, word],
    loadBalancerSourceRanges: [9, repeated(word)],
    externalTrafficPolicy: [11, choice('Cluster', 'Local')],
    healthCheckNodePort: [12, optionalPort],
    sessionAffinityConfig: [14, only('clientIP', 1, only('timeoutSeconds', 1, varint))],
    clusterIPs: [18, repeated(word)],
    loadBalancerClass: [21, word],
    internalTrafficPolicy: [22, choice('Cluster', 'Local')],
  },
  `allocateLoadBalancerNodePorts externalName ipFamilies ipFamilyPolicy
  publishNotReadyAddresses selector trafficDistribution`,
);
const fields = message(
  {
    metadata: [1, metadata(PROXY_NAME_LABEL, (key) => /^(?:fairlead\b|metallb\..*\/loadBalancerIPs$)/i.test(key))],
    spec: [2, spec],
    status: [3, only('loadBalancer', 1, only('ingress', 1, repeated(ingress)))],
  },
  'apiVersion kind',
);

export function metalLbAnnotation(annotations: ReadonlyMap<string, string>, name: string): string | undefined {
  return (annotations.get(`metallb.io/${name}`) ?? annotations.get(`metallb.universe.tf/${name}`))?.trim();
}

export function balancerRequestOf(
  spec: { readonly loadBalancerClass: string; readonly loadBalancerIP: string },
  annotations: ReadonlyMap<string, string>,
): BalancerRequest {
  const addresses = metalLbAnnotation(annotations, 'loadBalancerIPs');
  return { className: spec.loadBalancerClass || undefined, address: spec.loadBalancerIP || undefined, addresses };
}

function toService({ metadata, spec, status }: ValueOf<typeof fields>): ServiceObject {
  let service: ServiceObject = {
    namespace: metadata.namespace || 'default',
    name: metadata.name,
    uid: metadata.uid,
    createdAt: metadata.creationTimestamp,
    type: findChoice(SERVICE_TYPES, spec.type) ?? 'ClusterIP',
    clusterIPs: spec.clusterIPs.length === 0 && spec.clusterIP !== '' ? [spec.clusterIP] : compact(spec.clusterIPs),
    ports: sharedPorts(spec.ports),
    externalIPs: compact(spec.externalIPs),
    ingress: compact(status.filter(({ ip }) => ip !== '')),
    sourceRanges: compact(spec.loadBalancerSourceRanges),
    externalTrafficPolicy: spec.externalTrafficPolicy === 'Local' ? 'Local' : 'Cluster',
    internalTrafficPolicy: spec.internalTrafficPolicy === 'Local' ? 'Local' : 'Cluster',
    healthCheckNodePort: spec.healthCheckNodePort,
    affinitySeconds: spec.sessionAffinity === 'ClientIP' ? spec.sessionAffinityConfig || DEFAULT_AFFINITY_SECONDS : 0,
    proxyName: metadata.labels[0]?.[1],
  };
  if (status.some(({ ip }) => ip === '')) service = { ...service, hasNamedBalancer: true };
  if (spec.type === 'LoadBalancer')
    service = { ...service, request: balancerRequestOf(spec, new Map(metadata.annotations)) };
  if (metadata.annotations.length === 0) return service;
  const annotations = new Map(metadata.annotations);
  const ours = Object.entries<string>(SERVICE_ANNOTATIONS);
  const unknownAnnotations = [...annotations.keys()].filter(
    (key) => !key.startsWith('metallb.') && ours.every(([, each]) => each !== key),
  );
  const values = Object.fromEntries(ours.map(([name, key]) => [name, annotations.get(key)]));
  return { ...service, ...values, unknownAnnotations: unknownAnnotations.sort() };
}

function validate(root: Field, warn: Warn): void {
  const spec = root.at('spec');
  const type = spec.at('type').string() || 'ClusterIP';
  checkDnsLabel(root.at('metadata').at('name'));
  if (type === 'ExternalName') return;
  const isHeadless = validateClusterIPs(spec, type, warn) === 'None';
  if (!isHeadless && spec.at('ports').items().length === 0) throw spec.at('ports').error('must list at least one port');
  validatePorts(spec.at('ports').items(), type, warn);
  const timeout = spec.at('sessionAffinityConfig').at('clientIP').at('timeoutSeconds');
  if (timeout.isSet && spec.at('sessionAffinity').value === 'ClientIP') checkRange(timeout, 1, 86400);
  validateExposure(spec, root.at('status').at('loadBalancer').at('ingress'), type, warn);
}

/** Returns the first one. */
function validateClusterIPs(spec: Field, type: string, warn: Warn): string | undefined {
  const single = spec.at('clusterIP');
  const listed = spec.at('clusterIPs').items();
  const addresses = listed.length === 0 && single.isSet ? [single] : listed;
  const [first] = addresses;
  if (!first) {
    warn(single, 'is missing, so the Service gets no rules. Only an API server allocates addresses: write one here');
    return undefined;
  }
  if (single.isSet && single.string() !== first.string()) throw invalid(first, 'must equal spec.clusterIP');
  if (first.string() === 'None' && addresses.length === 1) {
    if (type !== 'ClusterIP') throw invalid(first, `a ${type} Service cannot be headless`);
    return 'None';
  }
  checkDistinct(addresses, 'family', (address) => familyOf(checkAddress(address)));
  for (const [index, family] of spec.at('ipFamilies').items().entries()) {
    choice('IPv4', 'IPv6').fromJson(family, warn);
    const address = addresses[index];
    if (!address) warn(family, 'has no address in spec.clusterIPs, so that family gets no rules');
    else if (familyOf(checkAddress(address)) !== family.string()) {
      throw invalid(address, `spec.ipFamilies[${index}] is ${family.string()}`);
    }
  }
  return first.string();
}

function validatePorts(ports: readonly Field[], type: string, warn: Warn): void {
  const hasNodePort = (port: Field) => port.at('nodePort').integer() !== 0;
  for (const port of ports) {
    const [name, nodePort] = [port.at('name'), port.at('nodePort')];
    if (!name.isSet && ports.length > 1) throw name.error('is missing: each port needs a name when there are several');
    checkPortNumber(port.at('port'));
    if (hasNodePort(port) && type === 'ClusterIP') throw invalid(nodePort, 'needs spec.type NodePort or LoadBalancer');
    if (!hasNodePort(port) && type === 'NodePort') {
      warn(nodePort, 'is missing, so no node port opens. Only an API server allocates them: write one here');
    }
  }
  const numbered = (key: string) => (port: Field) => `${port.at(key).value}/${port.at('protocol').value || 'TCP'}`;
  checkDistinct(ports, 'name', (port) => port.at('name').string());
  checkDistinct(ports, 'port', numbered('port'));
  checkDistinct(ports.filter(hasNodePort), 'node port', numbered('nodePort'));
}

function validateExposure(spec: Field, ingress: Field, type: string, warn: Warn): void {
  const [policy, healthPort] = [spec.at('externalTrafficPolicy'), spec.at('healthCheckNodePort')];
  const [ranges, asked] = [spec.at('loadBalancerSourceRanges'), spec.at('loadBalancerIP')];
  if (policy.value === 'Local' && type === 'ClusterIP' && spec.at('externalIPs').items().length === 0) {
    throw invalid(policy, 'needs spec.externalIPs, or spec.type NodePort or LoadBalancer');
  }
  if (healthPort.integer() !== 0 && (type !== 'LoadBalancer' || policy.value !== 'Local')) {
    throw invalid(healthPort, 'needs spec.type LoadBalancer and spec.externalTrafficPolicy Local');
  }
  for (const list of [ranges, ingress]) {
    if (type !== 'LoadBalancer' && list.items().length > 0) throw list.error('needs spec.type LoadBalancer');
  }
  for (const range of ranges.items()) checkCidr(range, range.string().trim());
  if (asked.isSet && ingress.items().length === 0) {
    warn(
      asked,
      'only asks for an address and gets no rules unless a pool has it: put it in status.loadBalancer.ingress',
    );
  }
}

export const serviceKind = {
  name: 'Service',
  apiVersions: ['v1'],
  resource: 'services',
  listName: 'services',
  scope: 'namespace',
  // Another proxy's Services are followed too, so that the guard spares their addresses.
  hiddenBy: [HEADLESS_LABEL],
  fieldSelector: 'spec.clusterIP!=None',
  type: converted(fields, toService),
  validate,
} as const satisfies KindDescriptor<ServiceObject>;
