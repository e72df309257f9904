// A body is the bytes `k8s\0` and an envelope: field 1 names the type, and field 2 holds the object.
import { FairleadError } from '../../base/errors.js';
import type { Kind, ObjectOf } from '../kinds.js';
import { LIMITS, tooLarge } from '../limits.js';
import { ByteQueue } from './byte-queue.js';
import {
  type BodyReader,
  type Codec,
  checkListKind,
  type ListEnd,
  type Status,
  type WatchEvent,
  watchEventOf,
} from './codec.js';
import { PROTOBUF_DECODERS, readRepeated, readTwoStrings } from './protobuf-objects.js';
import { isDelimited, malformed, varintEnd, varintValue, Wire } from './wire.js';

const MAGIC = 0x6b387300;
const MAGIC_BYTES = 4;
const FRAME_HEADER_BYTES = 4;

const string = (wire: Wire) => wire.string();

export const protobufCodec: Codec = {
  list: (kind, onItem) => new ListReader(kind, onItem),

  watch(kind, onEvent) {
    const queue = new ByteQueue();
    return {
      push(chunk) {
        queue.append(chunk);
        while (queue.length >= FRAME_HEADER_BYTES) {
          const length = queue.bytes.readUInt32BE(queue.start);
          if (length > LIMITS.frameBytes) throw tooLarge('a watch frame', LIMITS.frameBytes);
          const start = queue.start + FRAME_HEADER_BYTES;
          if (start + length > queue.end) return;
          queue.start = start + length;
          onEvent(readWatchEvent(kind, new Wire(queue.bytes, start, start + length)));
        }
      },
      end() {
        if (queue.length > 0) throw new FairleadError('TRUNCATED', 'the watch ends in the middle of a frame');
      },
    };
  },

  status: (body) => readStatus(new Wire(unwrap(body))),
};

/** Walks the envelope and the list inside it field by field, and holds no more than one item. */
class ListReader<K extends Kind> implements BodyReader<ListEnd> {
  readonly #kind: K;
  readonly #onItem: (object: ObjectOf[K]) => void;
  readonly #queue = new ByteQueue();
  #hasMagic = false;
  #listKind = '';
  /** Above 0 while inside the list. */
  #listBytesLeft = 0;
  #result: ListEnd | undefined;

  constructor(kind: K, onItem: (object: ObjectOf[K]) => void) {
    this.#kind = kind;
    this.#onItem = onItem;
  }

  push(chunk: Buffer): void {
    const queue = this.#queue;
    queue.append(chunk);
    if (!this.#hasMagic) {
      if (queue.length < MAGIC_BYTES) return;
      checkMagic(queue.bytes.subarray(queue.start, queue.end));
      queue.start += MAGIC_BYTES;
      this.#hasMagic = true;
    }
    while (this.#readField());
  }

  end(): ListEnd {
    if (this.#result && this.#listBytesLeft === 0 && this.#queue.length === 0) return this.#result;
    throw new FairleadError('TRUNCATED', 'the list ends before it is complete');
  }

  /** False when more bytes are needed. */
  #readField(): boolean {
    const { bytes, start, end } = this.#queue;
    const tagEnd = varintEnd(bytes, start, end);
    const valueStart = tagEnd < 0 ? -1 : varintEnd(bytes, tagEnd, end);
    if (valueStart < 0) return false;
    const tag = varintValue(bytes, start, tagEnd);
    if (!isDelimited(tag)) throw malformed('a list holds something other than messages');
    const field = tag >>> 3;
    const length = varintValue(bytes, tagEnd, valueStart);
    const isInList = this.#listBytesLeft > 0;
    if (!isInList && field === 2) {
      checkListKind(this.#listKind, this.#kind);
      this.#listBytesLeft = length;
      this.#queue.start = valueStart;
      return true;
    }
    if (length > LIMITS.frameBytes) throw tooLarge('a list item', LIMITS.frameBytes);
    const valueEnd = valueStart + length;
    if (valueEnd > end) return false;
    this.#queue.start = valueEnd;
    const wire = new Wire(bytes, valueStart, valueEnd);
    if (isInList) this.#readListField(field, wire, valueEnd - start);
    else if (field === 1) this.#listKind = wire.pick(2, string, '');
    return true;
  }

  #readListField(field: number, wire: Wire, size: number): void {
    this.#listBytesLeft -= size;
    if (this.#listBytesLeft < 0) throw malformed('an item runs past the end of its list');
    if (field === 2) this.#onItem(PROTOBUF_DECODERS[this.#kind](wire));
    else if (field === 1) {
      const [version, continueToken] = readTwoStrings(wire, 2, 3);
      this.#result = { version, continueToken };
    }
  }
}

function readWatchEvent<K extends Kind>(kind: K, wire: Wire): WatchEvent<ObjectOf[K]> {
  let type = '';
  let body: Buffer | undefined;
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) type = wire.sharedString();
    else if (wire.field === 2) body = wire.pick(1, () => wire.view(), body);
  }
  if (!body) throw malformed('a watch event holds no object');
  const object = unwrap(body);
  return watchEventOf(type, {
    version: () => new Wire(object).pick(1, (metadata) => metadata.pick(6, string, ''), ''),
    object: () => PROTOBUF_DECODERS[kind](new Wire(object)),
    status: () => readStatus(new Wire(object)),
  });
}

function checkMagic(body: Buffer): void {
  if (body.length < MAGIC_BYTES || body.readUInt32BE(0) !== MAGIC) throw malformed('it does not begin with "k8s"');
}

function unwrap(body: Buffer): Buffer {
  checkMagic(body);
  const object = new Wire(body, MAGIC_BYTES).pick<Buffer | undefined>(2, (wire) => wire.view(), undefined);
  if (!object) throw malformed('an envelope holds no object');
  return object;
}

function readStatus(wire: Wire): Status {
  const status = { code: 0, reason: '', message: '', causes: [] as string[] };
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 3) status.message = wire.string();
    else if (wire.field === 4) status.reason = wire.string();
    else if (wire.field === 5) status.causes = readRepeated(wire, 4, (cause) => cause.pick(1, string, ''));
    else if (wire.field === 6) status.code = wire.integer();
  }
  return status;
}
