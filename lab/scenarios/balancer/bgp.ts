// Traffic through a router that learns the addresses by BGP.
import assert from 'node:assert/strict';
import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FAMILIES } from '../../../src/base/address.js';
import {
  all,
  eachPath,
  eventually,
  expectTraffic,
  type Lab,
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
import { dropsStrays } from './bgp-strays.js';
import { prepareResources, resource, speaking } from './resources.js';
import {
  addressesOf,
  BGP_SCENARIO,
  BirdRouter,
  distantClient,
  expectPaths,
  NODES_AS,
  POOL,
  peer,
  ROUTER_AS,
  routeThroughRouter,
  startSpeakers,
} from './router.js';
import { cutOff } from './support.js';

/** So many clients all miss one of three paths less than once in a million times. */
const CLIENTS = 40;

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

export const scenarios: Scenario[] = [
  {
    ...BGP_SCENARIO,
    id: 'bgp-serves',
    title:
      'A router spreads clients over the nodes under both policies, through a restart and a rolling update, and no packet loops',
    run: serves,
  },
  {
    ...BGP_SCENARIO,
    id: 'bgp-node-lost',
    title: "BFD takes a silent node's routes away. Its UDP flows keep their pods, and its TCP connections are reset",
    sameInEveryMode: true,
    run: losesNode,
  },
  {
    ...BGP_SCENARIO,
    id: 'bgp-frr',
    title: 'FRR learns both families over one session, with a password and BFD',
    sameInEveryMode: true,
    run: peersWithFrr,
  },
];
