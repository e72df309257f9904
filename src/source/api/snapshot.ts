import { describeError, FairleadError } from '../../base/errors.js';
import { silentLogger } from '../../base/log.js';
import { describeUrl } from '../credentials/access.js';
import { findUserAccess } from '../credentials/kubeconfig.js';
import { hasStatus } from '../decode/codec.js';
import { type AnyKind, type ClusterObject, listEachKind } from '../kinds/index.js';
import type { ApiLocation, ClusterSnapshot, SnapshotOptions } from '../source.js';
import { ApiClient } from './client.js';
import { Collection } from './collection.js';
import { timingFromEnvironment } from './timing.js';

function greet(client: ApiClient, limitMs: number): Promise<unknown> {
  return new Promise((resolve, reject) => {
    setTimeout(
      () => reject(new FairleadError('SILENT', `the API server sent nothing for ${limitMs / 1000} s`)),
      limitMs,
    ).unref();
    client.get('/version').then(resolve, (error) => (hasStatus(error, 403, 404) ? resolve(undefined) : reject(error)));
  });
}

export async function readApiServer(location: ApiLocation, options: SnapshotOptions): Promise<ClusterSnapshot> {
  const log = silentLogger;
  const access = await findUserAccess(location, options.context);
  const unread: ClusterSnapshot['unread'][number][] = [];
  const withClient = async <T>(use: (client: ApiClient) => Promise<T>): Promise<T> => {
    const done = new AbortController();
    const client = new ApiClient(access, { log, signal: done.signal, timing: timingFromEnvironment(), hasUser: true });
    return use(client).finally(() => done.abort());
  };
  // From the server's cache, which is what the proxies see too.
  const list = async (client: ApiClient, kind: AnyKind): Promise<ClusterObject[]> => {
    const objects: ClusterObject[] = [];
    const add = (_key: string, object?: ClusterObject) => object && objects.push(object);
    await new Collection(kind, client, { log, withLabels: options.withLabels })
      .list('0', { begin: () => objects.splice(0), add })
      .catch((error) => {
        if (kind.scope === 'namespace' || !hasStatus(error, 403, 404)) throw error;
        unread.push({ kind: kind.name, cause: describeError(error) });
      });
    return objects;
  };
  const lists = await withClient(async (client) => {
    if (options.firstAnswerMs) await greet(client, options.firstAnswerMs);
    return listEachKind((kind) => list(client, kind));
  });
  const get = (path: string) => withClient(async (client) => (await client.get(path)).value);
  return { origin: describeUrl(access.server), ...lists, unread, get };
}
