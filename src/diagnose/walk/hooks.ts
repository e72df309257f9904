// One netfilter hook: every base chain in priority order, with conntrack, NAT and IPVS at their fixed places.

import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Kernel } from '../kernel/kernel.js';
import type { RouteResult } from '../kernel/network.js';
import {
  type Hook,
  type HookedChain,
  type Packet,
  type Peer,
  type RuleRef,
  reversed,
  samePeer,
  type Verdict,
  type Walk,
} from './packet.js';

const CONNTRACK_PRIORITY = -200;
const NAT_POINTS: Partial<Record<Hook, { readonly end: 'source' | 'destination'; readonly priority: number }>> = {
  prerouting: { end: 'destination', priority: -100 },
  output: { end: 'destination', priority: -100 },
  input: { end: 'source', priority: 100 },
  postrouting: { end: 'source', priority: 100 },
};
const IPVS_PRIORITIES: Partial<Record<Hook, number>> = { input: 99, output: -98 };

export interface HostWalk extends Walk {
  readonly kernel: Kernel;
  readonly chains: readonly HookedChain[];
  /** The route that the packet has been given. */
  route?: RouteResult;
}

export interface Blocked {
  readonly kind: 'dropped' | 'rejected';
  readonly rule: RuleRef;
}

/** `scheduled`: IPVS took the packet, and sends it anew from the output hook. */
export type HookResult = Blocked | { readonly kind: 'empty-virtual-server' } | 'scheduled' | undefined;

interface Stage {
  readonly priority: number;
  run(): Promise<HookResult>;
}

export async function runHook(walk: HostWalk, hook: Hook): Promise<HookResult> {
  const { packet } = walk;
  packet.hook = hook;
  const chains = walk.chains.filter(
    (chain) => chain.hook === hook && (hook !== 'ingress' || chain.links?.includes(packet.inLink?.name ?? '')),
  );
  const stages: Stage[] = chains
    .filter(({ isNat }) => !isNat)
    .map((chain) => ({ priority: chain.priority, run: async () => blockedBy(await chain.run(walk)) }));
  const nat = NAT_POINTS[hook];
  if (nat?.end === 'destination') stages.push({ priority: CONNTRACK_PRIORITY, run: async () => track(packet) });
  // Whatever priority a nat chain asks for, the NAT engine runs it from its own place.
  if (nat)
    stages.push({
      priority: nat.priority,
      run: () =>
        translate(
          walk,
          nat.end,
          chains.filter(({ isNat }) => isNat),
        ),
    });
  const ipvsPriority = IPVS_PRIORITIES[hook];
  if (ipvsPriority !== undefined) stages.push({ priority: ipvsPriority, run: () => schedule(walk) });
  for (const stage of stages.sort((one, other) => one.priority - other.priority)) {
    const result = await stage.run();
    if (result) return result;
  }
  return undefined;
}

function blockedBy(verdict: Verdict): Blocked | undefined {
  if (verdict.kind !== 'drop' && verdict.kind !== 'reject') return undefined;
  return { kind: verdict.kind === 'drop' ? 'dropped' : 'rejected', rule: verdict.rule };
}

function track(packet: Packet): undefined {
  if (packet.tracking === 'pending') packet.tracking = 'tracked';
}

async function translate(walk: HostWalk, end: 'source' | 'destination', chains: HookedChain[]): Promise<HookResult> {
  const { packet } = walk;
  const { connection } = packet;
  if (packet.tracking !== 'tracked') return undefined;
  if (packet.leg === 'reply') {
    packet[end] = reversed(connection.original)[end];
    return undefined;
  }
  if (connection.settled[end]) return undefined;
  for (const chain of inEitherOrder(walk, chains)) {
    const verdict = await chain.run(walk);
    if (verdict.kind === 'accept') {
      if (verdict.rule && end === 'destination') walk.steps.push({ kind: 'exempt', rule: verdict.rule });
      continue;
    }
    const blocked = blockedBy(verdict);
    if (blocked) return blocked;
    const to = await targetOf(walk, verdict, packet[end]);
    connection.nat[end] = !samePeer(to, packet[end]);
    rewrite(packet, end, to);
    walk.steps.push({ kind: end === 'source' ? 'snat' : 'dnat', hook: packet.hook, rule: verdict.rule, to });
    break;
  }
  connection.settled[end] = true;
  return undefined;
}

/** The first chain to translate wins. Among equal priorities that depends on when each was registered, which no dump shows. */
function inEitherOrder({ chooser, packet }: Walk, chains: HookedChain[]): HookedChain[] {
  const tied = chains.filter((chain) => chains.some((other) => other !== chain && other.priority === chain.priority));
  if (tied.length === 0) return chains;
  const names = tied.map(({ policy }) => `${policy.backend} table ${policy.table}`).join(' and ');
  const about = `${names} translate at the same priority in ${packet.hook}, and the one loaded last goes first`;
  return chooser.assume({ about }) ? chains.toReversed().sort((one, other) => one.priority - other.priority) : chains;
}

async function targetOf({ packet, network, route }: HostWalk, verdict: Verdict, before: Peer): Promise<Peer> {
  const port = ('port' in verdict && verdict.port) || before.port;
  if (verdict.kind === 'masquerade') {
    return { address: (await network.masqueradeAddress(packet.destination.address, route)) ?? before.address, port };
  }
  if (verdict.kind === 'redirect') {
    const loopback = packet.family === 'IPv4' ? '127.0.0.1' : '::1';
    return { address: network.addressesOn(packet.inLink, packet.family)[0]?.address ?? loopback, port };
  }
  return { address: ('address' in verdict && verdict.address) || before.address, port };
}

function rewrite(packet: Packet, end: 'source' | 'destination', to: Peer): void {
  packet[end] = to;
  packet.connection.translated = { source: packet.source, destination: packet.destination };
}

async function schedule({ packet, kernel, chooser, steps }: HostWalk): Promise<HookResult> {
  if (packet.leg === 'reply' || steps.some(({ kind }) => kind === 'ipvs')) return undefined;
  const server = packet.destination;
  const destinations = await kernel.ipvsDestinations({ ...server, protocol: PROTOCOL_NUMBERS[packet.protocol] });
  if (!destinations) return undefined;
  const usable = destinations.filter(({ weight }) => weight > 0);
  const chosen = usable[chooser.pick(usable.length)];
  if (!chosen) return { kind: 'empty-virtual-server' };
  const to = { address: chosen.address, port: chosen.port };
  steps.push({ kind: 'ipvs', server, to });
  rewrite(packet, 'destination', to);
  packet.connection.settled.destination = true;
  if (kernel.network.sysctl('net/ipv4/vs/conntrack') === 0) packet.tracking = 'untracked';
  return 'scheduled';
}
