import { setTimeout as delay } from 'node:timers/promises';
import { describeError } from '../../base/errors.js';
import type { ClusterEvent, ServiceObject } from '../../model/objects.js';
import { describeUrl } from '../credentials/access.js';
import { findProxyAccess } from '../credentials/kubeconfig.js';
import { hasStatus } from '../decode/codec.js';
import { type AnyKind, KINDS } from '../kinds/index.js';
import { nodeKind } from '../kinds/node.js';
import type { ApiSettings, KubernetesEvent, NamedObject, Source, SourceListener, SourceOptions } from '../source.js';
import { ApiClient } from './client.js';
import { Collection } from './collection.js';
import { EventPublisher } from './event-publisher.js';
import { Reflector } from './reflector.js';
import { type Timing, TokenBucket, timingFromEnvironment } from './timing.js';

/** Rules that begin without the optional kinds would soon change again, so these are given a moment more. */
const OPTIONAL_WAIT_MS = 500;
/**
 * Without MetalLB's resources a restart would withdraw addresses, and without the Nodes it would cut off port ranges.
 * But a dead conversion webhook must not stop all Services.
 */
const LONG_WAIT_MS = 10_000;
const WRITE_SILENCE_MS = 65_000;
const RELEASE_KEPT_MS = 600_000;
/** Every node would hear of every other's status. So a large cluster's Nodes are listed instead, five to a second. */
const OTHER_NODES = { mostWatched: 500, restMsAnObject: 200 };

function mayAimRangesAtNode(service: ServiceObject): boolean {
  return service.portRanges !== undefined && service.externalIPs.length + service.ingress.length > 0;
}

export class ApiSource implements Source {
  readonly #settings: ApiSettings;
  readonly #options: SourceOptions & { readonly timing: Timing; readonly signal: AbortSignal };
  readonly #stopping = new AbortController();
  readonly #required: Reflector[] = [];
  readonly #running: Promise<void>[] = [];
  readonly #publisher: EventPublisher;
  #client: ApiClient | undefined;
  #release: { name?: string; staleAt: number } = { staleAt: 0 };
  #isReady = false;
  #readyTimer: NodeJS.Timeout | undefined;

  constructor(settings: ApiSettings, options: SourceOptions, timing = timingFromEnvironment()) {
    this.#settings = settings;
    this.#options = { ...options, timing, signal: this.#stopping.signal };
    this.#publisher = new EventPublisher(this.#options);
  }

  /** Resolves once the credentials are read. The server may still be down. */
  async start(listener: SourceListener): Promise<void> {
    const { log, signal } = this.#options;
    const { qps, burst, contentType, acceptContentTypes } = this.#settings;
    const access = await findProxyAccess(this.#settings);
    const limiter = qps > 0 ? new TokenBucket(qps, Math.max(burst, 1)) : undefined;
    const types = (acceptContentTypes || contentType).split(',').map((type) => type.trim());
    const client = new ApiClient(access, { ...this.#options, limiter, types, hasUser: false });
    log.info('Following the API server', { server: describeUrl(access.server) });
    if (access.isInsecure) log.warn("The API server's certificate is not verified (insecure-skip-tls-verify)");

    const awaited = new Set<AnyKind>();
    const becomeReady = () => {
      if (this.#isReady || signal.aborted) return;
      this.#isReady = true;
      listener.onReady();
    };
    const { more: further } = this.#options;
    /** Services whose ranges wait for the other Nodes, since a range must not take ports of a node's address. */
    const withheld = new Map<string, ClusterEvent>();
    const follow = (kind: AnyKind, onEvent: (event: ClusterEvent) => void, more = {}, onListed?: () => void): void => {
      awaited.add(kind);
      const namespace = further?.kinds.includes(kind) ? further.namespace : undefined;
      const reflector = new Reflector(new Collection(kind, client, { ...this.#options, namespace }), {
        ...this.#options,
        ...more,
        onEvent: (event) => signal.aborted || onEvent(event),
        onListed: () => {
          onListed?.();
          awaited.delete(kind);
          if (awaited.size === 0) becomeReady();
          else if ([...awaited].every((each) => each.isOptional))
            this.#readyTimer ??= setTimeout(
              becomeReady,
              further || withheld.size > 0 ? LONG_WAIT_MS : OPTIONAL_WAIT_MS,
            );
        },
      });
      if (!kind.isOptional) this.#required.push(reflector);
      this.#running.push(reflector.run());
    };
    let otherNodes: 'asked' | 'listed' | undefined;
    const followOtherNodes = (): void => {
      const { nodeName } = this.#options;
      const others: AnyKind = {
        ...nodeKind,
        scope: 'cluster',
        fieldSelector: `metadata.name!=${nodeName}`,
        isOptional: true,
      };
      otherNodes = 'asked';
      follow(
        others,
        (event) => event.key === nodeName || listener.onEvent(event),
        OTHER_NODES,
        () => {
          otherNodes = 'listed';
          for (const event of signal.aborted ? [] : withheld.values()) listener.onEvent(event);
          withheld.clear();
        },
      );
    };
    for (const kind of [...KINDS, ...(further?.kinds ?? [])]) {
      follow(kind, (event) => {
        if (event.kind !== 'Service' || otherNodes === 'listed') return listener.onEvent(event);
        withheld.delete(event.key);
        if (!event.object || !mayAimRangesAtNode(event.object)) return listener.onEvent(event);
        if (!otherNodes) followOtherNodes();
        withheld.set(event.key, event);
        listener.onEvent({ ...event, object: { ...event.object, portRanges: undefined } });
      });
    }
    if (this.#options.withOtherNodes) followOtherNodes();
    this.#client = client;
    this.#publisher.start(client);
  }

  currentAt(): number | undefined {
    return this.#isReady ? Math.min(...this.#required.map(({ currentAt }) => currentAt ?? 0)) : undefined;
  }

  publish(event: KubernetesEvent): void {
    this.#publisher.publish(event);
  }

  async write(collection: string, object: NamedObject): Promise<void> {
    const client = this.#client;
    if (!client) throw new Error('the API server is not followed yet');
    const request = { body: JSON.stringify(object), silenceMs: WRITE_SILENCE_MS };
    try {
      await client.request({
        ...request,
        method: 'PATCH',
        path: `${collection}/${encodeURIComponent(object.metadata.name)}`,
      });
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
      await client.request({ ...request, path: collection });
    }
  }

  async release(): Promise<string | undefined> {
    if (!this.#client || Date.now() < this.#release.staleAt) return this.#release.name;
    this.#release.staleAt = Date.now() + RELEASE_KEPT_MS;
    const asking = this.#client
      .get('/version')
      .then((version) => {
        this.#release.name = /\d+\.\d+/.exec(version.at('gitVersion').string())?.[0];
      })
      .catch((error) =>
        this.#options.log.verbose(2, "Cannot read the server's release", { error: describeError(error) }),
      );
    await Promise.race([asking, delay(1000)]);
    return this.#release.name;
  }

  async stop(): Promise<void> {
    clearTimeout(this.#readyTimer);
    this.#stopping.abort();
    await Promise.all(this.#running);
  }
}
