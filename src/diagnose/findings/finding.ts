import { formatPeer, type Protocol } from '../../base/address.js';
import { cached } from '../../base/maps.js';
import type { Match } from '../../model/decide.js';
import type { FrontendKind } from '../../model/plan.js';
import type { PlayedClient } from '../clients.js';
import type { Symptom } from '../examine.js';

/** Stable between releases: scripts and alerts match on them. docs/troubleshooting.md lists each. */
export const FINDING_CODES = [
  'leftover-rules',
  'foreign-translation',
  'translation-skipped',
  'firewall-drop',
  'forwarding-off',
  'reverse-path-filter',
  'bridge-netfilter-off',
  'hairpin-off',
  'node-name',
  'conntrack-full',
  'conntrack-insert-failed',
  'no-service-route',
  'no-route',
  'mtu',
  'no-ready-endpoints',
  'port-name-mismatch',
  'no-local-endpoint',
  'source-range',
  'service-notice',
  'reply-bypasses-node',
  'arp-for-service-address',
  'rules-out-of-date',
  'service-set-aside',
  'sync-failing',
  'stale-udp-flow',
  'no-proxy',
  'address-pending',
  'address-silent',
  'address-conflict',
  'pool-off-link',
  'balancer-resource',
  'bgp-session-down',
  'bird-unavailable',
  'node-port-address',
  'nothing-listens',
  'inside-pod',
  'link-down',
  'link-drop',
  'neighbour-wrong',
  'node-unreachable',
  'endpoint-unreachable',
  'probe-failed',
  'network-policy',
  'proxy-hangs',
  'two-proxies',
  'api-unreachable',
] as const;

type FindingCode = (typeof FINDING_CODES)[number];

/**
 * - `fault`: traffic is broken.
 * - `unknown`: it is broken or not, depending on something that cannot be evaluated.
 * - `warning`: it may be intended, or it breaks nothing yet.
 * - `fact`: it is what the objects ask for.
 */
export const SEVERITIES = ['fault', 'unknown', 'warning', 'fact'] as const;
export type Severity = (typeof SEVERITIES)[number];

export interface Fix {
  readonly summary: string;
  /** For a POSIX shell on the node. Empty when the cure is a setting, or a decision. */
  readonly commands: readonly string[];
  /** Settings for the proxy, which take effect when it restarts. */
  readonly proxyFlags?: readonly string[];
}

interface BrokenTraffic {
  readonly service: string;
  readonly frontend: FrontendKind;
  readonly protocol: Protocol;
  /** Address and port. */
  readonly destination: string;
  readonly from: readonly string[];
}

export interface Finding {
  readonly code: FindingCode;
  readonly severity: Severity;
  readonly summary: string;
  readonly evidence: readonly string[];
  /** What breaks, in a sentence. */
  readonly breaks: string;
  /** The connections that were followed and found broken. */
  readonly traffic: readonly BrokenTraffic[];
  readonly fix: Fix;
  /** Where a network policy could be the cause: what was stopped, as its endpoint would have seen it. */
  readonly stopped?: readonly StoppedConnection[];
  /** It is `unknown` and no `fault` only since the policies could not be read, as its last evidence says. */
  readonly awaitsPolicies?: true;
}

export interface StoppedConnection {
  /** The address that the client sent from, and the one that it had when it was stopped. */
  readonly client: string;
  readonly source: string;
  readonly endpoint: string;
  readonly port: number;
  readonly protocol: Protocol;
  /** Who did it on this node, where that is known: a network policy engine, or something that is none. */
  readonly by?: 'engine' | 'other';
}

/** The tables and chains of Calico, kube-router, Weave, Antrea and kube-network-policies. */
export const isPolicyEngine = ({ table, chain }: { readonly table: string; readonly chain: string }): boolean =>
  /^(cali-|KUBE-(NWPLCY|POD-FW)|WEAVE-NPC|ANTREA-POL)/.test(chain) || /^calico$|-network-policies$/.test(table);

export const NO_FIX: Fix = { summary: '', commands: [] };

export const worstFirst = <T extends Pick<Finding, 'severity'>>(findings: readonly T[]): T[] =>
  findings.toSorted((one, other) => SEVERITIES.indexOf(one.severity) - SEVERITIES.indexOf(other.severity));

export type Cause = Omit<Finding, 'severity' | 'traffic'> & { readonly severity?: Severity };

/** Symptoms of one cause. There is at least one. */
export type Group = readonly [Symptom, ...Symptom[]];

export function brokenTraffic(
  cases: readonly { readonly match: Match; readonly client?: Pick<PlayedClient, 'label'> }[],
): BrokenTraffic[] {
  const labels = new Map<Match, Set<string>>();
  for (const { match, client } of cases)
    cached(labels, match, () => new Set<string>()).add(client?.label ?? 'any client');
  return [...labels].map(([{ service, port, frontend }, from]) => ({
    service: service.key,
    frontend: frontend.kind,
    protocol: port.protocol,
    destination: formatPeer(frontend),
    from: [...from],
  }));
}

export const counted = (number: number, noun: string, plural = `${noun}s`): string =>
  `${number.toLocaleString('en-US')} ${number === 1 ? noun : plural}`;

export function listSome(items: readonly string[], most = 4): string {
  const rest = items.length - most;
  return rest > 0 ? `${items.slice(0, most).join(', ')} and ${rest.toLocaleString('en-US')} more` : items.join(', ');
}

/** A command line that any POSIX shell splits into exactly these words. */
export function commandLine(...words: readonly (string | number)[]): string {
  return words.map((word) => quote(String(word))).join(' ');
}

function quote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** `path` is under /proc/sys. sysctl swaps dots and slashes, so that a link may have a dot in its name. */
export const sysctlName = (path: string): string => path.replace(/[./]/g, (sign) => (sign === '.' ? '/' : '.'));

export const setSysctl = (path: string, value: number): string =>
  commandLine('sysctl', '-w', `${sysctlName(path)}=${value}`);
