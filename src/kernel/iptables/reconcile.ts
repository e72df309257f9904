// From what a table holds to what it should hold, leaving alone what is right and what is not ours.
import { Pacer } from '../../base/task.js';
import { MASQUERADE_CHAIN } from '../names.js';
import type { Iptables } from './programs.js';
import { BUILT_IN_CHAINS, type Chains, digestOf, Edits, handleOf, type TableName, targetOf } from './ruleset.js';

/** A jump of ours in a built-in chain, which we share with every other program on the node. */
export interface Hook {
  readonly chain: string;
  readonly rule: string;
  /** It follows every rule that might stop a packet. Otherwise it starts out first. */
  readonly isLast?: boolean;
  /** It starts out where a jump to one of these stands, if one does. */
  readonly replaces?: readonly string[];
  /** It moves up only when a rule with one of these targets has passed it: some programs insist on being first. */
  readonly aheadOf?: readonly string[];
}

export interface WantedRules {
  readonly chains: Chains;
  readonly hooks: readonly Hook[];
}

type ChainTest = (chain: string) => boolean;

const NEVER_STOPS = [undefined, 'ACCEPT', 'MARK', 'CONNMARK', 'LOG', 'NFLOG', 'TCPMSS'];

export async function reconcile(present: Chains, wanted: WantedRules, isOurs: ChainTest): Promise<Edits> {
  const edits = placeHooks(present, wanted.hooks, isOurs);
  const pacer = new Pacer();
  for (const [name, rules] of wanted.chains) {
    const found = present.get(name);
    if (found?.length !== rules.length || digestOf(found) !== digestOf(rules)) edits.written.set(name, rules);
    if (pacer.due()) await pacer.pause();
  }
  const stillUsed = new Set<string | undefined>();
  for (const [name, rules] of present) {
    if (isOurs(name)) continue;
    for (const target of rules.map(targetOf)) {
      if (!BUILT_IN_CHAINS.includes(name) || target === MASQUERADE_CHAIN) stillUsed.add(target);
    }
    if (pacer.due()) await pacer.pause();
  }
  for (const [name, rules] of present) {
    if (!isOurs(name) || wanted.chains.has(name)) continue;
    // The kernel keeps a chain that another program jumps to. Asking for masquerading goes on working in every mode.
    if (!stillUsed.has(name)) edits.deleted.add(name);
    else if (name !== MASQUERADE_CHAIN && rules.length > 0) edits.written.set(name, []);
  }
  return edits;
}

/** Resolves to whether there were any. */
export async function removeChains(iptables: Iptables, table: TableName, isOurs: ChainTest): Promise<boolean> {
  const present = await iptables.read(table, isOurs);
  const edits = await reconcile(present, { chains: new Map(), hooks: [] }, isOurs);
  if (edits.isEmpty) return false;
  await iptables.commit(table, edits);
  await iptables.inspector.prune(table);
  return true;
}

/** The edits that leave `hooks`, each once and in its place, as the built-in chains' only jumps to chains of ours. */
export function placeHooks(present: Chains, hooks: readonly Hook[], isOurs: ChainTest): Edits {
  const edits = new Edits();
  for (const chain of BUILT_IN_CHAINS) {
    const found = present.get(chain) ?? [];
    const wanted = hooks.filter((hook) => hook.chain === chain);
    const settled = wanted.filter((hook) => isInPlace(hook, found));
    const rules: string[] = [];
    for (const rule of found) {
      // No proxy jumps from a built-in chain to the masquerading chain, so such a rule is another program's.
      const isOurJump = isOurs(targetOf(rule) ?? '') && targetOf(rule) !== MASQUERADE_CHAIN;
      if (isOurJump && !settled.some((hook) => isHook(hook, rule))) edits.removed.push({ chain, rule });
      else rules.push(rule);
    }
    for (const { rule, isLast, replaces } of wanted.filter((hook) => !settled.includes(hook))) {
      const replaced = rules.findIndex((other) => replaces?.includes(targetOf(other) ?? ''));
      const index = isLast ? rules.length : Math.max(replaced, 0);
      edits.inserted.push({ chain, rule, position: isLast ? undefined : index + 1 });
      rules.splice(index, 0, rule);
    }
  }
  return edits;
}

export function isHook(hook: Hook, rule: string): boolean {
  return rule === hook.rule || (handleOf(rule) !== undefined && targetOf(rule) === targetOf(hook.rule));
}

function isInPlace(hook: Hook, rules: readonly string[]): boolean {
  const isIt = (rule: string): boolean => isHook(hook, rule);
  const index = rules.findIndex(isIt);
  if (index < 0 || index !== rules.findLastIndex(isIt)) return false;
  if (hook.isLast) return rules.slice(index + 1).every((later) => NEVER_STOPS.includes(targetOf(later)));
  return !rules.slice(0, index).some((earlier) => hook.aheadOf?.includes(targetOf(earlier) ?? ''));
}
