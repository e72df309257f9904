// What the plan says of one new connection: the result that every mode must give.

import { familyOf, type Protocol } from '../base/address.js';
import { type Cidr, cidrContains } from '../base/cidr.js';
import { servesNodePorts } from './node-rules.js';
import type {
  FamilyPlan,
  Frontend,
  NodeRules,
  Origin,
  Pool,
  PoolName,
  RouteReason,
  ServicePlan,
  ServicePort,
} from './plan.js';
import { ANY_LOCAL } from './plan.js';
import { isRange, spanContains } from './port-ranges.js';

export interface Sender {
  readonly address: string;
  /** The link that the packet came in over. Absent when the node itself sends it. */
  readonly link?: string;
}

export interface Destination {
  readonly address: string;
  readonly protocol: Protocol;
  readonly port: number;
  /** The kernel calls the address local. */
  readonly isLocal?: boolean;
}

export interface Match {
  readonly service: ServicePlan;
  readonly port: ServicePort;
  readonly frontend: Frontend;
}

export type FrontendDecision =
  | {
      readonly action: 'forward';
      readonly reason: RouteReason;
      readonly match: Match;
      readonly poolName: PoolName;
      readonly pool: Pool;
      /** A connection from an endpoint to itself is masqueraded regardless. */
      readonly masquerade: boolean;
    }
  | { readonly action: 'drop' | 'refuse'; readonly reason: RouteReason | 'source-not-allowed'; readonly match: Match };

export type Decision =
  | FrontendDecision
  | { readonly action: 'refuse'; readonly reason: 'wrong-port'; readonly service: ServicePlan }
  | { readonly action: 'drop'; readonly reason: 'unallocated-address'; readonly range: Cidr }
  | { readonly action: 'ignore'; readonly reason: 'not-a-service' };

/** Searches every Service, so it is for diagnosis and tests. */
export function decide(plan: FamilyPlan, sender: Sender, destination: Destination): Decision {
  const { address, isLocal = false } = destination;
  const services = [...plan.services.values()];
  const owner = services.find(({ clusterIP }) => clusterIP === address);
  const isAtNodePorts = !owner && servesNodePorts(plan.node, address, isLocal);
  const match =
    (isAtNodePorts && findFrontend(services, { ...destination, address: ANY_LOCAL[familyOf(address)] })) ||
    findFrontend(services, destination);
  if (match) return decideAt(match, sender, plan.node);
  if (owner) return { action: 'refuse', reason: 'wrong-port', service: owner };
  const isSomebodys = isLocal || services.some(({ spared }) => spared.includes(address));
  const range = isSomebodys ? undefined : plan.node.guardedRanges.find((cidr) => cidrContains(cidr, address));
  if (range) return { action: 'drop', reason: 'unallocated-address', range };
  return { action: 'ignore', reason: 'not-a-service' };
}

function findFrontend(services: readonly ServicePlan[], destination: Destination): Match | undefined {
  let inRange: Match | undefined;
  for (const service of services) {
    for (const port of service.ports.filter(({ protocol }) => protocol === destination.protocol)) {
      const frontend = port.frontends.find(
        (each) => each.address === destination.address && spanContains(each, destination.port),
      );
      if (frontend && !isRange(frontend)) return { service, port, frontend };
      if (frontend) inRange = atPort({ service, port, frontend }, destination.port);
    }
  }
  return inRange;
}

/** A range as a connection to one of its ports sees it. */
export function atPort(match: Match, number: number): Match {
  const { port, frontend } = match;
  if (!isRange(frontend)) return match;
  const atNumber = (endpoints: Pool['endpoints']) => endpoints.map((each) => ({ ...each, port: number }));
  const narrowed = (pool: Pool): Pool => ({ ...pool, endpoints: atNumber(pool.endpoints) });
  return {
    service: match.service,
    port: { ...port, cluster: narrowed(port.cluster), local: narrowed(port.local), serving: atNumber(port.serving) },
    frontend: { ...frontend, port: number, lastPort: number },
  };
}

export function decideAt(match: Match, sender: Sender, node: NodeRules): FrontendDecision {
  const { allowedSources, policy } = match.frontend;
  if (allowedSources && !allowedSources.some((range) => cidrContains(range, sender.address))) {
    return { action: 'drop', reason: 'source-not-allowed', match };
  }
  const rule = policy.rules.find(({ from }) => comesFrom(from, sender, node));
  if (!rule) throw new RangeError(`policy ${policy.name} has no rule for any sender`);
  const { route, reason } = rule;
  if (route.action !== 'forward') return { action: route.action, reason, match };
  const { pool: poolName, masquerade } = route;
  return { action: 'forward', reason, match, poolName, pool: match.port[poolName], masquerade };
}

function comesFrom(origin: Origin, sender: Sender, node: NodeRules): boolean {
  switch (origin) {
    case 'any':
      return true;
    case 'node':
      return sender.link === undefined;
    case 'container':
      return sender.link !== undefined && !node.uplinks.includes(sender.link);
    case 'pod':
      return isPod(sender, node);
    case 'localPod':
      return isPod(sender, node) && (sender.link === undefined || !node.uplinks.includes(sender.link));
  }
}

function isPod({ address, link }: Sender, { podDetector }: NodeRules): boolean {
  if (podDetector === undefined) return false;
  if (podDetector.kind === 'source') return cidrContains(podDetector.cidr, address);
  return podDetector.kind === 'link' ? link === podDetector.name : link?.startsWith(podDetector.prefix) === true;
}
