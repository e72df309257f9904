// Each field of MetalLB's BGP resources as a real peer sees it, what becomes of wrong ones, and what doctor says.
import assert from 'node:assert/strict';
import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { all, eventually, type Lab, METRICS_PORT, type Scenario, until } from '../../../src/conformance/index.js';
import type { Explanation } from '../../../src/diagnose/explain/explain.js';
import { STATUS_ROUTE } from '../../../src/model/status.js';
import { doctor, resultOf, startCommand } from '../diagnosis/support.js';
import { expectEvent } from './allocating.js';
import {
  birdFolderOf,
  inZone,
  NAMESPACE,
  NO_PROXIES,
  prepareResources,
  resource,
  secret,
  speaking,
} from './resources.js';
import { BirdRouter, expectPaths, NODES_AS, peer, ROUTER_AS, startBird, startSpeakers } from './router.js';

/** It would end BIRD's statement, or begin a comment, if it were not kept as text. */
const PASSWORD = "p;}w #\\ é'/*";
const lan = (number: number): string => `192.168.50.${number}`;
const balancer = (lab: Lab, IPv4: string, more = {}) =>
  lab.service({
    type: 'LoadBalancer',
    loadBalancerIPs: { IPv4, IPv6: `fd00:18::${IPv4.split('.').slice(2).join(':')}` },
    endpoints: [lab.pods.c1],
    ...more,
  });
const expectTold = (lab: Lab, name: string, reason: string, note: RegExp) =>
  expectEvent(lab, { spec: { namespace: NAMESPACE, name } }, reason, note);

async function fields(lab: Lab): Promise<void> {
  const { a } = lab.nodes;
  const from = a.addresses.IPv4;
  await all([
    lab.cluster.router.ip(
      `addr add ${lan(201)}/24 dev lan`,
      `addr add ${lan(202)}/24 dev lan`,
      'addr add 203.0.113.1/32 dev lo',
    ),
    a.ip(`addr add ${lan(21)}/24 dev eth0`),
    prepareResources(lab),
  ]);
  const router = new BirdRouter(lab, [
    { name: 'plain', from, at: lan(1), options: `direct; password "${PASSWORD}";` },
    { name: 'inner', from: lan(21), at: lan(201), localAs: NODES_AS, port: 1179 },
    { name: 'west', from, at: lan(202) },
    { name: 'far', from, at: '203.0.113.1', peerAs: 4200000001, options: 'multihop;' },
    { name: 'six', from: a.addresses.IPv6, at: lab.cluster.router.addresses.IPv6 },
  ]);
  const timers = { holdTime: '1m', keepaliveTime: '7s', connectTime: '2s' };
  const plain = { passwordSecret: { name: 'bgp' }, routerID: '10.9.8.7', ...timers };
  const aggregates = { aggregationLength: 24, aggregationLengthV6: 112, communities: ['keep', 'large:1:2:3'] };
  const resources = [
    secret('bgp', PASSWORD),
    resource(
      'IPAddressPool',
      'gold',
      { addresses: ['198.18.1.0/24', 'fd00:18::1:0/112'] },
      { labels: { tier: 'gold' } },
    ),
    resource('IPAddressPool', 'grey', { addresses: ['198.18.2.1 - 198.18.2.9'] }),
    resource('IPAddressPool', 'calico', { addresses: ['198.18.3.0/24'] }),
    resource('Community', 'names', { communities: [{ name: 'keep', value: '65535:65282' }] }),
    resource('BGPAdvertisement', 'wide', {
      ipAddressPoolSelectors: [{ matchLabels: { tier: 'gold' } }],
      ...aggregates,
    }),
    resource('BGPAdvertisement', 'chosen', {
      ...{ ipAddressPools: ['grey'], peers: ['inner'], localPref: 250, communities: ['64512:7'] },
      ...{
        nodeSelectors: [inZone('east')],
        serviceSelectors: [{ matchExpressions: [{ key: 'public', operator: 'Exists' }] }],
      },
    }),
    resource('BGPAdvertisement', 'western', { ipAddressPools: ['calico'], nodeSelectors: [inZone('west')] }),
    peer('plain', lan(1), plain),
    peer('inner', lan(201), { peerASN: undefined, dynamicASN: 'internal', sourceAddress: lan(21), peerPort: 1179 }),
    peer('west', lan(202), { nodeSelectors: [inZone('west')] }),
    peer('far', '203.0.113.1', {
      peerASN: undefined,
      dynamicASN: 'external',
      localASN: 4200000001,
      ebgpMultiHop: true,
    }),
    peer('six', lab.cluster.router.addresses.IPv6),
    peer('red', lan(203), { vrf: 'red' }),
    peer('unnumbered', '', { peerAddress: undefined, interface: 'eth0' }),
    resource('BFDProfile', 'echo', { echoMode: true, echoInterval: 50, minimumTtl: 254 }),
  ];
  await lab.apply(...resources);
  const [bird] = await startSpeakers(lab, [a]);
  const [, chosen] = await all([
    balancer(lab, '198.18.1.7'),
    balancer(lab, '198.18.2.1', { labels: { public: '' } }),
    balancer(lab, '198.18.2.2'),
    balancer(lab, '198.18.3.1'),
  ]);
  const aggregate = /198\.18\.1\.0\/24.*community: \(65535,65282\).*large_community: \(1, 2, 3\)/s;
  await router.expect('show route all protocol plain', aggregate, /as_path: 64512\n/);
  await router.expect('show route all protocol inner 198.18.2.1/32', /local_pref: 250/, /community: \(64512,7\)/);
  await router.expect('show route all protocol far', /as_path: 4200000001\n/);
  await router.expect('show route protocol six', /fd00:18::1:0\/112/);
  await router.expect('show protocols all plain', /Neighbor ID: +10\.9\.8\.7/, /Hold timer: .*\/60\n/, / 1 imported/);
  await router.expect('show protocols all inner', / 2 imported/);
  await router.expect('show protocols west', /Passive/);
  assert.match(
    await a.run('birdc', ['-s', join(birdFolderOf(lab, a), 'bird.ctl'), 'show protocols all']),
    /Keepalive timer: .*\/7\n/,
  );
  await all([
    expectTold(lab, 'red', 'InvalidResource', /spec\.vrf is not supported/),
    expectTold(lab, 'unnumbered', 'InvalidResource', /spec\.interface is not supported/),
    ...[/echoMode/, /echoInterval/, /minimumTtl/].map((field) => expectTold(lab, 'echo', 'FieldIgnored', field)),
    expectTold(lab, 'plain', 'SessionUp', /node "a"/),
    expectEvent(lab, chosen, 'nodeAssigned', /protocol "bgp"/),
  ]);
  const { balancer: addresses, behind } = await resultOf<Explanation>(
    startCommand(a, ['explain', '--json', chosen.id]),
  );
  assert.deepEqual(addresses[0]?.routes, [
    'by BGP from a, b: 198.18.2.1/32 to inner',
    'by BGP from c: not advertised, since no BGPAdvertisement of the address selects the node',
  ]);
  assert.deepEqual(behind, []);

  // A typing error, then the loss of everything as when a CRD is deleted, then a restart on top of that.
  const before = await router.history();
  await lab.apply(peer('plain', lan(1), { ...plain, holdTime: 'soon' }), secret('bgp', `${PASSWORD}"`));
  await expectTold(lab, 'plain', 'InvalidResource', /spec\.holdTime must be a time.*last good state stays/);
  await lab.delete(...resources);
  await all(['gold', 'wide', 'six'].map((name) => expectTold(lab, name, 'ResourceDeleted', /stays in force/)));
  const shown = [a.proxy.log, bird?.log];
  for (const path of ['/metrics', '/configz', STATUS_ROUTE]) shown.push((await a.proxy.get(METRICS_PORT, path)).body);
  assert.doesNotMatch(shown.join('\n'), /p;\}w/);
  assert.equal(statSync(join(birdFolderOf(lab, a), 'bird.conf')).mode & 0o077, 0);
  await a.proxy.restart(speaking(lab, a));
  await eventually(async () => assert.equal(await a.proxy.metric('fairlead_bgp_session_up'), 4));
  assert.deepEqual(await router.history(), before);

  const annotations = { 'fairlead/forget-deleted': '' };
  await lab.apply(resource('IPAddressPool', 'last', { addresses: ['198.18.9.0/24'] }, { annotations }));
  await until('the sessions have ended', async () => !(await router.ask('show protocols')).includes('Established'));
}

async function restartsAndFaults(lab: Lab): Promise<void> {
  const { a } = lab.nodes;
  const { router: host } = lab.cluster;
  const from = a.addresses.IPv4;
  await all([
    host.ip(...[201, 202, 203, 204, 205, 206, 207].map((number) => `addr add ${lan(number)}/24 dev lan`)),
    host.nft(`table ip wall {
      set seen { typeof ip daddr . ip ttl . th sport . th dport; flags dynamic; size 4096; }
      chain in {
        type filter hook input priority 0;
        th dport { 179, 3784 } add @seen { ip daddr . ip ttl . th sport . th dport }
        ip daddr ${lan(203)} tcp dport 179 drop
        ip daddr ${lan(206)} ip saddr != ${from} drop
      }
    }`),
    a.ip(`addr add ${lan(208)}/24 dev eth0`),
    a.nft(`table ip pods { chain out { type nat hook postrouting priority srcnat;
      ip saddr ${a.podCidrs.IPv4} ip daddr ${lan(206)} masquerade; }; }`),
    prepareResources(lab),
  ]);
  const router = new BirdRouter(lab, [
    { name: 'good', from, at: lan(1), options: 'direct; graceful restart on;' },
    { name: 'number', from, at: lan(201) },
    { name: 'word', from, at: lan(202), options: 'direct; password "theirs";' },
    { name: 'wall', from, at: lan(203) },
    { name: 'taken', from, at: lan(204) },
    { name: 'locked', from, at: lan(205), options: 'direct; password "theirs";' },
    { name: 'shy', from, at: lan(206), options: 'direct; password "theirs";' },
    { name: 'stranger', from, at: lan(207), peerAs: 64999, options: 'direct; password "ours";' },
  ]);
  const other = `router id ${from}; protocol device {}
    protocol bgp { local as ${NODES_AS}; neighbor ${lan(204)} as ${ROUTER_AS}; connect delay time 1; ipv4 { import none; export none; }; }`;
  const stem = join(lab.cluster.folder, 'other');
  writeFileSync(`${stem}.conf`, other);
  a.spawn('bird', ['-f', '-c', `${stem}.conf`, '-s', `${stem}.ctl`]);
  await router.expect('show protocols taken', /Established/);
  await lab.apply(
    resource('IPAddressPool', 'all', { addresses: ['198.18.1.0/24'] }),
    resource('BGPAdvertisement', 'all'),
    peer('good', lan(1), { enableGracefulRestart: true }),
    resource('BFDProfile', 'active'),
    resource('BFDProfile', 'passive', { passiveMode: true }),
    peer('number', lan(201), { peerASN: 64999, bfdProfile: 'active' }),
    peer('word', lan(202), { password: 'ours', connectTime: '10m', bfdProfile: 'passive' }),
    peer('wall', lan(203), { connectTime: '1s', ebgpMultiHop: true }),
    peer('taken', lan(204)),
    peer('locked', lan(205)),
    peer('shy', lan(206), { password: 'ours' }),
    peer('stranger', lan(207), { password: 'ours' }),
  );
  const [first] = await startSpeakers(lab, [a], '--lb-lease-duration=8s');
  await balancer(lab, '198.18.1.1', { families: ['IPv4'], endpoints: [lab.pods.a1] });
  const address = { IPv4: '198.18.1.1' };
  await expectPaths(lab, address, [a]);
  // Three fields show only on the wire. Each attempt to connect has a port of its own.
  await eventually(async () => {
    const seen = await host.run('nft', ['list', 'set', 'ip', 'wall', 'seen']);
    const ttlsAt = (number: number, port: number) =>
      [...seen.matchAll(new RegExp(`${lan(number)} . (\\d+) . \\d+ . ${port}\\b`, 'g'))].map(([, ttl]) => Number(ttl));
    assert.deepEqual(ttlsAt(203, 179).slice(0, 3), [64, 64, 64], 'ebgpMultiHop and a short connectTime');
    assert.deepEqual(ttlsAt(202, 179), [1], 'one hop and a long connectTime');
    assert.deepEqual([ttlsAt(201, 3784), ttlsAt(202, 3784)], [[255], []], 'passiveMode');
  });
  const causes = async (...flags: string[]) =>
    (await doctor(a, ...flags)).findings.filter(({ code }) => /^(bgp|bird)-/.test(code)).map(({ summary }) => summary);
  await eventually(async () => {
    assert.deepEqual((await causes()).map((text) => text.replace('The BGP session with ', '')).sort(), [
      'locked is down: the router expects a password',
      'number is down: the router has another AS',
      'shy is down: the password is wrong, or else port 179 is blocked',
      'stranger is down: the router expects another AS of this node',
      'taken is down: another speaker runs on this node',
      'wall is down: port 179 is blocked',
      'word is down: the password is wrong',
    ]);
  }, 60_000);
  await host.nft('flush set ip wall seen');
  assert.match(String(await causes('--probes=none')), /word is down: it takes TCP probes to tell why/);
  assert.doesNotMatch(await host.run('nft', ['list', 'set', 'ip', 'wall', 'seen']), new RegExp(`${lan(202)} . 64 `));

  // As a kubelet does it, the signal goes to the first process alone.
  process.kill(first?.pid ?? assert.fail('BIRD did not start'), 'SIGTERM');
  await first?.ended;
  await router.expect('show protocols all good', /Neighbor graceful restart active/);
  await expectPaths(lab, address, [a]);
  assert.deepEqual(await causes(), ['BIRD cannot be steered']);
  startBird(lab, a);
  await router.expect('show protocols all good', /Established/, / 1 imported/);

  await a.proxy.kill();
  await expectPaths(lab, address, []);
}

const OURS = {
  tier: 'fairlead',
  needs: ['fairlead', 'api-server'],
  sharing: 'fresh',
  sameInEveryMode: true,
  proxies: NO_PROXIES,
  limitMs: 240_000,
} as const;

export const scenarios: Scenario[] = [
  {
    ...OURS,
    id: 'bgp-fields',
    title: "A peer sees each field's effect, or an Event names it. Broken and deleted resources end no session",
    run: fields,
  },
  {
    ...OURS,
    id: 'bgp-faults',
    title: 'doctor says why a session is down. Routes outlast a graceful restart of BIRD, and not a proxy that is gone',
    run: restartsAndFaults,
  },
];
