// The annotations `fairlead/port-ranges` and `fairlead/affinity-scope`. Each scenario has its own ports in the pods.

import assert from 'node:assert/strict';
import { PROTOCOLS } from '../../../src/base/address.js';
import {
  all,
  at,
  type Dual,
  eachPath,
  eventually,
  expectTraffic,
  FAMILIES_AND_PROTOCOLS,
  type Lab,
  lanAddresses,
  nextServiceAddresses,
  OUTSIDE_CIDRS,
  outsideCidrs,
  type Pod,
  probe,
  probeMany,
  type Scenario,
  type Service,
  type ServiceSpec,
  TCP_PATHS,
  tally,
  UDP_PATHS,
  until,
  whoAnswered,
} from '../../../src/conformance/index.js';

const RANGES = 'fairlead/port-ranges';
const SCOPE = 'fairlead/affinity-scope';

const inAllProtocols = (span: string) => ({ [RANGES]: PROTOCOLS.map((name) => `${name}/${span}`).join(',') });
const named = (pod: Pod, port: number) => ({ name: `${pod.name}:${port}` });

/** Each server answers with its pod and its port. */
function listen(lab: Lab, pods: readonly Pod[], ports: readonly number[]): void {
  for (const pod of pods) for (const port of ports) lab.serve(pod, { port, protocols: PROTOCOLS, ...named(pod, port) });
}

function exposed(lab: Lab, spec: ServiceSpec): Promise<Service> {
  return lab.service({ type: 'LoadBalancer', ...spec });
}

function addressesOf({ spec }: Service): [clusterIPs: Dual, balancer: Dual, external: Dual] {
  return [spec.clusterIPs, spec.loadBalancerIPs as Dual, spec.externalIPs as Dual];
}

function expectWarning(lab: Lab, pattern: RegExp): Promise<void> {
  return until(`node a warns ${pattern}`, () => pattern.test(lab.nodes.a.proxy.log));
}

async function bothEnds(lab: Lab): Promise<void> {
  const { a1, c1 } = lab.pods;
  listen(lab, [c1], [1999, 2000, 2999, 3000]);
  const service = await exposed(lab, { endpoints: [c1], annotations: inAllProtocols('2000-2999') });
  for (const client of [a1, lab.nodes.a, lab.outside.via('a')]) {
    await eachPath(
      (path) =>
        addressesOf(service).flatMap((addresses) => [
          ...[2000, 2999].map((port) =>
            expectTraffic(client, at(addresses, port, path), { reaches: [named(c1, port)] }),
          ),
          ...[1999, 3000].map((port) => expectTraffic(client, at(addresses, port, path), 'unanswered')),
        ]),
      FAMILIES_AND_PROTOCOLS,
    );
  }
  await eachPath((path) => [
    expectTraffic(a1, service.clusterIP(path), { reaches: [c1] }),
    expectTraffic(c1, at(service.spec.clusterIPs, 2000, path), { reaches: [named(c1, 2000)], sees: lab.nodes.c }),
    expectTraffic(a1, at(lab.nodes.a, 2000, path), 'refused'),
  ]);
  await service.update({ endpoints: [] });
  await eachPath((path) => expectTraffic(a1, at(service.spec.clusterIPs, 2000, path), 'refused'));
}

async function policies(lab: Lab): Promise<void> {
  const { a1, a2, c1, c2 } = lab.pods;
  listen(lab, [a2, c1, c2], [3100]);
  const service = await exposed(lab, {
    endpoints: [a2, c1, c2],
    externalTrafficPolicy: 'Local',
    sourceRanges: (['b', 'c'] as const).flatMap((node) => Object.values(outsideCidrs(node))),
    annotations: { ...inAllProtocols('3100-3199'), 'fairlead/weights': 'c2=0' },
  });
  const [clusterIPs, balancer] = addressesOf(service);
  const client = lab.outside.via('c');
  await eachPath((path) => [
    expectTraffic(client, at(balancer, 3100, path), { reaches: [named(c1, 3100)], sees: client }),
    ...(['a', 'b'] as const).map((node) => expectTraffic(lab.outside.via(node), at(balancer, 3100, path), 'dropped')),
    expectTraffic(a1, at(clusterIPs, 3100, path), { reaches: [named(a2, 3100), named(c1, 3100)], sees: a1 }),
  ]);
  await service.update({
    sourceRanges: Object.values(OUTSIDE_CIDRS),
    annotations: { ...inAllProtocols('3100-3199'), 'fairlead/scheduler': 'round-robin' },
  });
  await eachPath((path) =>
    expectTraffic(lab.outside.via('a'), at(balancer, 3100, path), { reaches: [named(a2, 3100)] }),
  );
  const turns = tally(await probeMany(a1, at(clusterIPs, 3100), 9));
  assert.deepEqual(turns, { 'a2:3100': 3, 'c1:3100': 3, 'c2:3100': 3 });
}

async function sharedAddress(lab: Lab): Promise<void> {
  const { a1, b1, b2, c1 } = lab.pods;
  listen(lab, [b1, b2, c1], [4000, 4100, 4150, 4199, 4250, 4299]);
  const { externalIPs } = nextServiceAddresses();
  const sharing = (name: string, pod: Pod, port: number, annotations = {}): Promise<Service> =>
    lab.service({ name, externalIPs, endpoints: [pod], annotations, ports: [{ protocol: 'TCP', port }] });
  const expectOwners = (owners: Record<number, Pod | { name: string }>): Promise<void> =>
    eachPath(
      (path) =>
        Object.entries(owners).map(([port, owner]) => {
          const server = 'node' in owner ? named(owner, Number(port)) : owner;
          return expectTraffic(a1, at(externalIPs, Number(port), path), { reaches: [server] });
        }),
      TCP_PATHS,
    );
  const older = await sharing('ranges-a', b1, 81, { [RANGES]: 'tcp/4100-4199' });
  await sharing('ranges-b', b2, 82, { [RANGES]: 'tcp/4000-4299' });
  const declared = await sharing('ranges-c', c1, 4150);
  await expectOwners({ 4000: b2, 4100: b1, 4150: { name: 'c1' }, 4199: b1, 4250: b2, 4299: b2 });
  await expectWarning(
    lab,
    /tcp\/4000-4299 on \S+ is not served where it overlaps tcp\/4100-4199 of Service default\/ranges-a/,
  );

  await declared.update({ endpoints: [] });
  await eachPath((path) => expectTraffic(a1, at(externalIPs, 4150, path), 'refused'), TCP_PATHS);
  await all([declared.delete(), older.update({ annotations: { [RANGES]: 'tcp/4150-4250' } })]);
  await expectOwners({ 4100: b2, 4150: b1, 4250: b1, 4299: b2 });
  await older.delete();
  await expectOwners({ 4150: b2, 4250: b2 });
}

async function nodeAddresses(lab: Lab): Promise<void> {
  const { a, b } = lab.nodes;
  const { a1, c1 } = lab.pods;
  const [secondary, routed] = [lanAddresses(201), nextServiceAddresses().externalIPs];
  listen(lab, [c1], [4400]);
  for (const node of [a, b]) lab.serve(node, { port: 4400, protocols: ['TCP'] });
  const owners = [a.addresses, b.addresses, secondary, routed].map((addresses) => ({
    addresses,
    node: addresses === b.addresses ? b : a,
  }));
  const annotations = { [RANGES]: 'tcp/1-65535' };
  await all(owners.map(({ addresses }) => lab.service({ externalIPs: addresses, endpoints: [c1], annotations })));
  lab.defer(await a.addAddresses(secondary, 'eth0'));
  const localRoutes = (verb: string) =>
    a.ip(...Object.values(routed).map((each) => `route ${verb} local ${each} dev lo`));
  await localRoutes('add');
  lab.defer(() => localRoutes('del'));
  await eachPath(
    (path) =>
      owners.map(({ addresses, node }) =>
        eventually(() => expectTraffic(a1, at(addresses, 4400, path), { reaches: [node] })),
      ),
    TCP_PATHS,
  );
  await expectWarning(lab, /192\.168\.50\.12 gets no port ranges/);
}

async function wrongValue(lab: Lab): Promise<void> {
  const { a1, c1 } = lab.pods;
  listen(lab, [c1], [4500, 4600]);
  const service = await lab.service({ endpoints: [c1], annotations: { [RANGES]: ' 4500 - 4510/UDP\r\nTcp 4600\n' } });
  const { clusterIPs } = service.spec;
  await eachPath((path) => {
    const [open, closed] = path.protocol === 'UDP' ? [4500, 4600] : [4600, 4500];
    return [
      expectTraffic(a1, at(clusterIPs, open, path), { reaches: [named(c1, open)] }),
      expectTraffic(a1, at(clusterIPs, closed, path), 'refused'),
    ];
  });
  await service.update({ annotations: { [RANGES]: 'udp/4500-4510,4600-4610' } });
  await expectWarning(lab, /InvalidPortRanges.*4600-4610.* names no protocol/);
  await eachPath((path) => [
    expectTraffic(a1, service.clusterIP(path), { reaches: [c1] }),
    expectTraffic(a1, at(clusterIPs, 4500, path), 'refused'),
  ]);
}

async function runningFlows(lab: Lab): Promise<void> {
  const { a1, b1, c1 } = lab.pods;
  listen(lab, [b1, c1], [4750, 4760]);
  const service = await exposed(lab, { endpoints: [b1] });
  const [clusterIPs, balancer] = addressesOf(service);
  const flows = UDP_PATHS.flatMap((path) => [
    lab.flow(a1, at(clusterIPs, 4750, path)),
    lab.flow(lab.outside.via('a'), at(balancer, 4750, path)),
  ]);
  const expectFlows = (receiver: { name: string } | 'nobody') =>
    all(flows.map((flow) => flow.expectReceiver(receiver)));
  await expectFlows('nobody');
  await service.update({ annotations: inAllProtocols('4700-4799') });
  await expectFlows(named(b1, 4750));
  const held = await all(TCP_PATHS.map((path) => lab.hold(a1, at(clusterIPs, 4760, path))));
  await service.update({ endpoints: [c1] });
  await expectFlows(named(c1, 4750));
  const { ports } = service.spec;
  await service.update({ ports: [...ports, { protocol: 'UDP', port: 4750 }] });
  await expectFlows(c1);
  await service.update({ ports });
  await expectFlows(named(c1, 4750));
  await service.update({ annotations: inAllProtocols('4700-4749') });
  await expectFlows('nobody');
  await all(held.map((connection) => connection.echo()));
}

async function affinityAcrossPorts(lab: Lab): Promise<void> {
  const { a } = lab.nodes;
  const { b1, b2, c1, c2 } = lab.pods;
  const pods = [b1, b2, c1, c2];
  listen(lab, pods, [4800, 4899]);
  const annotations = inAllProtocols('4800-4899');
  const spec = { endpoints: pods, affinitySeconds: 3600 };
  const [service, byPort] = await all([
    exposed(lab, { ...spec, annotations: { ...annotations, [SCOPE]: 'service' } }),
    exposed(lab, { ...spec, annotations }),
  ]);
  const clients = TCP_PATHS.flatMap(({ family }) =>
    Array.from({ length: 12 }, (_, index) => ({ family, client: lab.outside.via('a', index + 1) })),
  );
  /** For each client, the pods that its connections to these ports reach. */
  const podsAt = (of: Service, ports: readonly number[], protocols: readonly ('TCP' | 'UDP')[] = ['TCP', 'UDP']) =>
    all(
      clients.map(async ({ client, family }) => {
        const reached = new Set<string>();
        for (const addresses of addressesOf(of).slice(1)) {
          for (const target of ports.flatMap((port) =>
            protocols.map((protocol) => at(addresses, port, { family, protocol })),
          ))
            reached.add(whoAnswered(await probe(client, target, { patienceMs: 850 })).replace(/:.*/, ''));
        }
        return [...reached].sort().join();
      }),
    );
  const isOnePod = (reached: string): boolean => pods.some(({ name }) => name === reached);

  const first = await podsAt(service, [80, 4800, 4899]);
  assert.ok(first.every(isOnePod) && new Set(first).size > 1, first.join(' '));
  const inRange = await podsAt(byPort, [4800, 4899], ['UDP']);
  assert.ok(inRange.every(isOnePod), inRange.join(' '));
  assert.ok(
    !(await podsAt(byPort, [80, 4800])).every(isOnePod),
    'without the annotation each port has its own affinity',
  );

  await service.update({ ports: service.spec.ports.slice(1) });
  await a.proxy.restart(a.proxy.launch);
  await lab.settle();
  assert.deepEqual(await podsAt(service, [4899]), first);
  assert.deepEqual(await podsAt(byPort, [4899], ['UDP']), inRange);

  await a.proxy.restart({ mode: lab.target.mode === 'nftables' ? 'iptables' : 'nftables' });
  await lab.settle();
  assert.deepEqual(await podsAt(service, [80, 4800], ['UDP']), first);
  await a.proxy.restart();
  await service.update({ endpoints: [b2, c1, c2] });
  const after = await podsAt(service, [4800, 80], ['UDP']);
  assert.ok(
    after.every((pod, index) => isOnePod(pod) && pod !== 'b1' && [pod, 'b1'].includes(first[index] ?? '')),
    after.join(' '),
  );

  // The ClusterIP has only c2 to offer, so a client that had another pod moves there for all addresses.
  const narrow = await exposed(lab, {
    ...{ affinitySeconds: 3600, endpoints: [lab.pods.a1, b1, b2, c2], internalTrafficPolicy: 'Local' },
    annotations: { [SCOPE]: 'service' },
  });
  await eachPath(async (path) => {
    const wide = at(addressesOf(narrow)[2], 80, path);
    await probe(c1, wide);
    await expectTraffic(c1, narrow.clusterIP(path), { reaches: [c2] });
    await expectTraffic(c1, wide, { reaches: [c2] });
  }, TCP_PATHS);
}

async function costAndCounts(lab: Lab): Promise<void> {
  const { a } = lab.nodes;
  const { a1, c1 } = lab.pods;
  listen(lab, [c1], [5000]);
  const size = async (): Promise<number[]> => {
    const listings = await all([a.run('nft', ['list', 'ruleset']), a.run(`iptables-${lab.target.backend}-save`, [])]);
    // An element ends in a comma or a brace. Packets fill the sets whose elements expire.
    return listings.map((text) => text.replace(/elements = \{[^}]*expires[^}]*\}\s*/g, '').split(/[\n,]/).length);
  };
  const service = await lab.service({ endpoints: [c1], annotations: { [RANGES]: 'udp/5000-5009' } });
  const narrow = await size();
  await service.update({ annotations: { [RANGES]: 'udp/5000-54999' } });
  // In IPVS mode the first listing may still hold a few elements for what drains.
  await eventually(async () => {
    const wide = await size();
    assert.ok(
      wide.every((count, index) => count <= (narrow[index] ?? 0)),
      `${wide} against ${narrow}`,
    );
  });

  const target = at(service.spec.clusterIPs, 5000, { family: 'IPv4', protocol: 'UDP' });
  assert.deepEqual(tally(await probeMany(a1, target, 5)), { 'c1:5000': 5 });
  await a.proxy.restart(a.proxy.launch);
  await lab.settle();
  const labels = { service_name: service.spec.name, port_name: 'udp/5000-54999' };
  assert.equal(await a.proxy.metric('fairlead_service_connections_total', labels), 5);
}

const OURS = { tier: 'fairlead', needs: ['fairlead'] } as const;
const BESIDE_OTHERS = { ...OURS, sharing: 'concurrent' } as const;

export const scenarios: Scenario[] = [
  {
    ...BESIDE_OTHERS,
    id: 'port-range-ends',
    title: 'Both ends of a range reach the same port of a pod, and the ports beside them do not',
    run: bothEnds,
  },
  {
    ...BESIDE_OTHERS,
    id: 'port-range-policies',
    title: 'Policies, source ranges, weights and schedulers apply to a range',
    run: policies,
  },
  {
    ...BESIDE_OTHERS,
    id: 'port-range-shared-address',
    title: 'A declared port outranks a range, and the older of two ranges keeps their overlap',
    run: sharedAddress,
  },
  {
    ...BESIDE_OTHERS,
    id: 'port-range-as-typed',
    title: 'A range means what it says however it is typed, and a wrong one leaves the declared ports',
    run: wrongValue,
  },
  {
    ...BESIDE_OTHERS,
    id: 'port-range-flows',
    title: 'A running UDP flow follows each change of a range and its pods, and a TCP connection lives',
    run: runningFlows,
  },
  {
    ...OURS,
    id: 'port-range-node-addresses',
    title: "A range takes no port on a node's own address",
    run: nodeAddresses,
  },
  {
    ...OURS,
    id: 'affinity-scope',
    title: 'A client keeps one pod over all ports, also through a restart and a change of mode',
    run: affinityAcrossPorts,
  },
  {
    ...OURS,
    id: 'port-range-cost',
    sharing: 'fresh',
    title: 'A range of 50,000 ports takes no more rules than one of 10, and is counted as one port',
    proxies: { a: { flags: ['--service-metrics'] } },
    run: costAndCounts,
  },
];
