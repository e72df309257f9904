// A report of doctor's as one page that loads nothing and runs nothing.
import { htmlPage, escapeMarkup as text } from '../../base/markup.js';
import { type ClusterReport, nodesPhrase } from '../../diagnose/cluster/survey.js';
import { exitStatusOf } from '../../diagnose/doctor/doctor.js';
import type { ProbeReport } from '../../diagnose/doctor/probing.js';
import { counted } from '../../diagnose/findings/finding.js';
import { FRONTEND_NAMES } from '../../diagnose/target.js';
import type { Fate, TracedPacket } from '../../diagnose/trace/hops.js';
import { cellText, scopeOf, verdictOf } from './doctor.js';

const MOST_PATHS = 12;
const STYLE = `
:root { color-scheme: light dark; --line: light-dark(#d0d5dc, #444c56); --soft: light-dark(#59626e, #9aa4b0);
  --good: light-dark(#17632f, #7ee2a0); --bad: light-dark(#b0201a, #ff9890); --doubt: light-dark(#8a5a00, #f0c674); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { margin-top: 2rem; } h3 { margin: 0 0 .4rem; font-size: 1rem; }
p.soft, dt, small { color: var(--soft); }
.good { --ink: var(--good); } .fault { --ink: var(--bad); } .unknown, .warning { --ink: var(--doubt); } .fact { --ink: var(--soft); }
.verdict { color: var(--ink); font-size: 1.2rem; font-weight: 600; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; white-space: nowrap; }
th, td { border: 1px solid var(--line); padding: .3rem .7rem; text-align: center; }
th[scope=row] { text-align: left; font-weight: normal; }
td[class], li[class] { color: var(--ink); background: color-mix(in srgb, var(--ink) 12%, transparent); }
section { border-left: 4px solid var(--ink); padding: .3rem 1rem; margin: 1rem 0; break-inside: avoid; }
dl { display: grid; grid-template-columns: 6rem 1fr; gap: .2rem 1rem; margin: 0; } dd { margin: 0; }
pre { margin: .2rem 0; white-space: pre-wrap; }
ol { display: flex; flex-wrap: wrap; gap: .5rem 1.6rem; list-style: none; padding: 0; margin: .4rem 0; }
ol li { position: relative; border: 1px solid var(--ink, var(--line)); border-radius: 6px; padding: .25rem .6rem; max-width: 26rem; }
ol li:not(:last-child)::after { content: '→'; position: absolute; left: calc(100% + .35rem); top: .25rem; color: var(--soft); }
ol small { display: block; }`;

const box = (label: string, details: readonly (string | undefined)[] = [], kind = ''): string =>
  `<li${kind && ` class="${kind}"`}>${text(label)}${details.map((each) => (each ? `<small>${text(each)}</small>` : '')).join('')}</li>`;

function fateBox(fate: Fate, isLast: boolean, { result, endpoint }: ProbeReport): string {
  if (fate.kind === 'dropped' || fate.kind === 'rejected')
    return box(`✗ ${fate.kind}`, [fate.place, fate.text], 'fault');
  if (fate.kind === 'vanished') return box(`✗ last seen ${fate.inside ? 'in' : 'after'} ${fate.hook}`, [], 'fault');
  const exit = box(fate.kind === 'left' ? `out over ${fate.link}` : "the node's sockets");
  return isLast
    ? exit + box(`✗ ${result}`, [endpoint?.pod, endpoint?.node && `on node ${endpoint.node}`], 'fault')
    : exit;
}

function courseBoxes({ hops }: TracedPacket): string {
  const stages: { label: string; details: (string | undefined)[] }[] = [];
  for (const hop of hops) {
    if (hop.kind === 'hook')
      stages.push({
        label: hop.hook,
        details: [hop.inLink && `in ${hop.inLink}`, hop.outLink && `out ${hop.outLink}`],
      });
    if (hop.kind === 'translation') stages.at(-1)?.details.push(`${hop.end} becomes ${hop.to}`);
  }
  return stages.map(({ label, details }) => box(label, details)).join('');
}

function drawPath(node: string, probe: ProbeReport): string {
  const { from, destination, protocol, service, request, reply, result } = probe;
  const start = box(from.label, [from.address], 'good');
  const forth = request
    ? courseBoxes(request) + fateBox(request.fate, !reply, probe)
    : box(`✗ ${result}`, ['it never came to netfilter'], 'fault');
  const back = reply
    ? `<ol>${box(reply.isReset ? 'a reset' : 'the answer', [`from ${reply.source}`], reply.isReset ? 'fault' : 'good')}${courseBoxes(reply)}${fateBox(reply.fate, true, probe)}</ol>`
    : '';
  return `<section class="fact"><h3>On node ${text(node)}: ${text(service)}, ${text(`${destination}/${protocol}`)}</h3><ol>${start}${forth}</ol>${back}</section>`;
}

function paths({ nodes }: ClusterReport): string {
  const failed = nodes.flatMap(({ node, probes }) =>
    probes.filter(({ passed }) => !passed).map((probe) => ({ node, probe })),
  );
  const kinds = new Map(
    failed
      .toReversed()
      .map((each) => [
        JSON.stringify([
          each.node,
          each.probe.from.kind,
          (each.probe.reply ?? each.probe.request)?.fate,
          each.probe.result,
        ]),
        each,
      ]),
  );
  const shown = [...kinds.values()].reverse().slice(0, MOST_PATHS);
  if (shown.length === 0) return '';
  return `<h2>How far the packets got</h2><p class="soft">${shown.length} of ${counted(failed.length, 'failed probe')}, each of another kind.</p>
${shown.map(({ node, probe }) => drawPath(node, probe)).join('\n')}`;
}

function cause({
  severity,
  code,
  nodes,
  summary,
  evidence,
  breaks,
  traffic,
  fix,
}: ClusterReport['findings'][number]): string {
  const lines = (all: readonly string[]): string => all.map(text).join('<br>');
  const routes = traffic
    .slice(0, 6)
    .map(
      (each) =>
        `${each.service} ${FRONTEND_NAMES[each.frontend]} ${each.destination}/${each.protocol} from ${each.from.join(', ')}`,
    );
  const commands = [...fix.commands, ...(fix.proxyFlags ?? [])].map((each) => `<pre>${text(each)}</pre>`).join('');
  return `<section class="${text(severity)}"><h3>${text(nodesPhrase(nodes))}: ${text(summary)} <small>${text(severity)}, ${text(code)}</small></h3>
<dl><dt>Evidence</dt><dd>${lines(evidence)}</dd><dt>Effect</dt><dd>${lines([breaks, ...routes])}</dd>${fix.summary && `<dt>Fix</dt><dd>${text(fix.summary)}${commands}</dd>`}</dl></section>`;
}

function matrix({ columns, rows }: ClusterReport['matrix']): string {
  const head = ['From', ...columns].map((each) => `<th scope="col">${text(each)}</th>`).join('');
  const body = rows.map(({ from, cells }) => {
    const data = cells.map(
      (cell) => `<td${cell ? ` class="${cell.failed > 0 ? 'fault' : 'good'}"` : ''}>${text(cellText(cell))}</td>`,
    );
    return `<tr><th scope="row">${text(from)}</th>${data.join('')}</tr>`;
  });
  return `<h2>Who reaches what</h2><p class="soft">Probes that arrived, of those sent. A dot means that none was sent.</p>
<div class="scroll"><table><thead><tr>${head}</tr></thead><tbody>\n${body.join('\n')}\n</tbody></table></div>`;
}

export function doctorPage(report: ClusterReport): string {
  const untried = [...new Set(report.nodes.flatMap((each) => each.untried))];
  const gaps = [
    ...report.unchecked.map((each) => `Not checked: ${each}.`),
    ...untried.map((each) => `Not tried: ${each}.`),
  ];
  const body = `<h1>${text(scopeOf(report))}</h1>
<p class="soft">Examined by Fairlead's doctor at ${text(report.startedAt)}, through ${text(report.source)}</p>
<p class="verdict ${['good', 'fault', 'unknown'][exitStatusOf(report)]}">${text(verdictOf(report))}</p>
${gaps.map((each) => `<p class="soft">${text(each)}</p>`).join('\n')}
${matrix(report.matrix)}
${report.findings.length > 0 ? `<h2>Causes</h2>\n${report.findings.map(cause).join('\n')}` : ''}
${paths(report)}`;
  return htmlPage({ title: `Fairlead doctor: ${scopeOf(report)}`, style: STYLE, body });
}
