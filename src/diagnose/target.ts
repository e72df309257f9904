// What the user asks about: a Service, perhaps one port of it, or an address and port.
import { canonicalAddress, FAMILIES, joinHostPort } from '../base/address.js';
import { ConfigError } from '../config/errors.js';
import { closest } from '../config/suggest.js';
import type { Match } from '../model/decide.js';
import type { Service } from '../model/objects.js';
import type { Endpoint, FrontendKind, ServicePlan, ServicePort } from '../model/plan.js';
import { NotFoundError } from './errors.js';
import type { Inspection } from './inspection.js';

export interface ServiceTarget {
  readonly key: string;
  /** A port's name or number. */
  readonly port?: string;
}

export type Target = ServiceTarget | { readonly address: string; readonly port: number };

export const FRONTEND_NAMES: Readonly<Record<FrontendKind, string>> = {
  clusterIP: 'ClusterIP',
  nodePort: 'NodePort',
  loadBalancer: 'load balancer',
  externalIP: 'externalIP',
};

export function parseTarget(text: string): Target {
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

export function findService({ planner, cluster }: Inspection, { key, port }: ServiceTarget): Service {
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
  if (port !== undefined && !service.ports.some((each) => isPort(each, port))) {
    const ports = service.ports.map((each) => (each.name ? `${each.port} (${each.name})` : each.port));
    throw new NotFoundError(`${key} has no port ${port}; it has ${ports.join(', ') || 'none'}`);
  }
  return service;
}

const isPort = ({ name, port }: { name: string; port: number }, wanted: string): boolean =>
  wanted === name || wanted === String(port);

export function plansOf({ planner }: Inspection, key?: string): ServicePlan[] {
  return FAMILIES.flatMap((family) => {
    const { services } = planner.plan(family);
    return key === undefined ? [...services.values()] : (services.get(key) ?? []);
  });
}

/** Every frontend of the node, or of one Service. */
export function matchesOf(inspection: Inspection, target?: ServiceTarget): Match[] {
  return plansOf(inspection, target?.key).flatMap((service) =>
    service.ports
      .filter((port) => target?.port === undefined || isPort(port, target.port))
      .flatMap((port) => port.frontends.map((frontend) => ({ service, port, frontend }))),
  );
}

/** Those in either pool. Some may come twice. */
export const endpointsOf = ({ cluster, local }: ServicePort): Endpoint[] => [...cluster.endpoints, ...local.endpoints];

/** The frontends at an address and port: one for each protocol. */
export function matchesAt(inspection: Inspection, { address, port }: { address: string; port: number }): Match[] {
  return matchesOf(inspection).filter(({ frontend }) => frontend.address === address && frontend.port === port);
}
