// Commands that let Service traffic past one rule, and nothing else.
import { familyOf, type Peer } from '../../base/address.js';
import { FLOW_LABEL, isProxyChain } from '../../kernel/names.js';
import type { Examiner, Symptom } from '../examine.js';
import { rulesOf, wordsOf } from '../read/iptables.js';
import { isPlainNftName, nftFamilyOf, programOf, type RuleRef } from '../read/rule-text.js';
import type { Packet } from '../walk/packet.js';
import { commandLine } from './finding.js';

/** Up to this many frontends get a rule each. */
const FEW_FRONTENDS = 4;

/** One condition, as each of the two tools spells it. */
interface Selector {
  readonly iptables: readonly (string | number)[];
  readonly nft: string;
}

const nftIp = (address: string): string => (familyOf(address) === 'IPv4' ? 'ip' : 'ip6');

function byHeader(protocol: string, end: 'source' | 'destination', { address, port }: Peer): Selector {
  const letter = end === 'source' ? 's' : 'd';
  const name = protocol.toLowerCase();
  return {
    iptables: [`-${letter}`, address, '-p', name, `--${letter}port`, port],
    nft: `${nftIp(address)} ${letter}addr ${address} ${name} ${letter}port ${port}`,
  };
}

/** Covers both directions, before and after translation. */
function byConnection({ protocol, connection }: Packet): Selector {
  const { address, port } = connection.original.destination;
  const name = protocol.toLowerCase();
  return {
    iptables: ['-p', name, '-m', 'conntrack', '--ctorigdst', address, '--ctorigdstport', port],
    nft: `meta l4proto ${name} ct original ${nftIp(address)} daddr ${address} ct original proto-dst ${port}`,
  };
}

function selectorOf(packet: Packet): Selector {
  if (packet.tracking === 'tracked') return byConnection(packet);
  return packet.leg === 'request'
    ? byHeader(packet.protocol, 'destination', packet.destination)
    : byHeader(packet.protocol, 'source', packet.source);
}

const distinct = (selectors: readonly Selector[]): Selector[] => [
  ...new Map(selectors.map((each) => [each.nft, each])).values(),
];

/** What all translated connections share, if these packets have it: our conntrack label, or else having been translated. */
function sharedSelector(packets: readonly Packet[]): Selector | undefined {
  if (packets.some(({ tracking }) => tracking !== 'tracked')) return undefined;
  if (packets.every(({ connection }) => (connection.labels >> BigInt(FLOW_LABEL)) & 1n)) {
    return { iptables: ['-m', 'connlabel', '--label', FLOW_LABEL], nft: `ct label ${FLOW_LABEL}` };
  }
  const areTranslated = packets.every(({ connection }) => connection.nat.destination);
  return areTranslated ? { iptables: ['-m', 'conntrack', '--ctstate', 'DNAT'], nft: 'ct status dnat' } : undefined;
}

/** Before a rule; before a policy that means last, so that the chain's own decisions stand. */
function insertBefore(
  rule: RuleRef,
  selectors: readonly Selector[],
  verdict: { iptables: string; nft: string },
): string[] {
  const { backend, family, table, chain, position, handle } = rule;
  if (backend !== 'nftables') {
    const place = position === undefined ? ['-A', chain] : ['-I', chain, position];
    const program = programOf({ backend, family });
    return selectors.map(({ iptables }) =>
      commandLine(program, '-t', table, ...place, ...iptables, '-j', verdict.iptables),
    );
  }
  if (![table, chain].every(isPlainNftName)) return [];
  const where = `rule ${nftFamilyOf(rule)} ${table} ${chain}`;
  const start = handle === undefined ? `add ${where}` : `insert ${where} position ${handle}`;
  return selectors.map(({ nft }) => commandLine('nft', `${start} ${nft} ${verdict.nft}`));
}

export function admitCommands(rule: RuleRef, packets: readonly Packet[]): string[] {
  const exact = distinct(packets.map(selectorOf));
  const shared = exact.length > FEW_FRONTENDS ? sharedSelector(packets) : undefined;
  return insertBefore(rule, shared ? [shared] : exact, { iptables: 'ACCEPT', nft: 'accept' });
}

/** For a packet of which only the headers are known. `end` is the server's. */
export function admitByHeader(rule: RuleRef, protocol: string, end: 'source' | 'destination', server: Peer): string[] {
  return insertBefore(rule, [byHeader(protocol, end, server)], { iptables: 'ACCEPT', nft: 'accept' });
}

/** Takes the frontends past a rule that would translate or exempt them, on to the proxy's own rules. */
export function spareCommands(rule: RuleRef, symptoms: readonly Symptom[], { ownership }: Examiner): string[] {
  const selectors = distinct(symptoms.map(({ match }) => byHeader(match.port.protocol, 'destination', match.frontend)));
  // A RETURN from a built-in chain would skip the proxy's rules too, if they hang from the same chain.
  const sharesChain =
    rule.backend === ownership.backend && rule.table === 'nat' && ['PREROUTING', 'OUTPUT'].includes(rule.chain);
  return insertBefore(rule, selectors, { iptables: sharesChain ? 'KUBE-SERVICES' : 'RETURN', nft: 'return' });
}

/** Unhooks all that a proxy left in one backend or table. */
export async function unhookCommands(rule: RuleRef, { inspection }: Examiner): Promise<string[]> {
  const { backend, family } = rule;
  if (backend === 'nftables') return [commandLine('nft', 'delete', 'table', nftFamilyOf(rule), rule.table)];
  const { iptables } = await inspection.kernel.firewall(family === 'IPv6' ? 'IPv6' : 'IPv4');
  const tables = iptables.find((view) => view.backend === backend)?.tables ?? [];
  const program = programOf({ backend, family });
  return [...tables].flatMap(([table, chains]) =>
    [...chains.values()]
      .filter(({ policy }) => policy !== '-')
      .flatMap(rulesOf)
      .filter(({ target }) => target && isProxyChain(target.name))
      .map(({ text }) => commandLine(program, '-t', table, '-D', ...wordsOf(text).slice(1))),
  );
}
