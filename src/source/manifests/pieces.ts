// Cuts a file into pieces that parse on their own: its documents, and the items of a long list. That bounds the
// parser's memory and the time between pauses, and lets a reload parse only the pieces that changed.
import { describeError, errorCode } from '../../base/errors.js';
import { countLines, TextError } from '../../base/text.js';
import { JsonSplitter } from '../decode/json-splitter.js';
import { formatSize, LIMITS } from '../limits.js';

export interface Piece {
  readonly text: string;
  readonly line: number;
  /** The kind of the list that it was cut from, such as `ServiceList`. */
  readonly listKind?: string;
}

/** A shorter list stays whole, so that its items can share anchors. */
const LONG_LIST_CHARACTERS = 128 * 1024;

export function* cutIntoPieces(text: string): Generator<Piece> {
  let count = 0;
  for (const document of cutDocuments(text)) {
    const pieces = /^\s*[{[]/.test(document.text) ? cutJson(document) : cutYamlList(document);
    for (const piece of pieces) {
      if (piece.text.length > LIMITS.documentBytes) {
        const problem = `the document is larger than the limit of ${formatSize(LIMITS.documentBytes)}`;
        throw new TextError('LIMIT_EXCEEDED', piece.line, problem);
      }
      checkCount(++count, piece.line);
      yield piece;
    }
  }
}

function checkCount(count: number, line: number): void {
  if (count <= LIMITS.documentsPerFile) return;
  throw new TextError('LIMIT_EXCEEDED', line, `the file exceeds the limit of ${LIMITS.documentsPerFile} documents`);
}

/** YAML reserves these markers at the start of a line even inside scalars. Directives are dropped with them. */
function* cutDocuments(text: string): Generator<Piece> {
  let start = 0;
  let line = 1;
  for (const marker of text.matchAll(/(?<![^\n])(?:---|\.\.\.|%YAML [\d.]+)(?![^ \t\n])/g)) {
    yield { text: text.slice(start, marker.index), line };
    line += countLines(text, start, marker.index);
    start = marker.index + marker[0].length;
  }
  yield { text: text.slice(start), line };
}

function cutJson(document: Piece): Piece[] {
  const isLong = document.text.length > LONG_LIST_CHARACTERS;
  try {
    if (isLong && document.text.trimStart().startsWith('[')) return splitJsonArray(document);
    return splitJson(document, 'values').pieces.flatMap(cutJsonList);
  } catch (error) {
    // It may be YAML in flow style, or JSON with comments. If it is neither, the YAML parser says more about it.
    if (!isLong && errorCode(error) !== 'LIMIT_EXCEEDED') return [document];
    throw error;
  }
}

function splitJsonArray(document: Piece): Piece[] {
  return cutJsonList({ ...document, text: `{"kind":"List","items":${document.text}}` });
}

function cutJsonList(value: Piece): Piece[] {
  if (value.text.length <= LONG_LIST_CHARACTERS) return [value];
  const { pieces, outline } = splitJson(value, 'items');
  const listKind = /"kind"\s*:\s*"(\w*List)"/.exec(outline)?.[1];
  const holdsOnlyObjects = /"items"\s*:\s*\[[0,\s]*\]/.test(outline);
  return listKind && holdsOnlyObjects ? pieces.map((piece) => ({ ...piece, listKind })) : [value];
}

function splitJson(whole: Piece, unit: 'values' | 'items'): { pieces: Piece[]; outline: string } {
  const pieces: Piece[] = [];
  const splitter = new JsonSplitter(unit, LIMITS.manifestFileBytes, (text, line) => {
    checkCount(pieces.push({ text, line: whole.line + line - 1 }), line);
  });
  try {
    splitter.push(Buffer.from(whole.text));
    return { pieces, outline: splitter.end() };
  } catch (error) {
    throw new TextError(errorCode(error) ?? 'MALFORMED', whole.line + splitter.line - 1, describeError(error));
  }
}

/** Each item keeps its dash, and so parses as a list of one. */
function* cutYamlList(document: Piece): Generator<Piece> {
  const { text } = document;
  const isLong = text.length > LONG_LIST_CHARACTERS;
  const listKind = isLong ? /^kind: *["']?(\w*List)\b/m.exec(text)?.[1] : undefined;
  const head = listKind && /^items: *(?:#.*)?\n(?= *- )/m.exec(text);
  if (!head) {
    yield document;
    return;
  }
  let start = head.index + head[0].length;
  let line = document.line + countLines(text, 0, start);
  const indent = text.indexOf('-', start) - start;
  const boundary = new RegExp(`\\n(?:( {${indent}}-[ \\n])|[^\\s#])`, 'g');
  for (let isItem = true; isItem; ) {
    boundary.lastIndex = start;
    const next = boundary.exec(text);
    const end = next ? next.index + 1 : text.length;
    yield { text: text.slice(start, end), line, listKind };
    line += countLines(text, start, end);
    start = end;
    isItem = next?.[1] !== undefined;
  }
  // What surrounds the items must parse too. Its lines are numbered for the part after them.
  const before = text.slice(0, head.index);
  yield { text: `${before}items: []\n${text.slice(start)}`, line: line - countLines(before, 0, before.length) - 1 };
}
