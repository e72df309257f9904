// Follows MetalLB's resources in one namespace. Nothing in this folder is loaded without --lb-metallb-namespace.
import { readFileSync } from 'node:fs';
import { isSameData } from '../../base/equal.js';
import { errorCode } from '../../base/errors.js';
import { replaceFile } from '../../base/files.js';
import type { Logger } from '../../base/log.js';
import { cached } from '../../base/maps.js';
import type { BalancerSetup } from '../../model/balancer/setup.js';
import type { Labels } from '../../model/selectors.js';
import type { ResourceFault } from '../../model/status.js';
import type { FollowedKinds, KubernetesEvent } from '../source.js';
import { Compilation, type InForce, NOTHING_IN_FORCE } from './compile.js';
import { kindsFor, RESOURCE_KINDS, type Resource, type ResourceKind, type Use } from './kinds.js';

interface ResourceOptions {
  readonly namespace: string;
  readonly use: Use;
  /** What the flag gives. */
  readonly base: BalancerSetup;
  readonly log: Logger;
  /** Keeps the last good state over a restart. It holds passwords. */
  readonly memoryFile?: string;
}

const MEMORY_VERSION = 1;

export class MetalLbResources {
  readonly followed: FollowedKinds;
  setup: BalancerSetup;
  /** By peer. */
  passwords: ReadonlyMap<string, string | undefined> = new Map();
  faults: readonly ResourceFault[] = [];
  readonly #options: ResourceOptions;
  readonly #resources = new Map<string, Map<string, Resource>>();
  #last?: Compilation;
  #update?: () => void;
  #isDue = false;

  constructor(options: ResourceOptions) {
    this.#options = options;
    this.setup = options.base;
    this.followed = { namespace: options.namespace, kinds: kindsFor(options.use) };
  }

  get namespaces(): Map<string, Labels> {
    return new Map([...this.#resourcesOf('Namespace')].map(([name, { labels }]) => [name, labels]));
  }

  get poolObjects(): Resource[] {
    return [...this.#resourcesOf('IPAddressPool').values()];
  }

  referenceTo(kind: ResourceKind, name: string): KubernetesEvent['regarding'] {
    const [apiVersion, uid] = [RESOURCE_KINDS[kind].apiVersions[0], this.#resourcesOf(kind).get(name)?.uid];
    return { apiVersion, kind, namespace: this.#options.namespace, name, uid };
  }

  /** False for an event that is of none of these kinds. */
  takes({ kind, key, object }: { readonly kind: string; readonly key: string; readonly object?: unknown }): boolean {
    if (!Object.hasOwn(RESOURCE_KINDS, kind)) return false;
    const [name = '', namespace = this.#options.namespace] = key.split('/').reverse();
    if (namespace !== this.#options.namespace) {
      const fields = { kind, resource: key, followed: this.#options.namespace };
      if (object && kind !== 'Secret') this.#options.log.warn('A resource of another namespace is not used', fields);
      return true;
    }
    const ofKind = this.#resourcesOf(kind);
    if (object) ofKind.set(name, object as Resource);
    else ofKind.delete(name);
    if (this.#update && !this.#isDue) {
      this.#isDue = true;
      setImmediate(this.#update);
    }
    return true;
  }

  /** For when the first lists are in. Calls `onChange` at once, and after each change of a resource. */
  start(publish: (event: KubernetesEvent) => void, onChange: () => void): void {
    this.#update = () => {
      this.#isDue = false;
      const told = this.faults;
      this.compile();
      for (const fault of this.faults) if (!told.some((each) => isSameData(each, fault))) this.#tell(fault, publish);
      onChange();
    };
    this.#update();
  }

  #resourcesOf(kind: string): Map<string, Resource> {
    return cached(this.#resources, kind, () => new Map());
  }

  /** Brings `setup` and `faults` up to date. After `start`, that happens by itself. */
  compile(): void {
    const { base, namespace, use } = this.#options;
    const now = Date.now();
    const before = this.#last?.remembered(now) ?? this.#recall();
    const resourcesOf = (kind: ResourceKind) => this.#resourcesOf(kind);
    this.#last = new Compilation({ namespace, use, basePools: base.pools, before, now, resourcesOf });
    const { active, inForce, faults } = this.#last;
    this.faults = faults;
    this.passwords = new Map(active.peers.map(({ name, password }) => [name, password]));
    this.setup = {
      pools: [...base.pools, ...active.pools],
      layer2: [...base.layer2, ...active.layer2],
      bgp: active.bgp,
      peers: active.peers.map(({ password: _, ...peer }) => peer),
    };
    if (!isSameData(before, inForce)) this.#remember(inForce);
  }

  #tell({ kind, name, uid, reason, message }: ResourceFault, publish: (event: KubernetesEvent) => void): void {
    this.#options.log.warn('A resource needs attention', { kind, name, reason, detail: message });
    const regarding = { ...this.referenceTo(kind as ResourceKind, name), uid };
    publish({ type: 'Warning', regarding, reason, action: 'Configure', note: `${message}.` });
  }

  #recall(): InForce {
    const { memoryFile, namespace, log } = this.#options;
    if (!memoryFile) return NOTHING_IN_FORCE;
    try {
      const memory = JSON.parse(readFileSync(memoryFile, 'utf8'));
      if (memory.version === MEMORY_VERSION && memory.namespace === namespace) return memory.inForce;
    } catch (error) {
      // The parser's own words would quote the file.
      const cause = errorCode(error) ?? 'it is malformed';
      if (cause !== 'ENOENT') log.error("Cannot read the resources' last good state", { file: memoryFile, cause });
    }
    return NOTHING_IN_FORCE;
  }

  #remember(inForce: InForce): void {
    const { memoryFile, namespace, log } = this.#options;
    try {
      if (memoryFile) replaceFile(memoryFile, JSON.stringify({ version: MEMORY_VERSION, namespace, inForce }));
    } catch (error) {
      log.error("Cannot save the resources' last good state", { error });
    }
  }
}
