// Reads and writes the lists in which rules remember each endpoint's clients: our ipsets, and `recent` lists, which are
// kube-proxy's and our own where there is no ipset.
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { canonicalAddress, joinHostPort } from '../../base/address.js';
import { addToIpset, listIpsetMembers, listIpsets } from '../../kernel/ipset/sets.js';
import { netfilterSocket } from '../../kernel/netlink/socket.js';
import { readProcFile } from '../../kernel/proc.js';
import type { Endpoint, KnownClient, ServicePlan, ServicePort } from '../../model/plan.js';
import { hashedName, nameInPort, setPrefix } from './names.js';

const RECENT_LISTS = '/proc/net/xt_recent';
/** The new rules are in force by the time that a timeout is shortened, and may just have seen the client. */
const RENEWAL_SECONDS = 3;
const BASE32 = 'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567';

/** Both pools and all frontends share it, and with affinity across the Service all ports. */
export function clientList(service: ServicePlan, port: ServicePort, endpoint: KnownClient['endpoint']): string {
  const { key, family, hasServiceAffinity } = service;
  if (hasServiceAffinity) return hashedName(setPrefix(family), JSON.stringify([key, endpoint.address]));
  return nameInPort(setPrefix(family), key, port, `${endpoint.address} ${endpoint.port}`);
}

/** Without `readsOwn`, only kube-proxy's. */
export async function readClients(plans: readonly ServicePlan[], readsOwn: boolean): Promise<KnownClient[]> {
  const sets = new Set(readsOwn ? await listIpsets(netfilterSocket()) : []);
  // Every start of every mode asks, and naming each endpoint's lists would take a tenth of it.
  if (sets.size === 0 && !(existsSync(RECENT_LISTS) && readdirSync(RECENT_LISTS).length > 0)) return [];
  const clients: KnownClient[] = [];
  for (const service of plans) {
    for (const port of service.ports) {
      const known = { service: service.key, portName: port.name };
      // A `recent` list keeps lapsed clients, and gives times in ticks of a clock that a container cannot read.
      const newest = new Map<string, { readonly endpoint: Endpoint; readonly seen: number }>();
      for (const endpoint of endpointsOf(port)) {
        const own = clientList(service, port, endpoint);
        for (const { address = '', secondsLeft = 0 } of sets.delete(own)
          ? await listIpsetMembers(netfilterSocket(), own)
          : []) {
          clients.push({ ...known, address, endpoint, secondsLeft });
        }
        const lists = [kubeProxyList(service, port, endpoint), ...(readsOwn ? [own] : [])];
        for (const { address, seen } of lists.flatMap(readRecentList)) {
          if (seen > (newest.get(address)?.seen ?? -1)) newest.set(address, { endpoint, seen });
        }
      }
      for (const [address, { endpoint }] of newest) {
        clients.push({ ...known, address, endpoint, secondsLeft: service.affinitySeconds });
      }
    }
  }
  return clients;
}

/** An ipset must exist before the rules that use it, and a `recent` list exists only with them. */
export async function writeClients(
  clients: readonly KnownClient[],
  services: ReadonlyMap<string, ServicePlan>,
  sets: ReadonlySet<string> | undefined,
): Promise<void> {
  for (const { service: key, portName, address, endpoint, secondsLeft } of clients) {
    const service = services.get(key);
    const port = service?.ports.find(({ name }) => name === portName);
    if (!service || !port) continue;
    const name = clientList(service, port, endpoint);
    if (sets?.has(name))
      await addToIpset(netfilterSocket(), name, address, Math.min(secondsLeft, service.affinitySeconds));
    if (!sets && existsSync(`${RECENT_LISTS}/${name}`))
      writeFileSync(`${RECENT_LISTS}/${name}`, `+${address}`, { flag: 'r+' });
  }
}

/** A member keeps the timeout with which it was added, so a shorter one has to be written to each. */
export async function shortenAffinity(before: ServicePlan, after: ServicePlan): Promise<void> {
  const cut = before.affinitySeconds - after.affinitySeconds;
  if (cut <= 0 || after.affinitySeconds === 0) return;
  const names = after.ports.flatMap((port) => endpointsOf(port).map((endpoint) => clientList(after, port, endpoint)));
  for (const name of new Set(names)) {
    for (const { address = '', secondsLeft = 0 } of await listIpsetMembers(netfilterSocket(), name)) {
      const isRenewed = secondsLeft <= after.affinitySeconds && secondsLeft > after.affinitySeconds - RENEWAL_SECONDS;
      if (!isRenewed) await addToIpset(netfilterSocket(), name, address, secondsLeft - cut);
    }
  }
}

/** Those that some frontend sends to. */
function endpointsOf(port: ServicePort): Endpoint[] {
  const routes = [...new Set(port.frontends.map(({ policy }) => policy))].flatMap(({ rules }) => rules);
  const pools = new Set(routes.flatMap(({ route }) => (route.action === 'forward' ? route.pool : [])));
  return [...new Set([...pools].flatMap((pool) => port[pool].endpoints))];
}

function kubeProxyList({ key }: ServicePlan, { name, protocol }: ServicePort, { address, port }: Endpoint): string {
  const identity = `${key}${name && `:${name}`}${protocol.toLowerCase()}${joinHostPort(address, port)}`;
  const bits = BigInt(`0x${createHash('sha256').update(identity).digest('hex').slice(0, 20)}`);
  const digits = [...bits.toString(32).padStart(16, '0')];
  return `KUBE-SEP-${digits.map((digit) => BASE32[Number.parseInt(digit, 32)]).join('')}`;
}

function readRecentList(name: string): { address: string; seen: number }[] {
  const lines = (readProcFile(`${RECENT_LISTS}/${name}`) ?? '').matchAll(/^src=(\S+) .* last_seen: (\d+)/gm);
  return [...lines].map(([, text = '', seen]) => ({ address: canonicalAddress(text) ?? text, seen: Number(seen) }));
}
