import type { Family } from '../../base/address.js';
import { MODE_TABLES } from '../../kernel/names.js';
import { removeTable, withNftables } from '../../kernel/nftables/client.js';
import type { Table } from '../../kernel/nftables/objects.js';
import { isOwnComment } from '../../kernel/nftables/objects.js';
import { Transaction } from '../../kernel/nftables/transaction.js';
import { OWN_SET } from '../../kernel/nftables/userdata.js';
import { FULL_CAPABILITIES } from '../../model/capabilities.js';
import type { DataplaneMode } from '../dataplane.js';
import { readTableClients } from '../nft-rules/clients.js';
import { isOwnCounter } from '../nft-rules/counters.js';
import { NftablesDataplane } from '../nft-rules/dataplane.js';
import { AHEAD_OF_HOST_PORTS, CLUSTER_IPS } from '../nft-rules/frame.js';
import { probeRules } from '../nft-rules/probe.js';

const tableOf = (family: Family): Table => ({ family, name: MODE_TABLES.nftables });

/** kube-proxy has rewritten the chains whose names it shares with us. The others, and our sets and counters, go. */
function handBack(family: Family): Promise<boolean> {
  const table = tableOf(family);
  return withNftables(async (nftables) => {
    if ((await nftables.tables(table)).length === 0) return false;
    const transaction = new Transaction(table);
    const rules = await nftables.rules(table);
    const chains = new Set(rules.flatMap(({ chain, comment }) => (isOwnComment(comment) ? chain : [])));
    for (const chain of chains) transaction.deleteChain(chain);
    for (const { name, comment } of await nftables.sets(table)) {
      if (comment === OWN_SET && name !== CLUSTER_IPS.name) transaction.deleteSet(name);
    }
    for (const { name } of await nftables.counters(table)) {
      if (isOwnCounter(name)) transaction.deleteCounter(name);
    }
    await nftables.commit(transaction, { inBackground: true });
    return transaction.size > 0;
  });
}

export const mode: DataplaneMode = {
  // This mode needs no sysctl, and the kernel loads its modules by itself.
  prepareHost: () => Promise.resolve(),
  capabilities: async () => ({ ...FULL_CAPABILITIES.nftables, ...(await probeRules('IPv4')) }),
  async open(family, options, onDrift) {
    if (family === 'IPv6') await probeRules(family);
    return new NftablesDataplane(family, options, onDrift, {
      table: MODE_TABLES.nftables,
      chains: AHEAD_OF_HOST_PORTS,
    });
  },
  cleanUp: (family) => removeTable(tableOf(family)),
  readClients: async (family, plans, active) => (active === 'nftables' ? [] : readTableClients(tableOf(family), plans)),
  handBack,
};
