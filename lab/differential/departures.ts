// Every way in which a connection may fare differently under Fairlead, beside two that the test tries exactly: a chain's
// policy, and another program's masquerade bit. docs/differences.md lists them all.
import type { Mode, Path } from '../../src/conformance/index.js';
import type { ClientRole, Destination } from './twin.js';

export interface Trial {
  readonly client: ClientRole;
  readonly destination: Destination;
  readonly path: Path;
}

export interface Difference extends Trial {
  readonly mode: Mode;
  readonly isInServiceRange: boolean;
  readonly knowsPods: boolean;
  /** Undefined for a connection that is blocked. */
  readonly theirs?: string;
  readonly ours?: string;
}

const isExternal = ({ kind }: Destination): boolean => ['nodePort', 'loadBalancer', 'externalIP'].includes(kind);
const isUnderLocalPolicy = (to: Destination): boolean => isExternal(to) && to.service?.external === 'Local';

export const DEPARTURES: Readonly<Record<string, (difference: Difference) => boolean>> = {
  'source ranges close a family that they do not list': ({ destination: to, path, ours }) =>
    to.kind === 'loadBalancer' && to.service?.sources === 'IPv4-only' && path.family === 'IPv6' && !ours,

  "another node's pod is an outside client at a Local NodePort": ({ client, destination: to }) =>
    client === 'other-pod' && to.kind === 'nodePort' && isUnderLocalPolicy(to),

  'a flow that crosses the node in one direction only lives': ({ mode, client, destination, path, theirs }) =>
    mode === 'iptables' &&
    client === 'outside' &&
    destination.name === "other node's pod" &&
    path.protocol === 'TCP' &&
    !theirs,

  'pods reach a Local load balancer without clusterCIDR': ({ knowsPods, client, destination, theirs }) =>
    !knowsPods && client === 'pod' && isUnderLocalPolicy(destination) && !theirs,

  "IPVS has no second list of endpoints, so a pod's way to a Local frontend is not through INPUT": (difference) => {
    const { mode, client, destination, theirs } = difference;
    return mode === 'ipvs' && client === 'pod' && isUnderLocalPolicy(destination) && !theirs;
  },

  'hosts inside the Service range stay reachable': ({ mode, isInServiceRange, client, destination, theirs }) =>
    mode === 'nftables' && isInServiceRange && (destination.isOnSecondLan || client === 'neighbour') && !theirs,
};
