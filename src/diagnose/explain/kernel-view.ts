// Whether the kernel's real rules do what the plan says.

import { formatPeer } from '../../base/address.js';
import type { Match } from '../../model/decide.js';
import type { Examiner } from '../examine.js';
import { findingsFrom } from '../findings/causes.js';
import type { Finding } from '../findings/finding.js';
import { type Limits, leavesOf } from '../walk/choices.js';
import { followFlow, isDelivered, type Journey, translationsOf } from '../walk/journey.js';
import type { PlanView } from './plan-view.js';

/** Wide enough for every slot of a hashing or weighted Service with up to 800 endpoints. */
const LIMITS: Limits = { pickWidth: 8192, walks: 20_000 };

export interface KernelOutcome {
  /** `ignore`: no rule takes the packet. */
  readonly action: PlanView['action'];
  readonly endpoint?: string;
  readonly sees?: string;
}

export interface KernelView {
  readonly verdict: 'agrees' | 'differs' | 'unknown';
  /** Every distinct way in which a connection can end. */
  readonly outcomes: readonly KernelOutcome[];
  readonly findings: readonly Finding[];
  /** The endpoint that session affinity now holds the client to, among several. */
  readonly heldTo?: string;
  readonly note?: string;
}

/** Undefined for a client that this host has no link to. */
export async function viewKernel(
  examiner: Examiner,
  plan: PlanView,
  match: Match | undefined,
): Promise<KernelView | undefined> {
  const flow = examiner.clients.flow(plan.client, plan.destination);
  if (!flow) return undefined;
  const examination = match && (await examiner.examine(match, plan.client, LIMITS));
  const journeys = examination?.journeys ?? leavesOf((await followFlow(examiner.inspection.kernel, flow, LIMITS)).tree);
  const outcomes = [...new Map(journeys.map(outcomeOf).map((outcome) => [JSON.stringify(outcome), outcome])).values()];
  const findings = await findingsFrom(examination?.symptoms ?? [], examiner);
  if (findings.length > 0)
    return {
      verdict: findings.every(({ severity }) => severity === 'unknown') ? 'unknown' : 'differs',
      outcomes,
      findings,
    };

  const planned = new Map(plan.endpoints.map((each) => [formatPeer(each), each.sees]));
  const isPlanned = ({ action, endpoint = '', sees }: KernelOutcome): boolean =>
    action === plan.action && (action !== 'forward' || (planned.has(endpoint) && planned.get(endpoint) === sees));
  if (outcomes.every(isPlanned)) {
    if (outcomes.length >= planned.size) return { verdict: 'agrees', outcomes, findings };
    const heldTo = plan.affinitySeconds && outcomes.length === 1 ? outcomes[0]?.endpoint : undefined;
    const note = heldTo ? `affinity holds this client to ${heldTo}` : 'not every endpoint was followed';
    if (plan.affinitySeconds || examination?.isComplete === false)
      return { verdict: 'agrees', outcomes, findings, heldTo, note };
  }
  const isStock =
    examiner.inspection.proxy?.program === 'kube-proxy' && examiner.inspection.settings.plan.mode !== 'nftables';
  return {
    verdict: 'differs',
    outcomes,
    findings,
    note: isStock ? "kube-proxy's modes differ in some cases, and the plan follows its nftables mode" : undefined,
  };
}

function outcomeOf(journey: Journey): KernelOutcome {
  const { ending, packet } = journey.request;
  if (ending.kind === 'rejected' || ending.kind === 'empty-virtual-server') return { action: 'refuse' };
  if (!isDelivered(journey.request)) return { action: 'drop' };
  if (translationsOf(journey).length === 0) return { action: 'ignore' };
  return { action: 'forward', endpoint: formatPeer(packet.destination), sees: packet.source.address };
}
