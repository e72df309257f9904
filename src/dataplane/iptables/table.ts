// What we have written to one table, remembered as digests, and whether the kernel still holds it.
import { Pacer } from '../../base/task.js';
import type { Iptables } from '../../kernel/iptables/programs.js';
import { type Hook, isHook, placeHooks, type WantedRules } from '../../kernel/iptables/reconcile.js';
import { type Chains, digestOf, type Edits, type TableName } from '../../kernel/iptables/ruleset.js';
import { isProxyChain } from '../../kernel/names.js';

export class OwnTable {
  /** Another program's rule has passed one of our jumps. That is its right, and no reason for a sync. */
  hasMisplacedHook = false;
  readonly #iptables: Iptables;
  readonly #name: TableName;
  readonly #hooks: readonly Hook[];
  /** The hooked chains and the frame: any flush shows in these. */
  readonly #watched: readonly string[];
  readonly #chains = new Map<string, { readonly digest: string; readonly ruleCount: number }>();
  #ruleCount = 0;
  #verifiedFingerprint: string | undefined;
  /** The count when the whole table was last known to be right. */
  #foreignCommits: number | undefined;

  constructor(iptables: Iptables, name: TableName, frame: WantedRules, foreignCommits: number | undefined) {
    this.#foreignCommits = foreignCommits;
    this.#iptables = iptables;
    this.#name = name;
    this.#hooks = frame.hooks;
    this.#watched = [...new Set(frame.hooks.map(({ chain }) => chain)), ...frame.chains.keys()];
  }

  get ruleCount(): number {
    return this.#ruleCount + this.#hooks.length;
  }

  has(chain: string): boolean {
    return this.#chains.has(chain);
  }

  /** Takes out of `edits` the chains that the kernel already holds. */
  trim(edits: Edits): void {
    for (const [name, rules] of edits.written) {
      const known = this.#chains.get(name);
      if (known?.ruleCount === rules.length && known.digest === digestOf(rules)) edits.written.delete(name);
    }
  }

  async remember(written: Chains, deleted: Iterable<string> = []): Promise<void> {
    const pacer = new Pacer();
    for (const name of [...deleted, ...written.keys()]) {
      this.#ruleCount -= this.#chains.get(name)?.ruleCount ?? 0;
      this.#chains.delete(name);
    }
    for (const [name, rules] of written) {
      this.#chains.set(name, { digest: digestOf(rules), ruleCount: rules.length });
      this.#ruleCount += rules.length;
      if (pacer.due()) await pacer.pause();
    }
  }

  async findDrift(depth: 'quick' | 'full'): Promise<string | undefined> {
    const foreignCommits = await this.#iptables.countForeignCommits();
    if (foreignCommits !== undefined && foreignCommits === this.#foreignCommits) return undefined;
    const fingerprint = await this.#iptables.inspector.fingerprint(
      this.#name,
      this.#watched,
      this.#ruleCount + 2 * this.#chains.size,
    );
    if (fingerprint === undefined) return this.#describe('is gone');
    if (depth === 'quick' && fingerprint === this.#verifiedFingerprint) return undefined;
    const names = depth === 'full' ? this.#chains.keys() : this.#watched.filter((name) => this.#chains.has(name));
    const isWatched = (name: string): boolean => (depth === 'full' ? this.has(name) : this.#watched.includes(name));
    const present = await this.#iptables.read(this.#name, isWatched);
    const fault = await this.#compare(present, names);
    if (fault !== undefined) return this.#describe(fault);
    this.hasMisplacedHook = !placeHooks(present, this.#hooks, isProxyChain).isEmpty;
    this.#verifiedFingerprint = fingerprint;
    if (depth === 'full') this.#foreignCommits = foreignCommits;
    return undefined;
  }

  /** Resolves to the number of rules written. */
  async tidyHooks(): Promise<number> {
    if (!this.hasMisplacedHook) return 0;
    const edits = placeHooks(await this.#iptables.read(this.#name, () => false), this.#hooks, isProxyChain);
    await this.#iptables.commit(this.#name, edits);
    this.hasMisplacedHook = false;
    return edits.ruleCount;
  }

  async #compare(present: Chains, names: Iterable<string>): Promise<string | undefined> {
    const lost = this.#hooks.find((hook) => !present.get(hook.chain)?.some((rule) => isHook(hook, rule)));
    if (lost) return `has lost our jump from ${lost.chain}`;
    const pacer = new Pacer();
    for (const name of names) {
      const rules = present.get(name);
      if (!rules) return `has lost chain ${name}`;
      if (this.#chains.get(name)?.digest !== digestOf(rules)) return `has other rules in chain ${name}`;
      if (pacer.due()) await pacer.pause();
    }
    return undefined;
  }

  #describe(fault: string): string {
    return `the ${this.#name} table of ${this.#iptables.name} ${fault}`;
  }
}
