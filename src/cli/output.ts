import { stripVTControlCharacters } from 'node:util';
import { errorCode } from '../base/errors.js';

const UNPRINTABLE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** Once the reader of a pipe has gone, output is dropped. The command still ends in order, and cleans up. */
export function ignoreClosedPipes(): void {
  for (const stream of [process.stdout, process.stderr]) {
    stream.on('error', (error) => {
      if (errorCode(error) !== 'EPIPE') throw error;
    });
  }
}

export function print(text = ''): void {
  process.stdout.write(`${text}\n`);
}

export function printError(text: string): void {
  process.stderr.write(`${text}\n`);
}

export function printJson(value: unknown): void {
  print(plainLines(JSON.stringify(value, undefined, 2)));
}

/** Text from users or from the cluster, made unable to move the cursor, change colours or reorder a line. */
export function plain(text: string): string {
  return text.replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** As `plain`, but line breaks stay. */
export function plainLines(text: string): string {
  return text.split('\n').map(plain).join('\n');
}

function painter(start: number, end: number): (text: string) => string {
  return (text) => {
    const wanted = process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== 'dumb';
    return wanted ? `\u001b[${start}m${text}\u001b[${end}m` : text;
  };
}

export const style = {
  bold: painter(1, 22),
  dim: painter(2, 22),
  red: painter(31, 39),
  green: painter(32, 39),
  yellow: painter(33, 39),
  cyan: painter(36, 39),
};

type Row = readonly string[];

/** Columns aligned with spaces. Cells may be styled. */
export function table(rows: readonly Row[], options: { header?: Row; indent?: number } = {}): string {
  const all = options.header ? [options.header.map(style.bold), ...rows] : rows;
  const widths: number[] = [];
  for (const row of all) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, widthOf(cell));
  }
  const pad = (cell: string, column: number) => cell + ' '.repeat((widths[column] ?? 0) - widthOf(cell));
  return all.map((row) => (' '.repeat(options.indent ?? 0) + row.map(pad).join('  ')).trimEnd()).join('\n');
}

/** Breaks each line of the text between words. */
export function wrap(text: string, width: number): string {
  return text
    .split('\n')
    .flatMap((line) => wrapLine(line, width))
    .join('\n');
}

function wrapLine(line: string, width: number): string[] {
  const lines: string[] = [];
  for (const word of line.split(' ')) {
    const last = lines.at(-1);
    if (last === undefined || widthOf(last) + 1 + widthOf(word) > width) lines.push(word);
    else lines[lines.length - 1] = `${last} ${word}`;
  }
  return lines;
}

/** Aborts on the first SIGINT or SIGTERM. A second one ends the process at once. */
export function stopSignal(): AbortSignal {
  const controller = new AbortController();
  const names = ['SIGINT', 'SIGTERM'] as const;
  const stop = (): void => {
    for (const name of names) process.off(name, stop);
    controller.abort();
  };
  for (const name of names) process.on(name, stop);
  return controller.signal;
}

function widthOf(cell: string): number {
  return [...stripVTControlCharacters(cell)].length;
}
