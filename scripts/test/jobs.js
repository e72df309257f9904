// What `npm test` and `npm run test:long` run. A job has a part, a name, what must be set up for it, and a command,
// which is given the file for its results. Each list is in the order of starting: the longest first.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { inPrivateNamespaces } from '#built/conformance/isolate.js';
import { ROOT } from '../setup/project.js';

const NODE = process.execPath;
const IPVS_SHARDS = 2;
const MATRIX_AND_FOUNDING_CASES = [
  'matrix',
  'third-node-routed',
  'third-node-vxlan',
  'local-policy-from-inside',
  'host-port-same-port',
  'announced-address',
  'forwarding-policy-drop',
];
/** It watches modules being loaded, and User-mode Linux has them built in. */
const NEEDS_MODULES = 'test/guest/modules.test.js';

function testFiles(folder) {
  const files = readdirSync(join(ROOT, 'test', folder), { recursive: true }).filter((file) =>
    file.endsWith('.test.js'),
  );
  return files.sort().map((file) => join('test', folder, file));
}

const reportingTo = (file) => [
  ...['--test-reporter=spec', '--test-reporter-destination=stdout'],
  ...['--test-reporter=./scripts/test/reporter.js', `--test-reporter-destination=${file}`],
];

const kernelsFor = (target) => (target === 'ipvs' ? ['ipvs'] : []);

function unitTests(part, nodeOf, needs) {
  const files = testFiles('unit');
  const command = (results, ready) => [
    nodeOf(ready),
    '--test',
    '--test-concurrency=2',
    ...reportingTo(results),
    ...files,
  ];
  return { kind: 'tests', part, name: part, needs, command };
}

function testFile(file) {
  const [, part] = file.split('/');
  const job = { kind: 'tests', part, name: file };
  const run = (results, node = NODE) => [node, ...reportingTo(results), file];
  if (part === 'unit') return { ...job, needs: [], command: (results) => run(results) };
  if (part === 'system') {
    const needs = file.includes('chaos') ? ['machine', 'ipvs'] : ['machine'];
    if (file.endsWith('nftables/tools.test.js')) needs.push('nft-tools');
    return { ...job, needs, command: (results) => inPrivateNamespaces(run(results)) };
  }
  if (part === 'kubelet') {
    const command = (results, ready) => [NODE, 'build/lab/kubelet/main.js', ...run(results, ready['lts-node'])];
    return { ...job, needs: ['machine', 'lts-node', 'kubelets'], command };
  }
  const [kernel, ...flags] = file === NEEDS_MODULES ? ['current', '--kernel=current'] : ['ipvs'];
  const command = (results) => [NODE, 'build/lab/guest/main.js', ...flags, ...run(results)];
  return { ...job, needs: ['machine', kernel], command };
}

function scenarios(part, name, target, args, more = {}) {
  const command = (results) => [NODE, 'build/lab/main.js', '--target', target, '--logs', '--results', results, ...args];
  return { kind: 'scenarios', part, name, needs: ['machine', 'released', ...kernelsFor(target)], command, ...more };
}

function chaos(part, target, ...args) {
  const command = () => [NODE, 'build/lab/chaos/main.js', '--target', target, ...args];
  const name = `${part} ${target} ${args.join(' ')}`;
  return { kind: 'command', part, name, needs: ['machine', ...kernelsFor(target)], command };
}

export function usualJobs() {
  const shard = (_, index) => {
    const which = `${index + 1}/${IPVS_SHARDS}`;
    const env = { FAIRLEAD_LAB_GUEST_NUMBER: String(index) };
    return scenarios('ipvs', `ipvs ${which}`, 'ipvs', ['--mode-dependent', '--shard', which], { env });
  };
  return [
    ...Array.from({ length: IPVS_SHARDS }, shard),
    ...fileJobs().filter(({ part }) => part === 'kubelet'),
    scenarios('nftables', 'nftables', 'nftables', []),
    ...['iptables-nft', 'iptables-legacy'].map((target) =>
      scenarios(target, target, target, ['--mode-dependent'], { needs: ['machine', 'released', 'precompiled'] }),
    ),
    ...[...testFiles('guest'), ...testFiles('system')].map(testFile),
    unitTests('unit', () => NODE, []),
    unitTests('unit-on-lts', (ready) => ready['lts-node'], ['lts-node']),
  ];
}

export function longJobs() {
  const targets = ['nftables', 'iptables-nft', 'iptables-legacy', 'ipvs'];
  // After IPVS has used an IPIP tunnel, also under kube-proxy, Linux 5.10 never finishes deleting the namespace, and
  // loads no further network module. So that scenario gets a guest of its own.
  const onKernel = (kernel, target) =>
    [MATRIX_AND_FOUNDING_CASES, ['third-node-ipip']].map((names) =>
      scenarios('kernels', `${target} on ${kernel}, ${names[0]}`, target, ['--kernel', kernel, ...names], {
        needs: ['machine', kernel],
      }),
    );
  const differential = (target) =>
    scenarios('differential', `differential ${target}`, target, ['differential'], {
      env: { DIFFERENTIAL_HOSTS: target === 'ipvs' ? '30' : '500' },
    });
  const properties = [...testFiles('system').filter((file) => file.includes('property')), 'test/guest/ipvs.test.js'];
  return [
    chaos('soak', 'nftables', '--soak', '30'),
    ...targets.map((target) => chaos('chaos', target, '--steps', target === 'ipvs' ? '500' : '2000')),
    chaos('chaos', 'nftables', '--kills', '100'),
    scenarios('balancer', 'balancer strain', 'nftables', ['balancer-strain'], {
      env: { BALANCER_STRAIN_SECONDS: '600' },
    }),
    scenarios('balancer', 'balancer kills', 'nftables', ['balancer-kills'], { env: { BALANCER_KILLS: '100' } }),
    scenarios('doctor', 'doctor planted', 'nftables', ['doctor-planted-faults'], { env: { PLANTED_FAULTS: '300' } }),
    ...targets.map((target) =>
      scenarios('doctor', `doctor ${target}`, target, ['doctor'], { env: { DOCTOR_CASES: 'all' } }),
    ),
    scenarios('balancer', 'balancer bgp', 'nftables', ['bgp-scale'], { env: { BGP_ADDRESSES: '5000' } }),
    ...targets.map(differential),
    ...targets.flatMap((target) => onKernel('debian-11', target)),
    ...onKernel('current', 'ipvs'),
    ...properties.map((file) => ({ ...testFile(file), part: 'properties', env: { PROPERTY_SCALE: '20' } })),
  ];
}

/** One job for each test file, for those who name files or folders. */
export const fileJobs = () => testFiles('').map(testFile);
