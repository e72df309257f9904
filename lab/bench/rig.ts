// One fresh node with a client pod and two server pods, and a twin with one dnat rule as the yardstick for connect time.
import { rmSync } from 'node:fs';
import type { Peer } from '../../src/base/address.js';
import { plugIn } from '../../src/conformance/cluster/wiring.js';
import {
  type ControlPlane,
  Host,
  type ModeTarget,
  Node,
  nodeObject,
  type ProxyProgram,
  scratchFolder,
} from '../../src/conformance/index.js';
import { Socket } from '../../src/kernel/sockets/socket.js';
import {
  CLUSTER_IP_RANGE,
  NEW_RANGE,
  POD_RANGE,
  type Profile,
  SERVICE_PORT,
  TARGET_PORT,
  USUAL_RANGE,
  usualAddress,
} from './population.js';

const linkAddresses = (link: number, end: 1 | 2) => ({ IPv4: `10.244.${link}.${end}`, IPv6: `fd00:${link}::${end}` });

/** A pod that accepts connections to every address of a range. */
export class Listener {
  readonly host: Host;
  readonly range: string;
  readonly #socket: Socket;

  constructor(name: string, link: number, range: string) {
    this.host = new Host(name, linkAddresses(link, 2));
    this.range = range;
    this.#socket = Socket.open(this.host.namespace, 'IPv4', 'TCP');
    this.#socket.bind({ address: '0.0.0.0', port: TARGET_PORT });
    this.#socket.listen();
  }

  /** How many connections came since the last call. */
  takeArrivals(): number {
    let count = 0;
    for (let accepted = this.#socket.accept(); accepted; accepted = this.#socket.accept()) {
      accepted.connection.close();
      count++;
    }
    return count;
  }

  close(): Promise<void> {
    this.#socket.close();
    return this.host.close();
  }
}

export class Pods {
  readonly client = new Host('client', linkAddresses(1, 2));
  readonly usual = new Listener('usual', 2, USUAL_RANGE);
  readonly fresh = new Listener('new', 3, NEW_RANGE);

  async attachTo(node: Host): Promise<void> {
    node.setSysctls({ 'ipv4/ip_forward': 1, 'ipv4/conf/all/rp_filter': 1 });
    for (const [index, pod] of [{ host: this.client, range: undefined }, this.usual, this.fresh].entries()) {
      const [link, gateway, address] = [`pod${index}`, linkAddresses(index + 1, 1).IPv4, pod.host.addresses.IPv4];
      await node.ip(
        `link add ${link} type veth peer name eth0 netns ${pod.host.namespace.path}`,
        `addr add ${gateway}/30 dev ${link}`,
        `link set ${link} up`,
        ...(pod.range ? [`route add ${pod.range} via ${address}`] : []),
      );
      await pod.host.ip(
        'link set lo up',
        `addr add ${address}/30 dev eth0`,
        'link set eth0 up',
        `route add default via ${gateway}`,
        ...(pod.range ? [`route add local ${pod.range} dev lo`] : []),
      );
    }
  }

  /** A socket that will end with a reset, and so leave nothing in TIME_WAIT. */
  openSocket(): Socket {
    const socket = Socket.open(this.client.namespace, 'IPv4', 'TCP');
    socket.set('linger', 1, 0);
    return socket;
  }

  /** Between namespaces, the whole handshake normally runs inside this call. */
  dial(peer: Peer): Socket {
    const socket = this.openSocket();
    socket.connect(peer);
    return socket;
  }

  async close(): Promise<void> {
    await Promise.all([this.client.close(), this.usual.close(), this.fresh.close()]);
  }
}

export class Rig {
  readonly plane: ControlPlane;
  readonly node: Node;
  readonly profiles: readonly Profile[];
  readonly pods = new Pods();
  readonly barePods = new Pods();
  readonly #bareNode = new Host('bare', linkAddresses(9, 1));
  readonly #folder = scratchFolder();
  readonly #target: ModeTarget;

  constructor(plane: ControlPlane, program: ProxyProgram, target: ModeTarget, profiles: readonly Profile[]) {
    this.plane = plane;
    this.profiles = profiles;
    this.#target = target;
    this.node = new Node('a', { program, target, sourceFlags: plane.sourceFlags, folder: this.#folder });
  }

  async wire(): Promise<void> {
    const { plane, node } = this;
    await plane.apply(nodeObject(node));
    await plane.host.ip(...plugIn('to-node', node), 'neigh flush dev lan');
    await node.ip(
      'link set lo up',
      `addr add ${node.addresses.IPv4}/24 dev eth0`,
      'link set eth0 up',
      `route add default via ${plane.host.addresses.IPv4}`,
    );
    await Promise.all([this.pods.attachTo(node), this.barePods.attachTo(this.#bareNode)]);
    await this.#bareNode.nft(`table ip bare { chain prerouting { type nat hook prerouting priority dstnat;
      ip daddr ${CLUSTER_IP_RANGE} tcp dport ${SERVICE_PORT} dnat to ${usualAddress(0)}:${TARGET_PORT}; }; }`);
    if (this.#target.mode === 'iptables') await node.iptables('IPv4', ['-t', 'mangle', '-N', 'KUBE-IPTABLES-HINT']);
  }

  startProxy(): void {
    this.node.proxy.start({ flags: [`--cluster-cidr=${POD_RANGE}`] });
  }

  async close(): Promise<void> {
    await this.plane.host.ip('link del to-node');
    await Promise.all([this.node, this.#bareNode, this.pods, this.barePods].map((each) => each.close()));
    rmSync(this.#folder, { recursive: true });
  }
}
