// Prints doctor's reports: what was tried, what was found, and the verdict.
import { groupBy } from '../../base/maps.js';
import { type Cell, type ClusterReport, nodesPhrase } from '../../diagnose/cluster/survey.js';
import { type DoctorReport, exitStatusOf } from '../../diagnose/doctor/doctor.js';
import type { ProbeReport } from '../../diagnose/doctor/probing.js';
import { counted, type Severity } from '../../diagnose/findings/finding.js';
import { FRONTEND_NAMES } from '../../diagnose/target.js';
import { plain, style, table } from '../output.js';
import { findingLines, nodeLine, noteLines } from './findings.js';

const AIMS = {
  endpoint: 'endpoints',
  pod: 'endpoints',
  'health-port': 'health check',
  'other-node': "other nodes' NodePorts",
} as const;

export function cellText(cell: Cell | null | undefined): string {
  if (!cell) return '·';
  return `${cell.failed === 0 ? '✓' : '✗'} ${cell.passed}/${cell.passed + cell.failed}`;
}

function matrixLines({ columns, rows }: ClusterReport['matrix']): string[] {
  const painted = (cell: Cell | null): string =>
    (!cell ? style.dim : cell.failed === 0 ? style.green : style.red)(cellText(cell));
  const lines = rows.map(({ from, cells }) => [plain(from), ...cells.map(painted)]);
  return rows.length === 0 ? [] : ['', table(lines, { header: ['Probes from', ...columns.map(plain)], indent: 2 })];
}

function matrixOf(probes: readonly ProbeReport[]): ClusterReport['matrix'] {
  const columnOf = ({ aim, frontend }: ProbeReport): string =>
    aim === 'frontend' ? FRONTEND_NAMES[frontend ?? 'clusterIP'] : AIMS[aim];
  const columns = [...new Set(probes.map(columnOf))];
  const byClient = groupBy(probes, ({ from }) => from.label);
  const cellOf = (some: readonly ProbeReport[]): Cell | null => {
    const passed = some.filter((each) => each.passed).length;
    return some.length === 0 ? null : { passed, failed: some.length - passed };
  };
  return {
    columns,
    rows: [...byClient].map(([from, own]) => ({
      from,
      cells: columns.map((column) => cellOf(own.filter((each) => columnOf(each) === column))),
    })),
  };
}

export function verdictOf(report: Pick<DoctorReport, 'findings' | 'unchecked'>): string {
  const tally = (severity: Severity): number =>
    report.findings.filter((finding) => finding.severity === severity).length;
  const headline = [
    'No fault found in what was tried',
    counted(tally('fault'), 'fault'),
    'Not everything could be checked',
  ][exitStatusOf(report)];
  const others = [
    tally('unknown') > 0 && `${tally('unknown')} unknown`,
    tally('warning') > 0 && counted(tally('warning'), 'warning'),
  ];
  return `${[headline, ...others.filter(Boolean)].join(', ')}.`;
}

function closingLines(report: Pick<DoctorReport, 'findings' | 'unchecked'>, untried: readonly string[]): string[] {
  const paint = [style.green, style.red, style.yellow][exitStatusOf(report)] ?? style.red;
  return [
    '',
    ...untried.map((each) => style.dim(`Not tried: ${plain(each)}.`)),
    ...report.unchecked.map((each) => `${style.yellow('Not checked:')} ${plain(each)}.`),
    style.bold(paint(verdictOf(report))),
  ];
}

export function doctorLines(report: DoctorReport): string[] {
  const { frontends, ofFrontends, paths, endpoints, ofEndpoints } = report.checked;
  const sample =
    frontends < ofFrontends
      ? `${frontends} of ${counted(ofFrontends, 'frontend')}, covering each kind`
      : counted(frontends, 'frontend');
  const direct = `${endpoints < ofEndpoints ? `${endpoints} of ` : ''}${counted(ofEndpoints, 'endpoint')}`;
  const sent =
    report.probes.length > 0 ? `, and sent ${counted(report.probes.length, 'probe')} to those and to ${direct}` : '';
  return [
    `Checked ${nodeLine(report)}: followed ${counted(paths, 'path')} to ${sample}${sent}.`,
    ...noteLines(report),
    ...matrixLines(matrixOf(report.probes)),
    ...report.findings.flatMap((finding) => ['', ...findingLines(finding)]),
    ...closingLines(report, report.untried),
  ];
}

export function scopeOf({ service, nodes, ofNodes }: ClusterReport): string {
  return `${service ?? 'every Service'} on ${nodes.length < ofNodes ? `${nodes.length} of ` : ''}${counted(ofNodes, 'node')}`;
}

export function clusterLines(report: ClusterReport): string[] {
  return [
    `Checked ${plain(scopeOf(report))}.`,
    ...matrixLines(report.matrix),
    ...report.findings.flatMap((finding) => [
      '',
      ...findingLines({ ...finding, summary: `${nodesPhrase(finding.nodes)}: ${finding.summary}` }),
    ]),
    ...closingLines(report, [...new Set(report.nodes.flatMap(({ untried }) => untried))]),
  ];
}
