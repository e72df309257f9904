// Runs the commands of docs/metallb.md, from MetalLB and back, with the real Helm and kubectl. MetalLB is a stand-in.
// There is no kubelet: after each command the lab runs what the workloads ask for, with the rights that the chart gave.
import assert from 'node:assert/strict';
import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode } from '../../../src/base/errors.js';
import { PACKAGE_ROOT } from '../../../src/base/version.js';
import { objectPath } from '../../../src/conformance/cluster/api-client.js';
import {
  all,
  at,
  both,
  eventually,
  expectTraffic,
  FAIRLEAD,
  type KubeObject,
  type Lab,
  type Launch,
  lanAddresses,
  type Node,
  type Scenario,
  type Service,
  TCP_PATHS,
  until,
} from '../../../src/conformance/index.js';
import { addressesOf, request } from './allocating.js';
import { birdFolderOf, definitionOf, KINDS, NAMESPACE, pathOf, resource } from './resources.js';
import {
  BirdRouter,
  distantClient,
  expectPaths,
  NODES_AS,
  ROUTER_AS,
  routeThroughRouter,
  startBird,
} from './router.js';
import { startStandInSpeakers, writeStandInChart } from './stand-in.js';
import { announcerOf, firstInOrder, tokenOf } from './support.js';

interface Workload {
  readonly spec: { replicas?: number; template: { spec: { containers: { args: string[] }[] } } };
}

const DEFINITIONS = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
const STATUSES = `/apis/fairlead.internal/v1/namespaces/${NAMESPACE}/bgpnodestatuses`;

/** Those of each block of the section. */
function documentedCommands(): string[][] {
  const [, section = ''] = readFileSync(join(PACKAGE_ROOT, 'docs/metallb.md'), 'utf8').split(
    '## From MetalLB, and back',
  );
  return [...section.matchAll(/```sh\n(.*?)```/gs)].map(([, block = '']) =>
    block
      .replaceAll('\\\n', '')
      .replaceAll('YOURS', '0.0.1')
      .split('\n')
      .filter((line) => /^\w/.test(line)),
  );
}

class Site {
  /** What MetalLB's speakers announce when they start. */
  readonly held = { onLink: [lanAddresses(215)], routed: ['198.18.1.9'] };
  readonly #lab: Lab;
  readonly #running = new Map<string, () => Promise<unknown>>();

  constructor(lab: Lab) {
    this.#lab = lab;
    lab.defer(() => all([...this.#running.values()].map((stop) => stop())));
  }

  async shell(command: string, ...statuses: number[]): Promise<string> {
    const { controlPlane, cluster } = this.#lab;
    const script = `set -o pipefail; fairlead() { ${FAIRLEAD.command.join(' ')} "$@"; }; cd; ${command}`;
    const env = { KUBECONFIG: controlPlane.adminKubeconfig, HOME: cluster.folder };
    const shell = controlPlane.host.spawn('bash', ['-c', script], { env });
    assert.ok([0, ...statuses].includes((await shell.ended) as number), `${command}: ${shell.exitReport}`);
    return shell.stdout;
  }

  async find<T>(path: string): Promise<T | undefined> {
    return this.#lab.controlPlane.api
      .request<T>('GET', path)
      .catch((error) => (errorCode(error) === 'HTTP_404' ? undefined : Promise.reject(error)));
  }

  async runWorkloads(): Promise<void> {
    const lab = this.#lab;
    const nodes = Object.values(lab.nodes);
    const [controller, speaker, allocator, bird, proxy] = await all([
      this.#argumentsOf(NAMESPACE, 'deployments/metallb-controller'),
      this.#argumentsOf(NAMESPACE, 'daemonsets/metallb-speaker'),
      this.#argumentsOf('kube-system', 'deployments/fairlead-allocator'),
      this.#argumentsOf('kube-system', 'daemonsets/fairlead-bird'),
      this.#argumentsOf('kube-system', 'daemonsets/fairlead'),
    ]);
    assert.ok(!controller || !allocator, 'two allocators run');
    await this.#keep('controller', controller, async () => {
      // It puts its certificate there before it serves any webhook, and gives up if it cannot.
      const peers = await this.find<{ spec: { conversion: { webhook?: object } } }>(
        `${DEFINITIONS}/bgppeers.metallb.io`,
      );
      assert.ok(peers?.spec.conversion.webhook, "MetalLB's controller cannot start without its conversion webhook");
      return () => Promise.resolve();
    });
    await this.#keep('speaker', speaker, async () => startStandInSpeakers(lab, this.held.onLink, this.held.routed));
    await this.#keep('allocator', allocator, async (args) => {
      const [program = '', ...rest] = FAIRLEAD.command;
      const access = await this.#accessFlag('fairlead-allocator');
      const started = lab.controlPlane.host.spawn(program, [...rest, 'allocate', access, ...args]);
      return () => started.stop();
    });
    await this.#keep('bird', bird, async () => {
      const birds = nodes.map((node) => startBird(lab, node));
      return () => all(birds.map((each) => each.stop()));
    });
    const launchOn = async (node: Node): Promise<[string, Launch]> => {
      const flags = (proxy ?? [])
        .filter((flag) => flag.startsWith('--lb-'))
        .map((flag) => flag.replace('/run/fairlead-bird', birdFolderOf(lab, node)));
      return [node.name, flags.length > 0 ? { flags: [...flags, await this.#accessFlag('fairlead', node.name)] } : {}];
    };
    await lab.cluster.runProxies(Object.fromEntries(await all(nodes.map(launchOn))));
  }

  /** Undefined unless it should run. */
  async #argumentsOf(namespace: string, name: string): Promise<string[] | undefined> {
    const { spec } = (await this.find<Workload>(`/apis/apps/v1/namespaces/${namespace}/${name}`)) ?? {};
    return spec && spec.replicas !== 0 ? (spec.template.spec.containers[0]?.args ?? []) : undefined;
  }

  async #keep(name: string, args: string[] | undefined, start: (args: string[]) => Promise<() => Promise<unknown>>) {
    const stop = this.#running.get(name);
    if (args && !stop) this.#running.set(name, await start(args));
    if (!args && this.#running.delete(name)) await stop?.();
  }

  async #accessFlag(account: string, node?: string): Promise<string> {
    const { controlPlane, cluster } = this.#lab;
    const path = join(cluster.folder, `${account}-${node}.kubeconfig`);
    const text = readFileSync(controlPlane.adminKubeconfig, 'utf8');
    if (!existsSync(path))
      writeFileSync(path, text.replace(controlPlane.access.adminToken, await tokenOf(controlPlane, account, node)));
    return `--kubeconfig=${path}`;
  }
}

async function migrates(lab: Lab): Promise<void> {
  const { controlPlane, cluster, outside } = lab;
  const [nodes, { c1 }, gateway] = [Object.values(lab.nodes), lab.pods, cluster.router.addresses.IPv4];
  const [there = [], back = []] = documentedCommands();
  const site = new Site(lab);
  const removeDefinitions = async (): Promise<void> => {
    await all(KINDS.map((kind) => controlPlane.delete(definitionOf(kind))));
    for (const { metadata } of KINDS.map((kind) => definitionOf(kind)))
      await until(`${metadata.name} is gone`, async () => !(await site.find(`${DEFINITIONS}/${metadata.name}`)));
  };
  lab.defer(async () => {
    await site.shell(`helm uninstall --ignore-not-found metallb -n ${NAMESPACE}`);
    await site.shell('helm uninstall --ignore-not-found fairlead -n kube-system');
    await removeDefinitions();
  });
  await all([removeDefinitions(), routeThroughRouter(lab)]);
  const sessions = nodes.map(({ name, addresses }) => ({ name, from: addresses.IPv4, at: gateway }));
  const router = new BirdRouter(lab, sessions);

  // Our chart adds the one CRD that this release lacks, so the way back meets both kinds.
  symlinkSync(join(PACKAGE_ROOT, 'deploy'), join(cluster.folder, 'deploy'));
  writeStandInChart(
    cluster.folder,
    KINDS.filter((kind) => kind !== 'Community'),
  );
  const theirs = `helm upgrade --install metallb metallb/metallb -n ${NAMESPACE} --create-namespace --set crds.validationFailurePolicy`;
  await all([
    site.shell(`${theirs}=Ignore`),
    site.shell(
      'helm install fairlead deploy/chart -n kube-system --set apiServer.host=unused,loadBalancer.metalLB.installCRDs=true',
    ),
  ]);
  const near = (last: number) =>
    resource('IPAddressPool', 'near', {
      addresses: [`192.168.50.210-192.168.50.${last}`, 'fd00:50::210-fd00:50::219'],
    });
  const far = resource('IPAddressPool', 'far', { addresses: ['198.18.1.8/29'], autoAssign: false });
  const resources = [
    ...[near(219), resource('L2Advertisement', 'near', { ipAddressPools: ['near'] })],
    ...[far, resource('BGPAdvertisement', 'far', { ipAddressPools: ['far'] })],
    resource('BGPPeer', 'router', { myASN: NODES_AS, peerASN: ROUTER_AS, peerAddress: gateway }),
  ];
  for (const each of resources) await eventually(() => controlPlane.apply(each));
  await site.shell(`${theirs}=Fail`);
  const fromFar = { families: ['IPv4'], annotations: { 'metallb.io/address-pool': 'far' } } as const;
  const balancer = { type: 'LoadBalancer', endpoints: [c1] } as const;
  const services: Service[] = await all([
    lab.service({ ...balancer, loadBalancerIPs: lanAddresses(215) }),
    lab.service({ ...balancer, ...fromFar, loadBalancerIPs: { IPv4: '198.18.1.9', IPv6: '' } }),
  ]);
  const addresses = [both(lanAddresses(215)), ['198.18.1.9']];
  const readUids = () =>
    all(resources.map(async (each) => (await site.find<KubeObject>(objectPath(each)))?.metadata.uid));
  const uids = await readUids();
  const expectAllKept = async (): Promise<void> => {
    assert.deepEqual([await all(services.map((each) => addressesOf(lab, each))), await readUids()], [addresses, uids]);
  };
  const expectServed = async (): Promise<void> => {
    for (const IPv4 of site.held.routed) {
      await expectPaths(lab, { IPv4 }, nodes);
      await eventually(() => expectTraffic(distantClient(lab, 1), at({ IPv4, IPv6: '' }, 80), { reaches: [c1] }));
    }
    for (const each of site.held.onLink) {
      const owners = nodes.filter(({ name }) => name === firstInOrder(each.IPv4));
      await all(both(each).map((address) => announcerOf(lab, address, owners)));
    }
  };
  await site.runWorkloads();
  await expectServed();
  const stream = lab.stream(
    outside,
    TCP_PATHS.map((path) => at(lanAddresses(215), 80, path)),
    { everyMs: 50 },
  );

  let printed: string[] = [];
  for (const command of there) {
    const output = await site.shell(command, ...(command.startsWith('fairlead preflight') ? [1] : []));
    if (command.startsWith('fairlead preflight')) printed = output.match(/kubectl (?:delete|patch) .*/g) ?? [];
    await site.runWorkloads();
    await expectAllKept();
    if (!command.includes(' scale ')) continue;
    const readOldVersion = () => site.find(pathOf('BGPPeer', 'router').replace('v1beta2', 'v1beta1'));
    await assert.rejects(controlPlane.apply(near(218)), /failed calling webhook/);
    await assert.rejects(readOldVersion(), /conversion webhook/);
    for (const each of printed) await site.shell(each);
    await all([eventually(() => controlPlane.apply(near(218))), eventually(readOldVersion)]);
  }
  const expectStatuses = (status: object) =>
    eventually(async () => {
      const { items = [] } = (await site.find<{ items: NodeStatus[] }>(STATUSES)) ?? {};
      assert.deepEqual(
        items.map(({ metadata, status: { reportedAt: _, ...rest } }) => [
          metadata.name,
          metadata.ownerReferences[0]?.name,
          rest,
        ]),
        nodes.map(({ name }) => [name, name, status]),
      );
    }, 60_000);
  services.push(await request(lab, fromFar));
  addresses.push(['198.18.1.8']);
  site.held.routed.unshift('198.18.1.8');
  const session = { peer: 'router', address: gateway, state: 'Established', advertisedPrefixes: 2 };
  const prefixes = site.held.routed.map((address) => `${address}/32`);
  await expectStatuses({
    established: '1/1',
    advertisedPrefixes: 2,
    problem: '',
    sessions: [{ ...session, prefixes }],
  });
  await all([expectAllKept(), expectServed()]);
  await eventually(async () => {
    const { status } = (await site.find<KubeObject>(objectPath(far))) ?? {};
    assert.deepEqual(status, { assignedIPv4: 2, availableIPv4: 6, assignedIPv6: 0, availableIPv6: 0 });
  });
  await router.ask('disable b');
  await eventually(async () =>
    assert.match(
      await site.shell(`kubectl -n ${NAMESPACE} get bgpnodestatuses`),
      /^a +1\/1 +2 .*\nb +0\/1 +0 +\w+ +router: \w/m,
    ),
  );
  await router.ask('enable b');

  // We keep an address that is in no pool, and MetalLB would not.
  await controlPlane.apply(near(214));
  assert.match(await site.shell(back[0] ?? '', 1), /192\.168\.50\.215 is in no pool/);
  await controlPlane.apply(near(219));
  writeStandInChart(cluster.folder, KINDS);
  for (const command of back) {
    await site.shell(command);
    await site.runWorkloads();
    await expectAllKept();
  }
  await all([expectServed(), stream.expectNoFailure()]);
  for (const node of nodes) {
    await eventually(async () => assert.doesNotMatch(await node.nft('list tables'), /fairlead-(?:bgp|announcer)/));
  }
  await until('the statuses are gone', async () => !(await site.find(STATUSES)));
}

interface NodeStatus {
  readonly metadata: { name: string; ownerReferences: { name: string }[] };
  readonly status: { reportedAt: string };
}

export const scenarios: Scenario[] = [
  {
    id: 'metallb-migration',
    title:
      'The documented way from MetalLB and back keeps every address and resource, and each node reports its sessions',
    tier: 'fairlead',
    needs: ['fairlead', 'own-api-server'],
    sharing: 'fresh',
    sameInEveryMode: true,
    limitMs: 300_000,
    run: migrates,
  },
];
