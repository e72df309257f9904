// Starts the parts of a running proxy in order, and stops them in reverse.

import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Handler, PortGroup } from '../base/http.js';
import type { AdjustableLogger } from '../base/log.js';
import { VERSION } from '../base/version.js';
import type { ListenAddress, Settings } from '../config/settings.js';
import { loadMode } from '../dataplane/modes.js';
import { watchHost } from '../kernel/host.js';
import { openSharedPort } from '../kernel/shared-port.js';
import { withSetup } from '../model/balancer/service.js';
import type { Capabilities } from '../model/capabilities.js';
import type { ClusterEvent } from '../model/objects.js';
import type { PlanOptions } from '../model/options.js';
import { Planner } from '../model/planner.js';
import type { ProxyStatus } from '../model/status.js';
import { openSource } from '../source/open.js';
import type { Source } from '../source/source.js';
import { limitInlining, limitYoungHeap } from './engine.js';
import { Families } from './families.js';
import type { Shared } from './family.js';
import { Feed } from './feed.js';
import { Handover } from './handover.js';
import { adminRoutes } from './http/admin.js';
import { type FixedPort, serveFixedPort } from './http/fixed-port.js';
import { type HealthState, hasRulesInForce, healthRoutes } from './http/health.js';
import { statusRoutes } from './http/status.js';
import type { MetalLb } from './metallb.js';
import { Telemetry } from './metrics/telemetry.js';
import { adjustOomScore, prepareNode, withRetries } from './node.js';
import { API_WAITS, NO_WAITS, OwnNode } from './own-node.js';
import type { PeerWatch } from './peers.js';

/** Until the Node is read, /healthz would fail, and a load balancer prefers a late answer to that. */
const NODE_ANSWER_WAIT_MS = 2000;

/** Resolves once the signal has stopped it, and rejects when it cannot go on. Either way the rules stay. */
export async function runProxy(settings: Settings, log: AdjustableLogger, signal: AbortSignal): Promise<void> {
  const proxy = new RunningProxy(settings, log);
  const stop = (): void => proxy.end();
  signal.addEventListener('abort', stop);
  try {
    if (!signal.aborted) await proxy.run();
  } finally {
    signal.removeEventListener('abort', stop);
  }
}

class RunningProxy {
  readonly #settings: Settings;
  readonly #log: AdjustableLogger;
  readonly #ending = new AbortController();
  readonly #ended = once(this.#ending.signal, 'abort');
  readonly #closers: (() => unknown)[] = [];
  readonly #families = new Families();
  readonly #node: OwnNode;
  readonly #telemetry: Telemetry;
  readonly #handover: Handover;
  /** The health port's and the health check ports', which stay open until the next proxy has its own. */
  readonly #healthPorts: Record<'proxy' | 'services', PortGroup>;
  #source?: Source;
  #peers?: PeerWatch;
  #metalLb?: MetalLb;
  #isPlanned = false;
  #hasTriedSync = false;
  #isReady = false;
  #capabilities?: Capabilities;
  #failure?: unknown;
  #freezeYoungHeap?: () => void;

  constructor(settings: Settings, log: AdjustableLogger) {
    this.#settings = settings;
    this.#log = log;
    this.#handover = new Handover(log);
    const sharedPorts = (): PortGroup => new PortGroup(log, { open: openSharedPort });
    this.#healthPorts = { proxy: sharedPorts(), services: sharedPorts() };
    this.#node = new OwnNode(settings.plan, log, (error) => this.end(error));
    this.#telemetry = new Telemetry(settings, log, {
      currentAt: () => this.#source?.currentAt(),
      clusterRelease: async () => this.#source?.release?.(),
      isReady: () => this.#isReady,
      loops: () => this.#families.loops,
    });
  }

  /** Only the first reason counts: what fails after it fails because of it. */
  end(failure?: unknown): void {
    if (this.#ending.signal.aborted) return;
    this.#failure = failure;
    this.#ending.abort();
  }

  async run(): Promise<void> {
    await this.#start().catch((error) => this.end(error));
    this.#freezeYoungHeap?.();
    await this.#ended;
    this.#updateReadiness();
    for (const close of this.#closers.reverse()) await close();
    await this.#handover.handOver();
    await Promise.all(Object.values(this.#healthPorts).map((group) => group.closeAll()));
    if (this.#failure !== undefined) throw this.#failure;
    this.#log.info('Stopped; the rules stay in place');
  }

  async #start(): Promise<void> {
    const [settings, log, signal] = [this.#settings, this.#log, this.#ending.signal];
    const { mode: modeName, nodeName } = settings.plan;
    log.info('Starting Fairlead', { version: VERSION, mode: modeName, node: nodeName, source: settings.source.kind });
    if (settings.modeIsDefault && modeName === 'iptables') {
      log.info("No mode was given, so kube-proxy's default applies; --proxy-mode=nftables is faster");
    }
    if (settings.readyFile) rmSync(settings.readyFile, { force: true });
    const observer = settings.source.kind === 'api' ? this.#telemetry.observeClient() : undefined;
    const withOtherNodes = Boolean(settings.plan.balancer ?? settings.plan.avoidsDeadNodes);
    const { balancer } = settings.plan;
    if (balancer?.namespace)
      this.#metalLb = new (await import('./metallb.js')).MetalLb(settings, balancer.namespace, balancer.setup, log);
    const resources = this.#metalLb && { more: this.#metalLb.resources.followed, withLabels: true };
    const source = await openSource(settings.source, { nodeName, log, observer, withOtherNodes, ...resources });
    this.#source = source;
    this.#closers.push(() => source.stop());
    limitInlining();
    this.#freezeYoungHeap = limitYoungHeap();

    // The lists arrive while the kernel's side is made ready.
    const feed = new Feed({
      onPlanned: (notices) => {
        for (const { service, reason, message } of notices)
          warn(`${service.namespace}/${service.name}`, reason, 'Plan', message);
        this.#telemetry.notePending();
      },
      onBroken: (error) => this.end(error),
    });
    const publish =
      (type: 'Normal' | 'Warning'): Shared['warnService'] =>
      (key, reason, action, note) => {
        const [namespace = '', name = ''] = key.split('/');
        if (type === 'Warning') log.warn('A Service needs attention', { service: key, reason, detail: note });
        const regarding = { kind: 'Service', namespace, name, uid: feed.uidOf(key) } as const;
        source.publish({ type, regarding, reason, action, note });
      };
    const warn = publish('Warning');
    if (withOtherNodes) await this.#openPeers(feed, source);
    const listed = new Promise<void>((onReady) => {
      source.start({ onEvent: (event) => this.#record(event, feed), onReady }).catch((error) => this.end(error));
    });
    await this.#openKernel(feed, { warnService: warn, tellService: publish('Normal') });

    const takeOver = async (): Promise<void> => {
      await this.#handover.takeOver(settings.metricsAddress, signal, () => this.#updateReadiness());
      await this.#servePorts(feed, Promise.race([listed, sleep(NODE_ANSWER_WAIT_MS)]));
    };
    const plan = async (): Promise<void> => {
      await Promise.race([listed, this.#ended]);
      signal.throwIfAborted();
      await this.#node.waitUntilUsable(settings.source.kind === 'api' ? API_WAITS : NO_WAITS, signal);
      this.#families.require(this.#node.primaryFamily);
      this.#node.checkPodFamily(this.#families.loops.length === 1);
      this.#metalLb?.start((setup) => feed.setBalancerSetup(setup));
      await feed.start(new Planner(this.#planOptions, this.#capabilities), this.#families.loops);
      this.#peers?.start();
      this.#isPlanned = true;
      this.#updateReadiness();
    };
    await Promise.all([takeOver(), plan()].map((step) => step.catch((error) => this.end(error))));
    signal.throwIfAborted();

    await prepareNode(settings, log);
    for (const loop of this.#families.loops) loop.start();
    // `kubectl describe node` finds a node's Events by its name in place of its uid.
    const regarding = { kind: 'Node', name: nodeName, uid: nodeName } as const;
    source.publish({ type: 'Normal', regarding, reason: 'Starting', action: 'StartKubeProxy', note: '' });
    await Promise.race([this.#families.firstTries(), this.#ended]);
    this.#hasTriedSync = true;
    this.#updateReadiness();
    await this.#handover.finishTakeOver();
  }

  /** Changes nothing on the node, and throws if the mode cannot run. */
  async #openKernel(feed: Feed, events: Pick<Shared, 'warnService' | 'tellService'>): Promise<void> {
    const [settings, log] = [this.#settings, this.#log];
    const mode = await loadMode(settings.plan.mode);
    this.#capabilities = await withRetries('probe the kernel', log, () => mode.capabilities());
    adjustOomScore(settings.oomScoreAdj, log);
    const host = await watchHost((latest) => {
      feed.setHost(latest);
      this.#peers?.setHost(latest);
    }, log);
    this.#closers.push(
      () => host.close(),
      () => this.#families.stop(),
    );
    await this.#families.open({
      ...{ settings, log, mode, ...events },
      cluster: this.#peers,
      telemetry: this.#telemetry,
      healthCheckGroup: this.#healthPorts.services,
      inheritsRules: () => this.#handover.predecessor !== undefined,
      onProgress: () => this.#updateReadiness(),
    });
  }

  async #openPeers(feed: Feed, source: Source): Promise<void> {
    const peers = new (await import('./peers.js')).PeerWatch({
      nodeName: this.#settings.plan.nodeName,
      log: this.#log,
      metrics: this.#telemetry.metrics,
      currentAt: () => source.currentAt(),
      onDeadNodes: (dead) => feed.setDeadNodes(dead),
      onBroken: (error) => this.end(error),
    });
    this.#peers = peers;
    this.#metalLb?.attach(peers, this.#telemetry.metrics, source);
    this.#closers.push(
      () => peers.stop(),
      () => this.#metalLb?.stop(),
    );
  }

  get #planOptions(): PlanOptions {
    return withSetup(this.#settings.plan, this.#metalLb?.resources.setup);
  }

  #record(event: ClusterEvent, feed: Feed): void {
    if (this.#metalLb?.resources.takes(event)) return;
    if (event.kind === 'Node') this.#peers?.record(event.key, event.object);
    if (event.kind === 'Node' && event.key === this.#settings.plan.nodeName) this.#node.record(event.object);
    if (event.kind === 'Service' || event.kind === 'EndpointSlice') this.#telemetry.kube.changeSeen(event.kind);
    feed.record(event);
  }

  /** A DaemonSet stops the old pod only once the new one is ready, so waiting for another Fairlead has to count. */
  #updateReadiness(): void {
    const isStandingBy = this.#isPlanned && !this.#hasTriedSync && this.#handover.predecessor === 'Fairlead';
    const isReady = !this.#ending.signal.aborted && (isStandingBy || hasRulesInForce(this.#health()));
    const { readyFile } = this.#settings;
    if (isReady === this.#isReady) return;
    this.#isReady = isReady;
    try {
      if (readyFile && isReady) writeFileSync(readyFile, '');
      else if (readyFile) rmSync(readyFile, { force: true });
    } catch (error) {
      this.#log.error('Cannot update the ready file', { error });
    }
  }

  async #servePorts(feed: Feed, nodeKnown: Promise<unknown>): Promise<void> {
    const [settings, log] = [this.#settings, this.#log];
    const serve = async (name: FixedPort['name'], address: ListenAddress, handler: Handler, group: PortGroup) => {
      const binding = await serveFixedPort(
        { name, address, handler, hardFail: settings.bindAddressHardFail },
        group,
        log,
      );
      this.#closers.push(() => binding.stop());
    };
    const health = healthRoutes(
      () => this.#health(),
      (path, status) => this.#telemetry.kube.healthAnswered(path, status),
      nodeKnown,
    );
    if (settings.healthzAddress) await serve('health', settings.healthzAddress, health, this.#healthPorts.proxy);
    const status = statusRoutes(
      () => this.#status(),
      () => this.#families.loops.map(({ applied }) => applied),
      () => feed.objects(),
    );
    const metrics = new PortGroup(log);
    // Closed after the last write, since a proxy without the lock takes this port's end for ours.
    this.#closers.unshift(() => metrics.closeAll());
    await serve(
      'metrics',
      settings.metricsAddress,
      adminRoutes(settings, log, () => this.#telemetry.render(), status),
      metrics,
    );
  }

  #status(): ProxyStatus {
    return {
      version: VERSION,
      options: this.#planOptions,
      capabilities: this.#capabilities,
      currentAt: this.#source?.currentAt(),
      families: this.#families.status,
      ...this.#peers?.status,
      ...this.#metalLb?.status,
      errors: this.#log.lastErrors,
    };
  }

  #health(): HealthState {
    const { node, primaryFamily } = this.#node;
    // Manifests need not hold a Node, and without one nothing can say that the node is leaving.
    const isEligibleWithoutNode = this.#settings.source.kind === 'manifests' && this.#source?.currentAt() !== undefined;
    return {
      families: new Map(this.#families.loops.map((loop) => [loop.family, loop.health()])),
      primary: primaryFamily,
      nodeEligible: node ? !node.leaving : isEligibleWithoutNode,
    };
  }
}
