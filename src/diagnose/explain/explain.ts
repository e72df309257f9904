// Says where connections to a Service or an address go, and why.
import { canonicalAddress, formatPeer, type Protocol } from '../../base/address.js';
import { addressesOf } from '../../model/balancer/announcing.js';
import type { Destination, Match } from '../../model/decide.js';
import { whySkipped } from '../../model/intent.js';
import type { ServiceObject } from '../../model/objects.js';
import { SKIP_REASONS } from '../../model/reasons.js';
import { asApplied, whyBehind } from '../applied.js';
import { type BalancedAddress, balancedAddresses, whyPending } from '../balancer.js';
import { Clients, destinationOf } from '../clients.js';
import { Examiner } from '../examine.js';
import { type Heading, headingOf, type Inspection, NotFoundError, onThisNode } from '../inspection.js';
import { type ClientSpec, type ClientText, clientFrom, resolveOrigin } from '../origin.js';
import { type AskedAbout, decisionAt, decisionFor, findService, matchesFor } from '../target.js';
import { type KernelView, viewKernel } from './kernel-view.js';
import { type PlanView, viewPlan } from './plan-view.js';

interface ExplainQuestion {
  readonly target: AskedAbout;
  /** Empty for the usual client of each frontend. */
  readonly from: readonly ClientText[];
  readonly via?: string;
  readonly protocol?: Protocol;
  /** The user chose the node, so neither a pod nor an address moves the question to another. */
  readonly isNodeFixed: boolean;
}

export interface ExplainedPath extends PlanView {
  /** Absent when the kernel could not be asked. */
  readonly kernel?: KernelView;
}

export interface Explanation extends Heading {
  readonly subject: string;
  /** Why the proxy serves nothing for the Service. */
  readonly notServed?: string;
  readonly notices: readonly string[];
  /** Why the running proxy has not applied the latest state. The paths show what it has applied. */
  readonly behind: readonly string[];
  readonly paths: readonly ExplainedPath[];
  /** What the built-in load balancer does with each address, or why it has given none. */
  readonly balancer: readonly BalancedAddress[];
  readonly pending?: string;
}

/** Following one frontend through the kernel can take thousands of walks. */
const MOST_CHECKED = 100;

export async function explain(start: Inspection, question: ExplainQuestion): Promise<Explanation> {
  const { target, from, via, protocol } = question;
  const service = 'key' in target ? findService(start, target) : foreignServiceAt(start, target.address);
  const origins = await Promise.all(
    from.map((text) => resolveOrigin(start, text, service?.namespace ?? 'default', via)),
  );
  const wanted = question.isNodeFixed ? start : whereItIsTranslated(start, target, origins[0]);
  const inspection = await asApplied(wanted, 'key' in target ? target.key : undefined);
  const clients = new Clients(inspection);
  const examiner = inspection.kernel && (await Examiner.open(onThisNode(inspection), clients));

  const matches = matchesFor(inspection, target, protocol);
  const cases: { destination: Destination; match?: Match }[] = matches.map((match) => ({
    destination: destinationOf(match),
    match,
  }));
  const skipped = matches.length === 0 && service ? whySkipped(service) : undefined;
  if ('address' in target && matches.length === 0 && !skipped)
    cases.push({ destination: { ...target, protocol: protocol ?? 'TCP' } });
  const paths: ExplainedPath[] = [];
  for (const origin of origins.length > 0 ? origins : [undefined]) {
    for (const [index, { destination, match }] of cases.entries()) {
      const usual: ClientSpec = { kind: match && match.frontend.kind !== 'clusterIP' ? 'outside' : 'pod', via };
      const isForNodeAlone = destination.address.startsWith('127.');
      if (isForNodeAlone && origin && origin.kind !== 'node' && 'key' in target) continue;
      const client = await clientFrom(
        clients,
        isForNodeAlone ? { kind: 'node' } : (origin ?? usual),
        destination,
        match,
      );
      if (!client) continue;
      const decision = match ? decisionAt(inspection, client, match) : decisionFor(inspection, client, destination);
      const view = await viewPlan(inspection, client, destination, decision);
      paths.push({
        ...view,
        kernel: examiner && index < MOST_CHECKED ? await viewKernel(examiner, view, match) : undefined,
      });
    }
  }

  const subject = 'key' in target ? target.key : formatPeer(target);
  if (paths.length === 0 && cases.length > 0)
    throw new NotFoundError(`the client has no address of the family that ${subject} has`);
  const keys =
    'key' in target
      ? [target.key]
      : [...new Set([...matches, ...matchesFor(wanted, target, protocol)].map((match) => match.service.key))];
  const unchecked = examiner
    ? cases.length > MOST_CHECKED &&
      `the kernel was checked for the first ${MOST_CHECKED} of ${cases.length} frontends: name a port or an address to check another`
    : paths.length > 0 &&
      `this is the plan alone: run it as root${inspection.network ? '' : ` on ${inspection.nodeName}`} to check the kernel too`;
  const owner = service && 'address' in target ? `it belongs to ${service.namespace}/${service.name}, and ` : '';
  const lack = paths.length === 0 ? 'it has no such frontend on this node' : undefined;
  return {
    ...headingOf(inspection, unchecked ? [unchecked] : []),
    subject,
    notServed: skipped ? owner + SKIP_REASONS[skipped] : lack,
    notices: keys.flatMap((key) => inspection.planner.noticesOf(key)).map(({ message }) => message),
    behind: keys.flatMap((key) => whyBehind(inspection, key) ?? []),
    paths,
    balancer: balancedAddresses(inspection, keys).filter(
      ({ address }) => 'key' in target || address === target.address,
    ),
    pending: service && whyPending(inspection, service),
  };
}

function foreignServiceAt({ cluster }: Inspection, address: string): ServiceObject | undefined {
  const addressesIn = ({ clusterIPs, externalIPs, ingress }: ServiceObject): string[] => [
    ...clusterIPs,
    ...externalIPs,
    ...ingress.map(({ ip }) => ip),
  ];
  return cluster.services.find(
    (service) => service.proxyName !== undefined && addressesIn(service).map(canonicalAddress).includes(address),
  );
}

/** A NodePort is translated by the node that is dialled, and anything else by the client's own node. */
function whereItIsTranslated(inspection: Inspection, target: AskedAbout, origin: ClientSpec | undefined): Inspection {
  const dialled =
    'address' in target
      ? inspection.cluster.nodes.find((node) => addressesOf(node).includes(target.address))
      : undefined;
  if (dialled && dialled === inspection.hostNode) return inspection;
  const name = dialled?.name ?? (origin?.kind === 'addresses' ? origin.nodeName : undefined);
  return name === undefined || name === inspection.nodeName ? inspection : inspection.forNode(name);
}
