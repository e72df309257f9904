// A packet as the kernel would see it, and what can be said about it afterwards. Nothing here is ever sent.
import type { Family, Peer, Protocol } from '../../base/address.js';
import type { Network, NetworkLink } from '../read/network.js';
import type { NetfilterHook } from '../read/nftables.js';
import type { RuleRef } from '../read/rule-text.js';
import type { Chooser } from './choices.js';

export interface Peers {
  readonly source: Peer;
  readonly destination: Peer;
}

/** The conntrack entry. */
export interface ConntrackEntry {
  readonly original: Peers;
  /** What the first packet looked like after every translation so far. */
  translated: Peers;
  mark: number;
  /** One bit for each of the 128 labels. */
  labels: bigint;
  /** The ends that conntrack translates. A rewrite by IPVS does not count. */
  readonly nat: { source: boolean; destination: boolean };
  /** The nat chains are consulted once for each end. */
  readonly settled: { source: boolean; destination: boolean };
}

/** The first packet of a connection, or the first answer to it. */
export type Leg = 'request' | 'reply';

export interface Packet {
  readonly family: Family;
  readonly protocol: Protocol;
  readonly leg: Leg;
  readonly connection: ConntrackEntry;
  source: Peer;
  destination: Peer;
  mark: number;
  priority: number;
  /** `pending` until the packet reaches conntrack's priority. */
  tracking: 'pending' | 'tracked' | 'untracked';
  hook: NetfilterHook;
  inLink?: NetworkLink;
  outLink?: NetworkLink;
  /** Set once bridge netfilter has seen the packet. A port is absent when the bridge has not learnt it yet. */
  bridge?: { readonly inPort?: NetworkLink; readonly outPort?: NetworkLink; readonly isBridged: boolean };
}

export type ChainVerdict =
  | { readonly kind: 'accept'; readonly rule?: RuleRef }
  | { readonly kind: 'drop' | 'reject'; readonly rule: RuleRef }
  | { readonly kind: 'dnat' | 'snat'; readonly rule: RuleRef; readonly address?: string; readonly port?: number }
  | { readonly kind: 'masquerade' | 'redirect'; readonly rule: RuleRef; readonly port?: number };

export const ACCEPT: ChainVerdict = { kind: 'accept' };

/** What a rule does to the course of a chain. */
export type Control =
  ChainVerdict | { readonly kind: 'return' } | { readonly kind: 'jump' | 'goto'; readonly chain: string };

/** Three-valued: undefined says that the answer cannot be known from the kernel's state. */
export type Truth = boolean | undefined;

export type PacketStep =
  | { readonly kind: 'dnat' | 'snat'; readonly rule: RuleRef; readonly to: Peer }
  | { readonly kind: 'ipvs'; readonly to: Peer }
  /** Rules that keep the packet from the nat chains, or from the rest of one. */
  | { readonly kind: 'notrack' | 'exempt'; readonly rule: RuleRef };

/** What a rule may consult and change. */
export interface Walk {
  readonly packet: Packet;
  readonly network: Network;
  readonly chooser: Chooser;
  readonly steps: PacketStep[];
}

/** A base chain, whoever wrote it. */
export interface HookedChain {
  readonly hook: NetfilterHook;
  readonly priority: number;
  readonly isNat: boolean;
  /** Only for the ingress hook. */
  readonly links?: readonly string[];
  readonly policy: RuleRef;
  run(walk: Walk): Promise<ChainVerdict>;
}

export const reversed = ({ source, destination }: Peers): Peers => ({ source: destination, destination: source });

export function stopTracking({ packet, steps }: Walk, rule: RuleRef): void {
  if (packet.tracking !== 'pending') return;
  packet.tracking = 'untracked';
  steps.push({ kind: 'notrack', rule });
}

const KERNEL_JUMP_LIMIT = 64;

/** Jumps, gotos and returns work alike in nftables and iptables. `runChain` resolves to the first rule's control. */
export async function followChains(
  start: string,
  runChain: (chain: string, from: number) => Promise<{ control: Control; next: number } | undefined>,
): Promise<ChainVerdict | undefined> {
  const stack = [{ chain: start, from: 0 }];
  for (let frame = stack.pop(); frame; frame = stack.pop()) {
    const found = await runChain(frame.chain, frame.from);
    if (!found || found.control.kind === 'return') continue;
    const { control, next } = found;
    if (!('chain' in control)) return control;
    if (control.kind === 'jump') stack.push({ chain: frame.chain, from: next });
    if (stack.length > KERNEL_JUMP_LIMIT) throw new RangeError(`the chains under ${start} jump too deep`);
    stack.push({ chain: control.chain, from: 0 });
  }
  return undefined;
}
