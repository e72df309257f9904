// What stands in for MetalLB in the migration: a chart with its names, CRDs and webhooks, and speakers. No pod runs.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { stringify } from 'yaml';
import { all, announce, type Dual, type Lab } from '../../../src/conformance/index.js';
import { definitionOf, type KINDS, NAMESPACE, pluralOf } from './resources.js';
import { NODES_AS, ROUTER_AS } from './router.js';
import { firstInOrder } from './support.js';

/** Nothing answers there, as when MetalLB's controller has stopped. */
const clientConfig = { service: { namespace: NAMESPACE, name: 'metallb-webhook-service' } };
const POOL_STATUS = ['assignedIPv4', 'availableIPv4', 'assignedIPv6', 'availableIPv6'];

/** Like MetalLB's, they prune any status but a pool's four numbers, and BGPPeer's has a conversion webhook. */
function theirDefinitionOf(kind: (typeof KINDS)[number]): object {
  const numbers = kind === 'IPAddressPool' ? POOL_STATUS.map((field) => [field, { type: 'integer' }]) : [];
  const properties = {
    spec: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true },
    status: { type: 'object', properties: Object.fromEntries(numbers) },
  };
  const versions = (kind === 'BGPPeer' ? ['v1beta2', 'v1beta1'] : ['v1beta1']).map((name, index) => ({
    ...{ name, served: true, storage: index === 0, subresources: { status: {} } },
    schema: { openAPIV3Schema: { type: 'object', properties } },
  }));
  const webhook = { clientConfig, conversionReviewVersions: ['v1beta1', 'v1beta2'] };
  const conversion = kind === 'BGPPeer' ? { strategy: 'Webhook', webhook } : undefined;
  const plain = definitionOf(kind);
  return { ...plain, spec: { ...(plain.spec as object), versions, conversion } };
}

function workload(kind: string, name: string): object {
  const labels = { 'app.kubernetes.io/name': 'metallb', 'app.kubernetes.io/component': name };
  const template = { metadata: { labels }, spec: { containers: [{ name, image: 'stand-in' }] } };
  const spec = { selector: { matchLabels: labels }, template };
  return { apiVersion: 'apps/v1', kind, metadata: { name: `metallb-${name}` }, spec };
}

/** Writes `metallb/metallb` below the folder, where Helm then finds it by that name. */
export function writeStandInChart(folder: string, kinds: readonly (typeof KINDS)[number][]): void {
  const rules = [
    { apiGroups: ['metallb.io'], apiVersions: ['*'], operations: ['CREATE', 'UPDATE'], resources: kinds.map(pluralOf) },
  ];
  const failurePolicy = '{{ .Values.crds.validationFailurePolicy }}';
  const admission = {
    apiVersion: 'admissionregistration.k8s.io/v1',
    kind: 'ValidatingWebhookConfiguration',
    metadata: { name: 'metallb-webhook-configuration' },
    webhooks: [
      {
        name: 'all.metallb.io',
        admissionReviewVersions: ['v1'],
        sideEffects: 'None',
        failurePolicy,
        clientConfig,
        rules,
      },
    ],
  };
  const chart = (name: string) => ({ apiVersion: 'v2', name, version: '0.0.1' });
  const files = {
    'Chart.yaml': [
      { ...chart('metallb'), dependencies: [{ name: 'crds', version: '0.0.1', condition: 'crds.enabled' }] },
    ],
    'values.yaml': [{ crds: { enabled: true, validationFailurePolicy: 'Fail' } }],
    'templates/all.yaml': [workload('Deployment', 'controller'), workload('DaemonSet', 'speaker'), admission],
    'charts/crds/Chart.yaml': [chart('crds')],
    'charts/crds/templates/crds.yaml': kinds.map(theirDefinitionOf),
  };
  for (const [name, documents] of Object.entries(files)) {
    const path = join(folder, 'metallb/metallb', name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(
      path,
      documents.map((each) => stringify(each, { aliasDuplicateObjects: false, lineWidth: 0 })).join('---\n'),
    );
  }
}

/** On layer 2 from the first node in MetalLB's order, and by BGP from all. Returns the function that stops them. */
export function startStandInSpeakers(
  lab: Lab,
  onLink: readonly Dual[],
  routed: readonly string[],
): () => Promise<unknown> {
  const silencers = onLink.map((each) => announce(lab, lab.nodes[firstInOrder(each.IPv4) ?? 'a'], each));
  const birds = Object.values(lab.nodes).map((node) => {
    const stem = join(lab.cluster.folder, `speaker-${node.name}`);
    writeFileSync(
      `${stem}.conf`,
      `router id ${node.addresses.IPv4}; protocol device {}
      protocol static { ipv4; ${routed.map((address) => `route ${address}/32 blackhole;`).join(' ')} }
      protocol bgp {
        local as ${NODES_AS}; neighbor ${lab.cluster.router.addresses.IPv4} as ${ROUTER_AS};
        connect delay time 1; error wait time 1, 1; ipv4 { import none; export all; };
      }`,
    );
    return node.spawn('bird', ['-f', '-c', `${stem}.conf`, '-s', `${stem}.ctl`]);
  });
  return () => {
    for (const silence of silencers) silence();
    return all(birds.map((bird) => bird.stop()));
  };
}
