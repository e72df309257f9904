// A real BIRD on the lab's router, which spreads traffic over equal paths, and the chart's BIRD on the nodes.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { FAMILIES, familyOf } from '../../../src/base/address.js';
import { PACKAGE_ROOT } from '../../../src/base/version.js';
import {
  all,
  both,
  type Client,
  type Dual,
  eventually,
  inBoth,
  type Lab,
  type Node,
  type Process,
  type Service,
} from '../../../src/conformance/index.js';
import { birdFolderOf, NO_PROXIES, resource, speaking } from './resources.js';

/** The lab's own load balancer addresses lie in these. */
export const ROUTED: Dual = { IPv4: '198.18.0.0/16', IPv6: 'fd00:18::/64' };
export const [ROUTER_AS, NODES_AS] = [64500, 64512];
export const COPY_TABLE = 100;
export const POOL = [
  resource('IPAddressPool', 'routed', { addresses: both(ROUTED) }),
  resource('BGPAdvertisement', 'all'),
];

export const BGP_SCENARIO = {
  tier: 'fairlead',
  needs: ['fairlead'],
  sharing: 'fresh',
  proxies: NO_PROXIES,
  limitMs: 240_000,
} as const;

export const peer = (name: string, peerAddress: string, more = {}) =>
  resource('BGPPeer', name, { myASN: NODES_AS, peerASN: ROUTER_AS, peerAddress, ...more });
export const addressesOf = ({ spec }: Service) => spec.loadBalancerIPs ?? assert.fail('it is no LoadBalancer');

/** A client beyond the router, which picks a node by the client's address. */
export const distantClient = ({ outside }: Lab, number: number): Client =>
  outside.from({ IPv4: `100.64.0.${number}`, IPv6: `fd00:64::${number}` });

export function startBird(lab: Lab, node: Node): Process {
  return node.spawn('sh', [join(PACKAGE_ROOT, 'deploy/chart/files/run-bird.sh'), birdFolderOf(lab, node)]);
}

export async function startSpeakers(lab: Lab, nodes: readonly Node[], ...flags: string[]): Promise<Process[]> {
  const birds = nodes.map((node) => startBird(lab, node));
  const launches = Object.fromEntries(nodes.map((node) => [node.name, speaking(lab, node, ...flags)]));
  await lab.cluster.runProxies({ ...NO_PROXIES, ...launches });
  return birds;
}

export async function routeThroughRouter({ cluster: { router }, outside }: Lab): Promise<void> {
  await router.nft(`insert rule inet router forward ip daddr ${ROUTED.IPv4} accept
    insert rule inet router forward ip6 daddr ${ROUTED.IPv6} accept`);
  await router.ip(...inBoth((family) => `route add unreachable ${ROUTED[family]} metric 5000`));
  await router.run('ip', ['-6', 'rule', 'add', 'table', String(COPY_TABLE)]);
  await outside.ip(...inBoth((family) => `route add ${ROUTED[family]} via ${router.addresses[family]}`));
}

/** Resolves once the router's kernel sends the addresses to exactly these nodes. */
export function expectPaths(lab: Lab, addresses: Partial<Dual>, nodes: readonly Node[]): Promise<unknown> {
  const expect = async (address: string): Promise<void> => {
    const family = familyOf(address);
    const routes = await lab.cluster.router.run('ip', [family === 'IPv4' ? '-4' : '-6', 'route', 'show', address]);
    const found = [...routes.matchAll(/via (\S+)/g)].map(([, gateway]) => gateway);
    assert.deepEqual(found.sort(), nodes.map((node) => node.addresses[family]).sort(), `the paths to ${address}`);
  };
  return all(Object.values(addresses).map((address) => eventually(() => expect(address), 60_000)));
}

export interface Session {
  readonly name: string;
  /** The node's address, and the router's. */
  readonly from: string;
  readonly at: string;
  readonly localAs?: number;
  readonly peerAs?: number;
  readonly port?: number;
  readonly options?: string;
}

export class BirdRouter {
  readonly #lab: Lab;
  readonly #stem: string;

  constructor(lab: Lab, sessions: readonly Session[]) {
    this.#lab = lab;
    this.#stem = join(lab.cluster.folder, 'router');
    // BIRD runs only one session for each address and port of a neighbour, even if it never dials that port.
    const session = (
      { name, from, at, localAs = ROUTER_AS, peerAs = NODES_AS, port = 179, options = 'direct;' }: Session,
      index: number,
    ) =>
      `protocol bgp ${name} {
        local ${at} port ${port} as ${localAs}; neighbor ${from} port ${2000 + index} as ${peerAs};
        passive; strict bind; free bind; error wait time 1, 1; ${options}
        ${familyOf(from).toLowerCase()} { import all; export none; };
      }`;
    const lines = [
      'router id 192.168.50.1; log stderr all; timeformat route iso long ms; protocol device {}',
      'protocol bfd { interface "*" { interval 100 ms; }; }',
      ...FAMILIES.map((family) => `protocol kernel { merge paths on; ${family.toLowerCase()} { export all; }; }`),
      // BIRD replaces an IPv6 route by deleting it and adding another. A second copy serves in between.
      'ipv6 table copy; protocol pipe { table master6; peer table copy; import none; export all; }',
      `protocol kernel { kernel table ${COPY_TABLE}; merge paths on; ipv6 { table copy; export all; }; }`,
      ...sessions.map(session),
    ];
    writeFileSync(`${this.#stem}.conf`, `${lines.join('\n')}\n`);
    lab.cluster.router.spawn('bird', ['-f', '-c', `${this.#stem}.conf`, '-s', `${this.#stem}.ctl`]);
  }

  ask(command: string): Promise<string> {
    return this.#lab.cluster.router.run('birdc', ['-s', `${this.#stem}.ctl`, command]);
  }

  expect(command: string, ...patterns: RegExp[]): Promise<string> {
    return eventually(async () => {
      const answer = await this.ask(command);
      for (const pattern of patterns) assert.match(answer, pattern);
      return answer;
    }, 60_000);
  }

  /** Changes whenever a session ends or a route is withdrawn. */
  async history(): Promise<string[]> {
    const protocols = await this.ask('show protocols all');
    const connections = await this.#lab.cluster.router.run('ss', ['-Htn', 'state', 'established']);
    return [...(protocols.match(/Import withdraws: +\d+/g) ?? []), ...(connections.match(/\S+:\d+/g)?.sort() ?? [])];
  }
}
