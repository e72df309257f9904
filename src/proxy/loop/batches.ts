// Which of the waiting changes go into one write. Two Services must never hold one frontend, whatever the order.
import type { Frontend, ServicePlan, ServicePort } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';

/** By Service key. Undefined stands for a deletion. */
export type WantedPlans = ReadonlyMap<string, ServicePlan | undefined>;

/** Frontends and endpoints. Writing so many takes tens of milliseconds, which any other change may have to wait. */
const BATCH_SIZE = 1000;
/** What a port costs beyond its frontends and endpoints, and how many times as much all of it does with affinity. */
const PORT_SIZE = 2;
const AFFINITY_FACTOR = 4;
const NO_PORTS: readonly ServicePort[] = [];

function sizeOf(plan: ServicePlan | undefined, port: ServicePort | undefined): number {
  if (!plan || !port) return 0;
  const size = PORT_SIZE + port.frontends.length + port.cluster.endpoints.length + port.local.endpoints.length;
  return plan.affinitySeconds > 0 ? size * AFFINITY_FACTOR : size;
}

const claimOf = (port: ServicePort, frontend: Frontend): string =>
  `${frontend.address} ${port.protocol} ${frontend.port} ${frontend.lastPort}`;

/** Any two ranges on an address are taken to overlap. */
const contestOf = (port: ServicePort, frontend: Frontend): string =>
  `${frontend.address} ${port.protocol} ${isRange(frontend) ? 'ranges' : frontend.port}`;

/**
 * The old plan without the addresses that the new one gives up, which other Services may now claim.
 * It is the same object when nothing is given up.
 */
export function withoutReleasedClaims(before?: ServicePlan, after?: ServicePlan): ServicePlan | undefined {
  if (!before || !after) return undefined;
  const kept = new Set(after.ports.flatMap((port) => port.frontends.map((frontend) => claimOf(port, frontend))));
  const ports = before.ports.map((port) => {
    const frontends = port.frontends.filter((frontend) => kept.has(claimOf(port, frontend)));
    return frontends.length === port.frontends.length ? port : { ...port, frontends };
  });
  const clusterIP = before.clusterIP === after.clusterIP ? before.clusterIP : undefined;
  const healthCheck = before.healthCheck?.port === after.healthCheck?.port ? before.healthCheck : undefined;
  const isSame =
    clusterIP === before.clusterIP &&
    healthCheck === before.healthCheck &&
    ports.every((port, index) => port === before.ports[index]);
  if (isSame) return before;
  return { ...before, clusterIP, healthCheck, ports: ports.filter((port) => port.frontends.length > 0) };
}

/** Whether any of the holders has what one of the wanted plans claims. */
export function takesFrom(wanted: WantedPlans, holders: readonly ServicePlan[]): boolean {
  if (holders.length === 0) return false;
  const claims = new Set<string | number | undefined>();
  for (const plan of wanted.values()) {
    claims.add(plan?.clusterIP).add(plan?.healthCheck?.port);
    for (const port of plan?.ports ?? NO_PORTS) {
      for (const frontend of port.frontends) claims.add(contestOf(port, frontend));
    }
  }
  claims.delete(undefined);
  return holders.some(
    ({ clusterIP, healthCheck, ports }) =>
      claims.has(clusterIP) ||
      claims.has(healthCheck?.port) ||
      ports.some((port) => port.frontends.some((frontend) => claims.has(contestOf(port, frontend)))),
  );
}

/**
 * All that waits, unless that is much. Then the loop takes turns between the newest small changes, which so wait for no
 * backlog, and the oldest change, of which a large one is written a few ports at a time.
 */
export function nextBatch(
  waiting: WantedPlans,
  applied: ReadonlyMap<string, ServicePlan>,
  prefersNewest: boolean,
): WantedPlans {
  const sized = Array.from(waiting, ([key, after]) => ({ key, after, size: sizeOfChange(applied.get(key), after) }));
  if (sized.reduce((sum, { size }) => sum + size, 0) <= BATCH_SIZE) return waiting;
  const small = prefersNewest ? sized.filter(({ size }) => size <= BATCH_SIZE / 4).reverse() : [];
  const batch = new Map<string, ServicePlan | undefined>();
  const arrivals = new Map<string, ServicePlan | undefined>();
  let room = BATCH_SIZE;
  for (const { key, after, size } of small.length > 0 ? small : sized) {
    if (size > room && batch.size > 0) break;
    const before = applied.get(key);
    const next = size > room ? pieceOf(before, after) : after;
    const known = new Set(before?.ports);
    batch.set(key, next);
    arrivals.set(key, next && { ...next, ports: next.ports.filter((port) => !known.has(port)) });
    room -= size;
  }
  const later = sized.flatMap(({ key }) => (!batch.has(key) && applied.get(key)) || []);
  return takesFrom(arrivals, later) ? waiting : batch;
}

function sizeOfChange(before?: ServicePlan, after?: ServicePlan): number {
  const [old, next] = [before?.ports ?? NO_PORTS, after?.ports ?? NO_PORTS];
  const keepsPorts = before && after && differsOnlyInPorts(before, after);
  let size = 1;
  for (let index = 0; index < Math.max(old.length, next.length); index++) {
    const [one, other] = [old[index], next[index]];
    if (one !== other || !keepsPorts) size += Math.max(sizeOf(before, one), sizeOf(after, other));
  }
  return size;
}

function differsOnlyInPorts(before: ServicePlan, after: ServicePlan): boolean {
  const shared = ['clusterIP', 'clusterIPHeldByHost', 'affinitySeconds', 'hasServiceAffinity', 'scheduler'] as const;
  return shared.every((field) => before[field] === after[field]);
}

/** A plan on the way from one to the other. A change of what all ports share cannot be made in pieces. */
function pieceOf(before?: ServicePlan, after?: ServicePlan): ServicePlan | undefined {
  const plan = after ?? before;
  if (!plan || (before && after && !differsOnlyInPorts(before, after))) return after;
  const old = new Map(before?.ports.map((port) => [port.name, port]));
  const next = new Map(after?.ports.map((port) => [port.name, port]));
  const changed = [...new Set([...next.keys(), ...old.keys()])].filter((name) => old.get(name) !== next.get(name));
  const done = new Set<string>();
  let room = BATCH_SIZE;
  for (const name of changed) {
    room -= Math.max(sizeOf(before, old.get(name)), sizeOf(after, next.get(name)));
    if (room < 0 && done.size > 0) break;
    done.add(name);
  }
  if (done.size === changed.length) return after;
  // A port whose number passes to one of these has to go with them.
  const numbersOf = (port?: ServicePort): string[] =>
    [port?.port, port?.frontends.find(({ kind }) => kind === 'nodePort')?.port].flatMap((number) =>
      number ? `${port?.protocol} ${number}` : [],
    );
  const holders = new Map(
    [...old.values()]
      .filter((port) => !isRange(port))
      .flatMap((port) => numbersOf(port).map((number) => [number, port.name] as const)),
  );
  for (const name of done) for (const number of numbersOf(next.get(name))) done.add(holders.get(number) ?? name);
  // So have all ranges, which may pass ports to each other.
  const ranges = [...old.values(), ...next.values()].filter(isRange);
  if (ranges.some(({ name }) => done.has(name))) for (const { name } of ranges) done.add(name);
  const names = new Set([...next.keys(), ...old.keys()]);
  const ports = [...names].flatMap((name) => (done.has(name) ? next : old).get(name) ?? []);
  return { ...plan, healthCheck: after && before?.healthCheck, ports };
}

/** A burst of this many writes, such as a rollout's, is not slowed. */
const FREE_WRITES = 5;
const MOST_REST_PER_WRITE = 5;
const LONGEST_REST_MS = 1000;

/** Spaces out writes that keep following each other, so that each carries more changes and they take less of a core. */
export class ChurnBrake {
  #streak = 0;
  #freeAt = Number.NEGATIVE_INFINITY;

  /** How long to wait after a write. A lull as long as the write itself ends the streak. */
  restAfter(startedAt: number, endedAt: number): number {
    const writeMs = endedAt - startedAt;
    this.#streak = startedAt - this.#freeAt < writeMs ? this.#streak + 1 : 1;
    const factor = Math.min(Math.max(0, this.#streak - FREE_WRITES), MOST_REST_PER_WRITE);
    const restMs = Math.min(writeMs * factor, LONGEST_REST_MS);
    this.#freeAt = endedAt + restMs;
    return restMs;
  }
}
