// Whether an address that clients dial is served at all: by some machine on the subnet, or by this node's NodePorts.
import { familyOf, type Peer } from '../../base/address.js';
import { formatCidr, singleAddressCidr } from '../../base/cidr.js';
import { cached } from '../../base/maps.js';
import type { Match } from '../../model/decide.js';
import { NO_ENDPOINTS } from '../../model/policies.js';
import { balancedAddresses } from '../balancer.js';
import type { Examiner } from '../examine.js';
import { brokenTraffic, type Finding, listSome, NO_FIX } from '../findings/finding.js';
import type { NodeInspection } from '../inspection.js';
import { sample } from '../probe/choose.js';
import { whoAnswers } from '../probe/discovery.js';
import type { Prober } from '../probe/prober.js';
import { nodePortAddresses, plansOf } from '../target.js';

const MOST_ASKED = 50;

/** For the addresses of any other load balancer than ours, which tells of its own. */
export async function checkAnnouncements(
  { inspection, clients }: Examiner,
  prober: Prober,
  matches: readonly Match[],
  waitMs: number,
): Promise<Finding[]> {
  const { network, nodeName } = inspection;
  const ours = new Set(
    balancedAddresses(inspection).flatMap(({ address, reason }) => (reason === 'outside-the-pool' ? [] : address)),
  );
  const byLink = new Map<string, Match[]>();
  for (const match of matches) {
    const { kind, address, policy } = match.frontend;
    const link = clients.facing(address);
    if (kind === 'loadBalancer' && policy !== NO_ENDPOINTS && link && !ours.has(address))
      cached(byLink, `${link} ${familyOf(address)}`, () => []).push(match);
  }
  const findings: Finding[] = [];
  for (const [name, exposed] of byLink) {
    const link = network.linkNamed(name.split(' ')[0]);
    const injector = await prober.injector();
    const addresses = sample([...new Set(exposed.map(({ frontend }) => frontend.address))], MOST_ASKED);
    for (const [address, macs] of (link &&
      injector &&
      (await whoAnswers(network, link, addresses, waitMs, injector))) ||
      []) {
      if (macs.size === 1) continue;
      const own = exposed.filter(({ frontend }) => frontend.address === address);
      const homes = own
        .flatMap(({ service, port }) => inspection.planner.candidatesOf(service, port))
        .flatMap(({ listing }) => (listing.ready && listing.nodeName) || []);
      const isLocal =
        inspection.planner.cluster.services.get(own[0]?.service.key ?? '')?.externalTrafficPolicy === 'Local';
      const who = `exactly one node should${isLocal ? `, of those with an endpoint: ${listSome([...new Set(homes)])}` : ''}`;
      const answering = [...macs].map((mac) => (mac === link?.mac ? `${mac} (${nodeName})` : mac));
      findings.push({
        code: macs.size === 0 ? 'address-silent' : 'address-conflict',
        severity: 'fault',
        summary: macs.size === 0 ? `Nobody answers for ${address}` : `Several machines answer for ${address}`,
        evidence: [`asked on ${link?.name}, ${answering.join(' and ') || 'nobody'} answered; ${who}`],
        breaks:
          macs.size === 0
            ? 'Clients on the subnet cannot connect.'
            : 'Clients reach whichever machine they heard last.',
        traffic: brokenTraffic(own.map((match) => ({ match, client: { label: 'a client on the subnet' } }))),
        fix: {
          summary:
            macs.size === 0 ? "Read the log of the load balancer's announcer." : 'Take the address from all but one.',
          commands: [],
        },
      });
    }
  }
  return findings;
}

/** The Service whose NodePort this is, dialled at an address of the node that does not serve it. */
export function checkNodePortAt(inspection: NodeInspection, { address, port }: Peer): Finding[] {
  const family = familyOf(address);
  const owner = plansOf(inspection).find(
    (plan) =>
      plan.family === family &&
      plan.ports.some(({ frontends }) => frontends.some((each) => each.kind === 'nodePort' && each.port === port)),
  );
  if (!owner || !inspection.network.isLocal(address)) return [];
  const ranges = inspection.settings.plan.nodePortAddresses.map((each) =>
    each === 'primary' ? each : formatCidr(each),
  );
  return [
    {
      code: 'node-port-address',
      severity: 'fault',
      summary: `${address} is this node's, but serves no NodePorts`,
      evidence: [`NodePort ${port} of ${owner.key} is served at ${listSome(nodePortAddresses(inspection, family))}`],
      breaks: 'Connections to the NodePort at this address are refused.',
      traffic: [],
      fix: {
        summary: 'Dial one of those addresses, or open all NodePorts at this one too.',
        commands: [],
        proxyFlags: [`--nodeport-addresses=${[...ranges, formatCidr(singleAddressCidr(address))]}`],
      },
    },
  ];
}

export function noteClosedAddresses(inspection: NodeInspection, matches: readonly Match[]): Finding[] {
  const served = new Set(matches.flatMap(({ frontend }) => (frontend.kind === 'nodePort' ? frontend.address : [])));
  const families = new Set([...served].map(familyOf));
  const closed = inspection.network.addresses.filter(
    ({ address, link, subnet }) =>
      families.has(familyOf(address)) &&
      !served.has(address) &&
      link.name !== 'lo' &&
      link.kind !== 'dummy' &&
      (subnet.address !== address ||
        inspection.hostNode?.addresses.some((own) =>
          inspection.network.addresses.some((each) => each.address === own && each.link === link),
        )),
  );
  if (closed.length === 0) return [];
  return [
    {
      code: 'node-port-address',
      severity: 'fact',
      summary: `NodePorts are not served at ${listSome([...new Set(closed.map(({ address }) => address))])}`,
      evidence: [`nodePortAddresses leaves them ${listSome([...served])}`],
      breaks: 'A client that dials the NodePort there is refused.',
      traffic: [],
      fix: NO_FIX,
    },
  ];
}
