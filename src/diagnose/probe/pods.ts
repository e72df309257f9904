// The network namespaces of this node's pods, as far as this process may see and enter them.
import { readdirSync, statSync } from 'node:fs';
import { type Peer, readAddress } from '../../base/address.js';
import { hasCode } from '../../base/errors.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { NetlinkSocket } from '../../kernel/netlink/socket.js';
import { listProcesses, readProcFile } from '../../kernel/proc.js';
import { listAddresses } from '../../kernel/routes/addresses.js';
import { Namespace } from '../../kernel/sockets/namespace.js';

/** Where runtimes and `ip netns` keep those that have no process. */
const MOUNTS = ['/run/netns', '/run/docker/netns', '/proc/1/root/run/netns'];
/** A process that has gone, a mount that is stale, or a lack of SYS_ADMIN. */
const OUT_OF_REACH = ['ENOENT', 'ESRCH', 'EACCES', 'EPERM', 'EINVAL'];
/** The state of a socket that waits for clients. */
const WAITING = { TCP: '0A', UDP: '07' } as const;

function unlessOutOfReach<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (hasCode(error, OUT_OF_REACH)) return undefined;
    throw error;
  }
}

export class PodNamespaces {
  readonly #opened: Namespace[] = [];
  #byAddress?: Promise<Map<string, Namespace>>;

  async find(address: string): Promise<Namespace | undefined> {
    this.#byAddress ??= this.#search();
    return (await this.#byAddress).get(address);
  }

  close(): void {
    for (const namespace of this.#opened) namespace.close();
  }

  async #search(): Promise<Map<string, Namespace>> {
    const inFolder = (folder: string): string[] =>
      (unlessOutOfReach(() => readdirSync(folder)) ?? []).map((name) => `${folder}/${name}`);
    const paths = [...listProcesses().map((pid) => `/proc/${pid}/ns/net`), ...MOUNTS.flatMap(inFolder)];
    const seen = new Set([undefined, statSync('/proc/self/ns/net').ino]);
    const found = new Map<string, Namespace>();
    for (const path of paths) {
      const identity = unlessOutOfReach(() => statSync(path).ino);
      const namespace = seen.has(identity) ? undefined : unlessOutOfReach(() => new Namespace(path));
      seen.add(identity);
      if (!namespace) continue;
      this.#opened.push(namespace);
      const socket = unlessOutOfReach(() => namespace.enter(() => new NetlinkSocket(NETLINK_ROUTE)));
      for (const { address } of socket ? await listAddresses(socket) : []) found.set(address, namespace);
      await socket?.close();
    }
    return found;
  }
}

/** Without a namespace, the node's own. */
export function listeningSockets(protocol: 'TCP' | 'UDP', namespace?: Namespace): Peer[] {
  const read = (name: string): string => readProcFile(`/proc/thread-self/net/${name}`) ?? '';
  const readBoth = (): string => read(protocol.toLowerCase()) + read(`${protocol.toLowerCase()}6`);
  const lines = (namespace ? namespace.enter(readBoth) : readBoth()).matchAll(/^ *\d+: (\w+):(\w+) \S+ (\w+)/gm);
  return [...lines].flatMap(([, hex = '', port = '', state]) => {
    if (state !== WAITING[protocol]) return [];
    const address = readAddress(hex.length === 8 ? 'IPv4' : 'IPv6', Buffer.from(hex, 'hex').swap32());
    return { address, port: Number.parseInt(port, 16) };
  });
}
