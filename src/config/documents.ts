// The effective configuration in the three shapes that kube-proxy shows it in.
import type { Option } from './option.js';
import { usedInMode } from './resolve.js';
import { HEADER, isZero, ROWS, type Values } from './table.js';

type Tree = Record<string, unknown>;

/** The KubeProxyConfiguration that `--write-config-to` writes. */
export function configDocument(values: Values): Tree {
  const document: Tree = { ...HEADER };
  for (const [id, row] of ROWS) {
    if (row.field === undefined || isLeftOut(row, values[id])) continue;
    const isBlank = row.written === 'as-zero' || (row.written === 'in-its-modes' && !usedInMode(row, values.mode));
    setPath(document, row.field, row.type.toFile(isBlank ? zeroLike(row.default) : values[id]));
  }
  return document;
}

/** Where kube-proxy's internal form keeps a field, if not at the same path with capitals. */
const INTERNAL_PATHS: readonly (readonly [RegExp, string])[] = [
  [/^\w+\.(syncPeriod|minSyncPeriod)$/, '$1'],
  [/^\w+\.masqueradeAll$/, 'Linux.MasqueradeAll'],
  [/^conntrack/, 'Linux.Conntrack'],
  [/^oomScoreAdj$/, 'Linux.OOMScoreAdj'],
  [/^windowsRunAsService$/, 'Windows.RunAsService'],
  [/^iptables/, 'IPTables'],
  [/^nftables/, 'NFTables'],
];

/** What /configz serves. Kubernetes 1.34 shows Go's field names there, and not those of the file. */
export function configz(values: Values): Tree {
  const document: Tree = {};
  for (const [id, row] of ROWS) {
    const { field, written } = row;
    if (field === undefined || written === 'as-zero') continue;
    if (written === 'in-its-modes' && !usedInMode(row, values.mode)) continue;
    const value = row.type.toFile(values[id]);
    if (id === 'clusterCIDR')
      setPath(document, 'DetectLocal.ClusterCIDRs', value ? values.clusterCIDR.split(',') : null);
    else if (!field.startsWith('logging.')) setPath(document, internalPath(field), value);
    else if (!isLeftOut(row, values[id])) setPath(document, field.replace('l', 'L'), value);
  }
  return document;
}

/** What /flagz lists: each flag as it was given, or its default, whatever a file says. */
export function flagz(given: ReadonlyMap<string, unknown>): Record<string, string> {
  const listed: Record<string, string> = {};
  for (const [id, { flag, type, default: byDefault }] of ROWS) {
    if (flag === undefined || id === 'cleanupIptables') continue;
    const shown = type.toFlag(given.get(flag) ?? byDefault);
    listed[flag] = id === 'master' ? withoutCredentials(shown) : shown;
  }
  return listed;
}

function withoutCredentials(url: string): string {
  return url.replace(/^(\w+:\/\/)?.*@/s, '$1REDACTED@').replace(/\?.*/s, '?REDACTED');
}

function internalPath(field: string): string {
  const moved = INTERNAL_PATHS.reduce((path, [from, to]) => path.replace(from, to), field);
  return moved.replace(/\b(?:ipvs|qps|tcp|udp|[a-z])/g, (start) => start.toUpperCase());
}

function isLeftOut(row: Option, value: unknown): boolean {
  return row.written === 'unless-empty' && isZero(value);
}

function zeroLike(value: unknown): unknown {
  return typeof value === 'bigint' ? 0n : typeof value === 'string' ? '' : false;
}

function setPath(tree: Tree, path: string, value: unknown): void {
  const [key = '', ...rest] = path.split('.');
  if (rest.length === 0) {
    tree[key] = value;
    return;
  }
  tree[key] ??= {};
  setPath(tree[key] as Tree, rest.join('.'), value);
}
