// Has doctor examine many nodes, and puts their reports together.

import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describeError, FairleadError } from '../../base/errors.js';
import { cached } from '../../base/maps.js';
import { PodsApi } from '../../source/api/pods-api.js';
import { type ApiLocation, type ClusterSnapshot, readCluster } from '../../source/open.js';
import type { DoctorReport } from '../doctor/doctor.js';
import { applyPolicies } from '../doctor/network-policies.js';
import type { ProbeReport } from '../doctor/probing.js';
import { type Finding, listSome, worstFirst } from '../findings/finding.js';
import { NotFoundError } from '../inspection.js';
import { sample } from '../probe/choose.js';
import { FRONTEND_NAMES } from '../target.js';
import { type AgentOptions, Agents } from './agents.js';

interface ClusterQuestion extends AgentOptions {
  readonly location: ApiLocation;
  readonly context?: string;
  /** `namespace/name`. */
  readonly service?: string;
  /** What each node's doctor is given. */
  readonly args: readonly string[];
  readonly mostNodes: number;
  onProgress(done: number, of: number, node: string, outcome: string): void;
}

export interface Cell {
  readonly passed: number;
  readonly failed: number;
}

export interface ClusterReport {
  readonly source: string;
  readonly service?: string;
  readonly startedAt: string;
  readonly ofNodes: number;
  /** A cell is absent where nothing was tried. */
  readonly matrix: {
    readonly columns: readonly string[];
    readonly rows: readonly { readonly from: string; readonly cells: readonly (Cell | null)[] }[];
  };
  /** Each cause once, with the first node's evidence. */
  readonly findings: readonly (Finding & { readonly nodes: readonly string[] })[];
  readonly unchecked: readonly string[];
  readonly nodes: readonly DoctorReport[];
}

const AT_ONCE = 8;
const NODE_LIMIT_MS = 240_000;
/** A doctor that is killed with its pod cannot take its probes' rules and filters away. */
const LAST_PROBES_MS = 5000;
const CLIENT_NAMES: Readonly<Record<string, string>> = {
  node: 'node %',
  pod: 'a pod on %',
  itself: 'a pod on %',
  outside: 'outside, via %',
};

export async function surveyCluster(question: ClusterQuestion): Promise<ClusterReport> {
  const { location, context, service, signal } = question;
  const startedAt = new Date().toISOString();
  const cluster = await readCluster(location, { context });
  const names = chooseNodes(cluster, question);
  const closing = new AbortController();
  const agents = await Agents.find(await PodsApi.open(location, context, closing.signal), question);
  const reports: DoctorReport[] = [];
  const failures = new Map<string, string[]>();
  const args = ['doctor', '--json', `--peers=${names}`, ...question.args];
  const waiting = [...names];
  let done = 0;
  const examine = async (name: string): Promise<string> => {
    const limit = once(AbortSignal.timeout(NODE_LIMIT_MS), 'abort').then(() =>
      Promise.reject(new FairleadError('SILENT', 'it did not answer')),
    );
    const report: DoctorReport = JSON.parse(await Promise.race([agents.run(name, args), limit]));
    if (!report.probes) throw new FairleadError('UNSUPPORTED', 'its Fairlead is older than this one');
    const findings = await applyPolicies(report.findings, cluster, name, report.hasPolicyEngine);
    reports.push({ ...report, node: name, findings });
    return findings.some(({ severity }) => severity === 'fault') ? 'faults' : 'done';
  };
  const lane = async (): Promise<void> => {
    for (let name = waiting.shift(); name !== undefined && !signal.aborted; name = waiting.shift()) {
      const outcome = await examine(name).catch((error) => {
        cached(failures, describeError(error), () => []).push(name);
        return 'not examined';
      });
      question.onProgress(++done, names.length, name, outcome);
    }
  };
  const lanes = Promise.all(Array.from({ length: AT_ONCE }, lane));
  await Promise.race([lanes, signal.aborted || once(signal, 'abort')]);
  await Promise.race([lanes, sleep(LAST_PROBES_MS, undefined, { ref: false })]);
  const left = await agents.close().finally(() => closing.abort());
  if (signal.aborted) throw new FairleadError('INTERRUPTED', ['interrupted', ...left].join('; '));
  reports.sort((one, other) => names.indexOf(one.node) - names.indexOf(other.node));
  const unchecked = [...failures].map(([cause, nodes]) => `${nodesPhrase(nodes)} could not be examined: ${cause}`);
  for (const { node, unchecked: own } of reports) unchecked.push(...own.map((each) => `on ${node}, ${each}`));
  return {
    ...combine(reports, service),
    source: cluster.origin,
    startedAt,
    ofNodes: cluster.nodes.length,
    unchecked: [...unchecked, ...left],
  };
}

export function combine(nodes: readonly DoctorReport[], service: string | undefined): ClusterReport {
  const about = { source: nodes[0]?.source ?? '', service, startedAt: new Date().toISOString(), ofNodes: nodes.length };
  return {
    ...about,
    matrix: matrixOf(nodes),
    findings: grouped(nodes),
    unchecked: nodes.flatMap(({ unchecked }) => unchecked),
    nodes,
  };
}

export function nodesPhrase(names: readonly string[]): string {
  return `${names.length === 1 ? 'node' : 'nodes'} ${listSome(names.toSorted(), 6).replace(/, ([^, ]+)$/, ' and $1')}`;
}

/** Up to half of a sample are nodes with endpoints of the Service. */
function chooseNodes(
  { nodes, slices, services, unread, origin }: ClusterSnapshot,
  { service, mostNodes }: ClusterQuestion,
): string[] {
  const denied = unread.find(({ kind }) => kind === 'Node');
  if (denied) throw new FairleadError('FORBIDDEN', `it takes the right to list nodes: ${denied.cause}`);
  if (service && !services.some(({ namespace, name }) => `${namespace}/${name}` === service))
    throw new NotFoundError(`${origin} has no Service ${service}`);
  if (nodes.length === 0) throw new NotFoundError(`${origin} has no Node`);
  const all = nodes.map(({ name }) => name).sort();
  const homes = new Set(
    slices
      .filter((each) => `${each.namespace}/${each.serviceName}` === service)
      .flatMap(({ endpoints }) => endpoints.map(({ nodeName }) => nodeName)),
  );
  const first = sample(
    all.filter((name) => homes.has(name)),
    Math.ceil(mostNodes / 2),
  );
  return [
    ...first,
    ...sample(
      all.filter((name) => !first.includes(name)),
      mostNodes - first.length,
    ),
  ].sort();
}

const COLUMN_ORDER = ['clusterIP', 'loadBalancer', 'externalIP', 'nodePort', 'pods', 'other', 'health'] as const;

function columnOf(
  { aim, frontend = 'clusterIP', endpoint }: ProbeReport,
  node: string,
): [(typeof COLUMN_ORDER)[number], string] {
  if (aim === 'health-port') return ['health', 'health check'];
  if (aim === 'other-node' || frontend === 'nodePort')
    return ['nodePort', `NodePort at ${aim === 'other-node' ? endpoint?.node : node}`];
  if (aim !== 'frontend') return endpoint?.node ? ['pods', `pods on ${endpoint.node}`] : ['other', 'other endpoints'];
  return [frontend, FRONTEND_NAMES[frontend]];
}

function matrixOf(reports: readonly DoctorReport[]): ClusterReport['matrix'] {
  const rows = new Map<string, Map<string, Cell>>();
  const ranks = new Map<string, number>();
  for (const { node, probes } of reports) {
    for (const probe of probes) {
      const row = cached(
        rows,
        (CLIENT_NAMES[probe.from.kind] ?? 'other nodes, via %').replace('%', () => node),
        () => new Map<string, Cell>(),
      );
      const [kind, column] = columnOf(probe, node);
      ranks.set(column, COLUMN_ORDER.indexOf(kind));
      const { passed, failed } = row.get(column) ?? { passed: 0, failed: 0 };
      row.set(column, probe.passed ? { passed: passed + 1, failed } : { passed, failed: failed + 1 });
    }
  }
  const columns = [...ranks]
    .sort(([one, first], [other, second]) => first - second || one.localeCompare(other))
    .map(([column]) => column);
  return {
    columns,
    rows: [...rows].map(([from, cells]) => ({ from, cells: columns.map((column) => cells.get(column) ?? null) })),
  };
}

function grouped(reports: readonly DoctorReport[]): ClusterReport['findings'] {
  const groups = new Map<string, Finding & { nodes: string[] }>();
  for (const { node, findings } of reports) {
    for (const finding of findings) {
      const { nodes } = cached(groups, `${finding.severity} ${finding.code} ${finding.summary}`, () => ({
        ...finding,
        nodes: [],
      }));
      if (!nodes.includes(node)) nodes.push(node);
    }
  }
  // A node that only saw its packets leave says less than the one on which they ended.
  const isHearsay = ({ code }: Finding): number => Number(code === 'endpoint-unreachable');
  return worstFirst([...groups.values()].sort((one, other) => isHearsay(one) - isHearsay(other)));
}
