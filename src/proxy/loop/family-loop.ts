// Decides when one family's dataplane is written and checked. It makes one call at a time: a change starts a write at
// once when the dataplane is free, and otherwise joins the next batch. Families share nothing, failures included.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Family } from '../../base/address.js';
import { Backoff } from '../../base/task.js';
import type { Dataplane, PortTraffic } from '../../dataplane/dataplane.js';
import type { FamilyPlan, KnownClient, NodeRules, ServicePlan } from '../../model/plan.js';
import { Backlog, type BacklogListener } from './backlog.js';
import { ChurnBrake, type WantedPlans } from './batches.js';
import { overlay, type WriteKind, type WriteListener, Writer } from './writer.js';

const QUICK_CHECK_MS = 1500;
const FIRST_RETRY_MS = 50;
const RETRY_CAP_MS = 5000;
/** Keeps a fight with a program that undoes every repair from taking a whole core. */
const REPAIR_GAP_MS = 200;

export interface Pass {
  readonly kind: WriteKind;
  readonly changed: number;
  readonly seconds: number;
  /** When the changes that it carried happened at their origin, in milliseconds since 1970. */
  readonly triggeredAt: readonly number[];
}

export interface LoopListener extends WriteListener, BacklogListener {
  /** Must not reject. */
  beforeFirstSync(wanted: FamilyPlan): Promise<void>;
  onQueued(): void;
  onCheckDue(depth: 'quick' | 'full'): void;
  onPassed(pass: Pass): void;
  onFailed(error: unknown, retryInMs: number): void;
  /** A full check found the kernel as it should be. */
  onVerified(): void;
  onDrift(what: string): void;
}

export interface LoopOptions {
  readonly family: Family;
  readonly syncPeriodMs: number;
  readonly minSyncPeriodMs: number;
  /** For a mode whose writes cost the same whatever their size, so that larger batches are cheaper. */
  readonly restsUnderChurn?: boolean;
  readonly listener: LoopListener;
  open(onDrift: (what: string) => void, requestTidy: () => void): Promise<Dataplane>;
}

export interface FamilyHealth {
  readonly healthy: boolean;
  /** In milliseconds since 1970. Undefined before the first sync. */
  readonly updatedAt?: number;
  readonly hasServices: boolean;
}

export class FamilyLoop {
  readonly family: Family;
  readonly backlog: Backlog;
  readonly #options: LoopOptions;
  readonly #listener: LoopListener;
  readonly #backoff: Backoff;
  readonly #brake = new ChurnBrake();
  readonly #checkTimers: NodeJS.Timeout[] = [];
  #opened?: { readonly dataplane: Dataplane; readonly writer: Writer };
  #node?: NodeRules;
  #needsSync = true;
  #driftIsKnown = false;
  #isTidyDue = false;
  #dueCheck?: 'quick' | 'full';
  /** When the oldest work was queued that is still waiting, and the oldest that is being written. Monotonic. */
  #waitingSince?: number;
  #writingSince?: number;
  #notBefore = 0;
  #repairedAt = Number.NEGATIVE_INFINITY;
  #updatedAt?: number;
  #hasServices = false;
  #wakeTimer?: NodeJS.Timeout;
  #running?: Promise<void>;
  #isStarted = false;
  #stopped = false;

  constructor(options: LoopOptions) {
    this.family = options.family;
    this.#options = options;
    this.#listener = options.listener;
    this.backlog = new Backlog(options.listener, () => this.#queue());
    this.#backoff = new Backoff(FIRST_RETRY_MS, Math.min(RETRY_CAP_MS, options.syncPeriodMs / 2));
  }

  /** The Services that the kernel holds. */
  get applied(): ReadonlyMap<string, ServicePlan> {
    return this.#opened?.writer.applied ?? new Map();
  }

  /** Absent until the dataplane is open. */
  get written(): Pick<Writer, 'plan' | 'kept'> | undefined {
    return this.#opened?.writer;
  }

  /** Writes nothing. If it fails, each sync tries again. */
  async open(): Promise<Writer> {
    if (!this.#opened) {
      const dataplane = await this.#options.open(
        (what) => this.#drifted(what),
        () => {
          this.#isTidyDue = true;
          this.#wake();
        },
      );
      this.#opened = { dataplane, writer: new Writer(this.family, dataplane, this.#listener) };
    }
    return this.#opened.writer;
  }

  adoptClients(clients: readonly KnownClient[]): void {
    this.#opened?.dataplane.adoptClients?.(clients);
  }

  /** The first call must name every Service: the kernel is then made to hold these and no others. */
  update(node: NodeRules, changed: WantedPlans, triggeredAt: readonly number[] = []): void {
    if (this.#stopped || (node === this.#node && changed.size === 0 && triggeredAt.length === 0)) return;
    if (node !== this.#node) this.#needsSync = true;
    this.#node = node;
    this.backlog.add(changed, triggeredAt, !this.#isStarted);
    this.#hasServices ||= [...changed.values()].some(Boolean);
    this.#listener.onQueued();
    this.#queue();
  }

  /** Unhealthy once work has waited for two sync periods. A silent source queues none, so it cannot fail this. */
  health(): FamilyHealth {
    const since = this.#writingSince ?? this.#waitingSince;
    const healthy = since === undefined || performance.now() - since < 2 * this.#options.syncPeriodMs;
    return { healthy, updatedAt: this.#updatedAt, hasServices: this.#hasServices };
  }

  async readTraffic(): Promise<readonly PortTraffic[]> {
    return this.#opened && this.#updatedAt !== undefined ? this.#opened.dataplane.readTraffic() : [];
  }

  /** Lets the write in flight finish. The rules stay. */
  async stop(): Promise<void> {
    this.#stopped = true;
    for (const timer of [this.#wakeTimer, ...this.#checkTimers]) clearTimeout(timer);
    await this.#running;
    this.backlog.stop();
    await this.#opened?.dataplane.close();
  }

  /** Lets it write. Call it after the first `update`. */
  start(): void {
    const node = this.#node;
    if (!node || this.#stopped) return;
    this.#isStarted = true;
    this.#waitingSince = performance.now();
    this.#occupy(() => this.#listener.beforeFirstSync({ node, services: overlay(new Map(), this.backlog.waiting) }));
    const request = (depth: 'quick' | 'full'): void => {
      if (this.#dueCheck !== 'full') this.#dueCheck = depth;
      this.#listener.onCheckDue(depth);
      this.#wake();
    };
    this.#checkTimers.push(
      setInterval(request, QUICK_CHECK_MS, 'quick'),
      setInterval(request, Math.min(this.#options.syncPeriodMs, 2 ** 31 - 1), 'full'),
    );
  }

  #drifted(what: string): void {
    if (!this.#isStarted || this.#driftIsKnown) return;
    this.#driftIsKnown = true;
    this.#needsSync = true;
    this.#listener.onDrift(what);
    // A repair does not wait for `minSyncPeriod`, but it does wait out the back-off after a failure.
    if (this.#writingSince === undefined) this.#notBefore = this.#repairedAt + REPAIR_GAP_MS;
    this.#queue();
  }

  #queue(): void {
    if (!this.#isStarted) return;
    this.#waitingSince ??= performance.now();
    this.#wake();
  }

  #wake(): void {
    if (this.#running || this.#stopped || !this.#isStarted) return;
    const step = this.#nextStep();
    if (step) this.#occupy(step);
  }

  /** The step starts a microtask later, so that a dataplane that reports drift from within a call finds the loop busy. */
  #occupy(step: () => Promise<void>): void {
    this.#running = Promise.resolve()
      .then(step)
      .finally(() => {
        this.#running = undefined;
        this.#wake();
      });
  }

  #nextStep(): (() => Promise<void>) | undefined {
    const hasWork = this.#waitingSince !== undefined;
    const waitMs = this.#notBefore - performance.now();
    const mayCheck = this.#dueCheck !== undefined && !this.#needsSync;
    clearTimeout(this.#wakeTimer);
    // A due check goes first, or steady churn would starve it.
    if (mayCheck) return () => this.#check();
    if (this.#isTidyDue && !this.#needsSync) return () => this.#tidy();
    if (!hasWork) return undefined;
    if (waitMs <= 0) return () => this.#write();
    this.#wakeTimer = setTimeout(() => this.#wake(), Math.ceil(waitMs));
    return undefined;
  }

  async #check(): Promise<void> {
    const depth = this.#dueCheck ?? 'quick';
    try {
      const drift = await this.#opened?.dataplane.findDrift(depth);
      if (drift !== undefined) this.#drifted(drift);
      else if (depth === 'full' && this.#waitingSince === undefined) this.#verified();
    } catch (error) {
      this.#failed(error);
    }
    // Checks that fell due meanwhile are dropped, so that slow ones cannot keep changes waiting for ever.
    if (depth === 'full' || this.#dueCheck === 'quick') this.#dueCheck = undefined;
  }

  async #tidy(): Promise<void> {
    this.#isTidyDue = false;
    try {
      const report = await this.#opened?.dataplane.tidy?.();
      if (report) this.#listener.onWritten({ kind: 'partial', changes: [], report });
    } catch (error) {
      this.#failed(error);
    }
  }

  #verified(): void {
    this.#updatedAt = Date.now();
    this.#listener.onVerified();
  }

  async #write(): Promise<void> {
    const node = this.#node;
    if (!node) return;
    const startedAt = performance.now();
    const isRepair = this.#driftIsKnown;
    const kind = this.#needsSync || this.#opened?.writer.needsSync(this.backlog.waiting) ? 'full' : 'partial';
    const batch = this.backlog.take(this.applied, kind === 'partial' && this.#options.minSyncPeriodMs === 0);
    const { wanted, triggeredAt } = batch;
    this.#needsSync = false;
    this.#driftIsKnown = false;
    this.#writingSince ??= this.#waitingSince;
    this.#waitingSince = batch.isAll ? undefined : startedAt;
    try {
      const writer = this.#opened?.writer ?? (await this.open());
      this.backlog.settle(batch, await (kind === 'full' ? writer.sync(node, wanted) : writer.apply(wanted)));
      const now = performance.now();
      if (isRepair) this.#repairedAt = now;
      this.#notBefore = this.#driftIsKnown
        ? this.#repairedAt + REPAIR_GAP_MS
        : now + (batch.isAll ? this.#restMs(kind, startedAt, now) : 0);
      this.#writingSince = undefined;
      this.#updatedAt = Date.now();
      this.#hasServices = writer.applied.size > 0 || this.backlog.waiting.size > 0;
      this.#backoff.reset();
      const seconds = (now - startedAt) / 1000;
      this.#listener.onPassed({ kind, changed: wanted.size, seconds, triggeredAt });
    } catch (error) {
      this.backlog.putBack(batch, this.applied);
      this.#failed(error);
    }
    // A small write needs no turn of the event loop, so a run of pieces would keep new changes from even being read.
    if (!batch.isAll) await sleep(1);
  }

  #restMs(kind: WriteKind, startedAt: number, endedAt: number): number {
    const { minSyncPeriodMs, restsUnderChurn } = this.#options;
    const mayBrake = restsUnderChurn && kind === 'partial';
    return Math.max(minSyncPeriodMs, mayBrake ? this.#brake.restAfter(startedAt, endedAt) : 0);
  }

  #failed(error: unknown): void {
    const retryInMs = this.#backoff.nextDelayMs();
    this.#needsSync = true;
    this.#notBefore = performance.now() + retryInMs;
    this.#waitingSince ??= performance.now();
    this.#listener.onFailed(error, retryInMs);
  }
}
