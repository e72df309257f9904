// The load balancer from the chart: layer 2 by one value, and then BGP to a real BIRD, through an update of the proxy.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { all, at, ConnectionStream, expectTraffic, POD_PORT } from '#built/conformance/index.js';
import { service } from '#lab/kubelet/workloads.js';
import { PATIENT, soon } from './site.js';

const NAMESPACE = 'load-balancer';

const resource = (kind, spec, version = 'v1beta1') => ({
  ...{ apiVersion: `metallb.io/${version}`, kind },
  ...{ metadata: { namespace: NAMESPACE, name: 'routed' }, spec },
});

function startRouter({ outside, nodes, folder }) {
  const session = ({ name, addresses }) =>
    `protocol bgp node_${name} { local as 64500; neighbor ${addresses.IPv4} as 64512; passive; password "hush";
      ipv4 { import all; export none; }; }`;
  const kernel = 'protocol kernel { merge paths on; ipv4 { export all; }; }';
  const lines = [
    `router id ${outside.addresses.IPv4};`,
    'protocol device {}',
    kernel,
    ...Object.values(nodes).map(session),
  ];
  writeFileSync(join(folder, 'router.conf'), lines.join('\n'));
  return outside.spawn('bird', ['-f', '-c', join(folder, 'router.conf'), '-s', join(folder, 'router.ctl')]);
}

/** `upgrade` sets further values of the chart, and waits for the rollout. `reaches` are the pods of `web`. */
export async function showLoadBalancer(t, cluster, reaches, upgrade) {
  const { outside } = cluster;
  const expose = async (name, address, annotations) => {
    const object = service(name, {
      type: 'LoadBalancer',
      // With a UDP port, BGP would bring source-hash, and the one client would reach one pod.
      ports: [{ port: 80, targetPort: POD_PORT }],
      selector: { app: 'web' },
      ipFamilies: ['IPv4'],
      ipFamilyPolicy: 'SingleStack',
    });
    await cluster.apply({ ...object, metadata: { ...object.metadata, annotations } });
    const target = at({ IPv4: address }, 80);
    await soon(() => expectTraffic(outside, target, { reaches }, PATIENT));
    return target;
  };

  await upgrade('--set=loadBalancer.addresses={192.168.50.240-192.168.50.250}');
  const onLink = await expose('on-link', '192.168.50.240');

  const router = startRouter(cluster);
  await cluster.kubectl('create', 'namespace', NAMESPACE);
  await upgrade(
    ...[`namespace=${NAMESPACE}`, 'bgp=true', 'installCRDs=true'].map((each) => `--set=loadBalancer.metalLB.${each}`),
  );
  await cluster.kubectl(
    'create',
    'secret',
    'generic',
    'bgp',
    `--namespace=${NAMESPACE}`,
    '--type=kubernetes.io/basic-auth',
    '--from-literal=password=hush',
  );
  const peer = { myASN: 64512, peerASN: 64500, peerAddress: outside.addresses.IPv4, passwordSecret: { name: 'bgp' } };
  await cluster.apply(
    resource('IPAddressPool', { addresses: ['198.18.7.1/32'] }),
    resource('BGPAdvertisement', {}),
    resource('BGPPeer', peer, 'v1beta2'),
  );
  const routed = await expose('routed', '198.18.7.1', { 'metallb.io/address-pool': 'routed' });
  await soon(async () =>
    assert.equal((await outside.run('ip', ['route', 'show', routed.address])).match(/via/g).length, 2),
  );

  await soon(async () => {
    const table = await cluster.kubectl('get', 'bgpnodestatuses', `--namespace=${NAMESPACE}`);
    assert.equal(table.match(/^\w+ +1\/1 +1 /gm)?.length, 2, table);
  });

  const history = async () => {
    const protocols = await outside.run('birdc', ['-s', join(cluster.folder, 'router.ctl'), 'show protocols all']);
    return protocols.match(/Import (updates|withdraws): +\d+/g);
  };
  const before = await history();
  const streams = [onLink, routed].map((target) => new ConnectionStream(outside, target, { everyMs: 20, ...PATIENT }));
  try {
    await upgrade('--set=avoidDeadNodes=true');
    await all(streams.map((stream) => stream.expectNoFailure()));
  } finally {
    await all(streams.map((stream) => stream.stop()));
  }
  assert.deepEqual(await history(), before, 'a route was withdrawn, or a session began again');
  t.diagnostic(`${streams.flatMap(({ outcomes }) => outcomes).length} requests`);
  await cluster.kubectl('delete', '--namespace=default', 'service/on-link', 'service/routed');
  await router.stop();
}
