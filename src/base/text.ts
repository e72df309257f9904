import { FairleadError } from './errors.js';

/** A fault at a line of a text. */
export class TextError extends FairleadError {
  readonly line: number;

  constructor(code: string, line: number, problem: string) {
    super(code, problem);
    this.line = line;
  }
}

/** Text as editors and shells save it: UTF-8 or UTF-16, any line ending, and byte order marks even after `cat`. */
export function decodeText(bytes: Buffer): string {
  const text = decodeUnicode(bytes)
    .replace(/\r\n?/g, '\n')
    .replace(/^\uFEFF+/gm, '');
  const zeroAt = text.indexOf('\0');
  if (zeroAt >= 0) throw new TextError('MALFORMED', 1 + countLines(text, 0, zeroAt), 'a zero byte: this is not text');
  return text;
}

/** The number of line ends between two offsets. */
export function countLines(text: string, start: number, end: number): number {
  let count = 0;
  for (let at = start; at < end; at++) {
    if (text.charCodeAt(at) === 0x0a) count++;
  }
  return count;
}

function decodeUnicode(bytes: Buffer): string {
  const mark = bytes.length >= 2 && bytes.length % 2 === 0 ? bytes.readUInt16LE(0) : 0;
  if (mark === 0xfeff) return bytes.toString('utf16le', 2);
  if (mark === 0xfffe) return Buffer.from(bytes).swap16().toString('utf16le', 2);
  return bytes.toString('utf8');
}
