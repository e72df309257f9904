// One Service, its slices and this node → its frontends and pools in one family.

import { type Family, familyOf, joinHostPort } from '../base/address.js';
import { cidrContains } from '../base/cidr.js';
import { isSameData } from '../base/equal.js';
import { gainsByHashing, isBalanced, planAnnouncements } from './balancer/service.js';
import { fitsEndpoints, withinBudget } from './budget.js';
import { type Claim, type ClaimRegister, externalSubject, nodePortSubject, rangeSubject } from './claims.js';
import {
  avoidingDeadNodes,
  type Candidate,
  gatherCandidates,
  isReady,
  isUsable,
  mayKeepFlows,
  NO_ENDPOINT,
  selectPool,
  UNUSED_POOL,
} from './endpoints.js';
import { sparedAddresses } from './guard.js';
import type { Intent, Surroundings } from './intent.js';
import { servesNodePorts } from './node-rules.js';
import type { DeclaredPort, EndpointSlice, ServiceObject } from './objects.js';
import {
  ANY_LOCAL,
  type Frontend,
  type FrontendKind,
  type Policy,
  type Pool,
  type ServicePlan,
  type ServicePort,
} from './plan.js';
import {
  EXTERNAL_CLUSTER,
  EXTERNAL_DROP,
  EXTERNAL_LOCAL,
  INTERNAL,
  INTERNAL_DROP,
  NO_ENDPOINTS,
  type PodShortCut,
} from './policies.js';
import { formatSpan, isRange, spansOverlap, subtractSpans } from './port-ranges.js';
import { defaultScheduler } from './schedulers.js';
import { Warnings } from './warnings.js';

export interface PlanInput {
  readonly key: string;
  readonly family: Family;
  /** The Service's ClusterIP in this family. */
  readonly wantedIP: string;
  readonly service: ServiceObject;
  readonly intent: Intent;
  readonly slices: readonly EndpointSlice[];
  readonly surroundings: Surroundings;
  readonly claims: ClaimRegister;
  readonly warnings: Warnings;
  readonly earlier?: ServicePlan;
  readonly deadNodes?: ReadonlySet<string>;
}

type Entrance = Omit<Frontend, 'policy'>;

const KIND_NAMES: Readonly<Record<Claim['kind'], string>> = {
  clusterIP: 'ClusterIP',
  nodePort: 'NodePort',
  loadBalancer: 'load balancer address',
  externalIP: 'externalIP',
  bystander: 'address',
};

/** Yields after each port. */
export function* planService(input: PlanInput): Generator<void, ServicePlan> {
  const { key, family, wantedIP, service, intent, slices, surroundings } = input;
  const clusterIP = isGranted(input, input.claims.winner(wantedIP), 'clusterIP', undefined, wantedIP)
    ? wantedIP
    : undefined;
  const hasHealthCheck =
    service.type === 'LoadBalancer' && service.externalTrafficPolicy === 'Local' && service.healthCheckNodePort !== 0;
  const readyHere = hasHealthCheck ? new Set<string>() : undefined;
  const fits = fitsEndpoints(slices, family, intent.ranges.length, input.warnings);
  const wanted = intent.ranges.length === 0 ? intent.ports : [...intent.ports, ...intent.ranges];
  const served = fits ? wanted : [];
  const balanced: Candidate[][] | undefined = isBalanced(service, surroundings.options) ? [] : undefined;
  const ports = new Array<ServicePort>(served.length);
  for (const [index, declared] of served.entries()) {
    const listed = gatherCandidates(slices, family, declared, intent.weights, surroundings.nodeName);
    const candidates = avoidingDeadNodes(listed, input.deadNodes);
    balanced?.push(listed);
    if (readyHere) {
      for (const each of candidates) if (each.isLocal && isReady(each)) readyHere.add(each.endpoint.address);
    }
    const entrances = (isRange(declared) ? findRangeEntrances : findEntrances)(input, declared, clusterIP);
    const port = planPort(input, declared, entrances, candidates);
    const earlier = input.earlier?.ports[index];
    // Whoever is handed the plan skips a port that is the same object.
    ports[index] = earlier && isSameData(earlier, port) ? earlier : port;
    yield;
  }
  // V8 builds an object several times more slowly if it has a spread, so rare fields are added afterwards.
  let plan: ServicePlan = {
    key,
    family,
    clusterIP,
    clusterIPHeldByHost: clusterIP !== undefined && surroundings.hostAddresses.has(clusterIP),
    spared: sparedAddresses(service, fits ? slices : [], surroundings.isGuarded[family]),
    ports,
    affinitySeconds: service.affinitySeconds,
    scheduler: intent.scheduler,
    healthCheck: readyHere && { port: service.healthCheckNodePort, localEndpoints: readyHere.size },
  };
  if (intent.hasServiceAffinity) plan = { ...plan, hasServiceAffinity: true };
  if (balanced) {
    const announcements = planAnnouncements(service, ports, balanced.flat(), surroundings.options, surroundings.rules);
    plan = { ...plan, announcements };
  }
  // An IPVS scheduler that the administrator chose stays.
  const mayHash = balanced && ['random', 'ipvs:rr'].includes(intent.scheduler) && gainsByHashing(service, plan);
  if (mayHash && !surroundings.capabilities.unavailableSchedulers.includes('source-hash')) {
    const hashed = withinBudget({ ...plan, scheduler: 'source-hash' }, surroundings.options, new Warnings());
    if (hashed.scheduler === 'source-hash') return hashed;
  }
  const isPlain = intent.scheduler === defaultScheduler(surroundings.options) && intent.weights.length === 0;
  return isPlain ? plan : withinBudget(plan, surroundings.options, input.warnings);
}

/** For another proxy's Service. Undefined unless the guard would drop its traffic. */
export function planSparing(key: string, family: Family, spared: readonly string[]): ServicePlan | undefined {
  if (spared.length === 0) return undefined;
  return { key, family, clusterIPHeldByHost: false, spared, ports: [], affinitySeconds: 0, scheduler: 'random' };
}

function findEntrances(input: PlanInput, declared: DeclaredPort, clusterIP: string | undefined): Entrance[] {
  const { family, claims } = input;
  const { protocol, port, nodePort } = declared;
  const { rules, hostAddresses } = input.surroundings;
  const entrances: Entrance[] = clusterIP === undefined ? [] : [{ kind: 'clusterIP', address: clusterIP, port }];
  if (nodePort !== 0) {
    const winner = claims.winner(nodePortSubject(family, protocol, nodePort));
    if (isGranted(input, winner, 'nodePort', declared, `${protocol} ${nodePort}`)) {
      for (const address of nodePortFrontends(input)) entrances.push({ kind: 'nodePort', address, port: nodePort });
    }
  }
  for (const { kind, address, allowedSources } of input.intent.externalAddresses) {
    if (familyOf(address) !== family) continue;
    const winner =
      claims.winner(address) ??
      (servesNodePorts(rules[family], address, hostAddresses.has(address))
        ? claims.winner(nodePortSubject(family, protocol, port))
        : undefined) ??
      claims.winner(externalSubject(address, declared));
    if (isGranted(input, winner, kind, declared, `${protocol} ${joinHostPort(address, port)}`)) {
      entrances.push({ kind, address, port, allowedSources });
    }
  }
  return entrances;
}

/** Declared ports need not be cut out, since every mode looks those up first. */
function findRangeEntrances(input: PlanInput, range: DeclaredPort, clusterIP: string | undefined): Entrance[] {
  const { key, family, claims, warnings } = input;
  const { port, lastPort, protocol } = range;
  const isOpen = clusterIP !== undefined && mayHaveRanges(input, 'clusterIP', clusterIP);
  const entrances: Entrance[] = isOpen ? [{ kind: 'clusterIP', address: clusterIP, port, lastPort }] : [];
  for (const { kind, address, allowedSources } of input.intent.externalAddresses) {
    if (familyOf(address) !== family || !mayHaveRanges(input, kind, address)) continue;
    const owner = claims.winner(address);
    if (owner && !isGranted(input, owner, kind, range, `${protocol} ${address}, ports ${formatSpan(range)},`)) continue;
    const contenders = claims.contenders(rangeSubject(address, range));
    const place = contenders.findIndex((each) => each.serviceKey === key && each.kind === kind);
    const rivals = contenders.slice(0, place).filter((each) => each.port && spansOverlap(each.port, range));
    for (const { serviceKey, port: theirs } of rivals) {
      if (serviceKey === key) continue;
      const message = `The range ${range.name} on ${address} is not served where it overlaps ${theirs?.name} of Service ${serviceKey}.`;
      warnings.add('AddressConflict', message);
    }
    const pieces = subtractSpans(
      range,
      rivals.flatMap((each) => each.port ?? []),
    );
    for (const piece of pieces) entrances.push({ kind, address, ...piece, allowedSources });
  }
  return entrances;
}

/** A load balancer's address that the node merely holds, as under kube-vip, is the Service's and not the node's. */
function mayHaveRanges({ surroundings, warnings }: PlanInput, kind: FrontendKind, address: string): boolean {
  const { hostAddresses, localRanges, isNodeAddress } = surroundings;
  const isHeld = hostAddresses.has(address) || localRanges.some((cidr) => cidrContains(cidr, address));
  if (!isNodeAddress(address) && (!isHeld || kind === 'loadBalancer')) return true;
  warnings.add('AddressIgnored', `The ${KIND_NAMES[kind]} ${address} gets no port ranges: it is a node's own address.`);
  return false;
}

function nodePortFrontends({ family, surroundings: { rules, capabilities } }: PlanInput): readonly string[] {
  const { nodePortAddresses } = rules[family];
  const isShared =
    typeof nodePortAddresses === 'string' || (capabilities.matchesLocalAddresses && nodePortAddresses.length > 1);
  return isShared ? [ANY_LOCAL[family]] : nodePortAddresses;
}

/** Losing to another Service is worth a warning. Naming one address twice is not. */
function isGranted(
  { key, warnings }: PlanInput,
  winner: Claim | undefined,
  kind: FrontendKind,
  port: DeclaredPort | undefined,
  what: string,
): boolean {
  if (winner && winner.serviceKey !== key) {
    const holder = `Service ${winner.serviceKey} has it as its ${KIND_NAMES[winner.kind]}`;
    warnings.add('AddressConflict', `The ${KIND_NAMES[kind]} ${what} is not served: ${holder}.`);
    return false;
  }
  return winner?.kind === kind && winner.port === port;
}

function planPort(
  input: PlanInput,
  declared: DeclaredPort,
  entrances: Entrance[],
  candidates: Candidate[],
): ServicePort {
  const { service, surroundings } = input;
  const isExposed = entrances.some(({ kind }) => kind !== 'clusterIP');
  const isInternalLocal = service.internalTrafficPolicy === 'Local';
  const needsLocal = isInternalLocal || (isExposed && isExternalLocal(service));
  const cluster = isExposed || !isInternalLocal ? selectPool('cluster', candidates, surroundings) : UNUSED_POOL;
  const local = needsLocal ? selectPool('local', candidates, surroundings) : UNUSED_POOL;
  const hasEndpoints = candidates.some(isUsable);
  const { name, protocol, port } = declared;
  const planned = {
    name,
    protocol,
    port,
    frontends: entrances.map(({ kind, address, port, lastPort, allowedSources }): Frontend => {
      const policy = hasEndpoints ? policyFor(input, kind, local) : NO_ENDPOINTS;
      const frontend = { kind, address, port, policy, allowedSources };
      return lastPort === undefined ? frontend : { ...frontend, lastPort };
    }),
    cluster,
    local,
    serving: protocol === 'UDP' ? candidates.filter(mayKeepFlows).map(({ endpoint }) => endpoint) : NO_ENDPOINT,
  };
  return isRange(declared) ? { ...planned, lastPort: declared.lastPort } : planned;
}

function isExternalLocal({ externalTrafficPolicy, type, externalIPs }: ServiceObject): boolean {
  return externalTrafficPolicy === 'Local' && (type !== 'ClusterIP' || externalIPs.length > 0);
}

function policyFor({ service, family, surroundings }: PlanInput, kind: FrontendKind, local: Pool): Policy {
  const { options } = surroundings;
  const detectsPods = surroundings.rules[family].podDetector !== undefined;
  const hasLocal = local.endpoints.length > 0;
  if (kind === 'clusterIP') {
    const pool = service.internalTrafficPolicy === 'Local' ? 'local' : 'cluster';
    if (pool === 'local' && !hasLocal) return INTERNAL_DROP;
    if (options.masqueradeAll) return INTERNAL[pool].all;
    return detectsPods ? INTERNAL[pool].foreign : INTERNAL[pool].none;
  }
  if (!isExternalLocal(service)) return EXTERNAL_CLUSTER;
  // Another node's pod arrives untranslated only at a NodePort, and only the cluster's CIDR could mistake it for ours.
  const pods: PodShortCut = kind === 'nodePort' && options.detectLocal.mode === 'ClusterCIDR' ? 'localPod' : 'pod';
  return (hasLocal ? EXTERNAL_LOCAL : EXTERNAL_DROP)[detectsPods ? pods : 'nobody'];
}
