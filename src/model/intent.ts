// What a Service asks for, read and checked once per change of the Service rather than once per change of its endpoints.

import { canonicalAddress, type Family, familyOf } from '../base/address.js';
import {
  type Cidr,
  cidrContains,
  cidrsOfFamily,
  disjointCidrs,
  formatCidr,
  parseCidr,
  singleAddressCidr,
} from '../base/cidr.js';
import { selfServedAddresses } from './balancer/service.js';
import { fitsFrontends, rangesFault } from './budget.js';
import type { Capabilities } from './capabilities.js';
import { isLoopback } from './node-rules.js';
import {
  type DeclaredPort,
  SCHEDULER_ANNOTATION,
  SERVICE_ANNOTATIONS,
  type ServiceObject,
  WEIGHTS_ANNOTATION,
} from './objects.js';
import type { PlanOptions } from './options.js';
import type { NodeRules, Scheduler } from './plan.js';
import { parsePortRanges } from './port-ranges.js';
import { defaultScheduler, parseScheduler } from './schedulers.js';
import type { Warnings } from './warnings.js';
import { parseWeights, quoteBriefly, type WeightRule } from './weights.js';

export interface Surroundings {
  readonly options: PlanOptions;
  readonly capabilities: Capabilities;
  readonly nodeName: string;
  readonly zone?: string;
  readonly nodeAddresses: readonly string[];
  readonly hostAddresses: ReadonlySet<string>;
  /** What routes make local. */
  readonly localRanges: readonly Cidr[];
  /** A Node lists it: this one, or another that the source has told of. */
  isNodeAddress(address: string): boolean;
  readonly rules: Readonly<Record<Family, NodeRules>>;
  readonly isGuarded: Readonly<Record<Family, (address: string) => boolean>>;
}

export interface ExternalAddress {
  readonly kind: 'loadBalancer' | 'externalIP';
  readonly address: string;
  readonly allowedSources?: readonly Cidr[];
}

export interface Intent {
  /** At most one of each family. The Service gets nothing in a family without one. */
  readonly clusterIPs: readonly string[];
  readonly externalAddresses: readonly ExternalAddress[];
  readonly ports: readonly DeclaredPort[];
  readonly ranges: readonly DeclaredPort[];
  readonly hasServiceAffinity: boolean;
  readonly scheduler: Scheduler;
  readonly weights: readonly WeightRule[];
}

export type SkipReason = 'other-proxy' | 'external-name' | 'headless';

const NONE: readonly never[] = [];

const nameOf = ({ name }: DeclaredPort): string => name;
const numberOf = ({ protocol, port }: DeclaredPort): string => `${protocol}/${port}`;
const isAddress = (text: string): boolean => canonicalAddress(text) !== undefined;
const isCanonical = (text: string): boolean => canonicalAddress(text) === text;

/** Why this proxy serves nothing for a Service, if so. */
export function whySkipped(service: ServiceObject): SkipReason | undefined {
  if (service.proxyName !== undefined) return 'other-proxy';
  if (service.type === 'ExternalName') return 'external-name';
  return service.clusterIPs.some(isAddress) ? undefined : 'headless';
}

export function readIntent(service: ServiceObject, surroundings: Surroundings, warnings: Warnings): Intent | undefined {
  if (whySkipped(service)) return undefined;
  const clusterIPs = distinctBy(canonicalAddresses(service.clusterIPs), familyOf);
  const isExposed = service.request !== undefined || service.ingress.length > 0 || service.externalIPs.length > 0;
  const external = isExposed
    ? clusterIPs.map((clusterIP) => readExternalAddresses(service, familyOf(clusterIP), surroundings, warnings))
    : NONE;
  const addresses = Math.max(0, ...external.map(({ length }) => length));
  const fits = fitsFrontends(service, addresses, warnings);
  return {
    clusterIPs,
    externalAddresses: fits && isExposed ? external.flat() : NONE,
    ports: fits ? distinctBy(distinctBy(service.ports, nameOf), numberOf) : NONE,
    ranges: fits ? readRanges(service, addresses, surroundings, warnings) : NONE,
    hasServiceAffinity: readAffinityScope(service, warnings),
    scheduler: readScheduler(service, surroundings, warnings),
    weights: readWeights(service, warnings),
  };
}

function readExternalAddresses(
  service: ServiceObject,
  family: Family,
  surroundings: Surroundings,
  warnings: Warnings,
): ExternalAddress[] {
  const usable = (texts: readonly string[], what: string, reserved: readonly Cidr[]): string[] =>
    [...new Set(canonicalAddresses(texts))].sort().filter((address) => {
      if (familyOf(address) !== family) return false;
      const objection = objectTo(address, reserved);
      if (objection) warnings.add('AddressIgnored', `The ${what} ${address} is ignored: ${objection}.`);
      return !objection;
    });
  const virtualIPs = service.ingress.filter(({ ipMode }) => ipMode === 'VIP').map(({ ip }) => ip);
  if (service.ingress.length === 0) virtualIPs.push(...selfServedAddresses(service, surroundings.options));
  const balancers = usable(virtualIPs, 'load balancer address', NONE);
  const allowedSources =
    balancers.length > 0 ? readSources(service, family, balancers, surroundings, warnings) : undefined;
  const isClosed = surroundings.options.ignoresExternalIPs && service.externalIPs.length > 0;
  if (isClosed)
    warnings.add('AddressIgnored', 'externalIPs are ignored: the feature gate AllowServiceExternalIPs is off.');
  const externalIPs = usable(
    isClosed ? NONE : service.externalIPs,
    'externalIP',
    surroundings.rules[family].serviceCIDRs,
  );
  return [
    ...balancers.map((address): ExternalAddress => ({ kind: 'loadBalancer', address, allowedSources })),
    ...externalIPs.map((address): ExternalAddress => ({ kind: 'externalIP', address })),
  ];
}

function objectTo(address: string, reserved: readonly Cidr[]): string | undefined {
  if (isLoopback(address)) return 'it is a loopback address';
  if (/^(?:0\.|::$|(?:22[4-9]|23\d)\.|255\.255\.255\.255$|ff..:)/.test(address)) return 'it is not a unicast address';
  const range = reserved.find((cidr) => cidrContains(cidr, address));
  return range && `it lies in the Service range ${formatCidr(range)}`;
}

function readSources(
  { sourceRanges }: ServiceObject,
  family: Family,
  balancers: readonly string[],
  { nodeAddresses }: Surroundings,
  warnings: Warnings,
): Cidr[] | undefined {
  if (sourceRanges.length === 0) return undefined;
  const all = sourceRanges.flatMap((text) => {
    const cidr = parseCidr(text.trim());
    if (!cidr)
      warnings.add('InvalidSourceRange', `The source range ${quoteBriefly(text)} is not a CIDR and is ignored.`);
    return cidr ?? [];
  });
  const ranges = cidrsOfFamily(all, family);
  if (ranges.length === 0) {
    const message = `loadBalancerSourceRanges has no ${family} range, so no ${family} client reaches the load balancer.`;
    warnings.add('SourceRangesCloseFamily', message);
  }
  if (ranges.some(({ prefixLength }) => prefixLength === 0)) return undefined;
  // A node that holds the load balancer's address uses it as the source of its own connections to it.
  const admitsNode = nodeAddresses.some((address) => ranges.some((range) => cidrContains(range, address)));
  return disjointCidrs(admitsNode ? [...ranges, ...balancers.map(singleAddressCidr)] : ranges);
}

function readRanges(
  { portRanges: text }: ServiceObject,
  externalAddresses: number,
  { capabilities }: Surroundings,
  warnings: Warnings,
): readonly DeclaredPort[] {
  if (text === undefined) return NONE;
  const parsed = parsePortRanges(text);
  const fault = 'fault' in parsed ? parsed.fault : rangesFault(parsed.ranges.length, externalAddresses, capabilities);
  if (fault === undefined && 'ranges' in parsed) return parsed.ranges;
  warnings.add(
    'InvalidPortRanges',
    `${SERVICE_ANNOTATIONS.portRanges} is ignored, since ${fault}. The declared ports are served.`,
  );
  return NONE;
}

function readAffinityScope({ affinityScope: text, affinitySeconds }: ServiceObject, warnings: Warnings): boolean {
  const scope = text?.trim().toLowerCase() ?? 'port';
  if (scope === 'port') return false;
  if (scope === 'service' && affinitySeconds > 0) return true;
  const fault = scope === 'service' ? 'sessionAffinity is not ClientIP' : 'it can only be service or port';
  warnings.add(
    'InvalidAffinityScope',
    `${SERVICE_ANNOTATIONS.affinityScope} is ${quoteBriefly(text ?? '')} and is ignored: ${fault}.`,
  );
  return false;
}

function readScheduler(
  { scheduler: text }: ServiceObject,
  { options, capabilities }: Surroundings,
  warnings: Warnings,
): Scheduler {
  if (text === undefined) return defaultScheduler(options);
  const parsed = parseScheduler(text, options, capabilities);
  if ('scheduler' in parsed) return parsed.scheduler;
  const message = `${SCHEDULER_ANNOTATION} is ${quoteBriefly(text)}, but ${parsed.fault}. The default scheduler applies.`;
  warnings.add('InvalidScheduler', message);
  return defaultScheduler(options);
}

function readWeights({ weights: text }: ServiceObject, warnings: Warnings): readonly WeightRule[] {
  if (text === undefined) return NONE;
  const parsed = parseWeights(text);
  if ('rules' in parsed) return parsed.rules;
  warnings.add(
    'InvalidWeights',
    `${WEIGHTS_ANNOTATION} is ignored, since ${parsed.fault}. Endpoints get equal shares.`,
  );
  return NONE;
}

/** Returns the list itself when it is canonical already, as nearly all are. */
function canonicalAddresses(texts: readonly string[]): readonly string[] {
  if (texts.every(isCanonical)) return texts;
  return texts.flatMap((text) => canonicalAddress(text) ?? []);
}

function distinctBy<T>(items: readonly T[], keyOf: (item: T) => string): readonly T[] {
  if (items.length <= 1) return items;
  const firsts = new Map<string, T>();
  for (const item of items) {
    if (!firsts.has(keyOf(item))) firsts.set(keyOf(item), item);
  }
  return firsts.size === items.length ? items : [...firsts.values()];
}
