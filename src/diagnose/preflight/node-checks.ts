// What only a node's own kernel shows.
import { FAMILIES, familyOf, formatPeer, PROTOCOLS, samePeer } from '../../base/address.js';
import { cidrContains, formatCidr } from '../../base/cidr.js';
import { cached } from '../../base/maps.js';
import { listFlows } from '../../kernel/conntrack/flows.js';
import { conntrackSysctls } from '../../kernel/conntrack/sysctls.js';
import { MASQUERADE_CHAIN, SERVICE_ROUTE_TABLE } from '../../kernel/names.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import type { ListedRule } from '../../kernel/nftables/listing.js';
import { findDefaultRoute } from '../../kernel/routes/routes.js';
import { readSysctl } from '../../kernel/sysctl.js';
import { decide } from '../../model/decide.js';
import { isLoopback, servesNodePorts } from '../../model/node-rules.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import { DECISION_REASONS } from '../../model/reasons.js';
import { checkArp, checkUdpFlows } from '../doctor/node-checks.js';
import { counted, listSome, sysctlName } from '../findings/finding.js';
import { rulesOf } from '../read/iptables.js';
import { placeOf, type RuleRef } from '../read/rule-text.js';
import { nodePortAddresses } from '../target.js';
import { argumentOf, parseMark } from '../walk/iptables-matches.js';
import { NFTA_META } from '../walk/nft-rule.js';
import { nodesWithoutAddress, usesNodePorts } from './cluster-checks.js';
import type { Swap, ThisNode, Touched } from './swap.js';

/** The attribute that holds the constant, in the expressions that can compute a mark. */
const CONSTANT_OF: Readonly<Record<string, number>> = { immediate: 2, bitwise: 5 };
const NFT_META_MARK = 3;

export function nodePortAddressChanges(swap: Swap): Touched[] {
  if (!usesNodePorts(swap)) return [];
  const held = new Set(swap.after.host.addresses.map(({ address }) => address));
  const routed = swap.after.host.routes.flatMap(({ kind, destination }) =>
    kind === 'local' &&
    destination.prefixLength > 0 &&
    !held.has(destination.address) &&
    !isLoopback(destination.address)
      ? destination
      : [],
  );
  const [old = [], next = []] = [swap.before, swap.after].map((side) => [
    ...FAMILIES.flatMap((family) => nodePortAddresses(side, family)),
    ...routed
      .filter(({ address }) => servesNodePorts(side.plans[familyOf(address)].node, address, true))
      .map(formatCidr),
  ]);
  return [
    ...old.filter((address) => !next.includes(address)).map((subject) => ({ subject, detail: 'NodePorts close here' })),
    ...next.filter((address) => !old.includes(address)).map((subject) => ({ subject, detail: 'NodePorts open here' })),
    ...nodesWithoutAddress(swap),
  ];
}

export async function ipvsFlows(_: Swap, { examiner, matches }: ThisNode): Promise<Touched[]> {
  const touched: Touched[] = [];
  for (const { service, frontend } of matches.filter(({ port }) => port.protocol === 'UDP')) {
    const destinations = await examiner.inspection.kernel.ipvsDestinations({
      ...frontend,
      protocol: PROTOCOL_NUMBERS.UDP,
    });
    const open = destinations?.reduce((sum, { inactiveConnections }) => sum + inactiveConnections, 0);
    if (open) touched.push({ subject: service.key, detail: `${counted(open, 'flow')} to ${formatPeer(frontend)}` });
  }
  return touched;
}

export function serviceRoutes({ after }: Swap): Promise<Touched[]> {
  return withSocket(NETLINK_ROUTE, async (socket) => {
    const touched: Touched[] = [];
    for (const family of FAMILIES.filter((each) => after.plans[each].services.size > 0)) {
      if (await findDefaultRoute(socket, family)) continue;
      touched.push({ subject: family, detail: `routing table ${SERVICE_ROUTE_TABLE} is added, and consulted last` });
    }
    return touched;
  });
}

/** Conntrack shows who gets an answer there today. */
export async function flowsInServiceRange({ after }: Swap, { examiner }: ThisNode): Promise<Touched[]> {
  const { kernel, network } = examiner.inspection;
  const touched = new Map<string, Touched | []>();
  for (const family of FAMILIES) {
    const plan = after.plans[family];
    for (const protocol of PROTOCOLS) {
      const flows = await listFlows(
        kernel.socket,
        family,
        { protocol: PROTOCOL_NUMBERS[protocol] },
        ({ isAnswered, dialled, server }) =>
          isAnswered &&
          samePeer(dialled, server) &&
          plan.node.serviceCIDRs.some((range) => cidrContains(range, dialled.address)),
      );
      for (const { client, dialled } of flows) {
        const subject = `${formatPeer(dialled)}/${protocol}`;
        cached(touched, subject, () => {
          const { reason } = decide(plan, client, { ...dialled, protocol, isLocal: network.isLocal(dialled.address) });
          const isStopped = reason === 'wrong-port' || reason === 'unallocated-address';
          return isStopped
            ? { subject, detail: `${client.address} gets answers there, but ${DECISION_REASONS[reason]}` }
            : [];
        });
      }
    }
  }
  return [...touched.values()].flat();
}

export function answeredAddresses(_: Swap, { examiner, matches }: ThisNode): Touched[] {
  return checkArp(examiner, matches)
    .flatMap(({ traffic }) => traffic)
    .map(({ service, destination }) => ({ subject: service, detail: `${destination} will need an announcer` }));
}

/** The rules that now take or stop Service traffic, each with its Services. */
function obstacles({ symptoms }: ThisNode, isMeant: (rule: RuleRef, kind: string) => boolean): Touched[] {
  const services = new Map<string, Set<string>>();
  for (const { problem, match } of symptoms) {
    if ('rule' in problem && problem.rule && isMeant(problem.rule, problem.kind))
      cached(services, placeOf(problem.rule), () => new Set<string>()).add(match.service.key);
  }
  return [...services].map(([subject, keys]) => ({
    subject,
    detail: `today it gets connections to ${listSome([...keys])}`,
  }));
}

export function hostPorts(_: Swap, here: ThisNode): Touched[] {
  return obstacles(
    here,
    ({ table, chain }, kind) => kind === 'taken' && (chain.startsWith('CNI-') || table === 'cni_hostport'),
  );
}

export function dropPolicies({ after: { settings } }: Swap, here: ThisNode): Touched[] {
  const isOverruled = ({ backend, table, chain, position }: RuleRef): boolean =>
    backend !== 'nftables' && table === 'filter' && chain === 'FORWARD' && position === undefined;
  return settings.forwardingException ? obstacles(here, isOverruled) : [];
}

export async function leftovers(_: Swap, { examiner }: ThisNode): Promise<Touched[]> {
  const { iptables, baseChains } = await examiner.foreignRules((rule) => examiner.ownership.of(rule) === 'leftover');
  const entries: RuleRef[] = [
    ...iptables.flatMap(({ place, saved }) =>
      place.chain === 'KUBE-SERVICES' && saved.lines.length > 0 ? { ...place, position: 1 } : [],
    ),
    ...baseChains.flatMap(({ policy, hook, isNat }) => (isNat && hook === 'prerouting' ? policy : [])),
  ];
  return entries.map((rule) => ({ subject: placeOf(rule), detail: 'nothing updates what these rules serve' }));
}

/** Only iptables and IPVS mode accept Service traffic ahead of iptables rules, and IPVS takes it through other hooks. */
export async function firewalls({ before, after }: Swap, { examiner }: ThisNode): Promise<Touched[]> {
  const changesHooks = [before, after].some(({ settings }) => settings.plan.mode === 'ipvs');
  const { iptables, baseChains } = await examiner.foreignRules();
  const places = new Set<string>();
  // The kubelet's chain guards loopback addresses alone.
  for (const { place, saved } of iptables.filter(
    ({ place }) => place.table === 'filter' && place.chain !== 'KUBE-FIREWALL',
  )) {
    if (changesHooks && saved.policy === 'DROP') places.add(placeOf(place));
    const index = rulesOf(saved).findIndex(({ target }) => target?.name === 'DROP' || target?.name === 'REJECT');
    if (index >= 0) places.add(placeOf({ ...place, position: index + 1 }));
  }
  for (const { hook, isNat, policy } of changesHooks ? baseChains : []) {
    if (!isNat && ['input', 'forward', 'output'].includes(hook)) places.add(placeOf(policy));
  }
  return [...places].map((subject) => ({ subject, detail: 'it can drop packets: run doctor after the swap' }));
}

/** Other programs' rules that set the masquerade bit. */
export async function foreignMarks({ before }: Swap, { examiner }: ThisNode): Promise<Touched[]> {
  const bit = 2 ** before.settings.marks.masqueradeBit;
  const { iptables, nftables } = await examiner.foreignRules();
  const setsBit = (
    { name, data }: ListedRule['expressions'][number],
    index: number,
    all: ListedRule['expressions'],
  ): boolean => {
    if (name !== 'meta' || data?.be32(NFTA_META.KEY) !== NFT_META_MARK || !data.has(NFTA_META.SREG)) return false;
    const { name: source = '', data: operands } = all[index - 1] ?? {};
    return Boolean((operands?.nested(CONSTANT_OF[source] ?? 0)?.u32(1) ?? 0) & bit);
  };
  const places: RuleRef[] = [
    ...iptables.flatMap(({ place, saved }) =>
      rulesOf(saved).flatMap(({ target }, index) =>
        target?.name === 'MARK' && parseMark(argumentOf(target, '--set-xmark') ?? '0').value & bit
          ? { ...place, position: index + 1 }
          : [],
      ),
    ),
    ...nftables.flatMap((rule) => (rule.expressions.some(setsBit) ? { ...rule, backend: 'nftables' as const } : [])),
  ];
  return places.map((place) => ({
    subject: placeOf(place),
    detail: `if it is meant to masquerade, jump to ${MASQUERADE_CHAIN}`,
  }));
}

export async function pinnedFlows(_: Swap, { examiner, matches }: ThisNode): Promise<Touched[]> {
  const findings = await checkUdpFlows(examiner.inspection, matches, true);
  return findings.flatMap(({ evidence }) => evidence).map((detail) => ({ subject: 'UDP', detail }));
}

export function sysctls({ before, after }: Swap): Touched[] {
  const { plan, conntrack } = after.settings;
  const wanted: Record<string, number> = {
    ...conntrackSysctls(conntrack),
    ...(plan.mode === 'ipvs' && { 'net/ipv4/ip_forward': 1, 'net/ipv4/vs/conntrack': 1 }),
    ...(plan.localhostNodePorts &&
      !before.settings.plan.localhostNodePorts && { 'net/ipv4/conf/all/route_localnet': 1 }),
  };
  return Object.entries(wanted).flatMap(([path, value]) => {
    const now = readSysctl(path);
    const stays = now === value || (path.endsWith('_max') && (now ?? 0) > value);
    return stays ? [] : { subject: sysctlName(path), detail: `${now ?? 'absent'} becomes ${value}` };
  });
}
