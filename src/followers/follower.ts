// The contract between the loop and whatever keeps one more thing in step with the plan that the kernel holds.
import type { Family } from '../base/address.js';
import type { PortGroup } from '../base/http.js';
import type { Logger } from '../base/log.js';
import type { NodeObject } from '../model/objects.js';
import type { HostNetwork, ModeName } from '../model/options.js';
import type { FamilyPlan, KnownClient, ServiceChange, ServicePlan } from '../model/plan.js';
import type { AnnouncerStatus } from '../model/status.js';

/** One write that the kernel took. */
export interface Applied {
  /** `services` is a live view, which later writes change. */
  readonly plan: FamilyPlan;
  /** Refused Services whose rules were left as they are, by the plan that they should have. */
  readonly kept?: ReadonlyMap<string, ServicePlan>;
  readonly changes: readonly ServiceChange[];
  /** The kernel may have held anything before, and `plan.node` may be new. The first write is always full. */
  readonly isFull: boolean;
}

/** One for each family. Slow work goes into a `Task`, since no change may wait for a follower. */
export interface Follower {
  /** The first write waits for this. Never rejects. */
  prepare?(wanted: FamilyPlan): Promise<void>;
  follow(applied: Applied): void;
  /** A call to look for drift: `quick` every second or two, `full` each sync period. */
  check?(depth: 'quick' | 'full'): void;
  /** What it wrote to the kernel stays. */
  stop(): Promise<void>;
}

export interface AnnouncerSettings {
  readonly leaseMs: number;
  readonly ignoresExcludeLabel: boolean;
}

/** A live view of all nodes and of this host's network. */
export interface ClusterView {
  readonly nodes: ReadonlyMap<string, NodeObject>;
  readonly dead: ReadonlySet<string>;
  readonly host: HostNetwork;
  /** Rises with each change of those three. */
  readonly revision: number;
  /** Each family's announcer enters how its status is read. */
  readonly announcers: Map<Family, () => AnnouncerStatus>;
  /** Only with BGP. One serves both families. */
  readonly speaker?: { follow(context: FollowerContext, applied: Applied): void; check(family: Family): void };
}

export interface FollowerContext {
  readonly family: Family;
  readonly mode: ModeName;
  readonly nodeName: string;
  readonly settings: {
    readonly announcer?: AnnouncerSettings;
    readonly forwardingException: boolean;
    readonly marks: { readonly masqueradeBit: number };
  };
  /** Only with the load balancer or `--avoid-dead-nodes`. */
  readonly cluster?: ClusterView;
  readonly log: Logger;
  /** The families' health check ports share one budget of connections. */
  readonly ports: PortGroup;
  isHealthy(): boolean;
  /** Another proxy ran until this one took over, so rules carry traffic before the first sync. */
  inheritsRules(): boolean;
  /** Resolves when every family's first sync has succeeded or failed. */
  firstSyncs(): Promise<unknown>;
  /** Calls a mode's `cleanUp`, with the running mode as the active one. */
  cleanUpMode(mode: ModeName): Promise<boolean>;
  /** Calls IPVS mode's `drain`. */
  drainIpvs(): Promise<boolean>;
  /** Calls a mode's `readClients`. */
  readClients(mode: ModeName, plans: readonly ServicePlan[]): Promise<KnownClient[]>;
  /** Hands them to the running mode's dataplane. Only from `prepare`. */
  adoptClients(clients: readonly KnownClient[]): void;
  /** Gives every follower the plan again, as a full write without changes. */
  followAgain(): void;
  readonly report: FollowerReports;
}

/** Each reaches the log, the metrics and the proxy's status as fits. */
export interface FollowerReports {
  /** Work that will be tried again. Fits `TaskOptions.onError`. */
  failure(work: FollowerWork): (error: unknown, failure: { readonly isRepeat: boolean }) => void;
  /** Another program undid something, and it has been put back. */
  repaired(drift: string): void;
  /** A Warning Event. */
  warnService(key: string, reason: string, action: string, note: string): void;
  /** A Normal one. */
  tellService(key: string, reason: string, action: string, note: string): void;
  cleanedConntrack(seconds: number, deleted: number): void;
}

/** Completes the sentence "Cannot ...". */
export type FollowerWork =
  | 'announce addresses'
  | 'update the firewall'
  | "update the node's routes to Services"
  | "remove an earlier proxy's rules"
  | 'remove stale conntrack entries';
