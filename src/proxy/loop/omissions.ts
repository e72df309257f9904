// A full sync cannot be tried in halves: the half that the kernel takes would delete the other from a node that is
// carrying traffic. A refused attempt changes nothing, so the search leaves out as little as it can at a time.
import type { ServicePlan } from '../../model/plan.js';

const WINDOWS = 32;

/** The groups to leave out, in the order to try them. The last is all of them. */
export function* omissions(suspects: readonly ServicePlan[]): Generator<readonly ServicePlan[]> {
  const ranked = suspects
    .map((service) => ({ service, demand: demandOnKernel(service) }))
    .sort((one, other) => other.demand - one.demand)
    .map(({ service }) => service);
  const width = Math.ceil(ranked.length / WINDOWS);
  if (width > 1) yield ranked.slice(0, 1);
  for (let start = 0; start < ranked.length; start += width) yield ranked.slice(start, start + width);
  for (let count = width * 2; count < ranked.length; count *= 2) yield ranked.slice(0, count);
  if (ranked.length > 1) yield ranked;
}

/** Features that need a kernel module of their own come first, then size. */
function demandOnKernel({ affinitySeconds, scheduler, ports }: ServicePlan): number {
  const features = [
    affinitySeconds > 0,
    scheduler !== 'random' && scheduler !== 'round-robin',
    ports.some((port) => port.protocol === 'SCTP'),
    ports.some((port) => port.frontends.some((frontend) => frontend.allowedSources)),
  ];
  const size = ports.reduce((sum, port) => sum + port.frontends.length * (1 + port.cluster.endpoints.length), 0);
  return features.filter(Boolean).length * 2 ** 32 + size;
}
