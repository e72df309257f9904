import { familyOf } from '../../base/address.js';
import type { EndpointSlice, SliceEndpoint, SlicePort } from '../../model/objects.js';
import type { Field } from '../decode/field.js';
import {
  checked,
  compact,
  converted,
  firstText,
  flag,
  message,
  only,
  repeated,
  utf8,
  type ValueOf,
  type Warn,
  word,
} from '../decode/schema.js';
import {
  checkDistinct,
  checkDnsName,
  checkLabelValue,
  checkPortNumber,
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

const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';
const TRIGGER_TIME = 'endpoints.kubernetes.io/last-change-trigger-time';
const ADDRESS_TYPES = ['IPv4', 'IPv6', 'FQDN'] as const;

const sharedPorts = portLists<SlicePort>();
const nodeName = checked(word, checkDnsName);
const zoneName = checked(word, checkLabelValue);
const hints = message(
  { forZones: [1, repeated(only('name', 1, zoneName))], forNodes: [2, repeated(only('name', 1, nodeName))] },
  '',
);
const endpoint = message(
  {
    addresses: [1, firstText],
    conditions: [2, message({ ready: [1, flag(true)], serving: [2, flag(true)], terminating: [3, flag(false)] }, '')],
    targetRef: [4, message({ kind: [1, word], name: [3, utf8] })],
    nodeName: [6, nodeName],
    hints: [8, hints],
  },
  'deprecatedTopology hostname zone',
);
const port = converted(message(PORT_FIELDS, 'appProtocol'), (fields): SlicePort | undefined => {
  const protocol = protocolOf(fields.protocol);
  return protocol && { name: fields.name, protocol, port: fields.port };
});
const fields = message(
  {
    metadata: [1, metadata(SERVICE_NAME_LABEL, (key) => key === TRIGGER_TIME)],
    endpoints: [2, repeated(converted(endpoint, toEndpoint))],
    ports: [3, repeated(port)],
    addressType: [4, choice(...ADDRESS_TYPES)],
  },
  'apiVersion kind',
);

function toEndpoint({ addresses, conditions, targetRef, nodeName, hints }: ValueOf<typeof endpoint>): SliceEndpoint {
  const unhinted = {
    address: addresses,
    ready: conditions.ready,
    serving: conditions.serving,
    terminating: conditions.terminating,
    nodeName: nodeName || undefined,
    pod: (targetRef.kind === 'Pod' && targetRef.name) || undefined,
  };
  const { forZones, forNodes } = hints;
  if (forZones.length + forNodes.length === 0) return unhinted;
  return {
    ...unhinted,
    forZones: forZones[0] === undefined ? undefined : forZones,
    forNodes: forNodes[0] === undefined ? undefined : forNodes,
  };
}

const hasAddress = ({ address }: SliceEndpoint): boolean => address !== '';

function toSlice({ metadata, endpoints, ports, addressType }: ValueOf<typeof fields>): EndpointSlice {
  const triggerTime = metadata.annotations[0]?.[1];
  return {
    namespace: metadata.namespace || 'default',
    name: metadata.name,
    serviceName: metadata.labels[0]?.[1] ?? '',
    addressType: findChoice(ADDRESS_TYPES, addressType) ?? 'FQDN',
    ports: sharedPorts(ports),
    endpoints: compact(endpoints.every(hasAddress) ? endpoints : endpoints.filter(hasAddress)),
    triggeredAt: (triggerTime && Date.parse(triggerTime)) || undefined,
  };
}

function validate(root: Field, warn: Warn): void {
  const addressType = root.at('addressType');
  const owner = root.at('metadata').at('labels').at(SERVICE_NAME_LABEL);
  checkDnsName(root.at('metadata').at('name'));
  if (!addressType.isSet) throw invalid(addressType, `must be one of ${ADDRESS_TYPES.join(', ')}`);
  if (!owner.isSet) warn(owner, 'is missing, so the slice belongs to no Service');
  const ports = root.at('ports').items();
  for (const port of ports) {
    if (port.at('port').integer() !== 0) checkPortNumber(port.at('port'));
    else warn(port.at('port'), 'is missing, so this port gets no traffic');
  }
  checkDistinct(ports, 'name', (port) => port.at('name').string());
  for (const endpoint of root.at('endpoints').items()) {
    const addresses = endpoint.at('addresses').items();
    if (addresses.length === 0) throw endpoint.at('addresses').error('must list an address');
    if (addresses[1]) warn(addresses[1], 'is ignored: only the first address counts, so give each its own endpoint');
    for (const address of addressType.value === 'FQDN' ? [] : addresses) {
      const family = familyOf(checkRoutableAddress(address));
      if (family !== addressType.value) throw invalid(address, `addressType is ${addressType.value}`);
    }
  }
}

export const endpointSliceKind = {
  name: 'EndpointSlice',
  apiVersions: ['discovery.k8s.io/v1'],
  resource: 'endpointslices',
  listName: 'slices',
  scope: 'namespace',
  hiddenBy: [HEADLESS_LABEL, PROXY_NAME_LABEL],
  type: converted(fields, toSlice),
  validate,
} as const satisfies KindDescriptor<EndpointSlice>;
