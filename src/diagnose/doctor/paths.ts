// Chooses the connections worth following, and follows them.

import { readAddress } from '../../base/address.js';
import type { Match } from '../../model/decide.js';
import { isLoopback } from '../../model/node-rules.js';
import type { PlayedClient } from '../clients.js';
import type { Examiner, Symptom } from '../examine.js';
import { readReversePathDrops } from '../read/network.js';
import { endpointsOf } from '../target.js';
import { WALK_LIMITS } from '../walk/choices.js';
import type { Journey } from '../walk/journey.js';

/** A node with more frontends than this has each kind of path followed, and not each frontend. */
const ENOUGH_FRONTENDS = 150;
/** Beside one of each kind, the sample takes up to this many for each of its other reasons. */
const PER_REASON = 30;
const NFTA_CMP_DATA = 3;

export interface Followed {
  readonly match: Match;
  readonly client: PlayedClient;
  readonly journeys: readonly Journey[];
}

export interface PathSurvey {
  readonly followed: readonly Followed[];
  readonly symptoms: readonly Symptom[];
  readonly frontends: number;
}

type ClientChoice = (match: Match) => Promise<PlayedClient | undefined>;

export async function surveyPaths(
  examiner: Examiner,
  matches: readonly Match[],
  onlyFrom?: ClientChoice,
): Promise<PathSurvey> {
  const followed: Followed[] = [];
  const symptoms: Symptom[] = [];
  const hasDroppedStrangers = readReversePathDrops() > 0;
  const sample = await chooseSample(examiner, matches);
  for (const match of sample) {
    const clients = onlyFrom ? [await onlyFrom(match)] : await usualClients(examiner, match, hasDroppedStrangers);
    for (const client of clients) {
      // Any other client that dials a loopback address reaches its own host.
      if (isLoopback(match.frontend.address) && client?.kind !== 'node') continue;
      const examination = client && (await examiner.examine(match, client, WALK_LIMITS));
      if (!examination) continue;
      followed.push({ match, client, journeys: examination.journeys });
      symptoms.push(...examination.symptoms);
    }
  }
  return { followed, symptoms, frontends: sample.length };
}

async function usualClients(
  { clients }: Examiner,
  match: Match,
  hasDroppedStrangers: boolean,
): Promise<(PlayedClient | undefined)[]> {
  const { kind, address } = match.frontend;
  const node = await clients.node(address);
  if (isLoopback(address)) return [node];
  const insiders = [await clients.pod(match.service.family, match.port), await clients.itself(match), node];
  if (kind === 'clusterIP') return insiders;
  const outside = await clients.outside(match.frontend);
  const all = [...insiders, outside];
  // Whether far clients use a link without the default route cannot be read from routes, but the drop counter hints at it.
  const facing = clients.facing(address);
  if (outside && facing && facing !== outside.link && hasDroppedStrangers) all.push({ ...outside, link: facing });
  // Other nodes translate their own packets to every other kind of frontend.
  if (kind === 'nodePort') all.push(await clients.otherNode(match), await clients.otherPod(match));
  return all;
}

/** One frontend of each kind, those that foreign rules single out, the latest to change, and then an even spread. */
async function chooseSample(examiner: Examiner, all: readonly Match[]): Promise<Match[]> {
  // Another program, such as a DNS cache, answers for a ClusterIP that the host holds.
  const matches = all.filter(
    ({ service, frontend }) => !(service.clusterIPHeldByHost && frontend.kind === 'clusterIP'),
  );
  if (matches.length <= ENOUGH_FRONTENDS) return matches;
  const byKind = new Map<string, Match>();
  for (const match of matches) {
    const kind = kindOfPath(match);
    const sizeOf = ({ port }: Match): number => port.cluster.endpoints.length + port.local.endpoints.length;
    if (sizeOf(match) < sizeOf(byKind.get(kind) ?? match) || !byKind.has(kind)) byKind.set(kind, match);
  }
  const { cluster } = examiner.inspection;
  const latest = cluster.slices
    .filter(({ triggeredAt }) => triggeredAt)
    .sort((one, other) => (other.triggeredAt ?? 0) - (one.triggeredAt ?? 0));
  const changed = new Set(
    latest.slice(0, PER_REASON).map(({ namespace, serviceName }) => `${namespace}/${serviceName}`),
  );
  const isMentioned = await readMentions(examiner);
  const stride = Math.ceil(matches.length / PER_REASON);
  const reasons = [
    isMentioned,
    ({ service }: Match) => changed.has(service.key),
    (_: Match, index: number) => index % stride === 0,
  ];
  return [
    ...new Set([...byKind.values(), ...reasons.flatMap((reason) => matches.filter(reason).slice(0, PER_REASON))]),
  ];
}

function kindOfPath({ service, port, frontend }: Match): string {
  const { endpoints } = port.cluster;
  return [
    service.family,
    service.scheduler,
    service.affinitySeconds > 0,
    port.protocol,
    frontend.kind === 'nodePort' ? frontend.address : frontend.kind,
    frontend.policy.name,
    frontend.allowedSources !== undefined,
    endpoints.some(({ mayBeLocal }) => mayBeLocal),
    endpoints.some(({ mayBeLocal }) => !mayBeLocal),
  ].join(' ');
}

/** Tells the first frontend for each address or port that a rule of another program names. */
async function readMentions(examiner: Examiner): Promise<(match: Match) => boolean> {
  const { iptables, nftables } = await examiner.foreignRules((rule) => examiner.ownership.of(rule) !== 'proxy');
  const words = new Set(iptables.flatMap(({ saved }) => saved.lines.join(' ').split(/[ ,/]/)));
  for (const { name, data } of nftables.flatMap(({ expressions }) => expressions)) {
    const value = name === 'cmp' ? data?.nested(NFTA_CMP_DATA)?.bytes(1) : undefined;
    if (value?.length === 2) words.add(String(value.readUInt16BE()));
    if (value?.length === 4 || value?.length === 16)
      words.add(readAddress(value.length === 4 ? 'IPv4' : 'IPv6', value));
  }
  return ({ frontend, port }) => {
    if (words.size === 0) return false;
    const peers = [frontend, ...endpointsOf(port)];
    return (
      peers.filter(({ address, port: number }) => words.delete(address) || words.delete(String(number))).length > 0
    );
  };
}
