// What the API server would check, for the fields that a Service proxy reads.
import { familyOf } from '../../base/address.js';
import { ADDRESS_TYPES, LABEL_SLOTS, PROTOCOLS, SERVICE_NAME_LABEL } from '../decode/build.js';
import type { Field } from '../decode/field.js';
import type { Kind } from '../kinds.js';
import {
  checkAddress,
  checkChoice,
  checkCidr,
  checkDistinct,
  checkDnsLabel,
  checkDnsName,
  checkLabelValue,
  checkPortNumber,
  checkRoutableAddress,
  invalid,
  type Warn,
  warnOfUnknownFields,
} from './checks.js';
import { validateService } from './validate-service.js';

const METADATA_FIELDS = `annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers
  generateName generation labels managedFields name namespace ownerReferences resourceVersion selfLink uid`.split(
  /\s+/,
);
const SLICE_FIELDS = ['addressType', 'apiVersion', 'endpoints', 'kind', 'metadata', 'ports'];
const ENDPOINT_FIELDS = 'addresses conditions deprecatedTopology hints hostname nodeName targetRef zone'.split(' ');

const VALIDATORS: Readonly<Record<Kind, (root: Field, warn: Warn) => void>> = {
  Service: validateService,
  EndpointSlice: validateSlice,
  Node: validateNode,
  ServiceCIDR: validateServiceCidr,
};

/** Throws a `FieldError` for the first fault. */
export function validate(kind: Kind, root: Field, warn: Warn): void {
  const metadata = root.at('metadata');
  warnOfUnknownFields(metadata, METADATA_FIELDS, warn);
  if (kind !== 'Service') checkDnsName(metadata.at('name'));
  if (metadata.at('namespace').isSet) checkDnsLabel(metadata.at('namespace'));
  for (const label of LABEL_SLOTS.keys()) checkLabelValue(metadata.at('labels').at(label));
  const created = metadata.at('creationTimestamp');
  if (created.isSet && !(/^\d{4}-\d\d-\d\d/.test(created.string()) && Date.parse(created.string()) >= 0)) {
    throw invalid(created, 'must be a time such as 2025-01-31T12:00:00Z');
  }
  VALIDATORS[kind](root, warn);
}

function validateSlice(root: Field, warn: Warn): void {
  warnOfUnknownFields(root, SLICE_FIELDS, warn);
  const addressType = root.at('addressType');
  if (!addressType.isSet) throw invalid(addressType, `must be one of ${ADDRESS_TYPES.join(', ')}`);
  checkChoice(addressType, ADDRESS_TYPES);
  const owner = root.at('metadata').at('labels').at(SERVICE_NAME_LABEL);
  if (!owner.isSet) warn(owner, 'is missing, so the slice belongs to no Service');

  const ports = root.at('ports').items();
  for (const port of ports) {
    warnOfUnknownFields(port, ['appProtocol', 'name', 'port', 'protocol'], warn);
    if (port.at('name').isSet) checkDnsLabel(port.at('name'));
    checkChoice(port.at('protocol'), PROTOCOLS);
    if (port.at('port').integer() !== 0) checkPortNumber(port.at('port'));
    else warn(port.at('port'), 'is missing, so this port gets no traffic');
  }
  checkDistinct(ports, 'name', (port) => port.at('name').string());
  for (const endpoint of root.at('endpoints').items()) validateEndpoint(endpoint, addressType.string(), warn);
}

function validateEndpoint(endpoint: Field, addressType: string, warn: Warn): void {
  warnOfUnknownFields(endpoint, ENDPOINT_FIELDS, warn);
  warnOfUnknownFields(endpoint.at('conditions'), ['ready', 'serving', 'terminating'], warn);
  warnOfUnknownFields(endpoint.at('hints'), ['forNodes', 'forZones'], warn);
  const addresses = endpoint.at('addresses').items();
  if (addresses.length === 0) throw endpoint.at('addresses').error('must list an address');
  if (addresses[1]) warn(addresses[1], 'is ignored: only the first address counts, so give each its own endpoint');
  for (const address of addressType === 'FQDN' ? [] : addresses) {
    if (familyOf(checkRoutableAddress(address)) !== addressType)
      throw invalid(address, `addressType is ${addressType}`);
  }
  if (endpoint.at('nodeName').isSet) checkDnsName(endpoint.at('nodeName'));
  for (const hint of endpoint.at('hints').at('forZones').items()) checkLabelValue(hint.at('name'));
  for (const hint of endpoint.at('hints').at('forNodes').items()) checkDnsName(hint.at('name'));
}

function validateNode(root: Field): void {
  const spec = root.at('spec');
  if (spec.at('podCIDR').isSet) checkCidr(spec.at('podCIDR'));
  checkOneCidrPerFamily(spec.at('podCIDRs'));
  for (const entry of root.at('status').at('addresses').items()) {
    const type = entry.at('type');
    checkChoice(type, ['InternalIP', 'ExternalIP', 'Hostname', 'InternalDNS', 'ExternalDNS']);
    if (type.string().endsWith('IP')) checkAddress(entry.at('address'));
  }
}

function validateServiceCidr(root: Field): void {
  const cidrs = root.at('spec').at('cidrs');
  if (cidrs.items().length === 0) throw cidrs.error('must list a CIDR');
  checkOneCidrPerFamily(cidrs);
}

function checkOneCidrPerFamily(list: Field): void {
  checkDistinct(list.items(), 'family', (cidr) => familyOf(checkCidr(cidr).address));
}
