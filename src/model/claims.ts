// Who gets an address and port that several Services ask for.
import { type Family, familyOf } from '../base/address.js';
import type { Intent } from './intent.js';
import type { DeclaredPort, ServiceObject } from './objects.js';
import type { FrontendKind } from './plan.js';

export interface Claim {
  /** What is asked for. A ClusterIP is claimed whole, so that no other Service can add a port to it. */
  readonly subject: string;
  /** A `bystander` asks for nothing, but must be planned again when the subject changes hands. */
  readonly kind: FrontendKind | 'bystander';
  readonly serviceKey: string;
  readonly createdAt: number;
  readonly port?: DeclaredPort;
}

const RANK: Readonly<Record<Claim['kind'], number>> = {
  clusterIP: 0,
  nodePort: 1,
  loadBalancer: 2,
  externalIP: 3,
  bystander: 4,
};

export const nodePortSubject = (family: Family, protocol: string, port: number): string =>
  `${family} ${protocol} ${port}`;
export const externalSubject = (address: string, { protocol, port }: DeclaredPort): string =>
  `${address} ${protocol} ${port}`;
/** All ranges of one protocol on an address contend, and each loses only the ports that a better one has. */
export const rangeSubject = (address: string, { protocol }: DeclaredPort): string => `${address} ${protocol} ranges`;

export const isForRange = ({ port }: Claim): boolean => port?.lastPort !== undefined;

export function claimsOf(serviceKey: string, { createdAt }: ServiceObject, intent: Intent): Claim[] {
  const claim = (subject: string, kind: Claim['kind'], port?: DeclaredPort): Claim => {
    return { subject, kind, serviceKey, createdAt, port };
  };
  const claims = intent.clusterIPs.map((clusterIP) => claim(clusterIP, 'clusterIP'));
  for (const port of intent.ports) {
    if (port.nodePort === 0) continue;
    for (const clusterIP of intent.clusterIPs) {
      claims.push(claim(nodePortSubject(familyOf(clusterIP), port.protocol, port.nodePort), 'nodePort', port));
    }
  }
  for (const { kind, address } of intent.externalAddresses) {
    claims.push(claim(address, 'bystander'));
    for (const port of intent.ports) claims.push(claim(externalSubject(address, port), kind, port));
    for (const range of intent.ranges) claims.push(claim(rangeSubject(address, range), kind, range));
  }
  // The node may hold one of those addresses, or come to, and a NodePort then outranks it.
  for (const family of new Set(intent.externalAddresses.map(({ address }) => familyOf(address)))) {
    for (const { protocol, port } of intent.ports)
      claims.push(claim(nodePortSubject(family, protocol, port), 'bystander'));
  }
  return claims;
}

export class ClaimRegister {
  /** Best first. */
  readonly #contenders = new Map<string, Claim[]>();
  readonly #bystanders = new Map<string, Set<Claim>>();
  readonly #onAffected: (serviceKey: string) => void;

  /** `onAffected` hears of each Service that may have won or lost something through another's claim. */
  constructor(onAffected: (serviceKey: string) => void) {
    this.#onAffected = onAffected;
  }

  winner(subject: string): Claim | undefined {
    return this.#contenders.get(subject)?.[0];
  }

  /** Best first. */
  contenders(subject: string): readonly Claim[] {
    return this.#contenders.get(subject) ?? [];
  }

  isUnclaimed(subject: string): boolean {
    return !this.#contenders.has(subject) && !this.#bystanders.has(subject);
  }

  add(claim: Claim): void {
    const { subject } = claim;
    if (claim.kind === 'bystander') {
      this.#bystanders.set(subject, (this.#bystanders.get(subject) ?? new Set()).add(claim));
      return;
    }
    const contenders = this.#contenders.get(subject);
    if (contenders) {
      contenders.splice(contenders.findLastIndex((other) => !outranks(claim, other)) + 1, 0, claim);
    } else {
      this.#contenders.set(subject, [claim]);
    }
    const takesOver = contenders ? contenders[0] === claim : this.#bystanders.has(subject);
    if (takesOver || isForRange(claim)) this.announce(subject);
  }

  remove(claim: Claim): void {
    const { subject } = claim;
    if (claim.kind === 'bystander') {
      const bystanders = this.#bystanders.get(subject);
      bystanders?.delete(claim);
      if (bystanders?.size === 0) this.#bystanders.delete(subject);
      return;
    }
    const wasWinner = this.winner(subject) === claim;
    const others = this.#contenders.get(subject)?.filter((other) => other !== claim) ?? [];
    if (others.length === 0) this.#contenders.delete(subject);
    else this.#contenders.set(subject, others);
    if (wasWinner || isForRange(claim)) this.announce(subject);
  }

  /** Has every Service that cares about the subject planned again. */
  announce(subject: string): void {
    for (const serviceKey of this.interestedIn(subject)) this.#onAffected(serviceKey);
  }

  interestedIn(subject: string): string[] {
    return [...this.contenders(subject), ...(this.#bystanders.get(subject) ?? [])].map(({ serviceKey }) => serviceKey);
  }
}

function outranks(one: Claim, other: Claim): boolean {
  if (one.kind !== other.kind) return RANK[one.kind] < RANK[other.kind];
  if (one.createdAt !== other.createdAt) return one.createdAt < other.createdAt;
  return one.serviceKey < other.serviceKey;
}
