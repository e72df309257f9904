// Faults in the API objects themselves, which no rule can cure.

import { formatCidr, singleAddressCidr } from '../../base/cidr.js';
import { groupBy } from '../../base/maps.js';
import type { Match } from '../../model/decide.js';
import type { ServiceObject } from '../../model/objects.js';
import { EXTERNAL_DROP, INTERNAL_DROP, NO_ENDPOINTS } from '../../model/policies.js';
import type { PlayedClient } from '../clients.js';
import { brokenTraffic, commandLine, counted, type Finding, type Fix, listSome, NO_FIX } from '../findings/finding.js';
import type { Inspection } from '../inspection.js';
import { readSelection } from '../read/pods.js';
import { decisionAt } from '../target.js';

const kubectl = ({ namespace }: Pick<ServiceObject, 'namespace'>, ...words: string[]): string =>
  commandLine('kubectl', '-n', namespace, ...words);

const patch = (service: ServiceObject, type: 'merge' | 'json', body: unknown): string =>
  kubectl(service, 'patch', 'service', service.name, `--type=${type}`, '-p', JSON.stringify(body));

/** A Service that is scaled to zero, or Local and elsewhere, is normal. It is a fault only for whoever asks about it. */
export async function checkObjects(
  inspection: Inspection,
  matches: readonly Match[],
  { isNamed, isClientNamed }: { readonly isNamed: boolean; readonly isClientNamed: boolean },
): Promise<Finding[]> {
  const { planner } = inspection;
  const findings: Finding[] = [];
  const empty: string[] = [];
  const elsewhere: string[] = [];
  for (const [key, own] of groupBy(matches, ({ service }) => service.key)) {
    const service = planner.cluster.services.get(key) as ServiceObject;
    const refused = own.filter(({ frontend }) => frontend.policy === NO_ENDPOINTS);
    const misnamed = refused.length > 0 ? checkPortNames(inspection, service, refused) : undefined;
    if (misnamed) findings.push(misnamed);
    else if (refused.length > 0 && isNamed) findings.push(await explainEmpty(inspection, service, refused));
    else if (refused.length > 0) empty.push(key);
    if (isNamed) findings.push(...checkLocalPolicies(inspection, service, own, isClientNamed));
    else if (own.some(({ frontend }) => frontend.policy === INTERNAL_DROP)) elsewhere.push(key);
  }
  return [
    ...findings,
    ...overview('no-ready-endpoints', empty, 'with no ready endpoint', 'Connections to them are refused.'),
    ...overview(
      'no-local-endpoint',
      elsewhere,
      'with internalTrafficPolicy: Local and no endpoint on this node',
      "This node's connections to them are dropped.",
    ),
  ];
}

function overview(code: Finding['code'], keys: readonly string[], what: string, breaks: string): Finding[] {
  const [first] = keys;
  if (first === undefined) return [];
  const fix = {
    summary: 'If that is not intended, ask about one of them.',
    commands: [commandLine('fairlead', 'doctor', first)],
  };
  return [
    {
      code,
      severity: 'warning',
      summary: `${counted(keys.length, 'Service')} ${what}`,
      evidence: [listSome(keys, 8)],
      breaks,
      traffic: [],
      fix,
    },
  ];
}

/** Also of a Service that has no frontend. `key` names the only one of interest. */
export function checkNotices({ planner, proxy }: Inspection, key?: string): Finding[] {
  const notices = (key === undefined ? [...planner.cluster.services.keys()] : [key]).flatMap((each) =>
    planner.noticesOf(each),
  );
  return notices.map(({ service, reason, message }) => ({
    code: 'service-notice',
    severity: reason === 'ServiceTooLarge' && proxy?.program !== 'kube-proxy' ? 'fault' : 'warning',
    summary: `Service ${service.namespace}/${service.name} does not get all that it asks for`,
    evidence: [`${reason}: ${message}`],
    breaks: 'That part of the Service has no effect.',
    traffic: [],
    fix: { summary: 'Correct the Service.', commands: [kubectl(service, 'edit', 'service', service.name)] },
  }));
}

/** A slice's port joins a Service's by name and protocol, never by number. */
function checkPortNames(
  { planner }: Inspection,
  service: ServiceObject,
  refused: readonly Match[],
): Finding | undefined {
  const evidence = new Set<string>();
  const commands = new Set<string>();
  const affected: Match[] = [];
  for (const match of refused) {
    const { port, service: plan } = match;
    if (planner.candidatesOf(plan, port).length > 0) continue;
    for (const slice of planner.cluster.slicesOf(plan.key)) {
      if (slice.addressType !== plan.family || !slice.endpoints.some(({ ready }) => ready)) continue;
      const strays = slice.ports.filter(
        (offered) =>
          !service.ports.some(({ name, protocol }) => name === offered.name && protocol === offered.protocol),
      );
      const stray =
        strays.find(({ protocol }) => protocol === port.protocol) ?? strays.find(({ name }) => name === port.name);
      if (!stray) continue;
      const index = slice.ports.indexOf(stray);
      const field = stray.name === port.name ? 'protocol' : 'name';
      const own = service.ports.findIndex(({ name }) => name === port.name);
      evidence.add(
        `Service ${plan.key} has spec.ports[${own}].${field} ${JSON.stringify(port[field])}, but EndpointSlice ${slice.name} has ports[${index}].${field} ${JSON.stringify(stray[field])}`,
      );
      const change = [{ op: 'add', path: `/ports/${index}/${field}`, value: port[field] }];
      commands.add(kubectl(service, 'patch', 'endpointslice', slice.name, '--type=json', '-p', JSON.stringify(change)));
      affected.push(match);
    }
  }
  if (affected.length === 0) return undefined;
  return {
    code: 'port-name-mismatch',
    severity: 'fault',
    summary: `The ports of ${service.namespace}/${service.name} and of its EndpointSlices do not match`,
    evidence: [...evidence],
    breaks: 'The port has no endpoints, so connections are refused.',
    traffic: brokenTraffic(affected.map((match) => ({ match }))),
    fix: { summary: 'Make the slice agree with the Service, here and in whatever writes it.', commands: [...commands] },
  };
}

async function explainEmpty(
  { planner, cluster }: Inspection,
  service: ServiceObject,
  refused: readonly Match[],
): Promise<Finding> {
  const key = `${service.namespace}/${service.name}`;
  const candidates = refused.flatMap(({ service: plan, port }) => planner.candidatesOf(plan, port));
  const names = (some: typeof candidates): string[] => [
    ...new Set(some.map(({ listing }) => listing.pod ?? listing.address)),
  ];
  const unready = names(candidates.filter(({ listing }) => !listing.ready));
  const weightless = names(candidates.filter(({ listing, endpoint }) => listing.ready && endpoint.weight === 0));
  const families = [...new Set(refused.map(({ service: plan }) => plan.family))].join(' or ');
  const evidence = [
    ...(candidates.length === 0 ? [`no EndpointSlice of ${key} lists an ${families} endpoint for the port`] : []),
    ...(unready.length > 0 ? [`its EndpointSlices have conditions.ready false for ${listSome(unready)}`] : []),
    ...(weightless.length > 0 ? [`the annotation fairlead/weights gives ${listSome(weightless)} the weight 0`] : []),
  ];
  let fix: Fix = {
    summary: weightless.length > 0 ? 'Give one of them a weight.' : 'Make an endpoint ready.',
    commands: [
      kubectl(service, 'get', 'endpointslices', '-l', `kubernetes.io/service-name=${service.name}`, '-o', 'yaml'),
    ],
  };
  const { selector, pods = [], targetPorts } = (await readSelection(cluster, service)) ?? {};
  if (targetPorts && selector === undefined)
    evidence.push('the Service has no spec.selector, so Kubernetes does not write its slices');
  if (selector !== undefined && typeof pods === 'string')
    evidence.push(`spec.selector is ${selector}; its pods could not be listed: ${pods}`);
  if (selector !== undefined && typeof pods !== 'string') {
    const ready = pods.filter(({ isReady }) => isReady).length;
    const named = refused.map(({ port }) => targetPorts?.get(port.name)).find((target) => typeof target === 'string');
    evidence.push(
      `spec.selector ${selector} matches ${counted(pods.length, 'pod')} in ${service.namespace}${pods.length > 0 ? `, of which ${ready} ready` : ''}`,
    );
    if (pods.length === 0) {
      fix = {
        summary: 'Make the selector and the labels of the pods agree.',
        commands: [kubectl(service, 'get', 'pods', '--show-labels')],
      };
    } else if (ready === 0) {
      fix = {
        summary: 'Find out why the pods are not ready.',
        commands: [kubectl(service, 'describe', 'pods', '-l', selector)],
      };
    } else if (named !== undefined && candidates.length === 0) {
      evidence.push(
        `its targetPort is the name ${JSON.stringify(named)}, which counts only for pods that have a container port of that name`,
      );
      fix = {
        summary: 'Name a container port that the pods have, or give a number.',
        commands: [kubectl(service, 'edit', 'service', service.name)],
      };
    }
  }
  const traffic = brokenTraffic(refused.map((match) => ({ match })));
  return {
    code: 'no-ready-endpoints',
    severity: 'fault',
    summary: `${key} has no ready endpoint`,
    evidence,
    breaks: 'Connections are refused.',
    traffic,
    fix,
  };
}

function checkLocalPolicies(
  { planner, nodeName }: Inspection,
  service: ServiceObject,
  matches: readonly Match[],
  isClientNamed: boolean,
): Finding[] {
  const policies = [
    {
      field: 'internalTrafficPolicy',
      drops: [INTERNAL_DROP],
      breaks: 'Connections from this node and its pods to the ClusterIP are dropped.',
    },
    {
      field: 'externalTrafficPolicy',
      drops: Object.values(EXTERNAL_DROP),
      breaks:
        'Outside connections that are delivered to this node are dropped. A load balancer that heeds the health check port sends none.',
    },
  ];
  return policies.flatMap(({ field, drops, breaks }): Finding[] => {
    const dropped = matches.filter(({ frontend }) => drops.includes(frontend.policy));
    if (dropped.length === 0) return [];
    const ready = dropped
      .flatMap(({ service: plan, port }) => planner.candidatesOf(plan, port))
      .filter(({ listing }) => listing.ready);
    const homes = [...new Set(ready.map(({ listing }) => listing.nodeName ?? 'no node'))];
    // Outside clients are meant to come by the nodes that have pods.
    const isAsAsked = field === 'externalTrafficPolicy' && !isClientNamed;
    return [
      {
        code: 'no-local-endpoint',
        severity: isAsAsked ? 'fact' : 'fault',
        summary: `${service.namespace}/${service.name} is Local, and has no endpoint on ${nodeName}`,
        evidence: [`spec.${field} is Local`, `its ready endpoints are on ${listSome(homes) || 'no node'}`],
        breaks,
        traffic: brokenTraffic(
          dropped.map((match) => ({
            match,
            client: field === 'externalTrafficPolicy' ? { label: 'an outside client' } : undefined,
          })),
        ),
        fix: isAsAsked
          ? NO_FIX
          : {
              summary: `Run one of its pods on ${nodeName}, or let every node use every endpoint.`,
              commands: [patch(service, 'merge', { spec: { [field]: 'Cluster' } })],
            },
      },
    ];
  });
}

/** For a client that the user named. */
export function checkSourceRanges(
  inspection: Inspection,
  cases: readonly { match: Match; client: PlayedClient }[],
): Finding[] {
  const excluded = cases.filter(
    ({ client, match }) => decisionAt(inspection, client, match).reason === 'source-not-allowed',
  );
  return [...groupBy(excluded, ({ match }) => match.service.key)].map(([key, own]): Finding => {
    const service = inspection.planner.cluster.services.get(key) as ServiceObject;
    const addresses = [...new Set(own.map(({ client }) => client.address))];
    const additions = addresses.map((address) => ({
      op: 'add',
      path: '/spec/loadBalancerSourceRanges/-',
      value: formatCidr(singleAddressCidr(address)),
    }));
    return {
      code: 'source-range',
      severity: 'fault',
      summary: `${key} does not admit ${addresses.join(' or ')}`,
      evidence: [`spec.loadBalancerSourceRanges is ${service.sourceRanges.join(', ')}`],
      breaks: "This client's connections to the load balancer address are dropped.",
      traffic: brokenTraffic(own),
      fix: { summary: 'Admit the client, if it should have access.', commands: [patch(service, 'json', additions)] },
    };
  });
}
