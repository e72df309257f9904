import { escapeMarkup } from '../../base/markup.js';
import type { ScenarioResult } from '../suite/runner.js';
import { count, type Report, resultsOf, TIERS } from './report.js';

function attributes(values: Readonly<Record<string, string | number>>): string {
  return Object.entries(values)
    .map(([name, value]) => ` ${name}="${escapeMarkup(String(value))}"`)
    .join('');
}

function totals(results: readonly ScenarioResult[]): Record<string, string | number> {
  const time = results.reduce((sum, { seconds }) => sum + seconds, 0).toFixed(3);
  return { tests: results.length, failures: count(results, 'failed'), skipped: count(results, 'inapplicable'), time };
}

function testCase({ id, title, tier, target, status, detail = '', seconds }: ScenarioResult): string {
  const start = `    <testcase${attributes({ classname: `${target}.${tier}`, name: `${id}: ${title}`, time: seconds })}`;
  if (status === 'passed') return `${start}/>`;
  const message = attributes({ message: detail.split('\n')[0] ?? '' });
  const inner = status === 'failed' ? `<failure${message}>${escapeMarkup(detail)}</failure>` : `<skipped${message}/>`;
  return `${start}>\n      ${inner}\n    </testcase>`;
}

/** One suite for each mode and tier. */
export function junitReport(report: Report): string {
  const suites = report.targets.flatMap((target) =>
    TIERS.flatMap(({ tier, heading }) => {
      const results = resultsOf(report, tier, target);
      if (results.length === 0) return [];
      const about = { name: `${target}: ${heading}`, timestamp: report.startedAt, ...totals(results) };
      return [`  <testsuite${attributes(about)}>`, ...results.map(testCase), '  </testsuite>'];
    }),
  );
  const name = report.filtered ? `${report.proxy}. ${report.filtered}` : report.proxy;
  const root = `<testsuites${attributes({ name, ...totals(report.results) })}>`;
  return ['<?xml version="1.0" encoding="UTF-8"?>', root, ...suites, '</testsuites>', ''].join('\n');
}
