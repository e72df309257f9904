// What becomes of packets for an advertised prefix that no Service takes. It goes on from the cluster of `bgp-serves`.
import assert from 'node:assert/strict';
import {
  all,
  at,
  type Dual,
  dual,
  eachPath,
  expectTraffic,
  inBoth,
  type Lab,
  POD_PORT,
  TCP_PATHS,
  until,
} from '../../../src/conformance/index.js';
import { inZone, resource } from './resources.js';
import { COPY_TABLE, distantClient, expectPaths } from './router.js';

/** Node c advertises an aggregate, in which real hosts have addresses too. */
export async function dropsStrays(lab: Lab): Promise<void> {
  const { outside, nodes, pods, cluster } = lab;
  const [{ c }, { c1, c2 }, { router }] = [nodes, pods, cluster];
  const inside = (number: number): Dual => ({ IPv4: `198.18.250.${number}`, IPv6: `fd00:18::fa:${number}` });
  const [served, unused, beyond, onNode, inPod] = [inside(1), inside(2), inside(3), inside(4), inside(5)];
  const lengths = { aggregationLength: 24, aggregationLengthV6: 112 };
  await all([
    lab.apply(resource('BGPAdvertisement', 'wide', { ...lengths, nodeSelectors: [inZone('west')] })),
    router.ip(...inBoth((family) => `route add ${beyond[family]} via ${outside.addresses[family]}`)),
    router.run('ip', ['-6', 'route', 'add', beyond.IPv6, 'via', outside.addresses.IPv6, 'table', String(COPY_TABLE)]),
    outside.ip(
      ...inBoth((family) => [
        `addr add ${beyond[family]} dev lo`,
        `route add ${c.podCidrs[family]} via ${c.addresses[family]}`,
      ]),
    ),
    c.addAddresses(onNode, 'lo'),
    c.ip(...inBoth((family) => `route add ${inPod[family]} via ${c2.addresses[family]}`)),
    c2.ip(...inBoth((family) => `addr add ${inPod[family]} dev lo`)),
    router.nft(`table inet loops {
      counter returned {}
      chain in {
        type filter hook prerouting priority 0;
        ip daddr { ${served.IPv4}, ${unused.IPv4} } ip ttl < 63 counter name returned drop
        ip6 daddr { ${served.IPv6}, ${unused.IPv6} } ip6 hoplimit < 63 counter name returned drop
      }
    }`),
  ]);
  const web = await lab.service({ type: 'LoadBalancer', loadBalancerIPs: served, endpoints: [pods.a1] });
  await all([
    expectPaths(lab, served, Object.values(nodes)),
    expectPaths(lab, { IPv4: '198.18.250.0/24', IPv6: 'fd00:18::fa:0/112' }, [c]),
  ]);
  const client = distantClient(lab, 1);
  const countReturned = async (): Promise<number> => {
    await eachPath((path) => [served, unused].map((each) => expectTraffic(client, at(each, 81, path), 'dropped')));
    return Number(/packets (\d+)/.exec(await router.nft('reset counter inet loops returned'))?.[1]);
  };
  assert.equal(await countReturned(), 0);

  for (const host of [outside, c]) lab.serve(host, { port: POD_PORT, protocols: ['TCP'] });
  await eachPath(
    (path) => [
      ...[c, c1].map((from) => expectTraffic(from, at(beyond, POD_PORT, path), { reaches: [outside] })),
      expectTraffic(outside.from(beyond), web.loadBalancer(path), { reaches: [pods.a1] }),
      expectTraffic(client, at(onNode, POD_PORT, path), { reaches: [c] }),
      expectTraffic(client, at(inPod, POD_PORT, path), { reaches: [c2] }),
    ],
    TCP_PATHS,
  );

  // Node b stands in for a pod of c on a bridge that c shares with the router.
  const { b } = nodes;
  const bridged = dual((family) => c1.addresses[family].replace(/\w+$/, '99'));
  await all([
    b.addAddresses(bridged, 'lo'),
    b.ip(...inBoth((family) => `route add ${beyond[family]} via ${c.addresses[family]}`)),
    c.ip(...inBoth((family) => `route add ${bridged[family]} via ${b.addresses[family]}`)),
  ]);
  await eachPath(
    (path) => expectTraffic(b.from(bridged), at(beyond, POD_PORT, path), { reaches: [outside] }),
    TCP_PATHS,
  );

  const countTables = async () => (await c.nft('list tables')).match(/fairlead-bgp/g)?.length ?? 0;
  await c.nft('delete table ip fairlead-bgp; delete table ip6 fairlead-bgp');
  await until('the tables are back', async () => (await countTables()) === 2);
  // BIRD goes on for the length of its lease, which shows what becomes of the packets without them.
  await c.proxy.restart();
  await until('the tables are gone', async () => (await countTables()) === 0);
  assert.ok((await countReturned()) > 0);
}
