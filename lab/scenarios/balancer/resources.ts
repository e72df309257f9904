// MetalLB's resources in the lab. MetalLB itself never runs here.
import { join } from 'node:path';
import { all, eventually, type KubeObject, type Lab, type Launch, type Node } from '../../../src/conformance/index.js';

export const NAMESPACE = 'metallb-system';
export const NAMESPACE_FLAG = `--lb-metallb-namespace=${NAMESPACE}`;
export const NO_PROXIES = { a: 'off', b: 'off', c: 'off' } as const;

export const KINDS = [
  'IPAddressPool',
  'L2Advertisement',
  'BGPAdvertisement',
  'BGPPeer',
  'BFDProfile',
  'Community',
] as const;
type Kind = (typeof KINDS)[number];

const versionOf = (kind: Kind): string => (kind === 'BGPPeer' ? 'v1beta2' : 'v1beta1');
export const pluralOf = (kind: Kind): string => `${kind.toLowerCase().replace(/y$/, 'ie')}s`;
const RBAC = 'rbac.authorization.k8s.io';

export function resource(kind: Kind, name: string, spec: object = {}, metadata: object = {}): KubeObject {
  return {
    apiVersion: `metallb.io/${versionOf(kind)}`,
    kind,
    metadata: { name, namespace: NAMESPACE, ...metadata },
    spec,
  };
}

export function secret(name: string, password: string): KubeObject {
  const metadata = { name, namespace: NAMESPACE };
  return { apiVersion: 'v1', kind: 'Secret', metadata, type: 'kubernetes.io/basic-auth', stringData: { password } };
}

export function definitionOf(kind: Kind, metadata: object = {}): KubeObject {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${pluralOf(kind)}.metallb.io`, ...metadata },
    spec: {
      ...{ group: 'metallb.io', scope: 'Namespaced', names: { kind, plural: pluralOf(kind) } },
      versions: [{ name: versionOf(kind), served: true, storage: true, subresources: { status: {} }, schema }],
    },
  };
}

export const pathOf = (kind: Kind, name = ''): string =>
  `/apis/metallb.io/${versionOf(kind)}/namespaces/${NAMESPACE}/${pluralOf(kind)}/${name}`;

/** The namespace, the CRDs and the proxies' right to read them, which all outlast the scenario. */
export async function prepareResources({ cluster }: Lab): Promise<void> {
  const plane = cluster.options.controlPlane;
  if (!plane) return;
  const metadata = { name: 'fairlead', namespace: NAMESPACE };
  const rules = [
    { apiGroups: ['metallb.io', ''], resources: [...KINDS.map(pluralOf), 'secrets'], verbs: ['list', 'watch'] },
  ];
  const binding = {
    roleRef: { apiGroup: RBAC, kind: 'Role', name: metadata.name },
    subjects: [{ apiGroup: RBAC, kind: 'User', name: 'system:kube-proxy' }],
  };
  await plane.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE } });
  await plane.apply({ apiVersion: `${RBAC}/v1`, kind: 'Role', metadata, rules });
  await plane.apply({ apiVersion: `${RBAC}/v1`, kind: 'RoleBinding', metadata, ...binding });
  await all(KINDS.map((kind) => plane.apply(definitionOf(kind))));
  await all(KINDS.map((kind) => eventually(() => plane.api.request('GET', pathOf(kind)), 60_000)));
}

export const birdFolderOf = (lab: Lab, { name }: Node): string => join(lab.cluster.folder, `bird-${name}`);

export function speaking(lab: Lab, node: Node, ...flags: string[]): Launch {
  return { flags: [NAMESPACE_FLAG, `--lb-bird-dir=${birdFolderOf(lab, node)}`, ...flags] };
}

export const inZone = (zone: string) => ({ matchLabels: { 'topology.kubernetes.io/zone': zone } });
