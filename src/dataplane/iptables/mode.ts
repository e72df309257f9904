import { readFileSync } from 'node:fs';
import { release } from 'node:os';
import type { Family } from '../../base/address.js';
import { hasIpsetType } from '../../kernel/ipset/sets.js';
import { canUseLabels, type DetectedBackend, detectBackend } from '../../kernel/iptables/detect.js';
import { type BackendName, Iptables } from '../../kernel/iptables/programs.js';
import { tagsFor } from '../../kernel/iptables/tags.js';
import { loadModules } from '../../kernel/modules.js';
import { isProxyChain, MASQUERADE_CHAIN } from '../../kernel/names.js';
import { netfilterSocket } from '../../kernel/netlink/socket.js';
import { COUNTER, deleteCounter } from '../../kernel/nfacct.js';
import { readSysctl } from '../../kernel/sysctl.js';
import { FULL_CAPABILITIES } from '../../model/capabilities.js';
import { type DataplaneMode, UnsupportedError } from '../dataplane.js';
import { readClients } from './affinity.js';
import { removeAll, removeBeside } from './clean-up.js';
import { openLocalnet } from './frame.js';
import type { RuleSettings } from './names.js';
import { CLIENTS, IN_USE } from './sets.js';

/** Where each family's rules went when it was opened. A hint that appears later must not make them look stale. */
const openedBackends = new Map<Family, BackendName>();

const CAP_NET_RAW = 13n;
/** As RHEL 8. Before it, a NAT chain of nf_tables kept all others from running. */
const OLDEST_KERNEL = [4, 18];
const OLDEST_IPTABLES = [1, 8];
/** Matches and targets, each with its module. */
const NEEDED = {
  addrtype: 'xt_addrtype',
  comment: 'xt_comment',
  conntrack: 'xt_conntrack',
  statistic: 'xt_statistic',
  DNAT: 'xt_nat',
  MARK: 'xt_mark',
  MASQUERADE: 'xt_MASQUERADE',
  REJECT: 'ipt_REJECT or ip6t_REJECT',
};
/** xt_recent counts this many hits. */
const LONGEST_LEGACY_ROUND = 255;

/** The iptables programs reach the legacy backend, and ipsets from either backend, through a raw socket. */
function mayOpenRawSockets(): boolean {
  const effective = /^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  return ((BigInt(`0x${effective}`) >> CAP_NET_RAW) & 1n) === 1n;
}

function requireVersion(what: string, [major = 0, minor = 0]: number[], oldest: number[]): void {
  if ((major - (oldest[0] ?? 0) || minor - (oldest[1] ?? 0)) >= 0) return;
  throw new UnsupportedError(`iptables mode needs ${what} ${oldest.join('.')} or later, and this is ${major}.${minor}`);
}

/** Throws unless the host's backend can run the mode. The kernel loads an extension's module when asked for it. */
async function findIptables(family: Family): Promise<{ iptables: Iptables; reason: DetectedBackend['reason'] }> {
  requireVersion('Linux', release().split('.', 2).map(Number), OLDEST_KERNEL);
  const { backend, reason } = await detectBackend();
  const iptables = new Iptables(backend, family);
  if (!iptables.isInstalled) {
    throw new UnsupportedError(`iptables mode needs ${iptables.name}-restore and -save: install iptables 1.8 or later`);
  }
  requireVersion('iptables', await iptables.version(), OLDEST_IPTABLES);
  if (backend === 'legacy' && !mayOpenRawSockets()) {
    throw new UnsupportedError(`${iptables.name} needs the capability NET_RAW beside NET_ADMIN`);
  }
  // Legacy's own module is the one that the kernel does not load.
  const isUnloaded = backend === 'legacy' && !(await iptables.inspector.hasExtension('conntrack'));
  const complaint = isUnloaded ? await loadModules([family === 'IPv4' ? 'ip_tables' : 'ip6_tables']) : undefined;
  for (const [name, module] of Object.entries(NEEDED)) {
    if (await iptables.inspector.hasExtension(name)) continue;
    const message = `${iptables.name} cannot use ${name}: it needs NET_ADMIN and the module ${module}`;
    throw new UnsupportedError(message, { cause: complaint });
  }
  return { iptables, reason };
}

export const mode: DataplaneMode = {
  async prepareHost({ localhostNodePorts, log }) {
    const { iptables } = await findIptables('IPv4');
    if (iptables.backend === 'legacy') await loadModules(['ip6_tables']);
    if (localhostNodePorts) await openLocalnet(iptables, log);
  },

  async capabilities() {
    const { backend, inspector } = (await findIptables('IPv4')).iptables;
    if (backend === 'nft' && (await inspector.hasExtension('bpf'))) return FULL_CAPABILITIES.iptables;
    // Legacy compiles every BPF program of a table again at each commit, so one Service could slow all changes.
    const unhashed = { ...FULL_CAPABILITIES.iptables, unavailableSchedulers: ['source-hash'] } as const;
    if (backend === 'nft') return unhashed;
    return { ...unhashed, longestRound: (await inspector.hasExtension('recent')) ? LONGEST_LEGACY_ROUND : 1 };
  },

  async open(family, { log, marks: { masqueradeBit }, serviceMetrics, localhostNodePorts }, _onDrift, requestTidy) {
    const { iptables, reason } = await findIptables(family);
    const { backend, inspector } = iptables;
    const hasSets = mayOpenRawSockets() && (await inspector.hasExtension('set'));
    const hasClientSets = hasSets && (await hasIpsetType(netfilterSocket(), CLIENTS, family));
    const hasSetsInUse = hasSets && (await hasIpsetType(netfilterSocket(), IN_USE, family));
    const hasLabels = await canUseLabels(iptables);
    const isLiberal = readSysctl('net/netfilter/nf_conntrack_tcp_be_liberal') === 1;
    const lacks = [
      !hasClientSets && 'Without NET_RAW, xt_set and ip_set_hash_ip, affinity holds 100 clients an endpoint',
      !hasSetsInUse && !isLiberal && 'Without NET_RAW, xt_set and ip_set_hash_ipport, asymmetric routes may not work',
      !hasLabels && "Without the connlabel match, other programs' use of the masquerade bit counts as ours",
    ];
    for (const message of lacks) if (message) log.warn(message, { family });
    log.info('Using iptables', { family, backend, reason });
    openedBackends.set(family, backend);
    const settings: RuleSettings = {
      backend,
      family,
      tags: tagsFor(hasLabels, masqueradeBit),
      masqueradeBit,
      serviceMetrics,
      guardsLocalnet: localhostNodePorts && family === 'IPv4',
      dropsInvalid: isLiberal ? 'none' : hasSetsInUse ? 'own' : 'forwarded',
      hasClientSets,
      hasNfacct: await inspector.hasExtension('nfacct'),
      hasBpf: await inspector.hasExtension('bpf'),
    };
    // The other modes load this file only to clean up.
    const { IptablesDataplane } = await import('./dataplane.js');
    return new IptablesDataplane(iptables, settings, log, requestTidy);
  },

  async cleanUp(family, { log }, active) {
    if (active === 'iptables')
      return removeBeside(openedBackends.get(family) ?? (await detectBackend()).backend, family);
    const goes = (chain: string): boolean => isProxyChain(chain) && (active !== 'ipvs' || chain !== MASQUERADE_CHAIN);
    const hasRemoved = await removeAll(family, log, goes);
    // The other family's rules may still count. The counters then go when those do.
    for (const name of hasRemoved ? Object.values(COUNTER) : []) await deleteCounter(name);
    return hasRemoved;
  },

  readClients: (_family, plans, active) => readClients(plans, active !== 'iptables'),

  handBack: (family, { log }) => removeAll(family, log, (chain) => isProxyChain(chain) && !chain.startsWith('KUBE-')),
};
