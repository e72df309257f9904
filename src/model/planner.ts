// Keeps the plan in step with the cluster. A flush plans only the Services that its events touch.
// A large Service gets a flush of its own, in whose pauses small changes are planned, so that it delays none of them.

import { FAMILIES, type Family, familyOf } from '../base/address.js';
import { containedIn } from '../base/cidr.js';
import { isSameData } from '../base/equal.js';
import { isBalanced, withSetup } from './balancer/service.js';
import type { BalancerSetup } from './balancer/setup.js';
import { type Capabilities, FULL_CAPABILITIES } from './capabilities.js';
import { type Claim, ClaimRegister, claimsOf, isForRange } from './claims.js';
import { ClusterState } from './cluster-state.js';
import { avoidingDeadNodes, type Candidate, gatherCandidates } from './endpoints.js';
import { sparedAddresses } from './guard.js';
import { type Intent, readIntent, type Surroundings } from './intent.js';
import { warnOfMistakes } from './mistakes.js';
import { IPVS_LINK, nodeAddressesOf, planNode } from './node-rules.js';
import type { ClusterEvent, ServiceObject, SliceEndpoint } from './objects.js';
import { EMPTY_HOST, type HostNetwork, type PlanOptions } from './options.js';
import type { FamilyPlan, Notice, ServicePlan, ServicePort } from './plan.js';
import { planService, planSparing } from './service-plan.js';
import { type Warning, Warnings } from './warnings.js';

export interface FamilyUpdate {
  /** Keys of the Services whose plan is new, different or gone. */
  readonly changed: readonly string[];
  readonly nodeRulesChanged: boolean;
}

export interface PlanUpdate extends Readonly<Record<Family, FamilyUpdate>> {
  /** Only those that did not stand before. */
  readonly notices: readonly Notice[];
}

interface Reading {
  readonly service: ServiceObject;
  readonly intent: Intent;
  readonly claims: readonly Claim[];
  readonly warnings: readonly Warning[];
}

interface Outcome {
  readonly changed: Record<Family, string[]>;
  readonly notices: Notice[];
}

const ITEMS_PER_STEP = 64;
/** Frontends and endpoints of all ports. Planning so many takes a few milliseconds. */
const LARGE_SERVICE = 2000;

export class Planner {
  /** As of the last flush. */
  readonly cluster: ClusterState;
  #options: PlanOptions;
  readonly #capabilities: Capabilities;
  readonly #claims = new ClaimRegister((key) => (this.#isInPause ? this.#touch(key, false) : this.#unplanned.add(key)));
  readonly #readings = new Map<string, Reading>();
  readonly #notices = new Map<string, readonly Notice[]>();
  readonly #plans: Record<Family, Map<string, ServicePlan>> = { IPv4: new Map(), IPv6: new Map() };
  /** Services that wait for a flush, each with whether its object has changed. */
  readonly #touched = new Map<string, boolean>();
  /** Those of the flush under way. */
  readonly #unplanned = new Set<string>();
  /** Subjects that it has taken from the register, and that plans in force may still hold. True unless only watched. */
  readonly #released = new Map<string, boolean>();
  #isInPause = false;
  #wasLarge = false;
  #events: ClusterEvent[] = [];
  #host = EMPTY_HOST;
  #dead: ReadonlySet<string> = new Set();
  #surroundings: Surroundings;
  #mustSurvey = true;

  constructor(options: PlanOptions, capabilities: Capabilities = FULL_CAPABILITIES[options.mode]) {
    this.#capabilities = capabilities;
    this.#options = options;
    this.cluster = new ClusterState(options.nodeName);
    this.#surroundings = this.#survey();
  }

  /** Only queues, so it is safe while a flush is under way. */
  record(event: ClusterEvent): void {
    this.#events.push(event);
  }

  setHost(host: HostNetwork): void {
    this.#host = host;
    this.#mustSurvey = true;
  }

  setDeadNodes(dead: ReadonlySet<string>): void {
    const hasTurned = ({ nodeName = '' }: SliceEndpoint): boolean => dead.has(nodeName) !== this.#dead.has(nodeName);
    for (const key of this.#readings.keys()) {
      const isAffected =
        this.#deadNodesFor(key) && this.cluster.slicesOf(key).some(({ endpoints }) => endpoints.some(hasTurned));
      if (isAffected) this.#touch(key, false);
    }
    this.#dead = dead;
  }

  setBalancerSetup(setup: BalancerSetup): void {
    this.#options = withSetup(this.#options, setup);
    this.#mustSurvey = true;
    for (const [key, service] of this.cluster.services) if (isBalanced(service, this.#options)) this.#touch(key, true);
  }

  #deadNodesFor(key: string): ReadonlySet<string> | undefined {
    const service = this.#readings.get(key)?.service;
    return this.#options.avoidsDeadNodes || (service && isBalanced(service, this.#options)) ? this.#dead : undefined;
  }

  get needsFlush(): boolean {
    return this.#events.length > 0 || this.#touched.size > 0 || this.#mustSurvey;
  }

  /** `services` is a live view that each flush changes. A plan that stays the same keeps its identity. */
  plan(family: Family): FamilyPlan {
    return { node: this.#surroundings.rules[family], services: this.#plans[family] };
  }

  noticesOf(key: string): readonly Notice[] {
    return this.#notices.get(key) ?? [];
  }

  /** Everything that the slices list for a port, in a pool or not. */
  candidatesOf({ key, family }: ServicePlan, port: ServicePort): Candidate[] {
    const weights = this.#readings.get(key)?.intent.weights ?? [];
    const listed = gatherCandidates(this.cluster.slicesOf(key), family, port, weights, this.#options.nodeName);
    return avoidingDeadNodes(listed, this.#deadNodesFor(key));
  }

  flush(): PlanUpdate {
    return runToEnd(this.flushInSteps(true));
  }

  /**
   * The same in short steps, between which the caller may serve others. The plan is inconsistent until the last.
   * Unless `isWhole`, Services may be left for the next flush, and after a step that yields true `flushSmall` may run.
   */
  *flushInSteps(isWhole: boolean): Generator<boolean, PlanUpdate> {
    const before = this.#surroundings;
    yield* inSteps(this.#events.splice(0), (event) => this.#apply(event));
    const unread = new Set<string>();
    for (const key of isWhole ? this.#touched.keys() : this.#nextServices()) {
      if (this.#touched.get(key)) unread.add(key);
      this.#unplanned.add(key);
      if (!isWhole) this.#touched.delete(key);
    }
    if (isWhole) this.#touched.clear();
    let mayPause = !isWhole;
    const outcome: Outcome = { changed: { IPv4: [], IPv6: [] }, notices: [] };
    // Reading a Service can call for one more survey, when its ClusterIP is one of the host's addresses.
    while (this.#mustSurvey || unread.size > 0) {
      if (this.#mustSurvey && this.#resurvey()) {
        for (const key of this.cluster.services.keys()) unread.add(key);
        mayPause = false;
      }
      yield* this.#forEach(unread, mayPause, (key) => this.#read(key));
      unread.clear();
    }
    yield* this.#forEach(this.#unplanned, mayPause, (key) => this.#replan(key, outcome));
    this.#unplanned.clear();
    this.#released.clear();
    return this.#updateOf(outcome, before);
  }

  /** Plans, in a pause of a flush, the changes that are small and take nothing from another Service. */
  flushSmall(): PlanUpdate {
    const outcome: Outcome = { changed: { IPv4: [], IPv6: [] }, notices: [] };
    for (const event of this.#events.splice(0)) this.#apply(event);
    this.#isInPause = true;
    for (const [key, mustRead] of [...this.#touched].slice(-ITEMS_PER_STEP)) {
      if (this.#unplanned.has(key) || this.#isLarge(key) || (mustRead && !this.#takesNothing(key))) continue;
      if (mustRead) runToEnd(this.#read(key));
      runToEnd(this.#replan(key, outcome));
      this.#touched.delete(key);
    }
    this.#isInPause = false;
    return this.#updateOf(outcome, this.#surroundings);
  }

  *#forEach(
    keys: Set<string>,
    mayPause: boolean,
    work: (key: string) => Generator<void, void>,
  ): Generator<boolean, void> {
    let count = 0;
    for (const key of keys) {
      const isPause = mayPause && this.#isLarge(key);
      for (const _ of work(key)) yield isPause;
      if (++count % ITEMS_PER_STEP === 0) yield false;
    }
  }

  #updateOf({ changed, notices }: Outcome, before: Surroundings): PlanUpdate {
    const updateOf = (family: Family): FamilyUpdate => ({
      changed: changed[family],
      nodeRulesChanged: !isSameData(before.rules[family], this.#surroundings.rules[family]),
    });
    return { IPv4: updateOf('IPv4'), IPv6: updateOf('IPv6'), notices };
  }

  #apply(event: ClusterEvent): void {
    this.cluster.apply(
      event,
      (key) => this.#touch(key, false),
      (address) => this.#touchRangesAt(address),
    );
    if (event.kind === 'Service') this.#touch(event.key, true);
    else if (event.kind === 'ServiceCIDR' || event.key === this.#options.nodeName) this.#mustSurvey = true;
  }

  #touchRangesAt(address: string): void {
    for (const key of this.#claims.interestedIn(address))
      if (this.#readings.get(key)?.intent.ranges.length) this.#touch(key, false);
  }

  #touch(key: string, hasChanged: boolean): void {
    this.#touched.set(key, hasChanged || this.#touched.get(key) === true);
  }

  /** All small ones, or one large one. The two take turns. */
  #nextServices(): string[] {
    const keys = [...this.#touched.keys()];
    const small = keys.filter((key) => !this.#isLarge(key));
    this.#wasLarge = small.length < keys.length && (small.length === 0 || !this.#wasLarge);
    return this.#wasLarge ? [keys.find((key) => this.#isLarge(key)) ?? ''] : small;
  }

  #isLarge(key: string): boolean {
    const { ports = [], externalIPs = [], ingress = [] } = this.cluster.services.get(key) ?? {};
    let perPort = 1 + externalIPs.length + ingress.length;
    for (const { endpoints } of this.cluster.slicesOf(key)) perPort += endpoints.length;
    return Math.max(ports.length * perPort, this.#readings.get(key)?.claims.length ?? 0) > LARGE_SERVICE;
  }

  #takesNothing(key: string): boolean {
    const service = this.cluster.services.get(key);
    const intent = service && readIntent(service, this.#surroundings, new Warnings());
    if (this.#hasHostAddress(intent) || this.#hasHostAddress(this.#readings.get(key)?.intent)) return false;
    return (intent ? claimsOf(key, service, intent) : []).every((claim) => {
      const { kind, subject } = claim;
      if (isForRange(claim)) return false;
      if (kind === 'bystander') return !this.#released.get(subject);
      const isFree = this.#claims.isUnclaimed(subject) || this.#claims.winner(subject)?.serviceKey === key;
      return isFree && !this.#released.has(subject);
    });
  }

  #survey(): Surroundings {
    const { node, serviceCIDRs } = this.cluster;
    const facts = { options: this.#options, capabilities: this.#capabilities, host: this.#host, node, serviceCIDRs };
    const isClusterIP = (address: string): boolean => this.#claims.winner(address) !== undefined;
    const held = this.#host.addresses.filter(({ link }) => link !== IPVS_LINK);
    const rules = { IPv4: planNode('IPv4', facts, isClusterIP), IPv6: planNode('IPv6', facts, isClusterIP) };
    return {
      options: this.#options,
      capabilities: this.#capabilities,
      nodeName: this.#options.nodeName,
      zone: node?.zone,
      nodeAddresses: nodeAddressesOf(node, this.#options.nodeAddressOverride),
      hostAddresses: new Set(held.map(({ address }) => address)),
      localRanges: this.#host.routes.flatMap(({ kind, link, destination }) =>
        kind === 'local' && link !== IPVS_LINK ? destination : [],
      ),
      isNodeAddress: (address) => this.cluster.isNodeAddress(address),
      rules,
      isGuarded: { IPv4: containedIn(rules.IPv4.guardedRanges), IPv6: containedIn(rules.IPv6.guardedRanges) },
    };
  }

  /** Pods bring links and addresses with them all the time, and most surveys find nothing that matters to all. */
  #resurvey(): boolean {
    const before = this.#surroundings;
    const after = this.#survey();
    this.#surroundings = after;
    this.#mustSurvey = false;
    const shared = ({ zone, nodeAddresses, rules }: Surroundings): unknown => [zone, nodeAddresses, rules];
    for (const address of [...before.hostAddresses, ...after.hostAddresses]) {
      if (before.hostAddresses.has(address) !== after.hostAddresses.has(address)) this.#claims.announce(address);
    }
    for (const [key, { intent }] of isSameData(before.localRanges, after.localRanges) ? [] : this.#readings) {
      if (intent.ranges.length > 0) this.#unplanned.add(key);
    }
    return !isSameData(shared(before), shared(after));
  }

  *#read(key: string): Generator<void, void> {
    const old = this.#readings.get(key);
    const service = this.cluster.services.get(key);
    const warnings = new Warnings();
    const intent = service && readIntent(service, this.#surroundings, warnings);
    const claims = intent ? claimsOf(key, service, intent) : [];
    if (!this.#isInPause) this.#unplanned.add(key);
    let count = 0;
    for (const claim of old?.claims ?? []) {
      const { subject, kind } = claim;
      if (!this.#isInPause && !this.#released.get(subject)) this.#released.set(subject, kind !== 'bystander');
      this.#claims.remove(claim);
      if (++count % ITEMS_PER_STEP === 0) yield;
    }
    for (const claim of claims) {
      this.#claims.add(claim);
      if (++count % ITEMS_PER_STEP === 0) yield;
    }
    if (intent) this.#readings.set(key, { service, intent, claims, warnings: warnings.take() });
    else this.#readings.delete(key);
    if (this.#hasHostAddress(old?.intent) || this.#hasHostAddress(intent)) this.#mustSurvey = true;
  }

  #hasHostAddress(intent: Intent | undefined): boolean {
    return intent?.clusterIPs.some((address) => this.#surroundings.hostAddresses.has(address)) === true;
  }

  *#replan(key: string, { changed, notices: freshNotices }: Outcome): Generator<void, void> {
    const warnings = new Warnings();
    const reading = this.#readings.get(key);
    for (const family of FAMILIES) {
      const plan = reading ? yield* this.#planFamily(key, family, reading, warnings) : this.#planForeign(key, family);
      if (isSameData(plan, this.#plans[family].get(key))) continue;
      if (plan) this.#plans[family].set(key, plan);
      else this.#plans[family].delete(key);
      changed[family].push(key);
    }
    if (reading) warnOfMistakes(reading.service, reading.intent.weights, this.cluster.slicesOf(key), warnings);
    const conflicts = warnings.take();
    if (!reading || reading.warnings.length + conflicts.length === 0) {
      this.#notices.delete(key);
      return;
    }
    const { namespace, name, uid } = reading.service;
    const notices = [...reading.warnings, ...conflicts].map((each) => ({ service: { namespace, name, uid }, ...each }));
    const standing = this.noticesOf(key);
    freshNotices.push(...notices.filter((notice) => !standing.some((other) => isSameData(other, notice))));
    this.#notices.set(key, notices);
  }

  #planForeign(key: string, family: Family): ServicePlan | undefined {
    const service = this.cluster.services.get(key);
    if (service?.proxyName === undefined) return undefined;
    return planSparing(key, family, sparedAddresses(service, [], this.#surroundings.isGuarded[family]));
  }

  *#planFamily(
    key: string,
    family: Family,
    { service, intent }: Reading,
    warnings: Warnings,
  ): Generator<void, ServicePlan | undefined> {
    const wantedIP = intent.clusterIPs.find((address) => familyOf(address) === family);
    if (wantedIP === undefined) return undefined;
    return yield* planService({
      key,
      family,
      wantedIP,
      service,
      intent,
      slices: this.cluster.slicesOf(key),
      surroundings: this.#surroundings,
      claims: this.#claims,
      warnings,
      earlier: this.#plans[family].get(key),
      deadNodes: this.#deadNodesFor(key),
    });
  }
}

function* inSteps<T>(items: Iterable<T>, handle: (item: T) => void): Generator<false, void> {
  let handled = 0;
  for (const item of items) {
    handle(item);
    if (++handled % ITEMS_PER_STEP === 0) yield false;
  }
}

function runToEnd<T>(steps: Generator<unknown, T>): T {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}
