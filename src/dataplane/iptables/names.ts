// What the rules depend on apart from the Services, and the names of their chains and sets.
import { createHash } from 'node:crypto';
import type { Family } from '../../base/address.js';
import type { BackendName } from '../../kernel/iptables/programs.js';
import type { Tags } from '../../kernel/iptables/tags.js';
import type { NodeRules, ServicePort } from '../../model/plan.js';

/** What is settled when a family is opened. */
export interface RuleSettings {
  readonly backend: BackendName;
  readonly family: Family;
  readonly tags: Tags;
  readonly masqueradeBit: number;
  readonly serviceMetrics: boolean;
  readonly guardsLocalnet: boolean;
  /** `own`: those of the frontends and endpoints in two ipsets. `forwarded`: any, where those sets cannot be had. */
  readonly dropsInvalid: 'own' | 'forwarded' | 'none';
  readonly hasClientSets: boolean;
  readonly hasNfacct: boolean;
  readonly hasBpf: boolean;
}

export interface RuleContext extends RuleSettings {
  readonly node: NodeRules;
}

export const CHAIN = {
  services: 'KUBE-SERVICES',
  postrouting: 'KUBE-POSTROUTING',
  /** Empty. Its name gives the version of this layout. */
  layout: 'FAIRLEAD-LAYOUT-2',
  node: 'FAIRLEAD-NODE',
  guard: 'FAIRLEAD-GUARD',
  send: 'FAIRLEAD-SEND',
  sendMasqueraded: 'FAIRLEAD-SEND-MASQ',
  markDrop: 'FAIRLEAD-MARK-DROP',
  markRefuse: 'FAIRLEAD-MARK-REFUSE',
  filter: 'FAIRLEAD-FILTER',
  verdict: 'FAIRLEAD-VERDICT',
  localnet: 'FAIRLEAD-LOCALNET',
  invalid: 'FAIRLEAD-INVALID',
} as const;

/** The roots of the dispatch trees. */
export const TREE = {
  clusterIPs: 'FAIRLEAD-TO',
  nodePorts: 'FAIRLEAD-NP',
  external: 'FAIRLEAD-VIA',
  spared: 'FAIRLEAD-OWN',
  hairpins: 'FAIRLEAD-PIN',
} as const;

/**
 * Text from users reaches a name only as a hash. A chain's name holds 28 characters and a set's 31. The prefix may take
 * 13, which leaves 90 bits against collisions.
 */
export function hashedName(prefix: string, identity: string): string {
  return prefix + createHash('sha256').update(identity).digest('base64url').slice(0, 15);
}

/** Releases must agree on these, so that affinity and turns outlive an upgrade. */
export function nameInPort(prefix: string, key: string, { name, protocol }: ServicePort, variant: string): string {
  return hashedName(prefix, JSON.stringify([key, name, protocol, variant]));
}

/** Sets of both families share one space of names. */
export function setPrefix(family: Family): string {
  return `FAIRLEAD-${family === 'IPv4' ? 4 : 6}-`;
}

/** Where the node has lately sent TCP connections, and where they were dialled. */
export function setsInUse(family: Family): { readonly endpoints: string; readonly frontends: string } {
  return { endpoints: `${setPrefix(family)}ENDPOINTS`, frontends: `${setPrefix(family)}FRONTENDS` };
}
