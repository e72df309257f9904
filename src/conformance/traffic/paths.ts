import type { Protocol } from '../../base/address.js';
import { type Family, joinHostPort, type Peer } from '../../base/address.js';
import type { Dual } from '../net/host.js';
import { all } from '../wait.js';

/** One way for a packet to travel. */
export interface Path {
  readonly family: Family;
  readonly protocol: Protocol;
}

export interface Target extends Peer {
  readonly protocol: Protocol;
  /** What kind of address it is, for messages. */
  readonly label?: string;
}

export const TCP4: Path = { family: 'IPv4', protocol: 'TCP' };
export const TCP6: Path = { family: 'IPv6', protocol: 'TCP' };
export const UDP4: Path = { family: 'IPv4', protocol: 'UDP' };
export const UDP6: Path = { family: 'IPv6', protocol: 'UDP' };
export const TCP_PATHS: readonly Path[] = [TCP4, TCP6];
export const UDP_PATHS: readonly Path[] = [UDP4, UDP6];
export const SCTP_PATHS: readonly Path[] = TCP_PATHS.map(({ family }) => ({ family, protocol: 'SCTP' }));
export const PATHS: readonly Path[] = [...TCP_PATHS, ...UDP_PATHS];
export const FAMILIES_AND_PROTOCOLS: readonly Path[] = [...PATHS, ...SCTP_PATHS];

/** Runs the checks of all paths at once: by default TCP and UDP over IPv4 and IPv6. */
export async function eachPath(
  check: (path: Path) => Promise<unknown> | readonly Promise<unknown>[],
  paths = PATHS,
): Promise<void> {
  await all(paths.flatMap(check));
}

/** A port at a host's main address, or at any other pair of addresses. */
export function at(where: { readonly addresses: Dual } | Dual, port: number, path: Path = TCP4): Target {
  return { address: ('addresses' in where ? where.addresses : where)[path.family], port, protocol: path.protocol };
}

export function describeTarget({ label, address, port, protocol }: Target): string {
  return `${label ? `${label} ` : ''}${joinHostPort(address, port)}/${protocol}`;
}
