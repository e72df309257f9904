// preflight beside the real kube-proxy.
import assert from 'node:assert/strict';
import {
  addHostPort,
  all,
  expectTraffic,
  FAIRLEAD,
  KUBE_PROXY,
  type KubeObject,
  type Lab,
  lanAddresses,
  type Scenario,
  UDP4,
} from '../../../src/conformance/index.js';
import { DIFFERENCES } from '../../../src/diagnose/preflight/differences.js';
import type { PreflightReport } from '../../../src/diagnose/preflight/preflight.js';
import type { ModeName } from '../../../src/model/options.js';
import { resultOf, startCommand, stateAtRest, stateOf } from './support.js';

type Report = PreflightReport & { status: number | string };

const tcp = (port: number) => ({ ports: [{ protocol: 'TCP', port }] }) as const;

const onNode = (lab: Lab, ...args: string[]): Promise<Report> =>
  resultOf(startCommand(lab.nodes.a, ['preflight', '--json', ...args]));

function fromAfar({ controlPlane }: Lab, ...args: string[]): Promise<Report> {
  const [program = '', ...words] = [...FAIRLEAD.command, 'preflight', '--json', ...args];
  return resultOf(controlPlane.host.spawn(program, words, { env: { KUBECONFIG: controlPlane.adminKubeconfig } }));
}

const textOf = ({ changes }: Report, wanted: string): string =>
  changes
    .flatMap(({ code, touches }) =>
      code === wanted ? touches.map(({ subject, detail }) => `${subject}: ${detail}`) : [],
    )
    .join('\n');

/** As kubeadm deploys it, but under names of its own. No kubelet runs it. */
function deployment(settings: object): KubeObject[] {
  const labels = { app: 'kube-proxy' };
  const document = { apiVersion: 'kubeproxy.config.k8s.io/v1alpha1', kind: 'KubeProxyConfiguration', ...settings };
  const container = {
    name: 'kube-proxy',
    image: 'kube-proxy',
    command: ['/usr/local/bin/kube-proxy', '--config=/var/lib/proxy/settings', '--hostname-override=$(NODE_NAME)'],
    volumeMounts: [{ name: 'files', mountPath: '/var/lib/proxy' }],
  };
  const spec = { containers: [container], volumes: [{ name: 'files', configMap: { name: 'proxy-files' } }] };
  return [
    {
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { namespace: 'kube-system', name: 'proxy-files' },
      data: { settings: JSON.stringify(document) },
    },
    {
      apiVersion: 'apps/v1',
      kind: 'DaemonSet',
      metadata: { namespace: 'kube-system', name: 'kube-proxy' },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    },
  ];
}

async function plainCluster(lab: Lab): Promise<void> {
  const { a1, a2, c1 } = lab.pods;
  const { mode } = lab.target;
  const [web] = await all([
    lab.service({ endpoints: [a2, c1] }),
    lab.service({ type: 'LoadBalancer', endpoints: [a2, c1] }),
    lab.service({ endpoints: [a2, c1], affinitySeconds: 600 }),
    lab.service({ endpoints: [] }),
    lab.apply(...deployment({ mode, clusterCIDR: '10.244.0.0/16', ipvs: { strictARP: true } })),
  ]);
  await expectTraffic(a1, web.clusterIP(UDP4), { reaches: [a2, c1] });
  const before = await stateAtRest(lab.nodes.a);
  const [here, afar] = await all([onNode(lab), fromAfar(lab)]);
  assert.deepEqual([here.changes, here.unchecked, here.modes, here.status], [[], [], { from: mode, to: mode }, 0]);
  assert.deepEqual(await stateOf(lab.nodes.a), before);

  // It cannot see the nodes from there, and does not pass that off as a clean result.
  assert.deepEqual([afar.changes, afar.nodes, afar.verdict, afar.status], [[], ['a', 'b', 'c'], 'incomplete', 3]);
  assert.equal(afar.settingsFrom, 'DaemonSet kube-system/kube-proxy');
  assert.ok(
    afar.unchecked.some(({ codes, cause }) => codes.includes('forward-policy') && cause.includes('on each node')),
  );
}

async function plantDifferences(lab: Lab): Promise<Record<string, RegExp>> {
  const { a, c } = lab.nodes;
  const { a1, a2, b1, c1 } = lab.pods;
  const { router } = lab.cluster;
  const sourceRanges = Array.from({ length: 10_001 }, (_, index) => `11.${index >> 8}.${index & 255}.0/24`);
  const contested = { type: 'LoadBalancer', endpoints: [a2], externalIPs: lanAddresses(220), ...tcp(80) } as const;
  const [local, fenced, , , weighted, empty, sticky, shared, stale, dns, huge] = await all([
    lab.service({ ...tcp(80), type: 'LoadBalancer', externalTrafficPolicy: 'Local', endpoints: [c1] }),
    lab.service({ ...tcp(80), type: 'LoadBalancer', endpoints: [a2], sourceRanges: ['100.64.0.0/14'] }),
    lab.service(contested),
    lab.service(contested),
    lab.service({ endpoints: [a2, c1], annotations: { 'fairlead/weights': 'a2=3' } }),
    lab.service({ ...tcp(80), type: 'LoadBalancer', endpoints: [] }),
    lab.service({ ...tcp(80), type: 'NodePort', endpoints: [a2, c1], affinitySeconds: 600 }),
    lab.service({ ...tcp(4041), type: 'LoadBalancer', endpoints: [c1], externalIPs: a.addresses }),
    lab.service({ ...tcp(80), endpoints: [b1] }),
    lab.service({ endpoints: [c1] }),
    lab.service({ ...tcp(80), type: 'LoadBalancer', endpoints: [a2], ipMode: 'Proxy', sourceRanges }),
  ]);
  await expectTraffic(a1, weighted.clusterIP(UDP4), { reaches: [a2, c1] });
  await lab.flow(a1, dns.clusterIP(UDP4)).expectReceiver(c1);
  await dns.update({ endpoints: [] });

  // A host behind the gateway has an address in the Service range, and no route of the node says so.
  const stray = { label: 'stray host', address: '10.111.0.9', port: 7000, protocol: 'TCP' } as const;
  await router.ip(`addr add ${stray.address}/32 dev lo`);
  lab.serve(router, { port: stray.port, addresses: [stray.address], protocols: ['TCP'] });
  if (lab.target.mode !== 'nftables') await lab.hold(a, stray);

  await a.ip('route del ::/0', 'route add 10.100.0.0/24 dev eth0', 'addr add 172.31.1.1/24 dev eth0');
  await addHostPort(lab, a2, 4041);
  await a.iptables('IPv4', '-t nat -I PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT'.split(' '));
  const other = lab.target.backend === 'legacy' ? 'nft' : 'legacy';
  const rules = `*nat
:KUBE-SERVICES - [0:0]
-A PREROUTING -j KUBE-SERVICES
-A KUBE-SERVICES -d ${stale.clusterIP().address} -p tcp -j DNAT --to-destination ${c.addresses.IPv4}:8080
COMMIT
*filter
:FORWARD DROP [0:0]
-A FORWARD -p tcp --dport 23 -j DROP
-A FORWARD -p tcp --dport 24 -j MARK --or-mark 0x4000
COMMIT
`;
  await a.run(`iptables-${other}-restore`, ['--noflush'], { input: rules });
  await a.nft('table ip vpn { chain out { type route hook output priority 0; tcp dport 24 meta mark set 0xca6c; }; }');
  const naming = ({ id }: { id: string }, text = ''): RegExp => new RegExp(`${id}: .*${text}`);
  return {
    'ignored-setting': /--config-sync-period: .*\n--feature-gates: .*PreferSameTrafficDistribution/,
    'changed-setting': /conntrack.udpSeconds: 0 becomes 77/,
    'node-port-addresses': /172.31.1.1: NodePorts (close|open) here/,
    'moved-udp': naming(weighted, 'flows? to'),
    affinity: naming(sticky),
    'other-nodes-pods': naming(local),
    'undetected-pods': naming(local, 'pods on a will'),
    'local-policy': naming(local, 'no endpoint on a'),
    'source-ranges': naming(fenced, 'no IPv6'),
    'address-claims': /192.168.50.220:80 is not served/,
    annotations: naming(weighted, 'a2=3'),
    'no-endpoints': naming(empty, empty.loadBalancer().address),
    'service-range': /10.111.0.9:7000\/TCP: 192.168.50.11 gets answers/,
    'shared-range': /^10.100.0.0\/24: /,
    'too-large': naming(huge, 'source ranges'),
    'bound-addresses': /192.168.50.220:80/,
    'host-ports': new RegExp(`chain CNI-DN-.*${shared.id}`),
    'forward-policy': new RegExp(`iptables-${other}, table filter, chain FORWARD, policy`),
    firewall: new RegExp(`iptables-${other}, table filter, chain FORWARD, rule 1`),
    'ipvs-hooks': new RegExp(`^${local.id}: nftables picks at its \\w+: this client may use every endpoint.*$`),
    'masquerade-mark': /chain FORWARD, rule 2: .*\nnftables, table ip vpn, chain out, handle/,
    'leftover-rules': new RegExp(`iptables-${other}, table nat, chain KUBE-SERVICES, rule 1`),
    'stale-udp': new RegExp(`to ${dns.clusterIP().address}:80, pinned to 10.244.3.11`),
    'service-routes': /^IPv6: routing table/,
    sysctls: /nf_conntrack_udp_timeout: \d+ becomes 77/,
  };
}

async function everyDifference(lab: Lab): Promise<void> {
  const from = lab.target.mode;
  const to: ModeName = from === 'nftables' ? 'iptables' : 'nftables';
  const expected = await plantDifferences(lab);
  const report = await onNode(lab, `--proxy-mode=${to}`, '--conntrack-udp-timeout=77s');
  assert.deepEqual([report.status, report.unchecked], [1, []]);
  const rows = DIFFERENCES.filter(
    ({ code, arises }) => (arises?.(from, to) ?? true) && !['kernel', 'refused-setting'].includes(code),
  );
  assert.deepEqual(
    [...report.changes, ...report.everywhere].map(({ code }) => code),
    rows.map(({ code }) => code),
  );
  for (const { code } of report.changes) assert.match(textOf(report, code), expected[code] ?? /^$/, code);
  if (from === 'ipvs') assert.match(textOf(await onNode(lab), 'ipvs-hooks'), expected['ipvs-hooks'] ?? /^$/);
  // The rest does not depend on the mode that kube-proxy runs in.
  if (from !== 'nftables') return;

  await lab.apply(
    ...deployment({ detectLocalMode: 'InterfaceNamePrefix', detectLocal: { interfaceNamePrefix: 'veth+' } }),
  );
  const [lacking, afar] = await all([onNode(lab, '--proxy-mode=ipvs', '--ipvs-scheduler=nonesuch'), fromAfar(lab)]);
  assert.match(textOf(lacking, 'kernel'), /IPVS|nonesuch/);
  assert.match(
    textOf(afar, 'refused-setting'),
    /ConfigMap kube-system\/proxy-files:1: detectLocal.interfaceNamePrefix/,
  );
  assert.deepEqual([lacking.status, afar.status], [1, 1]);

  // In a file, each mode has its own field for this.
  await lab.apply(...deployment({ clusterCIDR: '10.244.0.0/16', iptables: { masqueradeAll: true } }));
  const cluster = await fromAfar(lab, '--proxy-mode=nftables');
  assert.equal(textOf(cluster, 'changed-setting'), 'masqueradeAll: true becomes false');
  assert.match(textOf(cluster, 'node-port-addresses'), /every address becomes the Node's primary addresses/);
  for (const code of ['other-nodes-pods', 'source-ranges', 'address-claims', 'annotations', 'no-endpoints'])
    assert.match(textOf(cluster, code), expected[code] ?? /^$/, code);
}

const common = { tier: 'fairlead', needs: ['fairlead', 'api-server'], sharing: 'fresh' } as const;
const stock = (...flags: string[]) => ({ a: { program: KUBE_PROXY, flags }, b: 'off', c: 'off' }) as const;

export const scenarios: Scenario[] = [
  {
    ...common,
    id: 'preflight-plain',
    title: 'preflight finds nothing on a plain cluster, changes nothing, and says what it cannot check from afar',
    proxies: stock('--ipvs-strict-arp=true'),
    run: plainCluster,
  },
  {
    ...common,
    id: 'preflight-differences',
    title: 'preflight names each difference, and what it touches, on a cluster that has them all',
    proxies: stock(
      '--cluster-cidr=10.244.0.0/16',
      '--config-sync-period=5m',
      '--feature-gates=PreferSameTrafficDistribution=false',
    ),
    run: everyDifference,
  },
];
