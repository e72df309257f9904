import { describeError, errorCode } from '../../base/errors.js';
import { ConfigError } from '../../config/errors.js';
import { parseConfigFile } from '../../config/file.js';
import { parseArguments } from '../../config/flags.js';
import type { Configuration } from '../../config/load.js';
import type { ConfigFile } from '../../config/read-file.js';
import { resolve } from '../../config/resolve.js';
import { toSettings } from '../../config/settings.js';
import { PROXY_FLAGS, ROWS } from '../../config/table.js';
import { validate } from '../../config/validate.js';
import type { Capabilities } from '../../model/capabilities.js';
import type { Match } from '../../model/decide.js';
import type { NodeObject } from '../../model/objects.js';
import type { ModeName, PlanOptions } from '../../model/options.js';
import { ANNOTATED_SCHEDULERS, defaultScheduler } from '../../model/schedulers.js';
import { Clients } from '../clients.js';
import { surveyPaths } from '../doctor/paths.js';
import { Examiner, type Symptom } from '../examine.js';
import type { Inspection } from '../inspection.js';
import { onThisNode, planFor } from '../inspection.js';
import type { Program, ProxyInputs } from '../read/proxy-process.js';
import { matchesOf } from '../target.js';

/** They say where to look. The proxy's other flags describe the Fairlead that is to come. */
export const LOCATING_FLAGS = ['kubeconfig', 'master', 'manifests', 'hostname-override'];

export interface PreflightQuestion {
  readonly flags: ReadonlyMap<string, unknown>;
  /** Replaces kube-proxy's flags and file. */
  readonly file?: ConfigFile;
  readonly context?: string;
  readonly node?: string;
  /** Also from a node, ask about all of them. */
  readonly isWholeCluster: boolean;
  readonly isOnlyMetalLb?: boolean;
  /** Leaves nothing behind. Throws `UNSUPPORTED` if this kernel cannot run the mode. */
  probe(mode: ModeName): Promise<Capabilities>;
}

export type Side = Pick<Configuration, 'settings' | 'values'> & Pick<Inspection, 'planner' | 'plans' | 'host'>;

export interface Swap {
  readonly before: Side;
  readonly after: Side;
  /** Those that the question is about. */
  readonly nodes: readonly NodeObject[];
  readonly nodeCount: number;
  /** Present when the only node in question is this host, and its kernel can be read. */
  readonly here?: ThisNode;
}

/** A Service, address, flag or host setting, and what becomes of it. */
export interface Touched {
  readonly subject: string;
  readonly detail: string;
}

export interface ThisNode {
  readonly examiner: Examiner;
  readonly matches: readonly Match[];
  /** What goes wrong under kube-proxy today. */
  readonly symptoms: readonly Symptom[];
  readonly capabilities?: Capabilities;
  /** Why the kernel cannot run the chosen mode. */
  readonly lack?: string;
}

/** Throws `ConfigError` for settings that Fairlead refuses. */
export async function readSwap(
  inspection: Inspection,
  { flags, file, probe }: PreflightQuestion,
  isOneNode: boolean,
): Promise<Swap> {
  const { cluster, host, nodeName, started, proxy, settings } = inspection;
  if (started.failure instanceof ConfigError) throw started.failure;
  const { mode, masqueradeAll, detectLocal } = settings.plan;
  const inputs = started.inputs ?? inputsOf(proxy?.planFlags ?? [`--proxy-mode=${mode}`]);
  const nextInputs = file ? { flags: new Map(), file } : inputs;
  const changes = new Map([...flags].filter(([name]) => !LOCATING_FLAGS.includes(name)));
  if ((await configureWith(nextInputs, changes)).settings.keepsMode) changes.set('proxy-mode', mode);
  const next = await configureWith(nextInputs, changes);
  const old = started.inputs || proxy ? await configureWith(inputs) : next;
  // The file may have changed since a running kube-proxy read it.
  const oldPlan = { ...old.settings.plan, ...(proxy && { mode, masqueradeAll, detectLocal }) };

  const here = isOneNode && inspection.kernel ? await readThisNode(inspection, next.settings.plan, probe) : undefined;
  const side = ({ settings, values }: typeof next, plan: PlanOptions, program: Program): Side => ({
    settings: { ...settings, plan },
    values,
    host,
    ...planFor(cluster, { ...plan, nodeName }, host, program, program === 'fairlead' ? here : {}),
  });
  return {
    before: side(old, oldPlan, 'kube-proxy'),
    after: side(next, next.settings.plan, 'fairlead'),
    nodes: cluster.nodes.filter(({ name }) => !isOneNode || name === nodeName),
    nodeCount: cluster.nodes.length,
    here,
  };
}

async function readThisNode(
  inspection: Inspection,
  next: PlanOptions,
  probe: PreflightQuestion['probe'],
): Promise<ThisNode> {
  const examiner = await Examiner.open(onThisNode(inspection), new Clients(inspection));
  const matches = matchesOf(inspection);
  const today = { examiner, matches, symptoms: (await surveyPaths(examiner, matches)).symptoms };
  try {
    const capabilities = await probe(next.mode);
    const scheduler = defaultScheduler(next);
    const hasIt = ANNOTATED_SCHEDULERS.includes(scheduler) && !capabilities.unavailableSchedulers.includes(scheduler);
    return { ...today, capabilities, lack: hasIt ? undefined : `it lacks the scheduler ${scheduler}` };
  } catch (error) {
    if (errorCode(error) !== 'UNSUPPORTED') throw error;
    return { ...today, lack: describeError(error) };
  }
}

export const inputsOf = (args: readonly string[]): Pick<ProxyInputs, 'flags'> => ({
  flags: parseArguments(args, PROXY_FLAGS).given,
});

/** As if `changes` had been made to the inputs, in the file where there is one. Throws `ConfigError`. */
export async function configureWith(
  { flags, file }: Pick<ProxyInputs, 'flags' | 'file'>,
  changes: ReadonlyMap<string, unknown> = new Map(),
): Promise<Pick<Configuration, 'settings' | 'values'>> {
  const contents = file && (await parseConfigFile(file));
  const fields = new Map(contents?.fields);
  for (const [id, row] of ROWS) {
    const flag = row.flag ?? row.sharedFlag ?? '';
    if (changes.has(flag)) fields.set(id, { value: changes.get(flag), place: `--${flag}` });
  }
  const all = new Map([...flags, ...changes]);
  const resolved = resolve(all, contents && { ...contents, fields });
  validate(resolved);
  return { settings: toSettings(resolved, all), values: resolved.values };
}
