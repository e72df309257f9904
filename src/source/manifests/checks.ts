// The API server's rules for single values.
import { canonicalAddress } from '../../base/address.js';
import { type Cidr, cidrContains, parseCidr } from '../../base/cidr.js';
import { type Field, type FieldError, quote } from '../decode/field.js';

export type Warn = (field: Field, problem: string) => void;

const LABEL = /^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$/;
const LABEL_VALUE = /^(?:[a-z0-9](?:[-\w.]{0,61}[a-z0-9])?)?$/i;

const SPECIAL_RANGES: readonly (readonly [string, Cidr])[] = [
  ['the unspecified', { address: '0.0.0.0', prefixLength: 32 }],
  ['the unspecified', { address: '::', prefixLength: 128 }],
  ['a loopback', { address: '127.0.0.0', prefixLength: 8 }],
  ['a loopback', { address: '::1', prefixLength: 128 }],
  ['a link-local', { address: '169.254.0.0', prefixLength: 16 }],
  ['a link-local', { address: 'fe80::', prefixLength: 10 }],
  ['a link-local multicast', { address: '224.0.0.0', prefixLength: 24 }],
  ['a link-local multicast', { address: 'ff02::', prefixLength: 16 }],
];
const MAY_BE_SPECIAL = /^(?:0\.|127\.|169\.|224\.|:|f[ef])/;

export function invalid(field: Field, rule: string): FieldError {
  if (!field.isSet) return field.error(`is missing: it ${rule}`);
  return field.error(`is ${typeof field.value === 'string' ? quote(field.value) : field.value}, but ${rule}`);
}

export function checkChoice(field: Field, choices: readonly string[]): void {
  if (field.isSet && !choices.includes(field.string())) throw invalid(field, `must be one of ${choices.join(', ')}`);
}

export function checkDnsLabel(field: Field): void {
  const text = field.string();
  if (text.length <= 63 && LABEL.test(text)) return;
  throw invalid(field, 'must be up to 63 lower-case letters, digits and "-", with a letter or digit at each end');
}

export function checkDnsName(field: Field): void {
  const text = field.string();
  if (text.length <= 253 && text.split('.').every((part) => LABEL.test(part))) return;
  throw invalid(field, 'must be up to 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end');
}

export function checkLabelValue(field: Field): void {
  if (LABEL_VALUE.test(field.string())) return;
  throw invalid(field, 'must be up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end');
}

export function checkRange(field: Field, lowest: number, highest: number): void {
  const value = field.integer();
  if (value < lowest || value > highest) throw invalid(field, `must be from ${lowest} to ${highest}`);
}

export function checkPortNumber(field: Field): void {
  checkRange(field, 1, 65535);
}

/** Returns the canonical form. */
export function checkAddress(field: Field): string {
  const address = canonicalAddress(field.string());
  if (address === undefined) throw invalid(field, 'must be an IP address');
  return address;
}

export function checkRoutableAddress(field: Field): string {
  const address = checkAddress(field);
  const special = MAY_BE_SPECIAL.test(address) && SPECIAL_RANGES.find(([, range]) => cidrContains(range, address));
  if (special) throw invalid(field, `may not be ${special[0]} address`);
  return address;
}

export function checkCidr(field: Field, text = field.string()): Cidr {
  const cidr = parseCidr(text);
  if (!cidr) throw invalid(field, 'must be a CIDR such as 10.0.0.0/8');
  return cidr;
}

export function checkDistinct(fields: readonly Field[], what: string, identify: (field: Field) => string): void {
  const seen = new Set<string>();
  for (const field of fields) {
    const identity = identify(field);
    if (seen.has(identity)) throw field.error(`repeats the ${what} ${quote(identity)}`);
    seen.add(identity);
  }
}

/** Only a warning, since the field may come from a later Kubernetes. */
export function warnOfUnknownFields(mapping: Field, known: readonly string[], warn: Warn): void {
  for (const key of mapping.keys()) {
    if (known.includes(key)) continue;
    const meant = known.find((name) => simplify(name) === simplify(key));
    warn(mapping.at(key), `is not a known field and is ignored${meant ? `; did you mean ${meant}?` : ''}`);
  }
}

/** Without case, punctuation and a plural's ending. */
export function simplify(name: string): string {
  return name
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[^a-z]/g, '')
    .replace(/e?s?$/, '');
}
