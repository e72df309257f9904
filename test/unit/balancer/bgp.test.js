import assert from 'node:assert/strict';
import { test } from 'node:test';
import { formatCidr, parseCidr } from '#built/base/cidr.js';
import { nodeStatusOf } from '#built/followers/bgp/report.js';
import { findLoops } from '#built/model/balancer/loops.js';
import { parsePool } from '#built/model/balancer/pools.js';

const USUAL = ['0.0.0.0/0 eth0 192.0.2.1', '192.0.2.0/24 eth0', '10.244.1.0/24 cni0'];

/** A route is its destination, its link and perhaps a gateway. */
function loopsOf(range, { routes = USUAL, length = 32, peer = '192.0.2.1', nodeSelectors = [] } = {}) {
  const setup = {
    pools: [
      { name: 'ours', ranges: parsePool([range]).ranges },
      { name: 'calico', ranges: parsePool(['203.0.113.0/24']).ranges },
    ],
    bgp: [{ pools: ['ours'], nodeSelectors, prefixLengths: { IPv4: length, IPv6: 128 } }],
    peers: [{ address: peer, nodeSelectors: [] }],
  };
  const toRoute = ([destination, link, gateway]) => ({
    ...{ destination: parseCidr(destination), link, gateway },
    kind: gateway ? 'gateway' : 'direct',
  });
  const host = { addresses: [], routes: routes.map((each) => toRoute(each.split(' '))) };
  const loops = findLoops('IPv4', setup, undefined, host);
  const [ranges, spared] = [loops?.ranges, loops?.spared].map((cidrs) => cidrs?.map(formatCidr));
  return loops && `${loops.inLinks} > ${loops.outLinks}: ${ranges} but [${spared}]`;
}

test('the loop guard covers advertised pools, out to the ends of their aggregates', () => {
  assert.equal(loopsOf('198.18.0.3-198.18.0.8'), 'eth0 > eth0: 198.18.0.3/32,198.18.0.4/30,198.18.0.8/32 but []');
  assert.equal(
    loopsOf('198.18.0.3-198.18.0.8', { length: 30 }),
    'eth0 > eth0: 198.18.0.0/30,198.18.0.4/30,198.18.0.8/30 but []',
  );
  assert.equal(loopsOf('198.18.0.0/24', { nodeSelectors: [{ matchLabels: { edge: 'yes' } }] }), undefined);
  assert.equal(loopsOf('fd00::/64'), undefined);
});

test('the loop guard follows the routes, and spares what leads to a real host', () => {
  const second = { peer: '10.9.0.1', routes: [...USUAL, '10.9.0.0/24 eth1'] };
  assert.equal(loopsOf('198.18.0.0/24', second), 'eth1 > eth0,eth1: 198.18.0.0/24 but []');
  const overTunnel = { routes: ['0.0.0.0/0 wg0', '192.0.2.0/24 eth0'] };
  assert.equal(loopsOf('198.18.0.0/24', overTunnel), 'eth0 > eth0,wg0: 198.18.0.0/24 but []');
  assert.equal(loopsOf('192.0.2.64/28'), 'eth0 > eth0: 192.0.2.64/28 but [192.0.2.0/24]');
  const routes = [...USUAL, '198.18.0.7/32 eth0 192.0.2.77', '198.18.0.8/32 eth0 192.0.2.1', '198.18.0.9/32 docker0'];
  assert.equal(loopsOf('198.18.0.0/24', { routes }), 'eth0 > eth0: 198.18.0.0/24 but [198.18.0.7/32]');
});

test("a node's status stays small among 5,000 addresses, and lists no prefix for a session that is down", () => {
  const sessions = [
    { peer: 'up', address: '192.0.2.1', isUp: true, state: 'Established', prefixes: 5000 },
    { peer: 'down', address: '192.0.2.2', isUp: false, state: 'Idle', error: 'Bad peer AS', prefixes: 0 },
  ];
  const advertised = Array.from({ length: 5000 }, (_, index) =>
    sessions.map(({ peer }) => ({ peer, prefix: `198.18.${index >> 8}.${index & 255}/32` })),
  );
  const { sessions: listed, ...summary } = nodeStatusOf({ sessions }, advertised);
  assert.deepEqual(summary, { established: '1/2', advertisedPrefixes: 5000, problem: 'down: Bad peer AS' });
  assert.deepEqual(
    listed.map(({ prefixes }) => prefixes.length),
    [100, 0],
  );
});
