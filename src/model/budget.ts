// What one Service may cost in one family. Without limits, 100 KB of objects could keep all other Services waiting for
// minutes and fill a node's memory. The sizes are counted from the objects, before any of that work is done.
import type { Family } from '../base/address.js';
import type { Capabilities } from './capabilities.js';
import { type EndpointSlice, SCHEDULER_ANNOTATION, type ServiceObject, WEIGHTS_ANNOTATION } from './objects.js';
import type { PlanOptions } from './options.js';
import type { Endpoint, Pool, ServicePlan } from './plan.js';
import { defaultScheduler, hashesSources } from './schedulers.js';
import { areEquallyWeighted, hashedSlotCount, weightedSlotCounts } from './slots.js';
import type { Warnings } from './warnings.js';

/** Past one of these the Service is not served. */
const LIMITS = {
  'external addresses': 2000,
  'source ranges': 10_000,
  'frontends (ports times addresses)': 50_000,
  'endpoints on one port': 15_000,
  'endpoints over all of its ports': 200_000,
};
/** Past one of these its annotation gives way. The first holds the largest hash table. */
const MOST_TABLE_SLOTS = 70_000;
const MOST_TABLE_ENDPOINTS = 20_000;
/** Each has rules of its own, which the kernel checks again whenever any rule is added. */
const MOST_ROUND_ROBIN_PORTS = 200;
/** Ranges times addresses. The kernel copies all of a node's at each change to one. */
const MOST_RANGE_FRONTENDS = 256;

function isWithin(sizes: Partial<typeof LIMITS>, warnings: Warnings): boolean {
  for (const what in sizes) {
    const [size = 0, limit] = [sizes[what as keyof typeof LIMITS], LIMITS[what as keyof typeof LIMITS]];
    if (size <= limit) continue;
    warnings.add('ServiceTooLarge', `The Service is not served: it has ${size} ${what}, and the limit is ${limit}.`);
    return false;
  }
  return true;
}

/** `addresses` are the load balancer addresses and externalIPs of the family that has more. */
export function fitsFrontends({ ports, sourceRanges }: ServiceObject, addresses: number, warnings: Warnings): boolean {
  let frontends = ports.length * (1 + addresses);
  for (const { nodePort } of ports) if (nodePort !== 0) frontends++;
  const sizes = {
    'external addresses': addresses,
    'source ranges': sourceRanges.length,
    'frontends (ports times addresses)': frontends,
  };
  return isWithin(sizes, warnings);
}

export function rangesFault(
  ranges: number,
  externalAddresses: number,
  { lacksPortRanges }: Capabilities,
): string | undefined {
  if (lacksPortRanges) return "this node's nftables has no ranges, which came with Linux 5.6";
  const frontends = ranges * (1 + externalAddresses);
  if (frontends <= MOST_RANGE_FRONTENDS) return undefined;
  return `its ranges times the Service's addresses make ${frontends}, and the limit is ${MOST_RANGE_FRONTENDS}`;
}

/** Counts what the slices list, whether or not the Service has that port and the endpoint is ready. */
export function fitsEndpoints(
  slices: readonly EndpointSlice[],
  family: Family,
  ranges: number,
  warnings: Warnings,
): boolean {
  const listed = slices.filter(({ addressType }) => addressType === family);
  const overPorts = listed.reduce((sum, { endpoints, ports }) => sum + endpoints.length * (ports.length + ranges), 0);
  if (overPorts <= LIMITS['endpoints on one port']) return true;
  if (!isWithin({ 'endpoints over all of its ports': overPorts }, warnings)) return false;
  const byPort = new Map<string, number>();
  for (const { endpoints, ports } of listed) {
    for (const { name } of ranges > 0 ? [...ports, { name: '/range' }] : ports)
      byPort.set(name, (byPort.get(name) ?? 0) + endpoints.length);
  }
  return [...byPort.values()].every((count) => isWithin({ 'endpoints on one port': count }, warnings));
}

/** The plan itself, unless its scheduler or its weights cost too much. */
export function withinBudget(wanted: ServicePlan, options: PlanOptions, warnings: Warnings): ServicePlan {
  let plan = wanted;
  const fault =
    plan.scheduler === 'round-robin' && plan.ports.length > MOST_ROUND_ROBIN_PORTS
      ? `the Service has over ${MOST_ROUND_ROBIN_PORTS} ports`
      : hashesSources(plan.scheduler) && tableFault(plan, hashedSlotCount);
  // The node's own default is its administrator's choice.
  if (fault && plan.scheduler !== defaultScheduler(options)) {
    const name = plan.scheduler.replace('ipvs:', '');
    warnings.add(
      'InvalidScheduler',
      `${SCHEDULER_ANNOTATION} is "${name}", but ${fault}. The default scheduler applies.`,
    );
    plan = { ...plan, scheduler: defaultScheduler(options) };
  }
  const isWeighted = plan.ports.some(
    ({ cluster, local }) => ![cluster, local].every((pool) => areEquallyWeighted(pool.endpoints)),
  );
  const weightFault = isWeighted && !hashesSources(plan.scheduler) && tableFault(plan, weightedSlotCount);
  if (!weightFault) return plan;
  warnings.add('InvalidWeights', `With ${WEIGHTS_ANNOTATION}, ${weightFault}. Weights above 0 count as 1.`);
  const ports = plan.ports.map((port) => ({ ...port, cluster: evened(port.cluster), local: evened(port.local) }));
  return { ...plan, ports };
}

/** Ports with the same endpoints share one table of slots, and so are written together. */
function tableFault({ ports }: ServicePlan, slotCount: (endpoints: readonly Endpoint[]) => number): string | undefined {
  const pools = ports.flatMap(({ cluster, local }) => [cluster.endpoints, local.endpoints]);
  if (pools.reduce((sum, { length }) => sum + length, 0) > MOST_TABLE_ENDPOINTS) {
    return `the Service's ports have over ${MOST_TABLE_ENDPOINTS} endpoints in all`;
  }
  const tables = new Map(pools.map((pool, index) => [`${index % 2} ${pool.map(({ address }) => address)}`, pool]));
  const slots = [...tables.values()].reduce((sum, pool) => sum + slotCount(pool), 0);
  return slots > MOST_TABLE_SLOTS ? `the Service's ports would need over ${MOST_TABLE_SLOTS} slots` : undefined;
}

function weightedSlotCount(endpoints: readonly Endpoint[]): number {
  return weightedSlotCounts(endpoints).reduce((sum, count) => sum + count, 0);
}

function evened(pool: Pool): Pool {
  return { ...pool, endpoints: pool.endpoints.map((endpoint) => ({ ...endpoint, weight: 1 })) };
}
