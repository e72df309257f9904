import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { parse, parseAllDocuments } from 'yaml';
import { PACKAGE_ROOT, VERSION } from '#built/base/version.js';
import { plainManifests } from '../../../scripts/generated/plain-manifests.js';
import { PROGRAM } from '../../support/cli.js';
import { scratch } from '../../support/config-files.js';
import { run } from '../../support/namespace.js';

const CHART = join(PACKAGE_ROOT, 'deploy', 'chart');

test('the plain manifests are what the chart renders', () => {
  for (const { path, text } of plainManifests())
    assert.equal(readFileSync(path, 'utf8'), text, 'run `npm run generate`');
});

test("the chart passes lint and has the package's version", () => {
  run('helm', ['lint', '--strict', CHART, '--set=apiServer.host=192.0.2.1']);
  assert.equal(parse(readFileSync(join(CHART, 'Chart.yaml'), 'utf8')).appVersion, VERSION);
});

test("the chart does not render without the API server's address", () => {
  assert.throws(() => run('helm', ['template', CHART]), /set apiServer\.host to where nodes reach the API server/);
});

test('the probes follow the health address', () => {
  for (const [address, host, port] of [
    ['[::]:81', undefined, 81],
    ['127.0.0.1:82', '127.0.0.1', 82],
    ['::1', '::1', 10256],
    ['', undefined, 10256],
  ]) {
    const values = ['--set=apiServer.host=192.0.2.1', `--set-literal=config.healthzBindAddress=${address}`];
    const objects = parseAllDocuments(run('helm', ['template', CHART, ...values])).map((document) => document.toJS());
    const [{ ports, livenessProbe }] = objects.find(({ kind }) => kind === 'DaemonSet').spec.template.spec.containers;
    assert.deepEqual([livenessProbe.httpGet.host, ports[0].containerPort], [host, port]);
  }
});

test('systemd finds no fault in the unit', () => {
  const unit = readFileSync(join(PACKAGE_ROOT, 'deploy', 'systemd', 'fairlead.service'), 'utf8');
  const path = join(scratch, 'fairlead.service');
  writeFileSync(path, unit.replace(/^(Exec\w+=\+?)fairlead/gm, `$1${PROGRAM}`));
  const { error, status, stderr } = spawnSync('systemd-analyze', ['verify', path], { encoding: 'utf8' });
  assert.ifError(error);
  assert.equal(status, 0, stderr);
  assert.doesNotMatch(stderr, /fairlead\.service/);
});
