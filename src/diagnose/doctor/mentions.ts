// On a large node only a sample of the frontends is followed. A rule aimed at one of them must get it into the sample.

import { FAMILIES, readAddress } from '../../base/address.js';
import type { Match } from '../../model/decide.js';
import type { Examiner } from '../examine.js';
import { endpointsOf } from '../target.js';

const NFTA_CMP_DATA = 3;

/** Tells the first frontend for each address or port that a rule of another program names. */
export async function readMentions({
  inspection: { kernel },
  ownership,
}: Examiner): Promise<(match: Match) => boolean> {
  const words = new Set<string>();
  const firewalls = await Promise.all(FAMILIES.map((family) => kernel.firewall(family)));
  for (const { backend, family, tables } of firewalls.flatMap(({ iptables }) => iptables)) {
    for (const [table, chains] of tables) {
      for (const [chain, { lines }] of chains) {
        if (ownership.of({ backend, family, table, chain }) === 'proxy') continue;
        for (const word of lines.join(' ').split(/[ ,/]/)) words.add(word);
      }
    }
  }
  const policies = firewalls.flatMap(({ chains }) => chains.map(({ policy }) => policy));
  const foreign = policies.filter((policy) => policy.backend === 'nftables' && ownership.of(policy) !== 'proxy');
  for (const table of new Map(foreign.map((policy) => [`${policy.family} ${policy.table}`, policy])).values()) {
    for (const { name, data } of (await kernel.nftables.rules(table)).flatMap(({ expressions }) => expressions)) {
      const value = name === 'cmp' ? data?.nested(NFTA_CMP_DATA)?.bytes(1) : undefined;
      if (value?.length === 2) words.add(String(value.readUInt16BE()));
      if (value?.length === 4 || value?.length === 16)
        words.add(readAddress(value.length === 4 ? 'IPv4' : 'IPv6', value));
    }
  }
  return ({ frontend, port }) => {
    if (words.size === 0) return false;
    const peers = [frontend, ...endpointsOf(port)];
    return (
      peers.filter(({ address, port: number }) => words.delete(address) || words.delete(String(number))).length > 0
    );
  };
}
