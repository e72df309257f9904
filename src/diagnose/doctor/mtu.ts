// Compares the pods' MTU with every link on their way to other nodes' pods.
import { familyOf } from '../../base/address.js';
import { cached } from '../../base/maps.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import type { Examiner } from '../examine.js';
import { brokenTraffic, commandLine, type Finding } from '../findings/finding.js';
import type { NetworkLink } from '../read/network.js';
import type { Followed } from './paths.js';

/** Bytes that each kind of tunnel adds over IPv4. */
const OVERHEAD: Readonly<Record<string, number>> = {
  vxlan: 50,
  geneve: 50,
  ipip: 20,
  sit: 20,
  gre: 24,
  gretap: 38,
  wireguard: 60,
};
const LONGER_IPV6_HEADER = 20;

interface Passage {
  readonly link: NetworkLink;
  /** What a tunnel has added to the pod's packet by the time it gets here. */
  readonly overhead: number;
}

const roomIn = ({ link, overhead }: Passage): number => link.mtu - overhead;

export async function checkMtu(examiner: Examiner, followed: readonly Followed[]): Promise<Finding[]> {
  const { network } = examiner.inspection;
  const byExit = new Map<NetworkLink, { podLink: NetworkLink; cases: Followed[] }>();
  for (const each of followed.filter(({ client }) => client.kind === 'pod')) {
    const entry = network.linkNamed(each.client.link);
    const [podLink = entry] = entry ? network.portsOf(entry).sort((one, other) => other.mtu - one.mtu) : [];
    for (const { ending, packet } of each.journeys.map(({ request }) => request)) {
      const isToOtherNode = each.match.port.cluster.endpoints.some(
        ({ address, mayBeLocal }) => address === packet.destination.address && !mayBeLocal,
      );
      if (podLink && ending.kind === 'left' && isToOtherNode)
        cached(byExit, ending.link, () => ({ podLink, cases: [] })).cases.push(each);
    }
  }
  const findings: Finding[] = [];
  for (const [exit, { podLink, cases }] of byExit) {
    const podMtu = await network.podMtu(podLink);
    const tight = (await passagesOf(exit, examiner)).filter((passage) => roomIn(passage) < podMtu);
    const [smallest] = tight.toSorted((one, other) => roomIn(one) - roomIn(other));
    if (!smallest) continue;
    const room = roomIn(smallest);
    const less = smallest.overhead > 0 ? `, which leaves ${room} inside ${exit.name}` : '';
    findings.push({
      code: 'mtu',
      severity: 'fault',
      summary: `Link ${smallest.link.name} is too small for the pods' packets`,
      evidence: [
        `${smallest.link.name} has MTU ${smallest.link.mtu}${less}`,
        `the pod behind ${podLink.name} has MTU ${podMtu}`,
      ],
      breaks:
        'Connections open, but full-sized packets between nodes are lost unless path MTU discovery works all the way.',
      traffic: brokenTraffic(cases),
      fix: {
        summary: `Raise the MTU if the network carries such packets. If not, set the pods' MTU to ${room} in the network plugin and recreate them.`,
        commands: tight
          .toReversed()
          .map(({ link, overhead }) => commandLine('ip', 'link', 'set', 'dev', link.name, 'mtu', podMtu + overhead)),
      },
    });
  }
  return findings;
}

/** The link itself and, for a tunnel, the link that carries it. */
async function passagesOf(link: NetworkLink, { inspection: { network, cluster } }: Examiner): Promise<Passage[]> {
  const overhead = OVERHEAD[link.kind ?? ''];
  const peer = cluster.nodes.flatMap(addressesOf).find((address) => !network.isLocal(address));
  const below =
    overhead === undefined
      ? undefined
      : (network.linkAt(link.parent) ?? (peer && (await network.linkTowards(peer, 0))));
  if (!below || below === link || overhead === undefined) return [{ link, overhead: 0 }];
  return [
    { link, overhead: 0 },
    { link: below, overhead: overhead + (peer && familyOf(peer) === 'IPv6' ? LONGER_IPV6_HEADER : 0) },
  ];
}
