// Links, addresses and routes. Routing decisions are the kernel's own, policy rules and rp_filter included.
// The kernel is asked each question once, so that every replay of a walk sees the same state.
import { FAMILIES, type Family, familyOf } from '../../base/address.js';
import { type Cidr, cidrContains, parseCidr } from '../../base/cidr.js';
import { hasCode } from '../../base/errors.js';
import { cached } from '../../base/maps.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { NetlinkSocket } from '../../kernel/netlink/socket.js';
import { readProcFile } from '../../kernel/proc.js';
import { listAddresses, listNeighbours, type Neighbour } from '../../kernel/routes/addresses.js';
import { type Link, listLinks, readLinkElsewhere } from '../../kernel/routes/links.js';
import {
  type KernelRoute,
  listRoutes,
  lookUpRoute,
  type RouteType,
  RT_TABLE_LOCAL,
} from '../../kernel/routes/routes.js';
import { readSysctl } from '../../kernel/sysctl.js';

const IFLA_LINKINFO = 18;
const IFLA_GROUP = 27;
const IFLA_LINK_NETNSID = 37;
const IFLA_INFO = { DATA: 2, SLAVE_KIND: 4, SLAVE_DATA: 5 } as const;
const IFLA_BRPORT_MODE = 4;
const IFLA_BR_NF_CALL = { IPv4: 36, IPv6: 37 } as const;
const IFLA_VXLAN_LINK = 3;
const IFF_PROMISC = 0x100;

/** The ways in which the kernel says that a packet has no route, or may not take the one that it has. */
const NO_ROUTE = ['ENETUNREACH', 'EHOSTUNREACH', 'EINVAL', 'EXDEV', 'EACCES', 'EAGAIN', 'EOPNOTSUPP', 'ENETDOWN'];

export interface NetworkLink extends Omit<Link, 'attributes'> {
  readonly group: number;
  /** The id of the namespace that holds a veth's other end. */
  readonly peerNamespace?: number;
  readonly isPromiscuous: boolean;
  /** As a bridge port, it may send a frame back where it came from. */
  readonly isHairpin: boolean;
  /** As a bridge, it calls netfilter for these families whatever the sysctl says. */
  readonly callsNetfilter: readonly Family[];
}

interface NetworkAddress {
  readonly address: string;
  readonly subnet: Cidr;
  readonly link: NetworkLink;
}

export interface RouteResult {
  readonly type: RouteType;
  readonly link: NetworkLink;
  readonly gateway?: string;
  readonly preferredSource?: string;
}

interface RouteQuestion {
  readonly destination: string;
  readonly source?: string;
  readonly inLink?: NetworkLink;
  readonly mark?: number;
}

export class Network {
  links: readonly NetworkLink[] = [];
  addresses: readonly NetworkAddress[] = [];
  /** Unicast routes without a gateway. */
  directRoutes: readonly KernelRoute[] = [];
  neighbours: readonly Neighbour[] = [];
  #learnt: readonly Neighbour[] = [];
  #isLocal: (address: string) => boolean = () => false;
  readonly #socket = new NetlinkSocket(NETLINK_ROUTE);
  readonly #sysctls = new Map<string, number | undefined>();
  readonly #routes = new Map<string, Promise<RouteResult | undefined>>();

  /** Needs no root. */
  static async open(): Promise<Network> {
    const network = new Network();
    await network.#read();
    return network;
  }

  close(): Promise<void> {
    return this.#socket.close();
  }

  sysctl(path: string): number | undefined {
    return cached(this.#sysctls, path, () => readSysctl(path));
  }

  linkAt(index: number | undefined): NetworkLink | undefined {
    return this.links.find((link) => link.index === index);
  }

  linkNamed(name: string | undefined): NetworkLink | undefined {
    return this.links.find((link) => link.name === name);
  }

  /** Held by a link, or covered by a local route. */
  isLocal(address: string): boolean {
    return this.#isLocal(address);
  }

  /** Link-local addresses are left out. */
  addressesOn(link: NetworkLink | undefined, family: Family): NetworkAddress[] {
    return this.addresses.filter((each) => each.link === link && familyOf(each.address) === family);
  }

  /** Whether an address belongs to some other host on a link's own subnet. */
  isNeighbourOn(link: NetworkLink, address: string): boolean {
    return (
      !this.isLocal(address) &&
      this.addressesOn(link, familyOf(address)).some(({ subnet }) => cidrContains(subnet, address))
    );
  }

  /** Undefined when the kernel would drop the packet. */
  route({ destination, source, inLink, mark = 0 }: RouteQuestion): Promise<RouteResult | undefined> {
    return cached(this.#routes, [destination, source, inLink?.index, mark].join(' '), async () => {
      try {
        const route = await lookUpRoute(this.#socket, { destination, source, inLinkIndex: inLink?.index, mark });
        const [hop] = route.nextHops;
        const link = this.linkAt(hop?.linkIndex);
        const { type, preferredSource } = route;
        const leadsSomewhere = link && !['blackhole', 'unreachable', 'prohibit'].includes(type);
        return leadsSomewhere ? { type, link, gateway: hop?.gateway, preferredSource } : undefined;
      } catch (error) {
        if (hasCode(error, NO_ROUTE)) return undefined;
        throw error;
      }
    });
  }

  /** With `onlyLink`, an address is local only if that link holds it. */
  async typeOf(address: string, onlyLink?: NetworkLink): Promise<RouteType> {
    const type = (await this.route({ destination: address }))?.type ?? 'unicast';
    const isElsewhere =
      onlyLink && !this.addressesOn(onlyLink, familyOf(address)).some((each) => each.address === address);
    return type === 'local' && isElsewhere ? 'unicast' : type;
  }

  async linkTowards(address: string, mark: number, onlyLink?: NetworkLink): Promise<NetworkLink | undefined> {
    const link = (await this.route({ destination: address, mark }))?.link;
    return onlyLink && link !== onlyLink ? undefined : link;
  }

  /** IPv4 takes the outgoing link's address on the next hop's subnet, or its first, or else any other link's. */
  async masqueradeAddress(destination: string, route: RouteResult | undefined): Promise<string | undefined> {
    if (familyOf(destination) === 'IPv6') return (await this.route({ destination }))?.preferredSource;
    const own = this.addressesOn(route?.link, 'IPv4').filter(isGlobal);
    const nearest = own.find(({ subnet }) => cidrContains(subnet, route?.gateway ?? destination)) ?? own[0];
    return (nearest ?? this.addresses.find((each) => familyOf(each.address) === 'IPv4' && isGlobal(each)))?.address;
  }

  /** The setting that decides whether packets from a link are forwarded. */
  forwardingSysctl(family: Family, { name }: NetworkLink): string {
    if (family === 'IPv6') {
      const forced = `net/ipv6/conf/${name}/force_forwarding`;
      return this.sysctl(forced) === 1 ? forced : 'net/ipv6/conf/all/forwarding';
    }
    const own = `net/ipv4/conf/${name}/forwarding`;
    return this.sysctl(own) === 0 && this.sysctl('net/ipv4/ip_forward') === 0 ? 'net/ipv4/ip_forward' : own;
  }

  /** The greater of the link's value and that for all links applies: 1 is strict and 2 is loose. */
  reversePathFilter({ name }: NetworkLink): number {
    return Math.max(...['all', name].map((scope) => this.sysctl(`net/ipv4/conf/${scope}/rp_filter`) ?? 0));
  }

  bridgeCallsNetfilter(bridge: NetworkLink, family: Family): boolean {
    const setting = this.sysctl(bridgeNetfilterSysctl(family));
    return setting !== undefined && (setting !== 0 || bridge.callsNetfilter.includes(family));
  }

  /** The MTU that the pod behind a veth works with, which its own end decides as much as ours. */
  async podMtu({ mtu, kind, parent, peerNamespace }: NetworkLink): Promise<number> {
    if (kind !== 'veth' || parent === undefined || peerNamespace === undefined) return mtu;
    const peer = await readLinkElsewhere(this.#socket, peerNamespace, parent);
    return Math.min(mtu, peer?.mtu ?? mtu);
  }

  portsOf(bridge: NetworkLink): NetworkLink[] {
    return this.links.filter(({ master }) => master === bridge.index);
  }

  /** Undefined until the host has exchanged packets with the address. */
  bridgePortOf(bridge: NetworkLink, address: string): NetworkLink | undefined {
    const neighbour = this.neighbours.find((each) => each.address === address && each.linkIndex === bridge.index);
    const entries = this.#learnt.filter(({ hardwareAddress }) => hardwareAddress === neighbour?.hardwareAddress);
    return this.portsOf(bridge).find(({ index }) => entries.some(({ linkIndex }) => linkIndex === index));
  }

  async #read(): Promise<void> {
    const socket = this.#socket;
    this.links = (await listLinks(socket)).map(withDetails);
    this.addresses = (await listAddresses(socket)).flatMap(({ address, prefixLength, linkIndex }) => {
      const link = this.linkAt(linkIndex);
      const subnet = parseCidr(`${address}/${prefixLength}`);
      return link && subnet && !address.startsWith('fe80:') ? [{ address, subnet, link }] : [];
    });
    const isWanted = ({ type, table, nextHops }: KernelRoute): boolean =>
      type === 'local' ? table === RT_TABLE_LOCAL : type === 'unicast' && nextHops.every(({ gateway }) => !gateway);
    const routes = (await Promise.all(FAMILIES.map((family) => listRoutes(socket, family, isWanted)))).flat();
    this.directRoutes = routes.filter(({ type }) => type === 'unicast');
    const held = new Set(this.addresses.map(({ address }) => address));
    const ranges = routes.flatMap(({ type, destination }) =>
      type === 'local' && !held.has(destination.address) ? destination : [],
    );
    this.#isLocal = (address) => held.has(address) || ranges.some((range) => cidrContains(range, address));
    this.neighbours = (await Promise.all(FAMILIES.map((family) => listNeighbours(socket, family)))).flat();
    if (this.links.some(({ kind }) => kind === 'bridge')) this.#learnt = await listNeighbours(socket, 'bridge');
  }
}

export function bridgeNetfilterSysctl(family: Family): string {
  return `net/bridge/bridge-nf-call-${family === 'IPv4' ? 'iptables' : 'ip6tables'}`;
}

/** /proc/net/netstat has pairs of lines: names, then values. */
export function readReversePathDrops(): number {
  const [names = [], values = []] = (readProcFile('/proc/net/netstat') ?? '')
    .split('\n')
    .map((line) => line.split(' '));
  return Number(values[names.indexOf('IPReversePathFilter')] ?? 0);
}

const isGlobal = ({ address }: NetworkAddress): boolean => !address.startsWith('127.');

function withDetails({ attributes, ...link }: Link): NetworkLink {
  const info = attributes.nested(IFLA_LINKINFO);
  const details = link.kind === 'bridge' || link.kind === 'vxlan' ? info?.nested(IFLA_INFO.DATA) : undefined;
  const port = info?.string(IFLA_INFO.SLAVE_KIND) === 'bridge' ? info.nested(IFLA_INFO.SLAVE_DATA) : undefined;
  return {
    ...link,
    parent: link.kind === 'vxlan' ? details?.u32(IFLA_VXLAN_LINK) : link.parent,
    peerNamespace: attributes.u32(IFLA_LINK_NETNSID),
    group: attributes.u32(IFLA_GROUP) ?? 0,
    isPromiscuous: (link.flags & IFF_PROMISC) !== 0,
    isHairpin: port?.u8(IFLA_BRPORT_MODE) === 1,
    callsNetfilter: link.kind === 'bridge' ? FAMILIES.filter((family) => details?.u8(IFLA_BR_NF_CALL[family])) : [],
  };
}
