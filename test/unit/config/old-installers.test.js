// Inputs in the shape that each installer has used. They were written for this test, not captured from a cluster.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadSettings } from '#built/config/load.js';
import { loadFields } from '../../support/config-files.js';

function assertOneWarningEach(warnings, names) {
  for (const name of names) {
    assert.equal(warnings.filter((warning) => warning.includes(name)).length, 1, `${name} in ${warnings.join('\n')}`);
  }
  assert.equal(warnings.length, names.length, warnings.join('\n'));
}

const FILE_OF_2018 = `bindAddress: 0.0.0.0
clientConnection:
  acceptContentTypes: ""
  burst: 10
  contentType: application/vnd.kubernetes.protobuf
  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
  qps: 5
clusterCIDR: 10.244.0.0/16
configSyncPeriod: 15m0s
conntrack:
  max: null
  maxPerCore: 32768
  min: 131072
  tcpCloseWaitTimeout: 1h0m0s
  tcpEstablishedTimeout: 24h0m0s
enableProfiling: False
iptables:
  masqueradeAll: False
  masqueradeBit: 14
  minSyncPeriod: 0s
  syncPeriod: 30s
ipvs:
  excludeCIDRs: []
  minSyncPeriod: 0s
  scheduler: ""
  syncPeriod: 30s
nodePortAddresses: []
oomScoreAdj: -999
portRange:
resourceContainer: /kube-proxy
udpIdleTimeout: 250ms
`;
const RETIRED_FIELDS = ['conntrack.max ', 'resourceContainer', 'udpIdleTimeout'];

test('a file as kubeadm and kubespray wrote it in 2018', async () => {
  const { settings, warnings } = await loadFields(FILE_OF_2018);
  assertOneWarningEach(warnings, RETIRED_FIELDS);
  assert.deepEqual([settings.plan.mode, settings.minSyncPeriodMs], ['iptables', 0]);
});

test('a retired gate, as a mapping and as the text of Kubernetes 1.9', async () => {
  for (const gates of ['{SupportIPVSProxyMode: true}', 'SupportIPVSProxyMode=true']) {
    const { settings, warnings } = await loadFields(`${FILE_OF_2018}mode: ipvs\nfeatureGates: ${gates}`);
    assertOneWarningEach(warnings, [...RETIRED_FIELDS, 'SupportIPVSProxyMode']);
    assert.equal(settings.plan.mode, 'ipvs');
  }
});

test('flags as kops passed them', async () => {
  const { settings, warnings } = await loadSettings([
    ...['--cluster-cidr=', '--conntrack-max-per-core=131072', '--hostname-override=ip-10-0-0-1.internal', '--v=2'],
    ...['--kubeconfig=/var/lib/kube-proxy/kubeconfig', '--master=https://127.0.0.1', '--oom-score-adj=-998'],
    ...['--resource-container', '', '--logtostderr=false', '--alsologtostderr', '--log_file=/var/log/kube-proxy.log'],
    '--feature-gates=ExperimentalCriticalPodAnnotation=true',
  ]);
  const retired = ['--resource-container', '--logtostderr', '--alsologtostderr', '--log-file'];
  assertOneWarningEach(warnings, [...retired, 'ExperimentalCriticalPodAnnotation']);
  assert.equal(settings.conntrack.maxPerCore, 131072);
});

test('flags as RKE passed them, with a health address that has no port', async () => {
  const { settings, warnings } = await loadSettings(['--v=2', '--healthz-bind-address=127.0.0.1', '--kubeconfig=/k']);
  assert.deepEqual(warnings, []);
  assert.deepEqual(settings.healthzAddress, { host: '127.0.0.1', port: 10256 });
});

test('the userspace mode gives way to the default, and a repeated flag warns once', async () => {
  const { settings, warnings } = await loadSettings([
    '--proxy-mode=userspace',
    '--conntrack-max=0',
    '--conntrack-max',
    '1',
  ]);
  assertOneWarningEach(warnings, ['userspace', '--conntrack-max is']);
  assert.deepEqual([settings.plan.mode, settings.modeIsDefault], ['iptables', true]);
});

test('--cleanup-iptables cleans up and --cleanup-ipvs, which only qualified it, does not', async () => {
  assert.equal((await loadSettings(['--cleanup-iptables'])).values.cleanup, true);
  assert.equal((await loadSettings(['--cleanup-ipvs'])).values.cleanup, false);
});
