// Session affinity across a change of proxy or mode: IPVS keeps it in templates, one for each client and frontend.
import { type Family, formatPeer } from '../../base/address.js';
import { cached } from '../../base/maps.js';
import { type IpvsClient, isIpvsLoaded } from '../../kernel/ipvs/client.js';
import { serverName } from '../../kernel/ipvs/objects.js';
import { addTemplates, listTemplates, type Template } from '../../kernel/ipvs/templates.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import type { ModeName } from '../../model/options.js';
import { ANY_LOCAL, type KnownClient, type ServicePlan } from '../../model/plan.js';
import { isRange } from '../../model/port-ranges.js';
import { readTableClients } from '../nft-rules/clients.js';
import { listBoundAddresses } from './kube-proxy.js';
import { ownTable } from './record.js';
import { serverAddressOf, type WantedServer } from './wanted.js';

export async function readIpvsClients(
  family: Family,
  plans: readonly ServicePlan[],
  active: ModeName,
): Promise<KnownClient[]> {
  if (!isIpvsLoaded()) return [];
  // Templates outlive a restart. kube-proxy's are needed for the connections that our rules pick for.
  const isRestart =
    active === 'ipvs' && (await withSocket(NETLINK_ROUTE, (socket) => listBoundAddresses(socket, family))).length === 0;
  if (isRestart) return [];
  const owners = new Map<string, Pick<KnownClient, 'service' | 'portName'>>();
  for (const { key, ports } of plans) {
    for (const port of ports) {
      for (const one of isRange(port) ? [] : port.frontends)
        owners.set(serverName(serverAddressOf(port, one)), { service: key, portName: port.name });
    }
  }
  const ofIpvs = (await listTemplates(family)).flatMap(({ server, client, destination, seconds }) => {
    // The other modes may have one frontend for a NodePort, where IPVS had a server at each of the node's addresses.
    const owner = owners.get(serverName(server)) ?? owners.get(serverName({ ...server, address: ANY_LOCAL[family] }));
    return owner ? { ...owner, address: client, endpoint: destination, secondsLeft: seconds } : [];
  });
  return [...ofIpvs, ...(await readTableClients(ownTable(family), plans))];
}

export function templatesFor(servers: readonly WantedServer[], clients: readonly KnownClient[]): Template[] {
  const byEndpoint = new Map<string, string[]>();
  for (const { service, portName, endpoint, address } of clients) {
    cached(byEndpoint, `${service}/${portName} ${formatPeer(endpoint)}`, () => []).push(address);
  }
  return servers.flatMap(({ address: server, serviceKey, port, settings, destinations }) =>
    (settings.persistenceSeconds > 0 ? destinations : []).flatMap((destination) => {
      const known = byEndpoint.get(`${serviceKey}/${port.name} ${formatPeer(destination)}`) ?? [];
      return known.map((client) => ({ server, client, destination, seconds: settings.persistenceSeconds }));
    }),
  );
}

/** A namespace has room for one backup daemon, so the families take turns. */
let lastTurn: Promise<unknown> = Promise.resolve();

export function addTemplatesInTurn(ipvs: IpvsClient, templates: readonly Template[]): Promise<void> {
  const turn = lastTurn.then(() => addTemplates(ipvs, templates));
  lastTurn = Promise.allSettled([turn]);
  return turn;
}
