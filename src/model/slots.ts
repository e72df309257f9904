// A slot table turns a pool into equal shares: a number from 0 to its length, however drawn, picks an endpoint.
import type { Endpoint, Scheduler } from './plan.js';

/** Unequal weights cost a pool at most this many slots, and one more for each endpoint. */
export const WEIGHTED_SLOT_BUDGET = 1024;

/** Primes. A table keeps its size until it has fewer than ten slots an endpoint, since a new size moves every client. */
const HASH_TABLE_SIZES = [1021, 8191];
const LARGEST_HASH_TABLE = 65521;

export function slotsFor(scheduler: Scheduler, endpoints: readonly Endpoint[]): readonly Endpoint[] {
  return scheduler === 'source-hash' ? maglevSlots(endpoints) : weightedSlots(endpoints);
}

export function areEquallyWeighted(endpoints: readonly Endpoint[]): boolean {
  return endpoints.every(({ weight }) => weight === endpoints[0]?.weight);
}

/** The pool itself when all weights are equal. Otherwise repeats are spread out, so that round robin has no bursts. */
export function weightedSlots(endpoints: readonly Endpoint[]): readonly Endpoint[] {
  if (areEquallyWeighted(endpoints)) return endpoints;
  const counts = weightedSlotCounts(endpoints);
  return endpoints
    .flatMap((endpoint, index) => {
      const count = counts[index] ?? 1;
      return Array.from({ length: count }, (_, turn) => ({ endpoint, position: (turn + 0.5) / count }));
    })
    .sort((one, other) => one.position - other.position)
    .map(({ endpoint }) => endpoint);
}

/** The same turns, from another start. */
export function rotate<T>(slots: readonly T[], by: number): T[] {
  const first = by % slots.length;
  return [...slots.slice(first), ...slots.slice(0, first)];
}

/** How many of `weightedSlots` each endpoint gets. */
export function weightedSlotCounts(endpoints: readonly Endpoint[]): number[] {
  const divisor = endpoints.reduce((common, { weight }) => greatestCommonDivisor(common, weight), 0);
  const total = endpoints.reduce((sum, { weight }) => sum + weight, 0);
  const weightPerSlot = Math.max(divisor, total / WEIGHTED_SLOT_BUDGET);
  return endpoints.map(({ weight }) => Math.max(1, Math.round(weight / weightPerSlot)));
}

export function hashedSlotCount({ length }: readonly Endpoint[]): number {
  return length <= 1 ? length : (HASH_TABLE_SIZES.find((size) => size >= length * 10) ?? LARGEST_HASH_TABLE);
}

/** Maglev's table: endpoints take turns, as often as their weights say, to claim their next preferred free slot. */
export function maglevSlots(endpoints: readonly Endpoint[]): readonly Endpoint[] {
  if (endpoints.length <= 1) return endpoints;
  const size = hashedSlotCount(endpoints);
  const heaviest = endpoints.reduce((most, { weight }) => Math.max(most, weight), 0);
  const players = endpoints.map((endpoint) => {
    // The port is left out, so that a client reaches the same pod on each port of a Service.
    const start = hashText(endpoint.address, 1) % size;
    return { endpoint, slot: start, stride: 1 + (hashText(endpoint.address, 2) % (size - 1)), credit: heaviest - 1 };
  });
  const table = new Array<Endpoint>(size);
  for (let free = size; free > 0; ) {
    for (const player of players) {
      player.credit += player.endpoint.weight;
      if (player.credit < heaviest || free === 0) continue;
      player.credit -= heaviest;
      while (table[player.slot] !== undefined) player.slot = (player.slot + player.stride) % size;
      table[player.slot] = player.endpoint;
      free--;
    }
  }
  return table;
}

/** The fraction of new connections that each endpoint gets. For IPVS's own schedulers, what its weight asks for. */
export function sharesOf(scheduler: Scheduler, endpoints: readonly Endpoint[]): Map<Endpoint, number> {
  const slots = slotsFor(scheduler, endpoints);
  const counts = new Map<Endpoint, number>();
  for (const endpoint of slots) counts.set(endpoint, (counts.get(endpoint) ?? 0) + 1);
  return new Map(endpoints.map((endpoint) => [endpoint, (counts.get(endpoint) ?? 0) / slots.length]));
}

/** FNV-1a with a final mix. Nodes on different releases must agree on it, so it may never change. */
export function hashText(text: string, seed = 0): number {
  let hash = 0x811c9dc5 ^ seed;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}

function greatestCommonDivisor(one: number, other: number): number {
  return other === 0 ? one : greatestCommonDivisor(other, one % other);
}
