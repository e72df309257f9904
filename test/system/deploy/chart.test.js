// What the chart makes of its values and of the cluster that it finds. A real API server admits each result.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, afterEach, before, test } from 'node:test';
import { parse } from 'yaml';
import { PACKAGE_ROOT } from '#built/base/version.js';
import { AdminClient } from '#built/conformance/cluster/api-client.js';
import { ControlPlane, eventually, until } from '#built/conformance/index.js';
import { tokenOf } from '#lab/scenarios/balancer/support.js';
import { scratch } from '../../support/config-files.js';
import { requireOwnNamespace } from '../../support/namespace.js';

requireOwnNamespace();

const KUBE_PROXY = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { namespace: 'kube-system', name: 'kube-proxy' } };

let plane;
before(async () => {
  plane = await ControlPlane.start();
});
afterEach(async () => {
  await helm('uninstall', 'fairlead', '--ignore-not-found');
  await plane.delete(KUBE_PROXY);
});
after(() => plane?.stop());

function helm(...args) {
  const env = { KUBECONFIG: plane.adminKubeconfig, HOME: scratch };
  return plane.host.run('helm', ['--namespace=kube-system', ...args], { env });
}

/** Installs or upgrades, and returns what the API server then holds. */
async function release(values = {}) {
  const file = join(scratch, 'values.json');
  writeFileSync(file, JSON.stringify({ apiServer: { host: '192.0.2.1' }, ...values }));
  await helm('upgrade', '--install', 'fairlead', join(PACKAGE_ROOT, 'deploy', 'chart'), `--values=${file}`);
  const { spec } = await plane.api.request('GET', '/apis/apps/v1/namespaces/kube-system/daemonsets/fairlead');
  const { data } = await plane.api.request('GET', '/api/v1/namespaces/kube-system/configmaps/fairlead');
  const [proxy] = spec.template.spec.containers;
  const fallback = proxy.args.find((arg) => arg.startsWith('--fallback-mode=')).split('=')[1];
  return { strategy: spec.updateStrategy, proxy, fallback, config: parse(data['config.yaml']) };
}

test('a new cluster gets nftables, and keeps a mode that was once set', async () => {
  assert.equal((await release()).fallback, 'nftables');
  assert.equal((await release({ config: { mode: 'ipvs' } })).config.mode, 'ipvs');
  const { fallback, config } = await release();
  assert.deepEqual([fallback, config.mode], ['ipvs', '']);
});

test("kube-proxy's mode and NodePort addresses outlast its ConfigMap, and yield to values", async () => {
  await plane.apply({ ...KUBE_PROXY, data: { 'config.conf': 'mode: ipvs\nnodePortAddresses:\n- 10.0.0.0/8\n' } });
  await release();
  await plane.delete(KUBE_PROXY);
  assert.deepEqual((await release({ config: { nodePortAddresses: [] } })).config.nodePortAddresses, []);
  const { fallback, config } = await release();
  assert.deepEqual([fallback, config.nodePortAddresses], ['ipvs', ['10.0.0.0/8']]);
});

test("kube-proxy's empty mode is iptables", async () => {
  await plane.apply({ ...KUBE_PROXY, data: { 'config.conf': 'mode: ""\nnodePortAddresses: null\n' } });
  const { fallback, config } = await release();
  assert.deepEqual([fallback, config.nodePortAddresses], ['iptables', undefined]);
});

async function mayDo(account, verb, resource, more = {}) {
  const spec = {
    user: `system:serviceaccount:kube-system:${account}`,
    resourceAttributes: { verb, resource, ...more },
  };
  const review = { apiVersion: 'authorization.k8s.io/v1', kind: 'SubjectAccessReview', spec };
  return (await plane.api.request('POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', review)).status.allowed;
}

test('one value turns the load balancer on, and only its allocator may write', async () => {
  const path = '/apis/apps/v1/namespaces/kube-system/deployments/fairlead-allocator';
  const balancerFlags = ({ args }) => args.filter((arg) => /^--(lb|avoid)-/.test(arg));
  const mayAllocate = (account) => mayDo(account, 'patch', 'services', { subresource: 'status' });
  // Null removes a key, as in the values of a release from before it existed.
  for (const loadBalancer of [null, { class: 'example.com/Edge', ignoreExcludeLabel: true }]) {
    assert.deepEqual(balancerFlags((await release({ loadBalancer, avoidDeadNodes: null })).proxy), []);
    await assert.rejects(plane.api.request('GET', path), { code: 'HTTP_404' });
    assert.equal(await mayAllocate('fairlead-allocator'), false);
  }

  const addresses = ['192.0.2.8/30', 'fd00::1-fd00::9'];
  const loadBalancer = { addresses, class: 'example.com/Edge', ignoreExcludeLabel: true, allocator: null };
  const { proxy } = await release({ loadBalancer, avoidDeadNodes: true });
  const shared = [`--lb-addresses=${addresses}`, '--lb-class=example.com/Edge'];
  assert.deepEqual(balancerFlags(proxy), [...shared, '--lb-ignore-exclude-label', '--avoid-dead-nodes']);
  assert.deepEqual(balancerFlags((await plane.api.request('GET', path)).spec.template.spec.containers[0]), shared);
  const mayLead = (name) =>
    mayDo('fairlead-allocator', 'update', 'leases', { group: 'coordination.k8s.io', namespace: 'kube-system', name });
  await until('the allocator may lead', () => mayLead('fairlead-allocator-example-com-edge'));
  await until('the allocator may allocate', () => mayAllocate('fairlead-allocator'));
  assert.deepEqual([await mayAllocate('fairlead'), await mayLead('kube-scheduler')], [false, false]);
});

test("only BGP brings BIRD and one namespace's Secrets, and the chart's CRDs outlast it", async () => {
  const bird = '/apis/apps/v1/namespaces/kube-system/daemonsets/fairlead-bird';
  const mayRead = (resource, namespace, group) => mayDo('fairlead', 'watch', resource, { namespace, group });
  await plane.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'lb' } });
  await release({ loadBalancer: { metalLB: { namespace: 'lb', installCRDs: true } } });
  await until('the proxy may read pools', () => mayRead('ipaddresspools', 'lb', 'metallb.io'));
  assert.equal(await mayRead('secrets', 'lb'), false);
  await assert.rejects(plane.api.request('GET', bird), { code: 'HTTP_404' });
  const metadata = { namespace: 'lb', name: 'one' };
  await eventually(() =>
    plane.apply({ apiVersion: 'metallb.io/v1beta2', kind: 'BGPPeer', metadata, spec: { myASN: 1 } }),
  );

  const { proxy } = await release({ loadBalancer: { metalLB: { namespace: 'lb', installCRDs: true, bgp: true } } });
  assert.ok(proxy.args.includes('--lb-bird-dir=/run/fairlead-bird'));
  assert.equal((await plane.api.request('GET', bird)).spec.updateStrategy.type, 'OnDelete');
  await until('the proxy may read passwords', () => mayRead('secrets', 'lb'));
  assert.equal(await mayRead('secrets', 'kube-system'), false);

  await helm('uninstall', 'fairlead');
  const { spec } = await plane.api.request('GET', '/apis/metallb.io/v1beta2/namespaces/lb/bgppeers/one');
  assert.deepEqual(spec, { myASN: 1 });
});

test("a proxy may write its own node's BGP status, and nothing else", async () => {
  const statuses = '/apis/fairlead.internal/v1/namespaces/lb/bgpnodestatuses';
  const mayWrite = (verb, resource, group, namespace = 'lb') => mayDo('fairlead', verb, resource, { namespace, group });
  const mayReport = (verb, namespace) => mayWrite(verb, 'bgpnodestatuses', 'fairlead.internal', namespace);
  await plane.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'lb' } });
  await release({ loadBalancer: { metalLB: { namespace: 'lb' } } });
  assert.equal(await mayReport('create'), false);
  await release({ loadBalancer: { metalLB: { namespace: 'lb', bgp: true } } });

  for (const name of ['a', 'b']) await plane.apply({ apiVersion: 'v1', kind: 'Node', metadata: { name } });
  const clients = [];
  const clientOn = async (node) => {
    const adminToken = await tokenOf(plane, 'fairlead', node);
    clients.push(new AdminClient(plane.host, { ...plane.access, adminToken }));
    return clients.at(-1);
  };
  const [a, b, nowhere] = [await clientOn('a'), await clientOn('b'), await clientOn()];
  const create = (client, metadata, query = '') =>
    client.request('POST', statuses + query, { apiVersion: 'fairlead.internal/v1', kind: 'BGPNodeStatus', metadata });
  const patch = (client, body) => client.request('PATCH', `${statuses}/a`, body, 'application/merge-patch+json');
  const refusal = { code: 'HTTP_403', message: /only the status of its own node/ };
  try {
    await eventually(() => assert.rejects(create(b, { name: 'a' }, '?dryRun=All'), refusal));
    await create(a, { name: 'a' });
    assert.deepEqual((await patch(a, { status: { problem: 'x' } })).status, { problem: 'x' });
    for (const other of [b, nowhere]) await assert.rejects(patch(other, { status: { problem: 'y' } }), refusal);
    await assert.rejects(create(a, { generateName: 'a' }), refusal);
    await assert.rejects(patch(a, { metadata: { finalizers: ['example.com/stay'] } }), /from being deleted/);
  } finally {
    for (const client of clients) client.close();
  }
  assert.deepEqual(
    [
      await mayReport('delete'),
      await mayReport('create', 'default'),
      await mayWrite('patch', 'bgppeers', 'metallb.io'),
    ],
    [false, false, false],
  );
});

test('an update strategy replaces the surge, and the pod then lists its ports', async () => {
  const rolling = (maxSurge, maxUnavailable) => ({
    type: 'RollingUpdate',
    rollingUpdate: { maxSurge, maxUnavailable },
  });
  for (const [updateStrategy, expected, ports] of [
    [undefined, rolling('10%', 0), undefined],
    [{ rollingUpdate: { maxUnavailable: 1 } }, rolling(0, 1), ['health', 'metrics']],
    [{ rollingUpdate: { maxSurge: 2 } }, rolling(2, 0), undefined],
    [{ type: 'OnDelete' }, { type: 'OnDelete' }, ['health', 'metrics']],
  ]) {
    const { strategy, proxy } = await release({ updateStrategy });
    assert.deepEqual([strategy, proxy.ports?.map(({ name }) => name)], [expected, ports]);
  }
});
