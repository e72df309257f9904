// Turns events into plans and hands each family what changed. Events that arrive together are planned together.
import type { Family } from '../base/address.js';
import { Pacer } from '../base/task.js';
import type { BalancerSetup } from '../model/balancer/setup.js';
import type { ClusterEvent } from '../model/objects.js';
import { EMPTY_HOST, type HostNetwork } from '../model/options.js';
import type { NodeRules, Notice } from '../model/plan.js';
import type { Planner, PlanUpdate } from '../model/planner.js';
import type { FamilyLoop } from './loop/family-loop.js';

export interface FeedListener {
  onPlanned(notices: readonly Notice[]): void;
  /** The plan can no longer be trusted. */
  onBroken(error: unknown): void;
}

/** A small change needs several turns of the event loop on its way, and waits this long at each. */
const STRETCH_MS = 3;

type Loop = Pick<FamilyLoop, 'family' | 'update'>;

export class Feed {
  readonly #listener: FeedListener;
  readonly #nodeRules = new Map<Family, NodeRules>();
  #planner?: Planner;
  #loops: readonly Loop[] = [];
  /** What came before the start. */
  #early: { events: ClusterEvent[]; host: HostNetwork } = { events: [], host: EMPTY_HOST };
  #triggeredAt: Record<Family, number[]> = { IPv4: [], IPv6: [] };
  #isFlushing = false;

  constructor(listener: FeedListener) {
    this.#listener = listener;
  }

  record(event: ClusterEvent): void {
    if (this.#planner) this.#planner.record(event);
    else this.#early.events.push(event);
    if (event.kind === 'EndpointSlice' && event.object && event.object.addressType !== 'FQDN') {
      const { addressType, triggeredAt = 0 } = event.object;
      if (triggeredAt > performance.timeOrigin) this.#triggeredAt[addressType].push(triggeredAt);
    }
    this.#schedule();
  }

  setHost(host: HostNetwork): void {
    if (this.#planner) this.#planner.setHost(host);
    else this.#early.host = host;
    this.#schedule();
  }

  setDeadNodes(dead: ReadonlySet<string>): void {
    this.#planner?.setDeadNodes(dead);
    this.#schedule();
  }

  setBalancerSetup(setup: BalancerSetup): void {
    this.#planner?.setBalancerSetup(setup);
    this.#schedule();
  }

  objects(): ClusterEvent[] {
    return this.#planner?.cluster.events() ?? [];
  }

  uidOf(serviceKey: string): string | undefined {
    return this.#planner?.cluster.services.get(serviceKey)?.uid;
  }

  /** For when the first full lists are in. Resolves once each loop has the whole plan. */
  start(planner: Planner, loops: readonly Loop[]): Promise<void> {
    planner.setHost(this.#early.host);
    for (const event of this.#early.events) planner.record(event);
    this.#early = { events: [], host: EMPTY_HOST };
    this.#planner = planner;
    this.#loops = loops;
    this.#isFlushing = true;
    return this.#flush(planner, true);
  }

  #schedule(): void {
    const planner = this.#planner;
    if (!planner || this.#isFlushing) return;
    this.#isFlushing = true;
    setImmediate(() => this.#flush(planner, false).catch((error) => this.#listener.onBroken(error)));
  }

  async #flush(planner: Planner, isWhole: boolean): Promise<void> {
    const triggeredAt = this.#triggeredAt;
    this.#triggeredAt = { IPv4: [], IPv6: [] };
    const pacer = new Pacer(isWhole ? undefined : STRETCH_MS);
    const steps = planner.flushInSteps(isWhole);
    let step = steps.next();
    for (; !step.done; step = steps.next()) {
      if (!pacer.due()) continue;
      await pacer.pause();
      if (step.value && planner.needsFlush) this.#handOver(planner, planner.flushSmall());
    }
    this.#handOver(planner, step.value, triggeredAt);
    this.#isFlushing = false;
    if (planner.needsFlush) this.#schedule();
  }

  #handOver(planner: Planner, update: PlanUpdate, triggeredAt?: Record<Family, number[]>): void {
    for (const loop of this.#loops) {
      const plan = planner.plan(loop.family);
      const { changed, nodeRulesChanged } = update[loop.family];
      // The loop takes a new object for new rules, and a survey that finds nothing new still makes one.
      const node = (nodeRulesChanged ? undefined : this.#nodeRules.get(loop.family)) ?? plan.node;
      this.#nodeRules.set(loop.family, node);
      loop.update(node, new Map(changed.map((key) => [key, plan.services.get(key)])), triggeredAt?.[loop.family]);
    }
    this.#listener.onPlanned(update.notices);
  }
}
