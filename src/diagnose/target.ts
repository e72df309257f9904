// What the user asks about: a Service, perhaps one port of it, or an address and port.
import {
  canonicalAddress,
  FAMILIES,
  type Family,
  familyOf,
  joinHostPort,
  type Peer,
  PROTOCOLS,
  type Protocol,
} from '../base/address.js';
import { ConfigError, closest } from '../config/errors.js';
import {
  atPort,
  type Decision,
  type Destination,
  decide,
  decideAt,
  type FrontendDecision,
  type Match,
  type Sender,
} from '../model/decide.js';
import { IPVS_LINK, servesNodePorts } from '../model/node-rules.js';
import type { ServiceObject } from '../model/objects.js';
import {
  ANY_LOCAL,
  type Endpoint,
  type Frontend,
  type FrontendKind,
  type ServicePlan,
  type ServicePort,
} from '../model/plan.js';
import { isRange, lastOf, parsePortRanges, type Span, spanContains } from '../model/port-ranges.js';
import { type Inspection, NotFoundError } from './inspection.js';

export interface ServiceTarget {
  readonly key: string;
  /** A port's name or number. */
  readonly port?: string;
}

export type AskedAbout = ServiceTarget | Peer;

export const FRONTEND_NAMES: Readonly<Record<FrontendKind, string>> = {
  clusterIP: 'ClusterIP',
  nodePort: 'NodePort',
  loadBalancer: 'load balancer',
  externalIP: 'externalIP',
};

export function parseTarget(text: string): AskedAbout {
  const [, host = text, port] = /^(\[.*\]|[^:]*):([^:]+)$/.exec(text) ?? [];
  const address = canonicalAddress(host.replace(/^\[(.*)\]$/, '$1'));
  if (address !== undefined) {
    const number = /^\d+$/.test(port ?? '') ? Number(port) : 0;
    if (number >= 1 && number <= 65535) return { address, port: number };
    throw new ConfigError(`${text} needs a port from 1 to 65535, as in ${joinHostPort(address, 80)}`);
  }
  if (!/^([^/:\s]+\/)?[^/:\s]+$/.test(host) || /^[\d.]+$/.test(host)) {
    throw new ConfigError(`${JSON.stringify(text)} is neither NAMESPACE/SERVICE[:PORT] nor ADDRESS:PORT`);
  }
  return { key: host.includes('/') ? host : `default/${host}`, port };
}

export function findService({ planner, cluster }: Inspection, { key, port }: ServiceTarget): ServiceObject {
  const { services } = planner.cluster;
  const service = services.get(key);
  if (!service) {
    const keys = [...services.keys()];
    const nameOf = (each: string): string => each.slice(each.indexOf('/') + 1);
    const name = closest(nameOf(key), keys.map(nameOf));
    const namesakes = keys.filter((each) => nameOf(each) === name);
    const meant = closest(key, namesakes) ?? namesakes[0];
    const hint = meant ? `did you mean ${meant}?` : '"fairlead services" lists them';
    throw new NotFoundError(`${cluster.origin} has no Service ${key}; ${hint}`);
  }
  const parsed = parsePortRanges(service.portRanges ?? '');
  const offered = [...service.ports, ...('ranges' in parsed ? parsed.ranges : [])];
  if (port !== undefined && !offered.some((each) => isPort(each, port))) {
    const ports = offered.map((each) => (each.name ? `${each.port} (${each.name})` : each.port));
    throw new NotFoundError(`${key} has no port ${port}; it has ${ports.join(', ') || 'none'}`);
  }
  return service;
}

const isPort = (port: Span & { name: string }, wanted: string): boolean =>
  wanted === port.name || spanContains(port, Number(wanted));

export function plansOf({ plans }: Pick<Inspection, 'plans'>, key?: string): ServicePlan[] {
  return FAMILIES.flatMap((family) => {
    const { services } = plans[family];
    return key === undefined ? [...services.values()] : (services.get(key) ?? []);
  });
}

/** A range at the port that was named, or else at its first that no declared port takes from it. */
function withinRange({ plans }: Inspection, match: Match, named?: string): Match | [] {
  const { service, port, frontend } = match;
  if (!isRange(frontend)) return match;
  const [first, last] = /^\d+$/.test(named ?? '') ? [Number(named), Number(named)] : [frontend.port, lastOf(frontend)];
  for (let number = first; number <= last && spanContains(frontend, number); number++) {
    const decision = decide(plans[service.family], frontend, {
      address: frontend.address,
      protocol: port.protocol,
      port: number,
    });
    if ('match' in decision && isRange(decision.match.frontend)) return atPort(match, number);
  }
  return [];
}

/** Every frontend of the node, or of one Service. A NodePort comes once for each address that serves it. */
export function matchesOf(inspection: Inspection, target?: ServiceTarget): Match[] {
  const addresses = { IPv4: nodePortAddresses(inspection, 'IPv4'), IPv6: nodePortAddresses(inspection, 'IPv6') };
  const spread = (frontend: Frontend, family: Family): Frontend[] =>
    frontend.address === ANY_LOCAL[family]
      ? addresses[family].map((address) => ({ ...frontend, address }))
      : [frontend];
  return plansOf(inspection, target?.key).flatMap((service) =>
    service.ports
      .filter((port) => target?.port === undefined || isPort(port, target.port))
      .flatMap((port) =>
        port.frontends
          .flatMap((each) => spread(each, service.family))
          .flatMap((frontend) => withinRange(inspection, { service, port, frontend }, target?.port)),
      ),
  );
}

/** Those that a link holds. A local route can stand for too many to list. */
export function nodePortAddresses(
  { plans, host }: Pick<Inspection, 'plans' | 'host'>,
  family: Family,
): readonly string[] {
  const { node, services } = plans[family];
  if (typeof node.nodePortAddresses !== 'string') return node.nodePortAddresses;
  const held = new Set(host.addresses.flatMap(({ address, link }) => (link === IPVS_LINK ? [] : address)));
  for (const { clusterIP = '' } of services.values()) held.delete(clusterIP);
  const isServed = (address: string): boolean => !address.startsWith('fe80:') && servesNodePorts(node, address, true);
  return [...held].filter((address) => familyOf(address) === family && isServed(address)).sort();
}

/** Those in either pool. Some may come twice. */
export const endpointsOf = ({ cluster, local }: ServicePort): Endpoint[] => [...cluster.endpoints, ...local.endpoints];

/** With a pod range, kube-proxy takes other nodes' pods for its own. Without one, it knows no pod at all. */
export function decisionAt({ plans, proxy }: Inspection, sender: Sender, match: Match): FrontendDecision {
  const { node } = plans[match.service.family];
  const uplinks = node.podDetector ? [] : [sender.link ?? ''];
  return decideAt(match, sender, proxy?.program === 'kube-proxy' ? { ...node, uplinks } : node);
}

export function decisionFor({ plans, network, host }: Inspection, sender: Sender, destination: Destination): Decision {
  const { address } = destination;
  const isLocal = network?.isLocal(address) ?? host.addresses.some((each) => each.address === address);
  return decide(plans[familyOf(address)], sender, { ...destination, isLocal });
}

/** An address and port have one frontend for each protocol. */
export function matchesFor(inspection: Inspection, target: AskedAbout, only?: Protocol): Match[] {
  const at = (peer: Peer, protocol: Protocol): Match | [] => {
    const decision = decisionFor(inspection, peer, { ...peer, protocol });
    return 'match' in decision
      ? { ...decision.match, frontend: { ...decision.match.frontend, address: peer.address } }
      : [];
  };
  const all = 'key' in target ? matchesOf(inspection, target) : PROTOCOLS.flatMap((protocol) => at(target, protocol));
  return all.filter(({ port }) => (only ?? port.protocol) === port.protocol);
}
