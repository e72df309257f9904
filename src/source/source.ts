// What this layer takes and gives.
import type { Logger } from '../base/log.js';
import type { ClusterEvent } from '../model/objects.js';
import type { AnyKind, Kind, ObjectLists } from './kinds/index.js';

export interface ApiSettings {
  readonly kind: 'api';
  readonly kubeconfig?: string;
  readonly master?: string;
  readonly contentType: string;
  readonly acceptContentTypes?: string;
  readonly qps: number;
  readonly burst: number;
}

export type ApiLocation = Pick<ApiSettings, 'kind' | 'kubeconfig' | 'master'> & {
  /** The kubeconfig is another process's, and the paths in it start at this root. */
  readonly containerRoot?: string;
  /** Without a kubeconfig, that process is a pod's, and has this environment. */
  readonly environment?: NodeJS.ProcessEnv;
};

export interface ManifestSettings {
  readonly kind: 'manifests';
  readonly paths: readonly string[];
}

/** Kinds beyond a proxy's usual ones. Their events are for whoever named them. */
export interface FollowedKinds {
  readonly namespace: string;
  readonly kinds: readonly AnyKind[];
}

export interface SourceOptions {
  /** Other Nodes are watched only `withOtherNodes`, or once a Service has port ranges that might lie on one. */
  readonly nodeName: string;
  readonly withOtherNodes?: boolean;
  readonly withLabels?: boolean;
  readonly more?: FollowedKinds;
  readonly log: Logger;
  readonly observer?: ClientObserver;
}

export interface SourceListener {
  /** Also called for each object of the first list, before `onReady`. */
  onEvent(event: ClusterEvent): void;
  /** Called once, when the first full lists of Services, EndpointSlices and this Node are in. */
  onReady(): void;
}

export interface KubernetesEvent {
  readonly type: 'Normal' | 'Warning';
  readonly regarding: {
    /** By default `v1`. */
    readonly apiVersion?: string;
    readonly kind: string;
    readonly namespace?: string;
    readonly name: string;
    readonly uid?: string;
  };
  readonly reason: string;
  readonly action: string;
  readonly note: string;
}

export interface NamedObject {
  readonly metadata: { readonly name: string; readonly [field: string]: unknown };
  readonly [field: string]: unknown;
}

/** Cluster state and its changes. A source logs and retries its own failures, and reports only real changes. */
export interface Source {
  /** Rejects only for what no retry can mend, such as a broken kubeconfig or manifests that were never readable. */
  start(listener: SourceListener): Promise<void>;
  /** When the data was last known to be current, in milliseconds since 1970. Undefined before `onReady`. */
  currentAt(): number | undefined;
  /** Queues an Event for the API server, where there is one. What another node has said already is not repeated. */
  publish(event: KubernetesEvent): void;
  /** Merges an object into the one of its name in that collection, or creates it. Only with an API server. */
  write?(collection: string, object: NamedObject): Promise<void>;
  /** The API server's release, such as `1.34`. It takes at most a second, and is undefined while unknown. */
  release?(): Promise<string | undefined>;
  stop(): Promise<void>;
}

export interface SnapshotOptions {
  /** The kubeconfig context, instead of `current-context`. */
  readonly context?: string;
  readonly withLabels?: boolean;
  /** Fail if the server has not said a word within this time. */
  readonly firstAnswerMs?: number;
}

export interface ClusterSnapshot extends ObjectLists {
  /** The server's URL or the manifests' paths, for messages. */
  readonly origin: string;
  /** Cluster-wide kinds that the server lacks or that this user may not list. Their lists are empty. */
  readonly unread: readonly { readonly kind: Kind; readonly cause: string }[];
  /** Fetches a path such as `/api/v1/namespaces/shop/pods` as JSON. A refusal is an `ApiError`. Not for manifests. */
  readonly get?: (path: string) => Promise<unknown>;
}

export interface RequestLabels {
  /** `GET` or `POST`. */
  readonly verb: string;
  /** The API server's host and port. */
  readonly host: string;
}

/** What the API client tells about itself. Each method names the `rest_client_*` metrics that it feeds. */
export interface ClientObserver {
  /** `requests_total`. `code` is the HTTP status, or `<error>` when none came. */
  answered(labels: RequestLabels, code: string): void;
  /** `request_duration_seconds`, `request_size_bytes` and `response_size_bytes`. Not called for watches. */
  completed(labels: RequestLabels, seconds: number, requestBytes: number, responseBytes: number): void;
  /** `request_retries_total`. */
  retried(labels: RequestLabels, code: string): void;
  /** `rate_limiter_duration_seconds`. */
  throttled(labels: RequestLabels, seconds: number): void;
  /** `dns_resolution_duration_seconds`. */
  resolved(host: string, seconds: number): void;
  /** `transport_create_calls_total{result="miss"}` and `transport_cache_entries`. */
  transportCreated(): void;
  /** `exec_plugin_call_total`. */
  pluginCalled(exitCode: number, status: 'no_error' | 'plugin_execution_error' | 'plugin_not_found_error'): void;
  /** `exec_plugin_ttl_seconds` counts down to `expiresAt` (milliseconds since 1970). */
  pluginCertificateIssued(expiresAt: number): void;
  /** `exec_plugin_certificate_rotation_age`. */
  pluginCertificateReplaced(ageSeconds: number): void;
}
