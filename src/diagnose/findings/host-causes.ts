// Problems that a sysctl, a route or a bridge causes.

import { formatPeer } from '../../base/address.js';
import { cidrContains, formatCidr, singleAddressCidr } from '../../base/cidr.js';
import { readSysctl } from '../../kernel/sysctl.js';
import { IPVS_LINK } from '../../model/node-rules.js';
import type { Examiner } from '../examine.js';
import type { Problem } from '../judge.js';
import { bridgeNetfilterSysctl, readReversePathDrops } from '../read/network.js';
import type { Fix } from './finding.js';
import { type Cause, commandLine, type Group, setSysctl, sysctlName } from './finding.js';

type HostProblem = Exclude<Problem, { kind: 'taken' | 'blocked' | 'skipped' | 'out-of-date' }>;
type Of<Kind extends Problem['kind']> = Extract<Problem, { kind: Kind }>;

const LOOSE = 2;

export async function explainHostProblem(problem: HostProblem, group: Group, examiner: Examiner): Promise<Cause> {
  switch (problem.kind) {
    case 'forwarding-off':
      return forwardingOff(problem.sysctl);
    case 'reverse-path':
      return reversePath(problem, examiner);
    case 'switched':
      return bridgeNetfilterOff(problem);
    case 'hairpin-off':
      return hairpinOff(problem, group);
    case 'no-service-route':
      return noServiceRoute(group, examiner);
    case 'no-route':
      return noRoute(problem);
    case 'bypass':
      return bypass(problem, group, examiner);
  }
}

export function forwardingOff(sysctl: string): Cause {
  return {
    code: 'forwarding-off',
    summary: 'The node does not forward packets',
    evidence: [`${sysctlName(sysctl)} = 0`],
    breaks: 'Connections that must pass through the node time out.',
    fix: { summary: 'Turn forwarding on, and keep the setting in /etc/sysctl.d.', commands: [setSysctl(sysctl, 1)] },
  };
}

function reversePath({ link, returnLink, leg }: Of<'reverse-path'>, { inspection: { network } }: Examiner): Cause {
  const own = `net/ipv4/conf/${link.name}/rp_filter`;
  const values = [own, 'net/ipv4/conf/all/rp_filter'].map((path) => `${sysctlName(path)} = ${readSysctl(path)}`);
  const effective = network.reversePathFilter(link);
  const { address } = leg.packet.source;
  const wayBack = returnLink ? `the route back to it leaves over ${returnLink.name}` : 'no route leads back to it';
  return {
    code: 'reverse-path-filter',
    summary: `The reverse path filter drops Service traffic that arrives on ${link.name}`,
    evidence: [
      `a packet from ${address} arrives on ${link.name}, but ${wayBack}`,
      `${values.join(' and ')}, so the effective value is ${effective} (${effective === LOOSE ? 'loose' : 'strict'})`,
      `the filter has dropped ${readReversePathDrops()} packets since boot`,
    ],
    breaks: 'Connections time out, and no firewall rule counts them.',
    fix: returnLink
      ? {
          summary: `Make the filter loose on ${link.name} alone: the greater of the two values applies.`,
          commands: [setSysctl(own, LOOSE)],
        }
      : {
          summary: 'Add a route back to the client.',
          commands: [commandLine('ip', 'route', 'add', address, 'dev', link.name)],
        },
  };
}

function bridgeNetfilterOff({ bridge, leg }: Of<'switched'>): Cause {
  const path = bridgeNetfilterSysctl(leg.packet.family);
  const isLoaded = readSysctl(path) !== undefined;
  return {
    code: 'bridge-netfilter-off',
    summary: `Bridge ${bridge.name} passes packets between pods without netfilter`,
    evidence: [
      isLoaded ? `${sysctlName(path)} = 0` : `${sysctlName(path)} does not exist, since br_netfilter is not loaded`,
    ],
    breaks: 'An endpoint on the same bridge answers from its own address, so the client ignores it and times out.',
    fix: {
      summary: 'Turn bridge netfilter on, and keep the setting in /etc/sysctl.d.',
      commands: [...(isLoaded ? [] : ['modprobe br_netfilter']), setSysctl(path, 1)],
    },
  };
}

function hairpinOff({ bridge }: Of<'hairpin-off'>, group: Group): Cause {
  const ports = new Set(
    group.flatMap(({ problem }) => (problem.kind === 'hairpin-off' ? problem.ports.map(({ name }) => name) : [])),
  );
  return {
    code: 'hairpin-off',
    summary: `Bridge ${bridge.name} cannot send a packet back to the pod that sent it`,
    evidence: [...ports].map((name) => `port ${name} of ${bridge.name} has hairpin off`),
    breaks: 'A pod that dials its own Service times out whenever it is picked itself.',
    fix: {
      summary: 'Turn hairpin mode on. For new pods, set "hairpinMode": true in the bridge plugin\'s configuration.',
      commands: [...ports].map((name) =>
        commandLine('ip', 'link', 'set', 'dev', name, 'type', 'bridge_slave', 'hairpin', 'on'),
      ),
    },
  };
}

function noServiceRoute(group: Group, { inspection, clients }: Examiner): Cause {
  const [{ match, client }] = group;
  const { serviceCIDRs } = inspection.planner.plan(match.service.family).node;
  const rangeOf = (address: string): string =>
    formatCidr(serviceCIDRs.find((cidr) => cidrContains(cidr, address)) ?? singleAddressCidr(address));
  const ranges = [...new Set(group.map((symptom) => rangeOf(symptom.match.frontend.address)))];
  const link =
    clients.facing(client.address) ??
    inspection.network.addresses.find(({ address }) => address === client.address)?.link.name ??
    'lo';
  return {
    code: 'no-service-route',
    summary: 'No route covers the Service addresses',
    evidence: [
      `the kernel has no route to ${match.frontend.address}, and looks for one before any rule can translate the address`,
    ],
    breaks: 'The node and its hostNetwork pods get "Network is unreachable" at once.',
    fix: {
      summary: 'Add a route. It only has to exist, since the packet is translated before it leaves.',
      commands: ranges.map((range) => commandLine('ip', 'route', 'add', range, 'dev', link)),
    },
  };
}

function noRoute({ leg: { packet } }: Of<'no-route'>): Cause {
  const { address } = packet.destination;
  const whom = packet.leg === 'request' ? 'endpoint' : 'client';
  return {
    code: 'no-route',
    summary: `The node has no route to a Service's ${whom}`,
    evidence: [
      `the kernel will not route ${packet.source.address} -> ${address}${packet.inLink ? ` from ${packet.inLink.name}` : ''}`,
    ],
    breaks: `Connections with this ${whom} fail.`,
    fix: {
      summary: `Restore the route, which ${packet.leg === 'request' ? 'the network plugin' : "the host's network configuration"} should provide. This shows the kernel's answer.`,
      commands: [commandLine('ip', 'route', 'get', address)],
    },
  };
}

function bypass({ source, endpoint }: Of<'bypass'>, group: Group, examiner: Examiner): Cause {
  const [{ client }] = group;
  const { network } = examiner.inspection;
  const isServiceAddress = network.addresses.some(({ address, link }) => address === source && link.name === IPVS_LINK);
  const evidence = [`the packet leaves for ${formatPeer(endpoint)} without being masqueraded, still from ${source}`];
  if (isServiceAddress)
    evidence.push(`${source} is on ${IPVS_LINK} of every node, so the endpoint's own node keeps the answer`);
  const lacksConntrack = readSysctl('net/ipv4/vs/conntrack') === 0 && examiner.inspection.settings.plan.mode === 'ipvs';
  if (lacksConntrack) evidence.push('net.ipv4.vs.conntrack = 0, so no rule can masquerade what IPVS sends');
  return {
    code: 'reply-bypasses-node',
    // kube-proxy does this on every cluster, and few pods dial another node's NodePort.
    severity: client.kind === 'other-pod' ? 'warning' : 'fault',
    summary: `Answers to ${client.label} do not come back through this node`,
    evidence,
    breaks: `Nothing translates the answer back, so connections ${source === endpoint.address ? 'that pick the client itself' : 'to an endpoint on another node'} time out.`,
    fix: lacksConntrack
      ? { summary: 'Let IPVS keep conntrack entries.', commands: [setSysctl('net/ipv4/vs/conntrack', 1)] }
      : masqueradeFix(group, examiner),
  };
}

function masqueradeFix(group: Group, { inspection, isStockIpvs }: Examiner): Fix {
  const [{ match, client }] = group;
  if (match.frontend.kind === 'clusterIP' && client.kind !== 'itself') {
    const isBlind = !inspection.planner.plan(match.service.family).node.podDetector;
    const hasRanges = (inspection.planner.cluster.node?.podCIDRs.length ?? 0) > 0;
    const summary = isBlind
      ? 'The proxy cannot tell pods from other clients, so it masquerades none. Tell it how.'
      : "The proxy takes this client for one of the node's pods. Have it masquerade the client.";
    return {
      summary,
      commands: [],
      proxyFlags: [hasRanges ? '--detect-local-mode=NodeCIDR' : '--masquerade-all=true'],
    };
  }
  if (isStockIpvs) {
    const summary =
      'In IPVS mode, kube-proxy sends Local traffic to other nodes when this one has no endpoint, and never masquerades it. Use another mode.';
    return { summary, commands: [], proxyFlags: ['--proxy-mode=nftables'] };
  }
  if (client.kind === 'other-pod' || client.kind === 'address') {
    const summary =
      "The proxy takes every address in clusterCIDR for one of this node's pods. Have it go by the node's own range.";
    return { summary, commands: [], proxyFlags: ['--detect-local-mode=NodeCIDR'] };
  }
  return {
    summary:
      "A rule that accepts the packet in nat POSTROUTING, or that clears its mark, comes before the proxy's masquerading. This shows which.",
    commands: [commandLine('fairlead', 'trace', match.service.key, '--live')],
  };
}
