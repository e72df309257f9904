// Follows a probe that failed to the last place where it was seen, and says what is there.

import { familyOf, formatPeer, type Peer } from '../../base/address.js';
import { cidrContains, formatCidr, parseCidrs } from '../../base/cidr.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import { listNeighbours } from '../../kernel/routes/addresses.js';
import { IFF_LOWER_UP, IFF_UP } from '../../kernel/routes/links.js';
import { type Direction, readTrafficControl } from '../../kernel/routes/traffic-control.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import type { Examiner } from '../examine.js';
import { type Cause, commandLine, type Fix, type StoppedConnection } from '../findings/finding.js';
import { blockSummary, stopperOf } from '../findings/rule-causes.js';
import { admitByHeader } from '../findings/rule-fixes.js';
import type { NetworkLink } from '../read/network.js';
import { RuleTexts } from '../read/rule-text.js';
import type { Course } from '../trace/events.js';
import { type Fate, identify } from '../trace/hops.js';
import { type Peers, reversed } from '../walk/packet.js';
import type { Probe } from './choose.js';
import { whoAnswers } from './discovery.js';
import { type Home, homeOf, lookInside, nothingListens, peerLinkOf, TIMES_OUT } from './pod-causes.js';
import type { ProbeOutcome, Prober } from './prober.js';

export interface FailedProbe extends Probe, ProbeOutcome {
  /** Of the answer if there was one, or else of the request. */
  readonly fate?: Fate;
}

const TUNNELS = ['vxlan', 'geneve', 'wireguard', 'ipip', 'ip6tnl', 'tun', 'gre'];

const show = (summary: string, ...command: string[]): Fix => ({ summary, commands: [commandLine(...command)] });

export class Trail {
  readonly #examiner: Examiner;
  readonly #prober: Prober;
  readonly #waitMs: number;
  readonly #texts = new RuleTexts();

  /** `waitMs` is for each further question. */
  constructor(examiner: Examiner, prober: Prober, waitMs: number) {
    this.#examiner = examiner;
    this.#prober = prober;
    this.#waitMs = waitMs;
  }

  get #network() {
    return this.#examiner.inspection.network;
  }

  /** A pod whose link is down has no route either, which would be named in its place. */
  async linkDownAt(address: string): Promise<Cause | undefined> {
    if (!this.#examiner.clients.isBehindNode(address)) return undefined;
    const routed = (await this.#network.route({ destination: address }))?.link;
    const port = routed?.kind === 'bridge' ? this.#network.bridgePortOf(routed, address) : routed;
    const link = (await peerLinkOf(this.#prober, this.#network, address)) ?? port;
    if (!link || link.flags & IFF_LOWER_UP) return undefined;
    const { pod } = homeOf(this.#examiner, address);
    const isOurEnd = !(link.flags & IFF_UP);
    return {
      code: 'link-down',
      summary: `The link to ${pod} is down`,
      evidence: [isOurEnd ? `${link.name} is down` : `${link.name} has no carrier, so the pod's own end is down`],
      breaks: TIMES_OUT,
      fix: isOurEnd
        ? show(
            'Bring it up. If its routes do not return, have the pod made anew.',
            'ip',
            'link',
            'set',
            link.name,
            'up',
          )
        : { summary: 'Have the pod made anew.', commands: [] },
    };
  }

  async follow(failure: FailedProbe): Promise<Cause> {
    const cause = await this.#explain(failure);
    const { client, destination, result } = failure;
    const attempt = `${client.label} (${client.address}) dialled ${formatPeer(destination)}/${destination.protocol}: ${result}`;
    return { ...cause, evidence: [...cause.evidence, attempt] };
  }

  async #explain(failure: FailedProbe): Promise<Cause> {
    const { exchange, fate, client, destination, result } = failure;
    const inside = (home: Home): Promise<Cause | undefined> => lookInside(this.#prober, home, failure, this.#waitMs);
    if (!exchange || !fate) {
      const before = (await this.#lostArriving(failure, failure.peers)) ?? (await this.linkDownAt(client.address));
      return (
        before ??
        (await inside(homeOf(this.#examiner, client.address))) ??
        this.#lost(failure, 'it never came to netfilter')
      );
    }
    const { request, reply } = exchange;
    const what = reply ? 'its answer' : 'it';
    if (fate.kind === 'dropped' || fate.kind === 'rejected')
      return this.#stoppedByRule(failure, reply ?? request, fate.kind);
    if (fate.kind === 'vanished')
      return this.#lost(failure, `${what} was last seen ${fate.inside ? 'in' : 'after'} the ${fate.hook} hook`);
    const endpoint = request.last.destination;
    const home = homeOf(this.#examiner, endpoint.address);
    const isRefused = reply ? reply.first.isReset : result === 'refused' && destination.protocol !== 'TCP';
    if (isRefused) {
      const cause = await nothingListens(this.#prober, this.#network, home, endpoint, failure);
      if (cause) return cause;
    }
    const link = fate.kind === 'left' ? this.#network.linkNamed(fate.link) : undefined;
    if (reply && !isRefused) {
      const cause = link && (await this.#lostLeaving(failure, reply.last, link));
      return (
        cause ??
        (await inside(homeOf(this.#examiner, client.address))) ??
        this.#lost(failure, `its answer left over ${link?.name ?? 'lo'}`)
      );
    }
    if (!link) return this.#lost(failure, "it reached the node's own sockets");
    const nearby = reply
      ? undefined
      : ((await this.#lostLeaving(failure, request.last, link)) ??
        (await this.#lostArriving(failure, reversed(request.last))));
    return (
      nearby ?? (await this.#astray(home, link)) ?? (await inside(home)) ?? this.#beyond(failure, home, endpoint, link)
    );
  }

  async #stoppedByRule(failure: FailedProbe, course: Course, verdict: 'dropped' | 'rejected'): Promise<Cause> {
    const { rule } = await identify(course.events.at(-1) as Course['events'][number], this.#examiner.inspection.kernel);
    const end = course === failure.exchange?.request ? 'destination' : 'source';
    const evidence = [await this.#texts.describe(rule)];
    if (this.#examiner.ownership.of(rule) === 'proxy')
      return this.#lost(failure, `the proxy's own rule stopped it: ${evidence}`, 'other');
    return {
      code: 'firewall-drop',
      summary: blockSummary(rule, verdict),
      evidence,
      stopped: stoppedIn(failure, stopperOf(rule)),
      breaks: verdict === 'dropped' ? TIMES_OUT : 'Connections are refused.',
      fix: {
        summary:
          "Unless that is intended, admit these connections in that very chain, and in the firewall's own configuration.",
        commands: admitByHeader(rule, failure.destination.protocol, end, course.last[end]),
      },
    };
  }

  /** A link has seen the packet, and netfilter has not. */
  async #lostArriving(failure: FailedProbe, peers: Peers): Promise<Cause | undefined> {
    const link = this.#network.linkAt(failure.seenOn(peers, 'in')[0]);
    return (
      link &&
      this.#linkDrop(
        link,
        'ingress',
        `a packet from ${formatPeer(peers.source)} arrived on ${link.name}, and never came to the prerouting hook`,
      )
    );
  }

  /** Netfilter has passed the packet to a link. Undefined if it went out to the right neighbour. */
  async #lostLeaving(failure: FailedProbe, peers: Peers, link: NetworkLink): Promise<Cause | undefined> {
    const network = this.#network;
    const { address } = peers.destination;
    const hop = (await network.route({ destination: address }))?.gateway ?? address;
    const neighbours = await withSocket(NETLINK_ROUTE, (socket) => listNeighbours(socket, familyOf(hop)));
    const cached = neighbours.find((each) => each.address === hop && each.linkIndex === link.index)?.hardwareAddress;
    const isTunnel = TUNNELS.includes(link.kind ?? '');
    const exits = link.kind === 'bridge' ? network.portsOf(link) : [link];
    const hasLeft =
      failure.destination.protocol !== 'TCP' || exits.some(({ index }) => failure.seenOn(peers, 'out').includes(index));
    const [exit = link] = link.kind === 'bridge' ? [network.bridgePortOf(link, hop)] : [];
    if (!(link.flags & IFF_LOWER_UP) && !isTunnel) {
      const fix = show('Restore the link.', 'ip', 'link', 'show', link.name);
      return {
        code: 'link-down',
        summary: `Link ${link.name} has no carrier`,
        evidence: [`the way to ${address} leads over it`],
        breaks: TIMES_OUT,
        fix,
      };
    }
    const neverLeft = `a packet for ${formatPeer(peers.destination)} passed the postrouting hook, and never left ${exit.name}`;
    if (!hasLeft && (cached || !link.mac || (await this.#controlsOn(exit, 'egress')).evidence.length > 0))
      return this.#linkDrop(exit, 'egress', neverLeft);
    const answers = isTunnel ? undefined : (await whoAnswers(network, link, [hop], this.#waitMs))?.get(hop);
    if (!answers || (cached ? answers.has(cached) : answers.size > 0)) return undefined;
    if (cached && answers.size > 0) {
      return {
        code: 'neighbour-wrong',
        summary: `The neighbour entry for ${hop} on ${link.name} is wrong`,
        evidence: [`the kernel sends to ${cached}, but ${[...answers].join(' and ')} answers for ${hop}`],
        breaks: TIMES_OUT,
        fix: show('Remove the entry, and find out what wrote it.', 'ip', 'neigh', 'del', hop, 'dev', link.name),
      };
    }
    if (this.#examiner.clients.isBehindNode(hop)) return undefined;
    const node = this.#examiner.inspection.cluster.nodes.find((each) => addressesOf(each).includes(hop));
    return {
      code: 'node-unreachable',
      summary: `${node ? `Node ${node.name}` : `The next hop ${hop}`} does not answer on ${link.name}`,
      evidence: [
        `the route to ${address} leads to ${hop}, for which nobody answers ${familyOf(hop) === 'IPv4' ? 'ARP' : 'NDP'}`,
        ...(await this.#controlsOn(link, 'ingress')).evidence,
      ],
      breaks: TIMES_OUT,
      fix: node
        ? show('Bring the node back, or drain it.', 'kubectl', 'describe', 'node', node.name)
        : show('Correct the route, or bring that machine back.', 'ip', 'route', 'get', address),
    };
  }

  async #controlsOn(link: NetworkLink, direction: Direction): Promise<{ evidence: string[]; hasFilter: boolean }> {
    const { baseChains } = this.#examiner.inspection.kernel;
    const isHooked = ({ family, links }: (typeof baseChains)[number]): boolean =>
      family === 'bridge' ? link.master !== undefined : links?.includes(link.name) === true;
    const { filters, droppingQueues } = await withSocket(NETLINK_ROUTE, (socket) =>
      readTrafficControl(socket, link.index, direction),
    );
    const evidence = [
      // The kernel lists a filter once for each of its parts.
      ...new Set(
        filters.map(
          ({ kind, preference }) => `${link.name} has the tc ${direction} filter ${kind}, pref ${preference}`,
        ),
      ),
      ...droppingQueues.map(
        ({ kind, drops }) => `${link.name} has the tc qdisc ${kind}, which has dropped ${drops} packets`,
      ),
      ...baseChains
        .filter(isHooked)
        .map(({ family, table, name }) => `${link.name} passes table ${family} ${table}, chain ${name}`),
    ];
    return { evidence, hasFilter: filters.length > 0 };
  }

  async #linkDrop(link: NetworkLink, direction: Direction, sighting: string): Promise<Cause> {
    const { evidence, hasFilter } = await this.#controlsOn(link, direction);
    return {
      code: 'link-drop',
      summary: `Packets are lost as they ${direction === 'ingress' ? 'enter by' : 'leave by'} ${link.name}`,
      evidence: [sighting, ...evidence],
      breaks: TIMES_OUT,
      fix: show(
        'Remove what drops them there. This shows it.',
        'tc',
        '-s',
        ...(hasFilter ? ['filter', 'show', 'dev', link.name, direction] : ['qdisc', 'show', 'dev', link.name]),
      ),
    };
  }

  async #routeTo(address: string, link: NetworkLink): Promise<{ gateway?: string; isDefault: boolean; text: string }> {
    const { gateway } = (await this.#network.route({ destination: address })) ?? {};
    const [route] = this.#examiner.inspection.host.routes
      .filter((each) => each.link === link.name && each.gateway === gateway && cidrContains(each.destination, address))
      .sort((one, other) => other.destination.prefixLength - one.destination.prefixLength);
    const text = `${route ? `the route ${formatCidr(route.destination)}` : 'a route'}${gateway ? ` via ${gateway}` : ''} dev ${link.name}`;
    return { gateway, isDefault: route?.destination.prefixLength === 0, text };
  }

  /** The packet took a route that does not lead to its pod's node. */
  async #astray({ address, node, pod, isOwnPod }: Home, link: NetworkLink): Promise<Cause | undefined> {
    const { host, cluster } = this.#examiner.inspection;
    const { gateway, isDefault, text } = await this.#routeTo(address, link);
    const via = cluster.nodes.find((each) => gateway && addressesOf(each).includes(gateway))?.name;
    // Where a router knows the pods' ranges, the default route is right, and there are no others.
    const hosts = new Set(cluster.nodes.flatMap(addressesOf));
    const podRanges = cluster.nodes.flatMap(({ podCIDRs }) => parseCidrs(podCIDRs));
    const hasOthers = host.routes.some(
      ({ gateway: hop, destination }) =>
        hop &&
        destination.prefixLength > 0 &&
        familyOf(destination.address) === familyOf(address) &&
        (hosts.has(hop) || podRanges.some((range) => cidrContains(range, destination.address))),
    );
    const isElsewhere = node !== undefined && (via ? via !== node : isDefault && hasOthers);
    if (isOwnPod ? gateway === undefined : !isElsewhere) return undefined;
    return {
      code: 'no-route',
      summary: `The node has no route that leads to ${isOwnPod ? pod : `the pods of node ${node}`}`,
      evidence: [`the packet for ${address} took ${text}${via ? `, which leads to node ${via}` : ''}`],
      breaks: 'Connections with this endpoint fail.',
      fix: show(
        "Restore the route, which the network plugin should provide. This shows the kernel's answer.",
        'ip',
        'route',
        'get',
        address,
      ),
    };
  }

  /** The packet has left this node in good order, or gone to a pod that we cannot look into. */
  async #beyond(failure: FailedProbe, home: Home, endpoint: Peer, link: NetworkLink): Promise<Cause> {
    const way = (await this.#routeTo(endpoint.address, link)).text;
    const isHere = home.isOwnPod;
    const there = isHere
      ? 'Run doctor as root on the node itself, where it can look into the pod.'
      : `Run doctor on ${home.node ? `node ${home.node}` : 'the machine that has it'}, or with --cluster.`;
    return {
      code: 'endpoint-unreachable',
      summary: `${home.pod}${home.node && !isHere ? `, on node ${home.node},` : ''} cannot be reached`.replace(
        /^./,
        (letter) => letter.toUpperCase(),
      ),
      evidence: [
        `the packet for ${formatPeer(endpoint)} left by ${way}, and ${failure.result === 'no answer' ? 'nothing came back' : 'was turned back'}`,
        ...(await this.#controlsOn(link, 'ingress')).evidence,
      ],
      stopped: stoppedIn(failure),
      breaks: 'Connections with this endpoint fail.',
      fix: show(`This node's own network has done its part. ${there}`, 'fairlead', 'doctor', failure.match.service.key),
    };
  }

  #lost(failure: FailedProbe, howFar: string, by?: StoppedConnection['by']): Cause {
    const { service } = failure.match;
    return {
      code: 'probe-failed',
      summary: `A connection for ${service.key} fails, and the cause is not known`,
      evidence: [howFar],
      stopped: stoppedIn(failure, by),
      breaks: 'Connections of this kind fail.',
      fix: show(
        'Look at what acts on packets there. This shows each rule on the way.',
        'fairlead',
        'trace',
        service.key,
        '--from',
        failure.client.address,
      ),
    };
  }
}

function stoppedIn(
  { exchange, peers, destination: { protocol } }: FailedProbe,
  by?: StoppedConnection['by'],
): Cause['stopped'] {
  const { source, destination } = exchange?.request.last ?? peers;
  return [
    {
      client: peers.source.address,
      source: source.address,
      endpoint: destination.address,
      port: destination.port,
      protocol,
      by,
    },
  ];
}
