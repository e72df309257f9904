import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { VERSION } from '#built/base/version.js';
import { COMMANDS } from '#built/cli/commands.js';
import { fairlead, PROGRAM } from '../../support/cli.js';
import { configFlag } from '../../support/config-files.js';
import { requireOwnNamespace, run } from '../../support/namespace.js';

requireOwnNamespace();

test('with no arguments and no cluster it says what to do', () => {
  const { status, stderr } = fairlead();
  assert.equal(status, 1);
  for (const way of ['demo', '--kubeconfig', '--manifests', '--help']) assert.ok(stderr.includes(`fairlead ${way}`));
});

test('--version needs no valid configuration', () => {
  assert.equal(fairlead('--version', '--config=/no/such/file').stdout, `Fairlead v${VERSION}\n`);
  assert.equal(JSON.parse(fairlead('--version=raw').stdout).node, process.version);
});

test('every command has help, without colour in a pipe', () => {
  for (const name of Object.keys(COMMANDS)) {
    const { status, stdout, stderr } = fairlead(name, '--help');
    assert.equal(status, 0, stderr);
    assert.ok(stdout.includes(`Usage:\n  fairlead ${name} `), stdout);
  }
});

test('a mistyped or misplaced command is pointed out', () => {
  assert.match(fairlead('docter').stderr, /did you mean fairlead doctor\?/);
  assert.match(fairlead('--kubeconfig=/k', 'doctor').stderr, /a command comes before its flags/);
  assert.equal(fairlead('completion', 'csh').status, 2);
});

test('a wrong value ends the process before the kernel is touched', () => {
  const kernel = () => [run('nft', ['list', 'ruleset']), readFileSync('/proc/sys/net/ipv4/conf/all/route_localnet')];
  const before = kernel();
  const { status, stderr } = fairlead('--manifests=.', configFlag('mode: iptables\nclusterCIDR: "\\e[2J\\x9b"'));
  assert.equal(status, 1);
  assert.match(stderr, /^fairlead: \S+:4: clusterCIDR: invalid value "\\u001b\[2J\\u009b": must be one CIDR/);
  assert.deepEqual(kernel(), before);
});

test('the configuration can be written to a pipe', () => {
  const written = run('sh', [
    '-c',
    '"$0" "$1" --proxy-mode=ipvs --write-config-to=/dev/stdout | cat',
    process.execPath,
    PROGRAM,
  ]);
  assert.match(written, /^mode: ipvs$/m);
  assert.equal(fairlead('--write-config-to=/no/such/folder/file').status, 1);
});

test('a reader that goes away causes no error', async () => {
  const child = spawn(process.execPath, [PROGRAM, '--help']);
  child.stdout.destroy();
  const [[status], errors] = await Promise.all([once(child, 'close'), child.stderr.toArray()]);
  assert.deepEqual([status, errors], [0, []]);
});
