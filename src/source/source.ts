import type { ClusterEvent } from '../model/objects.js';

export interface SourceListener {
  /** Also called for each object of the first list, before `onReady`. */
  onEvent(event: ClusterEvent): void;
  /** Called once, when the first full lists of Services, EndpointSlices and this Node are in. */
  onReady(): void;
}

export interface KubernetesEvent {
  readonly type: 'Normal' | 'Warning';
  readonly regarding: {
    readonly kind: 'Service' | 'Node';
    readonly namespace?: string;
    readonly name: string;
    readonly uid?: string;
  };
  readonly reason: string;
  readonly action: string;
  readonly note: string;
}

/** Cluster state and its changes. A source logs and retries its own failures, and reports only real changes. */
export interface Source {
  /** Rejects only for what no retry can mend, such as a broken kubeconfig or manifests that were never readable. */
  start(listener: SourceListener): Promise<void>;
  /** When the data was last known to be current, in milliseconds since 1970. Undefined before `onReady`. */
  currentAt(): number | undefined;
  /** Queues an Event for the API server, where there is one. */
  publish(event: KubernetesEvent): void;
  stop(): Promise<void>;
}
