// One page that needs no script and loads nothing.

import { escapeMarkup, htmlPage } from '../../base/markup.js';
import { MATRIX_CLIENTS, MATRIX_SERVICES, type MatrixCell, type MatrixRow, type MatrixService } from '../matrix.js';
import type { ScenarioResult } from '../suite/runner.js';
import { count, linesOf, type Report, resultsOf, STATUS_SIGNS, score, TIERS } from './report.js';

const STYLE = `
:root { color-scheme: light dark; --line: #d5d9df; --soft: #59626e; --good: #e4f4e8; --good-ink: #17632f;
  --bad: #fde6e3; --bad-ink: #a3200f; --shade: #f3f4f6; }
@media (prefers-color-scheme: dark) { :root { --line: #3a4049; --soft: #a2abb8; --good: #16301f; --good-ink: #86d9a0;
  --bad: #451b16; --bad-ink: #ffab9e; --shade: #22262c; } }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 82rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: .2rem; } h2 { margin: 2.2rem 0 .4rem; } p { color: var(--soft); margin: .3rem 0 .8rem; }
code, pre { font: 13px/1.4 ui-monospace, monospace; }
pre { background: var(--shade); padding: .6rem; margin: .3rem 0; white-space: pre-wrap; overflow-wrap: anywhere; }
table { border-collapse: collapse; } .wide { width: 100%; }
th, td { border: 1px solid var(--line); padding: .25rem .55rem; text-align: left; vertical-align: top; }
thead th { background: var(--shade); } tbody th { font-weight: normal; white-space: nowrap; }
caption { text-align: left; font-weight: 600; padding-bottom: .3rem; }
.passed, .failed, .inapplicable { text-align: center; white-space: nowrap; }
.passed { background: var(--good); color: var(--good-ink); } .inapplicable { color: var(--soft); }
.failed { background: var(--bad); color: var(--bad-ink); font-weight: 600; }
.grids { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(38rem, 100%), 1fr)); gap: 1.2rem; }
.grids div { overflow-x: auto; } .grids table { font-size: 12px; white-space: nowrap; width: 100%; }
.grids td, .grids th { padding: .2rem .3rem; } small { display: block; font-weight: normal; }
summary { cursor: pointer; color: var(--bad-ink); }`;

const SERVICE_CAPTIONS: Readonly<Record<MatrixService, string>> = {
  cluster: 'Both policies Cluster',
  'external-local': 'externalTrafficPolicy: Local',
  'internal-local': 'internalTrafficPolicy: Local',
  'no-endpoints': 'No endpoints',
};

function table(heads: readonly string[], rows: readonly string[], start = '<table>'): string {
  const head = heads.map((text) => `<th scope="col">${escapeMarkup(text)}</th>`).join('');
  return `${start}<thead><tr>${head}</tr></thead><tbody>\n${rows.join('\n')}\n</tbody></table>`;
}

function row(heading: string, cells: readonly string[]): string {
  return `<tr><th scope="row">${heading}</th>${cells.join('')}</tr>`;
}

function summary(report: Report): string {
  const rows = TIERS.map(({ tier, heading }) => {
    const cells = report.targets.map((target) => {
      const results = resultsOf(report, tier, target);
      const best = count(results, 'passed') > 0 ? 'passed' : 'inapplicable';
      return `<td class="${count(results, 'failed') > 0 ? 'failed' : best}">${score(results)}</td>`;
    });
    return row(escapeMarkup(heading), cells);
  });
  return table(['Scenarios passed', ...report.targets], rows);
}

function matrixCell(cells: readonly MatrixCell[]): string {
  const [first] = cells;
  if (!first) return '<td></td>';
  const { reaches, sees } = first.row;
  const expected = typeof reaches === 'string' ? reaches : `${reaches.join(' ')} ← ${sees}`;
  const observed = cells.map(({ family, protocol, observed }) => `${protocol} over ${family}: ${observed}`).sort();
  const misses = cells.filter(({ holds }) => !holds).length;
  const note = misses > 0 ? `<small>${STATUS_SIGNS.failed} ${misses} of ${cells.length} paths</small>` : '';
  const title = escapeMarkup(observed.join('\n'));
  return `<td class="${misses > 0 ? 'failed' : 'passed'}" title="${title}">${expected}${note}</td>`;
}

function matrixOf(service: MatrixService, cells: readonly MatrixCell[]): string {
  const placeOf = ({ entry, frontend }: MatrixRow): string => `${frontend} at ${entry}`;
  const places = [...new Set(cells.map((cell) => placeOf(cell.row)))].sort();
  const rows = places.map((place) => {
    const here = cells.filter((cell) => placeOf(cell.row) === place);
    return row(
      place,
      MATRIX_CLIENTS.map((client) => matrixCell(here.filter((cell) => cell.row.client === client))),
    );
  });
  const start = `<table><caption>${SERVICE_CAPTIONS[service]}</caption>`;
  return `<div>${table(['', ...MATRIX_CLIENTS], rows, start)}</div>`;
}

function matrix({ results }: Report, target: string): string {
  const cells = results.flatMap((result) => (result.target === target ? (result.findings?.matrix ?? []) : []));
  if (cells.length === 0) return '';
  const grids = MATRIX_SERVICES.flatMap((service) => {
    const own = cells.filter((cell) => cell.row.service === service);
    return own.length > 0 ? matrixOf(service, own) : [];
  });
  return `<h2>Reachability in ${escapeMarkup(target)} mode</h2>
<p>The endpoints are pod a2 on node a and pod c1 on node c. A row is a frontend and the node that a packet meets first;
a column is the client. A cell says what must happen: who answers ← whose address they see. Each was tried with TCP and
UDP over IPv4 and IPv6. Point at a cell to see what did happen.</p>
<div class="grids">${grids.join('\n')}</div>`;
}

function failure({ target, detail = '' }: ScenarioResult): string {
  return `<details><summary>Why it failed in ${escapeMarkup(target)} mode</summary><pre>${escapeMarkup(detail)}</pre></details>`;
}

function scenarios(report: Report, { tier, heading }: (typeof TIERS)[number]): string {
  const rows = linesOf(report, tier).map(({ id, title, results }) => {
    const failures = results.filter(({ status }) => status === 'failed').map(failure);
    const marks = results.map(({ status, detail = '' }) => {
      const hint = escapeMarkup(status === 'inapplicable' ? detail : status);
      return `<td class="${status}" title="${hint}">${STATUS_SIGNS[status]}</td>`;
    });
    return row(`<code>${escapeMarkup(id)}</code>`, [`<td>${escapeMarkup(title)}${failures.join('')}</td>`, ...marks]);
  });
  if (rows.length === 0) return '';
  const heads = ['Scenario', 'What must hold', ...report.targets];
  return `<h2>${escapeMarkup(heading)}</h2>\n${table(heads, rows, '<table class="wide">')}`;
}

export function htmlReport(report: Report): string {
  const title = `Service proxy conformance: ${report.version || report.proxy}`;
  const body = `<h1>${escapeMarkup(title)}</h1>
<p><code>${escapeMarkup(report.proxy)}</code> on Linux ${escapeMarkup(report.kernel)}, ${escapeMarkup(report.startedAt)}</p>
${report.filtered ? `<p><strong>${escapeMarkup(report.filtered)}</strong></p>` : ''}
${summary(report)}
${report.targets.map((target) => matrix(report, target)).join('\n')}
${TIERS.map((tier) => scenarios(report, tier)).join('\n')}`;
  return htmlPage({ title, style: STYLE, body });
}
