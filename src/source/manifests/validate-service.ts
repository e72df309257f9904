import { familyOf } from '../../base/address.js';
import { PROTOCOLS, SERVICE_TYPES } from '../decode/build.js';
import type { Field } from '../decode/field.js';
import {
  checkAddress,
  checkChoice,
  checkCidr,
  checkDistinct,
  checkDnsLabel,
  checkPortNumber,
  checkRange,
  checkRoutableAddress,
  invalid,
  type Warn,
  warnOfUnknownFields,
} from './checks.js';

const SPEC_FIELDS = `allocateLoadBalancerNodePorts clusterIP clusterIPs externalIPs externalName externalTrafficPolicy
  healthCheckNodePort internalTrafficPolicy ipFamilies ipFamilyPolicy loadBalancerClass loadBalancerIP
  loadBalancerSourceRanges ports publishNotReadyAddresses selector sessionAffinity sessionAffinityConfig
  trafficDistribution type`.split(/\s+/);
const PORT_FIELDS = ['appProtocol', 'name', 'nodePort', 'port', 'protocol', 'targetPort'];
const POLICIES = ['Cluster', 'Local'];

export function validateService(root: Field, warn: Warn): void {
  const spec = root.at('spec');
  warnOfUnknownFields(root, ['apiVersion', 'kind', 'metadata', 'spec', 'status'], warn);
  warnOfUnknownFields(spec, SPEC_FIELDS, warn);
  checkDnsLabel(root.at('metadata').at('name'));
  checkChoice(spec.at('type'), SERVICE_TYPES);
  const type = spec.at('type').string() || 'ClusterIP';
  if (type === 'ExternalName') return;

  const isHeadless = validateClusterIPs(spec, type, warn) === 'None';
  if (!isHeadless && spec.at('ports').items().length === 0) throw spec.at('ports').error('must list at least one port');
  validatePorts(spec, type, warn);
  for (const address of spec.at('externalIPs').items()) checkRoutableAddress(address);
  validatePolicies(spec, type);
  validateLoadBalancer(root, type, warn);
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
    checkChoice(family, ['IPv4', 'IPv6']);
    const address = addresses[index];
    if (!address) warn(family, 'has no address in spec.clusterIPs, so that family gets no rules');
    else if (familyOf(checkAddress(address)) !== family.string()) {
      throw invalid(address, `spec.ipFamilies[${index}] is ${family.string()}`);
    }
  }
  return first.string();
}

function validatePorts(spec: Field, type: string, warn: Warn): void {
  const ports = spec.at('ports').items();
  for (const port of ports) {
    warnOfUnknownFields(port, PORT_FIELDS, warn);
    const name = port.at('name');
    if (name.isSet) checkDnsLabel(name);
    else if (ports.length > 1) throw name.error('is missing: each port needs a name when there are several');
    checkChoice(port.at('protocol'), PROTOCOLS);
    checkPortNumber(port.at('port'));
    const nodePort = port.at('nodePort');
    if (nodePort.integer() !== 0) {
      checkPortNumber(nodePort);
      if (type === 'ClusterIP') throw invalid(nodePort, 'needs spec.type NodePort or LoadBalancer');
    } else if (type === 'NodePort') {
      warn(nodePort, 'is missing, so no node port opens. Only an API server allocates them: write one here');
    }
  }
  const numbered = (key: string) => (port: Field) =>
    `${port.at(key).integer()}/${port.at('protocol').string() || 'TCP'}`;
  const exposed = ports.filter((port) => port.at('nodePort').integer() !== 0);
  checkDistinct(ports, 'name', (port) => port.at('name').string());
  checkDistinct(ports, 'port', numbered('port'));
  checkDistinct(exposed, 'node port', numbered('nodePort'));
}

function validatePolicies(spec: Field, type: string): void {
  const external = spec.at('externalTrafficPolicy');
  checkChoice(external, POLICIES);
  if (external.value === 'Local' && type === 'ClusterIP' && spec.at('externalIPs').items().length === 0) {
    throw invalid(external, 'needs spec.externalIPs, or spec.type NodePort or LoadBalancer');
  }
  checkChoice(spec.at('internalTrafficPolicy'), POLICIES);
  checkChoice(spec.at('sessionAffinity'), ['None', 'ClientIP']);
  const timeout = spec.at('sessionAffinityConfig').at('clientIP').at('timeoutSeconds');
  if (timeout.isSet && spec.at('sessionAffinity').value === 'ClientIP') checkRange(timeout, 1, 86400);
}

function validateLoadBalancer(root: Field, type: string, warn: Warn): void {
  const spec = root.at('spec');
  const healthPort = spec.at('healthCheckNodePort');
  if (healthPort.integer() !== 0) {
    checkPortNumber(healthPort);
    if (type !== 'LoadBalancer' || spec.at('externalTrafficPolicy').value !== 'Local') {
      throw invalid(healthPort, 'needs spec.type LoadBalancer and spec.externalTrafficPolicy Local');
    }
  }
  const ranges = spec.at('loadBalancerSourceRanges');
  const ingress = root.at('status').at('loadBalancer').at('ingress');
  for (const list of [ranges, ingress]) {
    if (type !== 'LoadBalancer' && list.items().length > 0) throw list.error('needs spec.type LoadBalancer');
  }
  for (const range of ranges.items()) checkCidr(range, range.string().trim());
  for (const entry of ingress.items()) {
    warnOfUnknownFields(entry, ['hostname', 'ip', 'ipMode', 'ports'], warn);
    if (entry.at('ip').isSet) checkAddress(entry.at('ip'));
    checkChoice(entry.at('ipMode'), ['VIP', 'Proxy']);
  }
  if (spec.at('loadBalancerIP').isSet && ingress.items().length === 0) {
    warn(
      spec.at('loadBalancerIP'),
      'only asks for an address and gets no rules: put it in status.loadBalancer.ingress',
    );
  }
}
