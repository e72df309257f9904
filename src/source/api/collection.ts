// The requests for one kind of object, with what older servers need instead.
import { FairleadError } from '../../base/errors.js';
import { codecFor, type WatchEvent } from '../decode/codec.js';
import type { Kind, ObjectOf } from '../kinds.js';
import { hasStatus, isVersionUnavailable } from './api-error.js';
import type { ApiClient } from './client.js';

export interface Scope {
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  /** It only saves work, so it is dropped for a server that refuses it. */
  readonly optionalFieldSelector?: string;
}

type Query = Record<string, string | undefined>;

const RESOURCES: Readonly<Record<Kind, { readonly name: string; readonly groups: readonly string[] }>> = {
  Service: { name: 'services', groups: ['/api/v1'] },
  EndpointSlice: { name: 'endpointslices', groups: ['/apis/discovery.k8s.io/v1'] },
  Node: { name: 'nodes', groups: ['/api/v1'] },
  ServiceCIDR: { name: 'servicecidrs', groups: ['/apis/networking.k8s.io/v1', '/apis/networking.k8s.io/v1beta1'] },
};

const PAGE_SIZE = '500';

export interface ListReceiver<T> {
  /** Each attempt begins with this call. It voids the items of the one before. */
  begin(): void;
  add(object: T): void;
}

export class Collection<K extends Kind> {
  readonly kind: K;
  readonly resource: string;
  readonly #client: ApiClient;
  readonly #accept: string;
  #scope: Scope;
  #group = 0;

  constructor(kind: K, client: ApiClient, accept: string, scope: Scope) {
    this.kind = kind;
    this.resource = RESOURCES[kind].name;
    this.#client = client;
    this.#accept = accept;
    this.#scope = scope;
  }

  /**
   * Lists from the server's cache if that has reached version `oldest` (`0` means any), or else the present state.
   * Resolves to the list's version.
   */
  async list(oldest: string, receiver: ListReceiver<ObjectOf[K]>, silenceMs: number): Promise<string> {
    // With a limit, any other version would be read exactly, from etcd.
    const limit = oldest === '0' ? PAGE_SIZE : undefined;
    try {
      const version = await this.#listPages({ resourceVersion: oldest, limit }, receiver, silenceMs);
      if (!isOlder(version, oldest)) return version;
    } catch (error) {
      if (this.#fallBack(error)) return this.list(oldest, receiver, silenceMs);
      if (!isVersionUnavailable(error)) throw error;
    }
    return this.#listPages({}, receiver, silenceMs);
  }

  /** The server's version, at the cost of a tiny list. Rejects if the server has not reached `oldest`. */
  async probeVersion(oldest: string, silenceMs: number): Promise<string> {
    // No object can be named "-". The Node's own selector stays, since a role may allow that one name alone.
    const query = { resourceVersion: oldest, fieldSelector: this.#scope.fieldSelector ?? 'metadata.name=-' };
    return (await this.#listPage(query, () => undefined, silenceMs)).version;
  }

  watch(
    version: string,
    seconds: number,
    silenceMs: number,
    onEvent: (event: WatchEvent<ObjectOf[K]>) => void,
  ): Promise<void> {
    const query = {
      watch: 'true',
      allowWatchBookmarks: 'true',
      resourceVersion: version,
      timeoutSeconds: `${seconds}`,
    };
    return this.#client.request({
      path: this.#path(query),
      accept: this.#accept,
      isWatch: true,
      silenceMs,
      read: async (type) => (await codecFor(type)).watch(this.kind, onEvent),
    });
  }

  async #listPages(first: Query, receiver: ListReceiver<ObjectOf[K]>, silenceMs: number): Promise<string> {
    receiver.begin();
    for (let query = first; ; ) {
      const { version, continueToken } = await this.#listPage(query, (object) => receiver.add(object), silenceMs);
      if (version === '') throw new FairleadError('MALFORMED', 'the list has no resource version');
      if (continueToken === '') return version;
      if (continueToken === query.continue) throw new FairleadError('MALFORMED', 'the list repeats a page');
      query = { limit: PAGE_SIZE, continue: continueToken };
    }
  }

  #listPage(query: Query, onItem: (object: ObjectOf[K]) => void, silenceMs: number) {
    return this.#client.request({
      path: this.#path(query),
      accept: this.#accept,
      silenceMs,
      read: async (type) => (await codecFor(type)).list(this.kind, onItem),
    });
  }

  #fallBack(error: unknown): boolean {
    if (hasStatus(error, 400) && this.#scope.optionalFieldSelector) {
      this.#scope = { ...this.#scope, optionalFieldSelector: undefined };
      return true;
    }
    if (!hasStatus(error, 404)) return false;
    this.#group = (this.#group + 1) % RESOURCES[this.kind].groups.length;
    return this.#group > 0;
  }

  #path(query: Query): string {
    const { namespace, labelSelector, fieldSelector, optionalFieldSelector } = this.#scope;
    const all = { labelSelector, fieldSelector: fieldSelector ?? optionalFieldSelector, ...query };
    const given = Object.entries(all).filter((entry): entry is [string, string] => entry[1] !== undefined);
    const within = namespace === undefined ? '' : `/namespaces/${encodeURIComponent(namespace)}`;
    return `${RESOURCES[this.kind].groups[this.#group]}${within}/${this.resource}?${new URLSearchParams(given)}`;
  }
}

/** Versions are etcd's revisions in practice. Any other kind of text is never called older. */
export function isOlder(version: string, than: string): boolean {
  const isNumber = /^[1-9]\d*$/;
  if (!isNumber.test(version) || !isNumber.test(than)) return false;
  return version.length === than.length ? version < than : version.length < than.length;
}
