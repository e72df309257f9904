const RESTING_BYTES = 128 * 1024;
const EMPTY = Buffer.alloc(0);

/** Holds the unread end of a stream in one buffer that is used again and again. */
export class ByteQueue {
  bytes: Buffer = EMPTY;
  start = 0;
  end = 0;

  get length(): number {
    return this.end - this.start;
  }

  /** May move the unread bytes, so offsets into them are kept relative to `start`. */
  append(chunk: Buffer): void {
    const unread = this.length;
    const needed = unread + chunk.length;
    const isOversized = unread === 0 && this.bytes.length > Math.max(2 * needed, RESTING_BYTES);
    if (isOversized || this.end + chunk.length > this.bytes.length) {
      const target = isOversized || needed > this.bytes.length ? Buffer.allocUnsafeSlow(2 * needed) : this.bytes;
      this.bytes.copy(target, 0, this.start, this.end);
      [this.bytes, this.start, this.end] = [target, 0, unread];
    }
    this.end += chunk.copy(this.bytes, this.end);
  }
}
