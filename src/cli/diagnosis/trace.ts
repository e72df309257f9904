// Prints each traced packet hop by hop.

import { formatPeer } from '../../base/address.js';
import type { Fate, Hop, TracedPacket } from '../../diagnose/trace/hops.js';
import type { TraceReport } from '../../diagnose/trace/trace.js';
import { plain, style } from '../output.js';
import { findingLines, indented, nodeLine, noteLines } from './findings.js';

const LONGEST_RULE = 150;

export function traceLines(report: TraceReport): string[] {
  const { subject, probe, connections } = report;
  const sent =
    probe &&
    `Probe from ${plain(probe.from.label)} to ${formatPeer(probe.destination)}/${probe.destination.protocol}: ${style.bold(probe.result)}.`;
  const silence = probe
    ? 'No packet reached the rules. "fairlead doctor" looks for a missing route.'
    : 'No new connection came.';
  return [
    `${style.bold(plain(subject))} on ${nodeLine(report)}`,
    ...connections.flatMap(({ protocol, request, reply, findings }) => [
      '',
      ...packetLines(`${protocol} request`, request),
      ...(reply ? packetLines(reply.isReset ? 'Reset (nothing listens there)' : 'Reply', reply) : []),
      ...(!reply && ['left', 'arrived'].includes(request.fate.kind)
        ? [style.yellow('No reply passed through this node.')]
        : []),
      ...(findings.length > 0
        ? [
            "By the node's rules and settings:",
            ...indented(
              findings.flatMap((finding) => findingLines({ ...finding, traffic: [] })),
              2,
            ),
          ]
        : []),
    ]),
    '',
    ...(sent ? [sent] : []),
    ...(connections.length === 0 ? [silence] : []),
    ...noteLines(report),
  ];
}

function packetLines(title: string, { source, destination, hops, fate }: TracedPacket): string[] {
  return [style.bold(`${title} ${source} → ${destination}`), ...hops.map(hopLine), ...fateLines(fate)];
}

function hopLine(hop: Hop): string {
  if (hop.kind === 'translation') return `    ${style.cyan(`${hop.end} ${hop.from} becomes ${hop.to}`)}`;
  if (hop.kind === 'hook')
    return `  ${hop.hook}${plain([hop.inLink && `, in ${hop.inLink}`, hop.outLink && `, out ${hop.outLink}`].join(''))}`;
  // Comments only repeat what the line above says, and make every line wrap.
  const text = hop.text
    .replace(/^-A \S+ /, '')
    .replace(/ ?(-m comment --)?comment "(?:[^"\\]|\\.)*"/g, '')
    .trim();
  return `    ${style.dim(plain(`${hop.table}/${hop.chain}:`))} ${plain(text.length > LONGEST_RULE ? `${text.slice(0, LONGEST_RULE)}…` : text)}`;
}

function fateLines(fate: Fate): string[] {
  switch (fate.kind) {
    case 'left':
      return [`  ${style.green('✓')} left over ${plain(fate.link ?? 'a link that is gone')}`];
    case 'arrived':
      return [`  ${style.green('✓')} delivered on this node`];
    case 'vanished': {
      const where = fate.inside
        ? `inside ${fate.hook}, where iptables-legacy, IPVS or conntrack can end it`
        : `after ${fate.hook}, where routing, rp_filter or a bridge can end it`;
      return [`  ${style.red('✗')} vanished ${where} without a trace`];
    }
    default:
      return [`  ${style.red(`✗ ${fate.kind}`)} by ${plain(fate.place)}`, `    ${plain(fate.text)}`];
  }
}
