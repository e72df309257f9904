// iptables matches, by module and option. One that is not listed here is unknown.
import { addressBytes, canonicalAddress } from '../../base/address.js';
import { type Cidr, cidrContains, parseCidr } from '../../base/cidr.js';
import { cached } from '../../base/maps.js';
import { NETWORK_HEADER, TCP_FLAGS } from '../../kernel/nftables/selectors.js';
import { readProcFile } from '../../kernel/proc.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Extension, IptablesOption } from '../read/iptables.js';
import type { NetworkLink } from '../read/network.js';
import { isKnown, readPayload, tcpFlagsOf } from './headers.js';
import type { Ipsets } from './ipsets.js';
import { trackingState } from './nft-loads.js';
import { type Packet, reversed, type Truth, type Walk } from './packet.js';

export interface MatchContext extends Walk {
  readonly ipsets: Ipsets;
}

type OptionTest = (packet: Packet, value: string, more: string) => Truth;
type ModuleTest = (context: MatchContext, match: Extension) => Truth | Promise<Truth>;

export const optionOf = ({ options }: Extension, name: string): IptablesOption | undefined =>
  options.find((option) => option.name === name);

export const argumentOf = (extension: Extension, name: string): string | undefined =>
  optionOf(extension, name)?.values[0];

/** `value/mask`, where the mask may be left out. */
export function parseMark(text: string): { value: number; mask: number } {
  const [value = '0', mask = '0xffffffff'] = text.split('/');
  return { value: Number(value), mask: Number(mask) };
}

const parsedCidrs = new Map<string, Cidr | undefined>();

function inNetwork(text: string, address: string): Truth {
  // A list of 10,000 Services is 10,000 such comparisons, so single addresses are compared as text.
  if (text.endsWith(address.includes(':') ? '/128' : '/32')) return text.startsWith(`${address}/`);
  if (!text.includes('/')) return canonicalAddress(text) === address;
  const cidr = cached(parsedCidrs, text, () => parseCidr(text));
  return cidr && cidrContains(cidr, address);
}

function inAddressRange(text: string, address: string): Truth {
  const [low, high = low] = text.split('-').map(canonicalAddress);
  if (!low || !high) return undefined;
  const bytes = addressBytes(address);
  return bytes.compare(addressBytes(low)) >= 0 && bytes.compare(addressBytes(high)) <= 0;
}

function inPorts(text: string, port: number): boolean {
  return text.split(',').some((range) => {
    const [low = 0, high = low] = range.split(':').map(Number);
    return port >= low && port <= high;
  });
}

const isNamed = (pattern: string, link: NetworkLink | undefined, name = link?.name ?? ''): boolean =>
  pattern.endsWith('+') ? name.startsWith(pattern.slice(0, -1)) : name === pattern;

const isProtocol: OptionTest = ({ protocol }, value) =>
  ['all', protocol.toLowerCase(), String(PROTOCOL_NUMBERS[protocol])].includes(value);

function hasMark(text: string, mark: number): boolean {
  const { value, mask } = parseMark(text);
  return (mark & mask) >>> 0 === value;
}

const flagBits = (names: string): number =>
  Object.entries(TCP_FLAGS).reduce(
    (bits, [name, bit]) => (names === 'ALL' || names.includes(name) ? bits | bit : bits),
    0,
  );

const isInState: OptionTest = (packet, value) => {
  const { nat } = packet.connection;
  const translations = packet.tracking === 'tracked' ? [nat.source && 'SNAT', nat.destination && 'DNAT'] : [];
  return value
    .split(',')
    .some((state) => state === trackingState(packet).toUpperCase() || translations.includes(state));
};

const bridgePort = (which: 'inPort' | 'outPort'): OptionTest => {
  return ({ bridge }, pattern) => {
    if (!bridge || (which === 'outPort' && !bridge.isBridged)) return false;
    return bridge[which] && isNamed(pattern, bridge[which]);
  };
};

const PORTS: Record<string, OptionTest> = {
  '--sport': ({ source }, value) => inPorts(value, source.port),
  '--dport': ({ destination }, value) => inPorts(value, destination.port),
};

const OPTIONS: Readonly<Record<string, Readonly<Record<string, OptionTest>>>> = {
  ip: {
    '-s': ({ source }, value) => inNetwork(value, source.address),
    '-d': ({ destination }, value) => inNetwork(value, destination.address),
    '-i': ({ inLink }, value) => isNamed(value, inLink),
    '-o': ({ outLink }, value) => isNamed(value, outLink),
    '-p': isProtocol,
    '-f': () => false,
  },
  tcp: { ...PORTS, '--tcp-flags': (packet, mask, set) => (tcpFlagsOf(packet) & flagBits(mask)) === flagBits(set) },
  udp: PORTS,
  sctp: PORTS,
  multiport: {
    '--sports': ({ source }, value) => inPorts(value, source.port),
    '--dports': ({ destination }, value) => inPorts(value, destination.port),
    '--ports': ({ source, destination }, value) => inPorts(value, source.port) || inPorts(value, destination.port),
  },
  iprange: {
    '--src-range': ({ source }, value) => inAddressRange(value, source.address),
    '--dst-range': ({ destination }, value) => inAddressRange(value, destination.address),
  },
  mark: { '--mark': ({ mark }, value) => hasMark(value, mark) },
  connmark: { '--mark': ({ connection }, value) => hasMark(value, connection.mark) },
  state: { '--state': isInState },
  conntrack: {
    '--ctstate': isInState,
    '--ctproto': isProtocol,
    '--ctstatus': ({ leg }, value) => (value === 'CONFIRMED' ? leg === 'reply' : undefined),
    '--ctdir': ({ leg }, value) => (value === 'REPLY') === (leg === 'reply'),
    '--ctorigsrc': ({ connection }, value) => inNetwork(value, connection.original.source.address),
    '--ctorigdst': ({ connection }, value) => inNetwork(value, connection.original.destination.address),
    '--ctorigsrcport': ({ connection }, value) => inPorts(value, connection.original.source.port),
    '--ctorigdstport': ({ connection }, value) => inPorts(value, connection.original.destination.port),
    '--ctreplsrc': ({ connection }, value) => inNetwork(value, reversed(connection.translated).source.address),
    '--ctrepldst': ({ connection }, value) => inNetwork(value, reversed(connection.translated).destination.address),
    '--ctreplsrcport': ({ connection }, value) => inPorts(value, connection.translated.destination.port),
    '--ctrepldstport': ({ connection }, value) => inPorts(value, connection.translated.source.port),
  },
  physdev: {
    '--physdev-in': bridgePort('inPort'),
    '--physdev-out': bridgePort('outPort'),
    '--physdev-is-in': ({ bridge }) => bridge !== undefined,
    '--physdev-is-out': ({ bridge }) => bridge?.isBridged === true,
    '--physdev-is-bridged': ({ bridge }) => bridge?.isBridged === true,
  },
  pkttype: { '--pkt-type': (_, value) => value === 'unicast' || value === 'host' },
  devgroup: {
    '--src-group': ({ inLink }, value) => inLink !== undefined && hasMark(value, inLink.group),
    '--dst-group': ({ outLink }, value) => outLink !== undefined && hasMark(value, outLink.group),
  },
};

const BPF = { RET: 0x06, TAX: 0x07, JEQ: 0x15, JEQ_X: 0x1d, LOAD_WORD: 0x20, MOD: 0x94 } as const;

const always = (): boolean => true;
const never = (): boolean => false;

const MODULES: Readonly<Record<string, ModuleTest>> = {
  comment: always,
  nfacct: always,
  // One connection is taken to be within any rate.
  limit: always,
  hashlimit: (_, match) => !optionOf(match, '--hashlimit-above'),
  // The packet has no IPv6 extension header.
  rt: never,
  frag: never,
  owner: ({ packet }, { options }) => (packet.inLink ? options.every(({ isNegated }) => isNegated) : undefined),
  statistic: ({ chooser }, match) => {
    const option = optionOf(match, '--probability');
    const probability = Number(option?.values[0] ?? 0.5);
    if (probability > 0 && probability < 1) return argumentOf(match, '--every') === '1' || chooser.pick(2) === 0;
    return probability >= 1 !== option?.isNegated;
  },
  recent: ({ packet, chooser }, match) => {
    const check = optionOf(match, '--rcheck') ?? optionOf(match, '--update') ?? optionOf(match, '--remove');
    if (!check) return !optionOf(match, '--set')?.isNegated;
    const mask = argumentOf(match, '--mask') ?? '';
    // With an empty mask all clients share one entry, which then counts turns.
    if (mask === '0.0.0.0' || mask === '::') return check.name === '--remove' || chooser.pick(2) === 0;
    if (!/^(255\.?|ffff:?)*$/.test(mask)) return undefined;
    const { address } = optionOf(match, '--rdest') ? packet.destination : packet.source;
    const list = readProcFile(`/proc/net/xt_recent/${argumentOf(match, '--name') ?? 'DEFAULT'}`) ?? '';
    const isListed = [...list.matchAll(/^src=(\S+)/gm)].some(([, text = '']) => canonicalAddress(text) === address);
    if (!isListed) return check.isNegated;
    if (optionOf(match, '--hitcount')) return undefined;
    // The list holds times in ticks, so an entry may or may not have lapsed.
    return optionOf(match, '--seconds') ? chooser.pick(2) === 0 : !check.isNegated;
  },
  connlabel: ({ packet: { tracking, connection } }, match) => {
    const { values: [label = ''] = [], isNegated = false } = optionOf(match, '--label') ?? {};
    if (tracking !== 'tracked') return isNegated;
    // A name stands for a number in a file that only iptables reads.
    if (!/^\d+$/.test(label)) return undefined;
    if (optionOf(match, '--set')) connection.labels |= 1n << BigInt(label);
    return ((connection.labels >> BigInt(label)) & 1n) === (isNegated ? 0n : 1n);
  },
  bpf: (context, match) => runBpf(context, argumentOf(match, '--bytecode') ?? ''),
  addrtype: async ({ packet, network }, match) => {
    const limitedIn = optionOf(match, '--limit-iface-in') && packet.inLink;
    const link = optionOf(match, '--limit-iface-out') ? packet.outLink : limitedIn;
    for (const [name, { address }] of [
      ['--src-type', packet.source] as const,
      ['--dst-type', packet.destination] as const,
    ]) {
      const option = optionOf(match, name);
      const type = option && (await network.typeOf(address, link)).toUpperCase();
      if (type && option.values[0]?.split(',').includes(type) === option.isNegated) return false;
    }
    return true;
  },
  rpfilter: async ({ packet, network }, match) => {
    const mark = optionOf(match, '--validmark') ? packet.mark : 0;
    const link = await network.linkTowards(
      packet.source.address,
      mark,
      optionOf(match, '--loose') ? undefined : packet.inLink,
    );
    return (link !== undefined) === !optionOf(match, '--invert');
  },
  set: async ({ packet, ipsets }, match) => {
    const option = optionOf(match, '--match-set');
    const [name = '', directions = ''] = option?.values ?? [];
    const isMember = await ipsets.contains(name, directions.split(','), packet);
    return isMember === undefined ? undefined : isMember !== option?.isNegated;
  },
};

/** Classic BPF on the network header, as far as it compares words. A program that divides is a hash, and so a pick. */
function runBpf({ packet, chooser }: Walk, bytecode: string): Truth {
  const program = bytecode
    .split(',')
    .slice(1)
    .map((line) => line.split(' ').map(Number));
  if (program.some(([code]) => code === BPF.MOD)) return chooser.pick(2) === 0;
  let [a, x] = [0, 0];
  for (let at = 0; at < program.length; at++) {
    const [code, ifTrue = 0, ifFalse = 0, operand = 0] = program[at] ?? [];
    const word = code === BPF.LOAD_WORD && readPayload(packet, NETWORK_HEADER, operand, 4);
    if (word && isKnown(word)) a = word.bytes.readUInt32BE();
    else if (code === BPF.TAX) x = a;
    else if (code === BPF.JEQ || code === BPF.JEQ_X) at += a === (code === BPF.JEQ ? operand : x) ? ifTrue : ifFalse;
    else return code === BPF.RET ? operand !== 0 : undefined;
  }
  return undefined;
}

export function testMatch(context: MatchContext, match: Extension): Truth | Promise<Truth> {
  const whole = MODULES[match.name];
  if (whole) return whole(context, match);
  const tests = OPTIONS[match.name];
  if (!tests) return undefined;
  const { packet } = context;
  const needsEntry = match.name === 'connmark' || (match.name === 'conntrack' && !optionOf(match, '--ctstate'));
  if (needsEntry && packet.tracking !== 'tracked') return false;
  let truth: Truth = true;
  for (const { name, values, isNegated } of match.options) {
    const result = tests[name]?.(packet, values[0] ?? '', values[1] ?? '');
    if (result === isNegated) return false;
    if (result === undefined) truth = undefined;
  }
  return truth;
}
