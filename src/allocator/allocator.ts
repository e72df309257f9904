// Gives LoadBalancer Services their addresses. A Lease elects one allocator, but two that both think they lead are safe:
//
// A round reads the Lease, finishes the writes noted in it, lists the Services, notes its own writes in the Lease, and
// only then makes them. Noting succeeds only if nobody has written the Lease since it was read, so the list lacks no
// write of another's. And a write that is made late fails, because the Service's version has moved on.
import { type Cidr, formatCidr, parseCidrs } from '../base/cidr.js';
import type { Logger } from '../base/log.js';
import { Task } from '../base/task.js';
import { type Allocation, allocate } from '../model/balancer/allocation.js';
import { addressesOf } from '../model/balancer/announcing.js';
import { formatRange, type Reserved, rangeOfCidr, rangesOverlap } from '../model/balancer/pools.js';
import { type AddressPool, poolOf } from '../model/balancer/setup.js';
import type { ClusterEvent } from '../model/objects.js';
import type { AllocatorApi, Lease, StatusWrite } from '../source/api/allocator-api.js';
import type { BalancerService } from '../source/kinds/balancer-service.js';
import type { MetalLbResources } from '../source/metallb/resources.js';
import { ApiError } from '../source/open.js';
import { type RangeUsage, statusOf, usageOf } from './usage.js';

interface AllocatorOptions {
  /** Those of the flag. */
  readonly pools: readonly AddressPool[];
  readonly resources?: MetalLbResources;
  readonly className?: string;
  readonly podCidrs: readonly Cidr[];
  readonly identity: string;
  readonly log: Logger;
}

/** As of the last round that this allocator led. */
interface AllocatorReport {
  readonly ranges: readonly RangeUsage[];
  readonly pending: number;
  readonly overlaps: number;
}

const LEASE_SECONDS = 10;
const RENEW_MS = 2000;
const WRITES_A_ROUND = 100;
/** A write that a policy refuses is tried again this often, also while nothing changes. */
const FULL_ROUND_MS = 30_000;

const reservedBy = (cidrs: readonly Cidr[], what: string): Reserved[] =>
  cidrs.map((cidr) => ({ range: rangeOfCidr(cidr), what: `${what} ${formatCidr(cidr)}` }));

export class Allocator {
  report?: AllocatorReport;
  readonly #api: AllocatorApi;
  readonly #options: AllocatorOptions;
  readonly #task: Task;
  /** The addresses of each Node and ServiceCIDR, and those of them that lie in a pool. */
  readonly #inUse = new Map<string, readonly Reserved[]>();
  readonly #reserved = new Map<string, readonly Reserved[]>();
  /** The status last written to each IPAddressPool, by its uid. */
  #statuses = new Map<string, string>();
  /** The uids of Services whose write has failed. They go last, so that they hold up no other. */
  readonly #failing = new Set<string>();
  /** Writes of the last round that need not be made again. */
  #settled = new Set<string>();
  #lastSeen = { version: '', at: 0 };
  #allocatedAt = Number.NEGATIVE_INFINITY;
  #timer?: NodeJS.Timeout;

  constructor(api: AllocatorApi, options: AllocatorOptions) {
    this.#api = api;
    this.#options = options;
    this.#reserve('pods', reservedBy(options.podCidrs, "the pods' range"));
    this.#task = new Task({
      run: () => this.#round(),
      retry: { firstMs: 200, capMs: RENEW_MS },
      onError: (error, { isRepeat }) => {
        if (!isRepeat) options.log.error('Cannot allocate, and will keep trying', { error });
        this.#noteChange();
      },
    });
  }

  /** Resolves once the cluster has been read. */
  async start(): Promise<void> {
    await this.#api.follow(
      (event) => this.#record(event),
      () => this.#noteChange(),
      this.#options.resources?.followed,
    );
    this.#options.resources?.start(
      (event) => this.#api.publish(event),
      () => {
        for (const [owner, all] of this.#inUse) this.#reserve(owner, all);
        this.#noteChange();
      },
    );
    this.#timer = setInterval(() => void this.#task.request(), RENEW_MS);
    this.#noteChange();
  }

  /** Gives the Lease up, so that another need not wait for it to run out. */
  async stop(): Promise<void> {
    clearInterval(this.#timer);
    await this.#task.stop();
    if (!this.report) return;
    const lease = await this.#api.readLease();
    if (lease.holder === this.#options.identity) await this.#api.writeLease({ ...lease, holder: '' });
  }

  get #pools(): readonly AddressPool[] {
    return this.#options.resources?.setup.pools ?? this.#options.pools;
  }

  #noteChange(): void {
    this.#allocatedAt = Number.NEGATIVE_INFINITY;
    if (this.#timer) void this.#task.request();
  }

  #record(event: ClusterEvent): void {
    if (this.#options.resources?.takes(event)) return;
    const owner = `${event.kind} ${event.key}`;
    if (event.kind === 'ServiceCIDR')
      this.#reserve(owner, reservedBy(parseCidrs(event.object?.cidrs ?? []), 'the Service range'));
    if (event.kind !== 'Node') return;
    const own = (event.object ? addressesOf(event.object) : []).map((first) => ({
      range: { first, last: first },
      what: `the node ${event.key}`,
    }));
    this.#reserve(owner, [...own, ...reservedBy(parseCidrs(event.object?.podCIDRs ?? []), "the pods' range")]);
  }

  #reserve(owner: string, all: readonly Reserved[]): void {
    const { log } = this.#options;
    const pool = this.#pools.flatMap(({ ranges }) => ranges);
    if (all.length > 0) this.#inUse.set(owner, all);
    else this.#inUse.delete(owner);
    const before = this.#reserved.get(owner) ?? [];
    const overlapping = all.filter(({ range }) => pool.some((each) => rangesOverlap(each, range)));
    for (const { range, what } of overlapping.filter((each) => !before.some(({ what }) => what === each.what))) {
      log.error('The pool overlaps addresses that are in use, which no further Service will get', {
        addresses: formatRange(range),
        usedBy: what,
      });
    }
    if (overlapping.length > 0) this.#reserved.set(owner, overlapping);
    else this.#reserved.delete(owner);
    if (before.length + overlapping.length > 0) this.#noteChange();
  }

  async #round(): Promise<void> {
    const { identity, log } = this.#options;
    const lease = await this.#api.readLease();
    if (!this.#mayLead(lease)) {
      this.report = undefined;
      this.#statuses.clear();
      return;
    }
    const unsettled = await this.#settle(lease.pending.filter((write) => !this.#settled.has(JSON.stringify(write))));
    const isDue = lease.holder !== identity || performance.now() - this.#allocatedAt > FULL_ROUND_MS;
    // A change that comes during the round asks for another.
    if (isDue) this.#allocatedAt = performance.now();
    const allocations = isDue ? this.#allocate(await this.#api.listServices(), unsettled) : undefined;
    const writes = allocations ? this.#writesFor(allocations, unsettled) : [];
    const noted = {
      version: lease.version,
      holder: identity,
      seconds: LEASE_SECONDS,
      pending: [...unsettled, ...writes],
    };
    if (!(await this.#api.writeLease(noted))) return this.#noteChange();
    if (lease.holder !== identity) log.info('This allocator leads', { identity });
    const open = await this.#settle(writes);
    this.#settled = new Set(writes.filter((write) => !open.includes(write)).map((write) => JSON.stringify(write)));
    if (!allocations) return;
    this.#tell(allocations);
    await this.#writePoolStatuses();
  }

  /** Clocks differ, so a Lease has run out only once it has been seen unchanged for its length. */
  #mayLead({ version = '', holder, seconds }: Lease): boolean {
    if (version !== this.#lastSeen.version) this.#lastSeen = { version, at: performance.now() };
    return holder === '' || holder === this.#options.identity || performance.now() - this.#lastSeen.at > seconds * 1000;
  }

  /** Makes the writes, and resolves to those that may yet take effect, since no answer came or the server failed. */
  async #settle(writes: readonly StatusWrite[]): Promise<StatusWrite[]> {
    const { log } = this.#options;
    const settle = async (write: StatusWrite): Promise<StatusWrite[]> => {
      const [service, { addresses, uid }] = [`${write.namespace}/${write.name}`, write];
      try {
        if (await this.#api.writeStatus(write)) {
          log.info('Allocated', { service, addresses });
          if (addresses.length > 0)
            this.#publish(write, 'Normal', 'IPAllocated', `Assigned IP ${JSON.stringify(addresses)}`);
        }
        this.#failing.delete(uid);
        return [];
      } catch (error) {
        if (!this.#failing.has(uid)) log.error("Cannot write a Service's status", { service, error });
        this.#failing.add(uid);
        return error instanceof ApiError && error.status < 500 && error.status !== 429 ? [] : [write];
      }
    };
    return (await Promise.all(writes.map(settle))).flat();
  }

  /** What an unsettled write would give is taken already. */
  #allocate(services: readonly BalancerService[], unsettled: readonly StatusWrite[]): Map<BalancerService, Allocation> {
    const byKey = new Map(services.map((service) => [service.applicant?.key, service]));
    const applicants = services.flatMap(({ applicant, uid }) => {
      const coming = unsettled.find((write) => write.uid === uid)?.addresses ?? [];
      return applicant ? { ...applicant, held: [...new Set([...applicant.held, ...coming])] } : [];
    });
    const { className, resources } = this.#options;
    const reserved = [...this.#reserved.values()].flat();
    const allocations = allocate(applicants, {
      pools: this.#pools,
      namespaces: resources?.namespaces,
      className,
      reserved,
    });
    return new Map(allocations.map((allocation) => [byKey.get(allocation.key) as BalancerService, allocation]));
  }

  #writesFor(allocations: ReadonlyMap<BalancerService, Allocation>, unsettled: readonly StatusWrite[]): StatusWrite[] {
    return [...allocations]
      .filter(([{ applicant }, { addresses }]) => String(applicant?.held.toSorted()) !== String(addresses.toSorted()))
      .map(([{ applicant: _, ...service }, { addresses }]) => {
        const [first] = addresses;
        return { ...service, addresses, pool: first && poolOf(this.#pools, first)?.name };
      })
      .filter(({ uid }) => !unsettled.some((write) => write.uid === uid))
      .sort((one, other) => Number(this.#failing.has(one.uid)) - Number(this.#failing.has(other.uid)))
      .slice(0, WRITES_A_ROUND);
  }

  #tell(allocations: ReadonlyMap<BalancerService, Allocation>): void {
    for (const [service, { fault }] of allocations) {
      if (fault) this.#publish(service, 'Warning', 'AllocationFailed', `Failed to allocate IP: ${fault}.`);
    }
    const results = [...allocations.values()];
    const assigned = [...new Set(results.flatMap(({ addresses }) => addresses))];
    this.report = {
      ranges: usageOf(this.#pools, assigned),
      pending: results.filter(({ addresses }) => addresses.length === 0).length,
      overlaps: [...this.#reserved.values()].flat().length,
    };
  }

  /** One that fails waits for the next full round, since it must hold up no allocation. */
  async #writePoolStatuses(): Promise<void> {
    const { resources, log } = this.#options;
    const written = new Map<string, string>();
    for (const pool of resources?.poolObjects ?? []) {
      const status = statusOf(this.report?.ranges ?? [], pool.name);
      try {
        if (this.#statuses.get(pool.uid) !== JSON.stringify(status)) await this.#api.writePoolStatus(pool, status);
        written.set(pool.uid, JSON.stringify(status));
      } catch (error) {
        log.error("Cannot write a pool's status", { pool: pool.name, error });
      }
    }
    this.#statuses = written;
  }

  #publish(
    { namespace, name, uid }: Omit<BalancerService, 'applicant'>,
    type: 'Normal' | 'Warning',
    reason: string,
    note: string,
  ): void {
    this.#api.publish({ type, regarding: { kind: 'Service', namespace, name, uid }, reason, action: 'Allocate', note });
  }
}
