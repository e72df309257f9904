// The rules that belong to no Service, which docs/nftables.md draws. The kernel runs NAT chains for a connection's
// first packet only: those of all programs in turn until one translates it, and of those with the same priority the
// newest first.
import { ADDRESS_BYTES, type Family, type Protocol, readAddress } from '../../base/address.js';
import type { Cidr } from '../../base/cidr.js';
import { FLOW_LABEL, MASQUERADE_LABEL } from '../../kernel/names.js';
import type { Statement } from '../../kernel/nftables/expressions.js';
import { because, type ChainSpec, PRIORITY, type Rule, type SetSpec } from '../../kernel/nftables/objects.js';
import {
  CT_STATE,
  connectionState,
  destinationAddress,
  destinationAddressType,
  destinationPort,
  maskedBy,
  networkOf,
  nextHeader,
  packetMark,
  priorityVariable,
  RTN_LOCAL,
  sourceAddress,
  sourcePort,
  TCP_FLAGS,
  transportProtocol,
} from '../../kernel/nftables/selectors.js';
import {
  clearBits,
  differs,
  drop,
  equals,
  goto,
  hasAnyBit,
  hasLabel,
  inCidr,
  inSet,
  jump,
  lacksLabel,
  lacksTcpFlags,
  masquerade,
  notInSet,
  remember,
  returnToCaller,
  verdictFrom,
} from '../../kernel/nftables/statements.js';
import type { Description, SharedPart } from '../../kernel/nftables/table/description.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import { counting } from './counters.js';
import { REFUSAL, UPLINKS } from './entries.js';
import { FRONTEND, findRange, frontendSet, lookUp, PORT_RANGES, RANKS, type Rank } from './frontend.js';
import { CLIENT_GROUPS, CLIENT_MAP, type Context } from './pick.js';

export const SERVICES_CHAIN = 'services';
/** kube-proxy has a set of this name and type too, and takes it over. */
export const CLUSTER_IPS: SetSpec = { name: 'cluster-ips', key: ['address'] };
/** Frontends that are no ClusterIP's. A lookup can miss an element that is being replaced, and these never are. */
export const EXPOSED = frontendSet('exposed');
export const SPARED: SetSpec = { name: 'spared', key: ['address'] };
const NODE_PORT_ADDRESSES: SetSpec = { name: 'node-port-addresses', key: ['address'] };
/** These lead to the rules for port ranges, which a table has only while a Service has a range. */
const RANGE_LOOKUPS: SetSpec = { name: 'range-lookups', key: ['protocol'], value: 'verdict' };
const RANGE_STRAYS: SetSpec = { name: 'range-strays', key: ['protocol'], value: 'verdict' };
const EQUAL_DIGITS: SetSpec = { name: 'equal-digits', key: ['address', 'address'] };

/** The endpoints that TCP connections were sent to, for as long as conntrack keeps an idle one by default. */
const REACHED: SetSpec = { name: 'reached-endpoints', key: ['address', 'port'], dynamic: true, size: 2 ** 18 };
const REACHED_SECONDS = 432_000;

const LOOPBACK: Record<Family, Cidr> = {
  IPv4: { address: '127.0.0.0', prefixLength: 8 },
  IPv6: { address: '::1', prefixLength: 128 },
};

const isTcp = equals(transportProtocol, PROTOCOL_NUMBERS.TCP);
const isToNode = equals(destinationAddressType, RTN_LOCAL);

export function natChains(name: string, priority: number, rules: readonly Rule[]): ChainSpec[] {
  return (['prerouting', 'output'] as const).map((hook) => ({
    name: `${name}-${hook}`,
    hook: { type: 'nat', hook, priority },
    rules,
  }));
}

/**
 * A hostPort's rule matches every local address, also a load balancer's that the node holds.
 * Not for IPVS mode, which accepts connections untranslated and would count them twice.
 */
export const AHEAD_OF_HOST_PORTS = natChains('local', PRIORITY.dstnat - 1, [[isToNode, jump(SERVICES_CHAIN)]]);

export function describeFrame(out: Description, context: Context): void {
  const { node, options } = context;
  for (const set of [CLUSTER_IPS, EXPOSED, UPLINKS, CLIENT_MAP, CLIENT_GROUPS, RANGE_LOOKUPS, RANGE_STRAYS])
    out.set(set);
  describeFrontendMaps(out, RANKS.external, options);
  for (const link of node.uplinks) out.element(UPLINKS, [link]);
  // kube-proxy's base chains have these names too, so if it is started on our table it takes them over.
  for (const chain of natChains('nat', PRIORITY.dstnat, [[jump(SERVICES_CHAIN)]])) out.chain(chain);
  const isToNodePort = [inSet(RANKS.anyLocal.key, EXPOSED), ...matchNodePortAddress(out, context)];
  describeLookups(out, context, isToNodePort);
  describeStraySegments(out, isToNodePort);
  describeGuard(out, context);
  describeMasquerading(out, context);
}

/** The three ranks of single ports share theirs. */
function describeFrontendMaps(
  out: Description,
  { sourceLists, counts }: Rank,
  { serviceMetrics }: Context['options'],
): void {
  for (const set of [sourceLists, ...(serviceMetrics ? Object.values(counts) : [])]) out.set(set);
}

function enter(rank: Rank): Rule {
  return [...lookUp(rank, rank.frontends), verdictFrom([priorityVariable], rank.entries)];
}

/** A packet's lookups can fall on both sides of a commit and then miss. Those of its second attempt cannot. */
function describeRank(out: Description, rank: Rank, ending: readonly Rule[]): void {
  out.set(rank.frontends);
  out.set(rank.entries);
  out.chain({ name: rank.name, rules: [enter(rank), ...(rank === RANKS.clusterIP ? [] : [enter(rank)]), ...ending] });
}

function dropUnlisted({ options }: Context, rank: Rank): Rule[] {
  return [...counting(options, rank, 'dropped'), [drop, because('source-not-allowed')]];
}

function describeLookups(out: Description, context: Context, isToNodePort: Rule): void {
  const { clusterIP, anyLocal, external } = RANKS;
  const tryRanges = [verdictFrom([transportProtocol], RANGE_LOOKUPS)];
  describeRank(out, clusterIP, [tryRanges, ...REFUSAL.map((rule) => [...rule, because('wrong-port')])]);
  describeRank(out, anyLocal, [[drop]]);
  describeRank(out, external, dropUnlisted(context, external));
  const rules = [
    // The first attempt for a ClusterIP, which most connections need no more than.
    enter(clusterIP),
    [inSet([destinationAddress], CLUSTER_IPS), goto(clusterIP.name)],
    [...isToNodePort, goto(anyLocal.name)],
    [inSet(external.key, EXPOSED), goto(external.name)],
    tryRanges,
  ];
  out.chain({ name: SERVICES_CHAIN, rules });
}

/** What a range of this protocol needs. */
export function rangeRules(context: Context, protocol: Protocol): SharedPart {
  const { range } = RANKS;
  const [lookup, stray] = ['in-range', 'invalid-in-range'];
  const describeCommon = (out: Description): void => {
    out.set(PORT_RANGES);
    describeFrontendMaps(out, range, context.options);
    describeRank(out, range, dropUnlisted(context, range));
    out.chain({ name: lookup, rules: [[...range.prepare, goto(range.name)]] });
    // An invalid packet has no connection to tell its protocol.
    out.chain({ name: stray, rules: [[findRange(nextHeader), drop, because('stray-segment')]] });
    out.element(RANGE_STRAYS, [PROTOCOL_NUMBERS.TCP], ['jump', stray]);
  };
  return {
    name: `${protocol} ranges`,
    describe(out) {
      out.need({ name: lookup, describe: describeCommon });
      out.element(RANGE_LOOKUPS, [PROTOCOL_NUMBERS[protocol]], ['jump', lookup]);
    },
  };
}

function matchNodePortAddress(out: Description, { family, node: { nodePortAddresses } }: Context): Statement[] {
  const { address, prefixLength } = LOOPBACK[family];
  if (nodePortAddresses === 'all') return [isToNode];
  if (nodePortAddresses === 'all-but-loopback')
    return [isToNode, differs(networkOf(destinationAddress, prefixLength), address)];
  out.set(NODE_PORT_ADDRESSES);
  for (const each of nodePortAddresses) out.element(NODE_PORT_ADDRESSES, [each]);
  return [inSet([destinationAddress], NODE_PORT_ADDRESSES)];
}

/**
 * Conntrack calls a TCP segment far outside the window invalid, and does not translate it. Whoever then gets it answers
 * with a reset that ends the connection. Where a node sees one direction only, invalid segments must pass, and the
 * first and last of those would match here.
 */
function describeStraySegments(out: Description, isToNodePort: Rule): void {
  const isStray = [
    hasAnyBit(connectionState, CT_STATE.invalid),
    isTcp,
    lacksTcpFlags(TCP_FLAGS.FIN | TCP_FLAGS.SYN | TCP_FLAGS.RST),
  ];
  const hook = { type: 'filter', hook: 'prerouting', priority: PRIORITY.dstnat - 10 } as const;
  const ours = [
    [inSet([sourceAddress, sourcePort], REACHED)],
    [inSet([destinationAddress], CLUSTER_IPS)],
    [inSet(FRONTEND, EXPOSED)],
    isToNodePort,
  ];
  out.set(REACHED);
  out.chain({ name: 'invalid-prerouting', hook, rules: [[...isStray, goto('invalid')]] });
  out.chain({
    name: 'invalid',
    rules: [
      ...ours.map((match) => [...match, drop, because('stray-segment')]),
      [verdictFrom([transportProtocol], RANGE_STRAYS)],
    ],
  });
}

/** Late, since another program may translate an address that we do not know. A flow left to IPVS has the label. */
function describeGuard(out: Description, { node }: Context): void {
  const isNobodys = [
    lacksLabel(FLOW_LABEL),
    notInSet([destinationAddress], SPARED),
    differs(destinationAddressType, RTN_LOCAL),
  ];
  const rules = node.guardedRanges.map((cidr) => [
    inCidr(destinationAddress, cidr),
    ...isNobodys,
    drop,
    because('unallocated-address'),
  ]);
  out.set(SPARED);
  for (const chain of rules.length > 0 ? natChains('unallocated', PRIORITY.filter, rules) : []) out.chain(chain);
}

/** nftables cannot compare two fields, so a hairpin is found by looking up each hex digit of both addresses in turn. */
function describeMasquerading(out: Description, { family, options }: Context): void {
  const requested = 1 << options.marks.masqueradeBit;
  const withDigit = (place: number, digit: number): string => {
    const bytes = Buffer.alloc(ADDRESS_BYTES[family]);
    bytes[bytes.length - 1 - (place >> 1)] = place % 2 === 0 ? digit : digit << 4;
    return readAddress(family, bytes);
  };
  const digitsAt = (place: number) =>
    [sourceAddress, destinationAddress].map((address) => maskedBy(address, withDigit(place, 15)));
  const rules: Rule[] = [];
  out.set(EQUAL_DIGITS);
  for (let place = 0; place < ADDRESS_BYTES[family] * 2; place++) {
    for (let digit = place === 0 ? 0 : 1; digit < 16; digit++) {
      out.element(EQUAL_DIGITS, [withDigit(place, digit), withDigit(place, digit)]);
    }
    if (place > 0) rules.push([notInSet(digitsAt(place), EQUAL_DIGITS), returnToCaller]);
  }
  out.chain({ name: 'hairpin', rules: [...rules, [masquerade, because('hairpin')]] });
  out.chain({
    name: 'nat-postrouting',
    hook: { type: 'nat', hook: 'postrouting', priority: PRIORITY.srcnat },
    rules: [
      [isTcp, hasLabel(FLOW_LABEL), remember([destinationAddress, destinationPort], REACHED, REACHED_SECONDS)],
      // A tunnel's outer packet would inherit the mark, for which other programs masquerade.
      [hasLabel(MASQUERADE_LABEL), clearBits(packetMark, requested), masquerade],
      [inSet(digitsAt(0), EQUAL_DIGITS), hasLabel(FLOW_LABEL), goto('hairpin')],
    ],
  });
}
