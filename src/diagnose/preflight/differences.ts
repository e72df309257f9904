// Every way in which Fairlead departs from kube-proxy. docs/differences.md has the same rows, and a test compares them.
import type { ModeName } from '../../model/options.js';
import * as cluster from './cluster-checks.js';
import * as node from './node-checks.js';
import type { Swap, ThisNode, Touched } from './swap.js';

export interface Difference {
  /** Stable between releases. */
  readonly code: string;
  readonly summary: string;
  /** Whether it can arise between kube-proxy's mode and ours. Without this, always. */
  arises?(from: ModeName, to: ModeName): boolean;
  /** What it touches, by the objects and settings alone. */
  inCluster?(swap: Swap): Touched[];
  /** What it touches on this host. It then replaces `inCluster`. */
  onNode?(swap: Swap, here: ThisNode): Touched[] | Promise<Touched[]>;
}

const onlyFrom = (mode: ModeName) => (from: ModeName) => from === mode;
const notFrom = (mode: ModeName) => (from: ModeName) => from !== mode;

/** A row without a check holds on every cluster, so that naming what it touches would name everything. */
export const DIFFERENCES: readonly Difference[] = [
  {
    code: 'kernel',
    summary: 'The node cannot run the mode',
    onNode: (_, { lack }) => (lack ? [{ subject: 'kernel', detail: lack }] : []),
  },
  // Nothing else can be checked then, so it is found before the others.
  { code: 'refused-setting', summary: 'A setting is refused, such as `veth+` as a prefix', inCluster: () => [] },
  { code: 'ignored-setting', summary: 'A setting or feature gate has no effect', inCluster: cluster.ignoredSettings },
  {
    code: 'changed-setting',
    summary: 'A setting changes with the mode or your flags',
    inCluster: cluster.changedSettings,
  },
  {
    code: 'node-port-addresses',
    summary: 'NodePorts answer on other addresses',
    inCluster: cluster.nodePortSettings,
    onNode: node.nodePortAddressChanges,
  },
  {
    code: 'too-large',
    summary: 'A Service past the size limits is not served',
    inCluster: cluster.noticed('ServiceTooLarge'),
  },
  {
    code: 'source-ranges',
    summary: 'Source ranges close a family that they do not list',
    inCluster: cluster.noticed('SourceRangesCloseFamily'),
  },
  {
    code: 'address-claims',
    summary: 'A contested address has a fixed winner. ExternalIPs in the Service range are ignored',
    inCluster: cluster.noticed('AddressConflict', 'AddressIgnored'),
  },
  { code: 'annotations', summary: '`fairlead/` annotations take effect', inCluster: cluster.annotated },
  {
    code: 'other-nodes-pods',
    summary: "At another node's Local NodePort, a pod is an outside client",
    arises: notFrom('ipvs'),
    inCluster: cluster.localNodePorts,
  },
  {
    code: 'undetected-pods',
    summary: 'Pods reach a Local load balancer without `clusterCIDR`',
    arises: notFrom('ipvs'),
    inCluster: cluster.undetectedPods,
  },
  {
    code: 'local-policy',
    summary: "Local policies act as in kube-proxy's other modes, and no longer leak to other nodes",
    arises: onlyFrom('ipvs'),
    inCluster: cluster.localPolicies,
  },
  {
    code: 'bound-addresses',
    summary: 'After IPVS mode, nodes stop answering ARP for Service addresses',
    arises: onlyFrom('ipvs'),
    inCluster: cluster.boundAddresses,
    onNode: node.answeredAddresses,
  },
  {
    code: 'moved-udp',
    summary: 'Leaving IPVS mode gives UDP flows a new pick',
    arises: (from, to) => from === 'ipvs' && to !== 'ipvs',
    onNode: node.ipvsFlows,
  },
  {
    code: 'affinity',
    summary: 'Affinity is per frontend only in IPVS mode',
    arises: (from, to) => (from === 'ipvs') !== (to === 'ipvs'),
    inCluster: cluster.affinities,
  },
  {
    code: 'no-endpoints',
    summary: 'External addresses without endpoints refuse the node too',
    arises: onlyFrom('iptables'),
    inCluster: cluster.emptyExternals,
  },
  {
    code: 'service-range',
    summary: 'Unallocated Service addresses, and undeclared ClusterIP ports, are closed',
    arises: notFrom('nftables'),
    onNode: node.flowsInServiceRange,
  },
  {
    code: 'shared-range',
    summary: 'Real hosts inside the Service range become reachable',
    arises: onlyFrom('nftables'),
    inCluster: cluster.unguardedAddresses,
    onNode: cluster.unguardedAddresses,
  },
  {
    code: 'stale-udp',
    summary: 'UDP flows to an empty or deleted Service are cut',
    arises: notFrom('ipvs'),
    onNode: node.pinnedFlows,
  },
  { code: 'host-ports', summary: 'A hostPort no longer takes Service traffic', onNode: node.hostPorts },
  {
    code: 'forward-policy',
    summary: 'Services pass a `FORWARD` policy of DROP, unless `--forwarding-exception=false`',
    onNode: node.dropPolicies,
  },
  {
    code: 'firewall',
    summary: 'Another mode meets other firewall rules',
    arises: (from, to) => from !== to,
    onNode: node.firewalls,
  },
  {
    code: 'ipvs-hooks',
    summary: 'Connections that IPVS cannot serve meet `FORWARD` rules, not those of `INPUT` and `OUTPUT`',
    arises: (from, to) => from === 'ipvs' && to === 'ipvs',
    onNode: async (swap, here) => {
      const services = cluster.pickedByRules(swap);
      return services.length > 0 && (await node.firewalls(swap, here)).length > 0 ? services : [];
    },
  },
  {
    code: 'masquerade-mark',
    summary: "Another program's packet mark no longer decides on masquerading",
    onNode: node.foreignMarks,
  },
  { code: 'leftover-rules', summary: 'Rules of other modes and backends are removed', onNode: node.leftovers },
  {
    code: 'service-routes',
    summary: 'A node without a default route gets routes to Services',
    onNode: node.serviceRoutes,
  },
  { code: 'sysctls', summary: 'A sysctl gets another value', onNode: node.sysctls },
  { code: 'at-once', summary: 'Changes apply at once, unless `minSyncPeriod` is given' },
  { code: 'conntrack', summary: 'Service flows carry labels 102 to 105. Unanswered attempts get a new pick' },
  { code: 'stray-segments', summary: 'Out-of-window TCP segments are dropped, for Services only' },
  { code: 'host-limits', summary: 'A higher `nf_conntrack_max` stays. A read-only sysctl is a warning' },
  {
    code: 'ipvs-host',
    summary: 'Foreign virtual servers stay, idle TCP lasts 24 hours, and ClusterIPs ignore ping',
    arises: (from, to) => from === 'ipvs' || to === 'ipvs',
  },
];
