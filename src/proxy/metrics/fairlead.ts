import type { Family } from '../../base/address.js';
import type { FamilyLoop } from '../loop/family-loop.js';
import type { Metrics } from './registry.js';

export interface Readings {
  /** When the source's data was last known to be current, in milliseconds since 1970. */
  currentAt(): number | undefined;
  loops(): readonly FamilyLoop[];
}

export type FairleadMetrics = ReturnType<typeof addFairleadMetrics>;

const FAMILY = ['ip_family'];

/** What kube-proxy has no metric for. */
export function addFairleadMetrics(metrics: Metrics, readings: Readings) {
  metrics.value('gauge', 'fairlead_data_age_seconds', 'Time since the cluster state was last known current.', () => {
    return Math.max(0, Date.now() - (readings.currentAt() ?? performance.timeOrigin)) / 1000;
  });
  metrics.sampled('gauge', 'fairlead_healthy', '0 when changes have waited for two sync periods.', FAMILY, () =>
    readings.loops().map((loop) => [{ ip_family: loop.family }, Number(loop.health().healthy)]),
  );
  metrics.sampled('gauge', 'fairlead_services_set_aside', 'Services that the kernel refuses now.', FAMILY, () =>
    readings.loops().map((loop) => [{ ip_family: loop.family }, loop.servicesSetAside]),
  );
  const counters = {
    drift: metrics.counter('fairlead_drift_total', 'Times that the rules were found changed by others.', FAMILY),
    writes: metrics.counter('fairlead_kernel_writes_total', 'Kernel objects added, changed or removed.', FAMILY),
    failures: metrics.counter('fairlead_sync_failures_total', 'Syncs that failed as a whole.', FAMILY),
    refusals: metrics.counter('fairlead_service_refusals_total', 'Times that a Service was set aside.', FAMILY),
  };
  return {
    ...counters,
    services: metrics.gauge('fairlead_services', 'Services in the kernel.', FAMILY),
    addFamily(ip_family: Family): void {
      for (const counter of Object.values(counters)) counter.inc({ ip_family }, 0);
    },
  };
}
