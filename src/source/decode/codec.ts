import { FairleadError } from '../../base/errors.js';
import type { Kind, ObjectOf } from '../kinds.js';

export const PROTOBUF_TYPE = 'application/vnd.kubernetes.protobuf';
export const JSON_TYPE = 'application/json';

/** Takes a response body as it arrives. `end` throws if the body was cut short. */
export interface BodyReader<Result> {
  push(chunk: Buffer): void;
  end(): Result;
}

export interface ListEnd {
  readonly version: string;
  /** Empty on the last page. */
  readonly continueToken: string;
}

export interface Status {
  readonly code: number;
  readonly reason: string;
  readonly message: string;
  readonly causes: readonly string[];
}

export type WatchEvent<T> =
  | { readonly type: 'ADDED' | 'MODIFIED' | 'DELETED'; readonly version: string; readonly object: T }
  | { readonly type: 'BOOKMARK'; readonly version: string }
  | { readonly type: 'ERROR'; readonly status: Status };

export interface Codec {
  list<K extends Kind>(kind: K, onItem: (object: ObjectOf[K]) => void): BodyReader<ListEnd>;
  watch<K extends Kind>(kind: K, onEvent: (event: WatchEvent<ObjectOf[K]>) => void): BodyReader<void>;
  status(body: Buffer): Status;
}

/** The server has the last word on the encoding, whatever was asked for. */
export async function codecFor(contentType: string): Promise<Codec> {
  if (contentType.startsWith(PROTOBUF_TYPE)) return (await import('./protobuf-codec.js')).protobufCodec;
  if (contentType.startsWith(JSON_TYPE)) return (await import('./json-codec.js')).jsonCodec;
  const type = JSON.stringify(contentType.slice(0, 80));
  throw new FairleadError('MALFORMED', `the response is of type ${type}; is this a Kubernetes API server?`);
}

export function watchEventOf<T>(
  type: string,
  body: { version(): string; object(): T; status(): Status },
): WatchEvent<T> {
  if (type === 'ERROR') return { type, status: body.status() };
  if (type === 'BOOKMARK') return { type, version: body.version() };
  if (type === 'ADDED' || type === 'MODIFIED' || type === 'DELETED') {
    return { type, version: body.version(), object: body.object() };
  }
  throw new FairleadError('MALFORMED', `a watch event has the unknown type ${JSON.stringify(type.slice(0, 40))}`);
}

/** Anything else must not pass for an empty list, which would delete every object. */
export function checkListKind(found: string, kind: Kind): void {
  if (found !== `${kind}List`) throw new FairleadError('MALFORMED', `the response is not a ${kind}List`);
}
