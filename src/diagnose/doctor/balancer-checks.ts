// Faults of the built-in load balancer's addresses.
import { isBalanced } from '../../model/balancer/service.js';
import { type BalancedAddress, balancedAddresses, whyPending } from '../balancer.js';
import { commandLine, type Finding } from '../findings/finding.js';
import type { Inspection } from '../inspection.js';
import { checkMetalLb } from './metallb-checks.js';

/** `key` names the only Service of interest. Only if it `maySend` does it dial a BGP peer. */
export async function checkBalancer(inspection: Inspection, maySend: boolean, key?: string): Promise<Finding[]> {
  const pending = [...inspection.planner.cluster.services].flatMap(([each, service]): Finding | [] => {
    const { type, ingress, hasNamedBalancer, proxyName } = service;
    const isOurs = isBalanced(service, inspection.settings.plan);
    const waits = type === 'LoadBalancer' && ingress.length === 0 && !hasNamedBalancer && proxyName === undefined;
    const why =
      (key ?? each) === each &&
      (isOurs ? whyPending(inspection, service) : waits && 'no load balancer has written its status');
    if (!why) return [];
    return {
      code: 'address-pending',
      severity: isOurs || key ? 'fault' : 'warning',
      summary: `${each} has no load balancer address`,
      evidence: [why],
      breaks: 'Outside clients reach it only by its NodePorts.',
      traffic: [],
      fix: {
        summary:
          'Correct what it asks for, start a load balancer such as "fairlead allocate", or enlarge the pool. An allocator says why in an Event.',
        commands: [commandLine('kubectl', '-n', service.namespace, 'describe', 'service', service.name)],
      },
    };
  });
  const addresses = balancedAddresses(inspection, key === undefined ? undefined : [key]);
  const isOnPath = key === undefined || pending.length > 0 || addresses.length > 0;
  const announced = addresses.flatMap((each): Finding | [] => {
    const fault = faultOf(each, inspection);
    if (!fault) return [];
    const { cure, ...finding } = fault;
    return {
      ...finding,
      evidence: [each.announcer, `it serves ${each.services.join(', ')}`],
      traffic: [],
      fix: { summary: cure, commands: [] },
    };
  });
  return [...pending, ...announced, ...(isOnPath ? await checkMetalLb(inspection, maySend, key) : [])];
}

type Fault = Pick<Finding, 'code' | 'severity' | 'summary' | 'breaks'> & { readonly cure: string };

function faultOf(
  { address, isHeld, answeredBy, reason, order, routes }: BalancedAddress,
  { cluster }: Inspection,
): Fault | undefined {
  if (isHeld && answeredBy) {
    return {
      code: 'address-conflict',
      severity: 'fault',
      summary: `Another machine answers for ${address} too`,
      breaks: 'Clients reach whichever machine they heard last.',
      cure: 'Take the address from that machine, or out of the pool.',
    };
  }
  // An address without endpoints is withdrawn on purpose, and one outside the pool may be another balancer's.
  if (
    isHeld ||
    answeredBy ||
    ['no-endpoints', 'outside-the-pool', 'not-advertised', 'held-by-the-node'].includes(reason)
  )
    return undefined;
  const breaks = 'Clients on the subnet get no answer to ARP or NDP, and cannot connect.';
  if (reason === 'no-link') {
    if (routes.length > 0) return undefined;
    return {
      code: 'pool-off-link',
      // Another node may have a link there.
      severity: cluster.nodes.length > 1 ? 'unknown' : 'fault',
      summary: `${address} lies in none of this node's subnets`,
      breaks,
      cure: "Unless a router sends it to the nodes, or another node has a link there, choose a pool in the nodes' subnet.",
    };
  }
  // Only candidates listen for the holder.
  if (reason !== 'candidate' && order.length > 0) return undefined;
  const cure = "Make a node a candidate, or read the candidates' logs.";
  return { code: 'address-silent', severity: 'fault', summary: `Nobody answers for ${address}`, breaks, cure };
}
