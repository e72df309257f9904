// Checks of the node that follow no single packet.
import { FAMILIES, formatPeer, type Peer, samePeer } from '../../base/address.js';
import { cidrContains } from '../../base/cidr.js';
import { cached } from '../../base/maps.js';
import { listFlows } from '../../kernel/conntrack/flows.js';
import { readSysctl } from '../../kernel/sysctl.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import { atPort, type Match } from '../../model/decide.js';
import { IPVS_LINK } from '../../model/node-rules.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import { isRange, spanContains } from '../../model/port-ranges.js';
import type { Examiner } from '../examine.js';
import {
  brokenTraffic,
  commandLine,
  counted,
  type Finding,
  listSome,
  setSysctl,
  sysctlName,
} from '../findings/finding.js';
import { forwardingOff } from '../findings/host-causes.js';
import type { NodeInspection } from '../inspection.js';

/** For a node whose Services are not known. */
export function checkForwarding({ network }: NodeInspection): Finding[] {
  const path = 'net/ipv4/ip_forward';
  if (network.sysctl(path) !== 0) return [];
  return [{ ...forwardingOff(path), severity: 'fault', traffic: [] }];
}

export function checkNodeName({ cluster, nodeName, hostNode, planner, network }: NodeInspection): Finding[] {
  const named = planner.cluster.node;
  if (cluster.nodes.length === 0 || (named && addressesOf(named).some((address) => network.isLocal(address))))
    return [];
  if (named?.addresses.length === 0 && !hostNode) return [];
  const hosts = hostNode
    ? `this host is Node ${hostNode.name}, by its address ${addressesOf(hostNode).find((address) => network.isLocal(address))}`
    : 'no Node has an address of this host';
  return [
    {
      code: 'node-name',
      // A Node may list only addresses that a NAT device holds for it.
      severity: named && !hostNode ? 'warning' : 'fault',
      summary: named ? "The proxy's node name is not this host's" : "The proxy's node name matches no Node",
      evidence: [
        `the proxy goes by ${nodeName}, ${named ? `whose addresses are ${listSome(named.addresses) || 'unknown'}` : 'and no Node has that name'}`,
        hosts,
      ],
      breaks:
        'The proxy misjudges which endpoints are on this node, so Local traffic policies drop or misdirect connections, and its health checks mislead load balancers.',
      traffic: [],
      fix: {
        summary: "Give the proxy the name of this host's Node. In a DaemonSet, take it from spec.nodeName.",
        commands: hostNode ? [] : ['kubectl get nodes -o wide'],
        proxyFlags: hostNode && [`--hostname-override=${hostNode.name}`],
      },
    },
  ];
}

/** Linux answers ARP on any link for any of its addresses. NDP has no such habit. */
export function checkArp({ inspection: { network }, clients }: Examiner, matches: readonly Match[]): Finding[] {
  const bound = new Set(network.addressesOn(network.linkNamed(IPVS_LINK), 'IPv4').map(({ address }) => address));
  const byLink = new Map<string, Match[]>();
  for (const match of matches.filter(({ frontend }) => frontend.kind !== 'clusterIP' && bound.has(frontend.address))) {
    const link = clients.facing(match.frontend.address);
    if (link !== undefined) cached(byLink, link, () => []).push(match);
  }
  return [...byLink].flatMap(([link, exposed]): Finding[] => {
    const paths = ['all', link].map((scope) => `net/ipv4/conf/${scope}/arp_ignore`);
    if (paths.some((path) => [1, 2, 8].includes(readSysctl(path) ?? 0))) return [];
    const addresses = [...new Set(exposed.map(({ frontend }) => frontend.address))];
    return [
      {
        code: 'arp-for-service-address',
        severity: 'fault',
        summary: 'This node answers ARP for load balancer addresses, whether or not it announces them',
        evidence: [
          `${IPVS_LINK} holds ${listSome(addresses)}, in the subnet of ${link}`,
          paths.map((path) => `${sysctlName(path)} = ${readSysctl(path)}`).join(' and '),
        ],
        breaks:
          'Every node claims the address, so clients reach whichever answers last, and under a Local policy that one may have no endpoint.',
        traffic: brokenTraffic(exposed.map((match) => ({ match }))),
        fix: {
          summary: 'Answer only for the addresses of the link that is asked. strictARP sets the same at each start.',
          commands: [setSysctl('net/ipv4/conf/all/arp_ignore', 1), setSysctl('net/ipv4/conf/all/arp_announce', 2)],
          proxyFlags: ['--ipvs-strict-arp=true'],
        },
      },
    ];
  });
}

/** A UDP flow keeps its translation for as long as the client keeps sending. */
export async function checkUdpFlows(
  { kernel, planner }: NodeInspection,
  matches: readonly Match[],
  isWholeNode: boolean,
): Promise<Finding[]> {
  const udp = new Map(
    matches.filter(({ port }) => port.protocol === 'UDP').map((match) => [formatPeer(match.frontend), match]),
  );
  const ranges = [...udp.values()].filter(({ port }) => isRange(port));
  const matchAt = (dialled: Peer): Match | undefined => {
    const range = ranges.find(
      ({ port, frontend }) => frontend.address === dialled.address && spanContains(port, dialled.port),
    );
    return udp.get(formatPeer(dialled)) ?? (range && isWholeNode ? atPort(range, dialled.port) : undefined);
  };
  const stale = new Map<string, { commands: string; what: string; match?: Match; flows: number }>();
  for (const family of FAMILIES) {
    const { serviceCIDRs } = planner.plan(family).node;
    if (udp.size === 0 && !isWholeNode) continue;
    const flows = await listFlows(kernel.socket, family, { protocol: PROTOCOL_NUMBERS.UDP }, ({ dialled, server }) => {
      const match = matchAt(dialled);
      if (!match)
        return (
          isWholeNode &&
          !samePeer(dialled, server) &&
          serviceCIDRs.some((range) => cidrContains(range, dialled.address))
        );
      // An untranslated entry is stale only when there is an endpoint to be had.
      if (samePeer(dialled, server))
        return (
          match.port.serving.length > 0 && !match.service.clusterIPHeldByHost && match.frontend.kind === 'clusterIP'
        );
      return !match.port.serving.some((endpoint) => samePeer(endpoint, server));
    });
    for (const { dialled, server } of flows) {
      const match = matchAt(dialled);
      const where = samePeer(dialled, server)
        ? 'no endpoint at all'
        : `${formatPeer(server)}, which ${match ? 'is no longer an endpoint' : 'served a Service that is gone'}`;
      const selection = [
        '--orig-dst',
        dialled.address,
        '--orig-port-dst',
        dialled.port,
        '--reply-src',
        server.address,
        '--reply-port-src',
        server.port,
      ];
      const commands = commandLine('conntrack', '-D', '-f', family.toLowerCase(), '-p', 'udp', ...selection);
      cached(stale, commands, () => ({
        commands,
        what: `to ${formatPeer(dialled)}, pinned to ${where}`,
        match,
        flows: 0,
      })).flows++;
    }
  }
  if (stale.size === 0) return [];
  const entries = [...stale.values()];
  return [
    {
      code: 'stale-udp-flow',
      severity: 'fault',
      summary: 'UDP flows are pinned to an endpoint that is gone',
      evidence: entries.map(({ flows, what }) => `conntrack has ${counted(flows, 'flow')} ${what}`),
      breaks: 'A client that keeps sending from one port never reaches a current endpoint.',
      traffic: brokenTraffic(entries.flatMap(({ match }) => (match ? [{ match }] : []))),
      fix: {
        summary:
          'Delete these flows. kube-proxy 1.34 leaves them behind when a Service loses its last endpoint or is deleted, and no setting changes that.',
        commands: entries.map(({ commands }) => commands),
      },
    },
  ];
}
