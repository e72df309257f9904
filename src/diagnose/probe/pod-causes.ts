// What is wrong inside a pod of this node.
import { canonicalAddress, familyOf, formatPeer, type Peer } from '../../base/address.js';
import { formatTable } from '../../kernel/nftables/protocol.js';
import { IFF_LOWER_UP } from '../../kernel/routes/links.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import { ANY_LOCAL } from '../../model/plan.js';
import type { Examiner } from '../examine.js';
import { type Cause, commandLine, listSome } from '../findings/finding.js';
import { Network, type NetworkLink } from '../read/network.js';
import type { Course } from '../trace/events.js';
import type { Probe } from './choose.js';
import { listeningSockets } from './pods.js';
import type { ProbeOutcome, Prober } from './prober.js';

export const TIMES_OUT = 'Connections time out.';

export interface Home {
  readonly address: string;
  /** Such as `pod shop/web-0`. */
  readonly pod: string;
  readonly node?: string;
  /** It is one of this node's pods, and has a network of its own. */
  readonly isOwnPod: boolean;
}

export function homeOf(
  { inspection: { cluster, nodeName }, clients }: Pick<Examiner, 'inspection' | 'clients'>,
  address: string,
): Home {
  const host =
    cluster.nodes.find((node) => addressesOf(node).includes(address))?.name ??
    (clients.isBehindNode(address) ? nodeName : undefined);
  const isOwnPod = clients.isBehindNode(address);
  for (const { namespace, endpoints } of cluster.slices) {
    const listed = endpoints.find((each) => canonicalAddress(each.address) === address);
    if (listed?.pod) return { address, pod: `pod ${namespace}/${listed.pod}`, node: listed.nodeName ?? host, isOwnPod };
  }
  return { address, pod: `the ${isOwnPod ? 'pod' : 'endpoint'} at ${address}`, node: host, isOwnPod };
}

async function inPod<T>(
  { pods }: Prober,
  address: string,
  read: (network: Network) => T | Promise<T>,
): Promise<T | undefined> {
  const network = await (await pods.find(address))?.enter(() => Network.open());
  return network && Promise.resolve(read(network)).finally(() => network.close());
}

/** The node's end of a pod's link. */
export function peerLinkOf(prober: Prober, node: Network, address: string): Promise<NetworkLink | undefined> {
  return inPod(prober, address, ({ addresses }) => {
    const own = addresses.find((each) => each.address === address)?.link;
    const peer = node.linkAt(own?.parent);
    return peer?.parent === own?.index ? peer : undefined;
  });
}

/** Undefined if something does listen, so that the refusal has another cause. */
export async function nothingListens(
  prober: Prober,
  node: Network,
  home: Home,
  endpoint: Peer,
  { destination: { protocol }, match, aim }: Probe,
): Promise<Cause | undefined> {
  const namespace = home.isOwnPod ? await prober.pods.find(home.address) : undefined;
  const sockets =
    protocol !== 'SCTP' && (namespace || node.isLocal(home.address))
      ? listeningSockets(protocol, namespace)
      : undefined;
  const accepts = ({ address, port }: Peer): boolean =>
    port === endpoint.port && [endpoint.address, ANY_LOCAL[familyOf(endpoint.address)]].includes(address);
  if (namespace && sockets?.some(accepts)) return undefined;
  const near = sockets?.filter(({ port }) => port === endpoint.port) ?? [];
  const [namespaceName = '', name = ''] = match.service.key.split('/');
  const listing =
    sockets &&
    (sockets.length > 0
      ? `it listens on ${listSome([...new Set([...near, ...sockets].map(formatPeer))], 8)}`
      : `it has no ${protocol} socket that listens`);
  const isEndpoint = aim !== 'health-port' && aim !== 'other-node';
  return {
    code: 'nothing-listens',
    summary: `Nothing listens on ${protocol} port ${endpoint.port} of ${isEndpoint ? home.pod : `node ${home.node}`}`,
    evidence: [
      `${formatPeer(endpoint)} itself refused the connection`,
      listing ??
        `its sockets can be read as root on node ${home.node ?? 'that has it'}, where a firewall may be refusing too`,
    ],
    breaks: isEndpoint ? 'Connections that go to this endpoint are refused.' : 'The port refuses connections.',
    fix: !isEndpoint
      ? { summary: "Read the log of that node's proxy.", commands: [] }
      : near.length > 0
        ? { summary: "Have the program listen on the pod's address, or on all.", commands: [] }
        : {
            summary: 'Start the program, or make targetPort the port that it listens on.',
            commands: [commandLine('kubectl', '-n', namespaceName, 'edit', 'service', name)],
          },
  };
}

/** Repeats the probe while the pod's own rules are traced. Undefined for a pod that cannot be entered. */
export async function lookInside(
  prober: Prober,
  home: Home,
  failure: Probe & ProbeOutcome,
  waitMs: number,
): Promise<Cause | undefined> {
  const namespace = home.isOwnPod ? await prober.pods.find(home.address) : undefined;
  if (!namespace) return undefined;
  const isClient = home.address === failure.client.address && !failure.exchange?.request.events.length;
  const seen = failure.exchange?.request.last ?? failure.peers;
  const isEndpoint =
    !isClient &&
    seen.destination.address === home.address &&
    failure.exchange?.reply?.last.destination.address !== home.address;
  const other = isEndpoint ? seen.source.address : failure.destination.address;
  const route = await inPod(
    prober,
    home.address,
    async (network) => (await network.route({ destination: other }))?.link ?? 'none',
  );
  const cause = (evidence: string, cure: string): Cause => ({
    code: 'inside-pod',
    summary: `Packets are lost inside ${home.pod}`,
    evidence: [evidence],
    breaks: 'Its connections fail.',
    fix: { summary: `${cure} If the pod did not do that itself, having it made anew will do.`, commands: [] },
  });
  if (typeof route !== 'object') return cause(`it has no route to ${other}`, "Restore the pod's routes.");
  if (!(route.flags & IFF_LOWER_UP)) return cause(`its link ${route.name} is down`, 'Bring the link up.');
  const attempt = {
    client: failure.client,
    destination: isEndpoint ? { ...failure.destination, ...seen.destination } : failure.destination,
  };
  const [again] = await prober.send([attempt], waitMs, namespace);
  const course: Course | undefined = again?.exchange?.reply ?? again?.exchange?.request;
  const last = course?.events.at(-1);
  const what = again?.exchange?.reply ? 'the answer' : 'the request';
  if (!last)
    return cause(
      `the node passed the packet on, and it never came to netfilter behind ${route.name}`,
      "Look at the tc filters of the pod's link, and at its addresses.",
    );
  if (last.drops) {
    const rule = `table ${formatTable(last.family, last.table)}, chain ${last.chain}, ${last.handle === undefined ? 'policy' : `handle ${last.handle}`}`;
    return cause(`its own firewall stops ${what}: ${rule}`, "Remove that rule from the pod's namespace.");
  }
  const [hook, place] = last.chain.split('-');
  if (last.chain === 'input-last')
    return cause(`${what} reached its sockets, so their queue is full or a filter is on them`, 'Look at the program.');
  if (last.chain === 'postrouting-last')
    return cause(
      `${what} went to ${route.name}, and never reached the node`,
      "Look at the pod's neighbour entries and tc filters.",
    );
  return cause(
    `${what} was last seen ${place === 'last' ? 'after' : 'in'} its ${hook} hook`,
    "Look at the pod's iptables-legacy rules, routes and rp_filter.",
  );
}
