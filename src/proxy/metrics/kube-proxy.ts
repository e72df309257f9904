// kube-proxy's own metrics, with its names, types, labels and buckets, and only in the modes where it has them.
import type { Family } from '../../base/address.js';
import type { WriteReport } from '../../dataplane/dataplane.js';
import { readPacketCounters } from '../../kernel/nfacct.js';
import type { ModeName } from '../../model/options.js';
import type { Policy, ServiceChange, ServicePlan } from '../../model/plan.js';
import { EXTERNAL_DROP, INTERNAL_DROP } from '../../model/policies.js';
import type { HealthPath } from '../http/health.js';
import type { Pass } from '../loop/family-loop.js';
import { doubling, Metrics } from './registry.js';

const steps = (first: number, last: number, step: number): number[] =>
  Array.from({ length: (last - first) / step + 1 }, (_, index) => first + index * step);

const SYNC_BUCKETS = doubling(0.001, 15);
const PROGRAMMING_BUCKETS = [0, 0.25, 0.5, ...steps(1, 59, 1), ...steps(60, 115, 5), ...steps(120, 300, 30)];
const RULES = 'kubeproxy_sync_proxy_rules';
const FAMILY = ['ip_family'];
const WITHOUT_LOCAL_ENDPOINTS: Readonly<Record<string, readonly Policy[]>> = {
  internal: [INTERNAL_DROP],
  external: Object.values(EXTERNAL_DROP),
};

function define(all: Metrics, mode: ModeName) {
  const unserved = new Metrics();
  const only = (...modes: ModeName[]): Metrics => (modes.includes(mode) ? all : unserved);
  const duration = (metrics: Metrics, name: string, help: string) =>
    metrics.histogram(`kubeproxy_${name}_duration_seconds`, help, FAMILY, SYNC_BUCKETS);
  // Plain numbers, since a start counts every object.
  const changes = (kind: string, object: string) => {
    const seen = { total: 0, pending: 0 };
    all.value('counter', `${RULES}_${kind}_changes_total`, `${object} changes seen.`, () => seen.total);
    all.value(
      'gauge',
      `${RULES}_${kind}_changes_pending`,
      `${object} changes that wait for a sync.`,
      () => seen.pending,
    );
    return seen;
  };
  const iptablesRules = (name: string, help: string) =>
    only('iptables').gauge(`${RULES}_iptables_${name}`, help, ['ip_family', 'table']);
  const failures = (metrics: Metrics, name: string, help: string) =>
    metrics.counter(`${RULES}_${name}_failures_total`, help, FAMILY);
  const packets = (name: string, help: string, counter: 'invalidDropped' | 'localhostAccepted') =>
    only('iptables').value('counter', `kubeproxy_iptables_${name}_packets_total`, help, async () => {
      return (await readPacketCounters())[counter];
    });
  packets('ct_state_invalid_dropped', 'Packets dropped because conntrack found them invalid.', 'invalidDropped');
  packets('localhost_nodeports_accepted', 'Packets accepted at NodePorts on loopback.', 'localhostAccepted');
  return {
    sync: duration(all, 'sync_proxy_rules', 'Time taken by a sync.'),
    full: duration(only('iptables', 'nftables'), 'sync_full_proxy_rules', 'Time taken by a full sync.'),
    partial: duration(only('iptables', 'nftables'), 'sync_partial_proxy_rules', 'Time taken by a partial sync.'),
    programming: all.histogram(
      'kubeproxy_network_programming_duration_seconds',
      'Time from the change of a pod or Service until its endpoints are in the kernel.',
      FAMILY,
      PROGRAMMING_BUCKETS,
    ),
    syncedAt: all.gauge(`${RULES}_last_timestamp_seconds`, 'When the rules were last synced or verified.', FAMILY),
    queuedAt: all.gauge(`${RULES}_last_queued_timestamp_seconds`, 'When a change was last queued.', FAMILY),
    Service: changes('service', 'Service'),
    EndpointSlice: changes('endpoint', 'EndpointSlice'),
    noLocalEndpoints: all.gauge(
      `${RULES}_no_local_endpoints_total`,
      'Service ports with a Local traffic policy and endpoints only on other nodes.',
      ['ip_family', 'traffic_policy'],
    ),
    '/healthz': all.counter('kubeproxy_proxy_healthz_total', 'Answers to /healthz, by status.', ['code']),
    '/livez': all.counter('kubeproxy_proxy_livez_total', 'Answers to /livez, by status.', ['code']),
    reconcile: duration(all, 'conntrack_reconciler_sync', 'Time taken to remove stale conntrack entries.'),
    deletedFlows: all.counter('kubeproxy_conntrack_reconciler_deleted_entries_total', 'Stale entries removed.', FAMILY),
    restoreFailures: failures(only('iptables', 'ipvs'), 'iptables_restore', 'Writes that failed.'),
    partialFailures: failures(only('iptables'), 'iptables_partial_restore', 'Partial writes that failed.'),
    nftablesFailures: failures(only('nftables'), 'nftables_sync', 'Writes that failed.'),
    cleanupFailures: failures(only('nftables'), 'nftables_cleanup', 'Removals of obsolete rules that failed.'),
    rulesOwned: iptablesRules('total', 'iptables rules owned.'),
    rulesWritten: iptablesRules('last', 'iptables rules written by the last sync.'),
  };
}

export class KubeProxyMetrics {
  readonly #mode: ModeName;
  readonly #all: ReturnType<typeof define>;

  constructor(metrics: Metrics, mode: ModeName) {
    this.#mode = mode;
    this.#all = define(metrics, mode);
  }

  /** Counters start at 0, or `increase()` would miss their first step. */
  addFamily(ip_family: Family): void {
    const { deletedFlows, restoreFailures, partialFailures, nftablesFailures, cleanupFailures } = this.#all;
    for (const counter of [deletedFlows, restoreFailures, partialFailures, nftablesFailures, cleanupFailures]) {
      counter.inc({ ip_family }, 0);
    }
    for (const traffic_policy of Object.keys(WITHOUT_LOCAL_ENDPOINTS)) {
      this.#all.noLocalEndpoints.set({ ip_family, traffic_policy }, 0);
    }
  }

  changeSeen(kind: 'Service' | 'EndpointSlice'): void {
    this.#all[kind].total++;
    this.#all[kind].pending++;
  }

  nothingPending(): void {
    this.#all.Service.pending = 0;
    this.#all.EndpointSlice.pending = 0;
  }

  queued(ip_family: Family): void {
    this.#all.queuedAt.set({ ip_family }, Date.now() / 1000);
  }

  inSync(ip_family: Family): void {
    this.#all.syncedAt.set({ ip_family }, Date.now() / 1000);
  }

  passed(ip_family: Family, { kind, seconds, triggeredAt }: Pass): void {
    this.#all.sync.observe({ ip_family }, seconds);
    this.#all[kind].observe({ ip_family }, seconds);
    for (const time of triggeredAt) this.#all.programming.observe({ ip_family }, Math.max(0, Date.now() - time) / 1000);
    this.inSync(ip_family);
  }

  written(ip_family: Family, changes: readonly ServiceChange[], report: WriteReport): void {
    for (const [traffic_policy, policies] of Object.entries(WITHOUT_LOCAL_ENDPOINTS)) {
      let growth = 0;
      for (const { before, after } of changes) growth += this.#count(policies, after) - this.#count(policies, before);
      if (growth !== 0) this.#all.noLocalEndpoints.inc({ ip_family, traffic_policy }, growth);
    }
    for (const [table, { owned, written }] of Object.entries(report.iptablesRules ?? {})) {
      this.#all.rulesOwned.set({ ip_family, table }, owned);
      this.#all.rulesWritten.set({ ip_family, table }, written);
    }
  }

  writeFailed(ip_family: Family, kind: Pass['kind']): void {
    this.#all.restoreFailures.inc({ ip_family });
    this.#all.nftablesFailures.inc({ ip_family });
    if (kind === 'partial') this.#all.partialFailures.inc({ ip_family });
  }

  cleanUpFailed(ip_family: Family): void {
    this.#all.cleanupFailures.inc({ ip_family });
  }

  reconciled(ip_family: Family, seconds: number, deleted: number): void {
    this.#all.reconcile.observe({ ip_family }, seconds);
    this.#all.deletedFlows.inc({ ip_family }, deleted);
  }

  healthAnswered(path: HealthPath, code: number): void {
    this.#all[path].inc({ code });
  }

  /** kube-proxy counts Service ports, except in IPVS mode, where it counts Services. */
  #count(policies: readonly Policy[], service?: ServicePlan): number {
    let ports = 0;
    for (const { frontends } of service?.ports ?? []) {
      if (frontends.some(({ policy }) => policies.includes(policy))) ports++;
    }
    return this.#mode === 'ipvs' ? Math.min(ports, 1) : ports;
  }
}
