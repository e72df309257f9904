// Many addresses by BGP. BGP_ADDRESSES=5000 makes it the long run.
import assert from 'node:assert/strict';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { ManifestsBacking } from '../../../src/conformance/cluster/backing.js';
import { all, eventually, expectTraffic, type Lab, nodeObject, type Scenario } from '../../../src/conformance/index.js';
import { resource, speaking } from './resources.js';
import {
  addressesOf,
  BGP_SCENARIO,
  BirdRouter,
  distantClient,
  POOL,
  peer,
  routeThroughRouter,
  startBird,
} from './router.js';

const ADDRESSES = Number(process.env.BGP_ADDRESSES ?? 50);
/** One at a time, each timed. */
const ADDED = Math.max(9, Math.round(ADDRESSES / 50));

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

export const scenarios: Scenario[] = [
  {
    ...BGP_SCENARIO,
    id: 'bgp-scale',
    title: 'Many addresses are advertised from manifests to two peers, and one more or a new community withdraws none',
    sameInEveryMode: true,
    run: scales,
  },
];
