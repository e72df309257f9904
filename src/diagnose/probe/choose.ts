// Which real connections doctor tries.
import { familyOf, formatPeer, type Protocol } from '../../base/address.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import type { Destination, Match } from '../../model/decide.js';
import type { Endpoint } from '../../model/plan.js';
import { destinationOf, type PlayedClient } from '../clients.js';
import type { Examiner } from '../examine.js';
import { decisionAt, endpointsOf } from '../target.js';
import type { ProbeAttempt } from './prober.js';

export interface Probe extends ProbeAttempt {
  readonly match: Match;
  /** `pod` is a TCP handshake with an endpoint whose own protocol is not probed. A refusal then shows that it is there. */
  readonly aim: 'frontend' | 'endpoint' | 'pod' | 'health-port' | 'other-node';
}

export interface ProbeChoice {
  readonly protocols: readonly Protocol[];
  /** One Service is examined, so its frontends get enough probes to meet several endpoints. */
  readonly isThorough: boolean;
  /** The user has named the client. */
  readonly isClientFixed: boolean;
  /** The nodes whose NodePorts are dialled too. */
  readonly peers: readonly string[];
}

const MOST_TO_FRONTENDS = 250;
const MOST_ENDPOINTS = 64;
const MOST_COPIES = 6;

/** At most so many, spread evenly. */
export function sample<T>(items: readonly T[], most: number): T[] {
  return items.filter(
    (_, index) => Math.floor(((index - 1) * most) / items.length) < Math.floor((index * most) / items.length),
  );
}

export async function chooseProbes(
  examiner: Examiner,
  followed: readonly { readonly match: Match; readonly client: PlayedClient }[],
  choice: ProbeChoice,
): Promise<{ probes: Probe[]; endpoints: { tried: number; of: number } }> {
  const served = followed.filter(
    ({ match, client }) => decisionAt(examiner.inspection, client, match).action === 'forward',
  );
  const isWanted = ({ port }: Match): boolean => choice.protocols.includes(port.protocol);
  const toFrontends = served
    // Under kube-proxy this is known to fail, and the rules show it.
    .filter(({ match, client }) => isWanted(match) && client.kind !== 'other-pod' && !client.isAssumed)
    .flatMap(({ match, client }) =>
      Array<Probe>(copiesOf(match, choice)).fill({ aim: 'frontend', match, client, destination: destinationOf(match) }),
    );
  const matches = [...new Set(followed.map(({ match }) => match))];
  const targets = endpointsAmong(matches, isWanted);
  const chosen = sample(targets, MOST_ENDPOINTS);
  const probes = sample(toFrontends, MOST_TO_FRONTENDS);
  for (const { match, endpoint } of chosen) {
    const destination: Destination = {
      address: endpoint.address,
      port: endpoint.port,
      protocol: isWanted(match) ? match.port.protocol : 'TCP',
    };
    const named = served.find((each) => each.match === match && ['pod', 'node'].includes(each.client.kind));
    const clients = choice.isClientFixed
      ? [named?.client]
      : await clientsOf(examiner, match, endpoint, isWanted(match));
    for (const client of clients)
      if (client && !client.isAssumed)
        probes.push({ aim: isWanted(match) ? 'endpoint' : 'pod', match, client, destination });
  }
  if (!choice.isClientFixed)
    probes.push(
      ...(await healthProbes(examiner, matches)),
      ...(await peerProbes(examiner, matches.filter(isWanted), choice.peers)),
    );
  return { probes, endpoints: { tried: chosen.length, of: targets.length } };
}

function copiesOf({ service, port, frontend }: Match, { isThorough }: ProbeChoice): number {
  const endpoints = Math.max(port.cluster.endpoints.length, port.local.endpoints.length);
  if (!isThorough || endpoints < 2 || service.affinitySeconds > 0) return 1;
  return frontend.kind === 'clusterIP' ? Math.min(2 * endpoints, MOST_COPIES) : 2;
}

/** Each once. A pod that is reached by a probed port needs no handshake for its other ports. */
function endpointsAmong(
  matches: readonly Match[],
  isWanted: (match: Match) => boolean,
): { match: Match; endpoint: Endpoint }[] {
  const found = new Map<string, { match: Match; endpoint: Endpoint }>();
  const reached = new Set<string>();
  for (const match of [...matches.filter(isWanted), ...matches.filter((each) => !isWanted(each))]) {
    for (const endpoint of endpointsOf(match.port)) {
      const key = `${formatPeer(endpoint)} ${match.port.protocol}`;
      if (!found.has(key) && (isWanted(match) || !reached.has(endpoint.address))) found.set(key, { match, endpoint });
      reached.add(endpoint.address);
    }
  }
  return [...found.values()];
}

async function clientsOf(
  { clients, inspection }: Examiner,
  match: Match,
  { address }: Endpoint,
  isOwnProtocol: boolean,
): Promise<(PlayedClient | undefined)[]> {
  const node = await clients.node(address);
  if (!isOwnProtocol) return [node];
  const pod = await clients.pod(match.service.family, match.port);
  const isHere = clients.isBehindNode(address) || inspection.network.isLocal(address);
  const servesOthers = isHere && match.port.cluster.endpoints.some((each) => each.address === address);
  return [
    node,
    pod?.address === address ? undefined : pod,
    ...(servesOthers ? await clients.fromOtherNodes(match) : []),
  ];
}

/** The built-in load balancer asks no health check port. */
async function healthProbes(
  { clients, inspection: { proxy, plans } }: Examiner,
  matches: readonly Match[],
): Promise<Probe[]> {
  const probes: Probe[] = [];
  for (const match of new Map(matches.map((each) => [each.service, each])).values()) {
    const { healthCheck, announcements, family } = match.service;
    const { address, healthCheckAddresses } = plans[family].node;
    if (!proxy || !healthCheck || announcements || !address || healthCheckAddresses.length === 0) continue;
    const client =
      (await clients.otherNode({ ...match, frontend: { ...match.frontend, address } })) ??
      (await clients.outside({ address }));
    const destination: Destination = { address, port: healthCheck.port, protocol: 'TCP' };
    if (client)
      probes.push({
        aim: 'health-port',
        match,
        client: { ...client, label: "a load balancer's health check" },
        destination,
      });
  }
  return probes;
}

async function peerProbes(
  { clients, inspection }: Examiner,
  matches: readonly Match[],
  peers: readonly string[],
): Promise<Probe[]> {
  const { cluster, planner, nodeName } = inspection;
  const nodePorts = new Map(
    matches.filter(({ frontend }) => frontend.kind === 'nodePort').map((each) => [each.port, each]),
  );
  const probes: Probe[] = [];
  for (const match of sample([...nodePorts.values()], MOST_COPIES)) {
    const { service, port } = match;
    const isLocal = planner.cluster.services.get(service.key)?.externalTrafficPolicy === 'Local';
    const homes = planner
      .candidatesOf(service, port)
      .flatMap(({ listing }) => (listing.ready ? [listing.nodeName] : []));
    for (const node of cluster.nodes.filter(({ name }) => peers.includes(name) && name !== nodeName)) {
      const address = addressesOf(node).find((each) => familyOf(each) === service.family);
      if (!address || !(isLocal ? homes.includes(node.name) : homes.length > 0)) continue;
      probes.push({
        aim: 'other-node',
        match,
        client: await clients.node(address),
        destination: { ...destinationOf(match), address },
      });
    }
  }
  return probes;
}
