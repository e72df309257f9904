// One family's loop, and all that follows from what it does: the followers, metrics, logs and Events.
import type { Family } from '../base/address.js';
import { describeError } from '../base/errors.js';
import type { PortGroup } from '../base/http.js';
import type { Logger } from '../base/log.js';
import type { Settings } from '../config/settings.js';
import type { DataplaneMode } from '../dataplane/dataplane.js';
import { loadMode } from '../dataplane/modes.js';
import type { Applied, Follower, FollowerContext, FollowerReports } from '../followers/follower.js';
import { FOLLOWERS } from '../followers/list.js';
import type { FamilyPlan } from '../model/plan.js';
import type { FamilyStatus } from '../model/status.js';
import { FamilyLoop, type LoopListener, type Pass } from './loop/family-loop.js';
import type { Write, WriteKind } from './loop/writer.js';
import type { Telemetry } from './metrics/telemetry.js';
import { dataplaneOptions } from './node.js';

export interface Shared {
  readonly settings: Settings;
  readonly log: Logger;
  readonly mode: DataplaneMode;
  readonly telemetry: Telemetry;
  readonly healthCheckGroup: PortGroup;
  readonly cluster?: FollowerContext['cluster'];
  warnService: FollowerReports['warnService'];
  tellService: FollowerReports['tellService'];
  inheritsRules(): boolean;
  /** A sync has ended, well or not, or a check is due. */
  onProgress(): void;
}

export class FamilyProxy implements LoopListener {
  readonly loop: FamilyLoop;
  readonly #family: Family;
  readonly #labels: { readonly ip_family: Family };
  readonly #shared: Shared;
  readonly #log: Logger;
  readonly #followers: readonly Follower[];
  #endFirstTry = (): void => undefined;
  /** Resolves when the first sync has succeeded or failed, or will never come. */
  readonly firstTry = new Promise<void>((resolve) => {
    this.#endFirstTry = resolve;
  });
  #hasSynced = false;
  #isRepairing = false;
  #failure?: string;

  constructor(family: Family, shared: Shared, firstSyncs: () => Promise<unknown>) {
    const { settings, log, mode } = shared;
    const { syncPeriodMs, minSyncPeriodMs } = settings;
    this.#family = family;
    this.#labels = { ip_family: family };
    this.#shared = shared;
    this.#log = log;
    this.loop = new FamilyLoop({
      family,
      syncPeriodMs,
      minSyncPeriodMs,
      restsUnderChurn: settings.plan.mode === 'iptables',
      listener: this,
      open: (onDrift, requestTidy) => mode.open(family, dataplaneOptions(settings, log), onDrift, requestTidy),
    });
    const context = this.#followerContext(firstSyncs);
    this.#followers = FOLLOWERS.map((Kind) => new Kind(context));
  }

  get status(): FamilyStatus {
    const { waiting, setAside } = this.loop.backlog;
    const { healthy, updatedAt } = this.loop.health();
    return {
      node: this.loop.written?.plan?.node,
      updatedAt,
      healthy,
      waiting: waiting.size,
      failure: this.#failure,
      setAside,
    };
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    this.#endFirstTry();
    await Promise.all(this.#followers.map((follower) => follower.stop()));
  }

  async beforeFirstSync(wanted: FamilyPlan): Promise<void> {
    await Promise.all(this.#followers.map((follower) => follower.prepare?.(wanted)));
  }

  onCheckDue(depth: 'quick' | 'full'): void {
    for (const follower of this.#followers) follower.check?.(depth);
    this.#shared.onProgress();
  }

  onQueued(): void {
    this.#shared.telemetry.kube.queued(this.#family);
  }

  onWritten({ kind, changes, report }: Write): void {
    this.#follow({ changes, isFull: kind === 'full' });
    this.#shared.telemetry.kube.written(this.#family, changes, report);
    this.#shared.telemetry.own.written(this.#family, { kind, changes, report });
  }

  onWriteFailed(kind: WriteKind): void {
    this.#shared.telemetry.kube.writeFailed(this.#family, kind);
  }

  onPassed(pass: Pass): void {
    const services = this.#shared.telemetry.own.served[this.#family];
    const fields = { family: this.#family, services, milliseconds: Number((pass.seconds * 1000).toFixed(1)) };
    this.#shared.telemetry.kube.passed(this.#family, pass);
    this.#shared.telemetry.notePending();
    this.#endFirstTry();

    if (!this.#hasSynced) this.#log.info('The rules are in place', fields);
    else if (this.#failure !== undefined) this.#log.info('Syncing works again', fields);
    else if (this.#isRepairing && pass.kind === 'full') this.#log.info('Repaired the rules', fields);
    else if (pass.changed > 0 || pass.kind === 'full') {
      this.#log.verbose(2, 'Synced', { ...fields, kind: pass.kind, changed: pass.changed });
    }
    if (pass.kind === 'full') this.#isRepairing = false;
    this.#hasSynced = true;
    this.#failure = undefined;
    this.#shared.onProgress();
  }

  onFailed(error: unknown, retryInMs: number): void {
    const fields = { family: this.#family, error: describeError(error), retryInMs };
    if (fields.error === this.#failure) this.#log.verbose(2, 'Still cannot sync the rules', fields);
    else this.#log.error('Cannot sync the rules, and will keep trying', fields);
    this.#failure = fields.error;
    this.#endFirstTry();
    this.#shared.telemetry.own.failures.inc(this.#labels);
    this.#shared.onProgress();
  }

  onVerified(): void {
    this.#shared.telemetry.kube.inSync(this.#family);
  }

  onDrift(what: string): void {
    this.#isRepairing = true;
    this.#log.warn('Something else changed the rules; repairing them', { family: this.#family, drift: what });
    this.#shared.telemetry.own.drift.inc(this.#labels);
  }

  onSetAside(key: string, error: Error): void {
    const { settings, warnService, telemetry } = this.#shared;
    const outcome =
      this.loop.applied.has(key) || this.loop.written?.kept.has(key)
        ? 'Its earlier rules stay'
        : 'It has no rules there';
    const refusal = `The kernel of node ${settings.plan.nodeName} refuses this Service's ${this.#family} rules`;
    warnService(key, 'KernelRefused', 'Sync', `${refusal}. ${outcome} until a retry succeeds: ${describeError(error)}`);
    telemetry.own.refusals.inc(this.#labels);
  }

  onRestored(key: string): void {
    this.#log.info('The kernel now takes a Service that was set aside', { service: key, family: this.#family });
  }

  #follow(write: Omit<Applied, 'plan'>): void {
    const { plan, kept } = this.loop.written ?? {};
    if (plan) for (const follower of this.#followers) follower.follow({ plan, kept, ...write });
  }

  #followerContext(firstSyncs: () => Promise<unknown>): FollowerContext {
    const { settings, log, warnService, telemetry, healthCheckGroup: ports, inheritsRules } = this.#shared;
    const [family, { mode, nodeName }] = [this.#family, settings.plan];
    return {
      ...{ family, mode, nodeName, settings, log, ports, firstSyncs, inheritsRules },
      cluster: this.#shared.cluster,
      isHealthy: () => this.loop.health().healthy,
      cleanUpMode: async (name) => (await loadMode(name)).cleanUp(family, dataplaneOptions(settings, log), mode),
      drainIpvs: async () => (await (await loadMode('ipvs')).drain?.(family, mode)) ?? false,
      readClients: async (name, plans) => (await (await loadMode(name)).readClients?.(family, plans, mode)) ?? [],
      adoptClients: (clients) => this.loop.adoptClients(clients),
      followAgain: () => this.#follow({ changes: [], isFull: true }),
      report: {
        failure:
          (work) =>
          (error, { isRepeat }) => {
            if (!isRepeat) log.error(`Cannot ${work}, and will keep trying`, { family, error });
            if (work === "remove an earlier proxy's rules") telemetry.kube.cleanUpFailed(family);
            if (work === 'remove stale conntrack entries') telemetry.own.cleaningFailures.inc(this.#labels);
          },
        repaired: (drift) => {
          log.warn('Something else changed the firewall; repaired it', { family, drift });
          telemetry.own.drift.inc(this.#labels);
        },
        warnService,
        tellService: this.#shared.tellService,
        cleanedConntrack: (seconds, deleted) => telemetry.kube.reconciled(family, seconds, deleted),
      },
    };
  }
}
