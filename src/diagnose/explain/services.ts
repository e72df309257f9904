// What one node serves.
import { type Family, formatPeer, type Protocol } from '../../base/address.js';
import { cached } from '../../base/maps.js';
import type { Frontend, FrontendKind, Scheduler, ServicePlan, ServicePort } from '../../model/plan.js';
import { type Heading, headingOf, type Inspection } from '../inspection.js';
import { endpointsOf, matchesOf, plansOf } from '../target.js';

export interface ServedPort {
  readonly service: string;
  readonly family: Family;
  readonly name: string;
  readonly protocol: Protocol;
  readonly port: number;
  readonly frontends: readonly {
    readonly kind: FrontendKind;
    readonly address: string;
    readonly port: number;
    readonly policy: string;
  }[];
  /** Those that some client of this node can reach. */
  readonly endpoints: readonly string[];
  readonly scheduler: Scheduler;
  /** What sets it apart from a plain Service. */
  readonly remarks: readonly string[];
}

export interface ServiceList extends Heading {
  readonly ports: readonly ServedPort[];
}

const REMARKS = {
  'no-endpoints': 'refuses: no endpoints',
  'internal-local-without-endpoint': 'drops: Local, none here',
  'external-local-without-endpoint': 'drops outsiders: Local, none here',
  'external-local-from-outside': 'Local for outsiders',
} as const;

export function listServices(inspection: Inspection, namespace?: string): ServiceList {
  const plans = plansOf(inspection).filter(({ key }) => namespace === undefined || key.startsWith(`${namespace}/`));
  const usual =
    inspection.settings.plan.mode === 'ipvs'
      ? ['round-robin', `ipvs:${inspection.settings.plan.ipvsScheduler}`]
      : ['random'];
  const frontends = new Map<string, Frontend[]>();
  const nameOf = ({ key, family }: ServicePlan, { name }: ServicePort): string => `${key} ${family} ${name}`;
  for (const { service, port, frontend } of matchesOf(inspection))
    cached(frontends, nameOf(service, port), () => []).push(frontend);
  const ports = plans
    .sort((one, other) => Number(one.key > other.key) - Number(one.key < other.key))
    .flatMap((plan) =>
      plan.ports.map((port): ServedPort => {
        const rules = port.frontends.flatMap(({ policy }) => policy.rules);
        const pools = [port.cluster, port.local];
        const remarks = [
          ...Object.entries(REMARKS).flatMap(([reason, remark]) =>
            rules.some((rule) => rule.reason === reason) ? remark : [],
          ),
          port.frontends.some(
            ({ kind, policy }) =>
              kind === 'clusterIP' &&
              policy.rules.some(({ route }) => route.action === 'forward' && route.pool === 'local'),
          ) && 'Local',
          ...(['draining', 'zone-hints', 'node-hints'] as const).filter((reason) =>
            pools.some((pool) => pool.reason === reason),
          ),
          port.frontends.some(({ allowedSources }) => allowedSources) && 'source ranges',
          plan.affinitySeconds > 0 &&
            `affinity ${plan.affinitySeconds}s${plan.hasServiceAffinity ? ' across ports' : ''}`,
          !usual.includes(plan.scheduler) && plan.scheduler,
          endpointsOf(port).some(({ weight }) => weight !== 1) && 'weighted',
        ];
        return {
          service: plan.key,
          family: plan.family,
          name: port.name,
          protocol: port.protocol,
          port: port.port,
          frontends: (frontends.get(nameOf(plan, port)) ?? []).map(({ kind, address, port: number, policy }) => ({
            kind,
            address,
            port: number,
            policy: policy.name,
          })),
          endpoints: [...new Set(endpointsOf(port).map((each) => (port.lastPort ? each.address : formatPeer(each))))],
          scheduler: plan.scheduler,
          remarks: remarks.filter((remark) => remark !== false),
        };
      }),
    );
  return { ...headingOf(inspection), ports };
}
