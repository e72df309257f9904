// The five founding cases and a failover, told with real packets.
import { formatPeer } from '../../base/address.js';
import { lanAddresses, POD_PORT } from '../cluster/addresses.js';
import { Cluster } from '../cluster/cluster.js';
import { FAIRLEAD, type ModeTarget } from '../cluster/targets.js';
import { Lab } from '../lab.js';
import { announce, whoClaims } from '../neighbours/announcer.js';
import { dropByDefault } from '../neighbours/firewall.js';
import { addHostPort } from '../neighbours/host-port.js';
import type { Client } from '../net/host.js';
import { requirePrograms } from '../programs.js';
import { requireKernelFor } from '../suite/features.js';
import { describeExpectation, type Expectation, judge } from '../traffic/expect.js';
import { at, type Target } from '../traffic/paths.js';
import { describeOutcome, tally } from '../traffic/probe.js';
import { all, stretched } from '../wait.js';
import { deployExample, type Example } from './examples.js';

/** A proxy looks at the firewall every few seconds. */
const REACTION_MS = 10_000;
const LAUNCH = { flags: ['--lb-addresses=192.168.50.250'] };

export interface TourStep {
  readonly from: string;
  readonly to: string;
  readonly got: string;
  /** Only when it differs from what happened. */
  readonly expected?: string;
}

export interface Chapter {
  readonly title: string;
  readonly story: string;
  readonly file: string;
  readonly steps: readonly TourStep[];
}

interface Case extends Omit<Chapter, 'steps'> {
  play(lab: Lab, example: Example): Promise<TourStep[]>;
}

function nameOf(lab: Lab, client: Client): string {
  if (client.name in lab.pods) return `pod ${client.name}`;
  return client.name in lab.nodes ? `node ${client.name}` : client.name;
}

/** Sends connections and tells what became of them, with the owner of each address that a pod saw. */
async function send(lab: Lab, client: Client, target: Target, expected: Expectation): Promise<TourStep> {
  const { holds, outcomes } = await judge(client, target, expected);
  const answers = outcomes.flatMap((outcome) => (outcome.kind === 'answered' ? outcome : []));
  const distinct = (values: string[]): string => [...new Set(values)].sort().join(' and ');
  const ownerOf = (address: string): string => {
    const owner = [client, ...Object.values(lab.nodes)].find((each) => each.owns(address));
    return owner === client ? 'the client' : `node ${owner?.name}`;
  };
  const seen = distinct(answers.map(({ sees }) => ownerOf(sees)));
  const addresses = [...new Set(answers.map(({ sees }) => sees))].sort().join(', ');
  const answered = `${distinct(answers.map(({ by }) => by))} answered and saw ${seen} (${addresses})`;
  const unanswered = outcomes.filter((outcome) => outcome.kind !== 'answered');
  return {
    from: nameOf(lab, client),
    to: `${target.label} ${formatPeer(target)}`,
    got: [...(answers.length > 0 ? [answered] : []), ...Object.keys(tally(unanswered, describeOutcome))].join('; '),
    expected: holds ? undefined : describeExpectation(expected),
  };
}

/** For what the proxies need a moment to bring about. */
async function sendUntilRight(...sending: Parameters<typeof send>): Promise<TourStep> {
  const deadline = performance.now() + stretched(REACTION_MS);
  for (;;) {
    const step = await send(...sending);
    if (!step.expected || performance.now() > deadline) return step;
  }
}

async function askWhoHas(lab: Lab, address: string, expected: string): Promise<TourStep> {
  const names = await whoClaims(lab, address);
  const got = names.length > 0 ? `only node ${names.join(' and ')}` : 'nobody';
  return {
    from: 'outside',
    to: `ARP for ${address}`,
    got: `${got} answered`,
    expected: got === expected ? undefined : expected,
  };
}

const CASES: readonly Case[] = [
  {
    title: 'A NodePort reaches a pod on a third node',
    story: 'The pod network masquerades nothing, so the reply finds its way back only if node b lends its address.',
    file: 'examples/demo/third-node.yaml',
    play(lab, web) {
      const { a, b } = lab.nodes;
      return all([send(lab, a, web.nodePort(b), { reaches: [lab.pods.c1], sees: b })]);
    },
  },
  {
    title: 'A Local load balancer works from inside the cluster',
    story: 'Only node c has a pod. The policy binds outside clients, not pods and nodes.',
    file: 'examples/demo/local-policy.yaml',
    play(lab, { loadBalancer }) {
      const { a1, c1 } = lab.pods;
      const viaC = lab.outside.via('c');
      return all([
        send(lab, a1, loadBalancer, { reaches: [c1], sees: a1 }),
        send(lab, a1.node, loadBalancer, { reaches: [c1], sees: a1.node }),
        send(lab, lab.outside.via('a'), loadBalancer, 'dropped'),
        send(lab, viaC, loadBalancer, { reaches: [c1], sees: viaC }),
      ]);
    },
  },
  {
    title: 'A hostPort takes nothing from a Service with the same port',
    story: "The real portmap plugin gives node a's port 4041 to pod a2.",
    file: 'examples/demo/host-port.yaml',
    async play(lab, { clusterIP, loadBalancer }) {
      const { a1, a2, c1 } = lab.pods;
      await addHostPort(lab, a2, clusterIP.port);
      return all([
        send(lab, a1, clusterIP, { reaches: [a2, c1] }),
        send(lab, lab.outside.via('a'), loadBalancer, { reaches: [a2, c1] }),
        send(lab, lab.outside, { ...at(a2.node, clusterIP.port), label: 'hostPort on a' }, { reaches: [a2] }),
      ]);
    },
  },
  {
    title: 'A bare-metal load balancer needs no strictARP',
    story:
      "Its address is in the nodes' subnet. Between the two questions, a stand-in for MetalLB announces it from node a.",
    file: 'examples/demo/bare-metal.yaml',
    async play(lab, { loadBalancer }) {
      const { a2 } = lab.pods;
      const before = await askWhoHas(lab, loadBalancer.address, 'nobody');
      announce(lab, a2.node, { ...lanAddresses(240), IPv4: loadBalancer.address });
      return [
        before,
        await askWhoHas(lab, loadBalancer.address, 'only node a'),
        await send(lab, lab.outside, loadBalancer, { reaches: [a2], sees: lab.outside }),
      ];
    },
  },
  {
    title: 'The built-in load balancer survives the loss of a node',
    story: 'One node answers for the address. Then its cable is pulled, and no controller tells the others.',
    file: 'examples/demo/failover.yaml',
    async play(lab, { loadBalancer }) {
      const { router } = lab.cluster;
      const pods = [lab.pods.a1, lab.pods.b1, lab.pods.c1];
      const before = await sendUntilRight(lab, lab.outside, loadBalancer, { reaches: pods });
      const [holder] = await whoClaims(lab, loadBalancer.address);
      await router.ip(`link set to-${holder} nomaster`);
      const survivors = pods.filter(({ node }) => node.name !== holder);
      const after = await sendUntilRight(lab, lab.outside, loadBalancer, { reaches: survivors });
      const [heir] = await whoClaims(lab, loadBalancer.address);
      await router.ip(`link set to-${holder} master lan`);
      return [
        { ...before, to: `${before.to} on node ${holder}` },
        { ...after, to: `${after.to} on node ${heir}` },
      ];
    },
  },
  {
    title: "Services pass Docker's forwarding policy",
    story: 'Every node now has the FORWARD policy DROP. What no Service asked for stays dropped.',
    file: 'examples/demo/forwarding.yaml',
    async play(lab, web) {
      const { b } = lab.nodes;
      const { c1 } = lab.pods;
      const visitor = lab.outside.via(b);
      await all(Object.values(lab.nodes).map((node) => dropByDefault(node, lab.target.backend)));
      const throughService = await sendUntilRight(lab, visitor, web.nodePort(b), { reaches: [c1], sees: b });
      return [throughService, await send(lab, visitor, { ...at(c1, POD_PORT), label: 'pod c1 itself' }, 'dropped')];
    },
  },
];

/** Builds the cluster, shows it and then each case as it is played, and removes it all. */
export async function tour(
  target: ModeTarget,
  show: { cluster(lab: Lab): void; chapter(chapter: Chapter): void },
): Promise<void> {
  requirePrograms(['portmap', `iptables-${target.backend}`]);
  await requireKernelFor(target.mode);
  const cluster = await Cluster.start({ program: FAIRLEAD, target, proxies: { a: LAUNCH, b: LAUNCH, c: LAUNCH } });
  const lab = new Lab(cluster);
  try {
    show.cluster(lab);
    for (const { play, ...chapter } of CASES) {
      show.chapter({ ...chapter, steps: await play(lab, await deployExample(lab, chapter.file)) });
    }
  } finally {
    await lab.close();
    await cluster.stop();
  }
}
