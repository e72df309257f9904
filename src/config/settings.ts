import { hostname } from 'node:os';
import { dirname } from 'node:path';
import { canonicalAddress } from '../base/address.js';
import { parseCidr, parseCidrs } from '../base/cidr.js';
import { toMilliseconds, toSeconds } from '../base/duration.js';
import { parsePool } from '../model/balancer/pools.js';
import { setupOfFlag } from '../model/balancer/setup.js';
import type { DetectLocal, ModeName, PlanOptions } from '../model/options.js';
import { configz, flagz } from './documents.js';
import { effectiveGates } from './gates.js';
import { parseListenAddress } from './kubernetes-values.js';
import { ADDRESS_WORDS } from './option.js';
import type { Resolved } from './resolve.js';
import { OPTIONS, type Values } from './table.js';

/** Flags and the config file, validated, with every default filled in. */
export type Settings = Readonly<ReturnType<typeof toSettings>>;
export type SourceSettings = ReturnType<typeof sourceSettings>;
export type ListenAddress = NonNullable<ReturnType<typeof parseListenAddress>>;

/** A week. Node fires a timer at once if it is set for more than 24 days, and some are a multiple of a period. */
const LONGEST_PERIOD_MS = 7 * 24 * 3600 * 1000;

/** Only for values that have passed validation. */
export function toSettings({ values, places }: Resolved, flags: ReadonlyMap<string, unknown>) {
  const mode = values.mode as ModeName;
  const plan = planOptions(values, mode);
  return {
    plan,
    /** No mode was given, so kube-proxy's default applies. */
    modeIsDefault: !places.has('mode') && values.manifests.length === 0 && values.fallbackMode === '',
    keepsMode: !places.has('mode') && values.fallbackMode !== '',
    source: sourceSettings(values),
    marks: {
      masqueradeBit: mode === 'nftables' ? values.nftablesMasqueradeBit : values.iptablesMasqueradeBit,
    },
    forwardingException: values.forwardingException,
    serviceMetrics: values.serviceMetrics,
    announcer: plan.balancer && {
      leaseMs: toMilliseconds(values.balancerLease),
      ignoresExcludeLabel: values.balancerIgnoresLabel,
    },
    birdFolder: values.balancerBirdFolder || undefined,
    stateFolder: values.keptModeFile ? dirname(values.keptModeFile) : undefined,
    syncPeriodMs: Math.min(toMilliseconds(values[`${mode}SyncPeriod`]), LONGEST_PERIOD_MS),
    minSyncPeriodMs: Math.min(toMilliseconds(values[`${mode}MinSyncPeriod`]), LONGEST_PERIOD_MS),
    ipvs: {
      scheduler: plan.ipvsScheduler,
      strictARP: values.ipvsStrictARP,
      excludeCIDRs: parseCidrs(values.ipvsExcludeCIDRs),
      tcpTimeoutSeconds: toSeconds(values.ipvsTcpTimeout),
      tcpFinTimeoutSeconds: toSeconds(values.ipvsTcpFinTimeout),
      udpTimeoutSeconds: toSeconds(values.ipvsUdpTimeout),
    },
    conntrack: {
      maxPerCore: values.conntrackMaxPerCore,
      min: values.conntrackMin,
      tcpEstablishedSeconds: toSeconds(values.tcpEstablishedTimeout),
      tcpCloseWaitSeconds: toSeconds(values.tcpCloseWaitTimeout),
      tcpBeLiberal: values.tcpBeLiberal,
      udpSeconds: toSeconds(values.udpTimeout),
      udpStreamSeconds: toSeconds(values.udpStreamTimeout),
    },
    /** Undefined when turned off. */
    healthzAddress: parseListenAddress(values.healthzBindAddress),
    metricsAddress: parseListenAddress(values.metricsBindAddress) as ListenAddress,
    bindAddressHardFail: values.bindAddressHardFail,
    readyFile: values.readyFile || undefined,
    profiling: values.profiling,
    oomScoreAdj: values.oomScoreAdj,
    featureGates: effectiveGates(values.featureGates),
    logging: {
      format: values.logFormat === 'json' ? ('json' as const) : ('text' as const),
      verbosity: values.verbosity,
      splitStream: values.logFormat === 'json' ? values.jsonSplitStream : values.textSplitStream,
    },
    /** What /configz serves and /flagz lists. Neither holds a secret. */
    configz: configz(values),
    flagz: flagz(flags),
  };
}

function planOptions(values: Values, mode: ModeName): PlanOptions {
  const bindAddress = canonicalAddress(values.bindAddress);
  return {
    mode,
    nodeName: values.hostnameOverride || hostname().trim().toLowerCase(),
    nodeAddressOverride: bindAddress === '0.0.0.0' || bindAddress === '::' ? undefined : bindAddress,
    masqueradeAll: mode === 'nftables' ? values.nftablesMasqueradeAll : values.iptablesMasqueradeAll,
    detectLocal: detectLocal(values),
    nodePortAddresses: values.nodePortAddresses
      .flatMap((text) => ADDRESS_WORDS.get(text) ?? text)
      .map((text) => parseCidr(text) ?? 'primary'),
    ignoresExternalIPs: values.featureGates.AllowServiceExternalIPs === false,
    localhostNodePorts: mode === 'iptables' && values.localhostNodePorts,
    ipvsScheduler: values.ipvsScheduler || 'rr',
    balancer: balancerOptions(values),
    avoidsDeadNodes: values.avoidDeadNodes,
  };
}

function balancerOptions(values: Values): PlanOptions['balancer'] {
  const parsed = parsePool(values.balancerAddresses);
  if (!('ranges' in parsed) || (parsed.ranges.length === 0 && values.balancerNamespace === '')) return undefined;
  return {
    setup: setupOfFlag(parsed.ranges),
    namespace: values.balancerNamespace || undefined,
    className: values.balancerClass || undefined,
    ignoresExcludeLabel: values.balancerIgnoresLabel,
    hasNoAllocator: values.manifests.length > 0,
  };
}

function detectLocal(values: Values): DetectLocal {
  const mode = values.detectLocalMode as DetectLocal['mode'];
  switch (mode) {
    case 'ClusterCIDR':
      return { mode, cidrs: parseCidrs(values.clusterCIDR.split(',')) };
    case 'NodeCIDR':
      return { mode };
    case 'BridgeInterface':
      return { mode, name: values.bridgeInterface };
    case 'InterfaceNamePrefix':
      return { mode, prefix: values.interfaceNamePrefix };
  }
}

function sourceSettings(values: Values) {
  if (values.manifests.length > 0) return { kind: 'manifests', paths: values.manifests } as const;
  return {
    kind: 'api',
    kubeconfig: values.kubeconfig || undefined,
    master: values.master || undefined,
    contentType: values.contentType || 'application/json',
    acceptContentTypes: values.acceptContentTypes || undefined,
    qps: values.qps || OPTIONS.qps.default,
    burst: values.burst || OPTIONS.burst.default,
  } as const;
}
