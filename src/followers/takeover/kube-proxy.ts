// Finds a kube-proxy in our network namespace, and asks how far it is. Two proxies would undo each other's rules.
import { existsSync } from 'node:fs';
import { get } from 'node:http';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FAMILIES, type Family, joinHostPort } from '../../base/address.js';
import { listProcesses, readProcessLink, readProcFile, sharesNamespace } from '../../kernel/proc.js';
import { MODE_NAMES, type ModeName } from '../../model/options.js';

interface Address {
  readonly host: string;
  readonly port: number;
}

const DEFAULT_METRICS_PORT = 10249;
const LOOPBACK_FOR_WILDCARD: Readonly<Record<string, string>> = { '0.0.0.0': '127.0.0.1', '::': '::1' };
const ANSWER_WAIT_MS = 2000;
const SYNC_POLL_MS = 250;
/** A kube-proxy that runs one family never mentions the other. */
const OTHER_FAMILY_WAIT_MS = 60_000;
const LONGEST_ANSWER = 4 * 1024 * 1024;
const LAST_SYNC = /^kubeproxy_sync_proxy_rules_last_timestamp_seconds(?:\{ip_family="(\w+)"\})? [1-9]/gm;

/**
 * Says how it was found. From a container without the host's processes, and for a kube-proxy built into another
 * program, its metrics port gives it away: at the address in our own settings, which are usually its, or the default.
 */
export async function findRunningKubeProxy(metricsAddress?: Address): Promise<string | undefined> {
  const pid = listProcesses().find(isKubeProxyBesideUs);
  if (pid !== undefined) return `kube-proxy is running as process ${pid}`;
  for (const address of metricsAddresses(metricsAddress)) {
    const [metrics, place] = [await askMetricsPort(address, '/metrics'), joinHostPort(address.host, address.port)];
    // A firewall that drops is as silent as a busy kube-proxy, but holds no port.
    if ((metrics !== '' && !isOfKubeProxy(metrics)) || !isPrivilegedPort(address.port)) continue;
    return metrics
      ? `kube-proxy is serving its metrics on ${place}`
      : `what may be kube-proxy does not answer on ${place}`;
  }
  return undefined;
}

/** Yields each family once kube-proxy's rules for it are in force, however long it takes kube-proxy to start. */
export async function* waitForKubeProxySync(
  metricsAddress?: Address,
): AsyncGenerator<{ family: Family; mode: ModeName }> {
  const pending = new Set(FAMILIES);
  let firstSyncAt = Number.POSITIVE_INFINITY;
  for (; pending.size > 0; await sleep(SYNC_POLL_MS)) {
    const { mode, synced = [] } = (await askKubeProxy(metricsAddress)) ?? {};
    if (!mode || synced.length === 0) continue;
    firstSyncAt = Math.min(firstSyncAt, performance.now());
    const isLate = performance.now() > firstSyncAt + OTHER_FAMILY_WAIT_MS;
    for (const family of pending) {
      const isAbsent = family === 'IPv6' && !existsSync('/proc/net/if_inet6');
      if (!synced.includes(family) && !isLate && !isAbsent) continue;
      pending.delete(family);
      yield { family, mode };
    }
  }
}

/** Undefined unless one answers. Older releases do not say which family they have `synced`. */
async function askKubeProxy(
  metricsAddress?: Address,
): Promise<{ mode: ModeName; synced: (Family | undefined)[] } | undefined> {
  for (const address of metricsAddresses(metricsAddress)) {
    const metrics = (await askMetricsPort(address, '/metrics')) ?? '';
    const answer =
      isOfKubeProxy(metrics) && isPrivilegedPort(address.port) && (await askMetricsPort(address, '/proxyMode'));
    const mode = MODE_NAMES.find((name) => name === answer);
    const synced = [...metrics.matchAll(LAST_SYNC)].map(([, label]) => FAMILIES.find((family) => family === label));
    if (mode) return { mode, synced };
  }
  return undefined;
}

function metricsAddresses(configured?: Address): Address[] {
  const defaults = ['127.0.0.1', '::1'].map((host) => ({ host, port: DEFAULT_METRICS_PORT }));
  if (!configured) return defaults;
  const first = { host: LOOPBACK_FOR_WILDCARD[configured.host] ?? configured.host, port: configured.port };
  return [first, ...defaults.filter(({ host, port }) => host !== first.host || port !== first.port)];
}

/** By its executable, since Fairlead itself may be started under kube-proxy's name. */
function isKubeProxyBesideUs(pid: string): boolean {
  const program = basename(readProcessLink(pid, 'exe') ?? '');
  return /^kube-proxy(?: \(deleted\))?$/.test(program) && sharesNamespace(pid, 'net');
}

/** Fairlead serves the same metrics, but not those of Go's runtime. */
function isOfKubeProxy(metrics = ''): boolean {
  return /^kubeproxy_/m.test(metrics) && /^go_goroutines /m.test(metrics);
}

/** Any user could open the port and pose as a proxy. The eighth column is the socket's owner. */
export function isPrivilegedPort(port: number): boolean {
  const listener = new RegExp(
    `:${port.toString(16).padStart(4, '0')} \\w+:0000 0A \\S+ \\S+ \\S+ +(?:0|${process.geteuid?.()}) `,
    'i',
  );
  return ['tcp', 'tcp6'].some((table) => listener.test(readProcFile(`/proc/net/${table}`) ?? ''));
}

/** Undefined when nothing listens. Silence gives an empty answer. */
export function askMetricsPort(
  { host, port }: Address,
  path: string,
  waitMs = ANSWER_WAIT_MS,
): Promise<string | undefined> {
  return new Promise((resolve) => {
    let text: string | undefined;
    const signal = AbortSignal.timeout(waitMs);
    const end = (): void => resolve(signal.aborted ? '' : text);
    const request = get({ host, port, path, agent: false, signal }, (response) => {
      response.setEncoding('latin1').on('data', (chunk: string) => {
        text = (text ?? '') + chunk;
        if (text.length > LONGEST_ANSWER) request.destroy();
      });
      response.on('close', end);
    });
    request.on('error', end);
  });
}
