import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { FAMILIES, type Family, PROTOCOLS } from '../../base/address.js';
import { type Client, type Dual, Host } from '../net/host.js';
import type { Server } from '../net/server.js';
import { stretched } from '../wait.js';
import {
  both,
  HOST_PREFIX,
  lanAddresses,
  type NodeName,
  nodeNumber,
  outsideAddresses,
  POD_PORT,
  podAddresses,
  podCidrs,
} from './addresses.js';
import { NodeProxy, type ProxySetting } from './proxy.js';
import type { IptablesBackend } from './targets.js';

export const POD_BRIDGE = 'cni0';
const UDP_TIMEOUT = 'netfilter/nf_conntrack_udp_timeout';

export class Node extends Host {
  declare readonly name: NodeName;
  /** The label `topology.kubernetes.io/zone`. Nodes a and b share a zone. */
  readonly zone: string;
  readonly podCidrs: Dual;
  /** The address that this node's pods route through. */
  readonly gateway: Dual;
  readonly proxy: NodeProxy;
  /** The families in which `settle` waits for this node. A scenario that turns one off says so here. */
  families: readonly Family[] = FAMILIES;
  readonly #backend: IptablesBackend;

  constructor(name: NodeName, setting: ProxySetting) {
    super(name, lanAddresses(10 + nodeNumber(name)));
    this.zone = name === 'c' ? 'west' : 'east';
    this.podCidrs = podCidrs(name);
    this.gateway = podAddresses(name, 1);
    this.proxy = new NodeProxy(this, setting);
    this.#backend = setting.target.backend;
    for (const address of both(this.gateway)) this.otherAddresses.add(address);
    this.env.XTABLES_LOCKFILE = join(setting.folder, `xtables-${name}.lock`);
    this.setSysctls({ 'ipv4/ip_forward': 1, 'ipv6/conf/all/forwarding': 1, 'ipv4/conf/all/rp_filter': 1 });
    // On a slow machine a pod may answer a datagram only after the kernel has forgotten how it was masqueraded.
    if (existsSync(`/proc/sys/net/${UDP_TIMEOUT}`)) this.setSysctls({ [UDP_TIMEOUT]: Math.round(stretched(30)) });
  }

  /** Runs iptables or ip6tables, by default in the backend that this node uses. */
  iptables(family: Family, args: readonly string[], backend = this.#backend): Promise<string> {
    return this.run(`${family === 'IPv4' ? 'iptables' : 'ip6tables'}-${backend}`, ['-w', ...args]);
  }

  /** Returns the function that removes them again. */
  async addAddresses(addresses: Dual, link: string, options = ''): Promise<() => Promise<void>> {
    const change = async (verb: 'add' | 'del'): Promise<void> => {
      await this.ip(
        ...FAMILIES.map((family) => `addr ${verb} ${addresses[family]}/${HOST_PREFIX[family]} dev ${link} ${options}`),
      );
      for (const address of both(addresses)) this.otherAddresses[verb === 'add' ? 'add' : 'delete'](address);
    };
    await change('add');
    await this.awaitAddresses(addresses);
    return () => change('del');
  }
}

export class Pod extends Host {
  readonly node: Node;
  /** The node's end of the pod's veth pair. The pod's end is eth0. */
  readonly link: string;
  readonly server: Server;

  constructor(node: Node, number: number) {
    super(`${node.name}${number}`, podAddresses(node.name, 10 + number));
    this.node = node;
    this.link = `veth-${this.name}`;
    this.server = this.serve({ port: POD_PORT, protocols: PROTOCOLS });
  }
}

/** As a client in its own right it sits in the nodes' subnet, and finds addresses there by ARP and NDP. */
export class Outside extends Host {
  constructor() {
    super('outside', lanAddresses(100));
    this.setSysctls({ 'ipv6/ip_nonlocal_bind': 1 });
  }

  /** A distant client, one of 65,535, whose packets are delivered to the given node as a load balancer would. */
  via(node: Node | NodeName, index = 1): Client {
    const name = typeof node === 'string' ? node : node.name;
    return this.from(outsideAddresses(name, index), `outside via ${name}`);
  }
}
