import type { Protocol } from '../../model/objects.js';
import type { FrontendKind } from '../../model/plan.js';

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
  'stale-udp-flow',
  'no-proxy',
] as const;

export type FindingCode = (typeof FINDING_CODES)[number];

/**
 * - `fault`: traffic is broken.
 * - `unknown`: it is broken or not, depending on something that cannot be evaluated.
 * - `warning`: it may be intended, or it breaks nothing yet.
 */
export const SEVERITIES = ['fault', 'unknown', 'warning'] as const;
export type Severity = (typeof SEVERITIES)[number];

export interface Fix {
  readonly summary: string;
  /** For a POSIX shell on the node. Empty when the cure is a setting, or a decision. */
  readonly commands: readonly string[];
  /** Settings for the proxy, which take effect when it restarts. */
  readonly proxyFlags?: readonly string[];
}

export interface BrokenTraffic {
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
}

export const count = (number: number, noun: string, plural = `${noun}s`): string =>
  `${number.toLocaleString('en-US')} ${number === 1 ? noun : plural}`;

export function listSome(items: readonly string[], most = 4): string {
  const rest = items.length - most;
  return rest > 0 ? `${items.slice(0, most).join(', ')} and ${rest.toLocaleString('en-US')} more` : items.join(', ');
}
