// Rules in the words of the tool that manages them.
import { describeError } from '../../base/errors.js';
import { cached } from '../../base/maps.js';
import { formatTable, type TableFamily } from '../../kernel/nftables/protocol.js';
import type { IptablesVariant } from './iptables.js';
import { listWith } from './programs.js';

export type RuleBackend = 'nftables' | IptablesVariant;

/** A rule, or without a `position` the policy of a base chain. */
export interface RuleRef {
  readonly backend: RuleBackend;
  readonly family: TableFamily;
  readonly table: string;
  readonly chain: string;
  /** From 1. */
  readonly position?: number;
  readonly handle?: number;
  /** For nftables it is filled in only when the rule is shown. */
  readonly text?: string;
}

export function programOf({ backend, family }: Pick<RuleRef, 'family'> & { backend: IptablesVariant }): string {
  return family === 'IPv6' ? backend.replace('iptables', 'ip6tables') : backend;
}

/** Such as `ip`, `ip6` or `inet`. */
export const nftFamilyOf = ({ family }: RuleRef): string => formatTable(family, '').trim();

/** Such as `iptables-legacy, table filter, chain FORWARD, rule 3`. */
export function placeOf(rule: RuleRef): string {
  const { backend, family, table, chain, position, handle } = rule;
  const where =
    backend === 'nftables'
      ? `nftables, table ${formatTable(family, table)}`
      : `${programOf({ backend, family })}, table ${table}`;
  const numbered = backend === 'nftables' ? `handle ${handle}` : `rule ${position}`;
  return `${where}, chain ${chain}, ${position === undefined && handle === undefined ? 'policy' : numbered}`;
}

/** Lists each nftables chain at most once, and only those that are shown. */
export class RuleTexts {
  readonly #chains = new Map<string, Promise<string | undefined>>();

  async textOf(rule: RuleRef): Promise<string> {
    if (rule.text !== undefined) return rule.text;
    if (rule.handle === undefined) return 'policy drop';
    const args = ['--handle', '--terse', '--stateless', 'list', 'chain', nftFamilyOf(rule), rule.table, rule.chain];
    // nft parses its arguments as a script, and the kernel allows any name.
    if (![rule.table, rule.chain].every(isPlainNftName)) return '(nft cannot name this chain)';
    const listing = await cached(this.#chains, args.join('\0'), () =>
      listWith('nft', args).catch((error) => `\0${describeError(error)}`),
    );
    if (listing === undefined) return '(install nft to see the rule)';
    if (listing.startsWith('\0')) return `(${listing.slice(1).trim()})`;
    const suffix = ` # handle ${rule.handle}`;
    const line = listing.split('\n').find((each) => each.startsWith('\t\t') && each.endsWith(suffix));
    return line?.slice(0, -suffix.length).trim() ?? '(the rule has changed since)';
  }

  async describe(rule: RuleRef): Promise<string> {
    return `${placeOf(rule)}: ${await this.textOf(rule)}`;
  }
}

export const isPlainNftName = (name: string): boolean => /^[\w.][\w./-]*$/.test(name);
