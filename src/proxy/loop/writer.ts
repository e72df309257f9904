// Gets wanted plans into one dataplane, and as many of them as possible when the kernel refuses some.
import type { Family } from '../../base/address.js';
import { FairleadError } from '../../base/errors.js';
import { type Dataplane, RefusedError, type WriteReport } from '../../dataplane/dataplane.js';
import type { FamilyPlan, NodeRules, ServiceChange, ServicePlan } from '../../model/plan.js';
import { INTERNAL } from '../../model/policies.js';
import { takesFrom, type WantedPlans, withoutReleasedClaims } from './batches.js';

/** The IPv4 dummy address of RFC 7600 and one from the discard prefix of RFC 6666: no traffic is meant for them. */
const CANARY_ADDRESSES: Readonly<Record<Family, string>> = { IPv4: '192.0.0.8', IPv6: '100::8' };
const DISCARD_PORT = 9;
/** A mode may name only one suspect at a time, and each try is a full sync. */
const MOST_SUSPECT_ROUNDS = 16;

type Plans = Map<string, ServicePlan>;
export type Refusals = Map<string, { readonly service: ServicePlan; readonly error: RefusedError }>;

export type WriteKind = 'full' | 'partial';

/** One call that the kernel took. */
export interface Write {
  readonly kind: WriteKind;
  readonly changes: readonly ServiceChange[];
  readonly report: WriteReport;
}

export interface WriteListener {
  onWritten(write: Write): void;
  onWriteFailed(kind: WriteKind): void;
}

export class Writer {
  readonly #canary: ServicePlan;
  readonly #dataplane: Dataplane;
  readonly #listener: WriteListener;
  #node?: NodeRules;
  #applied = new Map<string, ServicePlan>();
  /** Refused Services for which the kernel may hold rules that we do not know, such as an earlier run's. */
  #kept: Plans = new Map();

  constructor(family: Family, dataplane: Dataplane, listener: WriteListener) {
    this.#canary = canaryService(family);
    this.#dataplane = dataplane;
    this.#listener = listener;
  }

  get applied(): ReadonlyMap<string, ServicePlan> {
    return this.#applied;
  }

  /** Absent before the first sync. */
  get plan(): FamilyPlan | undefined {
    return this.#node && { node: this.#node, services: this.#applied };
  }

  get kept(): ReadonlyMap<string, ServicePlan> {
    return this.#kept;
  }

  /** Only `sync` can change or replace rules that were kept. */
  needsSync(wanted: WantedPlans): boolean {
    return [...this.#kept.keys()].some((key) => wanted.has(key)) || takesFrom(wanted, [...this.#kept.values()]);
  }

  /** Writes only the changes. After a rejection the kernel's state is unknown, and `sync` must come next. */
  async apply(wanted: WantedPlans): Promise<Refusals> {
    const refusal = await this.#tryApply(this.#changesTo(wanted));
    return refusal ? this.#isolate(wanted) : new Map();
  }

  /** Writes everything: what was applied before, with the changes. */
  async sync(node: NodeRules, wanted: WantedPlans): Promise<Refusals> {
    const goal = overlay(this.#applied, wanted);
    const kept = new Map([...this.#kept].filter(([key]) => !wanted.has(key)));
    const outcome = await this.#attempt('full', () => this.#dataplane.sync({ node, services: goal }, kept));
    if (!(outcome instanceof RefusedError)) {
      this.#synced(node, goal, kept, outcome);
      return new Map();
    }
    // Falls back on what the kernel took before, where that is known.
    const isKnown = ([key]: [string, unknown]): boolean => this.#node !== undefined && !this.#kept.has(key);
    const fallback = overlay(goal, this.#releases(new Map([...wanted].filter(isKnown))));
    const refusals = await this.#syncAround(node, fallback, kept, goal);
    const rest: WantedPlans = new Map([
      ...[...wanted].filter(([key]) => !refusals.has(key)),
      [this.#canary.key, undefined],
    ]);
    return new Map([...refusals, ...(await this.#isolate(rest))]);
  }

  /**
   * Finds the Services at fault by leaving some out. The mode keeps their rules, so the search takes none from a node
   * that carries traffic. The canary goes with every try, so that a kernel that takes nothing blames no Service.
   */
  async #syncAround(node: NodeRules, services: Plans, kept: Plans, goal: Plans): Promise<Refusals> {
    const refusals: Refusals = new Map();
    let taken: [services: Plans, kept: Plans, report: WriteReport] | undefined;
    const leaveOut = (keys: Iterable<string>, error: RefusedError): void => {
      for (const key of keys) refusals.set(key, { service: goal.get(key) as ServicePlan, error });
    };
    const trySync = async (): Promise<RefusedError | undefined> => {
      const rest = new Map([[this.#canary.key, this.#canary], ...[...services].filter(([key]) => !refusals.has(key))]);
      const keep = new Map([...kept, ...Array.from(refusals, ([key, { service }]) => [key, service] as const)]);
      const outcome = await this.#attempt('full', () => this.#dataplane.sync({ node, services: rest }, keep));
      if (outcome instanceof RefusedError) return outcome;
      taken = [rest, keep, outcome];
      return undefined;
    };
    const readmit = async (keys: readonly string[]): Promise<void> => {
      if (keys.length < 2) return;
      for (const half of [keys.slice(0, keys.length >> 1), keys.slice(keys.length >> 1)]) {
        for (const key of half) refusals.delete(key);
        const refusal = await trySync();
        if (!refusal) continue;
        leaveOut(half, refusal);
        await readmit(half);
      }
    };
    for (let round = 0, refusal = await trySync(); refusal; round++, refusal = await trySync()) {
      if (refusals.size === services.size) throw refusal;
      const named = refusal.suspects?.filter((key) => services.has(key) && !refusals.has(key)) ?? [];
      leaveOut(named.length > 0 && round < MOST_SUSPECT_ROUNDS ? named : services.keys(), refusal);
    }
    await readmit([...refusals.keys()]);
    if (taken) this.#synced(node, ...taken);
    return refusals;
  }

  /** Addresses are given up first. What remains only claims free ones, so it can be written in any order. */
  async #isolate(wanted: WantedPlans): Promise<Refusals> {
    const refusals: Refusals = new Map();
    const refusedRelease = await this.#tryApply(this.#changesTo(this.#releases(wanted)));
    if (refusedRelease) throw refusedRelease;
    await this.#bisect(this.#changesTo(wanted), refusals);
    return refusals;
  }

  async #bisect(changes: readonly ServiceChange[], refusals: Refusals): Promise<void> {
    const refusal = await this.#tryApply(changes);
    if (!refusal) return;
    if (changes.length > 1) {
      const middle = changes.length >> 1;
      await this.#bisect(changes.slice(0, middle), refusals);
      await this.#bisect(changes.slice(middle), refusals);
      return;
    }
    if (refusals.size === 0) await this.#requireWorkingKernel(refusal);
    for (const { after } of changes) if (after) refusals.set(after.key, { service: after, error: refusal });
  }

  /** No Service is blamed for a table that someone has changed, or for a kernel that takes nothing at all. */
  async #requireWorkingKernel(cause: RefusedError): Promise<void> {
    const drift = await this.#dataplane.findDrift('quick');
    if (drift !== undefined) throw new FairleadError('DRIFTED', `The rules were changed (${drift})`, { cause });
    await this.#dataplane.apply([{ after: this.#canary }]);
    await this.#dataplane.apply([{ before: this.#canary }]);
  }

  #releases(wanted: WantedPlans): WantedPlans {
    return new Map([...wanted].map(([key, after]) => [key, withoutReleasedClaims(this.#applied.get(key), after)]));
  }

  #changesTo(wanted: WantedPlans): ServiceChange[] {
    const changes: ServiceChange[] = [];
    for (const [key, after] of wanted) {
      const before = this.#applied.get(key);
      if (before !== after) changes.push({ before, after });
    }
    return changes;
  }

  async #tryApply(changes: readonly ServiceChange[]): Promise<RefusedError | undefined> {
    if (changes.length === 0) return undefined;
    const outcome = await this.#attempt('partial', () => this.#dataplane.apply(changes));
    if (outcome instanceof RefusedError) return outcome;
    for (const { before, after } of changes) {
      if (after) this.#applied.set(after.key, after);
      else if (before) this.#applied.delete(before.key);
    }
    this.#listener.onWritten({ kind: 'partial', changes, report: outcome });
    return undefined;
  }

  #synced(node: NodeRules, services: Plans, kept: Plans, report: WriteReport): void {
    const changes = this.#changesTo(services);
    for (const [key, before] of this.#applied) if (!services.has(key)) changes.push({ before });
    // A copy, since the mode may keep the map that it was given.
    this.#applied = new Map(services);
    this.#node = node;
    this.#kept = kept;
    this.#listener.onWritten({ kind: 'full', changes, report });
  }

  async #attempt(kind: WriteKind, write: () => Promise<WriteReport>): Promise<WriteReport | RefusedError> {
    try {
      return await write();
    } catch (error) {
      this.#listener.onWriteFailed(kind);
      if (error instanceof RefusedError) return error;
      throw error;
    }
  }
}

export function overlay(base: ReadonlyMap<string, ServicePlan>, wanted: WantedPlans): Map<string, ServicePlan> {
  const services = new Map(base);
  for (const [key, service] of wanted) {
    if (service) services.set(key, service);
    else services.delete(key);
  }
  return services;
}

/** The plainest Service there is. A kernel that refuses this one is at fault itself. */
function canaryService(family: Family): ServicePlan {
  const address = CANARY_ADDRESSES[family];
  return {
    key: '/canary',
    family,
    clusterIP: address,
    clusterIPHeldByHost: false,
    spared: [],
    affinitySeconds: 0,
    scheduler: 'random',
    ports: [
      {
        name: '',
        protocol: 'TCP',
        port: DISCARD_PORT,
        frontends: [{ kind: 'clusterIP', address, port: DISCARD_PORT, policy: INTERNAL.cluster.none }],
        cluster: { endpoints: [{ address, port: DISCARD_PORT, mayBeLocal: false, weight: 1 }], reason: 'ready' },
        local: { endpoints: [], reason: 'unused' },
        serving: [],
      },
    ],
  };
}
