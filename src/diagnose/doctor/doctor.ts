// Runs every check of one node, or of one Service on it.
import { setTimeout as sleep } from 'node:timers/promises';
import { formatPeer, type Protocol } from '../../base/address.js';
import { FairleadError } from '../../base/errors.js';
import type { Match } from '../../model/decide.js';
import { whySkipped } from '../../model/intent.js';
import { SKIP_REASONS } from '../../model/reasons.js';
import { Clients, destinationOf } from '../clients.js';
import { Examiner } from '../examine.js';
import { findingsFrom } from '../findings/causes.js';
import { type Finding, isPolicyEngine, worstFirst } from '../findings/finding.js';
import {
  type Heading,
  headingOf,
  type InspectionRequest,
  inspect,
  type NodeInspection,
  NotFoundError,
  onThisNode,
} from '../inspection.js';
import { type ClientText, clientFrom, resolveOrigin } from '../origin.js';
import { Prober } from '../probe/prober.js';
import { type AskedAbout, decisionAt, findService, matchesFor, matchesOf } from '../target.js';
import { checkAnnouncements, checkNodePortAt, noteClosedAddresses } from './address-checks.js';
import { checkBalancer } from './balancer-checks.js';
import { checkConntrack, readConntrackCounters } from './conntrack.js';
import { checkMtu } from './mtu.js';
import { applyPolicies } from './network-policies.js';
import { checkArp, checkForwarding, checkNodeName, checkUdpFlows } from './node-checks.js';
import { checkNotices, checkObjects, checkSourceRanges } from './objects.js';
import { type PathSurvey, surveyPaths } from './paths.js';
import { type ProbeReport, type Probing, probeServices } from './probing.js';
import { checkApi, checkProxy, checkProxyStatus } from './proxy-checks.js';

/** A little more than kube-proxy's default pause between syncs. */
const CATCH_UP_MS = 1500;
const MAY_BE_IN_FLIGHT: readonly Finding['code'][] = [
  'rules-out-of-date',
  'stale-udp-flow',
  'address-pending',
  'address-silent',
];

interface DoctorQuestion {
  readonly target?: AskedAbout;
  readonly from?: ClientText;
  readonly via?: string;
  /** None turns all probes off. */
  readonly protocols: readonly Protocol[];
  readonly waitMs: number;
  readonly peers: readonly string[];
  readonly signal: AbortSignal;
}

export interface DoctorReport extends Heading {
  readonly checked: {
    readonly frontends: number;
    readonly ofFrontends: number;
    readonly paths: number;
    readonly endpoints: number;
    readonly ofEndpoints: number;
  };
  readonly probes: readonly ProbeReport[];
  readonly hasPolicyEngine: boolean;
  /** What was left out on request or by default, and what should have been checked and could not be. */
  readonly untried: readonly string[];
  readonly unchecked: readonly string[];
  /** The worst first. */
  readonly findings: readonly Finding[];
}

/** What the objects and the rules say, before any packet is sent. */
interface Reading {
  readonly examiner: Examiner;
  readonly matches: readonly Match[];
  readonly survey: PathSurvey;
  /** All but those that the survey's symptoms lead to. */
  readonly findings: readonly Finding[];
  readonly notes: readonly string[];
  readonly unchecked: readonly string[];
}

export function exitStatusOf({
  findings,
  unchecked,
}: {
  findings: readonly Pick<Finding, 'severity'>[];
  unchecked: readonly string[];
}): number {
  if (findings.some(({ severity }) => severity === 'fault')) return 1;
  return unchecked.length > 0 || findings.some(({ severity }) => severity === 'unknown') ? 2 : 0;
}

export async function runDoctor(
  request: Omit<InspectionRequest, 'kernel'>,
  question: DoctorQuestion,
): Promise<DoctorReport> {
  const countersBefore = readConntrackCounters();
  // The API and the kernel cannot be read at one instant, so a difference counts only if it lasts.
  let earlier: Finding[] | undefined;
  for (;;) {
    const report = await inspect({ ...request, kernel: 'required', worksWithoutApi: true }, async (inspection) => {
      const reading = await readNode(onThisNode(inspection), question);
      const { proxy, apiFailure } = inspection;
      if (earlier || !proxy || proxy.isStopped || proxy.isSilent || apiFailure)
        return finish(reading, question, earlier);
      const lagging = reading.survey.symptoms.filter(({ problem }) => problem.kind === 'out-of-date');
      const seen = [...reading.findings, ...(await findingsFrom(lagging, reading.examiner))];
      if (!seen.some(({ code }) => MAY_BE_IN_FLIGHT.includes(code))) return finish(reading, question);
      earlier = seen;
      return undefined;
    });
    if (question.signal.aborted) throw new FairleadError('INTERRUPTED', 'interrupted');
    if (report)
      return {
        ...report,
        findings: worstFirst([...report.findings, ...checkConntrack(countersBefore, readConntrackCounters())]),
      };
    await sleep(CATCH_UP_MS);
  }
}

function hasLasted({ code, summary, traffic }: Finding, earlier: readonly Finding[] | undefined): boolean {
  if (!earlier || !MAY_BE_IN_FLIGHT.includes(code)) return true;
  const before = earlier.find(
    (finding) => finding.code === code && (traffic.length > 0 || finding.summary === summary),
  );
  const destinations = new Set(before?.traffic.map(({ destination }) => destination));
  return (
    before !== undefined && (traffic.length === 0 || traffic.some(({ destination }) => destinations.has(destination)))
  );
}

async function readNode(inspection: NodeInspection, question: DoctorQuestion): Promise<Reading> {
  const { target: asked, from, via, protocols } = question;
  const isBlind = inspection.apiFailure !== undefined && inspection.cluster.services.length === 0;
  const named = asked && 'key' in asked && !isBlind ? findService(inspection, asked) : undefined;
  const matches = asked ? matchesFor(inspection, asked) : matchesOf(inspection);
  const closed = asked && 'address' in asked && matches.length === 0 ? checkNodePortAt(inspection, asked) : [];
  if (asked && 'address' in asked && matches.length + closed.length === 0 && !isBlind)
    throw new NotFoundError(
      `no Service has ${formatPeer(asked)} on this node; "fairlead explain ${formatPeer(asked)}" says what becomes of it`,
    );
  const key = asked && ('key' in asked ? asked.key : (matches[0]?.service.key ?? ''));
  const skipped = named && whySkipped(named);
  const clients = new Clients(inspection);
  const examiner = await Examiner.open(inspection, clients);
  const origin = from && (await resolveOrigin(inspection, from, named?.namespace ?? 'default', via));
  const isFromOtherNode =
    origin?.kind === 'addresses' && !via && origin.addresses.some((address) => clients.isOtherNodesPod(address));
  const survey = await surveyPaths(
    examiner,
    isFromOtherNode ? matches.filter(({ frontend }) => frontend.kind === 'nodePort') : matches,
    origin && ((match: Match) => clientFrom(clients, origin, destinationOf(match), match)),
  );
  // What a Service does to other clients is off the path of the one that was named.
  const turnedAway = survey.followed.filter(
    ({ match, client }) => decisionAt(inspection, client, match).action !== 'forward',
  );
  const findings = [
    ...checkApi(inspection),
    ...checkNodeName(inspection),
    ...checkProxyStatus(inspection, key),
    ...closed,
    ...(isBlind ? checkForwarding(inspection) : []),
    ...(await checkMtu(examiner, survey.followed)),
    ...checkArp(examiner, matches),
    ...(await checkUdpFlows(inspection, matches, key === undefined)),
    ...(await checkObjects(inspection, origin ? turnedAway.map(({ match }) => match) : matches, {
      isNamed: key !== undefined,
      isClientNamed: origin !== undefined,
    })),
    ...(origin && key !== undefined ? checkSourceRanges(inspection, turnedAway) : []),
    ...(named && !origin ? noteClosedAddresses(inspection, matches) : []),
    ...checkNotices(inspection, key),
    ...(await checkBalancer(inspection, protocols.includes('TCP'), key)),
    ...checkProxy(inspection),
  ];
  const unchecked = [
    skipped && `the proxy does not serve ${key}: ${SKIP_REASONS[skipped]}`,
    isFromOtherNode &&
      'the client is a pod on another node, so only its connections to NodePorts come here: run doctor on that node too',
    origin &&
      !isFromOtherNode &&
      matches.length > 0 &&
      survey.followed.length === 0 &&
      'no connection was followed: the client has no way to this node, or no address of the right family',
    asked && !origin && matches.length > 0 && survey.followed.length === 0 && 'no connection could be followed',
  ].filter((each) => typeof each === 'string');
  return {
    examiner,
    matches,
    survey,
    findings,
    notes: unchecked,
    unchecked: survey.followed.length === 0 ? unchecked : [],
  };
}

async function finish(reading: Reading, question: DoctorQuestion, earlier?: readonly Finding[]): Promise<DoctorReport> {
  const { examiner, matches, survey } = reading;
  const { inspection } = examiner;
  const { protocols } = question;
  const probing = await probe(reading, question);
  const setAside = Object.values(inspection.proxy?.status?.families ?? {}).flatMap((family) => family.setAside);
  const symptoms = probing.symptoms.filter(
    ({ problem, match }) => problem.kind !== 'out-of-date' || !setAside.some(({ key }) => key === match.service.key),
  );
  const hasFailedProbe = probing.probes.some(({ passed }) => !passed);
  const fromRules = (await findingsFrom(symptoms, examiner)).filter(
    (finding) => hasFailedProbe || hasLasted(finding, earlier),
  );
  const everyNodeClaims = reading.findings.some(({ code }) => code === 'arp-for-service-address');
  const findings = [
    ...reading.findings.filter((finding) => hasLasted(finding, earlier)),
    ...fromRules,
    ...probing.findings.filter(({ code }) => code !== 'address-conflict' || !everyNodeClaims),
  ];
  const { iptables, baseChains } = await examiner.foreignRules();
  const hasEngine =
    [...iptables.map(({ place }) => place), ...baseChains.map(({ policy }) => policy)].some(isPolicyEngine) ||
    inspection.network.linkNamed('cilium_host') !== undefined;
  const others = [...new Set(matches.map(({ port }) => port.protocol))].filter((each) => !protocols.includes(each));
  return {
    ...headingOf(inspection, reading.unchecked.length > 0 ? [] : reading.notes),
    checked: {
      frontends: survey.frontends,
      ofFrontends: matches.length,
      paths: survey.followed.length,
      endpoints: probing.endpoints.tried,
      ofEndpoints: probing.endpoints.of,
    },
    probes: probing.probes,
    hasPolicyEngine: hasEngine,
    untried: others.map(
      (each) => `real ${each} packets, which --probes=${[...new Set([...protocols, each])].join().toLowerCase()} sends`,
    ),
    unchecked: [...reading.unchecked, ...probing.unchecked],
    findings: await applyPolicies(findings, inspection.cluster, inspection.nodeName, hasEngine),
  };
}

async function probe(
  { examiner, matches, survey }: Reading,
  { protocols, target, from, peers, waitMs, signal }: DoctorQuestion,
): Promise<Probing> {
  if (protocols.length === 0)
    return { probes: [], endpoints: { tried: 0, of: 0 }, symptoms: survey.symptoms, findings: [], unchecked: [] };
  const prober = new Prober(examiner.inspection.network, signal);
  try {
    const choice = { protocols, peers, isThorough: target !== undefined, isClientFixed: from !== undefined };
    const probing = await probeServices(examiner, prober, survey, choice, waitMs);
    const announcements = from ? [] : await checkAnnouncements(examiner, prober, matches, waitMs / 4);
    return { ...probing, findings: [...probing.findings, ...announcements] };
  } finally {
    await prober.close();
  }
}
