import type { NodeObject } from '../../model/objects.js';
import { checked, converted, message, only, repeated, utf8, type ValueOf } from '../decode/schema.js';
import { checkAddress, checkCidr, checkDnsName, checkOneCidrPerFamily, choice } from './checks.js';
import { type KindDescriptor, metadata } from './kind.js';

const ZONE_LABEL = 'topology.kubernetes.io/zone';
const EXCLUDE_LABEL = 'node.kubernetes.io/exclude-from-external-load-balancers';

const address = checked(
  message({
    type: [1, choice('InternalIP', 'ExternalIP', 'Hostname', 'InternalDNS', 'ExternalDNS')],
    address: [2, utf8],
  }),
  (field) => field.at('type').string().endsWith('IP') && checkAddress(field.at('address')),
);
const spec = message({
  podCIDR: [1, checked(utf8, (field) => checkCidr(field))],
  taints: [5, repeated(only('key', 1, utf8))],
  podCIDRs: [7, checked(repeated(utf8), checkOneCidrPerFamily)],
});
const fields = message({
  metadata: [1, metadata(ZONE_LABEL, undefined, EXCLUDE_LABEL)],
  spec: [2, spec],
  status: [
    3,
    message({
      conditions: [4, repeated(message({ type: [1, utf8], status: [2, utf8] }))],
      addresses: [5, repeated(address)],
    }),
  ],
});

function toNode({ metadata, spec, status }: ValueOf<typeof fields>): NodeObject {
  const addressesOf = (wanted: string) =>
    status.addresses.filter(({ type }) => type === wanted).map(({ address }) => address);
  const has = (condition: string) =>
    status.conditions.some((each) => each.type === condition && each.status === 'True');
  const labels = new Map(metadata.labels);
  return {
    name: metadata.name,
    uid: metadata.uid,
    zone: labels.get(ZONE_LABEL),
    podCIDRs: spec.podCIDRs.length === 0 && spec.podCIDR !== '' ? [spec.podCIDR] : spec.podCIDRs,
    addresses: [...addressesOf('InternalIP'), ...addressesOf('ExternalIP')],
    leaving: metadata.deletionTimestamp || spec.taints.includes('ToBeDeletedByClusterAutoscaler'),
    ...(has('Ready') && { isReady: true }),
    ...(has('NetworkUnavailable') && { isNetworkUnavailable: true }),
    ...(labels.has(EXCLUDE_LABEL) && { isExcludedFromBalancers: true }),
  };
}

export const nodeKind = {
  name: 'Node',
  apiVersions: ['v1'],
  resource: 'nodes',
  listName: 'nodes',
  scope: 'node',
  type: converted(fields, toNode),
  validate: (root) => checkDnsName(root.at('metadata').at('name')),
} as const satisfies KindDescriptor<NodeObject>;
