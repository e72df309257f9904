import type { Logger } from '../base/log.js';
import type { EndpointSlice, Node, Service, ServiceCIDR } from '../model/objects.js';

export interface SnapshotOptions {
  /** The kubeconfig context, instead of `current-context`. */
  readonly context?: string;
  /** Only the Services and EndpointSlices of this namespace. */
  readonly namespace?: string;
  /** Takes warnings about manifests. */
  readonly log?: Logger;
}

export interface ClusterSnapshot {
  /** The server's URL or the manifests' paths, for messages. */
  readonly origin: string;
  readonly services: readonly Service[];
  readonly slices: readonly EndpointSlice[];
  readonly nodes: readonly Node[];
  readonly serviceCIDRs: readonly ServiceCIDR[];
  /** Kinds that the server lacks or that this user may not list. Their lists above are empty. */
  readonly unread: readonly { readonly kind: 'Node' | 'ServiceCIDR'; readonly cause: string }[];
  /** Fetches a path such as `/api/v1/namespaces/shop/pods` as JSON. A refusal is an `ApiError`. Not for manifests. */
  readonly get?: (path: string) => Promise<unknown>;
}
