// IPVS's objects. The kernel says "service" for a virtual server, a word that Kubernetes has taken.
import { formatPeer, joinHostPort } from '../../base/address.js';

export const IP_VS_SVC_F_PERSISTENT = 0x1;
/** For `sh` and `mh`: hash again when the first pick has weight 0. */
export const IP_VS_SVC_F_SCHED_FALLBACK = 0x8;
/** For `sh` and `mh`: hash the client's port too. */
export const IP_VS_SVC_F_SCHED_PORT = 0x10;

export interface ServerAddress {
  /** The IP protocol's number. */
  readonly protocol: number;
  readonly address: string;
  readonly port: number;
}

export interface ServerSettings {
  readonly scheduler: string;
  /** Without the flag that the kernel sets on every server that it holds. */
  readonly flags: number;
  readonly persistenceSeconds: number;
}

export interface ServerTraffic {
  readonly connections: number;
  readonly packetsIn: number;
  readonly packetsOut: number;
  readonly bytesIn: number;
  readonly bytesOut: number;
}

export interface ListedServer extends ServerAddress, ServerSettings {
  readonly traffic: ServerTraffic;
}

export interface IpvsDestination {
  readonly address: string;
  readonly port: number;
  /** At 0 it keeps its connections and gets no new ones. */
  readonly weight: number;
}

export interface ListedDestination extends IpvsDestination {
  /** Reached by NAT and without connection limits, as every destination that this codec writes. */
  readonly isPlainNat: boolean;
  /** Opening or established. */
  readonly activeConnections: number;
  /** Half closed or closed, and all UDP flows. */
  readonly inactiveConnections: number;
}

/** In seconds. When written, 0 leaves a value as it is. */
export interface Timeouts {
  readonly tcp: number;
  readonly tcpFin: number;
  readonly udp: number;
}

/** Where a daemon listens for the connections of another balancer. */
export interface SyncDaemon {
  readonly link: string;
  readonly group: string;
  readonly port: number;
  readonly id: number;
}

export type Operation =
  | { readonly kind: 'addServer' | 'setServer'; readonly server: ServerAddress; readonly settings: ServerSettings }
  | { readonly kind: 'deleteServer'; readonly server: ServerAddress }
  | {
      readonly kind: 'addDestination' | 'setDestination' | 'deleteDestination';
      readonly server: ServerAddress;
      readonly destination: IpvsDestination;
    };

export const PROTOCOL_NAMES: Readonly<Record<number, string>> = { 6: 'TCP', 17: 'UDP', 132: 'SCTP' };

/** `TCP 10.96.0.1:443`. Distinct for distinct servers, so it also serves as a key. */
export function serverName({ protocol, address, port }: ServerAddress): string {
  return `${PROTOCOL_NAMES[protocol] ?? protocol} ${joinHostPort(address, port)}`;
}

export function describeOperation(operation: Operation): string {
  const verb = operation.kind.replace(/Server|Destination/, '');
  const server = `virtual server ${serverName(operation.server)}`;
  if (!('destination' in operation)) return `${verb} ${server}`;
  return `${verb} destination ${formatPeer(operation.destination)} of ${server}`;
}
