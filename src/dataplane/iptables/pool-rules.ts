// The rules that pick one of a pool's endpoints and translate the destination.
import { type Family, joinHostPort, type Protocol } from '../../base/address.js';
import { hashesTo } from '../../kernel/iptables/bpf.js';
import { rule } from '../../kernel/iptables/ruleset.js';
import type { Endpoint } from '../../model/plan.js';
import { SAME_PORT } from '../../model/port-ranges.js';
import { maglevSlots, rotate, weightedSlots } from '../../model/slots.js';

/** One try at choosing. The last pick's condition always holds. */
export interface Pick {
  readonly condition: string;
  readonly endpoint: Endpoint;
}

/** Remembers which clients an endpoint has. */
export interface Memory {
  /** Matches a client that the endpoint has. */
  knows(endpoint: Endpoint): string;
  /** Notes the client, or renews its time. */
  notes(endpoint: Endpoint): string;
  forgets(endpoint: Endpoint): string;
}

const PROBABILITY_SCALE = 2 ** 31;

export function randomPicks(endpoints: readonly Endpoint[]): Pick[] {
  let remaining = endpoints.reduce((sum, { weight }) => sum + weight, 0);
  return endpoints.map((endpoint) => {
    const share = endpoint.weight / remaining;
    remaining -= endpoint.weight;
    return { endpoint, condition: remaining === 0 ? '' : `-m statistic --mode random --probability ${printed(share)}` };
  });
}

/** The kernel keeps 31 bits. C and JavaScript round a tie in the 11th decimal differently, so ties are avoided. */
function printed(probability: number): string {
  const scaled = Math.round(probability * PROBABILITY_SCALE);
  return ((scaled % 2 ** 20 === 2 ** 19 ? scaled + 1 : scaled) / PROBABILITY_SCALE).toFixed(11);
}

/** HMARK would overwrite others' mark bits, and `cluster` has only 32 buckets. */
export function sourceHashPicks(endpoints: readonly Endpoint[], family: Family): Pick[] {
  const table = maglevSlots(endpoints);
  const slots = new Map(endpoints.map((endpoint) => [endpoint, [] as number[]]));
  for (const [slot, endpoint] of table.entries()) slots.get(endpoint)?.push(slot);
  return [...slots].flatMap(([endpoint, own], index) => {
    const conditions = index === endpoints.length - 1 ? [''] : hashesTo(family, own, table.length);
    return conditions.map((condition) => ({ endpoint, condition }));
  });
}

/** Each rule takes every nth of the connections that reach it. */
export function roundRobinPicks(endpoints: readonly Endpoint[], rotation: number): Pick[] {
  const slots = rotate(weightedSlots(endpoints), rotation);
  return slots.map((endpoint, slot) => {
    const every = slots.length - slot;
    return { endpoint, condition: every === 1 ? '' : `-m statistic --mode nth --every ${every} --packet 0` };
  });
}

/**
 * On legacy, each commit to the table by anyone resets the counts of `statistic`. A `recent` list outlives commits, so
 * the turn is kept there, as the number of hits of one entry that all clients share.
 */
export function lastingRoundRobinPicks(
  endpoints: readonly Endpoint[],
  rotation: number,
  name: string,
  family: Family,
): Pick[] {
  const slots = rotate(weightedSlots(endpoints), rotation);
  if (slots.length === 1) return randomPicks(endpoints);
  const recent = (action: string): string => recentMatch(action, name, family === 'IPv4' ? '0.0.0.0' : '::');
  const conditionAt = (turn: number): string => {
    if (turn === slots.length - 1) return `${recent(`--rcheck --hitcount ${turn}`)} ${recent('--remove')}`;
    return recent(turn === 0 ? '--set' : `--update --hitcount ${turn}`);
  };
  return slots.map((endpoint, turn) => ({ endpoint, condition: conditionAt(turn) })).reverse();
}

function recentMatch(action: string, list: string, mask: string): string {
  return `-m recent ${action} --name ${list} --mask ${mask} --rsource`;
}

/** `match` must name the protocol. */
export function translate(match: string, { condition, endpoint: { address, port } }: Pick): string {
  return rule(
    match,
    condition,
    `-j DNAT --to-destination ${port === SAME_PORT ? address : joinHostPort(address, port)}`,
  );
}

export function poolRules(
  protocol: Protocol,
  picks: readonly Pick[],
  memory?: Memory,
  forNewClients: readonly string[] = [],
): string[] {
  const match = `-p ${protocol.toLowerCase()}`;
  if (!memory) return picks.map((pick) => translate(match, pick));
  // A rule has one target, so a pick only notes the client, and the next rule translates those that are noted.
  const noteAndTranslate = ({ condition, endpoint }: Pick): string[] => [
    rule(condition, memory.notes(endpoint)),
    translate(match, { endpoint, condition: memory.knows(endpoint) }),
  ];
  const endpoints = [...new Set(picks.map(({ endpoint }) => endpoint))];
  return [
    ...endpoints.flatMap((endpoint) => noteAndTranslate({ endpoint, condition: memory.knows(endpoint) })),
    ...forNewClients,
    ...picks.flatMap(noteAndTranslate),
    // A client that no full set could take is still served.
    ...randomPicks(endpoints).map((pick) => translate(match, pick)),
  ];
}

export function memoryInSets(nameOf: (endpoint: Endpoint) => string, seconds: number): Memory {
  return {
    knows: (endpoint) => `-m set --match-set ${nameOf(endpoint)} src`,
    notes: (endpoint) => `-j SET --add-set ${nameOf(endpoint)} src --exist --timeout ${seconds}`,
    forgets: (endpoint) => `-j SET --del-set ${nameOf(endpoint)} src`,
  };
}

/** For a kernel without ipset. A list holds only the last 100 clients, unless xt_recent's `ip_list_tot` is raised. */
export function memoryInRecentLists(nameOf: (endpoint: Endpoint) => string, seconds: number, family: Family): Memory {
  const mask = family === 'IPv4' ? '255.255.255.255' : 'ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff';
  return {
    knows: (endpoint) => recentMatch(`--rcheck --seconds ${seconds} --reap`, nameOf(endpoint), mask),
    notes: (endpoint) => recentMatch('--set', nameOf(endpoint), mask),
    forgets: (endpoint) => recentMatch('--remove', nameOf(endpoint), mask),
  };
}
