// Times what a client sees, with real TCP connections.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Peer } from '../../src/base/address.js';
import { FairleadError } from '../../src/base/errors.js';
import { stretched } from '../../src/conformance/index.js';
import { clusterIP, type Profile, SERVICE_PORT } from './population.js';
import type { Listener, Pods, Rig } from './rig.js';

const PROBED_SERVICES = 8;
const CHANGE_LIMIT_MS = 120_000;
const CONNECT_ROUNDS = 40;
const CONNECTS_PER_ROUND = 200;

export const frontendOf = ({ index }: Profile): Peer => ({ address: clusterIP(index), port: SERVICE_PORT });

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((one, other) => one - other);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

/** The first, the last, and some in between. */
function spread(profiles: readonly Profile[]): Profile[] {
  const at = (step: number): number => Math.round((step * (profiles.length - 1)) / (PROBED_SERVICES - 1));
  return Array.from({ length: PROBED_SERVICES }, (_, step) => profiles[at(step)] ?? []).flat();
}

/** Tries every millisecond at first, and later a hundred times per elapsed time, so as to leave the CPU to the proxy. */
const pauseAfter = (elapsedMs: number): Promise<void> => sleep(Math.max(1, elapsedMs / 100));

/** Milliseconds until every probed Service answers, with affinity and without. */
export async function untilAllAnswer(rig: Rig, startedAt: number, limitMs: number): Promise<number> {
  for (const service of [...spread(rig.profiles), ...spread(rig.profiles.filter(({ hasAffinity }) => hasAffinity))]) {
    for (;;) {
      const socket = rig.pods.dial(frontendOf(service));
      if (!socket.isConnected()) await pauseAfter(Math.max(500, performance.now() - startedAt));
      const isAnswered = socket.isConnected();
      socket.close();
      if (isAnswered) break;
      rig.node.proxy.assertAlive();
      if (performance.now() - startedAt > limitMs)
        throw new FairleadError('BENCH_FAILED', `no start within ${limitMs / 1000} s`);
    }
  }
  return performance.now() - startedAt;
}

export interface Change {
  readonly frontend: Peer;
  /** The pod that no connection can reach before the write. */
  readonly reveals: Listener;
  write(): Promise<unknown>;
}

/** Milliseconds from just before the write is sent until a new connection reaches the pod. */
export async function timeChange({ pods }: Rig, { frontend, reveals, write }: Change): Promise<number> {
  const other = reveals === pods.usual ? pods.fresh : pods.usual;
  const probe = async (startedAt: number): Promise<number> => {
    while (performance.now() - startedAt < stretched(CHANGE_LIMIT_MS)) {
      await pauseAfter(performance.now() - startedAt);
      const socket = pods.dial(frontend);
      const hasArrived = reveals.takeArrivals() > 0;
      const elapsedMs = performance.now() - startedAt;
      socket.close();
      if (hasArrived) return elapsedMs;
      other.takeArrivals();
    }
    throw new FairleadError('BENCH_FAILED', `a change to ${frontend.address} never took effect`);
  };
  reveals.takeArrivals();
  const startedAt = performance.now();
  const [elapsedMs] = await Promise.all([probe(startedAt), write()]);
  return elapsedMs;
}

/** The median time of `connect` through ClusterIPs, over that on the twin with one dnat rule, in alternating rounds. */
export async function timeConnects(rig: Rig): Promise<number> {
  const frontends = spread(rig.profiles).map(frontendOf);
  const proxied: number[] = [];
  const bare: number[] = [];
  for (let round = 0; round < CONNECT_ROUNDS; round++) {
    proxied.push(...connectRound(rig.pods, frontends));
    bare.push(...connectRound(rig.barePods, frontends));
    await sleep(10);
  }
  if (Math.min(proxied.length, bare.length) < (CONNECT_ROUNDS * CONNECTS_PER_ROUND) / 2) {
    throw new FairleadError('BENCH_FAILED', 'most connections were not established by the time that connect returned');
  }
  return median(proxied) / median(bare);
}

function connectRound(pods: Pods, peers: readonly Peer[]): number[] {
  const micros: number[] = [];
  for (let count = 0; count < CONNECTS_PER_ROUND / peers.length; count++) {
    for (const peer of peers) {
      const startedAt = performance.now();
      const socket = pods.dial(peer);
      const elapsedMs = performance.now() - startedAt;
      if (socket.isConnected()) micros.push(elapsedMs * 1000);
      socket.close();
      pods.usual.takeArrivals();
    }
  }
  return micros;
}
