// The elements from which a Service's endpoints are picked. Each pool is written once, however many frontends it has.
import type { Description } from '../../kernel/nftables/table/description.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Endpoint, NodeRules, PoolName, ServicePlan, ServicePort } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';
import { hashesSources, rulesScheduler } from '../../model/schedulers.js';
import { areEquallyWeighted, hashText, rotate, slotsFor } from '../../model/slots.js';
import { type PoolPick, shardOf } from './pick.js';

/**
 * The number by which clients remember each endpoint of a port. It follows from the address alone, so that it outlasts
 * a restart and is the same on every port.
 */
export function endpointNumbers({ cluster, local }: ServicePort): Map<number, Endpoint> {
  const numbered = new Map<number, Endpoint>();
  for (const endpoint of [...cluster.endpoints, ...local.endpoints])
    numbered.set(endpointNumberOf(endpoint, numbered), endpoint);
  return numbered;
}

export function endpointNumberOf(
  { address, port }: { address: string; port: number },
  numbered: ReadonlyMap<number, Endpoint>,
): number {
  for (let number = hashText(address) >>> 2; ; number++) {
    const holder = numbered.get(number);
    if (!holder || (holder.address === address && holder.port === port)) return number;
  }
}

/** Whether a port's elements may depend on other ports. */
export function sharesTables({ scheduler, ports }: ServicePlan): boolean {
  const isWeighted = ({ cluster, local }: ServicePort) =>
    ![cluster, local].every(({ endpoints }) => areEquallyWeighted(endpoints));
  return hashesSources(scheduler) || ports.some(isWeighted);
}

/** Describes the pools of one Service. */
export class Pools {
  readonly #out: Description;
  readonly #node: NodeRules;
  readonly #plan: ServicePlan;
  readonly #shard: number;
  /** Ports with the same endpoints share a hashed or weighted table, which has the number of the first of them. */
  #tables?: Map<string, { readonly table: number; readonly slots: number }>;

  constructor(out: Description, node: NodeRules, plan: ServicePlan, shard: number) {
    this.#out = out;
    this.#node = node;
    this.#plan = plan;
    this.#shard = shard;
  }

  describe(port: ServicePort, number: number, pool: PoolName): PoolPick {
    const { endpoints } = port[pool];
    const { affinitySeconds, hasServiceAffinity } = this.#plan;
    const shard = shardOf(pool, this.#shard, isRange(port));
    const scheduler = endpoints.length > 1 ? rulesScheduler(this.#node, this.#plan, endpoints) : 'random';
    const protocol = PROTOCOL_NUMBERS[port.protocol];
    const inTurn = <T>(slots: readonly T[]) =>
      scheduler === 'round-robin' ? rotate(slots, this.#node.rotation) : slots;
    const isEven = scheduler !== 'source-hash' && areEquallyWeighted(endpoints);
    if (isEven && affinitySeconds === 0) {
      this.#out.slots({ map: shard.slots, prefix: [protocol, number], values: inTurn(endpoints), isOrdered: false });
      return { shard, scheduler, slots: endpoints.length, affinitySeconds, port: number };
    }

    const numbered = endpointNumbers(port);
    const numbers = new Map(endpoints.map((endpoint) => [endpoint, endpointNumberOf(endpoint, numbered)]));
    let members = isEven ? `${pool} of ${number}` : shard.name;
    for (const [{ address, port: target, weight }, each] of numbers) {
      this.#out.element(shard.endpoints, [protocol, number, each], isRange(port) ? [address] : [address, target]);
      if (!isEven) members += ` ${each} ${weight}`;
    }
    this.#tables ??= new Map();
    let shared = this.#tables.get(members);
    if (!shared) {
      const values = inTurn(slotsFor(scheduler, endpoints)).map((endpoint) => numbers.get(endpoint) ?? 0);
      this.#out.slots({ map: shard.tableSlots, prefix: [number], values, isOrdered: !isEven });
      shared = { table: number, slots: values.length };
      this.#tables.set(members, shared);
    }
    return { shard, scheduler, affinitySeconds, hasServiceAffinity, port: number, ...shared };
  }

  /** `translated` is how the port's other frontends pick from the pool, if any does. */
  describeDelegated(port: ServicePort, number: number, pool: PoolName, translated: PoolPick | undefined): PoolPick {
    const shard = shardOf(pool, this.#shard, false);
    if (!translated || translated.table !== undefined) {
      const prefix = [PROTOCOL_NUMBERS[port.protocol], number];
      this.#out.slots({ map: shard.slots, prefix, values: port[pool].endpoints.slice(0, 1), isOrdered: true });
    }
    return { shard, scheduler: 'ipvs', slots: 1, affinitySeconds: 0, port: number };
  }
}
