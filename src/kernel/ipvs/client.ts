import { existsSync } from 'node:fs';
import { errorCode } from '../../base/errors.js';
import { Pacer } from '../../base/task.js';
import { NetlinkError } from '../netlink/errors.js';
import { NETLINK_GENERIC, NLM_F_DUMP } from '../netlink/framing.js';
import { Attributes, required } from '../netlink/reader.js';
import { NetlinkSocket } from '../netlink/socket.js';
import { MessageWriter } from '../netlink/writer.js';
import {
  GENERIC_HEADER_BYTES,
  IPVS_COMMAND,
  readDestination,
  readServer,
  readTimeouts,
  writeBackupDaemon,
  writeOperation,
  writeServer,
  writeTimeouts,
} from './codec.js';
import {
  describeOperation,
  type ListedDestination,
  type ListedServer,
  type Operation,
  type ServerAddress,
  type SyncDaemon,
  serverName,
  type Timeouts,
} from './objects.js';

const GENL_ID_CTRL = 0x10;
const CTRL_CMD_GETFAMILY = 3;
const CTRL_ATTR_FAMILY_ID = 1;
const CTRL_ATTR_FAMILY_NAME = 2;
const VERSION = 1;

/** Few enough for the receive buffer to hold an answer to each. */
const MESSAGES_PER_SEND = 256;
/** Beyond these, or with a scheduler to load or swap, the kernel may take long enough to stall the event loop. */
const QUICK_OPERATIONS = 16;

export interface Failure {
  readonly operation: Operation;
  readonly error: NetlinkError;
}

/** Unlike `IpvsClient.open`, it never makes the kernel load the module. */
export function isIpvsLoaded(): boolean {
  return existsSync('/proc/net/ip_vs');
}

/** The IPVS tables of this network namespace, both families. */
export class IpvsClient {
  readonly #socket: NetlinkSocket;
  readonly #familyId: number;

  private constructor(socket: NetlinkSocket, familyId: number) {
    this.#socket = socket;
    this.#familyId = familyId;
  }

  /** Undefined when the kernel has no IPVS and cannot load it. */
  static async open(): Promise<IpvsClient | undefined> {
    const socket = new NetlinkSocket(NETLINK_GENERIC);
    try {
      const request = new MessageWriter().message(GENL_ID_CTRL, 0, [CTRL_CMD_GETFAMILY, VERSION, 0, 0]);
      const [reply] = await socket.request('look for IPVS', request.string(CTRL_ATTR_FAMILY_NAME, 'IPVS'));
      const attributes = new Attributes(required(reply, 'the reply').payload, GENERIC_HEADER_BYTES);
      return new IpvsClient(socket, required(attributes.u16(CTRL_ATTR_FAMILY_ID), "IPVS's netlink family"));
    } catch (error) {
      await socket.close();
      if (errorCode(error) === 'ENOENT') return undefined;
      throw error;
    }
  }

  /** Servers that are found by firewall mark are left out. A change meanwhile can make the kernel skip one. */
  listServers(): Promise<ListedServer[]> {
    const request = this.#begin(new MessageWriter(), IPVS_COMMAND.getServer, NLM_F_DUMP);
    return this.#socket.dump('list virtual servers', request, readServer);
  }

  /** Those that exist, by `serverName`. */
  async getServers(servers: readonly ServerAddress[]): Promise<Map<string, ListedServer>> {
    const found = new Map<string, ListedServer>();
    for await (const part of inParts(servers)) {
      const writer = new MessageWriter();
      for (const server of part) writeServer(this.#begin(writer, IPVS_COMMAND.getServer), server);
      const { replies } = await this.#socket.attempt('read virtual servers', writer, ['ESRCH']);
      for (const server of replies.map(readServer)) if (server) found.set(serverName(server), server);
    }
    return found;
  }

  /** In the order in which schedulers see them: the last one added comes first. Empty for an unknown server. */
  listDestinations(server: ServerAddress): Promise<ListedDestination[]> {
    const request = this.#begin(new MessageWriter(128), IPVS_COMMAND.getDestination, NLM_F_DUMP);
    writeServer(request, server);
    return this.#socket.dump(`list the destinations of ${serverName(server)}`, request, readDestination);
  }

  /** IPVS has no transactions: operations take effect one by one, in order, and a failure stops none of the rest. */
  async write(operations: readonly Operation[]): Promise<Failure[]> {
    const failed: Failure[] = [];
    for await (const part of inParts(operations)) {
      const writer = new MessageWriter();
      for (const operation of part) writeOperation(this.#begin(writer, IPVS_COMMAND[operation.kind]), operation);
      const inBackground = part.length > QUICK_OPERATIONS || part.some((operation) => 'settings' in operation);
      const { failures } = await this.#socket.exchange('write to IPVS', writer, { inBackground });
      for (const failure of failures) {
        const operation = part[failure.complaint.messageIndex ?? -1];
        if (!operation) throw failure;
        const error = new NetlinkError(describeOperation(operation), failure.errno, failure.complaint);
        failed.push({ operation, error });
      }
    }
    return failed;
  }

  async getTimeouts(): Promise<Timeouts> {
    const request = this.#begin(new MessageWriter(), IPVS_COMMAND.getTimeouts);
    const [reply] = await this.#socket.request("read IPVS's timeouts", request);
    return readTimeouts(required(reply, 'the reply'));
  }

  async setTimeouts(timeouts: Timeouts): Promise<void> {
    const request = this.#begin(new MessageWriter(), IPVS_COMMAND.setTimeouts);
    writeTimeouts(request, timeouts);
    await this.#socket.request("set IPVS's timeouts", request);
  }

  async startBackupDaemon(daemon: SyncDaemon): Promise<void> {
    const request = this.#begin(new MessageWriter(), IPVS_COMMAND.startDaemon);
    writeBackupDaemon(request, daemon);
    await this.#socket.request("start IPVS's backup daemon", request);
  }

  async stopBackupDaemon(): Promise<void> {
    const request = this.#begin(new MessageWriter(), IPVS_COMMAND.stopDaemon);
    writeBackupDaemon(request);
    await this.#socket.request("stop IPVS's backup daemon", request);
  }

  close(): Promise<void> {
    return this.#socket.close();
  }

  #begin(writer: MessageWriter, command: number, flags = 0): MessageWriter {
    return writer.message(this.#familyId, flags, [command, VERSION, 0, 0]);
  }
}

async function* inParts<T>(items: readonly T[]): AsyncGenerator<readonly T[]> {
  const pacer = new Pacer();
  for (let start = 0; start < items.length; start += MESSAGES_PER_SEND) {
    if (pacer.due()) await pacer.pause();
    yield items.slice(start, start + MESSAGES_PER_SEND);
  }
}
