// One packet's way through this host: bridge, hooks and routing decisions.
import type { NetworkLink } from '../kernel/network.js';
import { type Blocked, type HookResult, type HostWalk, runHook } from './hooks.js';
import type { Hook } from './packet.js';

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
async function through(walk: HostWalk, ...hooks: Hook[]): Promise<Ending | undefined> {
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
