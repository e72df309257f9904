// Drops what a router sends for an advertised prefix and the node would send straight back.
//
// A route that leads nowhere, as on layer 2, would not do: a real host may have an address of an aggregate, and the
// node and its pods must still reach it. So this looks only at untranslated packets that pass from router to router.
import type { Family } from '../../base/address.js';
import { isSameData } from '../../base/equal.js';
import { LOOP_GUARD_TABLE } from '../../kernel/names.js';
import { netfilterSocket } from '../../kernel/netlink/socket.js';
import { Nftables, removalOf } from '../../kernel/nftables/client.js';
import { because, type ChainSpec, commentOf, PRIORITY } from '../../kernel/nftables/objects.js';
import {
  CT_STATUS,
  connectionDirection,
  connectionStatus,
  destinationAddress,
  inputLink,
  outputLink,
  sourceAddress,
} from '../../kernel/nftables/selectors.js';
import { accept, drop, equals, goto, hasAnyBit, inCidr } from '../../kernel/nftables/statements.js';
import type { Loops } from '../../model/balancer/loops.js';

const REPLY = 1;

function chainsFor({ inLinks, outLinks, ranges, spared, pods }: Loops): ChainSpec[] {
  const turns = inLinks.flatMap((from) =>
    outLinks.map((to) => [equals(inputLink, from), equals(outputLink, to), goto('turning-back')]),
  );
  const verdicts = [
    [hasAnyBit(connectionStatus, CT_STATUS.dnat), accept],
    [equals(connectionDirection, REPLY), accept],
    ...pods.map((cidr) => [inCidr(sourceAddress, cidr), accept]),
    ...spared.map((cidr) => [inCidr(destinationAddress, cidr), accept]),
    ...ranges.map((cidr) => [
      because('no Service takes it, and it would loop'),
      inCidr(destinationAddress, cidr),
      drop,
    ]),
  ];
  return [
    { name: 'turning-back', rules: verdicts },
    { name: 'forward', hook: { type: 'filter', hook: 'forward', priority: PRIORITY.filter }, rules: turns },
  ];
}

/**
 * Writes only if the kernel holds something else. A `TableKeeper` would subscribe to nftables' notifications, which in
 * iptables mode would have the kernel announce every rule of a large restore.
 */
export async function guardAgainst(family: Family, loops: Loops | undefined): Promise<void> {
  const table = { family, name: LOOP_GUARD_TABLE };
  const chains = loops ? chainsFor(loops) : [];
  const nftables = new Nftables(netfilterSocket());
  const held = (await nftables.rules(table)).map(({ comment }) => comment);
  const wanted = chains.flatMap(({ rules }) => rules.map(commentOf));
  if (isSameData(held, wanted)) return;
  const transaction = removalOf(table);
  if (loops) transaction.addTable();
  for (const { name, hook, rules } of chains) {
    transaction.addChain(name, hook);
    for (const rule of rules) transaction.addRule(name, rule, commentOf(rule));
  }
  await nftables.commit(transaction);
}
