// Which mode's rules a node has, whether Fairlead's or kube-proxy's.
import { FAMILIES } from '../../base/address.js';
import { installedBackends } from '../../kernel/iptables/programs.js';
import { MODE_TABLES } from '../../kernel/names.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import { noneWithoutNftables } from '../../kernel/nftables/batch.js';
import { withNftables } from '../../kernel/nftables/client.js';
import { listAddresses } from '../../kernel/routes/addresses.js';
import { listLinks } from '../../kernel/routes/links.js';
import { IPVS_LINK } from '../../model/node-rules.js';
import type { ModeName } from '../../model/options.js';

/** Only reads. What merely drains after a change of mode does not count. */
export async function findModeInForce(): Promise<ModeName | undefined> {
  const chains = await withNftables((nftables) => nftables.chains()).catch(noneWithoutNftables);
  const hasServices = (table: string): boolean =>
    chains.some((chain) => chain.table === table && chain.name === 'services');
  if (hasServices(MODE_TABLES.nftables)) return 'nftables';
  if (hasServices(MODE_TABLES.ipvs)) return 'ipvs';
  // kube-proxy leaves the addresses behind when it goes from IPVS to iptables mode, which alone has this chain.
  if (await hasNatChain('KUBE-NODEPORTS')) return 'iptables';
  if (await hasBoundAddresses()) return 'ipvs';
  return (await hasNatChain('KUBE-SERVICES')) ? 'iptables' : undefined;
}

function hasBoundAddresses(): Promise<boolean> {
  return withSocket(NETLINK_ROUTE, async (socket) => {
    const link = (await listLinks(socket)).find(({ name }) => name === IPVS_LINK);
    return (await listAddresses(socket)).some(({ linkIndex }) => linkIndex === link?.index);
  });
}

async function hasNatChain(name: string): Promise<boolean> {
  for (const iptables of FAMILIES.flatMap(installedBackends)) {
    if ((await iptables.read('nat', (chain) => chain === name)).has(name)) return true;
  }
  return false;
}
