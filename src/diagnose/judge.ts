// Compares the way that the kernel would take a connection with the way that the plan asks for.
import { formatPeer, type Peer, samePeer } from '../base/address.js';
import type { FrontendDecision } from '../model/decide.js';
import type { Endpoint } from '../model/plan.js';
import type { Ownership } from './ownership.js';
import type { RuleRef } from './read/rule-text.js';
import { isDelivered, type Journey, type LegResult, translationsOf } from './walk/journey.js';
import type { Ending } from './walk/travel.js';

type Obstacle = Exclude<Ending, { kind: 'left' | 'arrived' | 'empty-virtual-server' | 'dropped' | 'rejected' }>;

export type Problem =
  /** A rule that is not the running proxy's translates the packet. */
  | { readonly kind: 'taken'; readonly rule: RuleRef; readonly to: Peer }
  | {
      readonly kind: 'blocked';
      readonly rule: RuleRef;
      readonly verdict: 'dropped' | 'rejected';
      readonly leg: LegResult;
    }
  | { readonly kind: 'skipped'; readonly rule: RuleRef }
  | { readonly kind: 'out-of-date'; readonly what: string; readonly rule?: RuleRef }
  | { readonly kind: 'no-service-route' }
  | { readonly kind: 'bypass'; readonly source: string; readonly endpoint: Peer }
  | (Obstacle & { readonly leg: LegResult });

interface Allowed {
  readonly decision: FrontendDecision;
  /** Each is a set of endpoints that the proxy may rightly use. */
  readonly pools: readonly (readonly Endpoint[])[];
  readonly ownership: Ownership;
}

/** kube-proxy's IPVS mode has one list of endpoints for all clients, so it departs from the plan by design. */
export function allowedBy(decision: FrontendDecision, ownership: Ownership, isStockIpvs: boolean): Allowed {
  const { cluster, local } = decision.match.port;
  const planned = decision.action === 'forward' ? [decision.pool.endpoints] : [];
  const tolerated = isStockIpvs ? [cluster.endpoints, local.endpoints].filter(({ length }) => length > 0) : [];
  return { decision, ownership, pools: [...planned, ...tolerated] };
}

export function findProblem(journey: Journey, { decision, pools, ownership }: Allowed): Problem | undefined {
  const { request, reply, steps } = journey;
  const translations = translationsOf(journey);
  const [first] = translations;
  const reached = request.packet.destination;
  if (first?.kind === 'dnat' && ownership.of(first.rule) !== 'proxy')
    return { kind: 'taken', rule: first.rule, to: first.to };
  // IPVS mode translates a NodePort to itself, to keep hostPorts off it. If the packet then stops, the obstacle is the cause.
  const wasStoppedAtFrontend = !isDelivered(request) && samePeer(reached, decision.match.frontend);
  if (first && !wasStoppedAtFrontend && !pools.some((pool) => pool.some((endpoint) => samePeer(endpoint, reached)))) {
    const what = `the kernel sends it to ${formatPeer(reached)}, which the API does not offer for it`;
    return { kind: 'out-of-date', what, rule: 'rule' in first ? first.rule : undefined };
  }
  if (decision.action !== 'forward') return undefined;

  const { ending, packet } = request;
  const isBlocked = ending.kind === 'dropped' || ending.kind === 'rejected';
  if (isBlocked && ownership.of(ending.rule) === 'leftover') return problemOf(request, ownership);
  if (!first) {
    if (ending.kind === 'no-route' && !packet.inLink && !packet.outLink) return { kind: 'no-service-route' };
    const exemption = steps.find((step) => 'rule' in step && !('to' in step) && ownership.of(step.rule) !== 'proxy');
    if (exemption && 'rule' in exemption) return { kind: 'skipped', rule: exemption.rule };
    // A packet on its way out has passed the last place where it could be translated, whatever stops it there.
    const isPastTranslation = packet.hook === 'forward' || packet.hook === 'postrouting' || isDelivered(request);
    const isProxysOwn = isBlocked && ownership.of(ending.rule) === 'proxy';
    if (!isProxysOwn && (isPastTranslation || ending.kind === 'no-route' || ending.kind === 'forwarding-off')) {
      return { kind: 'out-of-date', what: 'no rule translates it' };
    }
  }
  if (reply === 'bypasses') return { kind: 'bypass', source: packet.source.address, endpoint: reached };
  return problemOf(request, ownership) ?? (reply && problemOf(reply, ownership));
}

/** For a connection straight to an endpoint or to a port of the node. */
export function findObstacle(journey: Journey, ownership: Ownership): Problem | undefined {
  const { request, reply } = journey;
  const [first] = translationsOf(journey);
  if (first?.kind === 'dnat' && ownership.of(first.rule) !== 'proxy')
    return { kind: 'taken', rule: first.rule, to: first.to };
  return problemOf(request, ownership) ?? (typeof reply === 'object' ? problemOf(reply, ownership) : undefined);
}

function problemOf(leg: LegResult, ownership: Ownership): Problem | undefined {
  const { ending } = leg;
  switch (ending.kind) {
    case 'left':
    case 'arrived':
      return undefined;
    case 'empty-virtual-server':
      return { kind: 'out-of-date', what: 'its IPVS virtual server has no destination' };
    case 'dropped':
    case 'rejected':
      if (ownership.of(ending.rule) !== 'proxy')
        return { kind: 'blocked', rule: ending.rule, verdict: ending.kind, leg };
      return { kind: 'out-of-date', what: `the proxy's own rules have it ${ending.kind}`, rule: ending.rule };
    default:
      return { ...ending, leg };
  }
}

/** For an exploration that left out no branch. Affinity narrows a known client to one endpoint. */
export function findUnreached(journeys: readonly Journey[], { decision, pools }: Allowed): Problem | undefined {
  if (decision.action !== 'forward' || decision.match.service.affinitySeconds > 0) return undefined;
  if (journeys.some((journey) => translationsOf(journey).length === 0)) return undefined;
  const reached = new Set(journeys.map(({ request }) => formatPeer(request.packet.destination)));
  const missing = pools.map((pool) => pool.map(formatPeer).filter((endpoint) => !reached.has(endpoint)));
  if (missing.some(({ length }) => length === 0)) return undefined;
  return { kind: 'out-of-date', what: `the kernel never sends it to ${missing[0]?.[0]}, which the API offers` };
}
