// Which tracked flows the rules in force would no longer make. NAT is decided by a flow's first packet, so these
// would keep their old fate for as long as the client keeps sending.
import { familyOf, type Peer, samePeer } from '../../base/address.js';
import type { Flow } from '../../kernel/conntrack/flows.js';
import { compareEndpoints } from '../../model/endpoints.js';
import { servesNodePorts } from '../../model/node-rules.js';
import { ANY_LOCAL, type Endpoint, type Frontend, type NodeRules, type ServicePort } from '../../model/plan.js';
import { isRange, SAME_PORT, spanContains } from '../../model/port-ranges.js';

export const isTranslated = ({ dialled, server }: Flow): boolean => !samePeer(dialled, server);

/** The endpoints that may keep a UDP flow, or be sent a TCP or SCTP client's next try. */
function endpointListsOf({ protocol, serving, cluster, local }: ServicePort): (readonly Endpoint[])[] {
  return protocol === 'UDP' ? [serving] : [cluster.endpoints, local.endpoints];
}

export function sendsTo(port: ServicePort, { dialled, server }: Flow): boolean {
  if (!isRange(port)) return hasEndpoint(port, server);
  return server.port === dialled.port && hasEndpoint(port, { address: server.address, port: SAME_PORT });
}

function hasEndpoint(port: ServicePort, server: Peer): boolean {
  return endpointListsOf(port).some((sorted) => {
    let low = 0;
    for (let high = sorted.length; low < high; ) {
      const middle = (low + high) >>> 1;
      const order = compareEndpoints(sorted[middle] ?? server, server);
      if (order === 0) return true;
      if (order < 0) low = middle + 1;
      else high = middle;
    }
    return false;
  });
}

export function losesEndpoint(before: ServicePort, after: ServicePort): boolean {
  return endpointListsOf(before).some((endpoints) => endpoints.some((endpoint) => !hasEndpoint(after, endpoint)));
}

/** Those of one port that the other lacks. */
export function frontendsOnlyIn(port: ServicePort | undefined, other: ServicePort | undefined): readonly Frontend[] {
  const [ours, theirs] = [port?.frontends ?? [], other?.frontends ?? []];
  const isAt = ({ address, port, lastPort }: Frontend, index: number): boolean =>
    theirs[index]?.address === address && theirs[index].port === port && theirs[index].lastPort === lastPort;
  if (ours.every(isAt)) return [];
  const nameOf = ({ address, port, lastPort }: Frontend): string => `${address} ${port} ${lastPort}`;
  const known = new Set(theirs.map(nameOf));
  return ours.filter((frontend) => !known.has(nameOf(frontend)));
}

/** Finds the Service ports, of one protocol, that a client reaches at an address and port. */
export class FrontendIndex {
  readonly #node: NodeRules;
  readonly #ports = new Map<string, ServicePort[]>();
  readonly #ranges = new Map<string, { readonly frontend: Frontend; readonly port: ServicePort }[]>();

  constructor(node: NodeRules) {
    this.#node = node;
  }

  /** `numbers` limits it to the frontends on those ports. */
  add(port: ServicePort, numbers?: ReadonlySet<number>): void {
    for (const frontend of port.frontends) {
      const { address, port: number } = frontend;
      if (isRange(frontend)) {
        if (!this.#ranges.get(address)?.push({ frontend, port })) this.#ranges.set(address, [{ frontend, port }]);
        continue;
      }
      if (numbers && !numbers.has(number)) continue;
      const key = `${address} ${number}`;
      if (!this.#ports.get(key)?.push(port)) this.#ports.set(key, [port]);
    }
  }

  /** Whether the answer of `at` may depend on `isLocal`. */
  hasNodePort({ address, port }: Peer): boolean {
    return this.#ports.has(`${ANY_LOCAL[familyOf(address)]} ${port}`);
  }

  at({ address, port }: Peer, isLocal: boolean): readonly ServicePort[] {
    const inRanges = this.#ranges.get(address)?.flatMap((each) => (spanContains(each.frontend, port) ? each.port : []));
    const exact = [...(this.#ports.get(`${address} ${port}`) ?? []), ...(inRanges ?? [])];
    if (!servesNodePorts(this.#node, address, isLocal)) return exact;
    const isClusterIP = exact[0]?.frontends[0]?.kind === 'clusterIP' && exact[0].frontends[0].address === address;
    return (!isClusterIP && this.#ports.get(`${ANY_LOCAL[familyOf(address)]} ${port}`)) || exact;
  }
}

export interface Evidence {
  readonly current: FrontendIndex;
  /** The ports as they were before the changes. */
  readonly former: FrontendIndex;
  /** The rules before may have been any proxy's, for any plan. */
  readonly isAfterFullSync: boolean;
}

export function isStale(flow: Flow, isLocal: boolean, { current, former, isAfterFullSync }: Evidence): boolean {
  const [port] = current.at(flow.dialled, isLocal);
  if (port && sendsTo(port, flow)) return false;
  if (!isTranslated(flow)) return port !== undefined;
  if (flow.isOurs) return true;
  // Without our label it is an earlier proxy's flow, or another program's, which stays.
  if (isAfterFullSync && port) return true;
  return former.at(flow.dialled, isLocal).some((earlier) => sendsTo(earlier, flow));
}
