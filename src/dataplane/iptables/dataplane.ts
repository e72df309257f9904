// iptables mode for one family.
import { describeError, errorCode, FairleadError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { mayFilterByLabels } from '../../kernel/iptables/detect.js';
import type { Iptables } from '../../kernel/iptables/programs.js';
import { reconcile, type WantedRules } from '../../kernel/iptables/reconcile.js';
import { type Chains, Edits, type TableName } from '../../kernel/iptables/ruleset.js';
import { tagsFor } from '../../kernel/iptables/tags.js';
import { isProxyChain } from '../../kernel/names.js';
import { COUNTER, createCounter } from '../../kernel/nfacct.js';
import type { FamilyPlan, KnownClient, ServiceChange, ServicePlan, ServicePort } from '../../model/plan.js';
import { type Dataplane, type PortTraffic, RefusedError, type WriteReport } from '../dataplane.js';
import { shortenAffinity, writeClients } from './affinity.js';
import { closeLocalnet, filterFrame, natFrame, securityFrame } from './frame.js';
import { Layout, type LayoutChange } from './layout.js';
import { type RuleContext, type RuleSettings, setsInUse } from './names.js';
import { describePort, KeptRules, readTraffic } from './service-rules.js';
import { Sets } from './sets.js';
import { OwnTable } from './table.js';

interface Applied {
  readonly layout: Layout;
  readonly nat: OwnTable;
  readonly filter: OwnTable;
  readonly filterHoldsLabels: boolean;
  /** Those two, and the security table where the kernel has one. */
  readonly tables: readonly OwnTable[];
}

export class IptablesDataplane implements Dataplane {
  readonly #iptables: Iptables;
  readonly #settings: RuleSettings;
  readonly #log: Logger;
  readonly #requestTidy: () => void;
  readonly #sets: Sets;
  #adopted: readonly KnownClient[] = [];
  #applied: Applied | undefined;

  constructor(iptables: Iptables, settings: RuleSettings, log: Logger, requestTidy: () => void) {
    this.#iptables = iptables;
    this.#settings = settings;
    this.#log = log;
    this.#requestTidy = requestTidy;
    this.#sets = new Sets(settings.family);
  }

  adoptClients(clients: readonly KnownClient[]): void {
    this.#adopted = clients;
  }

  async sync(plan: FamilyPlan, keep: ReadonlyMap<string, ServicePlan> = new Map()): Promise<WriteReport> {
    try {
      return await this.#sync(plan, keep);
    } catch (error) {
      // Kept rules are written again with the leaf that they share. If that is refused, they must not hold up the rest.
      const suspects = error instanceof RefusedError ? (error.suspects ?? []) : [];
      if (suspects.length === 0 || !suspects.every((key) => keep.has(key))) throw error;
      return this.sync(plan, new Map([...keep].filter(([key]) => !suspects.includes(key))));
    }
  }

  async #sync(plan: FamilyPlan, keep: ReadonlyMap<string, ServicePlan>): Promise<WriteReport> {
    const filterHoldsLabels = await mayFilterByLabels(this.#iptables);
    const { turnedAway, refused } = filterHoldsLabels
      ? this.#settings.tags
      : tagsFor(false, this.#settings.masqueradeBit);
    const tags = { ...this.#settings.tags, turnedAway, refused };
    const context: RuleContext = { ...this.#settings, ...(await this.#provideSetsInUse()), tags, node: plan.node };
    const { hasClientSets, guardsLocalnet } = context;
    const layout = new Layout(context);
    const frame = natFrame(context);
    const foreignCommits = await this.#iptables.countForeignCommits();
    // The filter table goes last: one that is taken over still carries out what the earlier nat rules decided.
    const [present, security] = await Promise.all([
      this.#iptables.read('nat', isProxyChain),
      this.#syncSecurity(context, foreignCommits),
    ]);
    const { edits: wanted, addedSets } = await layOut(layout, context, plan, keep, present, frame);
    const staleSets = await this.#provide(context, addedSets, layout);
    if (hasClientSets) await writeClients(this.#adopted, plan.services, new Set(addedSets));

    const chains = new Map([...frame.chains, ...wanted.written]);
    const natEdits = await reconcile(present, { chains, hooks: frame.hooks }, isProxyChain);
    const nat = new OwnTable(this.#iptables, 'nat', frame, foreignCommits);
    await Promise.all([nat.remember(chains), this.#commitSync(natEdits, layout)]);
    if (!hasClientSets) await writeClients(this.#adopted, plan.services, undefined);
    this.#adopted = [];
    if (!guardsLocalnet) await closeLocalnet(this.#iptables, this.#log);
    const { table: filter, edits } = await this.#syncFrame('filter', filterFrame(context), foreignCommits);

    this.#applied = { layout, nat, filter, filterHoldsLabels, tables: [nat, filter, ...security] };
    await this.#sets.release(staleSets);
    return report(this.#applied, natEdits, edits);
  }

  async apply(changes: readonly ServiceChange[]): Promise<WriteReport> {
    const applied = this.#applied;
    if (!applied) throw new FairleadError('NOT_SYNCED', 'iptables mode was given changes before its first sync');
    const { edits, addedSets, removedSets } = await applied.layout.update(changes);
    applied.nat.trim(edits);
    try {
      await this.#sets.create(addedSets);
      await this.#iptables.commit('nat', edits);
    } catch (error) {
      await applied.layout.update(changes.map(({ before, after }) => ({ before: after, after: before })));
      await this.#sets.release(addedSets);
      const isRefusal = errorCode(error) === 'IPTABLES_FAILED' && (await applied.nat.findDrift('full')) === undefined;
      throw isRefusal ? new RefusedError(describeError(error), { cause: error }) : error;
    }
    await applied.nat.remember(edits.written, edits.deleted);
    await this.#sets.release(removedSets);
    for (const { before, after } of this.#settings.hasClientSets ? changes : []) {
      if (before && after) await shortenAffinity(before, after);
    }
    return report(applied, edits, new Edits());
  }

  async findDrift(depth: 'quick' | 'full'): Promise<string | undefined> {
    const tables = this.#applied?.tables ?? [];
    for (const table of tables) {
      const drift = await table.findDrift(depth);
      if (drift !== undefined) return drift;
    }
    if (this.#applied?.filterHoldsLabels && !(await mayFilterByLabels(this.#iptables))) {
      return 'kube-router has come to the filter table, and may be unable to read our labels there';
    }
    if (this.#sets.hasUnused || tables.some((table) => table.hasMisplacedHook)) this.#requestTidy();
    return undefined;
  }

  async tidy(): Promise<WriteReport> {
    let written = 0;
    for (const table of this.#applied?.tables ?? []) written += await table.tidyHooks();
    await this.#sets.sweep();
    return { written };
  }

  async readTraffic(): Promise<readonly PortTraffic[]> {
    const applied = this.#applied;
    if (!this.#settings.serviceMetrics || !applied) return [];
    return readTraffic(this.#iptables, applied.layout.plans, (chain) => applied.nat.has(chain));
  }

  close(): Promise<void> {
    return this.#sets.sweep();
  }

  /** Services matter more than the handling of invalid packets, so a failure here only changes that. */
  async #provideSetsInUse(): Promise<Partial<RuleSettings>> {
    const { family, dropsInvalid } = this.#settings;
    try {
      if (dropsInvalid === 'own') await this.#sets.create(Object.values(setsInUse(family)));
      return {};
    } catch (error) {
      this.#log.warn('All invalid segments that the node forwards are dropped', { family, error });
      return { dropsInvalid: 'forwarded' };
    }
  }

  /** Creates the counters and sets that the rules will refer to. Returns the sets that they will not. */
  async #provide(context: RuleContext, sets: readonly string[], layout: Layout): Promise<Set<string>> {
    for (const name of context.hasNfacct ? Object.values(COUNTER) : []) await createCounter(name);
    const present = await this.#sets.list();
    for (const name of context.dropsInvalid === 'own' ? Object.values(setsInUse(context.family)) : [])
      present.delete(name);
    this.#sets.forgetReleased();
    await this.#sets.create(
      sets.filter((name) => !present.delete(name)),
      (name) => layout.ownersOfSet(name),
    );
    return present;
  }

  async #commitSync(edits: Edits, layout: Layout): Promise<void> {
    try {
      await this.#iptables.commit('nat', edits);
    } catch (error) {
      if (errorCode(error) !== 'IPTABLES_FAILED') throw error;
      const message = describeError(error);
      const suspects = layout.ownersOf(edits.blamedBy(message));
      throw suspects.length > 0 ? new RefusedError(message, { cause: error, suspects }) : error;
    }
  }

  async #syncFrame(name: TableName, wanted: WantedRules, foreignCommits: number | undefined) {
    const edits = await reconcile(await this.#iptables.read(name, isProxyChain), wanted, isProxyChain);
    await this.#iptables.commit(name, edits);
    const table = new OwnTable(this.#iptables, name, wanted, foreignCommits);
    await table.remember(wanted.chains);
    return { table, edits };
  }

  /** None where the kernel was built without that table. */
  async #syncSecurity(context: RuleContext, foreignCommits: number | undefined): Promise<OwnTable[]> {
    try {
      return [(await this.#syncFrame('security', securityFrame(context), foreignCommits)).table];
    } catch (error) {
      if (errorCode(error) !== 'IPTABLES_FAILED') throw error;
      const message = 'Without the security table, an accept ahead of our jump lets refused packets pass';
      this.#log.warn(message, { family: context.family, error });
      return [];
    }
  }
}

function layOut(
  layout: Layout,
  context: RuleContext,
  { services }: FamilyPlan,
  keep: ReadonlyMap<string, ServicePlan>,
  present: Chains,
  frame: WantedRules,
): Promise<LayoutChange> {
  const kept = keep.size > 0 ? new KeptRules(present, (name) => frame.chains.has(name), services.values()) : undefined;
  const describe = (service: ServicePlan, port: ServicePort) =>
    kept && keep.has(service.key) ? kept.describe(service, port) : describePort(service, port, context);
  return layout.update(
    [...services.values(), ...keep.values()].map((after) => ({ after })),
    describe,
  );
}

function report({ nat, filter }: Applied, natEdits: Edits, filterEdits: Edits): WriteReport {
  return {
    written: natEdits.objectCount + filterEdits.objectCount,
    iptablesRules: {
      nat: { owned: nat.ruleCount, written: natEdits.ruleCount },
      filter: { owned: filter.ruleCount, written: filterEdits.ruleCount },
    },
  };
}
