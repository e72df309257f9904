import { isDeepStrictEqual } from 'node:util';
import { describeError, FairleadError } from '../../base/errors.js';
import { Cluster, type ClusterOptions } from '../cluster/cluster.js';
import { Lab } from '../lab.js';
import { stretched } from '../wait.js';
import { kernelHas, requireKernelFor } from './features.js';
import type { Need, Scenario, Tier } from './scenario.js';

const DEFAULT_LIMIT_MS = 240_000;
const CONCURRENT_SCENARIOS = 24;
const SHOWN_FAULTS = 8;
const SHOWN_LOG_LINES = 15;

export interface ScenarioResult {
  readonly id: string;
  readonly title: string;
  readonly tier: Tier;
  readonly target: string;
  readonly status: 'passed' | 'failed' | 'inapplicable';
  /** Why it failed or does not apply. */
  readonly detail?: string;
  readonly seconds: number;
  readonly findings?: Lab['findings'];
  /** After a failure, the end of each proxy's log. */
  readonly logs?: Readonly<Record<string, string>>;
}

export type SuiteOptions = Pick<ClusterOptions, 'program' | 'target' | 'controlPlane'> & {
  readonly onResult?: (result: ScenarioResult) => void;
};

const UNMET: Readonly<Record<Need, string>> = {
  fairlead: "needs Fairlead's own flags or commands",
  released: 'is about upgrading Fairlead',
  'api-server': 'needs an API server',
  'own-api-server': 'needs an API server that it can restart',
  ipvs: 'needs a kernel with IPVS',
  cgroups: 'needs mounted control groups',
  ipip: 'needs a kernel with IPIP',
};

function listFaults(error: unknown): string[] {
  const isList = error instanceof AggregateError && error.message === '';
  return isList ? error.errors.flatMap(listFaults) : [describeError(error)];
}

function describeFaults(errors: readonly unknown[]): string {
  const faults = [...new Set(errors.flatMap(listFaults))];
  const rest = faults.length > SHOWN_FAULTS ? [`… and ${faults.length - SHOWN_FAULTS} more`] : [];
  return [...faults.slice(0, SHOWN_FAULTS), ...rest].join('\n');
}

async function withinLimit(work: Promise<void>, limitMs: number): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const expiry = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error(`did not end within ${limitMs / 1000} s`)), limitMs);
  });
  await Promise.race([work, expiry]).finally(() => clearTimeout(timer));
}

/** Scenarios that can follow each other on one cluster, in the order that rebuilds and restarts least. */
function batches(scenarios: readonly Scenario[]): Scenario[][] {
  const grouped: Scenario[][] = [];
  for (const scenario of scenarios) {
    const canJoin = ([first]: Scenario[]): boolean =>
      scenario.sharing === 'concurrent' &&
      first?.sharing === 'concurrent' &&
      first.podNetwork === scenario.podNetwork &&
      isDeepStrictEqual(first.proxies, scenario.proxies);
    const batch = grouped.find(canJoin);
    if (batch) batch.push(scenario);
    else grouped.push([scenario]);
  }
  const rank = ([first]: Scenario[]): number => {
    if (first?.sharing === 'fresh') return 5;
    if (first?.podNetwork === 'bridge') return first.proxies ? 4 : 3;
    if (first?.proxies) return 2;
    return first?.sharing === 'concurrent' ? 0 : 1;
  };
  const launches = ([first]: Scenario[]): string => JSON.stringify(first?.proxies ?? {});
  return grouped.sort((one, other) => rank(one) - rank(other) || launches(one).localeCompare(launches(other)));
}

class SuiteRun {
  readonly results: ScenarioResult[] = [];
  readonly #options: SuiteOptions;
  #cluster: Cluster | undefined;
  #hasEverStarted = false;

  constructor(options: SuiteOptions) {
    this.#options = options;
  }

  async run(scenarios: readonly Scenario[]): Promise<void> {
    const applicable: Scenario[] = [];
    for (const scenario of scenarios) {
      const detail = await this.#whyInapplicable(scenario);
      if (detail) this.#record(scenario, { status: 'inapplicable', detail, seconds: 0 });
      else applicable.push(scenario);
    }
    try {
      for (const batch of batches(applicable)) await this.#runBatch(batch);
    } finally {
      await this.#discardCluster();
    }
  }

  async #whyInapplicable({ modes, needs = [] }: Scenario): Promise<string | undefined> {
    const { target, program, controlPlane } = this.#options;
    if (modes && !modes.includes(target.mode)) return `only for ${modes.join(' and ')} mode`;
    const met = {
      fairlead: program.isFairlead,
      released: program.isFairlead,
      'api-server': controlPlane,
      'own-api-server': controlPlane?.apiServer,
    };
    for (const need of needs) {
      if (!(need === 'ipvs' || need === 'ipip' || need === 'cgroups' ? await kernelHas(need) : met[need]))
        return UNMET[need];
    }
    return undefined;
  }

  async #runBatch(batch: Scenario[]): Promise<void> {
    const [first] = batch;
    if (!first) return;
    const startedAt = performance.now();
    let cluster: Cluster;
    try {
      cluster = await this.#clusterFor(first);
    } catch (error) {
      // A proxy that does not even start with the usual flags would fail every scenario in the same words.
      if (!this.#hasEverStarted && !first.proxies) throw new FairleadError('LAB_START', describeFaults([error]));
      for (const scenario of batch) this.#conclude(scenario, startedAt, [error]);
      return this.#discardCluster();
    }
    const passes: boolean[] = [];
    const work = async (): Promise<void> => {
      for (let scenario = batch.shift(); scenario; scenario = batch.shift()) {
        passes.push(await this.#runOne(scenario, cluster, scenario === first ? startedAt : performance.now()));
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_SCENARIOS }, work));
    if (first.sharing === 'fresh' || passes.includes(false)) await this.#discardCluster();
  }

  async #clusterFor({ sharing, podNetwork = 'routed', proxies }: Scenario): Promise<Cluster> {
    if (sharing === 'fresh' || this.#cluster?.options.podNetwork !== podNetwork) await this.#discardCluster();
    if (this.#cluster) await this.#cluster.runProxies(proxies);
    else this.#cluster = await Cluster.start({ ...this.#options, podNetwork, proxies });
    this.#hasEverStarted = true;
    return this.#cluster;
  }

  async #runOne(scenario: Scenario, cluster: Cluster, startedAt: number): Promise<boolean> {
    const lab = new Lab(cluster);
    const errors: unknown[] = [];
    const steps = [
      () => scenario.run(lab),
      () => lab.close(),
      async () => {
        for (const node of Object.values(cluster.nodes)) node.proxy.assertAlive();
      },
    ];
    for (const step of steps) {
      await withinLimit(step(), stretched(scenario.limitMs ?? DEFAULT_LIMIT_MS)).catch((error) => errors.push(error));
    }
    this.#conclude(scenario, startedAt, errors, lab);
    return errors.length === 0;
  }

  #conclude(scenario: Scenario, startedAt: number, errors: readonly unknown[], lab?: Lab): void {
    const common = { seconds: Math.round(performance.now() - startedAt) / 1000, findings: lab?.findings };
    if (errors.length === 0) {
      this.#record(scenario, { ...common, status: 'passed' });
      return;
    }
    const tail = (log: string): string => log.trimEnd().split('\n').slice(-SHOWN_LOG_LINES).join('\n');
    const logs = Object.fromEntries(Object.values(lab?.nodes ?? {}).map(({ name, proxy }) => [name, tail(proxy.log)]));
    this.#record(scenario, { ...common, status: 'failed', detail: describeFaults(errors), logs });
  }

  #record({ id, title, tier }: Scenario, outcome: Omit<ScenarioResult, 'id' | 'title' | 'tier' | 'target'>): void {
    const result = { id, title, tier, target: this.#options.target.name, ...outcome };
    this.results.push(result);
    this.#options.onResult?.(result);
  }

  async #discardCluster(): Promise<void> {
    const cluster = this.#cluster;
    this.#cluster = undefined;
    await cluster?.stop();
  }
}

/** Runs scenarios against one proxy in one mode. The results come in the order of the scenarios. */
export async function runSuite(scenarios: readonly Scenario[], options: SuiteOptions): Promise<ScenarioResult[]> {
  await requireKernelFor(options.target.mode);
  const run = new SuiteRun(options);
  await run.run(scenarios);
  return scenarios.flatMap(({ id }) => run.results.filter((result) => result.id === id));
}
