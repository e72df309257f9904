// Finds out whether traffic arrives, and has each failure explained: by the rules where they agree, or else by its trail.

import { formatPeer, type Protocol, samePeer } from '../../base/address.js';
import { cached, groupBy } from '../../base/maps.js';
import type { FrontendKind } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';
import type { PlayedClient } from '../clients.js';
import type { Examiner, Symptom } from '../examine.js';
import { brokenTraffic, type Cause, counted, type Finding } from '../findings/finding.js';
import { chooseProbes, type Probe, type ProbeChoice } from '../probe/choose.js';
import { type Home, homeOf } from '../probe/pod-causes.js';
import { isAnswered, type ProbeOutcome, type Prober } from '../probe/prober.js';
import { type FailedProbe, Trail } from '../probe/trail.js';
import { placeOf, RuleTexts } from '../read/rule-text.js';
import { endpointsOf } from '../target.js';
import { describeCourse, type TracedPacket } from '../trace/hops.js';
import { WALK_LIMITS } from '../walk/choices.js';
import type { PathSurvey } from './paths.js';

export interface ProbeReport {
  readonly service: string;
  readonly aim: Probe['aim'];
  readonly frontend?: FrontendKind;
  readonly from: PlayedClient;
  readonly destination: string;
  readonly protocol: Protocol;
  /** Where this node sent it, if anywhere. */
  readonly endpoint?: Home;
  readonly result: string;
  readonly isInjected: boolean;
  readonly passed: boolean;
  /** These two only for one that failed. */
  readonly request?: TracedPacket;
  readonly reply?: TracedPacket;
}

export interface Probing {
  readonly probes: readonly ProbeReport[];
  readonly endpoints: { readonly tried: number; readonly of: number };
  /** The survey's, with each doubt that a probe has settled taken out or made certain. */
  readonly symptoms: readonly Symptom[];
  readonly findings: readonly Finding[];
  readonly unchecked: readonly string[];
}

type Sent = Probe & ProbeOutcome;

/** Beyond these, failures are counted and not followed. */
const MOST_TRAILS = 16;
/** These leave a packet on its way, so a trace cannot refute them. */
const MISDIRECTIONS = ['taken', 'skipped', 'out-of-date', 'bypass', 'switched', 'hairpin-off'];

const sentTo = ({ exchange }: ProbeOutcome) => exchange?.request.last.destination;
const hasGone = ({ exchange }: ProbeOutcome): boolean =>
  /^(postrouting|input)-last$/.test(exchange?.request.events.at(-1)?.chain ?? '');

function hasPassed(sent: Sent): boolean {
  const { aim, match, destination, result, exchange } = sent;
  const reached = sentTo(sent);
  if (aim === 'frontend' && reached && !endpointsOf(match.port).some((each) => samePeer(each, reached))) return false;
  if (isAnswered(sent)) return true;
  // Few ports of a range are in use at any time, and a UDP server need not answer.
  const mayRefuse = aim === 'pod' || (isRange(match.frontend) && aim !== 'health-port');
  if (result === 'refused')
    return mayRefuse && (destination.protocol === 'TCP' ? exchange?.reply?.first.isReset === true : hasGone(sent));
  return destination.protocol === 'UDP' && result === 'no answer' && hasGone(sent) && !exchange?.reply;
}

export async function probeServices(
  examiner: Examiner,
  prober: Prober,
  survey: PathSurvey,
  choice: ProbeChoice,
  waitMs: number,
): Promise<Probing> {
  const { probes, endpoints } = await chooseProbes(examiner, survey.followed, choice);
  const outcomes = probes.length > 0 ? await prober.send(probes, waitMs) : [];
  const sent = probes.flatMap((probe, index): Sent | [] => (outcomes[index] ? { ...probe, ...outcomes[index] } : []));
  if (prober.loss)
    return {
      probes: [],
      endpoints,
      symptoms: survey.symptoms,
      findings: [],
      unchecked: [`the probes could not be followed: ${prober.loss}`],
    };
  const passed = new Set(sent.filter(hasPassed));
  // A firewall may admit through the Service what it stops on the direct way.
  const isServed = ({ client, destination }: Sent): boolean =>
    [...passed].some(
      (each) =>
        each.aim === 'frontend' &&
        each.client.kind === client.kind &&
        each.destination.protocol === destination.protocol &&
        samePeer(sentTo(each) ?? each.destination, destination),
    );
  for (const each of sent)
    if (each.aim === 'endpoint' && ['pod', 'node'].includes(each.client.kind) && !passed.has(each) && isServed(each))
      passed.add(each);

  const [texts, { kernel }] = [new RuleTexts(), examiner.inspection];
  const homes = new Map<string, Home>();
  const reports: ProbeReport[] = [];
  const failures: FailedProbe[] = [];
  for (const each of sent) {
    const { aim, match, client, destination, result, isInjected, exchange } = each;
    const courses = passed.has(each) ? [] : [exchange?.request, exchange?.reply];
    const [request, reply] = await Promise.all(
      courses.map((course) => course && describeCourse(course, kernel, texts)),
    );
    if (!passed.has(each)) failures.push({ ...each, fate: (reply ?? request)?.fate });
    const { address } = sentTo(each) ?? destination;
    const isTranslated = aim !== 'frontend' || address !== destination.address;
    reports.push({
      ...{
        service: match.service.key,
        aim,
        frontend: aim === 'frontend' ? match.frontend.kind : undefined,
        from: client,
      },
      ...{ destination: formatPeer(destination), protocol: destination.protocol },
      endpoint: isTranslated ? cached(homes, address, () => homeOf(examiner, address)) : undefined,
      ...{ result, isInjected, passed: passed.has(each), request, reply },
    });
  }

  const isRefuted = (symptom: Symptom): boolean => {
    const tries = sent.filter((each) => isOf(symptom, each));
    return (
      symptom.doubt !== undefined && tries.length > 0 && tries.every((each) => passed.has(each) && isAnswered(each))
    );
  };
  const { confirmed, findings, unfollowed } = await explainAll(
    examiner,
    new Trail(examiner, prober, waitMs / 5),
    survey,
    failures,
  );
  const unsent = [...new Set(probes.filter((_, index) => !outcomes[index]).map(({ client }) => client.label))];
  return {
    probes: reports,
    endpoints,
    symptoms: [...confirmed, ...survey.symptoms.filter((symptom) => !isRefuted(symptom))],
    findings,
    unchecked: [
      unsent.length > 0 &&
        `no probe could be sent as ${unsent.join(' or ')}: ${prober.whyNoInjection ?? 'no link leads there'}`,
      unfollowed > 0 && `${counted(unfollowed, 'more probe')} failed, perhaps for other causes`,
    ].filter((each) => typeof each === 'string'),
  };
}

const isOf = ({ match, client }: Symptom, probe: Probe): boolean =>
  probe.aim === 'frontend' && probe.match === match && probe.client === client;

/** Whether what the rules say is what happened to the packet. */
function fits({ problem, doubt }: Symptom, { fate }: FailedProbe): boolean {
  if (MISDIRECTIONS.includes(problem.kind)) return !doubt || problem.kind === 'taken' || fate?.kind === 'left';
  if (fate?.kind === 'left' || fate?.kind === 'arrived') return false;
  if (fate?.kind === 'dropped' || fate?.kind === 'rejected')
    return 'rule' in problem && problem.rule !== undefined && placeOf(problem.rule) === fate.place;
  // The kernel would have reported a rule of nftables.
  if (problem.kind !== 'blocked') return !doubt;
  const { hook } = problem.leg.packet;
  return hook === 'ingress'
    ? !fate || !doubt
    : problem.rule.backend === 'iptables-legacy' && (fate?.kind === 'vanished' ? hook === fate.hook : !doubt);
}

async function explainAll(examiner: Examiner, trail: Trail, survey: PathSurvey, failures: readonly FailedProbe[]) {
  const confirmed: Symptom[] = [];
  const trails = new Map<string, Promise<Cause>>();
  const downLinks = new Map<string, Promise<Cause | undefined>>();
  const followed: { failure: FailedProbe; cause: Promise<Cause> }[] = [];
  let unfollowed = 0;
  for (const failure of failures) {
    const { aim, match, client, destination, fate, result } = failure;
    const reached = sentTo(failure) ?? destination;
    const down = await cached(downLinks, reached.address, () => trail.linkDownAt(reached.address));
    const own = down
      ? []
      : aim === 'frontend'
        ? survey.symptoms.filter((each) => isOf(each, failure))
        : await examiner.examineDirect(match, client, destination, WALK_LIMITS);
    const fitting = own.filter((symptom) => fits(symptom, failure));
    const certain = fitting.filter(({ doubt }) => !doubt);
    if (aim !== 'pod')
      confirmed.push(...(certain.length > 0 ? certain : fitting).map((each) => ({ ...each, doubt: undefined })));
    if (fitting.length > 0 && aim !== 'pod') continue;
    const key = JSON.stringify([client.address, reached, destination.protocol, fate, result]);
    if (!down && !trails.has(key) && trails.size >= MOST_TRAILS) unfollowed++;
    else
      followed.push({
        failure,
        cause: down ? Promise.resolve(down) : cached(trails, key, () => trail.follow(failure)),
      });
  }
  const explained = await Promise.all(followed.map(async ({ failure, cause }) => ({ failure, cause: await cause })));
  const groups = groupBy(explained, ({ cause }) => `${cause.code} ${cause.summary}`);
  const findings = [...groups.values()].map((group): Finding => {
    const [{ cause }] = group;
    // A handshake on a port that the Service does not have may be turned away on purpose.
    const isDoubtful = group.every(({ failure }) => failure.aim === 'pod') && cause.stopped !== undefined;
    return {
      ...cause,
      severity: isDoubtful ? 'unknown' : 'fault',
      stopped: cause.stopped && group.flatMap((each) => each.cause.stopped ?? []),
      traffic: brokenTraffic(group.map(({ failure }) => failure)),
    };
  });
  return { confirmed, findings, unfollowed };
}
