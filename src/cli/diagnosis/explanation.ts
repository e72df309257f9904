// Draws the way of each connection, from the client down to the endpoints.

import { formatPeer } from '../../base/address.js';
import { groupBy } from '../../base/maps.js';
import type { ExplainedPath, Explanation } from '../../diagnose/explain/explain.js';
import type { KernelOutcome, KernelView } from '../../diagnose/explain/kernel-view.js';
import type { ListedEndpoint } from '../../diagnose/explain/plan-view.js';
import { counted } from '../../diagnose/findings/finding.js';
import { FRONTEND_NAMES } from '../../diagnose/target.js';
import { plain, style, table } from '../output.js';
import { findingLines, indented, nodeLine, noteLines } from './findings.js';

const MOST_ROWS = 20;
const MOST_DRAWINGS = 12;
const ARROW = '  → ';

const VERDICTS = { drop: 'dropped', refuse: 'refused', ignore: 'left alone', forward: 'forwarded' } as const;

export function explanationLines(explanation: Explanation): string[] {
  const { subject, notServed, notices, behind, paths, balancer, pending } = explanation;
  // Frontends that fare alike share one drawing.
  const alike = groupBy(paths, (path) =>
    JSON.stringify([path.client, path.service, outcomeLines(path), path.kernel && kernelLines(path.kernel)]),
  );
  const all = [...alike.values()];
  const differs = ([path]: ExplainedPath[]): number => Number(path?.kernel?.verdict === 'differs');
  const shown =
    all.length > MOST_DRAWINGS ? all.sort((one, other) => differs(other) - differs(one)).slice(0, MOST_DRAWINGS) : all;
  const hidden = paths.length - shown.flat().length;
  const warnings = [
    ...notices,
    ...behind.map((cause) => `The proxy has not applied the latest state, since ${cause}.`),
  ];
  const notes = [
    ...(hidden > 0 ? [`${counted(hidden, 'more path')}: name a port to see one, or add --json.`] : []),
    ...warnings.map((warning) => `${style.yellow('Warning:')} ${plain(warning)}`),
    ...noteLines(explanation),
  ];
  return [
    `${style.bold(plain(subject))} on ${nodeLine(explanation)}`,
    ...(notServed ? ['', `The proxy serves nothing for it: ${plain(notServed)}.`] : []),
    ...shown.flatMap((group) => ['', ...pathLines(group, subject)]),
    ...balancer
      .slice(0, MOST_ROWS)
      .flatMap(({ address, origin, announcer, routes }) => [
        '',
        `Address ${style.bold(address)}`,
        ...[origin, announcer, ...routes].map((line) => ARROW + plain(line)),
      ]),
    ...(pending ? ['', `It has no load balancer address: ${plain(pending)}.`] : []),
    ...(notes.length > 0 ? ['', ...notes] : []),
  ];
}

function pathLines(group: readonly ExplainedPath[], subject: string): string[] {
  const [path] = group;
  if (!path) return [];
  const frontends = group.map(({ frontend, destination, service, portName }) => [
    `${formatPeer(destination)}/${destination.protocol}`,
    frontend ? FRONTEND_NAMES[frontend] : '',
    style.dim(plain([service !== subject && service, portName && `port ${portName}`].filter(Boolean).join(', '))),
  ]);
  const dialled = rows(frontends, 0);
  return [
    `From ${style.bold(plain(path.client.label))} (${path.client.address})`,
    ...dialled.map((line, index) => (index === 0 ? ARROW : '    ') + line),
    ...outcomeLines(path),
    ...(path.kernel ? kernelLines(path.kernel) : []),
  ];
}

function outcomeLines(path: ExplainedPath): string[] {
  const { action, because, masquerade, pool, endpoints, leftOut, scheduler, scheduling, affinitySeconds } = path;
  const omitted =
    leftOut.length > 0
      ? [style.dim('    left out:'), ...rows(leftOut.map((each) => [...cells(each), style.dim(each.because)]))]
      : [];
  if (!pool)
    return [
      `${ARROW}${style.bold((action === 'ignore' ? style.yellow : style.red)(VERDICTS[action]))}: ${because}`,
      ...omitted,
    ];
  const kept = path.hasServiceAffinity ? 'its pod, on all ports,' : 'its endpoint';
  const affinity = affinitySeconds ? `, and a client stays with ${kept} for ${affinitySeconds} s` : '';
  const used = endpoints.map((each) => [
    ...cells(each),
    percent(each.share),
    `sees ${each.sees ?? "the node's address"}${each.masqueraded && !masquerade ? ' (hairpin)' : ''}`,
  ]);
  return [
    `${ARROW}${style.bold(masquerade ? 'masqueraded' : 'not masqueraded')}: ${because}`,
    `${ARROW}${style.bold(style.green(counted(endpoints.length, 'endpoint')))}: ${endpoints.length === 1 ? pool.because.replace(/(they|these) are/, 'it is') : pool.because}; scheduler ${scheduler?.replace('ipvs:', '')}${affinity}`,
    ...rows(used),
    ...(scheduling && scheduling.reason !== 'as-asked'
      ? [`    not ${scheduling.asked.replace('ipvs:', '')}, since ${scheduling.because}`]
      : []),
    ...omitted,
  ];
}

const cells = (endpoint: ListedEndpoint): string[] => [
  formatPeer(endpoint),
  plain(endpoint.pod ?? '-'),
  endpoint.node ? `on ${plain(endpoint.node)}` : '',
];

const percent = (share: number): string => `${Number((share * 100).toFixed(1))}%`;

function rows(all: readonly string[][], indent = 6): string[] {
  const lines = table(all.slice(0, MOST_ROWS), { indent }).split('\n');
  return all.length > MOST_ROWS
    ? [...lines, `${' '.repeat(indent)}and ${all.length - MOST_ROWS} more, which --json lists`]
    : lines;
}

function kernelLines({ verdict, outcomes, findings, note }: KernelView): string[] {
  const remark = note ? ` (${note})` : '';
  if (verdict === 'agrees') return [`  ${style.green('✓')} The kernel agrees${remark}.`];
  const headline =
    verdict === 'differs' ? `${style.red('✗')} The kernel differs` : `${style.yellow('?')} The kernel may differ`;
  const describe = ({ action, endpoint, sees }: KernelOutcome): string[] => [
    endpoint ? `to ${endpoint}, which sees ${sees}` : VERDICTS[action],
  ];
  if (findings.length === 0)
    return [`  ${headline}${remark}. There, connections are:`, ...rows(outcomes.map(describe))];
  return [
    `  ${headline}:`,
    ...indented(
      findings.flatMap((finding) => findingLines({ ...finding, traffic: [] })),
      4,
    ),
  ];
}
