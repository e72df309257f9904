import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseCidr } from '#built/base/cidr.js';
import { silentLogger } from '#built/base/log.js';
import { NO_WAITS, OwnNode } from '#built/proxy/own-node.js';

const LONG_WAITS = { addressesMs: 3_600_000, podCIDRsMs: 3_600_000 };
const NODE_CIDR = { detectLocal: { mode: 'NodeCIDR' } };
const { signal } = new AbortController();
const node = (addresses, podCIDRs = []) => ({ name: 'a', addresses, podCIDRs, leaving: false });

function setUp(options) {
  const fatal = [];
  const all = { nodeName: 'a', detectLocal: { mode: 'ClusterCIDR', cidrs: [] }, ...options };
  return { fatal, own: new OwnNode(all, silentLogger, (error) => fatal.push(error.code)) };
}

test('start-up waits for addresses, and the first one fixes the primary family', async () => {
  const { own } = setUp();
  const waiting = own.waitUntilUsable(LONG_WAITS, signal);
  own.record(node([]));
  own.record(node(['fd00::1', '10.0.0.1']));
  await waiting;
  assert.equal(own.primaryFamily, 'IPv6');
});

test('start-up carries on as IPv4 when no address comes', async () => {
  const { own } = setUp();
  await own.waitUntilUsable({ ...LONG_WAITS, addressesMs: 1 }, signal);
  assert.deepEqual([own.addresses, own.primaryFamily], [[], 'IPv4']);
});

test('a signal ends the wait', async () => {
  const stop = new AbortController();
  const waiting = setUp().own.waitUntilUsable(LONG_WAITS, stop.signal);
  stop.abort();
  await assert.rejects(waiting, { name: 'AbortError' });
});

test('NodeCIDR detection needs pod CIDRs, and ends the proxy when they change', async () => {
  const { own, fatal } = setUp(NODE_CIDR);
  own.record(node(['10.0.0.1']));
  await assert.rejects(own.waitUntilUsable(NO_WAITS, signal), { code: 'NO_POD_CIDRS' });
  own.record(node(['10.0.0.1'], ['10.244.1.0/24']));
  await own.waitUntilUsable(NO_WAITS, signal);
  own.record(node(['10.0.0.2'], ['10.244.1.0/24']));
  own.record(undefined);
  assert.deepEqual(fatal, []);
  own.record(node(['10.0.0.2'], ['10.244.2.0/24']));
  assert.deepEqual(fatal, ['POD_CIDRS_CHANGED']);
});

test('pod ranges of only the other family are fatal for NodeCIDR and on a single-stack host', () => {
  const byNode = setUp(NODE_CIDR).own;
  byNode.record(node(['10.0.0.1'], ['fd00:244::/64']));
  assert.throws(() => byNode.checkPodFamily(false), { code: 'FAMILY_MISMATCH' });
  const byCluster = setUp({ detectLocal: { mode: 'ClusterCIDR', cidrs: [parseCidr('fd00:244::/56')] } }).own;
  byCluster.checkPodFamily(false);
  assert.throws(() => byCluster.checkPodFamily(true), { code: 'FAMILY_MISMATCH' });
});
