// The annotation that adds whole ranges of ports to a Service, and the arithmetic of such spans.

import { PROTOCOLS, type Protocol } from '../base/address.js';
import type { DeclaredPort } from './objects.js';
import { quoteBriefly } from './weights.js';

/** One port, or with `lastPort` all from `port` to that one. */
export interface Span {
  readonly port: number;
  readonly lastPort?: number;
}

/** The port of a range's endpoints: each connection keeps the one that it dialled. */
export const SAME_PORT = 0;

const MOST_RANGES = 16;
const LONGEST_TEXT = 2000;
const PORTS = String.raw`(?<first>\d+)(?: ?[-–—:] ?(?<last>\d+))?`;
const FORMS = [`(?<name>[a-z]+)(?: ?[/:] ?| )${PORTS}`, `${PORTS}(?: ?/ ?| )(?<name>[a-z]+)`].map(
  (form) => new RegExp(`^${form}(?: |$)`, 'i'),
);

export const isRange = ({ lastPort }: Span): boolean => lastPort !== undefined;
export const lastOf = ({ port, lastPort }: Span): number => lastPort ?? port;
export const spanContains = (span: Span, port: number): boolean => span.port <= port && port <= lastOf(span);
export const spansOverlap = (one: Span, other: Span): boolean => one.port <= lastOf(other) && other.port <= lastOf(one);

export function formatSpan(span: Span): string {
  return lastOf(span) === span.port ? String(span.port) : `${span.port}-${span.lastPort}`;
}

/** What is left of a span without the others, in order. */
export function subtractSpans(span: Span, others: readonly Span[]): Required<Span>[] {
  const left: Required<Span>[] = [];
  let port = span.port;
  for (const other of others.filter((each) => spansOverlap(each, span)).sort((one, two) => one.port - two.port)) {
    if (other.port > port) left.push({ port, lastPort: other.port - 1 });
    port = Math.max(port, lastOf(other) + 1);
  }
  return port > lastOf(span) ? left : [...left, { port, lastPort: lastOf(span) }];
}

/** Each range becomes a port named like `udp/10000-20000`, as no declared one can be. Those that overlap become one. */
export function parsePortRanges(text: string): { ranges: DeclaredPort[] } | { fault: string } {
  if (text.length > LONGEST_TEXT) return { fault: `it is longer than ${LONGEST_TEXT} characters` };
  const listed: Range[] = [];
  for (const item of text.split(/[,;\r\n]/)) {
    for (let rest = item.replace(/\s+/g, ' ').trim(); rest !== ''; ) {
      const match = FORMS.map((form) => form.exec(rest)).find(Boolean);
      const range = match?.groups ? readRange(match.groups) : whyUnreadable(rest);
      if (typeof range === 'string') return { fault: `${quoteBriefly(match?.[0].trim() ?? rest)} ${range}` };
      listed.push(range);
      rest = rest.slice(match?.[0].length);
    }
  }
  if (listed.length > MOST_RANGES) return { fault: `it has ${listed.length} ranges, and the limit is ${MOST_RANGES}` };
  const merged: Range[] = [];
  for (const range of listed.sort((one, other) => one.port - other.port)) {
    const earlier = merged.find((each) => each.protocol === range.protocol && spansOverlap(each, range));
    if (earlier) earlier.lastPort = Math.max(earlier.lastPort, range.lastPort);
    else merged.push(range);
  }
  const nameOf = (range: Range): string => `${range.protocol.toLowerCase()}/${formatSpan(range)}`;
  return { ranges: merged.map((range) => ({ name: nameOf(range), ...range, nodePort: 0 })) };
}

interface Range {
  readonly protocol: Protocol;
  readonly port: number;
  lastPort: number;
}

/** Returns the range, or what is wrong with it. */
function readRange({ name = '', first, last = first }: Record<string, string | undefined>): Range | string {
  const protocol = PROTOCOLS.find((each) => each === name.toUpperCase());
  const [port, lastPort] = [Number(first), Number(last)];
  if (!protocol) return 'names a protocol that is none of tcp, udp and sctp';
  if ([port, lastPort].some((each) => each < 1 || each > 65535)) return 'has a port outside 1 to 65535';
  return port <= lastPort ? { protocol, port, lastPort } : 'ends before it begins';
}

function whyUnreadable(text: string): string {
  const fault = /[a-z]/i.test(text) ? 'is not a protocol with a port or a range' : 'names no protocol';
  return `${fault} (write udp/10000-20000)`;
}
