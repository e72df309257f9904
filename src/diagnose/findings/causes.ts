// Gathers the symptoms that share a cause into one finding.
import { groupBy } from '../../base/maps.js';
import type { Examiner, Symptom } from '../examine.js';
import { placeOf, RuleTexts } from '../read/rule-text.js';
import { brokenTraffic, type Finding, type Group } from './finding.js';
import { explainHostProblem } from './host-causes.js';
import { explainRuleProblem } from './rule-causes.js';

export async function findingsFrom(symptoms: readonly Symptom[], examiner: Examiner): Promise<Finding[]> {
  const groups = groupBy(symptoms, (symptom) => causeKey(symptom, examiner));
  const texts = new RuleTexts();
  const findings: Finding[] = [];
  for (const all of groups.values()) {
    const certain = all.filter(({ doubt }) => !doubt);
    const [first = all[0]] = certain;
    const { problem, doubt } = first;
    const isAboutRules =
      problem.kind === 'taken' ||
      problem.kind === 'blocked' ||
      problem.kind === 'skipped' ||
      problem.kind === 'out-of-date';
    // The fix covers the doubtful traffic too, or it would have to be repeated.
    const group: Group = [first, ...all.filter((symptom) => symptom !== first)];
    const cause = await (isAboutRules
      ? explainRuleProblem(problem, group, examiner, texts)
      : explainHostProblem(problem, group, examiner));
    const traffic = brokenTraffic(certain.length > 0 ? certain : all);
    if (!doubt) {
      findings.push({ ...cause, severity: cause.severity ?? 'fault', traffic });
      continue;
    }
    const isSameRule = doubt.rule && 'rule' in problem && problem.rule && placeOf(doubt.rule) === placeOf(problem.rule);
    const subject = doubt.rule && !isSameRule ? `${await texts.describe(doubt.rule)}: ` : '';
    const evidence = [...cause.evidence, `unknown: ${subject}${doubt.about}`];
    findings.push({ ...cause, severity: 'unknown', summary: `Perhaps: ${cause.summary}`, evidence, traffic });
  }
  return findings;
}

function causeKey({ problem, match, client }: Symptom, { ownership }: Examiner): string {
  const { family } = match.service;
  switch (problem.kind) {
    case 'taken':
    case 'blocked':
    case 'skipped': {
      const { rule } = problem;
      const isLeftover = ownership.of(rule) === 'leftover';
      return isLeftover
        ? `leftover ${rule.backend} ${rule.family} ${rule.backend === 'nftables' && rule.table}`
        : placeOf(rule);
    }
    case 'forwarding-off':
      return problem.sysctl;
    case 'reverse-path':
      return `${problem.kind} ${problem.link.name}`;
    case 'hairpin-off':
      return `${problem.kind} ${problem.bridge.name}`;
    case 'bypass':
      return `${problem.kind} ${client.kind} ${match.frontend.kind === 'clusterIP'}`;
    case 'out-of-date':
      return problem.kind;
    default:
      return `${problem.kind} ${family}`;
  }
}
