// Problems that a rule causes, or the lack of one.

import { formatPeer, samePeer } from '../../base/address.js';
import { asApplied, lastErrors, whyBehind } from '../applied.js';
import type { Examiner } from '../examine.js';
import type { Problem } from '../judge.js';
import type { RuleRef, RuleTexts } from '../read/rule-text.js';
import { endpointsOf } from '../target.js';
import type { Fix } from './finding.js';
import { type Cause, commandLine, type Group, isPolicyEngine, type StoppedConnection } from './finding.js';
import { admitCommands, spareCommands, unhookCommands } from './rule-fixes.js';

type RuleProblem = Extract<Problem, { kind: 'taken' | 'blocked' | 'skipped' | 'out-of-date' }>;

const MOST_EXAMPLES = 3;
/** Beyond kube-proxy's default, the pause between syncs is the likely cause of a lag. */
const USUAL_MIN_SYNC_MS = 1000;

export async function explainRuleProblem(
  problem: RuleProblem,
  group: Group,
  examiner: Examiner,
  texts: RuleTexts,
): Promise<Cause> {
  if (problem.kind === 'out-of-date') return outOfDate(group, examiner, texts);
  const { rule } = problem;
  const evidence = [await texts.describe(rule)];
  if (examiner.ownership.of(rule) === 'leftover') return leftover(rule, evidence, group, examiner);
  switch (problem.kind) {
    case 'blocked':
      return blocked(problem, evidence, group, examiner);
    case 'taken':
      return taken(problem, evidence, group, examiner);
    case 'skipped':
      return {
        code: 'translation-skipped',
        summary: "Another program's rule keeps Service traffic from being translated",
        evidence,
        breaks: 'The packet keeps the Service address, which no host answers for.',
        fix: { summary: 'Take these frontends past the rule.', commands: spareCommands(rule, group, examiner) },
      };
  }
}

async function leftover(rule: RuleRef, evidence: string[], group: Group, examiner: Examiner): Promise<Cause> {
  const { mode } = examiner.inspection.settings.plan;
  const isStillRight = group.every(
    ({ problem, match: { port } }) =>
      problem.kind === 'taken' && endpointsOf(port).some((endpoint) => samePeer(endpoint, problem.to)),
  );
  return {
    code: 'leftover-rules',
    severity: isStillRight ? 'warning' : 'fault',
    summary: `Rules that a proxy left in ${rule.backend} take Service traffic`,
    evidence: [...evidence, `the proxy runs in ${mode} mode and keeps its rules in ${examiner.ownership.backend}`],
    breaks: `Nothing updates these rules, so they ${isStillRight ? 'will go wrong when the endpoints change' : 'act on endpoints as they once were'}.`,
    fix: { summary: 'Unhook the old rules.', commands: await unhookCommands(rule, examiner) },
  };
}

function blocked(
  { rule, verdict, leg }: Extract<Problem, { kind: 'blocked' }>,
  evidence: string[],
  group: Group,
  examiner: Examiner,
): Cause {
  const { proxy } = examiner.inspection;
  const packets = group.flatMap(({ problem }) => (problem.kind === 'blocked' ? problem.leg.packet : []));
  const { source, destination, hook, inLink, outLink } = leg.packet;
  const links = [inLink && `in ${inLink.name}`, outLink && `out ${outLink.name}`].filter(Boolean).join(', ');
  const isPolicy = rule.position === undefined;
  const isForwardPolicy =
    isPolicy && rule.backend !== 'nftables' && rule.chain === 'FORWARD' && rule.table === 'filter';
  const lasting = !isForwardPolicy
    ? "Then add the same to the firewall's own configuration, or its next reload undoes it."
    : proxy?.program === 'fairlead'
      ? 'Fairlead keeps such a rule itself unless --forwarding-exception is off.'
      : 'kube-proxy has no setting for this. If Docker set the policy, "ip-forward-no-drop": true in its daemon.json stops that.';
  return {
    code: 'firewall-drop',
    summary: blockSummary(rule, verdict),
    stopped: packets.map(({ protocol, connection: { original, translated } }) => ({
      client: original.source.address,
      source: translated.source.address,
      endpoint: translated.destination.address,
      port: translated.destination.port,
      protocol,
      by: stopperOf(rule),
    })),
    evidence: [
      ...evidence,
      `it meets the ${leg.packet.leg} in ${hook}, as ${source.address} -> ${formatPeer(destination)} (${links})`,
    ],
    breaks: verdict === 'dropped' ? 'Connections time out.' : 'Connections are refused.',
    fix: {
      summary: `Unless that is intended, admit these connections in that very chain: an accept elsewhere cannot overrule it. ${lasting}`,
      commands: admitCommands(rule, packets),
    },
  };
}

const FIREWALLS = { firewalld: /^firewalld /, ufw: / ufw6?-/, Docker: /^docker-| DOCKER/ };

const firewallOf = ({ table, chain }: RuleRef): string | undefined =>
  Object.entries(FIREWALLS).find(([, names]) => names.test(`${table} ${chain}`))?.[0];

export function stopperOf(rule: RuleRef): StoppedConnection['by'] {
  // Calico's dispatch chains drop for a link that it does not know, which no policy asks for.
  if (firewallOf(rule) || /cali-.*-dispatch/.test(rule.chain)) return 'other';
  return isPolicyEngine(rule) ? 'engine' : undefined;
}

export function blockSummary(rule: RuleRef, verdict: 'dropped' | 'rejected'): string {
  const { chain, position, handle } = rule;
  const owner = firewallOf(rule);
  const subject = `${(position ?? handle) === undefined ? 'The policy of' : 'A rule in'} ${owner ? `${owner}'s ` : ''}chain ${chain}`;
  return `${subject} ${verdict === 'dropped' ? 'drops' : 'rejects'} Service traffic`;
}

function taken(
  { rule, to }: Extract<Problem, { kind: 'taken' }>,
  evidence: string[],
  group: Group,
  examiner: Examiner,
): Cause {
  const { address } = group[0].match.frontend;
  const isBound = examiner.isStockIpvs && group[0].match.frontend.kind !== 'nodePort';
  const cause = `kube-proxy's IPVS mode makes ${address} a local address, so rules for the node's own ports, such as a hostPort's, match it`;
  return {
    code: 'foreign-translation',
    summary: "Another program's rule translates Service traffic before the proxy can",
    evidence: isBound ? [...evidence, cause] : evidence,
    breaks: `Connections go to ${formatPeer(to)} and not to the endpoints of the Service.`,
    fix: {
      summary: `Take these frontends past the rule.${isBound ? ' It stays cured only in another mode.' : ''}`,
      commands: spareCommands(rule, group, examiner),
      proxyFlags: isBound ? ['--proxy-mode=nftables'] : undefined,
    },
  };
}

async function outOfDate(group: Group, examiner: Examiner, texts: RuleTexts): Promise<Cause> {
  const { proxy } = examiner.inspection;
  const examples = new Map(group.map((symptom) => [symptom.match.service.key, symptom]));
  const evidence: string[] = [];
  for (const { problem, match } of [...examples.values()].slice(0, MOST_EXAMPLES)) {
    if (problem.kind !== 'out-of-date') continue;
    evidence.push(`${match.service.key} at ${formatPeer(match.frontend)}: ${problem.what}`);
    if (problem.rule) evidence.push(await texts.describe(problem.rule));
    const behind = whyBehind(await asApplied(examiner.inspection, match.service.key), match.service.key);
    if (behind) evidence.push(`the proxy has not applied the latest state of ${match.service.key}: ${behind}`);
  }
  evidence.push(...lastErrors(proxy?.status));
  if (!proxy) evidence.push('no Service proxy runs on this node');
  if (proxy?.isStopped) evidence.push(`${proxy.program} (pid ${proxy.pid}) is stopped by a signal`);
  const isSlow = (proxy?.minSyncPeriodMs ?? 0) > USUAL_MIN_SYNC_MS;
  if (isSlow)
    evidence.push(`minSyncPeriod makes ${proxy?.program} wait ${(proxy?.minSyncPeriodMs ?? 0) / 1000} s between syncs`);
  return {
    code: 'rules-out-of-date',
    summary: "The kernel's rules do not match the API",
    evidence,
    breaks: 'Connections go to endpoints that are gone, miss new ones, or are not served at all.',
    fix: refreshFix(examiner, isSlow),
  };
}

function refreshFix({ inspection: { proxy, settings, nodeName } }: Examiner, isSlow: boolean): Fix {
  if (!proxy) return { summary: 'Start the proxy on this node.', commands: [listProxyPods(nodeName)] };
  if (proxy.isStopped)
    return { summary: 'Let the proxy go on.', commands: [commandLine('kill', '-CONT', proxy.pid ?? '')] };
  const flag = `--${settings.plan.mode === 'ipvs' ? 'ipvs' : 'iptables'}-min-sync-period=1s`;
  if (isSlow) return { summary: 'Shorten minSyncPeriod.', commands: [], proxyFlags: [flag] };
  return {
    summary:
      "Read the proxy's log for failed syncs or a lost API server. When its supervisor restarts it, it writes every rule anew.",
    commands: [proxy.pid === undefined ? listProxyPods(nodeName) : commandLine('kill', proxy.pid)],
  };
}

export const listProxyPods = (nodeName: string): string =>
  commandLine('kubectl', '-n', 'kube-system', 'get', 'pods', '--field-selector', `spec.nodeName=${nodeName}`);
