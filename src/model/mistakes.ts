// What is valid, changes no rule, and is probably not what its author meant.
import { canonicalAddress } from '../base/address.js';
import { type EndpointSlice, SERVICE_ANNOTATIONS, type ServiceObject } from './objects.js';
import type { Warnings } from './warnings.js';
import { matchesPattern, quoteBriefly, type WeightRule } from './weights.js';

export function warnOfMistakes(
  service: ServiceObject,
  weights: readonly WeightRule[],
  slices: readonly EndpointSlice[],
  warnings: Warnings,
): void {
  for (const key of service.unknownAnnotations ?? []) {
    const known = Object.values(SERVICE_ANNOTATIONS).join(', ');
    warnings.add('UnknownAnnotation', `The annotation ${quoteBriefly(key)} is ignored. The known ones are ${known}.`);
  }
  for (const { name, ports, endpoints } of slices) {
    // For a Service without pods, the controller writes a slice that has neither ports nor endpoints.
    if (ports.length > 0 || endpoints.length === 0) continue;
    const cause = 'Give it ports, or give the pods the port that targetPort names';
    warnings.add('SliceWithoutPorts', `EndpointSlice ${name} has no ports, so its endpoints get no traffic. ${cause}.`);
  }
  if (weights.length === 0) return;
  const names = slices.flatMap(({ endpoints }) =>
    endpoints.map(({ pod, address }) => pod ?? canonicalAddress(address) ?? ''),
  );
  for (const { parts } of names.length > 0 ? weights : []) {
    if (names.some((name) => matchesPattern(parts, name))) continue;
    const pattern = `The pattern ${quoteBriefly(parts.join('*'))} of ${SERVICE_ANNOTATIONS.weights}`;
    warnings.add('UnusedWeight', `${pattern} matches no pod. An address counts only for an endpoint that has no pod.`);
  }
}
