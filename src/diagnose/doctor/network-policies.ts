// Tells a NetworkPolicy that does what its author meant from a fault.

import { canonicalAddress } from '../../base/address.js';
import { cidrContains, parseCidrs } from '../../base/cidr.js';
import { cached } from '../../base/maps.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import { type LabelSelector, type Labels, selects } from '../../model/selectors.js';
import { ApiError, type ClusterSnapshot } from '../../source/open.js';
import { type Finding, listSome, NO_FIX, type StoppedConnection } from '../findings/finding.js';
import { apiPath, getObject } from '../read/pods.js';

interface PolicyPeer {
  readonly podSelector?: LabelSelector;
  readonly namespaceSelector?: LabelSelector;
  readonly ipBlock?: { readonly cidr: string; readonly except?: readonly string[] };
}

interface PolicyRule {
  readonly from?: readonly PolicyPeer[];
  readonly to?: readonly PolicyPeer[];
  readonly ports?: readonly {
    readonly protocol?: string;
    readonly port?: number | string;
    readonly endPort?: number;
  }[];
}

interface Metadata {
  readonly namespace: string;
  readonly name: string;
  readonly labels?: Labels;
}

interface NetworkPolicy {
  readonly metadata: Metadata;
  readonly spec: {
    readonly podSelector?: LabelSelector;
    readonly policyTypes?: readonly string[];
    readonly ingress?: readonly PolicyRule[];
    readonly egress?: readonly PolicyRule[];
  };
}

interface Pod {
  readonly metadata: Metadata;
  readonly spec: {
    readonly nodeName?: string;
    readonly hostNetwork?: boolean;
    readonly containers: readonly {
      readonly ports?: readonly { readonly name?: string; readonly containerPort: number }[];
    }[];
  };
  readonly status?: { readonly podIPs?: readonly { readonly ip: string }[] };
}

interface Party {
  readonly address: string;
  readonly pod?: Pick<Pod, 'metadata'> & Partial<Pod>;
  readonly namespaceLabels?: Labels;
}

/** The policies that isolate the pod and admit no such connection, or whether any isolates it at all. */
type Verdict = readonly string[] | 'admitted' | 'not-isolated';

class Policies {
  readonly #cluster: ClusterSnapshot;
  readonly #policies: readonly NetworkPolicy[];
  readonly #objects = new Map<string, Promise<unknown>>();

  constructor(cluster: ClusterSnapshot, policies: readonly NetworkPolicy[]) {
    this.#cluster = cluster;
    this.#policies = policies;
  }

  async judge(connection: StoppedConnection, nodeName: string): Promise<Verdict> {
    if (this.#policies.length === 0) return 'not-isolated';
    const [client, source, endpoint] = await Promise.all([
      this.#party(connection.client, nodeName),
      this.#party(connection.source, nodeName),
      this.#party(connection.endpoint, nodeName),
    ]);
    const home = this.#cluster.nodes.find(({ name }) => name === endpoint.pod?.spec?.nodeName);
    const isFromOwnNode = home !== undefined && addressesOf(home).includes(source.address);
    const verdicts = [
      this.#verdict('Egress', client, endpoint, endpoint, connection),
      isFromOwnNode ? 'admitted' : this.#verdict('Ingress', endpoint, source, endpoint, connection),
    ];
    return (
      verdicts.find((each) => typeof each === 'object') ?? (verdicts.includes('admitted') ? 'admitted' : 'not-isolated')
    );
  }

  #verdict(
    type: 'Ingress' | 'Egress',
    { pod }: Party,
    peer: Party,
    endpoint: Party,
    { port, protocol }: StoppedConnection,
  ): Verdict {
    const isolating = this.#policies.filter(
      ({ metadata, spec }) =>
        metadata.namespace === pod?.metadata.namespace &&
        spec.policyTypes?.includes(type) &&
        selects(spec.podSelector ?? {}, pod.metadata.labels),
    );
    const names =
      endpoint.pod?.spec?.containers.flatMap(({ ports = [] }) =>
        ports.filter((each) => each.containerPort === port).map(({ name }) => name),
      ) ?? [];
    const hasPort = ({ ports = [] }: PolicyRule): boolean =>
      ports.length === 0 ||
      ports.some(
        ({ protocol: theirs = 'TCP', port: first = port, endPort }) =>
          theirs === protocol &&
          (typeof first === 'string' ? names.includes(first) : first <= port && port <= (endPort ?? first)),
      );
    const admits = ({ metadata, spec }: NetworkPolicy): boolean =>
      (type === 'Ingress' ? spec.ingress : spec.egress)?.some((rule) => {
        const peers = rule.from ?? rule.to ?? [];
        return hasPort(rule) && (peers.length === 0 || peers.some((each) => isPeer(each, peer, metadata.namespace)));
      }) === true;
    if (isolating.length === 0) return 'not-isolated';
    return isolating.some(admits)
      ? 'admitted'
      : isolating.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
  }

  /** An endpoint is found by its slice, and a client among the pods of the node on which it was played. */
  async #party(address: string, nodeName: string): Promise<Party> {
    const [listed] = this.#cluster.slices.flatMap(({ namespace, endpoints }) =>
      endpoints.flatMap(({ address: text, pod: name }) =>
        name && canonicalAddress(text) === address ? { namespace, name } : [],
      ),
    );
    const onNode = listed
      ? undefined
      : await this.#get<{ items: Pod[] }>(
          `/api/v1/pods?fieldSelector=${encodeURIComponent(`spec.nodeName=${nodeName}`)}`,
        );
    const pod: Party['pod'] = listed
      ? ((await this.#get<Pod>(apiPath(listed.namespace, 'pods', listed.name))) ?? { metadata: listed })
      : onNode?.items.find(({ status }) => status?.podIPs?.some(({ ip }) => canonicalAddress(ip) === address));
    if (!pod || pod.spec?.hostNetwork) return { address };
    return {
      address,
      pod,
      namespaceLabels: (await this.#get<{ metadata: Metadata }>(apiPath(pod.metadata.namespace)))?.metadata.labels,
    };
  }

  async #get<T>(path: string): Promise<T | undefined> {
    const object = await cached(this.#objects, path, () => getObject(this.#cluster, path));
    return object instanceof ApiError ? undefined : (object as T | undefined);
  }
}

function isPeer(
  { podSelector = {}, namespaceSelector, ipBlock }: PolicyPeer,
  { address, pod, namespaceLabels }: Party,
  namespace: string,
): boolean {
  const covers = (text: string): boolean => parseCidrs([text]).some((cidr) => cidrContains(cidr, address));
  if (ipBlock) return covers(ipBlock.cidr) && !ipBlock.except?.some(covers);
  if (!pod || !selects(podSelector, pod.metadata.labels)) return false;
  return namespaceSelector ? selects(namespaceSelector, namespaceLabels) : pod.metadata.namespace === namespace;
}

const UNREAD = 'unknown: a NetworkPolicy may mean this. To tell, pass a --kubeconfig that may list them and read pods';

/** `hasEngine`: the node shows signs of a program that enforces policies. */
export async function applyPolicies(
  findings: readonly Finding[],
  cluster: ClusterSnapshot,
  nodeName: string,
  hasEngine: boolean,
): Promise<Finding[]> {
  if (!findings.some(({ stopped }) => stopped)) return [...findings];
  const list = await getObject<{ items: NetworkPolicy[] }>(cluster, '/apis/networking.k8s.io/v1/networkpolicies');
  const policies = list && !(list instanceof ApiError) ? new Policies(cluster, list.items) : undefined;
  const judge = async (finding: Finding): Promise<Finding> => {
    const { stopped, evidence, code } = finding;
    if (!stopped?.length || stopped.some(({ by }) => by === 'other')) return finding;
    // The node's doctor could not read the policies, and this one can.
    if (policies && finding.awaitsPolicies)
      return judge({ ...finding, severity: 'fault', evidence: evidence.slice(0, -1), awaitsPolicies: undefined });
    const verdicts = await Promise.all(stopped.map((each) => policies?.judge(each, nodeName)));
    const names = [...new Set(verdicts.flatMap((each) => (typeof each === 'object' ? each : [])))];
    const asPolicy = { ...finding, code: 'network-policy', fix: NO_FIX } as const;
    const isByEngine = stopped.every(({ by }) => by === 'engine');
    const isDenied = verdicts.every((each) => typeof each === 'object');
    if (isDenied && !isByEngine && !hasEngine) {
      const doubt = `unknown: NetworkPolicy ${listSome(names)} does not admit these clients, but nothing on this node is seen to enforce it`;
      return { ...finding, severity: 'unknown', evidence: [...new Set([...evidence, doubt])] };
    }
    if (isByEngine && verdicts.includes('admitted')) {
      const fix = { summary: "Look at the policy engine's own policies, and at its log.", commands: [] };
      return {
        ...asPolicy,
        severity: 'unknown',
        summary: 'The policy engine stops connections that the NetworkPolicies admit',
        fix,
      };
    }
    if (isByEngine || isDenied) {
      const subject = names.length > 0 ? `NetworkPolicy ${listSome(names)}` : 'A network policy';
      return {
        ...asPolicy,
        severity: 'fact',
        summary: `${subject} does not admit these clients`,
        breaks: 'Their connections are stopped, as the policy asks.',
      };
    }
    if (policies || !hasEngine || code === 'firewall-drop' || finding.severity !== 'fault') return finding;
    return { ...finding, severity: 'unknown', evidence: [...evidence, UNREAD], awaitsPolicies: true };
  };
  return Promise.all(findings.map(judge));
}
