// Cuts a file into pieces that parse on their own: its documents, and the items of a long list. That bounds the
// parser's memory and the time between pauses, and lets a reload parse only the pieces that changed.
import { describeError, errorCode } from '../../base/errors.js';
import { Pacer } from '../../base/task.js';
import { countLines, TextError } from '../../base/text.js';
import { JsonSplitter } from '../decode/json-codec.js';
import { formatSize, LIMITS } from '../limits.js';

export interface Piece {
  readonly text: string;
  readonly line: number;
  /** The kind of the list that it was cut from, such as `ServiceList`. */
  readonly listKind?: string;
}

/** A shorter list stays whole, so that its items can share anchors. */
const LONG_LIST_CHARACTERS = 128 * 1024;

export async function cutIntoPieces(text: string): Promise<Piece[]> {
  // Only YAML has a line that begins so. Without one, JSON is spared the YAML library.
  const isJson = looksLikeJson(text) && !text.includes('\n---') && !text.includes('\n...');
  const documents = isJson ? [{ text, line: 1 }] : await cutYaml(text);
  const pieces = documents.flatMap((piece) => (looksLikeJson(piece.text) ? cutJson(piece) : piece));
  checkCount(pieces.length, pieces.at(-1)?.line ?? 1);
  const tooLong = pieces.find((piece) => piece.text.length > LIMITS.documentBytes);
  if (!tooLong) return pieces;
  throw new TextError(
    'LIMIT_EXCEEDED',
    tooLong.line,
    `the document is larger than the limit of ${formatSize(LIMITS.documentBytes)}`,
  );
}

const looksLikeJson = (text: string): boolean => /^\s*[{[]/.test(text);

function checkCount(count: number, line: number): void {
  if (count <= LIMITS.documentsPerFile) return;
  throw new TextError('LIMIT_EXCEEDED', line, `the file exceeds the limit of ${LIMITS.documentsPerFile} documents`);
}

/** The library's lexer finds the documents. Their markers and directives are dropped. */
async function cutYaml(text: string): Promise<Piece[]> {
  const { CST, Lexer } = (await import('yaml')).default;
  const documents: Piece[] = [];
  const pacer = new Pacer();
  let [start, line, at, count, previous] = [0, 1, 0, 0, ''];
  for (const token of new Lexer().lex(text)) {
    // The lexer announces a scalar, and two changes of its state, with characters that are not in the text.
    const type = previous === CST.SCALAR ? 'text' : CST.tokenType(token);
    previous = type === 'text' ? '' : token;
    if (type === 'scalar' || type === 'doc-mode' || type === 'flow-error-end') continue;
    at += token.length;
    if (type === 'doc-start' || type === 'doc-end' || type === 'directive-line') {
      checkCount(documents.push({ text: text.slice(start, at - token.length), line }), line);
      line += countLines(text, start, at);
      start = at;
    }
    if (++count % 4096 === 0 && pacer.due()) await pacer.pause();
  }
  return [...documents, { text: text.slice(start), line }].flatMap(cutYamlList);
}

/** Each item keeps its dash, and so parses as a list of one. */
function cutYamlList(document: Piece): Piece[] {
  const { text } = document;
  const listKind = text.length > LONG_LIST_CHARACTERS ? /^kind: *["']?(\w*List)\b/m.exec(text)?.[1] : undefined;
  const head = listKind && /^items: *(?:#.*)?\n(?= *- )/m.exec(text);
  if (!head) return [document];
  const pieces: Piece[] = [];
  let start = head.index + head[0].length;
  let line = document.line + countLines(text, 0, start);
  const boundary = new RegExp(`\\n(?:( {${text.indexOf('-', start) - start}}-[ \\n])|[^\\s#])`, 'g');
  for (let isItem = true; isItem; ) {
    boundary.lastIndex = start;
    const next = boundary.exec(text);
    const end = next ? next.index + 1 : text.length;
    checkCount(pieces.push({ text: text.slice(start, end), line, listKind }), line);
    line += countLines(text, start, end);
    start = end;
    isItem = next?.[1] !== undefined;
  }
  // What surrounds the items must parse too. Its lines are numbered for the part after them.
  const before = text.slice(0, head.index);
  return [
    ...pieces,
    { text: `${before}items: []\n${text.slice(start)}`, line: line - countLines(before, 0, before.length) - 1 },
  ];
}

function cutJson(document: Piece): Piece[] {
  const isLong = document.text.length > LONG_LIST_CHARACTERS;
  try {
    if (!isLong || !document.text.trimStart().startsWith('['))
      return splitJson(document, 'values').pieces.flatMap(cutJsonList);
    return cutJsonList({ ...document, text: `{"kind":"List","items":${document.text}}` });
  } catch (error) {
    // It may be YAML in flow style, or JSON with comments. If it is neither, the YAML parser says more about it.
    if (!isLong && errorCode(error) !== 'LIMIT_EXCEEDED') return [document];
    throw error;
  }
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
  splitter.maxDepth = LIMITS.nesting;
  try {
    splitter.push(Buffer.from(whole.text));
    return { pieces, outline: splitter.end() };
  } catch (error) {
    throw new TextError(errorCode(error) ?? 'MALFORMED', whole.line + splitter.line - 1, describeError(error));
  }
}
