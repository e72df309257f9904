import { formatCidr, subtractCidrs } from '../../base/cidr.js';
import { gateWarnings } from '../../config/gates.js';
import type { Option } from '../../config/option.js';
import { OPTIONS } from '../../config/table.js';
import { formatRange } from '../../model/balancer/pools.js';
import { isUsable } from '../../model/endpoints.js';
import type { ServiceObject } from '../../model/objects.js';
import type { Frontend, Notice, ServicePlan } from '../../model/plan.js';
import { NO_ENDPOINTS } from '../../model/policies.js';
import { isRange } from '../../model/port-ranges.js';
import { defaultScheduler, SCHEDULING_REASONS, schedulingOf } from '../../model/schedulers.js';
import { listSome } from '../findings/finding.js';
import { flatten } from '../read/running-proxy.js';
import { plansOf } from '../target.js';
import type { Side, Swap, Touched } from './swap.js';

/** Those that do something in kube-proxy, and nothing here. */
const WITHOUT_EFFECT = [
  'configSyncPeriod',
  'showHiddenMetricsForVersion',
  'vmodule',
  'textInfoBufferSize',
  'jsonInfoBufferSize',
] as const;

const FTP_PORT = 21;

const frontendsOf = (plans: readonly ServicePlan[]): Frontend[] =>
  plans.flatMap(({ ports }) => ports.flatMap(({ frontends }) => frontends));
const externalsOf = (frontends: readonly Frontend[]): string[] => [
  ...new Set(
    frontends.flatMap(({ kind, address }) => (kind === 'loadBalancer' || kind === 'externalIP' ? address : [])),
  ),
];
const isExposed = (plans: readonly ServicePlan[]): boolean =>
  frontendsOf(plans).some(({ kind }) => kind !== 'clusterIP');
const isExternalLocal = (service: ServiceObject, plans: readonly ServicePlan[]): boolean =>
  service.externalTrafficPolicy === 'Local' && isExposed(plans);
const hasNodePort = ({ ports }: ServiceObject): boolean => ports.some(({ nodePort }) => nodePort !== 0);

/** Asks about each Service that is served. A detail says that it is touched. */
function eachService(
  after: Side,
  describe: (service: ServiceObject, plans: ServicePlan[], key: string) => string | false,
): Touched[] {
  return [...after.planner.cluster.services].flatMap(([key, service]) => {
    const plans = plansOf(after, key).filter(({ ports }) => ports.length > 0);
    const detail = plans.length > 0 && describe(service, plans, key);
    return detail ? { subject: key, detail } : [];
  });
}

export function ignoredSettings({ after: { values } }: Swap): Touched[] {
  const given = WITHOUT_EFFECT.flatMap((id) => {
    const { type, flag, help, default: usual }: Option = OPTIONS[id];
    return type.toFlag(values[id]) === type.toFlag(usual) ? [] : { subject: `--${flag}`, detail: help };
  });
  return [...given, ...gateWarnings(values.featureGates).map((detail) => ({ subject: '--feature-gates', detail }))];
}

/** What decides the fate of packets, whichever field of whichever mode it comes from. */
function settingsInForce({ settings }: Side, withIpvs: boolean): Map<string, string> {
  const { plan, marks, conntrack, syncPeriodMs, minSyncPeriodMs, healthzAddress, metricsAddress } = settings;
  const { masqueradeAll, detectLocal, nodeAddressOverride: bindAddress } = plan;
  const { masqueradeBit } = marks;
  const scheduler = defaultScheduler(plan);
  const fields = {
    masqueradeAll,
    loadBalancerPool: plan.balancer?.setup.pools[0]?.ranges.map(formatRange).join(),
    avoidDeadNodes: plan.avoidsDeadNodes ?? false,
    masqueradeBit,
    ipvs: withIpvs ? { ...settings.ipvs, scheduler: '' } : {},
    detectLocal,
    bindAddress,
    scheduler,
    conntrack,
    syncPeriodMs,
    minSyncPeriodMs,
    healthzAddress,
    metricsAddress,
  };
  return new Map(
    flatten(fields).map(([name, value]) => [
      name,
      Array.isArray(value) ? value.map(formatCidr).join() : String(value ?? ''),
    ]),
  );
}

export function changedSettings({ before, after }: Swap): Touched[] {
  const staysIpvs = [before, after].every(({ settings }) => settings.plan.mode === 'ipvs');
  const [old, next] = [settingsInForce(before, staysIpvs), settingsInForce(after, staysIpvs)];
  return [...new Set([...old.keys(), ...next.keys()])]
    .filter((name) => (old.get(name) ?? '') !== (next.get(name) ?? ''))
    .map((name) => ({ subject: name, detail: `${old.get(name) || 'unset'} becomes ${next.get(name) || 'unset'}` }));
}

export function usesNodePorts({ after }: Swap): boolean {
  return (
    eachService(after, (service) => (hasNodePort(service) || service.healthCheckNodePort !== 0) && 'yes').length > 0
  );
}

export function nodePortSettings(swap: Swap): Touched[] {
  const [old, next] = [swap.before, swap.after].map(({ settings: { plan } }) => {
    return (
      plan.nodePortAddresses
        .map((each) => (each === 'primary' ? "the Node's primary addresses" : formatCidr(each)))
        .join() || (plan.localhostNodePorts ? 'every address' : 'every address but loopback')
    );
  });
  const setting = old === next ? [] : [{ subject: 'nodePortAddresses', detail: `${old} becomes ${next}` }];
  return usesNodePorts(swap) ? [...setting, ...nodesWithoutAddress(swap)] : [];
}

export function nodesWithoutAddress({ before, after, nodes }: Swap): Touched[] {
  if ([before, after].some(({ settings }) => !settings.plan.nodePortAddresses.includes('primary'))) return [];
  const detail = "it lists no address, so NodePorts answer only at the default route's link, and no longer everywhere";
  return nodes.flatMap(({ name, addresses }) => (addresses.length === 0 ? { subject: `Node ${name}`, detail } : []));
}

export function affinities({ after }: Swap): Touched[] {
  return eachService(after, ({ affinitySeconds, ports }, plans) => {
    if (affinitySeconds === 0) return false;
    const isForgotten = after.settings.plan.mode === 'ipvs' && ports.some(({ port }) => port === FTP_PORT);
    return isForgotten
      ? `IPVS cannot take over the known clients of port ${FTP_PORT}`
      : isExposed(plans) && 'it has several frontends';
  });
}

export function localNodePorts({ before, after, nodeCount }: Swap): Touched[] {
  // Other detectors never took another node's pod for one of this node's.
  if (nodeCount < 2 || before.settings.plan.detectLocal.mode !== 'ClusterCIDR') return [];
  return eachService(after, (service, plans) => {
    const detectsPods = plans.some(({ family }) => before.plans[family].node.podDetector);
    return (
      detectsPods &&
      service.externalTrafficPolicy === 'Local' &&
      hasNodePort(service) &&
      "such a pod gets only the dialled node's endpoints"
    );
  });
}

export function localPolicies(swap: Swap): Touched[] {
  return eachService(swap.after, (service, plans) => {
    const isExternal = isExternalLocal(service, plans);
    if (!isExternal && service.internalTrafficPolicy !== 'Local') return false;
    const { homes, lacking } = placesOf(swap, plans);
    if (lacking.length > 0) return `it has no endpoint on ${listSome(lacking)}, where Local traffic will be dropped`;
    return isExternal && homes > 1 && "pods and nodes will reach other nodes' endpoints too";
  });
}

export function pickedByRules({ after }: Swap): Touched[] {
  return eachService(after, (_, plans) => {
    const matches = plans.flatMap((plan) =>
      plan.ports.flatMap((port) => port.frontends.map((frontend) => ({ plan, port, frontend }))),
    );
    for (const { plan, port, frontend } of matches) {
      for (const { route } of frontend.policy.rules) {
        if (route.action !== 'forward') continue;
        const { by, reason } = schedulingOf(after.plans[plan.family].node, plan, port, frontend, route.pool);
        if (by === 'rules') return `nftables picks at its ${frontend.kind}: ${SCHEDULING_REASONS[reason]}`;
      }
    }
    return false;
  });
}

export function undetectedPods(swap: Swap): Touched[] {
  return eachService(swap.after, (service, all) => {
    const plans = all.filter(({ family }) => !swap.before.plans[family].node.podDetector);
    const { lacking } = placesOf(swap, plans);
    return isExternalLocal(service, plans) && lacking.length > 0 && `pods on ${listSome(lacking)} will reach it`;
  });
}

/** On how many nodes a Service has endpoints and, if on any, which of the nodes in question have none. */
function placesOf({ after, nodes }: Swap, plans: readonly ServicePlan[]): { homes: number; lacking: string[] } {
  const candidates = plans.flatMap((plan) => plan.ports.flatMap((port) => after.planner.candidatesOf(plan, port)));
  const homes = new Set(candidates.filter(isUsable).map(({ listing }) => listing.nodeName));
  return { homes: homes.size, lacking: nodes.flatMap(({ name }) => (homes.size === 0 || homes.has(name) ? [] : name)) };
}

export function noticed(...reasons: Notice['reason'][]): (swap: Swap) => Touched[] {
  return ({ after: { planner } }) =>
    [...planner.cluster.services.keys()].flatMap((subject) =>
      planner
        .noticesOf(subject)
        .flatMap(({ reason, message: detail }) => (reasons.includes(reason) ? { subject, detail } : [])),
    );
}

const INVALID_ANNOTATIONS: readonly Notice['reason'][] = [
  'InvalidScheduler',
  'InvalidWeights',
  'InvalidPortRanges',
  'InvalidAffinityScope',
];

export function annotated({ before, after }: Swap): Touched[] {
  return eachService(after, ({ scheduler, weights }, [plan], key) => {
    const effects = [
      scheduler !== undefined &&
        plan?.scheduler !== defaultScheduler(before.settings.plan) &&
        `scheduler ${plan?.scheduler}`,
      weights !== undefined && `weights ${weights}`,
      ...(plan?.ports.filter(isRange).map(({ name }) => `port range ${name}`) ?? []),
      plan?.hasServiceAffinity && 'affinity across its ports',
      ...after.planner.noticesOf(key).map(({ reason, message }) => INVALID_ANNOTATIONS.includes(reason) && message),
    ];
    return effects.filter(Boolean).join('; ');
  });
}

export function emptyExternals({ after }: Swap): Touched[] {
  return eachService(after, (_, plans) =>
    listSome(externalsOf(frontendsOf(plans).filter(({ policy }) => policy === NO_ENDPOINTS))),
  );
}

export function boundAddresses({ before, after }: Swap): Touched[] {
  if (before.settings.ipvs.strictARP) return [];
  return eachService(after, (_, plans) => {
    const addresses = externalsOf(frontendsOf(plans.filter(({ family }) => family === 'IPv4')));
    return addresses.length > 0 && `${listSome(addresses)} will need an announcer or a route`;
  });
}

/** kube-proxy drops all of the range but its own Services. On a node, the plan knows the routes too. */
export function unguardedAddresses({ after }: Swap): Touched[] {
  const ranges = Object.values(after.plans).flatMap(({ node }) =>
    node.serviceCIDRs.flatMap((range) => subtractCidrs(range, node.guardedRanges)),
  );
  return [
    ...ranges.map((range) => ({ subject: formatCidr(range), detail: 'a route or a pod range shows it to be in use' })),
    ...plansOf(after).flatMap(({ key, spared }) =>
      spared.length > 0 ? { subject: key, detail: listSome(spared) } : [],
    ),
  ];
}
