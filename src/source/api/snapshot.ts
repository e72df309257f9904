import { describeError } from '../../base/errors.js';
import { silentLogger } from '../../base/log.js';
import { type Access, describeUrl, findUserAccess } from '../credentials/access.js';
import { type BodyReader, JSON_TYPE, PROTOBUF_TYPE } from '../decode/codec.js';
import { parse } from '../decode/json-codec.js';
import type { Kind, ObjectOf } from '../kinds.js';
import { LIMITS, tooLarge } from '../limits.js';
import type { ApiLocation } from '../open.js';
import type { ClusterSnapshot, SnapshotOptions } from '../snapshot.js';
import { hasStatus } from './api-error.js';
import { ApiClient } from './client.js';
import { Collection } from './collection.js';
import { timingFromEnvironment } from './timing.js';

const SILENCE_MS = 30_000;

export async function readApiServer(location: ApiLocation, options: SnapshotOptions): Promise<ClusterSnapshot> {
  const access = await findUserAccess(location, options.context);
  const unread: ClusterSnapshot['unread'][number][] = [];
  const [services, slices, nodes, serviceCIDRs] = await withClient(access, options, (client) => {
    const listIfOffered = <K extends 'Node' | 'ServiceCIDR'>(kind: K) =>
      listAll(client, kind).catch((error) => {
        if (!hasStatus(error, 403, 404)) throw error;
        unread.push({ kind, cause: describeError(error) });
        return [];
      });
    return Promise.all([
      listAll(client, 'Service', options.namespace),
      listAll(client, 'EndpointSlice', options.namespace),
      listIfOffered('Node'),
      listIfOffered('ServiceCIDR'),
    ]);
  });
  const get = (path: string) =>
    withClient(access, options, (client) =>
      client.request({ path, accept: JSON_TYPE, silenceMs: SILENCE_MS, read: async () => wholeJson() }),
    );
  return { origin: describeUrl(access.server), services, slices, nodes, serviceCIDRs, unread, get };
}

async function withClient<T>(
  access: Access,
  { log = silentLogger }: SnapshotOptions,
  use: (client: ApiClient) => Promise<T>,
): Promise<T> {
  const done = new AbortController();
  try {
    return await use(
      new ApiClient(access, { log, signal: done.signal, timing: timingFromEnvironment(), hasUser: true }),
    );
  } finally {
    done.abort();
  }
}

/** From the server's cache, which is what the proxies see too. */
async function listAll<K extends Kind>(client: ApiClient, kind: K, namespace?: string): Promise<ObjectOf[K][]> {
  const objects: ObjectOf[K][] = [];
  const receiver = { begin: () => objects.splice(0), add: (object: ObjectOf[K]) => objects.push(object) };
  await new Collection(kind, client, `${PROTOBUF_TYPE}, ${JSON_TYPE}`, { namespace }).list('0', receiver, SILENCE_MS);
  return objects;
}

function wholeJson(): BodyReader<unknown> {
  const chunks: Buffer[] = [];
  let size = 0;
  return {
    push(chunk) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > LIMITS.manifestFileBytes) throw tooLarge('the response', LIMITS.manifestFileBytes);
    },
    end: () => parse(Buffer.concat(chunks).toString()).value,
  };
}
