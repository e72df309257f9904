// Removes chains from the iptables backends, and then what their rules referred to.
import type { Family } from '../../base/address.js';
import { errorCode, FairleadError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { retrying } from '../../base/task.js';
import { destroyIpset } from '../../kernel/ipset/sets.js';
import { type BackendName, installedBackends } from '../../kernel/iptables/programs.js';
import { removeChains } from '../../kernel/iptables/reconcile.js';
import type { TableName } from '../../kernel/iptables/ruleset.js';
import { isProxyChain } from '../../kernel/names.js';
import { netfilterSocket } from '../../kernel/netlink/socket.js';
import { closeLocalnet } from './frame.js';
import { Sets } from './sets.js';

/** The later ones carry out what the nat table decides. In mangle is kube-proxy's canary. */
const TABLES: readonly TableName[] = ['nat', 'filter', 'security', 'mangle'];

/** Ours and kube-proxy's, of whichever mode. Our guard for loopback may just go, since `inForce` has one too. */
export async function removeBeside(inForce: BackendName, family: Family): Promise<boolean> {
  let hasRemoved = false;
  for (const iptables of installedBackends(family)) {
    for (const table of iptables.backend === inForce ? (['mangle'] as const) : TABLES) {
      if (await removeChains(iptables, table, isProxyChain)) hasRemoved = true;
    }
  }
  return hasRemoved;
}

/** Removes the chains that pass the test from both backends, and all our sets. */
export async function removeAll(family: Family, log: Logger, goes: (chain: string) => boolean): Promise<boolean> {
  let hasRemoved = false;
  for (const iptables of installedBackends(family)) {
    await closeLocalnet(iptables, log);
    for (const table of TABLES) if (await removeChains(iptables, table, goes)) hasRemoved = true;
  }
  const sets = await new Sets(family).list();
  for (const name of sets) await destroyOnceReleased(name, log);
  return hasRemoved || sets.size > 0;
}

/** nf_tables lets go of what a rule refers to some time after the commit that removed the rule. */
async function destroyOnceReleased(name: string, log: Logger): Promise<void> {
  const destroy = async (): Promise<void> => {
    if (!(await destroyIpset(netfilterSocket(), name))) throw new FairleadError('IN_USE', `ipset ${name} is in use`);
  };
  await retrying(destroy, { attempts: 6 }).catch((error) => {
    if (errorCode(error) !== 'IN_USE') throw error;
    log.warn('A rule still refers to an ipset', { name });
  });
}
