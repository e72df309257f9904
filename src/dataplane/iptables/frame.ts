// The chains that do not depend on any Service.
//
// The nat table can neither drop nor refuse, so it tags such a flow and the filter table carries the verdict out.
// That keeps the filter table constant, and makes every change of a Service one commit to one table.
import type { Logger } from '../../base/log.js';
import { isHairpin } from '../../kernel/iptables/bpf.js';
import type { Iptables } from '../../kernel/iptables/programs.js';
import type { Hook, WantedRules } from '../../kernel/iptables/reconcile.js';
import { reconcile } from '../../kernel/iptables/reconcile.js';
import type { Chains } from '../../kernel/iptables/ruleset.js';
import { host, maskOf, range, rule } from '../../kernel/iptables/ruleset.js';
import { MASQUERADE_CHAIN } from '../../kernel/names.js';
import { COUNTER } from '../../kernel/nfacct.js';
import { ensureSysctl, readSysctl } from '../../kernel/sysctl.js';
import { isLoopback } from '../../model/node-rules.js';
import { CHAIN, type RuleContext, type RuleSettings, setsInUse, TREE } from './names.js';
import { policyChains } from './policy-rules.js';

/** The jumps read as kube-proxy's do, so that taking over leaves them where they stand. */
const PORTALS = `-m comment --comment "kubernetes service portals" -j ${CHAIN.services}`;
const NAT_HOOKS: readonly Hook[] = [
  ...['PREROUTING', 'OUTPUT'].map((chain) => ({ chain, rule: PORTALS, aheadOf: ['CNI-HOSTPORT-DNAT'] })),
  { chain: 'POSTROUTING', rule: `-m comment --comment "kubernetes postrouting rules" -j ${CHAIN.postrouting}` },
];

/** These accept whole classes of traffic, and their owners do not mind coming second. */
const ACCEPTS = [
  'ACCEPT',
  'CNI-FORWARD',
  'FLANNEL-FWD',
  ...['ufw', 'ufw6'].flatMap((ufw) => ['input', 'output', 'forward'].map((hook) => `${ufw}-before-${hook}`)),
];
const FILTER_HOOKS: readonly Hook[] = ['INPUT', 'FORWARD', 'OUTPUT'].map((chain) => ({
  chain,
  rule: `-j ${CHAIN.filter}`,
  aheadOf: ACCEPTS,
}));

const LOOPBACK = { IPv4: '127.0.0.0/8', IPv6: '::1/128' } as const;
const IS_TO_NODE = '-m addrtype --dst-type LOCAL';

/** Replies to a connection that was translated from 127.0.0.1 are the only packets that may come from elsewhere. */
const LOCALNET_GUARD: WantedRules = {
  chains: new Map([[CHAIN.localnet, ['! -i lo -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP']]]),
  hooks: [{ chain: 'INPUT', rule: `-d ${LOOPBACK.IPv4} -j ${CHAIN.localnet}`, aheadOf: ACCEPTS }],
};

export function natFrame(context: RuleContext): WantedRules {
  const { family, node, tags, hasBpf } = context;
  const sets = setsInUse(family);
  const note = (set: string, match = ''): string[] =>
    context.dropsInvalid === 'own' ? [rule('-p tcp', match, `-j SET --add-set ${set} dst,dst --exist`)] : [];
  const countsLocalhost = context.guardsLocalnet && context.hasNfacct;
  const send = [
    ...tags.sent.set,
    ...note(sets.frontends),
    ...(countsLocalhost ? [`-d ${LOOPBACK.IPv4} -m nfacct --nfacct-name ${COUNTER.localhostAccepted}`] : []),
  ];
  const chains: Chains = new Map([
    [CHAIN.layout, []],
    [
      CHAIN.services,
      [
        // A ClusterIP's other ports and the guard only tag, and end nothing: another proxy may yet translate the packet.
        `-j ${TREE.clusterIPs}`,
        `${tags.turnedAway.is} -j RETURN`,
        `${IS_TO_NODE} -j ${CHAIN.node}`,
        `-j ${TREE.external}`,
        ...node.guardedRanges.map((cidr) => rule(range('-d', cidr.address, cidr.prefixLength), `-g ${CHAIN.guard}`)),
      ],
    ],
    [CHAIN.node, nodePortMatches(context).map((match) => `${match} -g ${TREE.nodePorts}`)],
    [CHAIN.guard, [`${IS_TO_NODE} -j RETURN`, `-g ${TREE.spared}`]],
    [CHAIN.send, send],
    [CHAIN.sendMasqueraded, [...send, `-g ${MASQUERADE_CHAIN}`]],
    [MASQUERADE_CHAIN, tags.masqueraded.set],
    [CHAIN.markDrop, tags.turnedAway.set],
    [CHAIN.markRefuse, [...tags.turnedAway.set, ...tags.refused.set]],
    [
      CHAIN.postrouting,
      [
        ...note(sets.endpoints, tags.sent.is),
        rule(tags.sent.is, hasBpf ? `${isHairpin(family)} -j ${MASQUERADE_CHAIN}` : `-j ${TREE.hairpins}`),
        `${tags.masqueraded.isNot} -j RETURN`,
        // A tunnel's outer packet would inherit the mark.
        `-j MARK --set-xmark 0x0/${maskOf(context.masqueradeBit)}`,
        '-j MASQUERADE --random-fully',
      ],
    ],
    ...policyChains(node),
  ]);
  return { chains, hooks: NAT_HOOKS };
}

/** Only the node's own packets have an outgoing link here. `route_localnet` would let in a neighbour's too. */
export function toAddress(address: string): string {
  return rule(`-d ${host(address)}`, isLoopback(address) ? '-o lo' : '');
}

function nodePortMatches({ family, node: { nodePortAddresses } }: RuleContext): string[] {
  if (typeof nodePortAddresses !== 'string') return nodePortAddresses.map(toAddress);
  return [`! -d ${LOOPBACK[family]}`, ...(nodePortAddresses === 'all' ? [`-d ${LOOPBACK[family]} -o lo`] : [])];
}

export function filterFrame(settings: RuleSettings): WantedRules {
  const { family, tags, dropsInvalid } = settings;
  const entry = [`${isTurnedAway(settings)} -j ${CHAIN.verdict}`];
  const verdict = [
    `-p tcp ${tags.refused.is} -j REJECT --reject-with tcp-reset`,
    `${tags.refused.is} -j REJECT --reject-with ${family === 'IPv4' ? 'icmp' : 'icmp6'}-port-unreachable`,
    '-j DROP',
  ];
  const chains: Chains = new Map([
    [CHAIN.filter, entry],
    [CHAIN.verdict, verdict],
  ]);
  if (dropsInvalid !== 'none') {
    entry.push(`-m conntrack --ctstate INVALID -j ${CHAIN.invalid}`);
    chains.set(CHAIN.invalid, dropInvalid(settings));
  }
  if (!settings.guardsLocalnet) return { chains, hooks: FILTER_HOOKS };
  return { chains: new Map([...chains, ...LOCALNET_GUARD.chains]), hooks: [...FILTER_HOOKS, ...LOCALNET_GUARD.hooks] };
}

/** An accept ahead of our jump ends the filter table. This one comes after it, and cannot refuse. */
export function securityFrame(settings: RuleSettings): WantedRules {
  return { chains: new Map([[CHAIN.filter, [`${isTurnedAway(settings)} -j DROP`]]]), hooks: FILTER_HOOKS };
}

/** A refusal belongs to the same flow, but is not new. */
function isTurnedAway({ tags }: RuleSettings): string {
  return `${tags.turnedAway.is} -m conntrack --ctstate NEW -m conntrack ! --ctstate DNAT`;
}

/**
 * A segment that conntrack finds out of window is not translated, and the reset that it provokes ends the connection.
 * Asymmetric routing makes others' packets invalid too, but those neither come from an endpoint nor go to a frontend,
 * or else open or close a connection.
 */
function dropInvalid({ family, dropsInvalid, hasNfacct }: RuleSettings): string[] {
  const { endpoints, frontends } = setsInUse(family);
  const matches =
    dropsInvalid === 'own'
      ? [`-m set --match-set ${endpoints} src,src`, `-m set --match-set ${frontends} dst,dst`]
      : ['-m addrtype ! --src-type LOCAL ! --dst-type LOCAL'];
  const counter = hasNfacct ? `-m nfacct --nfacct-name ${COUNTER.invalidDropped}` : '';
  return matches.map((match) => rule('-p tcp -m tcp --tcp-flags FIN,SYN,RST NONE', match, counter, '-j DROP'));
}

// NodePorts on 127.0.0.1 need `route_localnet`, which on its own lets neighbours reach all that listens on loopback.
// So the sysctl is on only while a guard stands.

const ROUTE_LOCALNET = 'net/ipv4/conf/all/route_localnet';
const KUBELET_GUARD = 'KUBE-FIREWALL';

export async function openLocalnet(iptables: Iptables, log: Logger): Promise<void> {
  if (readSysctl(ROUTE_LOCALNET) === 1) return;
  const isGuard = (chain: string): boolean => chain === CHAIN.localnet;
  await iptables.commit('filter', await reconcile(await iptables.read('filter', isGuard), LOCALNET_GUARD, isGuard));
  ensureSysctl(ROUTE_LOCALNET, 1, log);
}

/** Call it before our guard goes. Behind the kubelet's guard, the sysctl may stay for others. */
export async function closeLocalnet(iptables: Iptables, log: Logger): Promise<void> {
  if (iptables.family !== 'IPv4' || readSysctl(ROUTE_LOCALNET) !== 1) return;
  const filter = await iptables.read('filter', (chain) => chain === CHAIN.localnet || chain === KUBELET_GUARD);
  if (filter.has(CHAIN.localnet) && !filter.get(KUBELET_GUARD)?.length) ensureSysctl(ROUTE_LOCALNET, 0, log);
}
