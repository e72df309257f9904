// What a descriptor says about an API kind, and the parts that all kinds share.

import { PROTOCOLS, type Protocol } from '../../base/address.js';
import { isSameData } from '../../base/equal.js';
import type { Field } from '../decode/field.js';
import {
  checked,
  compact,
  entries,
  message,
  only,
  type Type,
  utf8,
  varint,
  type Warn,
  word,
} from '../decode/schema.js';
import { checkDnsLabel, checkLabelValue, choice, invalid } from './checks.js';

export interface KindDescriptor<T> {
  readonly name: string;
  /** The best one first. */
  readonly apiVersions: readonly string[];
  /** Its name in a URL and in a role. */
  readonly resource: string;
  /** Its name in a snapshot. */
  readonly listName: string;
  /** Of `node`, the proxy follows only the object that is named as its own node. */
  readonly scope: 'namespace' | 'cluster' | 'node';
  /** The proxy follows no object that has one of these labels. */
  readonly hiddenBy?: readonly string[];
  /** It only saves work, so it is dropped for a server that refuses it. */
  readonly fieldSelector?: string;
  /** The proxy starts without it where the server lacks or forbids it. */
  readonly isOptional?: boolean;
  /** The only content type that `type` can read. */
  readonly accept?: string;
  /** Fills in the API's defaults. A value that a later Kubernetes adds gets its most harmless reading. */
  readonly type: Type<T>;
  /** For manifests: the API server's rules that `type` does not check field by field. Throws a `FieldError`. */
  validate(root: Field, warn: Warn): void;
}

export const PROXY_NAME_LABEL = 'service.kubernetes.io/service-proxy-name';
export const HEADLESS_LABEL = 'service.kubernetes.io/headless';

const wholeSeconds = only('seconds', 1, varint);
/** Seconds since 1970. */
export const time: Type<number> = checked(
  { ...wholeSeconds, fromJson: (field) => Math.floor(Date.parse(field.string()) / 1000) || 0 },
  (field) => {
    if (/^\d{4}-\d\d-\d\d/.test(field.string()) && Date.parse(field.string()) >= 0) return;
    throw invalid(field, 'must be a time such as 2025-01-31T12:00:00Z');
  },
);
const isPresent: Type<boolean> = { absent: false, fromWire: () => true, fromJson: (field) => field.isSet };

/** `labels` holds those of the named labels that the object has. */
export function metadata(label = '', isAnnotationWanted = (_key: string) => false, otherLabel = '') {
  const labels = entries((key) => key === label || key === otherLabel);
  return message(
    {
      name: [1, utf8],
      namespace: [3, checked(word, checkDnsLabel)],
      uid: [5, utf8],
      creationTimestamp: [8, time],
      deletionTimestamp: [9, isPresent],
      labels: [11, checked(labels, (field) => checkLabelValue(field.at(label)))],
      annotations: [12, entries(isAnnotationWanted)],
    },
    'deletionGracePeriodSeconds finalizers generateName generation managedFields ownerReferences resourceVersion selfLink',
  );
}

/** The start of a Service's port and of a slice's. */
export const PORT_FIELDS = {
  name: [1, checked(word, checkDnsLabel)],
  protocol: [2, choice(...PROTOCOLS)],
  port: [3, varint],
} as const;

/** Undefined for one that we do not know, whose port is then left out. */
export function protocolOf(name: string): Protocol | undefined {
  return name === '' ? 'TCP' : findChoice(PROTOCOLS, name);
}

export function findChoice<T extends string>(choices: readonly T[], name: string): T | undefined {
  return choices[choices.indexOf(name as T)];
}

/** Most objects have the same few lists of ports as others, and then share the array. Its table never grows. */
export function portLists<Port extends { readonly port: number }>(): (
  ports: readonly (Port | undefined)[],
) => readonly Port[] {
  const recent = new Array<readonly Port[]>(256).fill([]);
  return (ports) => {
    const slot = ((ports[0]?.port ?? 0) * 7 + ports.length) & 255;
    if (!isSameData(recent[slot], ports)) recent[slot] = compact(ports.filter((port) => port !== undefined));
    return recent[slot] ?? [];
  };
}
