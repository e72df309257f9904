// The one table of settings. Parsing, defaults, precedence, validation, --help, shell completion,
// --write-config-to, /configz, /flagz and docs/configuration.md all come from it.

import type { Flag, Flags } from './flags.js';
import type { Option } from './option.js';
import { BALANCER } from './options/balancer.js';
import { INERT } from './options/inert.js';
import { HOST, IPVS, SYNC } from './options/kernel.js';
import { ACTIONS, LOGGING, SERVERS, SOURCE } from './options/process.js';
import { DEPRECATED, RETIRED_FLAGS } from './options/retired.js';
import { TRAFFIC } from './options/traffic.js';

export const SECTIONS: Readonly<Record<string, Readonly<Record<string, Option>>>> = {
  Running: ACTIONS,
  'Where Services come from': SOURCE,
  Traffic: TRAFFIC,
  'Load balancer and dead nodes': BALANCER,
  Syncing: SYNC,
  IPVS,
  'Conntrack and the host': HOST,
  'Health and metrics': SERVERS,
  Logging: LOGGING,
  'Accepted without effect': INERT,
};

export const OPTIONS = {
  ...ACTIONS,
  ...SOURCE,
  ...TRAFFIC,
  ...BALANCER,
  ...SYNC,
  ...IPVS,
  ...HOST,
  ...SERVERS,
  ...LOGGING,
  ...INERT,
  ...DEPRECATED,
};

export type OptionId = keyof typeof OPTIONS;
export type Values = { -readonly [Id in OptionId]: (typeof OPTIONS)[Id]['default'] };

export const ROWS = Object.entries(OPTIONS) as [OptionId, Option][];

export const PROXY_FLAGS: Flags = new Map<string, Flag>([
  ...ROWS.flatMap(([, row]) => (row.flag === undefined ? [] : [[row.flag, flagOf(row)] as const])),
  ...RETIRED_FLAGS.map(([name, type, help]) => [name, { type, default: '', help, hidden: true }] as const),
]);

function flagOf(row: Option): Flag {
  const choices = row.rule?.choices;
  return choices ? { ...row, type: { ...row.type, choices } } : row;
}

export function isZero(value: unknown): boolean {
  return typeof value === 'object' && value !== null ? Object.keys(value).length === 0 : !value;
}

/** What every configuration file begins with. */
export const HEADER = { apiVersion: 'kubeproxy.config.k8s.io/v1alpha1', kind: 'KubeProxyConfiguration' } as const;
