// The kernel's own counts of what it dropped, for this network namespace.
import { readProcFile } from '../../kernel/proc.js';
import { readSysctl } from '../../kernel/sysctl.js';
import { counted, type Finding, setSysctl } from '../findings/finding.js';

const LIMIT = 'net/netfilter/nf_conntrack_max';
/** Entries expire all the time, so a full table is seldom caught at exactly its limit. */
const FULL = 0.98;
const NEARLY_FULL = 0.9;

interface ConntrackCounters {
  readonly entries: number;
  readonly limit: number;
  readonly dropped: number;
  /** Unconfirmed connections that were evicted to make room. */
  readonly evicted: number;
  readonly insertsFailed: number;
}

/** `statistics` is /proc/net/stat/nf_conntrack: a header, then a line of hexadecimal counts for each CPU. */
export function parseConntrackCounters(entries: number, limit: number, statistics: string): ConntrackCounters {
  const [names = [], ...rows] = statistics
    .trim()
    .split('\n')
    .map((line) => line.trim().split(/\s+/));
  const sum = (name: string): number =>
    rows.reduce((total, row) => total + Number.parseInt(row[names.indexOf(name)] ?? '0', 16), 0);
  return { entries, limit, dropped: sum('drop'), evicted: sum('early_drop'), insertsFailed: sum('insert_failed') };
}

export function readConntrackCounters(): ConntrackCounters {
  const entries = readSysctl('net/netfilter/nf_conntrack_count') ?? 0;
  return parseConntrackCounters(entries, readSysctl(LIMIT) ?? 0, readProcFile('/proc/net/stat/nf_conntrack') ?? '');
}

/** The counters never fall, so only growth between two readings shows that something is wrong now. */
export function checkConntrack(before: ConntrackCounters, now: ConntrackCounters): Finding[] {
  const findings: Finding[] = [];
  const { entries, limit, dropped, evicted, insertsFailed } = now;
  const usage = `nf_conntrack_count is ${entries}, and nf_conntrack_max is ${limit}`;
  const drops = `since boot: drop=${dropped} early_drop=${evicted} insert_failed=${insertsFailed}`;
  const share = limit > 0 ? entries / limit : 0;
  if (share >= NEARLY_FULL || evicted > 0) {
    const isFull = share >= FULL || evicted > before.evicted;
    const state = share >= NEARLY_FULL ? 'is nearly full' : 'has been full';
    findings.push({
      code: 'conntrack-full',
      severity: isFull ? 'fault' : 'warning',
      summary: `The conntrack table ${isFull ? 'is full' : state}`,
      evidence: [usage, drops],
      breaks: 'New connections of every kind are dropped while the table is full.',
      traffic: [],
      fix: {
        summary: 'Raise the limit, and tell the proxy, which sets it at each start.',
        commands: [setSysctl(LIMIT, limit * 2)],
        proxyFlags: [`--conntrack-min=${limit * 2}`],
      },
    });
  }
  if (insertsFailed > 0) {
    const fresh = insertsFailed - before.insertsFailed;
    findings.push({
      code: 'conntrack-insert-failed',
      severity: fresh > 0 ? 'fault' : 'warning',
      summary:
        fresh > 0
          ? `Conntrack failed to insert ${counted(fresh, 'connection')} during this check`
          : 'Conntrack has failed to insert connections',
      evidence: [drops, usage],
      breaks: 'The first packet of each such connection is lost, which a client sees as a delay of a second or more.',
      traffic: [],
      fix: {
        summary:
          'Two connections raced for one source port. Give every MASQUERADE rule --random-fully; this lists them.',
        commands: ["iptables-save -t nat | grep -e '-j MASQUERADE' | grep -v -e --random-fully"],
      },
    });
  }
  return findings;
}
