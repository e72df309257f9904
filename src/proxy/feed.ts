// Turns events into plans and hands each family what changed. Events that arrive together are planned together.
import type { Family } from '../base/address.js';
import { Pacer } from '../base/pacer.js';
import type { ClusterEvent } from '../model/objects.js';
import type { Host } from '../model/options.js';
import type { NodeRules, Notice } from '../model/plan.js';
import type { Planner, PlanUpdate } from '../model/planner.js';
import type { FamilyLoop } from './loop/family-loop.js';

export interface FeedListener {
  /** Every event so far has been handed to the loops. */
  onPlanned(notices: readonly Notice[]): void;
  /** The plan can no longer be trusted. */
  onBroken(error: unknown): void;
}

type Loop = Pick<FamilyLoop, 'family' | 'update'>;

export class Feed {
  readonly #planner: Planner;
  readonly #listener: FeedListener;
  readonly #nodeRules = new Map<Family, NodeRules>();
  #loops?: readonly Loop[];
  #triggeredAt: Record<Family, number[]> = { IPv4: [], IPv6: [] };
  #isFlushing = false;

  constructor(planner: Planner, listener: FeedListener) {
    this.#planner = planner;
    this.#listener = listener;
  }

  record(event: ClusterEvent): void {
    this.#planner.record(event);
    if (event.kind === 'EndpointSlice' && event.object && event.object.addressType !== 'FQDN') {
      const { addressType, triggeredAt = 0 } = event.object;
      if (triggeredAt > performance.timeOrigin) this.#triggeredAt[addressType].push(triggeredAt);
    }
    this.#schedule();
  }

  setHost(host: Host): void {
    this.#planner.setHost(host);
    this.#schedule();
  }

  /** For when the first full lists are in. Until then nothing reaches the kernel. */
  start(loops: readonly Loop[]): void {
    this.#loops = loops;
    this.#schedule();
  }

  #schedule(): void {
    const loops = this.#loops;
    if (!loops || this.#isFlushing) return;
    this.#isFlushing = true;
    setImmediate(() => this.#flush(loops).catch((error) => this.#listener.onBroken(error)));
  }

  async #flush(loops: readonly Loop[]): Promise<void> {
    const triggeredAt = this.#triggeredAt;
    this.#triggeredAt = { IPv4: [], IPv6: [] };
    const pacer = new Pacer();
    const steps = this.#planner.flushInSteps();
    let step = steps.next();
    for (; !step.done; step = steps.next()) if (pacer.due()) await pacer.pause();
    for (const loop of loops) this.#handOver(loop, step.value, triggeredAt[loop.family]);
    this.#listener.onPlanned(step.value.notices);
    this.#isFlushing = false;
    if (this.#planner.needsFlush) this.#schedule();
  }

  #handOver(loop: Loop, update: PlanUpdate, triggeredAt: readonly number[]): void {
    const { changed, nodeRulesChanged } = update[loop.family];
    const plan = this.#planner.plan(loop.family);
    // The loop takes a new object for new rules, and a survey that finds nothing new still makes one.
    const node = (nodeRulesChanged ? undefined : this.#nodeRules.get(loop.family)) ?? plan.node;
    this.#nodeRules.set(loop.family, node);
    loop.update(node, new Map(changed.map((key) => [key, plan.services.get(key)])), triggeredAt);
  }
}
