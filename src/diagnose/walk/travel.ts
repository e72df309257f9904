// One packet's way through this host: bridge, routing decisions and hooks. A hook runs every base chain in priority
// order, with conntrack, NAT and IPVS at their fixed places.
import { type Peer, samePeer } from '../../base/address.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { NetworkLink, RouteResult } from '../read/network.js';
import type { NetfilterHook } from '../read/nftables.js';
import type { RuleRef } from '../read/rule-text.js';
import type { Netfilter } from './netfilter.js';
import { type ChainVerdict, type HookedChain, type Packet, reversed, type Walk } from './packet.js';

const CONNTRACK_PRIORITY = -200;
const NAT_POINTS: Partial<
  Record<NetfilterHook, { readonly end: 'source' | 'destination'; readonly priority: number }>
> = {
  prerouting: { end: 'destination', priority: -100 },
  output: { end: 'destination', priority: -100 },
  input: { end: 'source', priority: 100 },
  postrouting: { end: 'source', priority: 100 },
};
const IPVS_PRIORITIES: Partial<Record<NetfilterHook, number>> = { input: 99, output: -98 };

export interface HostWalk extends Walk {
  readonly kernel: Netfilter;
  readonly chains: readonly HookedChain[];
  /** The route that the packet has been given. */
  route?: RouteResult;
}

interface Blocked {
  readonly kind: 'dropped' | 'rejected';
  readonly rule: RuleRef;
}

/** `scheduled`: IPVS took the packet, and sends it anew from the output hook. */
type HookResult = Blocked | { readonly kind: 'empty-virtual-server' } | 'scheduled' | undefined;

interface Stage {
  readonly priority: number;
  run(): Promise<HookResult>;
}

export type Ending =
  | Blocked
  | { readonly kind: 'left'; readonly link: NetworkLink }
  /** It reached this host's own sockets. */
  | { readonly kind: 'arrived' }
  | { readonly kind: 'empty-virtual-server' }
  | { readonly kind: 'no-route' }
  | { readonly kind: 'forwarding-off'; readonly sysctl: string }
  | { readonly kind: 'reverse-path'; readonly link: NetworkLink; readonly returnLink?: NetworkLink }
  | { readonly kind: 'hairpin-off'; readonly bridge: NetworkLink; readonly ports: readonly NetworkLink[] }
  /** A bridge passed it from port to port without showing it to netfilter. */
  | { readonly kind: 'switched'; readonly bridge: NetworkLink };

/** `link` is where the packet comes in. Without one, this host sends it. */
export function travel(walk: HostWalk, link: NetworkLink | undefined): Promise<Ending> {
  return link ? receive(walk, link) : send(walk);
}

async function receive(walk: HostWalk, link: NetworkLink): Promise<Ending> {
  const { packet, network } = walk;
  packet.inLink = link;
  const addressedTo = packet.destination.address;
  const seesBridge = link.kind === 'bridge' && network.bridgeCallsNetfilter(link, packet.family);
  const isForNeighbour = link.kind === 'bridge' && network.isNeighbourOn(link, addressedTo);
  if (isForNeighbour && !seesBridge) return { kind: 'switched', bridge: link };
  const inPort = seesBridge ? network.bridgePortOf(link, packet.source.address) : undefined;
  if (seesBridge) packet.bridge = { inPort, isBridged: false };

  const early = await through(walk, 'ingress', 'prerouting');
  if (early) return early;
  const { source, destination, mark, family } = packet;
  // Bridge netfilter keeps a translated packet on the bridge, whether or not the host forwards.
  if (seesBridge && network.isNeighbourOn(link, destination.address)) return bridge(walk, link, inPort);

  walk.route = await network.route({ destination: destination.address, source: source.address, mark, inLink: link });
  if (walk.route?.type === 'local') return (await through(walk, 'input')) ?? { kind: 'arrived' };
  const forwarding = network.forwardingSysctl(family, link);
  const onward = walk.route ?? (await network.route({ destination: destination.address, mark }));
  if (!onward) return { kind: 'no-route' };
  const isForHost = onward.type === 'local';
  if (!isForHost && network.sysctl(forwarding) === 0) return { kind: 'forwarding-off', sysctl: forwarding };
  if (!walk.route) {
    const returnLink = await network.linkTowards(source.address, 0);
    const isFiltered = family === 'IPv4' && network.reversePathFilter(link) > 0 && returnLink !== link;
    return isFiltered ? { kind: 'reverse-path', link, returnLink } : { kind: 'no-route' };
  }
  packet.outLink = walk.route.link;
  return (await through(walk, 'forward')) ?? leave(walk);
}

async function bridge(walk: HostWalk, link: NetworkLink, inPort: NetworkLink | undefined): Promise<Ending> {
  const { packet, network, chooser } = walk;
  if (packet.source.address === packet.destination.address && !link.isPromiscuous) {
    const candidates = inPort ? [inPort] : network.portsOf(link);
    const ports = candidates.filter(({ isHairpin }) => !isHairpin);
    const about = `${link.name} has not learnt the port of ${packet.source.address}, and some ports lack hairpin mode`;
    const isOff = ports.length > 0 && (ports.length === candidates.length || chooser.assume({ about }));
    if (isOff) return { kind: 'hairpin-off', bridge: link, ports };
  }
  packet.bridge = { inPort, outPort: network.bridgePortOf(link, packet.destination.address), isBridged: true };
  packet.outLink = link;
  walk.route = { type: 'unicast', link };
  return (await through(walk, 'forward')) ?? leave(walk);
}

async function send(walk: HostWalk): Promise<Ending> {
  const { packet, network } = walk;
  const route = (): ReturnType<typeof network.route> =>
    network.route({ destination: packet.destination.address, mark: packet.mark });
  packet.inLink = undefined;
  packet.bridge = undefined;
  walk.route = await route();
  if (!walk.route) return { kind: 'no-route' };
  // The chains see the first route's link even after a translation has changed the route.
  packet.outLink = walk.route.link;
  const ending = await through(walk, 'output');
  if (ending) return ending;
  walk.route = await route();
  if (!walk.route) return { kind: 'no-route' };
  packet.outLink = walk.route.link;
  return leave(walk);
}

async function leave(walk: HostWalk): Promise<Ending> {
  const { packet, route } = walk;
  const ending = await through(walk, 'postrouting');
  if (ending || !route) return ending ?? { kind: 'no-route' };
  if (route.type !== 'local') return { kind: 'left', link: route.link };
  packet.inLink = route.link;
  packet.outLink = undefined;
  return (await through(walk, 'prerouting', 'input')) ?? { kind: 'arrived' };
}

/** Undefined when the packet is still on its way. */
async function through(walk: HostWalk, ...hooks: NetfilterHook[]): Promise<Ending | undefined> {
  for (const hook of hooks) {
    const result: HookResult = await runHook(walk, hook);
    if (result !== 'scheduled') {
      if (result) return result;
      continue;
    }
    const staysHere = hook === 'input' && walk.network.isLocal(walk.packet.destination.address);
    return staysHere ? { kind: 'arrived' } : send(walk);
  }
  return undefined;
}

async function runHook(walk: HostWalk, hook: NetfilterHook): Promise<HookResult> {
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

function blockedBy(verdict: ChainVerdict): Blocked | undefined {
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
    walk.steps.push({ kind: end === 'source' ? 'snat' : 'dnat', rule: verdict.rule, to });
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

async function targetOf({ packet, network, route }: HostWalk, verdict: ChainVerdict, before: Peer): Promise<Peer> {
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
  const server = { ...packet.destination, protocol: PROTOCOL_NUMBERS[packet.protocol] };
  const destinations = await kernel.ipvsDestinations(server);
  if (!destinations) return undefined;
  const usable = destinations.filter(({ weight }) => weight > 0);
  const known = await kernel.ipvsTemplate(server, packet.source.address);
  const chosen = usable.find((each) => known && samePeer(each, known)) ?? usable[chooser.pick(usable.length)];
  if (!chosen) return { kind: 'empty-virtual-server' };
  const to = { address: chosen.address, port: chosen.port };
  steps.push({ kind: 'ipvs', to });
  rewrite(packet, 'destination', to);
  packet.connection.settled.destination = true;
  if (kernel.network.sysctl('net/ipv4/vs/conntrack') === 0) packet.tracking = 'untracked';
  return 'scheduled';
}
