// Which addresses each LoadBalancer Service gets. The Services' status is the only memory.
import { addressAt, canonicalAddress, type Family, familyOf, numberOf } from '../../base/address.js';
import type { BalancerRequest } from '../objects.js';
import { type Span, spansOverlap } from '../port-ranges.js';
import { type Labels, selects } from '../selectors.js';
import { quoteBriefly } from '../weights.js';
import { type AddressRange, type Reserved, rangeContains } from './pools.js';
import { type AddressPool, anySelects, poolOf } from './setup.js';

export interface Applicant {
  readonly key: string;
  readonly createdAt: number;
  readonly labels?: Labels;
  readonly request: BalancerRequest;
  /** MetalLB's annotations `address-pool` and `allow-shared-ip`. */
  readonly pool?: string;
  readonly sharingKey?: string;
  readonly needsEveryFamily: boolean;
  /** `spec.selector`, as sorted text. */
  readonly selector: string;
  readonly families: readonly Family[];
  /** Its port ranges too. */
  readonly ports: readonly (Span & { readonly protocol: string })[];
  readonly isLocal: boolean;
  /** The canonical addresses in its status. */
  readonly held: readonly string[];
}

export interface Allocation {
  readonly key: string;
  readonly addresses: readonly string[];
  /** Why it has less than it asks for, or an address that it should not. */
  readonly fault?: string;
}

export interface AllocationRules {
  readonly pools: readonly AddressPool[];
  /** The labels of each. */
  readonly namespaces?: ReadonlyMap<string, Labels>;
  readonly className?: string;
  readonly reserved: readonly Reserved[];
}

/** The addresses that a Service names, none if it leaves the choice to us. */
export function namedAddresses({ address, addresses }: BalancerRequest): { named: string[] } | { fault: string } {
  if (address && addresses) return { fault: 'it has both spec.loadBalancerIP and the annotation loadBalancerIPs' };
  const named: string[] = [];
  for (const text of (address || addresses || '').split(/[\s,]+/).filter((each) => each !== '')) {
    const canonical = canonicalAddress(text);
    if (!canonical) return { fault: `it asks for ${quoteBriefly(text)}, which is not an address` };
    if (named.some((other) => familyOf(other) === familyOf(canonical))) {
      return { fault: `it asks for two ${familyOf(canonical)} addresses` };
    }
    named.push(canonical);
  }
  return { named };
}

/** One result for each Service of our class. The others count only by the addresses that they hold. */
export function allocate(applicants: readonly Applicant[], rules: AllocationRules): Allocation[] {
  const register = new Register(rules);
  const byAge = applicants.toSorted((one, other) => one.createdAt - other.createdAt || (one.key < other.key ? -1 : 1));
  const ours = byAge.filter(({ request }) => request.className === rules.className);
  const kept = new Map(byAge.map((each) => [each, register.keep(each, each.request.className === rules.className)]));
  // Those that name their addresses go first, or one that would take any might take theirs.
  const isParticular = ({ request }: Applicant): boolean => Boolean(request.address || request.addresses);
  return [...ours.filter(isParticular), ...ours.filter((each) => !isParticular(each))].map((applicant) => ({
    key: applicant.key,
    ...register.serve(applicant, kept.get(applicant) ?? []),
  }));
}

function mayShare(one: Applicant, other: Applicant): boolean {
  if (!one.sharingKey || one.sharingKey !== other.sharingKey) return false;
  if (one.request.className !== other.request.className) return false;
  // Under the Local policy, only one set of pods leaves a node that can serve both.
  const haveCommonNodes = one.isLocal === other.isLocal && (!one.isLocal || one.selector === other.selector);
  return (
    haveCommonNodes &&
    !one.ports.some((port) => other.ports.some((each) => each.protocol === port.protocol && spansOverlap(each, port)))
  );
}

/** Pools that are reserved for somebody come first, by their priority. */
function inOrderOfUse(pools: readonly AddressPool[]): AddressPool[] {
  const rankOf = ({ reservation }: AddressPool): number => (reservation ? reservation.priority || 2 ** 40 : 2 ** 41);
  return pools.toSorted((one, other) => rankOf(one) - rankOf(other) || (one.name < other.name ? -1 : 1));
}

export const isAvoided = ({ avoidsEnds }: AddressPool, address: string): boolean =>
  avoidsEnds === true && /\.(?:0|255)$/.test(address);

/** An address that a Service gives up stays its own for this round, since the write that frees it may fail. */
class Register {
  readonly #rules: AllocationRules;
  readonly #holders = new Map<string, Applicant[]>();
  /** No address of a range is free below this. */
  readonly #lowestFree = new Map<AddressRange, bigint>();

  constructor(rules: AllocationRules) {
    this.#rules = { ...rules, pools: inOrderOfUse(rules.pools) };
  }

  /** Of two Services that hold one address and may not share it, the older keeps it. */
  keep(applicant: Applicant, isOurs: boolean): string[] {
    const kept = applicant.held.filter((address) => !isOurs || !this.#rivalAt(address, applicant));
    for (const address of kept) this.#grant(address, applicant);
    return kept.filter((address) => applicant.families.includes(familyOf(address)));
  }

  serve(applicant: Applicant, kept: readonly string[]): Omit<Allocation, 'key'> {
    const wanted = this.#choose(applicant, kept);
    if ('fault' in wanted) return { addresses: kept, fault: wanted.fault };
    for (const address of wanted.addresses) this.#grant(address, applicant);
    const stray = wanted.addresses.map((each) => this.#whyUnfit(each, applicant)).find((why) => why !== undefined);
    return { addresses: wanted.addresses, fault: stray && `it keeps its address, although ${stray}` };
  }

  #choose(applicant: Applicant, kept: readonly string[]): { addresses: string[] } | { fault: string } {
    const { request, families, pool: poolName, needsEveryFamily } = applicant;
    const { pools } = this.#rules;
    const asked = namedAddresses(request);
    if ('fault' in asked) return asked;
    const named = pools.find(({ name }) => name === poolName);
    if (poolName && !(named && this.#admits(named, applicant))) {
      const why = named ? 'is reserved for other Services' : 'does not exist';
      return { fault: `it asks for the pool ${quoteBriefly(poolName)}, which ${why}` };
    }
    for (const address of asked.named.filter((each) => !kept.includes(each))) {
      const rival = this.#rivalAt(address, applicant);
      const family = familyOf(address);
      const unfit = families.includes(family) ? this.#whyUnfit(address, applicant) : `it has no ${family}`;
      if (unfit) return { fault: `it asks for ${address}, but ${unfit}` };
      if (rival) return { fault: `it asks for ${address}, which Service ${rival.key} has and cannot share with it` };
    }
    // Naming another pool moves a Service. An edit of the pools does not.
    const staying = kept.filter((address) => !named || (poolOf(pools, address) ?? named) === named);
    const fixed = families.map((family) => [...asked.named, ...staying].find((each) => familyOf(each) === family));
    if (!fixed.includes(undefined)) return { addresses: fixed as string[] };
    // Both families come from one pool.
    const home = named ?? fixed.map((each) => each && poolOf(pools, each)).find(Boolean);
    const open = (home ? [home] : pools.filter(({ isManual }) => !isManual)).filter((each) =>
      this.#admits(each, applicant),
    );
    const offers = open.map((pool) =>
      families.map((family, index) => fixed[index] ?? this.#findFree(applicant, pool, family)),
    );
    const found =
      offers.find((offer) => !offer.includes(undefined)) ??
      offers.find(([primary]) => primary) ??
      offers.find((offer) => offer.some(Boolean)) ??
      fixed;
    const addresses = found.filter((address) => address !== undefined);
    const lacking = families.filter((_, index) => found[index] === undefined);
    if (lacking.length === 0 || (addresses.length > 0 && !needsEveryFamily)) return { addresses };
    const names = open.map(({ name }) => quoteBriefly(name)).join(' or ');
    return {
      fault: names ? `there is no free ${lacking.join(' or ')} address in the pool ${names}` : 'no pool is open to it',
    };
  }

  #admits({ reservation }: AddressPool, { key, labels }: Applicant): boolean {
    if (!reservation) return true;
    const { namespaces, namespaceSelectors, serviceSelectors } = reservation;
    const [namespace = ''] = key.split('/');
    const known = this.#rules.namespaces?.get(namespace);
    const isInNamespace =
      namespaces.length + namespaceSelectors.length === 0 ||
      namespaces.includes(namespace) ||
      (known !== undefined && namespaceSelectors.some((selector) => selects(selector, known)));
    return isInNamespace && anySelects(serviceSelectors, labels);
  }

  #findFree(applicant: Applicant, pool: AddressPool, family: Family): string | undefined {
    for (const address of applicant.sharingKey ? this.#holders.keys() : []) {
      const isShared = familyOf(address) === family && !this.#rivalAt(address, applicant);
      if (isShared && poolOf([pool], address) && !this.#whyUnfit(address, applicant)) return address;
    }
    for (const range of pool.ranges.filter(({ first }) => familyOf(first) === family)) {
      const last = numberOf(range.last);
      for (let number = this.#lowestFree.get(range) ?? numberOf(range.first); number <= last; number++) {
        const address = addressAt(family, number);
        this.#lowestFree.set(range, number);
        if (this.#holders.has(address) || isAvoided(pool, address)) continue;
        const reserved = this.#reservedAt(address);
        if (!reserved) return address;
        number = numberOf(reserved.range.last);
      }
    }
    return undefined;
  }

  #whyUnfit(address: string, applicant: Applicant): string | undefined {
    const pool = poolOf(this.#rules.pools, address);
    if (!pool || isAvoided(pool, address)) return `${address} is in no pool`;
    if (applicant.pool && applicant.pool !== pool.name) return `${address} is not in the pool that it names`;
    if (!this.#admits(pool, applicant)) return `the pool "${pool.name}" is reserved for other Services`;
    const reserved = this.#reservedAt(address);
    return reserved && `${address} belongs to ${reserved.what}`;
  }

  #reservedAt(address: string): Reserved | undefined {
    return this.#rules.reserved.find(({ range }) => rangeContains(range, address));
  }

  #rivalAt(address: string, applicant: Applicant): Applicant | undefined {
    return this.#holders.get(address)?.find((holder) => holder !== applicant && !mayShare(holder, applicant));
  }

  #grant(address: string, applicant: Applicant): void {
    const holders = this.#holders.get(address) ?? [];
    if (!holders.includes(applicant)) this.#holders.set(address, [...holders, applicant]);
  }
}
