import { setFlagsFromString } from 'node:v8';

const LARGE_CLUSTER_SERVICES = 1000;

let growthFactor = 2;

/**
 * V8 doubles its young generation whenever enough objects have survived in total, however long that took. So any steady
 * churn ends with 32 MB of it, which only a large cluster's syncs repay. V8 reads this flag each time it would grow.
 */
export function fitYoungHeapTo(services: number): void {
  const wanted = services < LARGE_CLUSTER_SERVICES ? 1 : 2;
  if (wanted !== growthFactor) setFlagsFromString(`--semi-space-growth-factor=${wanted}`);
  growthFactor = wanted;
}
