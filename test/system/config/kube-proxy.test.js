// Fairlead's effective configuration beside what the real kube-proxy writes for the same input.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { parse } from 'yaml';
import { configDocument } from '#built/config/documents.js';
import { loadSettings } from '#built/config/load.js';
import { PROXY_FLAGS } from '#built/config/table.js';
import { fairlead } from '../../support/cli.js';
import { configFlag, scratch, writeScratchFile } from '../../support/config-files.js';
import { requireOwnNamespace, run } from '../../support/namespace.js';
import * as inputs from './kube-proxy-inputs.js';

requireOwnNamespace();

const OUTPUT = join(scratch, 'written.yaml');

function argumentsOf(input) {
  if (typeof input === 'string') return input.split(' ').filter(Boolean);
  const file = input.text === undefined ? configFlag(input.fields) : `--config=${writeScratchFile(input.text)}`;
  return [file, ...argumentsOf(input.flags ?? '')];
}

function kubeProxy(args) {
  const { error, status, stdout, stderr } = spawnSync('kube-proxy', ['--write-config-to', OUTPUT, ...args], {
    encoding: 'utf8',
  });
  assert.ifError(error);
  return { status, log: stdout + stderr, written: status === 0 ? parse(readFileSync(OUTPUT, 'utf8')) : undefined };
}

/** kube-proxy's file with the one default that differs, and with each value in a single spelling. */
function expectedFrom(written, input) {
  const section = written[written.mode];
  const isExplicit = /min-sync-period=1s|minSyncPeriod: 1s/.test(JSON.stringify(input));
  if (section.minSyncPeriod === '1s' && !isExplicit) section.minSyncPeriod = '0s';
  const { logging } = written;
  if (typeof logging.flushFrequency === 'number') logging.flushFrequency = `${logging.flushFrequency / 1e9}s`;
  if (written.nodePortAddresses?.length === 0) written.nodePortAddresses = null;
  return written;
}

const nameOf = (input) => JSON.stringify(input).slice(0, 110);

for (const input of inputs.ACCEPTED) {
  test(`same configuration from ${nameOf(input)}`, async () => {
    const args = argumentsOf(input);
    const { written, log } = kubeProxy(args);
    assert.ok(written, log);
    assert.deepEqual(configDocument((await loadSettings(args)).values), expectedFrom(written, input));
  });
}

for (const [list, title, theirStatus, weAccept] of [
  [inputs.REFUSED, 'both refuse', 1, false],
  [inputs.ONLY_FAIRLEAD_ACCEPTS, 'only Fairlead accepts', 1, true],
  [inputs.ONLY_KUBE_PROXY_ACCEPTS, 'only kube-proxy accepts', 0, false],
]) {
  for (const input of list) {
    test(`${title} ${nameOf(input)}`, async () => {
      const args = argumentsOf(input);
      const { status, log } = kubeProxy(args);
      assert.equal(status, theirStatus, log);
      await (weAccept
        ? assert.doesNotReject(loadSettings(args))
        : assert.rejects(loadSettings(args), { code: 'INVALID_CONFIG' }));
    });
  }
}

test('splitStream in a file, which kube-proxy drops, is honoured', async () => {
  const args = [
    configFlag('featureGates: {LoggingAlphaOptions: true}\nlogging: {options: {text: {splitStream: true}}}'),
  ];
  assert.deepEqual(kubeProxy(args).written.logging.options.text, { infoBufferSize: '0' });
  assert.equal((await loadSettings(args)).settings.logging.splitStream, true);
});

test("every flag in kube-proxy's help is in the table", () => {
  const theirs = [...run('kube-proxy', ['--help']).matchAll(/^ {2}(?:-\w,| {3}) --([\w-]+)/gm)].map(([, name]) => name);
  assert.ok(theirs.length > 50);
  assert.deepEqual(
    theirs.filter((name) => !PROXY_FLAGS.has(name) || PROXY_FLAGS.get(name).hidden),
    [],
  );
});

test('flags are listed with the values that kube-proxy lists', async () => {
  for (const line of [
    '-v=1 --iptables-min-sync-period=1s --ipvs-min-sync-period=1s',
    inputs.EVERY_FLAG_IN_EACH_MODE[1],
  ]) {
    const args = ['--proxy-mode=iptables', '--detect-local-mode=ClusterCIDR', ...argumentsOf(line)];
    const theirs = [...kubeProxy(args).log.matchAll(/FLAG: --([\w-]+)="(.*)"/g)].map(([, name, value]) => [
      name,
      value,
    ]);
    const { flagz } = (await loadSettings(['--write-config-to', OUTPUT, ...args])).settings;
    assert.ok(theirs.length > 50);
    assert.deepEqual(
      theirs.map(([name]) => [name, flagz[name]]),
      theirs,
    );
  }
});

test('kube-proxy reads the file that Fairlead writes, and finds the same in it', () => {
  const ours = join(scratch, 'ours.yaml');
  const args = [...argumentsOf(inputs.EVERY_FLAG_IN_EACH_MODE[2]), '--hostname-override=no', '--bind-address=::'];
  args.push('--log-text-split-stream=false', '--log-json-split-stream=false');
  assert.equal(fairlead('--write-config-to', ours, ...args).status, 0);
  const { written, log } = kubeProxy([`--config=${ours}`]);
  assert.doesNotMatch(log, /strict decoding/);
  assert.deepEqual(written, kubeProxy(args).written);
});
