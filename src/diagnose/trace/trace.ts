// Follows real packets to a Service with the kernel's own rule tracing.

import { setTimeout as sleep } from 'node:timers/promises';
import { FAMILIES, familyOf, formatPeer, PROTOCOLS, type Protocol, samePeer } from '../../base/address.js';
import { FairleadError } from '../../base/errors.js';
import { ConfigError } from '../../config/errors.js';
import type { Destination, Match } from '../../model/decide.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import { asApplied } from '../applied.js';
import { Clients, destinationOf, type PlayedClient } from '../clients.js';
import { Examiner } from '../examine.js';
import { findingsFrom } from '../findings/causes.js';
import type { Finding } from '../findings/finding.js';
import { type Heading, headingOf, type NodeInspection, NotFoundError } from '../inspection.js';
import { type ClientText, clientFrom, resolveOrigin } from '../origin.js';
import { Prober } from '../probe/prober.js';
import { RuleTexts } from '../read/rule-text.js';
import { type AskedAbout, findService, matchesFor } from '../target.js';
import { WALK_LIMITS } from '../walk/choices.js';
import type { Collector, TracedExchange } from './events.js';
import { describeCourse, type TracedPacket } from './hops.js';
import { liveRules, Tracer } from './table.js';

const LOOK_EVERY_MS = 20;
/** How long the last wanted connection may wait for its answer. */
const ANSWER_MS = 1000;

interface TraceQuestion {
  readonly target: AskedAbout;
  readonly from?: ClientText;
  readonly protocol?: Protocol;
  /** Watch other programs' connections, and send nothing. */
  readonly isLive: boolean;
  readonly connections: number;
  readonly durationMs: number;
  readonly signal: AbortSignal;
  onListening(destinations: readonly Destination[]): void;
}

interface TracedConnection {
  readonly protocol: Protocol;
  readonly request: TracedPacket;
  readonly reply?: TracedPacket;
  /** For a packet that ended where the kernel does not trace: what the rules and settings say of such a packet. */
  readonly findings: readonly Finding[];
}

interface Heard {
  readonly exchanges: readonly TracedExchange[];
  /** Why the kernel's reports are incomplete, if they are. */
  readonly loss?: string;
}

export interface TraceReport extends Heading {
  readonly subject: string;
  readonly probe?: { readonly from: PlayedClient; readonly destination: Destination; readonly result: string };
  readonly connections: readonly TracedConnection[];
}

export async function trace(start: NodeInspection, question: TraceQuestion): Promise<TraceReport> {
  const { target, protocol, isLive } = question;
  const inspection = await asApplied(start, 'key' in target ? target.key : undefined);
  const service = 'key' in target ? findService(inspection, target) : undefined;
  const subject = 'key' in target ? target.key : formatPeer(target);
  const origin = question.from && (await resolveOrigin(inspection, question.from, service?.namespace ?? 'default'));
  const sources = origin?.kind === 'addresses' ? origin.addresses : [];
  const matches = matchesFor(inspection, target, protocol);
  const offered =
    'address' in target && matches.length === 0
      ? [{ ...target, protocol: protocol ?? 'TCP' }]
      : matches.map(destinationOf);
  const destinations = offered.filter(
    ({ address }) => sources.length === 0 || sources.some((source) => familyOf(source) === familyOf(address)),
  );
  if (destinations.length === 0)
    throw new NotFoundError(`${subject} has no such frontend on this node; "fairlead explain ${subject}" says why`);
  if (isLive && origin && sources.length === 0)
    throw new ConfigError('with --live, --from takes an address or the name of a pod');

  const clients = new Clients(inspection);
  const notes: string[] = [];
  let probe: TraceReport['probe'];
  let heard: Heard;
  if (isLive) {
    heard = await listen(destinations, sources, question);
  } else {
    const destination = destinations.find((each) => each.protocol === 'TCP') ?? (destinations[0] as Destination);
    const match = matches.find(({ frontend }) => samePeer(frontend, destination));
    const from = await clientFrom(clients, origin ?? { kind: 'node' }, destination, match);
    if (!from || (clients.isOtherNodesPod(from.address) && match?.frontend.kind !== 'nodePort'))
      throw new NotFoundError("the client's own node translates this connection: run trace there");
    const prober = new Prober(inspection.network, question.signal);
    const [outcome] = await prober
      .send([{ client: from, destination }], question.durationMs)
      .finally(() => prober.close());
    if (!outcome) {
      const why = prober.whyNoInjection ?? 'no link of this node leads to it';
      throw new FairleadError(
        'UNSUPPORTED',
        `cannot send as ${from.label}: ${why}. Use --live, and connect from there yourself`,
      );
    }
    if (outcome.isInjected)
      notes.push(`the packet was made to arrive on ${from.link}, and its answer was kept from leaving`);
    probe = { from, destination, result: outcome.result };
    heard = { exchanges: outcome.exchange ? [outcome.exchange] : [], loss: prober.loss };
  }
  const { exchanges, loss } = heard;
  if (loss) notes.push(`some hops may be missing: ${loss}`);

  const examiner = await Examiner.open(inspection, clients);
  const texts = new RuleTexts();
  const connections: TracedConnection[] = [];
  for (const exchange of exchanges) connections.push(await describeExchange(exchange, matches, examiner, texts));
  return { ...headingOf(inspection, [...notes, ...(await blindSpots(inspection))]), subject, probe, connections };
}

/** A UDP server need not answer, so silence alone is no failure. A refusal comes as ICMP, which is not traced. */
export function hasFailed({ probe, connections }: TraceReport): boolean {
  if (
    probe &&
    (connections.length === 0 || !['connected', 'answered', 'no answer', 'interrupted'].includes(probe.result))
  )
    return true;
  return connections.some(({ protocol, request, reply }) => {
    const gotThrough = ['left', 'arrived'].includes((reply ?? request).fate.kind);
    return !gotThrough || (protocol === 'TCP' && (!reply || reply.isReset));
  });
}

async function listen(
  destinations: readonly Destination[],
  sources: readonly string[],
  question: TraceQuestion,
): Promise<Heard> {
  const families = new Set(destinations.map(({ address }) => familyOf(address)));
  const tracer = await Tracer.start(families, liveRules(destinations, sources), question.connections);
  try {
    question.onListening(destinations);
    await watch(tracer.collector, question);
    tracer.catchUp();
    return { exchanges: tracer.collector.exchanges, loss: tracer.loss };
  } finally {
    await tracer.close();
  }
}

async function watch({ exchanges }: Collector, { connections, durationMs, signal }: TraceQuestion): Promise<void> {
  let deadline = performance.now() + durationMs;
  while (performance.now() < deadline && !signal.aborted) {
    const hasEnough = exchanges.length >= connections;
    const isOver = hasEnough && exchanges.every(({ request, reply }) => reply || request.events.at(-1)?.drops);
    if (hasEnough) deadline = Math.min(deadline, performance.now() + (isOver ? 0 : ANSWER_MS));
    await sleep(LOOK_EVERY_MS);
  }
}

async function describeExchange(
  exchange: TracedExchange,
  matches: readonly Match[],
  examiner: Examiner,
  texts: RuleTexts,
): Promise<TracedConnection> {
  const { kernel } = examiner.inspection;
  const { first } = exchange.request;
  const protocol = PROTOCOLS.find((name) => PROTOCOL_NUMBERS[name] === first.protocol) ?? 'TCP';
  const request = await describeCourse(exchange.request, kernel, texts);
  const reply = exchange.reply && (await describeCourse(exchange.reply, kernel, texts));
  const isUnexplained = (reply ?? request).fate.kind === 'vanished' || (!reply && request.fate.kind === 'left');
  const match = matches.find(
    ({ frontend, port }) => port.protocol === protocol && samePeer(frontend, first.destination),
  );
  if (!isUnexplained || !match) return { protocol, request, reply, findings: [] };
  const client = {
    ...(await examiner.clients.at(first.source.address, match.frontend.address)),
    link: kernel.network.linkAt(first.inLinkIndex)?.name,
  };
  const examination = await examiner.examine(match, client, WALK_LIMITS);
  return { protocol, request, reply, findings: await findingsFrom(examination?.symptoms ?? [], examiner) };
}

async function blindSpots({ kernel, settings }: NodeInspection): Promise<string[]> {
  const firewalls = await Promise.all(FAMILIES.map((family) => kernel.firewall(family)));
  const hasLegacy = firewalls.some(({ chains }) => chains.some(({ policy }) => policy.backend === 'iptables-legacy'));
  return [
    ...(hasLegacy ? ['the kernel does not report the rules of iptables-legacy, so only their effects appear'] : []),
    ...(settings.plan.mode === 'ipvs'
      ? ['IPVS has no rules to report: its choice appears as a change of destination']
      : []),
    'the trace ends where the packet leaves this node, and shows nothing of XDP, tc or the inside of a pod',
  ];
}
