// A slot table is repeated for each frontend, so one annotation on a Service with many ports could fill a node's memory.
import { SCHEDULER_ANNOTATION, WEIGHTS_ANNOTATION } from './objects.js';
import type { PlanOptions } from './options.js';
import type { Endpoint, Pool, ServicePlan } from './plan.js';
import { defaultScheduler } from './schedulers.js';
import { hashedSlotCount, weightedSlotCounts } from './slots.js';
import type { Warnings } from './warnings.js';

/** What the annotations may add to one Service's slots in one family. */
const MOST_ADDED_SLOTS = 500_000;

const TOO_MANY = `the Service's ports and addresses would need over ${MOST_ADDED_SLOTS} slots`;

/** The plan itself, unless its scheduler or its weights cost too much. */
export function withinBudget(wanted: ServicePlan, options: PlanOptions, warnings: Warnings): ServicePlan {
  let plan = wanted;
  if (plan.scheduler === 'source-hash') {
    if (addedSlots(plan, hashedSlotCount) <= MOST_ADDED_SLOTS) return plan;
    const message = `${SCHEDULER_ANNOTATION} is "source-hash", but ${TOO_MANY}. The default scheduler applies.`;
    warnings.add('InvalidScheduler', message);
    plan = { ...plan, scheduler: defaultScheduler(options) };
  }
  if (addedSlots(plan, weightedSlotCount) <= MOST_ADDED_SLOTS) return plan;
  warnings.add('InvalidWeights', `With ${WEIGHTS_ANNOTATION}, ${TOO_MANY}. Weights above 0 count as 1.`);
  const ports = plan.ports.map((port) => ({ ...port, cluster: evened(port.cluster), local: evened(port.local) }));
  return { ...plan, ports };
}

function addedSlots({ ports }: ServicePlan, slotCount: (endpoints: readonly Endpoint[]) => number): number {
  const added = ({ endpoints }: Pool): number => slotCount(endpoints) - endpoints.length;
  return ports.reduce((sum, port) => sum + port.frontends.length * (added(port.cluster) + added(port.local)), 0);
}

function weightedSlotCount(endpoints: readonly Endpoint[]): number {
  return weightedSlotCounts(endpoints).reduce((sum, count) => sum + count, 0);
}

function evened(pool: Pool): Pool {
  return { ...pool, endpoints: pool.endpoints.map((endpoint) => ({ ...endpoint, weight: 1 })) };
}
