// Constants of <linux/netfilter/nf_tables.h>, named as there without their prefixes.
import type { Family } from '../../base/address.js';
import { ADDRESS_FAMILY, type Message } from '../netlink/framing.js';
import { Attributes } from '../netlink/reader.js';
import type { MessageWriter } from '../netlink/writer.js';

export const NFNL_SUBSYS_NFTABLES = 10;
export const NFNLGRP_NFTABLES = 7;
export const NFNLGRP_NFTRACE = 9;
const NFGENMSG_BYTES = 4;

export const MSG = {
  NEWTABLE: 0,
  GETTABLE: 1,
  DELTABLE: 2,
  NEWCHAIN: 3,
  GETCHAIN: 4,
  DELCHAIN: 5,
  NEWRULE: 6,
  GETRULE: 7,
  DELRULE: 8,
  NEWSET: 9,
  GETSET: 10,
  DELSET: 11,
  NEWSETELEM: 12,
  GETSETELEM: 13,
  DELSETELEM: 14,
  GETGEN: 16,
  TRACE: 17,
  NEWOBJ: 18,
  GETOBJ: 19,
  DELOBJ: 20,
} as const;

export const TABLE = { NAME: 1, FLAGS: 2, USERDATA: 6 } as const;
export const NFT_CHAIN = { TABLE: 1, HANDLE: 2, NAME: 3, HOOK: 4, POLICY: 5, USE: 6, TYPE: 7, FLAGS: 10 } as const;
export const HOOK = { HOOKNUM: 1, PRIORITY: 2 } as const;
export const RULE = { TABLE: 1, CHAIN: 2, HANDLE: 3, EXPRESSIONS: 4, USERDATA: 7 } as const;
export const EXPR = { NAME: 1, DATA: 2 } as const;
export const SET = {
  TABLE: 1,
  NAME: 2,
  FLAGS: 3,
  KEY_TYPE: 4,
  KEY_LEN: 5,
  DATA_TYPE: 6,
  DATA_LEN: 7,
  DESC: 9,
  ID: 10,
  GC_INTERVAL: 12,
  USERDATA: 13,
  OBJ_TYPE: 15,
} as const;
export const SET_DESC = { SIZE: 1, CONCAT: 2 } as const;
export const SET_FIELD = { LEN: 1 } as const;
export const SET_FLAG = {
  ANONYMOUS: 0x1,
  INTERVAL: 0x4,
  MAP: 0x8,
  TIMEOUT: 0x10,
  EVAL: 0x20,
  OBJECT: 0x40,
  CONCAT: 0x80,
} as const;
export const ELEM_LIST = { TABLE: 1, SET: 2, ELEMENTS: 3 } as const;
export const ELEM = { KEY: 1, DATA: 2, TIMEOUT: 4, EXPIRATION: 5, OBJREF: 9, KEY_END: 10 } as const;
export const NFT_DATA = { VALUE: 1, VERDICT: 2 } as const;
export const VERDICT = { CODE: 1, CHAIN: 2 } as const;
export const OBJ = { TABLE: 1, NAME: 2, TYPE: 3, DATA: 4 } as const;
export const NFT_COUNTER = { BYTES: 1, PACKETS: 2 } as const;
export const GEN = { ID: 1 } as const;

export const LIST_ELEM = 1;
export const ELEM_FLAGS = 3;
export const CATCH_ALL = 0x2;
export const OBJECT_COUNTER = 1;
export const CHAIN_BINDING = 0x4;
export const TABLE_F_DORMANT = 0x1;
export const DATA_TYPE_VERDICT = 0xffffff00;

export const VERDICT_CODES = { drop: 0, accept: 1, continue: -1, jump: -3, goto: -4, return: -5 } as const;

/** In the kernel's order. */
export const HOOKS = ['prerouting', 'input', 'forward', 'output', 'postrouting', 'ingress'] as const;

export type TableFamily = Family | 'inet' | 'arp' | 'netdev' | 'bridge';

const NFPROTO: Readonly<Record<TableFamily, number>> = {
  ...ADDRESS_FAMILY,
  inet: 1,
  arp: 3,
  netdev: 5,
  bridge: 7,
};

const FAMILY_BY_NFPROTO = new Map(Object.entries(NFPROTO).map(([name, number]) => [number, name as TableFamily]));

/** Without a family, a request is for all of them. */
export function startMessage(out: MessageWriter, type: number, flags: number, family?: TableFamily): MessageWriter {
  return out.message((NFNL_SUBSYS_NFTABLES << 8) | type, flags, [family ? NFPROTO[family] : 0, 0, 0, 0]);
}

export function familyOfMessage({ payload }: Message): TableFamily | undefined {
  return FAMILY_BY_NFPROTO.get(payload[0] ?? 0);
}

export function attributesOf({ payload }: Message): Attributes {
  return new Attributes(payload, NFGENMSG_BYTES);
}

/** As the `nft` program writes it, such as `ip6 kube-proxy`. */
export function formatTable(family: TableFamily, name: string): string {
  return `${family === 'IPv4' ? 'ip' : family === 'IPv6' ? 'ip6' : family} ${name}`;
}
