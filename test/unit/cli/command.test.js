import assert from 'node:assert/strict';
import { test } from 'node:test';
import { defineCommand, parseCommandLine } from '#built/cli/command.js';
import { commandHelp, proxyHelp } from '#built/cli/help.js';
import { plain, table, wrap } from '#built/cli/output.js';
import { PROXY_FLAGS } from '#built/config/table.js';
import { bool, oneOf, text } from '#built/config/values.js';

const spec = defineCommand({
  name: 'look',
  operands: 'THING',
  description: 'Looks.',
  proxyFlags: true,
  flags: {
    output: { short: 'o', type: oneOf('text', 'json'), default: 'text', help: 'The format.' },
    all: { short: 'a', type: bool, default: false, help: 'Everything.' },
    master: { type: text, default: '', help: "Not the proxy's." },
  },
});

test("a command takes its own flags, the proxy's and operands in any order", async () => {
  const line = parseCommandLine(spec, ['one', '-aojson', '--proxy-mode', 'ipvs', '--master=m', '--', '--two']);
  assert.deepEqual(line.flags, { output: 'json', all: true, master: 'm' });
  assert.deepEqual(line.operands, ['one', '--two']);
  const { plan, source } = await line.settings(['--proxy-mode=nftables', '--kubeconfig=/k']);
  assert.deepEqual([plan.mode, source.kubeconfig, source.master], ['ipvs', '/k', undefined]);
});

test("a command refuses the proxy's actions, and operands that it has no use for", () => {
  assert.throws(() => parseCommandLine(spec, ['--cleanup']), /unknown flag "--cleanup"/);
  assert.throws(() => parseCommandLine({ ...spec, operands: undefined }, ['one']), /unexpected argument "one"/);
});

test('help lists every flag that is not hidden', () => {
  const listed = [...proxyHelp().matchAll(/^ {2}(?:-\w,| {3}) --([\w-]+)/gm)].map(([, name]) => name);
  assert.deepEqual(
    listed,
    [...PROXY_FLAGS].filter(([, flag]) => !flag.hidden).map(([name]) => name),
  );
  assert.match(commandHelp(spec), /-o, --output text\|json +The format\. \(default text\)/);
});

test('text from users cannot drive the terminal', () => {
  assert.equal(plain('a\u001b[2J\r\n\u009b\u202eé'), 'a\\u001b[2J\\u000d\\u000a\\u009b\\u202eé');
});

test('a table aligns on what is seen, not on colour codes', () => {
  const red = '\u001b[31mno\u001b[39m';
  assert.equal(
    table(
      [
        [red, 'x'],
        ['yes', ''],
      ],
      { indent: 1 },
    ),
    ` ${red}   x\n yes`,
  );
});

test('wrapping keeps line breaks and long words', () => {
  assert.equal(wrap('one two three\nunbreakable a', 7), 'one two\nthree\nunbreakable\na');
});
