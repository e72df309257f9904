// The proxy as a process: which one it is, and what its command line says.
import { basename, resolve } from 'node:path';
import { pathInRoot } from '../../base/in-root.js';
import { parseArguments } from '../../config/flags.js';
import { type ConfigFile, readConfigFile } from '../../config/read-file.js';
import type { Settings } from '../../config/settings.js';
import { PROXY_FLAGS } from '../../config/table.js';
import { listProcesses, readProcessLink, readProcFile, sharesNamespace } from '../../kernel/proc.js';
import type { ApiLocation, ManifestSettings } from '../../source/open.js';

const ONE_SHOT_FLAGS = /^--(cleanup|hand-back|init-only|write-config-to|version|help)(=(?!false)|$)/;
const CAP_NET_ADMIN = 1n << 12n;

export type Program = 'fairlead' | 'kube-proxy';
export type ClusterLocation = ApiLocation | ManifestSettings;

/** What a proxy was started with. */
export interface ProxyInputs {
  /** Where they were found. */
  readonly origin: string;
  readonly flags: ReadonlyMap<string, unknown>;
  readonly file?: ConfigFile;
}

interface ProxyProcess {
  readonly pid: number;
  readonly program: Program;
  readonly args: readonly string[];
  readonly folder: string;
  readonly isStopped: boolean;
  /** It runs as our user, among our files. */
  readonly isLikeUs: boolean;
}

/** Fairlead first. */
export function findProcesses(): ProxyProcess[] {
  const found: (ProxyProcess & { readonly parent: number })[] = [];
  for (const pid of listProcesses()) {
    if (Number(pid) === process.pid || !sharesNamespace(pid, 'net')) continue;
    const words = (readProcFile(`/proc/${pid}/cmdline`) ?? '').split('\0').slice(0, -1);
    const isScript = /^node(js)?$/.test(basename(words[0] ?? ''));
    const start = isScript ? words.findIndex((word, index) => index > 0 && !word.startsWith('-')) : 0;
    const [path = '', ...args] = words.slice(Math.max(start, 0));
    if (!/(^|\/)(kube-proxy|fairlead|cli\/main\.js)$/.test(path)) continue;
    if ((args[0] && !args[0].startsWith('-')) || args.some((word) => ONE_SHOT_FLAGS.test(word))) continue;
    const status = readProcFile(`/proc/${pid}/status`) ?? '';
    const field = (name: string): string => new RegExp(`^${name}:\\s*(\\S+)`, 'm').exec(status)?.[1] ?? '0';
    // Anyone can take the name, and we are about to open the files that this process names.
    if (!(BigInt(`0x${field('CapEff')}`) & CAP_NET_ADMIN) || !sharesNamespace(pid, 'user')) continue;
    const folder = readProcessLink(pid, 'cwd');
    if (folder === undefined) continue;
    found.push({
      pid: Number(pid),
      parent: Number(field('PPid')),
      program: isScript || !path.endsWith('kube-proxy') ? 'fairlead' : 'kube-proxy',
      args,
      folder,
      isStopped: field('State') === 'T',
      isLikeUs: sharesNamespace(pid, 'mnt') && Number(field('Uid')) === process.geteuid?.(),
    });
  }
  // Until it has started its program, a child looks like its parent.
  return found
    .filter(({ parent }) => !found.some(({ pid }) => pid === parent))
    .sort((one, other) => Number(other.program === 'fairlead') - Number(one.program === 'fairlead'));
}

/** The path by which this process reaches a file that the proxy names. */
function pathFromHere({ pid, folder, isLikeUs }: ProxyProcess, path: string): string {
  const absolute = resolve(folder, path);
  return isLikeUs ? absolute : pathInRoot(`/proc/${pid}/root`, absolute);
}

export async function readInputs(proxy: ProxyProcess): Promise<ProxyInputs> {
  const flags = parseArguments(proxy.args, PROXY_FLAGS).given;
  const path = String(flags.get('config') ?? '');
  const file = path === '' ? undefined : { ...(await readConfigFile(pathFromHere(proxy, path))), path };
  return { origin: `process ${proxy.pid}`, flags, file };
}

/** Undefined for a proxy that takes its credentials from the pod that we are in too. */
export function locationOf(proxy: ProxyProcess, { source }: Settings): ClusterLocation | undefined {
  if (source.kind === 'manifests') return { ...source, paths: source.paths.map((path) => pathFromHere(proxy, path)) };
  const containerRoot = proxy.isLikeUs ? undefined : `/proc/${proxy.pid}/root`;
  if (!source.kubeconfig && !source.master) {
    const variables = readProcFile(`/proc/${proxy.pid}/environ`)?.split('\0') ?? [];
    const environment = Object.fromEntries(variables.map((each) => each.split(/=(.*)/s)));
    return containerRoot === undefined ? undefined : { ...source, containerRoot, environment };
  }
  return { ...source, kubeconfig: source.kubeconfig && pathFromHere(proxy, source.kubeconfig), containerRoot };
}
