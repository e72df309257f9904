import { constants } from 'node:os';
import { errorCode } from '../../base/errors.js';
import { Pacer } from '../../base/task.js';
import { Descriptor } from './descriptor.js';
import { MalformedMessageError, NetlinkError } from './errors.js';
import {
  aligned,
  MESSAGE_HEADER_BYTES,
  type Message,
  NETLINK_NETFILTER,
  NLM_F_DUMP_INTR,
  NLMSG_DONE,
  NLMSG_ERROR,
  splitMessages,
} from './framing.js';
import { Attributes } from './reader.js';
import type { MessageWriter } from './writer.js';

const NLM_F_CAPPED = 0x100;
const NLM_F_ACK_TLVS = 0x200;
const NLMSGERR_ATTR_MSG = 1;
const NLMSGERR_ATTR_OFFS = 2;

/** Smaller writes take the kernel less time than a trip to a worker thread would. */
const BACKGROUND_BYTES = 32 * 1024;
const RECEIVE_BUFFER_BYTES = 8 * 1024 * 1024;
const DUMP_ATTEMPTS = 10;

export interface Replies {
  /** Everything but acknowledgements. */
  readonly replies: Message[];
  /** In the order of the messages that failed. A last ENOBUFS without a `messageIndex` says that some were lost. */
  readonly failures: NetlinkError[];
}

/** Requests to the kernel, one at a time and in order. `operation` says in an error what was being done. */
export class NetlinkSocket {
  readonly #descriptor: Descriptor;
  readonly #isInBackground: boolean;
  #sendBufferBytes = 64 * 1024;
  #queue: Promise<unknown> = Promise.resolve();

  /** With `inBackground`, every system call runs on a worker thread, for requests that may keep the kernel long. */
  constructor(protocol: number, { inBackground = false } = {}) {
    this.#isInBackground = inBackground;
    this.#descriptor = new Descriptor(protocol);
    this.#descriptor.resizeBuffer('receive', RECEIVE_BUFFER_BYTES);
  }

  get portId(): number {
    return this.#descriptor.portId;
  }

  /** Sends all messages in one datagram. The kernel reports failures without NLM_F_ACK, so bulk writes need none. */
  exchange(operation: string, writer: MessageWriter, { inBackground = false } = {}): Promise<Replies> {
    return this.#inTurn(async () => {
      await this.#send(operation, writer.finish(), inBackground);
      const outcome: Replies = { replies: [], failures: [] };
      await this.#drain(operation, outcome.failures, (message) => outcome.replies.push(message));
      return outcome;
    });
  }

  /** Like `exchange`, but throws the first failure that is not `harmless` by its code or its errno. */
  async attempt(
    operation: string,
    writer: MessageWriter,
    harmless: readonly (string | number)[],
    options?: { inBackground: boolean },
  ): Promise<Replies> {
    const outcome = await this.exchange(operation, writer, options);
    const failure = outcome.failures.find(({ code, errno }) => !harmless.includes(code) && !harmless.includes(errno));
    if (failure) throw failure;
    return outcome;
  }

  /** Throws the first failure. */
  async request(operation: string, writer: MessageWriter): Promise<Message[]> {
    return (await this.attempt(operation, writer, [])).replies;
  }

  /** Runs one NLM_F_DUMP request, again if a change interrupts it. What `decode` turns into undefined is left out. */
  dump<T>(operation: string, writer: MessageWriter, decode: (message: Message) => T | undefined): Promise<T[]> {
    return this.#inTurn(async () => {
      for (let attempt = 1; attempt <= DUMP_ATTEMPTS; attempt++) {
        const items: T[] = [];
        const failures: NetlinkError[] = [];
        await this.#send(operation, writer.finish(), false);
        const flags = await this.#drain(operation, failures, (message) => {
          const item = decode(message);
          if (item !== undefined) items.push(item);
        });
        if (failures[0]) throw failures[0];
        if ((flags & NLM_F_DUMP_INTR) === 0) return items;
      }
      throw new NetlinkError(operation, constants.errno.EINTR, { text: 'changes kept interrupting the dump' });
    });
  }

  /** Waits for the requests that were already made. */
  close(): Promise<void> {
    return this.#inTurn(async () => this.#descriptor.close());
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    // The caller gets the failure. The queue only waits, and must not keep the result alive.
    const forget = (): void => undefined;
    this.#queue = result.then(forget, forget);
    return result;
  }

  async #send(operation: string, datagram: Buffer, inBackground: boolean): Promise<void> {
    if (datagram.length > this.#sendBufferBytes) {
      this.#descriptor.resizeBuffer('send', datagram.length);
      this.#sendBufferBytes = datagram.length;
    }
    const mayTakeLong = inBackground || this.#isInBackground || datagram.length > BACKGROUND_BYTES;
    if (mayTakeLong) await this.#descriptor.sendInBackground(datagram, operation);
    else this.#descriptor.send(datagram, operation);
  }

  /**
   * Reads until nothing is queued, also after a failure, so that no reply is left for the next request to find.
   * Each read makes the kernel queue the next part of a dump. Returns the flags of all messages, ORed.
   */
  async #drain(operation: string, failures: NetlinkError[], onReply: (message: Message) => void): Promise<number> {
    const pacer = new Pacer();
    const undecodable: unknown[] = [];
    let wasOverrun = false;
    let flags = 0;
    for (;;) {
      let datagram: Buffer | undefined;
      try {
        datagram = this.#isInBackground
          ? await this.#descriptor.receiveInBackground(operation)
          : this.#descriptor.receive(operation);
      } catch (error) {
        if (errorCode(error) !== 'ENOBUFS') throw error;
        wasOverrun = true;
        continue;
      }
      if (!datagram) break;
      try {
        for (const message of splitMessages(datagram)) {
          flags |= message.flags;
          if (message.type !== NLMSG_ERROR && message.type !== NLMSG_DONE) onReply(message);
          else failures.push(...failureIn(message, operation));
        }
      } catch (error) {
        undecodable.push(error);
      }
      if (pacer.due()) await pacer.pause();
    }
    if (undecodable.length > 0) throw undecodable[0];
    if (wasOverrun) failures.push(new NetlinkError(operation, constants.errno.ENOBUFS, { text: 'replies were lost' }));
    return flags;
  }
}

let sharedSocket: NetlinkSocket | undefined;

/** One for the life of the process: closing a netfilter socket waits for whoever is committing. */
export function netfilterSocket(): NetlinkSocket {
  sharedSocket ??= new NetlinkSocket(NETLINK_NETFILTER);
  return sharedSocket;
}

/** Opens a socket for the length of some work. */
export async function withSocket<T>(protocol: number, work: (socket: NetlinkSocket) => Promise<T>): Promise<T> {
  const socket = new NetlinkSocket(protocol);
  try {
    return await work(socket);
  } finally {
    await socket.close();
  }
}

function failureIn({ type, flags, sequence, payload }: Message, operation: string): NetlinkError[] {
  const errno = payload.length < 4 ? 0 : -payload.readInt32LE(0);
  if (errno <= 0) return [];
  let detailsStart = 4;
  if (type === NLMSG_ERROR) {
    if (payload.length < 4 + MESSAGE_HEADER_BYTES) throw new MalformedMessageError('an error lacks its request');
    detailsStart += flags & NLM_F_CAPPED ? MESSAGE_HEADER_BYTES : aligned(payload.readUInt32LE(4));
  }
  const details = flags & NLM_F_ACK_TLVS ? new Attributes(payload, detailsStart) : undefined;
  const complaint = { text: details?.string(NLMSGERR_ATTR_MSG), offset: details?.u32(NLMSGERR_ATTR_OFFS) };
  return [new NetlinkError(operation, errno, { ...complaint, messageIndex: sequence })];
}
