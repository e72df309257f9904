// What a running proxy tells about itself, on its metrics port and only to clients on loopback.

import type { Family } from '../base/address.js';
import type { CandidacyReason } from './balancer/announcing.js';
import type { Capabilities } from './capabilities.js';
import type { PlanOptions } from './options.js';
import type { NodeRules, Policy, ServicePlan } from './plan.js';
import { POLICIES } from './policies.js';

/** Answers with a `ProxyStatus`. */
export const STATUS_ROUTE = '/fairlead/status';
/** Answers with the plans that the kernel holds, one to a line. `?service=namespace/name` picks one Service's. */
export const PLAN_ROUTE = '/fairlead/plan';
/** Answers with a `ClusterEvent` for each object that the proxy knows, one to a line. */
export const OBJECTS_ROUTE = '/fairlead/objects';

/** Times are in milliseconds since 1970. */
export interface ProxyStatus {
  readonly version: string;
  readonly options: PlanOptions;
  /** Absent until the kernel has been probed. */
  readonly capabilities?: Capabilities;
  /** When the cluster's state was last known to be current. */
  readonly currentAt?: number;
  /** The families that this host can run. */
  readonly families: Partial<Record<Family, FamilyStatus>>;
  /** Both only with the load balancer or `--avoid-dead-nodes`. */
  readonly deadNodes?: readonly string[];
  readonly announcers?: Partial<Record<Family, AnnouncerStatus>>;
  /** Only with `--lb-metallb-namespace`, and the second with `--lb-bird-dir`. */
  readonly resourceFaults?: readonly ResourceFault[];
  readonly speaker?: SpeakerStatus;
  /** The last few that were logged, oldest first. Their cause may have passed. */
  readonly errors: readonly { readonly at: number; readonly message: string; readonly detail: string }[];
}

export interface FamilyStatus {
  /** Both are absent before the first sync. */
  readonly node?: NodeRules;
  readonly updatedAt?: number;
  readonly healthy: boolean;
  /** Services whose change is not yet written. */
  readonly waiting: number;
  /** Why syncs fail now. */
  readonly failure?: string;
  /** Services whose wanted plan the kernel refuses. Their applied plan, if any, is an earlier one. */
  readonly setAside: readonly { readonly key: string; readonly error: string }[];
}

export interface AnnouncerStatus {
  readonly addresses: readonly {
    readonly address: string;
    readonly services: readonly string[];
    /** Why this node may or may not answer, and the first nodes that may. */
    readonly reason: CandidacyReason;
    readonly order: readonly string[];
    readonly link?: string;
    readonly isHeld: boolean;
    /** The hardware address of another machine that answers. */
    readonly answeredBy?: string;
  }[];
  /** Since the process began. */
  readonly claims: number;
}

/** Something about one of MetalLB's resources that its owner should hear. It never quotes a password. */
export interface ResourceFault {
  readonly kind: string;
  readonly name: string;
  readonly uid: string;
  readonly reason: 'InvalidResource' | 'FieldIgnored' | 'ResourceDeleted';
  readonly message: string;
}

export interface BgpSession {
  readonly peer: string;
  readonly address: string;
  readonly port: number;
  readonly source?: string;
  readonly hasPassword: boolean;
  readonly isUp: boolean;
  /** In BIRD's words. */
  readonly state: string;
  readonly error?: string;
  /** What that error means, where it names a cause. */
  readonly cause?: 'own-as-refused' | 'peer-as-differs' | 'port-taken' | 'bfd-down';
  /** How many it has been sent. */
  readonly prefixes: number;
}

export interface SpeakerStatus {
  /** Why BIRD cannot be asked, or does not take the configuration. */
  readonly failure?: string;
  readonly sessions: readonly BgpSession[];
}

/** A policy is written as its name. */
export function encodePlan(plan: ServicePlan): string {
  return JSON.stringify(plan, (key, value) => (key === 'policy' ? (value as Policy).name : value));
}

/** Throws on a policy that this release does not know. */
export function decodePlan(line: string): ServicePlan {
  return JSON.parse(line, (key, value) => {
    if (key !== 'policy') return value;
    const policy = POLICIES.find(({ name }) => name === value);
    if (!policy) throw new RangeError(`The plan names an unknown policy, ${JSON.stringify(value)}`);
    return policy;
  });
}
