// Traffic through a router that learns the addresses by BGP. BGP_ADDRESSES=5000 makes `bgp-scale` the long run.
import assert from 'node:assert/strict';
import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FAMILIES } from '../../../src/base/address.js';
import { ManifestsBacking } from '../../../src/conformance/cluster/backing.js';
import {
  all,
  at,
  both,
  type Dual,
  dual,
  eachPath,
  eventually,
  expectTraffic,
  inBoth,
  type Lab,
  nodeObject,
  POD_PORT,
  probe,
  type Scenario,
  type Service,
  TCP_PATHS,
  TCP4,
  terminating,
  UDP_PATHS,
  until,
  whoAnswered,
} from '../../../src/conformance/index.js';
import { inZone, NO_PROXIES, prepareResources, resource, speaking } from './resources.js';
import {
  BirdRouter,
  COPY_TABLE,
  distantClient,
  expectPaths,
  NODES_AS,
  ROUTED,
  ROUTER_AS,
  routeThroughRouter,
  startBird,
  startSpeakers,
} from './router.js';
import { cutOff } from './support.js';

const ADDRESSES = Number(process.env.BGP_ADDRESSES ?? 50);
/** One at a time, each timed. */
const ADDED = Math.max(9, Math.round(ADDRESSES / 50));
/** So many clients all miss one of three paths less than once in a million times. */
const CLIENTS = 40;
const POOL = [resource('IPAddressPool', 'routed', { addresses: both(ROUTED) }), resource('BGPAdvertisement', 'all')];

const peer = (name: string, peerAddress: string, more = {}) =>
  resource('BGPPeer', name, { myASN: NODES_AS, peerASN: ROUTER_AS, peerAddress, ...more });
const addressesOf = ({ spec }: Service) => spec.loadBalancerIPs ?? assert.fail('it is no LoadBalancer');
const clientsOf = (lab: Lab) => Array.from({ length: CLIENTS }, (_, index) => distantClient(lab, index + 1));

async function peerWithAll(lab: Lab, hasBfd: boolean): Promise<BirdRouter> {
  const [nodes, { addresses }] = [Object.values(lab.nodes), lab.cluster.router];
  const options = `direct; ${hasBfd ? 'bfd on;' : ''}`;
  const sessions = nodes.flatMap((node) =>
    FAMILIES.map((family) => ({
      name: node.name + family,
      from: node.addresses[family],
      at: addresses[family],
      options,
    })),
  );
  const router = new BirdRouter(lab, sessions);
  await all([prepareResources(lab), routeThroughRouter(lab)]);
  const more = { bfdProfile: hasBfd ? 'usual' : undefined };
  await lab.apply(
    ...POOL,
    resource('BFDProfile', 'usual'),
    peer('four', addresses.IPv4, more),
    peer('six', addresses.IPv6, more),
  );
  await startSpeakers(lab, nodes);
  return router;
}

async function serves(lab: Lab): Promise<void> {
  const { a, b, c } = lab.nodes;
  const { a2, b2, c2 } = lab.pods;
  const router = await peerWithAll(lab, false);
  const clients = clientsOf(lab);
  const [web, edge, empty] = await all([
    lab.service({ type: 'LoadBalancer', endpoints: [a2, b2] }),
    lab.service({ type: 'LoadBalancer', endpoints: [a2, b2], externalTrafficPolicy: 'Local' }),
    lab.service({ type: 'LoadBalancer', endpoints: [] }),
  ]);
  await all([expectPaths(lab, addressesOf(web), [a, b, c]), expectPaths(lab, addressesOf(edge), [a, b])]);
  await expectPaths(lab, addressesOf(empty), []);
  await eachPath((path) =>
    eventually(async () => {
      const ask = (service: Service) => all(clients.map((client) => probe(client, service.loadBalancer(path))));
      const [spread, local] = [await ask(web), await ask(edge)];
      assert.deepEqual([...new Set(spread.map(whoAnswered))].sort(), ['a2', 'b2']);
      assert.deepEqual([...new Set(local.map(whoAnswered))].sort(), ['a2', 'b2']);
      const entries = spread.map(
        (each) => each.kind === 'answered' && [a, b, c].find((node) => node.owns(each.sees))?.name,
      );
      assert.deepEqual([...new Set(entries)].sort(), ['a', 'b', 'c']);
      assert.ok(local.every((each, index) => each.kind === 'answered' && clients[index]?.owns(each.sees)));
    }),
  );

  const targets = [web, edge].flatMap((service) => TCP_PATHS.map((path) => service.loadBalancer(path)));
  const streams = targets.map((target, index) => lab.stream(distantClient(lab, index + 1), target, { everyMs: 40 }));
  const before = await router.history();
  await a.proxy.kill();
  await lab.cluster.runProxies({ a: speaking(lab, a), b: speaking(lab, b), c: speaking(lab, c) });
  await until('a steers BIRD again', async () => (await a.proxy.metric('fairlead_bgp_advertised_prefixes')) === 4);
  assert.deepEqual(await router.history(), before, 'a restart withdrew a route or ended a session');

  // A rolling update of both. Under the Local policy a node withdraws while its last pod still serves.
  for (const { endpoints, nodes, ended } of [
    { endpoints: [terminating(a2), b2], nodes: [b] },
    { endpoints: [b2, c2], nodes: [b, c], ended: a2 },
    { endpoints: [terminating(b2), c2], nodes: [c] },
    { endpoints: [c2], nodes: [c], ended: b2 },
  ]) {
    await all([web, edge].map((service) => service.update({ endpoints })));
    await all([expectPaths(lab, addressesOf(edge), nodes), expectPaths(lab, addressesOf(web), [a, b, c])]);
    await ended?.nft(
      `table inet ended { chain in { type filter hook input priority 0; tcp dport ${POD_PORT} drop; }; }`,
    );
    await all(streams.map((stream) => stream.advance(3)));
  }
  await all(streams.map((stream) => stream.expectNoFailure()));

  // When the only pod moves, its node gives the next a second to advertise. A slow machine only lengthens that.
  const movedAt = performance.now();
  await edge.write({ endpoints: [terminating(c2), lab.pods.a1] });
  await expectPaths(lab, addressesOf(edge), [a]);
  assert.ok(performance.now() - movedAt >= 1000, 'c withdrew at once');

  await dropsStrays(lab);
}

/** Node c advertises an aggregate, in which real hosts have addresses too. */
async function dropsStrays(lab: Lab): Promise<void> {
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

async function losesNode(lab: Lab): Promise<void> {
  const { a, b, c } = lab.nodes;
  const { a1, a2, b1 } = lab.pods;
  const router = await peerWithAll(lab, true);
  const clients = clientsOf(lab);
  const [hashed, random] = await all([
    lab.service({ type: 'LoadBalancer', endpoints: [a1, a2, b1] }),
    lab.service({ type: 'LoadBalancer', endpoints: [a1, a2, b1], annotations: { 'fairlead/scheduler': 'random' } }),
  ]);
  await all([hashed, random].map((each) => expectPaths(lab, addressesOf(each), [a, b, c])));
  await router.expect('show bfd sessions', /(?:.* Up .*\n){6}/);
  const podsOf = (client: (typeof clients)[number], service: Service) =>
    all(
      UDP_PATHS.map((path) =>
        eventually(async () => {
          const outcome = await probe(client, service.loadBalancer(path), {
            sourcePort: service === hashed ? 5000 : 5001,
          });
          return outcome.kind === 'answered' ? outcome.by : assert.fail(`${client.name} got no answer`);
        }),
      ),
    );
  const flows = async (service: Service) => (await all(clients.map((client) => podsOf(client, service)))).flat();
  const before = { hashed: await flows(hashed), random: await flows(random) };
  const held = await all(clients.map((client) => lab.hold(client, hashed.loadBalancer(TCP4))));
  const throughC = held.filter(({ sees }) => c.owns(sees));

  await cutOff(lab, c);
  const cutAt = performance.now();
  const kernelRoutes = () => lab.cluster.router.run('ip', ['route', 'show', addressesOf(hashed).IPv4]);
  // The pauses of `eventually` grow, and would blur the figure.
  while ((await kernelRoutes()).includes(c.addresses.IPv4) && performance.now() - cutAt < 5000) await sleep(10);
  lab.findings.silentNodeMs = Math.round(performance.now() - cutAt);
  await all([hashed, random].map((each) => expectPaths(lab, addressesOf(each), [a, b])));
  await router.expect('show protocols cIPv4', /BFD session down/);
  const moved = async (name: 'hashed' | 'random', service: Service) =>
    (await flows(service)).filter((pod, index) => pod !== before[name][index]).length;
  const changedPod = { hashed: await moved('hashed', hashed), random: await moved('random', random) };
  console.log(
    `Routes gone after ${lab.findings.silentNodeMs} ms. Of ${before.hashed.length} UDP flows, these changed pod:`,
    changedPod,
  );
  assert.equal(changedPod.hashed, 0);
  assert.ok(changedPod.random > 0);
  // The pod now sees another node's address, so no scheduler can save these.
  await all(throughC.map((connection) => assert.rejects(connection.echo(), /broke/)));
  assert.ok(throughC.length > 0);
}

async function peersWithFrr(lab: Lab): Promise<void> {
  const { a, b } = lab.nodes;
  const { router } = lab.cluster;
  const neighbours = [a, b].map(({ addresses }) => ` neighbor ${addresses.IPv4} peer-group nodes`);
  const configurations = {
    zebra: [],
    bfdd: [],
    bgpd: [
      `router bgp ${ROUTER_AS}`,
      ' no bgp ebgp-requires-policy',
      ' neighbor nodes peer-group',
      ...[`remote-as ${NODES_AS}`, 'password s3cret', 'passive', 'bfd'].map((line) => ` neighbor nodes ${line}`),
      ...neighbours,
      ' address-family ipv6 unicast',
      '  neighbor nodes activate',
      '  neighbor nodes route-map global in',
      'route-map global permit 10',
      ' set ipv6 next-hop prefer-global',
    ],
  };
  // FRR gives root up, and keeps some sockets at a fixed place in the lab's private /run.
  const home = '/run/frr';
  mkdirSync(home, { recursive: true });
  chmodSync(home, 0o777);
  for (const [name, lines] of Object.entries(configurations)) {
    writeFileSync(join(home, `${name}.conf`), `${lines.join('\n')}\n`);
    const daemon = router.spawn(`/usr/lib/frr/${name}`, [
      '-f',
      join(home, `${name}.conf`),
      '-P',
      '0',
      '--log',
      'stdout',
    ]);
    await eventually(() =>
      router.run('vtysh', ['-d', name, '-c', 'show version']).catch(() => assert.fail(daemon.log)),
    );
  }
  await all([prepareResources(lab), routeThroughRouter(lab)]);
  await lab.apply(
    ...POOL,
    resource('BFDProfile', 'calm', {
      receiveInterval: 700,
      transmitInterval: 800,
      detectMultiplier: 9,
      passiveMode: true,
    }),
    peer('frr', router.addresses.IPv4, { password: 's3cret', bfdProfile: 'calm', dualStackAddressFamily: true }),
  );
  await startSpeakers(lab, [a, b]);
  const web = await lab.service({ type: 'LoadBalancer', endpoints: [lab.pods.c1] });
  await expectPaths(lab, addressesOf(web), [a, b]);
  await eachPath((path) =>
    eventually(() => expectTraffic(distantClient(lab, 1), web.loadBalancer(path), { reaches: [lab.pods.c1] })),
  );
  await eventually(async () => {
    const peers = JSON.parse(await router.run('vtysh', ['-d', 'bfdd', '-c', 'show bfd peers json']));
    const told = ['status', 'remote-receive-interval', 'remote-transmit-interval', 'remote-detect-multiplier'];
    const expected = ['up', 700, 800, 9];
    assert.deepEqual(
      peers.map((each: Record<string, unknown>) => told.map((field) => each[field])),
      [expected, expected],
    );
  });
}

/** From manifests, since an API server takes minutes to be given so many. */
async function scales(lab: Lab): Promise<void> {
  const { a } = lab.nodes;
  const gateways = { a: lab.cluster.router.addresses.IPv4, twin: '192.168.50.201' };
  await all([routeThroughRouter(lab), lab.cluster.router.ip(`addr add ${gateways.twin}/24 dev lan`)]);
  const router = new BirdRouter(
    lab,
    Object.entries(gateways).map(([name, at]) => ({ name, from: a.addresses.IPv4, at })),
  );
  const parent = join(lab.cluster.folder, 'own');
  mkdirSync(parent);
  const files = new ManifestsBacking(parent);
  const spec = { type: 'LoadBalancer', families: ['IPv4'], externalIPs: undefined, endpoints: [lab.pods.a1] } as const;
  const draft = () => lab.draft({ ...spec, ports: [{ protocol: 'TCP', port: 80, nodePort: 0 }] });
  const add = (name: string, items: object[]) =>
    files.apply({ apiVersion: 'v1', kind: 'List', metadata: { name }, items });
  const services = Array.from({ length: ADDRESSES }, draft);
  const tagging = (name: string, community: string, more = {}) =>
    files.apply(resource('BGPAdvertisement', name, { communities: [community, 'large:1:2:3'], ...more }));
  await tagging('tagged', '1:1', { localPref: 7 });
  await tagging('marked', '2:2', { serviceSelectors: [{ matchLabels: { marked: 'yes' } }] });
  const peers = Object.entries(gateways).map(([name, address]) => peer(name, address));
  await add('first', [nodeObject(a), ...POOL, ...peers, ...services.flatMap(({ objects }) => objects)]);
  const startedAt = performance.now();
  startBird(lab, a);
  a.proxy.start({
    ...speaking(lab, a, ...files.sourceFlags, '--v=2', '--logging-format=json'),
    without: ['--kubeconfig'],
  });
  await router.expect('show protocols all a', new RegExp(` ${ADDRESSES} imported`));
  const firstSeconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  for (const service of services.filter((_, index) => index % Math.ceil(ADDRESSES / 10) === 0))
    await eventually(() => expectTraffic(distantClient(lab, 1), service.loadBalancer(), { reaches: [lab.pods.a1] }));

  const delays: number[] = [];
  const added = Array.from({ length: ADDED }, draft);
  for (const service of added) {
    const logged = a.proxy.log.length;
    await add(service.spec.name, service.objects);
    const synced = await eventually(
      () => /^.*"Synced".*"changed":1.*$/m.exec(a.proxy.log.slice(logged))?.[0] ?? assert.fail('no sync'),
    );
    const route = await router.expect(`show route ${addressesOf(service).IPv4}/32`, /\[a /);
    const { ts, milliseconds } = JSON.parse(synced);
    delays.push(Math.round(Date.parse(/\[a (.*?)\]/.exec(route)?.[1] ?? '') - (ts - milliseconds)));
  }
  delays.sort((x, y) => x - y);
  console.log(
    `${ADDRESSES} addresses were routed ${firstSeconds} s after the start. From the start of a sync to its route, ${ADDED} more took a median of ${delays[ADDED >> 1]} ms and at most ${delays.at(-1)} ms.`,
  );
  await router.expect(
    'show protocols all a',
    new RegExp(` ${ADDRESSES + ADDED} imported`),
    new RegExp(`Import updates: +${ADDRESSES + ADDED} `),
    /Import withdraws: +0 /,
  );

  // Other attributes, for one prefix after another and then for all, withdraw none.
  const expectTagged = (community: string, count: number) =>
    router.expect(`show route protocol a where (${community}) ~ bgp_community count`, new RegExp(`^${count} of `, 'm'));
  const before = await router.history();
  for (const [index, marked, count] of [
    [0, 'yes', 1],
    [1, 'yes', 2],
    [0, 'no', 1],
    [1, 'no', 0],
  ] as const) {
    const service = added[index] ?? assert.fail();
    service.spec = { ...service.spec, labels: { marked } };
    await add(service.spec.name, service.objects);
    await expectTagged('2,2', count);
  }
  await tagging('tagged', '3:3');
  await all([expectTagged('3,3', ADDRESSES + ADDED), expectTagged('1,1', 0)]);
  assert.deepEqual(await router.history(), before);
}

const OURS = {
  tier: 'fairlead',
  needs: ['fairlead'],
  sharing: 'fresh',
  proxies: NO_PROXIES,
  limitMs: 240_000,
} as const;

export const scenarios: Scenario[] = [
  {
    ...OURS,
    id: 'bgp-serves',
    title:
      'A router spreads clients over the nodes under both policies, through a restart and a rolling update, and no packet loops',
    run: serves,
  },
  {
    ...OURS,
    id: 'bgp-node-lost',
    title: "BFD takes a silent node's routes away. Its UDP flows keep their pods, and its TCP connections are reset",
    sameInEveryMode: true,
    run: losesNode,
  },
  {
    ...OURS,
    id: 'bgp-frr',
    title: 'FRR learns both families over one session, with a password and BFD',
    sameInEveryMode: true,
    run: peersWithFrr,
  },
  {
    ...OURS,
    id: 'bgp-scale',
    title: 'Many addresses are advertised from manifests to two peers, and one more or a new community withdraws none',
    sameInEveryMode: true,
    run: scales,
  },
];
