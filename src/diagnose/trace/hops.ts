// Turns a packet's trace events into hops that a person can read.

import { formatPeer } from '../../base/address.js';
import { rulesOf } from '../read/iptables.js';
import { placeOf, type RuleRef, type RuleTexts } from '../read/rule-text.js';
import type { Netfilter } from '../walk/netfilter.js';
import { type Course, type Headers, isOurs, type TraceEvent } from './events.js';

export type Hop =
  | { readonly kind: 'hook'; readonly hook: string; readonly inLink?: string; readonly outLink?: string }
  | {
      readonly kind: 'rule';
      readonly place: string;
      readonly table: string;
      readonly chain: string;
      readonly text: string;
    }
  | {
      readonly kind: 'translation';
      readonly end: 'source' | 'destination';
      readonly from: string;
      readonly to: string;
    };

export type Fate =
  | { readonly kind: 'left'; readonly link?: string }
  | { readonly kind: 'arrived' }
  | { readonly kind: 'dropped' | 'rejected'; readonly place: string; readonly text: string }
  /** No traced rule ended it. `inside`: it entered the hook and did not come out. */
  | { readonly kind: 'vanished'; readonly hook: string; readonly inside: boolean };

export interface TracedPacket {
  readonly source: string;
  readonly destination: string;
  readonly isReset: boolean;
  readonly hops: readonly Hop[];
  readonly fate: Fate;
}

export async function describeCourse(course: Course, kernel: Netfilter, texts: RuleTexts): Promise<TracedPacket> {
  const nameOf = (index: number | undefined): string | undefined => kernel.network.linkAt(index)?.name;
  const hops: Hop[] = [];
  let seen: Headers = course.first;
  let fate: Fate = { kind: 'vanished', hook: 'prerouting', inside: true };
  for (const event of course.events) {
    const { headers = seen } = event;
    for (const end of ['destination', 'source'] as const) {
      const [from, to] = [formatPeer(seen[end]), formatPeer(headers[end])];
      // IPVS mode writes a stand-in address to steer a packet, and then puts the real one back.
      const undone = hops.findLastIndex(
        (hop) => hop.kind === 'translation' && hop.end === end && hop.from === to && hop.to === from,
      );
      if (undone >= 0) hops.splice(undone, 1);
      else if (from !== to) hops.push({ kind: 'translation', end, from, to });
    }
    seen = headers;
    if (isOurs(event)) {
      const [hook = '', place] = event.chain.split('-');
      const opensHook = event.headers && (place === 'first' || hops.length === 0);
      if (opensHook)
        hops.push({ kind: 'hook', hook, inLink: nameOf(seen.inLinkIndex), outLink: nameOf(seen.outLinkIndex) });
      fate = { kind: 'vanished', hook, inside: place !== 'last' };
      if (event.chain === 'input-last') fate = { kind: 'arrived' };
      if (event.chain === 'postrouting-last') fate = { kind: 'left', link: nameOf(seen.outLinkIndex) };
    } else if (event.handle !== undefined || event.drops) {
      const { rule, rejects } = await identify(event, kernel);
      const described = { place: placeOf(rule), text: await texts.textOf(rule) };
      if (event.drops) fate = { kind: rejects ? 'rejected' : 'dropped', ...described };
      else hops.push({ kind: 'rule', table: rule.table, chain: rule.chain, ...described });
    }
  }
  const { source, destination, isReset } = course.first;
  return { source: formatPeer(source), destination: formatPeer(destination), isReset, hops, fate };
}

/** The rules of iptables-nft are traced by handle too, but are shown as iptables prints them. */
export async function identify(
  { family, table, chain, handle }: TraceEvent,
  kernel: Netfilter,
): Promise<{ rule: RuleRef; rejects: boolean }> {
  const rules = handle === undefined ? [] : await kernel.nftables.rules({ family, table }, chain);
  const index = rules.findIndex((rule) => rule.handle === handle);
  const isReject = ({ name, data }: (typeof rules)[number]['expressions'][number]): boolean =>
    name === 'reject' || (name === 'target' && data?.string(1) === 'REJECT');
  const rejects = rules[index]?.expressions.some(isReject) ?? false;
  const views = family === 'IPv4' || family === 'IPv6' ? (await kernel.firewall(family)).iptables : [];
  const saved = views
    .find(({ backend }) => backend === 'iptables-nft')
    ?.tables.get(table)
    ?.get(chain);
  if (!saved) return { rule: { backend: 'nftables', family, table, chain, handle }, rejects };
  const place = { backend: 'iptables-nft', family, table, chain } as const;
  if (handle === undefined) return { rule: { ...place, text: `-P ${chain} ${saved.policy}` }, rejects };
  return {
    rule: { ...place, position: index + 1, text: rulesOf(saved)[index]?.text ?? '(the rule has changed since)' },
    rejects,
  };
}
