import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { parse, parseAllDocuments } from 'yaml';
import { PACKAGE_ROOT, VERSION } from '#built/base/version.js';
import { KUBERNETES_CACHE } from '#built/conformance/programs.js';
import { plainManifests } from '../../../scripts/generated/plain-manifests.js';
import { PROGRAM } from '../../support/cli.js';
import { scratch } from '../../support/config-files.js';
import { run } from '../../support/namespace.js';

const CHART = join(PACKAGE_ROOT, 'deploy', 'chart');
const UNITS = join(PACKAGE_ROOT, 'deploy', 'systemd');

/** The chart's objects by kind. */
function render(values) {
  const objects = parseAllDocuments(run('helm', ['template', CHART, ...values])).map((document) => document.toJS());
  return Object.fromEntries(objects.map((object) => [object.kind, object]));
}

test('the plain manifests are what the chart renders', () => {
  for (const { path, text } of plainManifests())
    assert.equal(readFileSync(path, 'utf8'), text, 'run `npm run generate`');
});

test('helm need not be on PATH to render them', () => {
  const script = "(await import('./scripts/generated/plain-manifests.js')).plainManifests()";
  const options = { cwd: PACKAGE_ROOT, env: { PATH: scratch }, encoding: 'utf8' };
  const { status, stderr } = spawnSync(process.execPath, ['--input-type=module', '--eval', script], options);
  if (existsSync(join(KUBERNETES_CACHE, 'helm'))) assert.equal(status, 0, stderr);
  else assert.match(stderr, /^$|helm is neither on PATH nor in/);
});

test("the chart passes lint and has the package's version", () => {
  run('helm', ['lint', '--strict', CHART, '--set=apiServer.host=192.0.2.1']);
  assert.equal(parse(readFileSync(join(CHART, 'Chart.yaml'), 'utf8')).appVersion, VERSION);
});

test("the chart does not render without the API server's address", () => {
  assert.throws(() => run('helm', ['template', CHART]), /set apiServer\.host to where nodes reach the API server/);
});

test('the liveness probe follows the health address', () => {
  for (const [address, host, port] of [
    ['[::]:81', undefined, 81],
    ['127.0.0.1:82', '127.0.0.1', 82],
    ['::1', '::1', 10256],
    ['', undefined, 10256],
  ]) {
    const values = ['--set=apiServer.host=192.0.2.1', `--set-literal=config.healthzBindAddress=${address}`];
    const [{ livenessProbe }] = render(values).DaemonSet.spec.template.spec.containers;
    assert.deepEqual([livenessProbe.httpGet.host, livenessProbe.httpGet.port], [host, port]);
  }
});

test('the metrics port leaves loopback only for a PodMonitor', () => {
  for (const [enabled, given, bound, port] of [
    [false, '127.0.0.1:10249', '127.0.0.1:10249', undefined],
    [true, '127.0.0.1:10249', '0.0.0.0:10249', '10249'],
    [true, '[::1]:91', '0.0.0.0:91', '91'],
    [true, '[::]:92', '[::]:92', '92'],
  ]) {
    const values = [
      `--set=apiServer.host=192.0.2.1,podMonitor.enabled=${enabled}`,
      `--set-literal=config.metricsBindAddress=${given}`,
    ];
    const objects = render(values);
    const relabelings = objects.PodMonitor?.spec.podMetricsEndpoints[0].relabelings;
    const scraped = relabelings?.find(({ targetLabel }) => targetLabel === '__address__').replacement.split(':')[1];
    assert.deepEqual([parse(objects.ConfigMap.data['config.yaml']).metricsBindAddress, scraped], [bound, port]);
  }
});

test('systemd finds no fault in the units', () => {
  writeFileSync(join(scratch, 'kube-proxy.service'), '[Service]\nExecStart=/bin/true\n');
  const paths = readdirSync(UNITS).map((name) => {
    const unit = readFileSync(join(UNITS, name), 'utf8');
    writeFileSync(join(scratch, name), unit.replace(/^(Exec\w+=\+?)fairlead/gm, `$1${PROGRAM}`));
    return join(scratch, name);
  });
  const { error, status, stderr } = spawnSync('systemd-analyze', ['verify', ...paths], { encoding: 'utf8' });
  assert.ifError(error);
  assert.equal(status, 0, stderr);
  assert.doesNotMatch(stderr, /fairlead[\w-]*\.service/);
});
