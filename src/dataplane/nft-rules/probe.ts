// Asks the kernel for each thing that the layout needs, in transactions that it checks and then takes back.
import { release } from 'node:os';
import type { Family } from '../../base/address.js';
import { FLOW_LABEL } from '../../kernel/names.js';
import { BatchError, isKernelWithoutNftables } from '../../kernel/nftables/batch.js';
import { type Nftables, withNftables } from '../../kernel/nftables/client.js';
import { PRIORITY, type Rule } from '../../kernel/nftables/objects.js';
import * as selectors from '../../kernel/nftables/selectors.js';
import * as statements from '../../kernel/nftables/statements.js';
import { Transaction } from '../../kernel/nftables/transaction.js';
import type { Capabilities } from '../../model/capabilities.js';
import { UnsupportedError } from '../dataplane.js';
import { PORT_RANGES, RANKS } from './frontend.js';
import { CLIENT_MAP } from './pick.js';

const { markVariable, priorityVariable } = selectors;
const { assign } = statements;
const CLIENT = [priorityVariable, selectors.sourceAddress];

/** Each is tried in a NAT chain, in this order. */
const NEEDS: Readonly<Record<string, Rule>> = {
  'NAT chains (the modules nf_nat and nft_chain_nat)': [],
  'address translation (the module nft_nat)': [statements.keepDestination],
  'masquerading (the module nft_masq)': [statements.masquerade],
  'conntrack labels (the module nft_ct, and CONFIG_NF_CONNTRACK_LABELS)': [statements.setLabel(FLOW_LABEL)],
  'random numbers (the module nft_numgen)': [assign(markVariable, selectors.randomSlot(2))],
  'route lookups (the modules nft_fib_ipv4 and nft_fib_ipv6)': [
    statements.equals(selectors.sourceAddressType, selectors.RTN_LOCAL),
  ],
  'refusals (the modules nft_reject_ipv4 and nft_reject_ipv6)': [statements.reject],
  'maps from which a rule can delete (Linux 5.4, or a backport)': [
    assign(priorityVariable, selectors.constant(0)),
    assign(markVariable, selectors.mapped(CLIENT, CLIENT_MAP)),
    statements.forget(CLIENT, CLIENT_MAP, markVariable),
  ],
};
const HASHING: Rule = [assign(markVariable, selectors.hashOf([selectors.sourceAddress], 2, 1))];
const RANGES: Rule = RANKS.range.prepare;

/** How the kernel answers when it lacks something, rather than being unable to look. */
const LACKING = new Set(['ENOENT', 'EOPNOTSUPP', 'EINVAL', 'EAFNOSUPPORT']);

/** Resolves to the kernel's objection, if it has one. */
async function tryOut(nftables: Nftables, family: Family, rules: readonly Rule[]): Promise<BatchError | undefined> {
  const transaction = new Transaction({ family, name: 'fairlead-probe' });
  transaction.addTable();
  transaction.addSet(CLIENT_MAP);
  if (rules.includes(RANGES)) transaction.addSet(PORT_RANGES);
  for (const [index, rule] of rules.entries()) {
    const hook = rule.includes(statements.masquerade) ? 'postrouting' : 'prerouting';
    transaction.addChain(`probe-${index}`, { type: 'nat', hook, priority: PRIORITY.filter });
    transaction.addRule(`probe-${index}`, rule);
  }
  try {
    await nftables.rehearse(transaction);
    return undefined;
  } catch (error) {
    if (error instanceof BatchError && LACKING.has(error.code)) return error;
    throw error;
  }
}

/** Resolves to what rules cannot do on this kernel. Throws `UnsupportedError` if they cannot run at all. */
export async function probeRules(
  family: Family,
): Promise<Pick<Capabilities, 'unavailableSchedulers' | 'lacksPortRanges'>> {
  const lacks = (what: string, cause: unknown): UnsupportedError =>
    new UnsupportedError(`Linux ${release()} lacks what this mode needs for ${family}: ${what}`, { cause });
  try {
    return await withNftables(async (nftables) => {
      await nftables.generation();
      // The kernel takes some milliseconds to undo a transaction, so all is first tried in one.
      if (!(await tryOut(nftables, family, [...Object.values(NEEDS), HASHING, RANGES])))
        return { unavailableSchedulers: [] };
      for (const [what, rule] of Object.entries(NEEDS)) {
        const objection = await tryOut(nftables, family, [rule]);
        if (objection) throw lacks(`nftables' ${what}`, objection);
      }
      return {
        unavailableSchedulers: (await tryOut(nftables, family, [HASHING])) ? ['source-hash' as const] : [],
        lacksPortRanges: (await tryOut(nftables, family, [RANGES])) !== undefined,
      };
    });
  } catch (error) {
    throw isKernelWithoutNftables(error) ? lacks('nftables (the module nf_tables)', error) : error;
  }
}
