// The chains that bring packets to IPVS, and keep others from it. They see every packet. docs/ipvs.md draws the path.
//
// IPVS takes only what is delivered locally, and no Service address is local. So a packet's destination is replaced by
// a local one just before routing, and put back from conntrack just after. Unlike a mark, that needs no routing rule,
// and no other program's rule sees it or can produce it.
import type { Family } from '../../base/address.js';
import { FLOW_LABEL, STAND_IN } from '../../kernel/names.js';
import type { Statement } from '../../kernel/nftables/expressions.js';
import { FRAGMENT_FLAG, overwrite, swapFragmentFlag } from '../../kernel/nftables/header-edits.js';
import { type ChainHook, type ChainSpec, PRIORITY, type Rule, type SetSpec } from '../../kernel/nftables/objects.js';
import {
  CT_STATE,
  CT_STATUS,
  connectionDirection,
  connectionState,
  connectionStatus,
  destinationAddress,
  destinationAddressType,
  destinationPort,
  originalDestinationAddress,
  originalSourceAddress,
  outputLink,
  RTN_LOCAL,
  replySourceAddress,
  replySourcePort,
  type Selector,
  sourceAddress,
  TCP_FLAGS,
  transportProtocol,
} from '../../kernel/nftables/selectors.js';
import {
  accept,
  differs,
  drop,
  equals,
  goto,
  hasAnyBit,
  hasLabel,
  hasNoBit,
  inSet,
  jump,
  keepDestination,
  lacksLabel,
  lacksTcpFlags,
  notInSet,
  rejectWithReset,
  remember,
  returnToCaller,
} from '../../kernel/nftables/statements.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import { CLUSTER_IPS, natChains, SERVICES_CHAIN } from '../nft-rules/frame.js';
import { FRONTEND } from '../nft-rules/frontend.js';
import { SERVER_RECORD } from './record.js';

/** Where IPVS takes a packet. */
const IPVS_PRIORITY = { input: PRIORITY.srcnat - 1, output: PRIORITY.dstnat + 2 };
export const AFTER_IPVS_INPUT = IPVS_PRIORITY.input + 2;
const LAST = 2 ** 31 - 2;
const ICMP = { IPv4: 1, IPv6: 58 };
const LOOPBACK = 'lo';
/** The NAT chains have seen the connection, whether or not they translated it. */
const IPS_DST_NAT_DONE = 0x100;

const STEER = 'steer-if-for-ipvs';
const HIDE = 'hide-unless-for-ipvs';
const CHECK = 'check-taken-by-ipvs';
const NOT_TAKEN = 'not-taken-by-ipvs';

/** nftables cannot compare two fields, but it can add one to a set beside itself and look it up beside the other. */
const SAME_ADDRESS: SetSpec = { name: 'same-address', key: ['address', 'address'], dynamic: true };
const SAME_PORT: SetSpec = { name: 'same-port', key: ['port', 'port'], dynamic: true };
const SAME_SECONDS = 10;

export const STEERING_SETS = [SAME_ADDRESS, SAME_PORT];

const isFromClient = equals(connectionDirection, 0);
const isToServer = [isFromClient, inSet(FRONTEND, SERVER_RECORD)];
const isTranslated = hasAnyBit(connectionStatus, CT_STATUS.dnat);
const isUntranslated = hasNoBit(connectionStatus, CT_STATUS.dnat);
const isFirstPacket = hasNoBit(connectionStatus, CT_STATUS.confirmed);
const isToElsewhere = differs(destinationAddressType, RTN_LOCAL);
const isToHere = equals(destinationAddressType, RTN_LOCAL);
/** By another program's NAT rule. Once IPVS has picked, conntrack sends the later packets straight to the endpoint. */
const isForwardedToClusterIP = [
  isFirstPacket,
  isTranslated,
  lacksLabel(FLOW_LABEL),
  inSet([destinationAddress], CLUSTER_IPS),
  ...isToServer,
];

/** Rules that act on a packet whose replies come from another place than it is sent to: IPVS has its connection. */
function ifAnsweredElsewhere(...action: Statement[]): Rule[] {
  const differ = (one: Selector, other: Selector, set: SetSpec): Statement[] => [
    remember([one, one], set, SAME_SECONDS),
    notInSet([one, other], set),
  ];
  return [
    [...differ(destinationAddress, replySourceAddress, SAME_ADDRESS), ...action],
    // nft loads a listing again only if the rule says which protocol the port belongs to.
    ...Object.values(PROTOCOL_NUMBERS).map((protocol) => [
      equals(transportProtocol, protocol),
      ...differ(destinationPort, replySourcePort, SAME_PORT),
      ...action,
    ]),
  ];
}

function chain(
  name: string,
  hook: ChainHook['hook'],
  priority: number,
  rules: Rule[],
  type: ChainHook['type'] = 'filter',
): ChainSpec {
  return { name, hook: { type, hook, priority }, rules };
}

/** A hostPort's rule matches every local address, also a load balancer's that the node holds. These come before it. */
export const AT_LOCAL_SERVERS: readonly ChainSpec[] = [
  ...natChains('local', PRIORITY.dstnat - 2, [[inSet(FRONTEND, SERVER_RECORD), isToHere, jump(SERVICES_CHAIN)]]),
  ...natChains('keep-local', PRIORITY.dstnat - 1, [
    [hasLabel(FLOW_LABEL), inSet(FRONTEND, SERVER_RECORD), isToHere, keepDestination],
  ]),
];

/**
 * A connection is IPVS's if the Service rules labelled it and left it untranslated, or if IPVS has it already: those
 * of kube-proxy and of earlier releases have no label. Without `takesNew`, only the latter.
 */
export function steeringChains(family: Family, { takesNew }: { takesNew: boolean }): ChainSpec[] {
  const standIn = STAND_IN[family];
  const [toStandIn, isToStandIn] = [overwrite('daddr', standIn), equals(destinationAddress, standIn)];
  const unhide = [isToStandIn, isFromClient, overwrite('daddr', replySourceAddress), accept];
  const ifForIpvs = (...action: Statement[]): Rule[] => [
    ...(takesNew ? [[isUntranslated, hasLabel(FLOW_LABEL), ...action]] : []),
    ...ifAnsweredElsewhere(...action),
  ];
  const isError = [hasAnyBit(connectionState, CT_STATE.related), equals(transportProtocol, ICMP[family])];
  const onlyIPv4 = (rule: Rule): Rule[] => (family === 'IPv4' ? [rule] : []);
  const { reserved, dontFragment } = FRAGMENT_FLAG;

  return [
    chain('steer', 'prerouting', LAST, [
      [...isToServer, isUntranslated, isToElsewhere, goto(STEER)],
      [...isError, isFromClient, isUntranslated, isToElsewhere, goto(STEER)],
      ...(takesNew ? [[...isForwardedToClusterIP, toStandIn]] : []),
    ]),
    { name: STEER, rules: ifForIpvs(toStandIn, accept) },
    chain('steered', 'input', -LAST, [
      [isToStandIn, isFromClient, isTranslated, overwrite('daddr', replySourceAddress)],
      [isToStandIn, isFromClient, overwrite('daddr', originalDestinationAddress)],
      [isToStandIn, drop],
    ]),

    // IPVS takes whatever is addressed to a virtual server: also a connection for which the rules have picked, or a new
    // one to a server that only drains. It may have what another program has translated, as under kube-proxy.
    {
      name: HIDE,
      rules: [...ifForIpvs(returnToCaller), [isTranslated, lacksLabel(FLOW_LABEL), returnToCaller], [toStandIn]],
    },
    chain('before-ipvs-input', 'input', IPVS_PRIORITY.input - 2, [
      [...isToServer, jump(HIDE)],
      // IPVS answers a packet that is too big for the next link from the address dialled. The kernel sends no IPv4 error
      // from an address that it lacks, so the packet would vanish. It may be fragmented instead, on this node only.
      ...onlyIPv4([...isToServer, isToElsewhere, swapFragmentFlag(dontFragment, reserved)]),
    ]),
    chain('after-ipvs-input', 'input', AFTER_IPVS_INPUT, [unhide, [...isToServer, isToElsewhere, goto(NOT_TAKEN)]]),

    // IPVS sends what it forwards through the output hook, from the start. The endpoint may be a virtual server too.
    chain('from-ipvs', 'output', PRIORITY.dstnat - 1, [
      ...onlyIPv4([isFromClient, isUntranslated, swapFragmentFlag(reserved, dontFragment)]),
      [isFirstPacket, hasAnyBit(connectionStatus, IPS_DST_NAT_DONE), ...isToServer, toStandIn],
    ]),
    chain('before-ipvs-output', 'output', IPVS_PRIORITY.output - 1, [[...isToServer, jump(HIDE)]]),
    chain('after-ipvs-output', 'output', IPVS_PRIORITY.output + 1, [
      unhide,
      [...isToServer, isToElsewhere, goto(CHECK)],
      // IPVS leaves a packet for one of the node's own addresses on its route to the Service's address.
      [isFromClient, isUntranslated, differs(outputLink, LOOPBACK), isToHere, overwrite('saddr', standIn)],
    ]),
    // A change of address in a route chain routes the packet afresh.
    chain(
      'route-again',
      'output',
      IPVS_PRIORITY.output + 2,
      [[equals(sourceAddress, standIn), overwrite('saddr', originalSourceAddress)]],
      'route',
    ),
    { name: CHECK, rules: [[isFirstPacket, goto(NOT_TAKEN)], ...ifAnsweredElsewhere(goto(NOT_TAKEN))] },

    // It must neither reach a daemon of the node nor leave untranslated. A new connection's retry may find the server.
    {
      name: NOT_TAKEN,
      rules: [[equals(transportProtocol, PROTOCOL_NUMBERS.TCP), lacksTcpFlags(TCP_FLAGS.SYN), rejectWithReset], [drop]],
    },
  ];
}
