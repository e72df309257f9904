// What `--from` names: a pod, the node, the outside or an address.
import { canonicalAddress, familyOf } from '../base/address.js';
import { describeError } from '../base/errors.js';
import { ConfigError, didYouMean } from '../config/errors.js';
import type { Destination, Match } from '../model/decide.js';
import { ApiError } from '../source/open.js';
import type { Clients, PlayedClient } from './clients.js';
import type { Inspection } from './inspection.js';
import { NotFoundError } from './inspection.js';
import { findPod } from './read/pods.js';

const KINDS = ['pod', 'node', 'outside'] as const;

export type ClientText =
  | { readonly kind: (typeof KINDS)[number] }
  | { readonly kind: 'address'; readonly address: string }
  | { readonly kind: 'named'; readonly namespace?: string; readonly name: string };

export type ClientSpec = { readonly via?: string } & (
  | { readonly kind: (typeof KINDS)[number] }
  | {
      readonly kind: 'addresses';
      readonly addresses: readonly string[];
      readonly label?: string;
      readonly nodeName?: string;
    }
);

export function parseOrigin(text: string): ClientText {
  const kind = KINDS.find((each) => each === text);
  if (kind) return { kind };
  const address = canonicalAddress(text);
  if (address !== undefined) return { kind: 'address', address };
  const [, namespace, name] = /^(?:pods?\/)?(?:([a-z\d-]+)\/)?([a-z\d.-]+)$/.exec(text) ?? [];
  if (name !== undefined && !/^[\d.]+$/.test(name)) return { kind: 'named', namespace, name };
  throw new ConfigError(`--from takes pod, node, outside, an address or [NAMESPACE/]POD, not ${JSON.stringify(text)}`);
}

/** A pod's name without a namespace is looked for in the Service's. */
export async function resolveOrigin(
  inspection: Inspection,
  text: ClientText,
  defaultNamespace: string,
  via?: string,
): Promise<ClientSpec> {
  const { cluster, network } = inspection;
  if (via !== undefined && network && !network.linkNamed(via)) {
    throw new NotFoundError(
      `--via: this node has no link ${via}${didYouMean(
        via,
        network.links.map(({ name }) => name),
      )}`,
    );
  }
  if (text.kind === 'address') return { kind: 'addresses', addresses: [text.address], via };
  if (text.kind !== 'named') return { kind: text.kind, via };
  const { namespace = defaultNamespace, name } = text;
  const pod = await findPod(cluster, namespace, name);
  if (pod instanceof ApiError && pod.status === 403)
    throw new NotFoundError(`--from: give the pod's address instead, since ${describeError(pod)}`);
  if (!pod || pod instanceof ApiError) {
    const names = cluster.slices
      .filter((slice) => slice.namespace === namespace)
      .flatMap(({ endpoints }) => endpoints.flatMap((each) => each.pod ?? []));
    throw new NotFoundError(
      `--from: there is no pod ${namespace}/${name}${didYouMean(name, [...KINDS, ...new Set(names)])}`,
    );
  }
  const addresses = pod.addresses.flatMap((address) => canonicalAddress(address) ?? []);
  if (addresses.length === 0) throw new NotFoundError(`--from: pod ${namespace}/${name} has no address yet`);
  return { kind: 'addresses', addresses, label: `pod ${namespace}/${name}`, nodeName: pod.nodeName, via };
}

/** Undefined when the origin has no address of the destination's family. */
export async function clientFrom(
  clients: Clients,
  origin: ClientSpec,
  destination: Destination,
  match?: Match,
): Promise<PlayedClient | undefined> {
  const client = await chooseClient(clients, origin, destination, match);
  return client?.link !== undefined && origin.via !== undefined ? { ...client, link: origin.via } : client;
}

async function chooseClient(
  clients: Clients,
  origin: ClientSpec,
  { address }: Destination,
  match?: Match,
): Promise<PlayedClient | undefined> {
  const family = familyOf(address);
  switch (origin.kind) {
    case 'node':
      return clients.node(address);
    case 'pod':
      return (await clients.pod(family, match?.port)) ?? clients.imaginedPod(family);
    case 'outside':
      return (await clients.outside(match?.frontend ?? { address })) ?? clients.stranger(address);
    case 'addresses': {
      const source = origin.addresses.find((each) => familyOf(each) === family);
      const client = source === undefined ? undefined : await clients.at(source, address);
      return client && { ...client, label: origin.label ?? client.label };
    }
  }
}
