import assert from 'node:assert/strict';
import { Readable } from 'node:stream';
import { test } from 'node:test';
import { silentLogger } from '#built/base/log.js';
import { adminRoutes } from '#built/proxy/http/admin.js';
import { healthRoutes } from '#built/proxy/http/health.js';

const WELL = { healthy: true, updatedAt: 1000, hasServices: true };
const FAILING = { healthy: false, hasServices: true };

function askHealth(url, families, nodeEligible = true) {
  const read = () => ({ families: new Map(Object.entries(families)), primary: 'IPv4', nodeEligible });
  const { status, body } = healthRoutes(read, () => undefined)({ url });
  return { code: status, ...JSON.parse(body) };
}

test('a node that is leaving fails /healthz but stays live', () => {
  const { code, healthy, nodeEligible } = askHealth('/healthz?verbose', { IPv4: WELL }, false);
  assert.deepEqual([code, healthy, nodeEligible], [503, true, false]);
  assert.equal(askHealth('/livez', { IPv4: WELL }, false).code, 200);
});

test('a failing family is named, and fails the node only if it is primary or has Services', () => {
  const idle = { ...FAILING, hasServices: false };
  const { code, status, lastUpdated } = askHealth('/livez', { IPv4: WELL, IPv6: FAILING });
  assert.deepEqual([code, status.IPv4.healthy, status.IPv6.healthy], [503, true, false]);
  assert.equal(lastUpdated, '1970-01-01T00:00:01.000Z');
  assert.equal(askHealth('/livez', { IPv4: WELL, IPv6: idle }).code, 200);
  assert.equal(askHealth('/livez', { IPv4: idle, IPv6: WELL }).code, 503);
});

function admin(settings, render) {
  const log = { ...silentLogger, verbosity: 0 };
  const defaults = { plan: { mode: 'ipvs' }, featureGates: {}, flagz: { v: '0', config: '' }, profiling: false };
  const handler = adminRoutes({ ...defaults, ...settings }, log, render);
  const ask = (url, { body = '', ...rest } = {}) =>
    handler(Object.assign(Readable.from([body]), { url, method: 'GET', headers: { accept: '*/*' }, ...rest }));
  return { log, ask };
}

test('the optional routes are absent until they are turned on', async () => {
  for (const url of ['/flagz', '/statusz', '/debug/pprof/', '/debug/flags/v', '/constructor']) {
    assert.equal((await admin().ask(url)).status, 404, url);
  }
});

test('/flagz and /statusz serve text only', async () => {
  const { ask } = admin({ featureGates: { ComponentFlagz: true, ComponentStatusz: true } });
  assert.match((await ask('/flagz')).body, /\nconfig=\nv=0\n$/);
  assert.match((await ask('/statusz', { headers: { accept: 'text/html, */*;q=0.8' } })).body, /Up: 0 hr/);
  assert.equal((await ask('/statusz', { headers: { accept: 'application/json' } })).status, 406);
});

test('with profiling on, verbosity can be changed and profiles taken', async () => {
  const { ask, log } = admin({ profiling: true });
  assert.equal((await ask('/debug/flags/v', { method: 'PUT', body: 'loud' })).status, 400);
  assert.equal((await ask('/debug/flags/v', { method: 'PUT', body: '4\n' })).status, 200);
  assert.equal(log.verbosity, 4);
  assert.equal((await ask('/debug/pprof/profile?seconds=9999')).status, 400);
  const keepAlive = setInterval(() => undefined, 1000);
  const cpu = await ask('/debug/pprof/profile?seconds=0.01');
  const heap = await ask('/debug/pprof/heap?seconds=0.01');
  clearInterval(keepAlive);
  assert.ok(JSON.parse(cpu.body).nodes.length > 0);
  assert.ok(JSON.parse(heap.body).head);
});

test('overlapping scrapes share one reading, and a later one gets its own', async () => {
  let readings = 0;
  const { ask } = admin({}, async () => `reading ${++readings}`);
  const replies = [...(await Promise.all([ask('/metrics'), ask('/metrics')])), await ask('/metrics')];
  assert.deepEqual(
    replies.map(({ body }) => String(body)),
    ['reading 1', 'reading 1', 'reading 2'],
  );
});
