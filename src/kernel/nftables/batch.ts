import { FairleadError, hasCode } from '../../base/errors.js';
import { Pacer } from '../../base/task.js';
import { type NetlinkError, UnencodableError } from '../netlink/errors.js';
import { MessageWriter } from '../netlink/writer.js';
import type { Table } from './objects.js';
import { formatTable, NFNL_SUBSYS_NFTABLES } from './protocol.js';
import type { Step, Subject } from './transaction.js';

const NFNL_MSG_BATCH_BEGIN = 16;
const NFNL_MSG_BATCH_END = 17;
const BATCH_HEADER = [0, 0, 0, NFNL_SUBSYS_NFTABLES];
const USUAL_STEP_BYTES = 256;

export const beginBatch = (out: MessageWriter): MessageWriter => out.message(NFNL_MSG_BATCH_BEGIN, 0, BATCH_HEADER);
export const endBatch = (out: MessageWriter): MessageWriter => out.message(NFNL_MSG_BATCH_END, 0, BATCH_HEADER);

/** The kernel turned a batch down, and applied nothing of it. `code` is the errno's name. */
export class BatchError extends FairleadError {
  declare readonly cause: NetlinkError;
  /** Absent when the batch failed as a whole. */
  readonly subject?: Subject;
  /** False when earlier batches of the same transaction are in force. */
  readonly isUnchanged: boolean;

  constructor(table: Table, failure: NetlinkError, subject: Subject | undefined, isUnchanged: boolean) {
    const where = `table ${formatTable(table.family, table.name)}`;
    super(failure.code, `the kernel refused ${subject ? `"${subject.text}" in` : 'a change to'} ${where}`, {
      cause: failure,
    });
    this.subject = subject;
    this.isUnchanged = isUnchanged;
  }
}

/** Steps that the kernel applies together or not at all. */
export class StepBatch {
  readonly writer: MessageWriter;
  readonly #steps: Step[] = [];
  readonly #starts: number[] = [];

  constructor(expectedBytes: number) {
    this.writer = new MessageWriter(expectedBytes);
  }

  /** Takes steps from `first` on, up to the first place past `bytes` where it may stop. */
  static async encode(
    steps: readonly Step[],
    first: number,
    bytes: number,
    end: 'commit' | 'abort' = 'commit',
  ): Promise<StepBatch> {
    // Growing the buffer would take longer than filling it.
    let expectedBytes = USUAL_STEP_BYTES;
    for (let index = first; index < steps.length && expectedBytes <= bytes; index++)
      expectedBytes += USUAL_STEP_BYTES + (steps[index]?.bytes ?? 0);
    const batch = new StepBatch(expectedBytes);
    const { writer } = batch;
    const pacer = new Pacer();
    beginBatch(writer);
    for (let step = steps[first]; step; step = steps[first + batch.length]) {
      if (writer.length > bytes && !step.continues) break;
      batch.#steps.push(step);
      batch.#starts.push(writer.length);
      step.write(writer);
      if (pacer.due()) await pacer.pause();
    }
    batch.#starts.push(writer.length);
    if (end === 'commit') endBatch(writer);
    return batch;
  }

  get length(): number {
    return this.#steps.length;
  }

  describeFailure({ complaint: { messageIndex = 0, offset } }: NetlinkError): Subject | undefined {
    const [start = 0, end = 0] = this.#starts.slice(messageIndex - 1);
    return this.#steps[messageIndex - 1]?.describe(offset === undefined ? undefined : end - start - offset);
  }
}

/** These say that the table is not as we believed, or that we may not write at all. What was to be written is not to blame. */
const BLAMELESS = new Set(['ENOENT', 'EEXIST', 'EBUSY', 'EPERM', 'ENOBUFS']);

/** Whether something in a transaction was unacceptable: to the kernel or the encoder. Nothing was written. */
export function isRefusal(error: unknown): error is BatchError | UnencodableError {
  return error instanceof BatchError
    ? error.isUnchanged && !BLAMELESS.has(error.code)
    : error instanceof UnencodableError;
}

/** Another program's objects can be tied together in ways that only deleting their table undoes. */
export function isStuckObject(error: unknown): boolean {
  const isRemoval = error instanceof BatchError && error.subject?.isRemoval === true;
  return isRemoval && (error.code === 'EBUSY' || error.code === 'EOPNOTSUPP');
}

/** How the kernel answers when it has no netfilter netlink, or no nf_tables. */
export function isKernelWithoutNftables(error: unknown): boolean {
  return hasCode(error, ['EPROTONOSUPPORT', 'EOPNOTSUPP', 'EINVAL']);
}

/** For `catch` after a listing: such a kernel holds nothing. */
export function noneWithoutNftables(error: unknown): never[] {
  if (isKernelWithoutNftables(error)) return [];
  throw error;
}
