import { HOUR, SECOND } from '../../base/duration.js';
import type { ModeName } from '../../model/options.js';
import { between, cidrs, notNegative, type Option, option, positive } from '../option.js';
import { bool, duration, integer, text, texts } from '../values.js';

type FlagName = Pick<Option, 'flag' | 'sharedFlag'>;

function syncPeriod(mode: ModeName, flagName: FlagName): Option<bigint> {
  return {
    ...flagName,
    field: `${mode}.syncPeriod`,
    type: duration,
    default: 30n * SECOND,
    rule: positive,
    modes: [mode],
    written: 'in-its-modes',
    help: 'How often all rules are checked against the kernel. Health fails when a change has waited twice as long.',
  };
}

function minSyncPeriod(mode: ModeName, flagName: FlagName): Option<bigint> {
  return {
    ...syncPeriod(mode, flagName),
    field: `${mode}.minSyncPeriod`,
    default: 0n,
    rule: notNegative,
    help: 'The shortest pause between two writes, at most the sync period.',
  };
}

export const SYNC = {
  iptablesSyncPeriod: syncPeriod('iptables', { flag: 'iptables-sync-period' }),
  iptablesMinSyncPeriod: minSyncPeriod('iptables', { flag: 'iptables-min-sync-period' }),
  nftablesSyncPeriod: syncPeriod('nftables', { sharedFlag: 'iptables-sync-period' }),
  nftablesMinSyncPeriod: minSyncPeriod('nftables', { sharedFlag: 'iptables-min-sync-period' }),
  ipvsSyncPeriod: syncPeriod('ipvs', { flag: 'ipvs-sync-period' }),
  ipvsMinSyncPeriod: minSyncPeriod('ipvs', { flag: 'ipvs-min-sync-period' }),
};

const timeout = { type: duration, default: 0n, rule: notNegative };
const ipvsOnly = { modes: ['ipvs'] } as const;

export const IPVS = {
  ipvsScheduler: option({
    ...ipvsOnly,
    flag: 'ipvs-scheduler',
    field: 'ipvs.scheduler',
    type: text,
    default: '',
    help: 'The kernel scheduler for Services that name none. Unset means rr.',
  }),
  ipvsStrictARP: option({
    ...ipvsOnly,
    flag: 'ipvs-strict-arp',
    field: 'ipvs.strictARP',
    type: bool,
    default: false,
    help: 'Set arp_ignore to 1 and arp_announce to 2. Fairlead does not need this.',
  }),
  ipvsExcludeCIDRs: option({
    ...ipvsOnly,
    flag: 'ipvs-exclude-cidrs',
    field: 'ipvs.excludeCIDRs',
    type: texts,
    default: [],
    rule: cidrs,
    help: 'Clean-ups spare virtual servers in these ranges.',
  }),
  ipvsTcpTimeout: option<bigint>({
    ...ipvsOnly,
    ...timeout,
    flag: 'ipvs-tcp-timeout',
    field: 'ipvs.tcpTimeout',
    help: 'How long IPVS keeps an idle TCP connection. With 0, as long as the other modes do.',
  }),
  ipvsTcpFinTimeout: option<bigint>({
    ...ipvsOnly,
    ...timeout,
    flag: 'ipvs-tcpfin-timeout',
    field: 'ipvs.tcpFinTimeout',
    help: "How long IPVS keeps a TCP connection after a FIN. 0 keeps the kernel's value.",
  }),
  ipvsUdpTimeout: option<bigint>({
    ...ipvsOnly,
    ...timeout,
    flag: 'ipvs-udp-timeout',
    field: 'ipvs.udpTimeout',
    help: "How long IPVS keeps an idle UDP flow. 0 keeps the kernel's value.",
  }),
};

function conntrackTimeout(flag: string, field: string, sysctl: string, byDefault = 0n): Option<bigint> {
  return {
    ...timeout,
    flag: `conntrack-${flag}`,
    field: `conntrack.${field}`,
    default: byDefault,
    keepsZero: true,
    help: `Sets nf_conntrack_${sysctl}. 0 keeps the kernel's value.`,
  };
}

export const HOST = {
  conntrackMaxPerCore: option<number>({
    flag: 'conntrack-max-per-core',
    field: 'conntrack.maxPerCore',
    type: integer,
    default: 32768,
    rule: notNegative,
    keepsZero: true,
    help: "nf_conntrack_max is raised to this many entries for each CPU. 0 keeps the kernel's value.",
  }),
  conntrackMin: option<number>({
    flag: 'conntrack-min',
    field: 'conntrack.min',
    type: integer,
    default: 131072,
    rule: notNegative,
    keepsZero: true,
    help: 'The least that nf_conntrack_max is raised to, unless --conntrack-max-per-core is 0.',
  }),
  tcpEstablishedTimeout: conntrackTimeout(
    'tcp-timeout-established',
    'tcpEstablishedTimeout',
    'tcp_timeout_established',
    24n * HOUR,
  ),
  tcpCloseWaitTimeout: conntrackTimeout(
    'tcp-timeout-close-wait',
    'tcpCloseWaitTimeout',
    'tcp_timeout_close_wait',
    HOUR,
  ),
  udpTimeout: conntrackTimeout('udp-timeout', 'udpTimeout', 'udp_timeout'),
  udpStreamTimeout: conntrackTimeout('udp-timeout-stream', 'udpStreamTimeout', 'udp_timeout_stream'),
  tcpBeLiberal: option({
    flag: 'conntrack-tcp-be-liberal',
    field: 'conntrack.tcpBeLiberal',
    type: bool,
    default: false,
    help: 'Set nf_conntrack_tcp_be_liberal, so that packets outside the TCP window are still translated.',
  }),
  oomScoreAdj: option({
    flag: 'oom-score-adj',
    field: 'oomScoreAdj',
    type: integer,
    default: -999,
    rule: between(-1000, 1000),
    keepsZero: true,
    help: "The proxy's own oom_score_adj.",
  }),
};
