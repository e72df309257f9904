import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseCidr } from '#built/base/cidr.js';
import { silentLogger } from '#built/base/log.js';
import { until } from '#built/conformance/wait.js';
import { Speaker } from '#built/followers/bgp/speaker.js';
import { NetlinkSocket } from '#built/kernel/netlink/socket.js';
import { Nftables } from '#built/kernel/nftables/client.js';
import { parsePool } from '#built/model/balancer/pools.js';
import { scratch } from '../../support/config-files.js';
import { requireOwnNamespace } from '../../support/namespace.js';
import { nft } from './ruleset.js';

requireOwnNamespace();

const SETUP = {
  pools: [{ name: 'one', ranges: parsePool(['198.18.0.0/24', 'fd00:18::/112']).ranges }],
  bgp: [{ pools: ['one'], nodeSelectors: [], prefixLengths: { IPv4: 32, IPv6: 128 } }],
  peers: [{ name: 'router', address: '192.0.2.1', nodeSelectors: [] }],
};
const HOST = { addresses: [], routes: [{ destination: parseCidr('192.0.2.0/24'), link: 'eth0', kind: 'direct' }] };

test("a family's check of the loop guard mends its own table, and closes no socket", async (t) => {
  const cluster = { nodes: new Map(), host: HOST, revision: 0 };
  const options = {
    folder: scratch,
    nodeName: 'one',
    cluster,
    leaseMs: 1000,
    log: silentLogger,
    onSession: () => undefined,
  };
  const speaker = new Speaker(options);
  t.after(() => speaker.stop());
  speaker.setSetup(SETUP, new Map());
  for (const family of ['IPv4', 'IPv6']) {
    const context = { family, firstSyncs: () => Promise.resolve(), isHealthy: () => true };
    speaker.follow(context, { plan: { node: {} }, changes: [], isFull: true });
  }
  const countTables = () => nft('list tables').match(/fairlead-bgp/g)?.length;
  await until('both tables are there', () => countTables() === 2);
  const written = nft('list table ip6 fairlead-bgp');

  const listings = t.mock.method(Nftables.prototype, 'rules').mock;
  const closings = t.mock.method(NetlinkSocket.prototype, 'close').mock;
  nft('delete table ip6 fairlead-bgp');
  speaker.check('IPv6');
  await until('the table is back', () => countTables() === 2);
  assert.equal(nft('list table ip6 fairlead-bgp'), written);
  const families = listings.calls.map(({ arguments: [table] }) => table.family);
  assert.deepEqual({ families, closed: closings.callCount() }, { families: ['IPv6'], closed: 0 });
});
