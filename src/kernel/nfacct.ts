// Named packet counters, after <linux/netfilter/nfnetlink_acct.h>.
import { NLM_F_CREATE } from './netlink/framing.js';
import { Attributes } from './netlink/reader.js';
import { netfilterSocket } from './netlink/socket.js';
import { MessageWriter } from './netlink/writer.js';

const SUBSYSTEM = 7 << 8;
const COMMAND = { create: 0, read: 1, delete: 3 } as const;
const NFACCT_NAME = 1;
const NFACCT_PKTS = 2;
const HEADER = [0, 0, 0, 0];
/** The counter is missing, or the whole subsystem. */
const ABSENT = ['ENOENT', 'EINVAL', 'EOPNOTSUPP'];

/** kube-proxy's two, under its names, so that their counts carry over. Both families share them. */
export const COUNTER = {
  invalidDropped: 'ct_state_invalid_dropped_pkts',
  localhostAccepted: 'localhost_nps_accepted_pkts',
} as const;

function attempt(command: keyof typeof COMMAND, name: string, harmless: readonly string[]) {
  const request = new MessageWriter(128)
    .message(SUBSYSTEM | COMMAND[command], command === 'create' ? NLM_F_CREATE : 0, HEADER)
    .string(NFACCT_NAME, name);
  return netfilterSocket().attempt(`${command} the nfacct counter ${name}`, request, harmless);
}

/** One that exists keeps its count. */
export async function createCounter(name: string): Promise<void> {
  await attempt('create', name, ['EBUSY']);
}

/** A counter that does not exist reads as 0. */
export async function readPacketCounters(): Promise<Record<keyof typeof COUNTER, number>> {
  return {
    invalidDropped: (await readCounter(COUNTER.invalidDropped)) ?? 0,
    localhostAccepted: (await readCounter(COUNTER.localhostAccepted)) ?? 0,
  };
}

async function readCounter(name: string): Promise<number | undefined> {
  const { replies } = await attempt('read', name, ABSENT);
  return replies[0] && new Attributes(replies[0].payload, HEADER.length).be64(NFACCT_PKTS);
}

/** It stays while a rule refers to it. */
export async function deleteCounter(name: string): Promise<void> {
  await attempt('delete', name, ['EBUSY', ...ABSENT]);
}
