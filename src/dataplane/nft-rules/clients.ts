// The clients that affinity remembers. Packets write them; this carries them over a takeover or a change of timeout.

import { noneWithoutNftables } from '../../kernel/nftables/batch.js';
import { withNftables } from '../../kernel/nftables/client.js';
import type { Element, Lifetime } from '../../kernel/nftables/elements.js';
import type { Table } from '../../kernel/nftables/objects.js';
import type { TableKeeper } from '../../kernel/nftables/table/keeper.js';
import { readElements, readSetSpecs } from '../../kernel/nftables/table/read.js';
import type { HeldElements } from '../../kernel/nftables/table/snapshot.js';
import { Transaction } from '../../kernel/nftables/transaction.js';
import type { Endpoint, KnownClient, ServicePlan, ServicePort } from '../../model/plan.js';
import { portLabel } from './counters.js';
import { findPort, heldPorts, type Numbered, tellsOfPorts } from './numbering.js';
import { CLIENT_MAP } from './pick.js';
import { endpointNumberOf, endpointNumbers } from './pools.js';

/** Small enough that no other write waits long. */
const RETIMED_AT_ONCE = 400;
const CLOCK_SLACK_MS = 100;

/** kube-proxy and layout 1 have a set for each endpoint. Its name is one of these, after kube-proxy's digest. */
function setNamesOf(plan: ServicePlan, port: ServicePort, endpoint: Endpoint): string[] {
  const address = endpoint.address.replaceAll(':', '.');
  return [
    `${plan.key}/${port.protocol.toLowerCase()}/${port.name}__${address}/${endpoint.port}`,
    `clients/${portLabel(plan, port)}/${address}_${endpoint.port}`,
  ];
}

/** The clients of these Services in a table of ours or of kube-proxy's. `own` are those of this layout. */
export function readTableClients(
  table: Table,
  plans: readonly ServicePlan[],
  only?: 'foreign' | 'own',
): Promise<KnownClient[]> {
  return withNftables(async (nftables) => {
    const sets = await readSetSpecs(nftables, table);
    if (sets.length === 0) return [];
    const byName = new Map(sets.map((set) => [set.name.replace(/^affinity-\w{8}-/, ''), set]));
    const own =
      only === 'foreign' ? undefined : sets.find(({ name, key }) => name === CLIENT_MAP.name && key.length === 2);
    const portMaps = new Map<string, HeldElements>();
    for (const set of own ? sets : []) {
      if (tellsOfPorts(set.name)) portMaps.set(set.name, await readElements(nftables, table, set));
    }
    const held = heldPorts(portMaps);
    const clients: KnownClient[] = [];
    /** Each says whether its port has the client's endpoint. */
    const adders = new Map<unknown, ((element: Element) => boolean)[]>();
    for (const plan of plans) {
      for (const port of plan.ports) {
        const endpoints = endpointNumbers(port);
        const add = (endpoint: Endpoint | undefined, { key, life }: Element): boolean => {
          const known = { service: plan.key, portName: port.name, address: String(key.at(-1)) };
          if (endpoint && life) clients.push({ ...known, endpoint, secondsLeft: life.leftMs / 1000 });
          return endpoint !== undefined;
        };
        const { number, scope = number } = findPort(held, port) ?? {};
        const adder = (element: Element): boolean => add(endpoints.get(Number(element.value?.[0])), element);
        if (!adders.get(scope)?.push(adder)) adders.set(scope, [adder]);
        for (const endpoint of only === 'own' ? [] : endpoints.values()) {
          for (const set of setNamesOf(plan, port, endpoint).flatMap((name) => byName.get(name) ?? [])) {
            await nftables.forEachElement(table, set, (element) => add(endpoint, element));
          }
        }
      }
    }
    if (own)
      await nftables.forEachElement(table, own, (element) => adders.get(element.key[0])?.some((add) => add(element)));
    return clients;
  }).catch(noneWithoutNftables);
}

/** Where a client is known twice, the later connection counts. `present` are those that the table has already. */
export function addClients(
  transaction: Transaction,
  services: ReadonlyMap<string, Numbered>,
  clients: readonly KnownClient[],
  present: readonly KnownClient[],
): void {
  const nameOf = ({ service, portName, address }: KnownClient): string =>
    `${service} ${address} ${services.get(service)?.scope ?? portName}`;
  const written = new Set(present.map(nameOf));
  const numbered = new Map<ServicePort, Map<number, Endpoint>>();
  for (const client of clients.toSorted((one, other) => other.secondsLeft - one.secondsLeft)) {
    const service = services.get(client.service);
    const index = service?.plan.ports.findIndex(({ name }) => name === client.portName) ?? -1;
    const port = service?.plan.ports[index];
    if (!service || !port || written.has(nameOf(client)) || written.size >= CLIENT_MAP.size) continue;
    const endpoints = numbered.get(port) ?? endpointNumbers(port);
    numbered.set(port, endpoints);
    const endpoint = endpointNumberOf(client.endpoint, endpoints);
    const totalMs = service.plan.affinitySeconds * 1000;
    const leftMs = Math.min(totalMs, Math.floor(client.secondsLeft * 1000));
    if (!endpoints.has(endpoint) || leftMs < CLOCK_SLACK_MS) continue;
    written.add(nameOf(client));
    transaction.addElement(CLIENT_MAP, [service.scope ?? service.numbers[index] ?? 0, client.address], [endpoint], {
      totalMs,
      leftMs,
    });
  }
}

/**
 * Gives clients that were remembered under another timeout the one now in force, counted from their last connection.
 * It fails if one of them expires meanwhile. `changedAt` is by `performance.now()`.
 */
export async function retimeClients(
  keeper: TableKeeper,
  services: Iterable<Numbered>,
  changedAt: number,
): Promise<void> {
  const timeouts = new Map<unknown, number>();
  for (const { plan, numbers, scope } of services) {
    if (plan.affinitySeconds > 0)
      for (const number of numbers) timeouts.set(scope ?? number, plan.affinitySeconds * 1000);
  }
  if (timeouts.size === 0) return;
  const outdated = new Map<string, Element & { life: Lifetime }>();
  // On a socket of its own, for which no commit waits.
  await withNftables((nftables) =>
    nftables.forEachElement(keeper.table, CLIENT_MAP, ({ key, value, life }) => {
      const totalMs = timeouts.get(key[0]);
      if (!life || !totalMs || totalMs === life.totalMs || life.leftMs < CLOCK_SLACK_MS) return;
      const leftMs = timeLeft(life, totalMs, performance.now() - changedAt + CLOCK_SLACK_MS);
      outdated.set(key.join(), { key, value, life: { totalMs, leftMs } });
    }),
  );
  const elements = [...outdated.values()];
  while (elements.length > 0) {
    const transaction = new Transaction(keeper.table);
    for (const { key, value, life } of elements.splice(-RETIMED_AT_ONCE)) {
      transaction.deleteElement(CLIENT_MAP, key);
      if (life.leftMs >= CLOCK_SLACK_MS) transaction.addElement(CLIENT_MAP, key, value, life);
    }
    await keeper.commit(transaction, { inBackground: true });
  }
}

function timeLeft({ totalMs, leftMs }: Lifetime, timeoutMs: number, sinceChangeMs: number): number {
  const wasRenewedSince = leftMs > totalMs || (leftMs <= timeoutMs && timeoutMs - leftMs <= sinceChangeMs);
  return wasRenewedSince ? Math.min(leftMs, timeoutMs) : timeoutMs - (totalMs - leftMs);
}
