import type { NftablesReader, NftBaseChain, NftSet } from '../kernel/nftables.js';
import { RuleRun } from './nft-rule.js';
import { ACCEPT, followChains, type HookedChain, type RuleRef } from './packet.js';

export function hookNftChain(reader: NftablesReader, base: NftBaseChain): HookedChain {
  const { family, table, hook, priority, links, isNat } = base;
  const policy: RuleRef = { backend: 'nftables', family, table, chain: base.name };
  const set = (name: string): Promise<NftSet> => reader.set(base, name);
  const run: HookedChain['run'] = async (walk) => {
    const verdict = await followChains(base.name, async (chain, from) => {
      const rules = await reader.rules(base, chain);
      for (const [offset, { handle, expressions }] of rules.slice(from).entries()) {
        const position = from + offset + 1;
        const control = await new RuleRun(walk, { ...policy, chain, position, handle }, set).run(expressions);
        if (control) return { control, next: position };
      }
      return undefined;
    });
    return verdict ?? (base.dropsByDefault ? { kind: 'drop', rule: policy } : ACCEPT);
  };
  return { hook, priority, links, policy, isNat, run };
}
