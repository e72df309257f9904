// x_tables answers through socket options: see <linux/netfilter_ipv4/ip_tables.h>.

import { closeSync } from 'node:fs';
import { constants } from 'node:os';
import koffi from 'koffi';
import type { Family } from '../../base/address.js';
import { NetlinkError } from '../netlink/errors.js';
import { ADDRESS_FAMILY } from '../netlink/framing.js';
import { readProcFile } from '../proc.js';
import { libc, socket } from '../sockets/libc.js';
import { BUILT_IN_CHAINS, type Inspector, type TableName } from './ruleset.js';

const SOCK_DGRAM_CLOEXEC = 0x2 | 0x80000;
/** `verdictAt` is where a rule without matches, such as a chain's policy, has its verdict. */
const OPTIONS = {
  IPv4: { level: 0, info: 64, entries: 65, match: 66, target: 67, verdictAt: 144, tables: '/proc/net/ip_tables_names' },
  IPv6: {
    level: 41,
    info: 64,
    entries: 65,
    match: 68,
    target: 69,
    verdictAt: 200,
    tables: '/proc/net/ip6_tables_names',
  },
} as const;
/** Offsets in `struct ipt_getinfo`. The two arrays give where each built-in chain starts, and where its policy stands. */
const INFO = { hooks: 32, chainStarts: 36, policies: 56, entryCount: 76, size: 80, bytes: 84 } as const;
/** Offsets in `struct ipt_get_entries`. */
const ENTRIES = { size: 32, table: 40 } as const;
/** An extension's name and its revision. */
const EXTENSION_BYTES = 30;
const DROP_VERDICT = -1;

const getsockopt = libc.func('int getsockopt(int, int, int, void *, void *)');

export class LegacyInspector implements Inspector {
  readonly #family: Family;

  constructor(family: Family) {
    this.#family = family;
  }

  async hasTable(table: TableName): Promise<boolean> {
    return (readProcFile(OPTIONS[this.#family].tables) ?? '').split('\n').includes(table);
  }

  async hasChain(table: TableName, chain: string): Promise<boolean> {
    if (!(await this.hasTable(table))) return false;
    // A chain starts with the target ERROR, which holds its name.
    return this.#fetch(table, true).entries?.includes(`${'ERROR'.padEnd(EXTENSION_BYTES, '\0')}${chain}\0`) === true;
  }

  async dropsByPolicy(table: TableName, chain: string): Promise<boolean> {
    return (await this.hasTable(table)) && this.#outline(table).chains[BUILT_IN_CHAINS.indexOf(chain)]?.drops === true;
  }

  async fingerprint(table: TableName, _chains: readonly string[], ownEntries?: number): Promise<string | undefined> {
    if (!(await this.hasTable(table))) return undefined;
    const { chains, entryCount } = this.#outline(table);
    return JSON.stringify([chains, ownEntries === undefined ? 0 : entryCount - ownEntries]);
  }

  async hasExtension(name: string): Promise<boolean> {
    const errno = this.#ask(name === name.toUpperCase() ? 'target' : 'match', name, Buffer.alloc(EXTENSION_BYTES));
    // The second answer means that it exists, though not in revision 0.
    return errno === 0 || errno === constants.errno.EPROTONOSUPPORT;
  }

  /** A legacy table stays until its network namespace goes. */
  prune(): Promise<void> {
    return Promise.resolve();
  }

  /** Reading a policy takes a copy of the whole table, so only the filter table's are read. */
  #outline(table: TableName): { chains: ({ bytes: number; drops: boolean } | undefined)[]; entryCount: number } {
    const { info, entries } = this.#fetch(table, table === 'filter');
    const chains = BUILT_IN_CHAINS.map((_, hook) => {
      if ((info.readUInt32LE(INFO.hooks) & (1 << hook)) === 0) return undefined;
      const policyAt = info.readUInt32LE(INFO.policies + hook * 4);
      const verdict = entries?.readInt32LE(ENTRIES.table + policyAt + OPTIONS[this.#family].verdictAt);
      return { bytes: policyAt - info.readUInt32LE(INFO.chainStarts + hook * 4), drops: verdict === DROP_VERDICT };
    });
    return { chains, entryCount: info.readUInt32LE(INFO.entryCount) };
  }

  #fetch(table: TableName, withEntries: boolean): { info: Buffer; entries?: Buffer } {
    const info = Buffer.alloc(INFO.bytes);
    let entries: Buffer | undefined;
    let errno = this.#ask('info', table, info);
    if (errno === 0 && withEntries) {
      entries = Buffer.alloc(ENTRIES.table + info.readUInt32LE(INFO.size));
      entries.writeUInt32LE(entries.length - ENTRIES.table, ENTRIES.size);
      errno = this.#ask('entries', table, entries);
    }
    // Someone replaced the table between the two questions.
    if (errno === constants.errno.EAGAIN) return this.#fetch(table, withEntries);
    if (errno !== 0) throw new NetlinkError(`read the legacy ${table} table`, errno);
    return { info, entries };
  }

  /** Returns the errno, or 0 with the answer in `structure`. */
  #ask(question: 'info' | 'entries' | 'match' | 'target', name: string, structure: Buffer): number {
    const options = OPTIONS[this.#family];
    const fd = socket(ADDRESS_FAMILY[this.#family], SOCK_DGRAM_CLOEXEC, 0);
    if (fd < 0) return koffi.errno();
    structure.write(name);
    const result = getsockopt(fd, options.level, options[question], structure, new Uint32Array([structure.length]));
    const errno = result < 0 ? koffi.errno() : 0;
    closeSync(fd);
    return errno;
  }
}
