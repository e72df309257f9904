import { join } from 'node:path';
import { stringify } from 'yaml';
import { DEFAULT_ROUTES, plugIn } from '../../src/conformance/cluster/wiring.js';
import {
  all,
  both,
  ControlPlane,
  type Dual,
  eventually,
  Host,
  inBoth,
  LAN_PREFIX,
  lanAddresses,
  scratchFolder,
  until,
} from '../../src/conformance/index.js';
import { listProcesses, readProcFile } from '../../src/kernel/proc.js';
import { Namespace } from '../../src/kernel/sockets/namespace.js';
import { KubeletNode, STEP_LIMIT_MS } from './node.js';

/** The part of a Pod object that tests read. */
export interface PodObject {
  readonly metadata: { readonly name: string; readonly namespace: string; readonly deletionTimestamp?: string };
  readonly spec: { readonly nodeName: string };
  readonly status: {
    readonly podIPs?: readonly { readonly ip: string }[];
    readonly conditions?: readonly { readonly type: string; readonly status: string }[];
  };
}

export function isReady({ status }: PodObject): boolean {
  return status.conditions?.some((each) => each.type === 'Ready' && each.status === 'True') ?? false;
}

export function addressesOf({ status }: PodObject): Dual {
  const [IPv4 = '', IPv6 = ''] = status.podIPs?.map(({ ip }) => ip) ?? [];
  return { IPv4, IPv6 };
}

/**
 * A dual-stack cluster of real parts, with no proxy and no DNS yet. Node a uses iptables-nft, and b iptables-legacy.
 * It must run under main.ts, whose end is its end.
 */
export class KubeletCluster {
  readonly controlPlane: ControlPlane;
  readonly folder = scratchFolder();
  readonly nodes = { a: new KubeletNode('a', 'nft', this.folder), b: new KubeletNode('b', 'legacy', this.folder) };
  /** A host in the nodes' subnet. It is their default gateway, and forwards nothing. */
  readonly outside = new Host('outside', lanAddresses(100));

  private constructor(controlPlane: ControlPlane) {
    this.controlPlane = controlPlane;
  }

  static async start(): Promise<KubeletCluster> {
    const cluster = new KubeletCluster(await ControlPlane.start('--kubelet-preferred-address-types=InternalIP'));
    try {
      await cluster.#wire();
      await cluster.#boot();
      return cluster;
    } catch (error) {
      await cluster.stop();
      throw error;
    }
  }

  /** Runs kubectl, helm or kubeadm as the administrator, and returns its output. */
  administer(program: string, args: readonly string[], input = ''): Promise<string> {
    const env = { KUBECONFIG: this.controlPlane.adminKubeconfig, HOME: this.folder };
    return this.controlPlane.host.run(program, args, { env, input });
  }

  /** In the namespace kube-system, unless the arguments name another. */
  kubectl(...args: string[]): Promise<string> {
    return this.administer('kubectl', ['--namespace=kube-system', ...args]);
  }

  helm(...args: string[]): Promise<string> {
    return this.administer('helm', ['--namespace=kube-system', ...args]);
  }

  /** Takes objects, or the text of manifests. */
  async apply(...manifests: readonly (string | object)[]): Promise<void> {
    const texts = manifests.map((each) => (typeof each === 'string' ? each : stringify(each)));
    await this.administer('kubectl', ['apply', '--validate=strict', '--filename=-'], texts.join('\n---\n'));
  }

  /** Waits as an operator does. `workload` is such as `daemonset/fairlead`. */
  async rolledOut(workload: string, namespace = 'kube-system'): Promise<void> {
    await this.kubectl('rollout', 'status', workload, `--namespace=${namespace}`, `--timeout=${STEP_LIMIT_MS}ms`);
  }

  /** Those of all namespaces that match a label selector, sorted by node. */
  async pods(selector: string): Promise<PodObject[]> {
    const path = `/api/v1/pods?labelSelector=${encodeURIComponent(selector)}`;
    const { items } = await this.controlPlane.api.request<{ items: PodObject[] }>('GET', path);
    return items.sort((one, other) => (one.spec.nodeName ?? '').localeCompare(other.spec.nodeName ?? ''));
  }

  /** A running pod's network namespace, from which to send probes. */
  hostOf(pod: PodObject): Host {
    const { name } = pod.metadata;
    const pid = listProcesses().find((entry) => hasVariable(entry, `HOSTNAME=${name}`));
    if (!pid) throw new Error(`no process of the pod ${name} runs`);
    return new Host(name, addressesOf(pod), new Namespace(join('/proc', pid, 'ns', 'net')));
  }

  /** What to show when a test fails. */
  async describe(): Promise<string> {
    const tail = (text: string, lines: number): string => text.trimEnd().split('\n').slice(-lines).join('\n');
    const logs = (await this.pods('')).map(async ({ metadata: { namespace, name } }) => {
      const log = await this.kubectl('logs', `--namespace=${namespace}`, name, '--all-containers').catch(String);
      return `${name}:\n${tail(log, namespace === 'kube-system' ? 20 : 3)}`;
    });
    return [
      await this.kubectl('get', 'pods', '--all-namespaces', '--output=wide'),
      tail(await this.kubectl('events', '--all-namespaces', '--types=Warning'), 15),
      ...(await Promise.all(logs)),
      ...Object.values(this.nodes).map((node) => `kubelet of ${node.name}:\n${tail(node.logOf('kubelet'), 4)}`),
    ].join('\n\n');
  }

  async stop(): Promise<void> {
    await all([this.outside, ...Object.values(this.nodes)].map((host) => host.close()));
    await this.controlPlane.stop();
  }

  async #wire(): Promise<void> {
    const { outside } = this;
    const nodes = Object.values(this.nodes);
    const podRoutes = (host: Host): string[] =>
      nodes.flatMap((node) =>
        node === host ? [] : inBoth((family) => `route replace ${node.podCidrs[family]} via ${node.addresses[family]}`),
      );
    const plugs = [outside, ...nodes].flatMap((host) => plugIn(`to-${host.name}`, host));
    await this.controlPlane.host.ip(...plugs, ...podRoutes(this.controlPlane.host));
    const configure = (host: Host): Promise<string> =>
      host.ip(
        'link set lo up',
        'link set eth0 up',
        ...inBoth((family) => [
          `addr add ${host.addresses[family]}/${LAN_PREFIX[family]} dev eth0`,
          ...(host === outside ? [] : [`route add ${DEFAULT_ROUTES[family]} via ${outside.addresses[family]}`]),
        ]),
        ...podRoutes(host),
      );
    await all([outside, ...nodes].map(configure));
  }

  async #boot(): Promise<void> {
    const { host, api, adminKubeconfig } = this.controlPlane;
    const nodes = Object.values(this.nodes);
    const flags = [`--kubeconfig=${adminKubeconfig}`, '--leader-elect=false', '--secure-port=0'];
    host.spawn('kube-controller-manager', [...flags, `--flex-volume-plugin-dir=${join(this.folder, 'volumes')}`]);
    host.spawn('kube-scheduler', flags);
    await all(nodes.map((node) => node.boot(adminKubeconfig)));
    for (const { name, podCidrs } of nodes) {
      const patch = { spec: { podCIDR: podCidrs.IPv4, podCIDRs: both(podCidrs) } };
      const assign = () => api.request('PATCH', `/api/v1/nodes/${name}`, patch, 'application/merge-patch+json');
      await eventually(assign, STEP_LIMIT_MS);
    }
    const areUntainted = async (): Promise<boolean> => {
      const { items } = await api.request<{ items: { spec: { taints?: unknown } }[] }>('GET', '/api/v1/nodes');
      return items.every(({ spec }) => !spec.taints);
    };
    await until('the nodes are ready', areUntainted, STEP_LIMIT_MS);
    await eventually(() => api.request('GET', '/api/v1/namespaces/default/serviceaccounts/default'), STEP_LIMIT_MS);
  }
}

function hasVariable(pid: string, assignment: string): boolean {
  return (readProcFile(`/proc/${pid}/environ`) ?? '').split('\0').includes(assignment);
}
