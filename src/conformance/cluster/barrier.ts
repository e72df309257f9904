import type { Family } from '../../base/address.js';
import { describeError } from '../../base/errors.js';
import { describeOutcome, probe } from '../traffic/probe.js';
import { all, eventually, FinalError } from '../wait.js';
import type { Node, Pod } from './hosts.js';
import { objectOfService, type PortSpec, sliceObjects } from './objects.js';
import { type ObjectStore, Service } from './service.js';

const LIMIT_MS = 60_000;
let generation = 0;

const nextPort = (): PortSpec => ({ protocol: 'TCP', port: 1 + (generation++ % 9999) });

/**
 * Tells when the proxies have applied all earlier writes, by packets alone: it moves a marker Service to a new port,
 * in the Service and in its slices, and waits until each node reaches its own pod there.
 */
export class Barrier {
  readonly #store: ObjectStore;
  readonly #marker: Service;
  readonly #nodes: readonly Node[];
  #running: Promise<unknown> = Promise.resolve();
  #waiting: Promise<void> | undefined;

  constructor(store: ObjectStore, pods: readonly Pod[]) {
    this.#store = store;
    this.#marker = new Service(store, {
      name: 'lab-marker',
      endpoints: pods,
      ports: [],
      internalTrafficPolicy: 'Local',
    });
    this.#nodes = pods.map((pod) => pod.node);
  }

  /** Callers that come while a pass is under way share the next one. */
  pass(): Promise<void> {
    if (this.#waiting) return this.#waiting;
    const waiting = this.#running.then(async () => {
      this.#waiting = undefined;
      const { spec } = this.#marker;
      const port = { ...nextPort(), name: `pass-${generation}` };
      // The slices keep the old port too, so that they cost the proxy no write of their own.
      await all(sliceObjects({ ...spec, ports: [...spec.ports, port] }).map((slice) => this.#store.apply(slice)));
      // The first move may show while the sync that carries it is half done. The second follows that whole sync.
      await this.#move(port);
      await this.#move({ ...port, ...nextPort() });
    });
    this.#waiting = waiting;
    this.#running = Promise.allSettled([waiting]);
    return waiting;
  }

  async #move(port: PortSpec): Promise<void> {
    this.#marker.spec = { ...this.#marker.spec, ports: [port] };
    await this.#store.apply(objectOfService(this.#marker.spec));
    await all(this.#nodes.map((node) => this.#awaitMarker(node)));
  }

  async #awaitMarker(node: Node): Promise<void> {
    const check = async (family: Family): Promise<void> => {
      if (!node.proxy.launch) return;
      node.proxy.assertAlive();
      const outcome = await probe(node, this.#marker.clusterIP({ family, protocol: 'TCP' }), { patienceMs: 50 });
      if (outcome.kind === 'answered') return;
      const fault = `the proxy on ${node.name} does not serve a changed Service over ${family}`;
      throw new Error(`${fault} (${describeOutcome(outcome)})`);
    };
    try {
      for (const family of node.families) await eventually(() => check(family), LIMIT_MS);
    } catch (error) {
      if (error instanceof FinalError) throw error;
      const log = node.proxy.log.trimEnd().split('\n').slice(-8).join('\n');
      throw new Error(`${describeError(error)}. Its log ends:\n${log}`);
    }
  }
}
