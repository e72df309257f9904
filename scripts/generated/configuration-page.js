import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { PACKAGE_ROOT } from '#built/base/version.js';
import { DEPRECATED, RETIRED_FIELDS, RETIRED_FLAGS } from '#built/config/options/retired.js';
import { isZero, SECTIONS } from '#built/config/table.js';

const MARKER = '<!-- `npm run generate` writes the rest of this page from src/config/options. -->';

/** docs/configuration.md with its reference tables as the table of settings has them now. */
export function configurationPage() {
  const path = join(PACKAGE_ROOT, 'docs', 'configuration.md');
  const [introduction] = readFileSync(path, 'utf8').split(MARKER);
  const sections = Object.entries(SECTIONS).map(([title, rows]) =>
    section(title, ['Flag', 'Field', 'Default', 'Meaning'], Object.values(rows).map(describeOption)),
  );
  const retired = section('Retired settings', ['Flag or field', 'What the warning says'], describeRetired());
  return { path, text: `${introduction}${[MARKER, ...sections, retired].join('\n\n')}\n` };
}

function section(title, header, rows) {
  const lines = [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`);
  return `## ${title}\n\n${lines.join('\n')}`;
}

function code(text) {
  return text ? `\`${text}\`` : '';
}

function describeOption({ flag, sharedFlag, short, field, type, default: value, help, rule, modes }) {
  const name = flag ?? sharedFlag;
  const flags = [short && `-${short}`, name && `--${name}`].filter(Boolean).map(code).join(', ');
  const isUnset = isZero(value) && (typeof value === 'string' || typeof value === 'object');
  const meaning = [help, rule && `Must be ${rule.allowed}.`, modes && `Used in ${modes.join(' and ')} mode.`];
  return [flags, code(field), isUnset ? '' : code(type.toFlag(value)), meaning.filter(Boolean).join(' ')];
}

function describeRetired() {
  const namesByAdvice = new Map();
  for (const [name, advice] of [...RETIRED_FLAGS.map(([flag, , advice]) => [`--${flag}`, advice]), ...RETIRED_FIELDS]) {
    namesByAdvice.set(advice, [...(namesByAdvice.get(advice) ?? []), code(name)]);
  }
  return [
    ...[...namesByAdvice].map(([advice, names]) => [names.join(', '), `Ignored: ${advice}.`]),
    ...Object.values(DEPRECATED).map(({ flag, help }) => [code(`--${flag}`), help]),
    ['Mode `userspace`', 'The default mode is used.'],
  ];
}
