// From the text of one file to the objects in it.

import type { FieldPath } from '../../base/document.js';
import { Pacer } from '../../base/pacer.js';
import { TextError } from '../../base/text.js';
import { HEADLESS_LABEL, PROXY_NAME_LABEL } from '../decode/build.js';
import { parseDocument } from '../decode/document.js';
import { describeField, Field, FieldError, quote } from '../decode/field.js';
import { JSON_DECODERS } from '../decode/json-objects.js';
import { type ClusterObject, type Kind, keyOf } from '../kinds.js';
import { invalid } from './checks.js';
import { cutIntoPieces, type Piece } from './pieces.js';
import { API_VERSIONS, recognise } from './recognise.js';
import { validate } from './validate.js';

export interface Manifest {
  readonly kind: Kind;
  readonly key: string;
  /** The kind and the key, which together are unique. */
  readonly id: string;
  readonly object: ClusterObject;
  /** The proxy's watch of an API server would leave it out, and the object does not show why. */
  readonly isFiltered: boolean;
  /** Where it is in its piece. */
  readonly path: FieldPath;
}

export interface ParsedPiece extends Piece {
  readonly manifests: readonly Manifest[];
}

export interface Warning {
  readonly line: number;
  readonly problem: string;
}

const MAX_WARNINGS = 20;

/** Throws a `TextError`. Pieces that are as they were in `previous` are neither parsed nor warned of again. */
export async function parseManifests(
  text: string,
  previous: readonly ParsedPiece[] = [],
): Promise<{ pieces: ParsedPiece[]; warnings: Warning[] }> {
  const known = new Map(previous.map((piece) => [piece.text, piece]));
  const pieces: ParsedPiece[] = [];
  const warnings: Warning[] = [];
  const pacer = new Pacer();
  for (const piece of cutIntoPieces(text)) {
    if (piece.text.trim() === '') continue;
    const same = known.get(piece.text);
    const isKnown = same !== undefined && same.listKind === piece.listKind;
    pieces.push({ ...piece, manifests: isKnown ? same.manifests : await parsePiece(piece, warnings) });
    if (pacer.due()) await pacer.pause();
  }
  return { pieces, warnings };
}

export async function lineOfManifest(piece: Piece, manifest: Manifest): Promise<number> {
  const document = await parseDocument(piece.text);
  return piece.line - 1 + (await document.lineOf([...manifest.path, 'metadata', 'name']));
}

async function parsePiece(piece: Piece, warnings: Warning[]): Promise<Manifest[]> {
  const reader = new ObjectReader(MAX_WARNINGS - warnings.length);
  const linesBefore = piece.line - 1;
  // V8 would keep the whole file alive for as long as any name that was sliced from it.
  const document = await parseDocument(Buffer.from(piece.text).toString()).catch((error) => {
    throw error instanceof TextError ? new TextError(error.code, linesBefore + error.line, error.message) : error;
  });
  const repeated = document.repeatedKeys.find(({ path }) => path.length === 1);
  if (repeated) {
    const problem = describeField(repeated.path, 'appears twice; is a "---" missing between two objects?');
    throw new TextError('MALFORMED', linesBefore + repeated.line, problem);
  }
  try {
    reader.read(new Field(document.value), piece.listKind);
  } catch (error) {
    if (!(error instanceof FieldError)) throw error;
    const line = linesBefore + (await document.lineOf(error.path));
    throw new TextError(error.code, line, reader.describe(error.path, error.problem));
  }
  for (const { path, problem } of reader.warnings) {
    warnings.push({ line: linesBefore + (await document.lineOf(path)), problem });
  }
  for (const { path, line } of reader.manifests.length > 0 ? document.repeatedKeys : []) {
    const problem = describeField(path, 'appears twice, and the last one counts');
    if (warnings.length < MAX_WARNINGS) warnings.push({ line: linesBefore + line, problem });
  }
  return reader.manifests;
}

class ObjectReader {
  readonly manifests: Manifest[] = [];
  readonly warnings: { path: FieldPath; problem: string }[] = [];
  readonly #maxWarnings: number;
  #subject = '';
  #depth = 0;

  constructor(maxWarnings: number) {
    this.#maxWarnings = maxWarnings;
  }

  read(root: Field, listKind = 'List'): void {
    if (root.value === undefined) return;
    if (Array.isArray(root.value)) {
      for (const item of root.items()) this.read(item, listKind);
      return;
    }
    [this.#subject, this.#depth] = ['', root.path.length];
    // The API server leaves the kind out of the items of a ServiceList.
    const impliedKind = listKind.slice(0, -'List'.length);
    const kindName = root.at('kind').string() || impliedKind;
    if (kindName === '') throw root.at('kind').error('is missing, so this is not a Kubernetes object');
    if (kindName.endsWith('List') && root.keys().includes('items')) {
      for (const item of root.at('items').items()) this.read(item, kindName);
    } else {
      this.#readObject(root, kindName, impliedKind !== '');
    }
  }

  /** Names the object being read, and the field from that object's top. */
  describe(path: FieldPath, problem: string): string {
    return this.#subject + describeField(path.slice(this.#depth), problem);
  }

  #readObject(root: Field, kindName: string, isVersionImplied: boolean): void {
    const kind = recognise(root, kindName, (field, problem) => this.#warn(field, problem));
    if (!kind) return;
    const name = root.at('metadata').at('name').value;
    this.#subject = typeof name === 'string' ? `${kind} ${quote(name)}: ` : `${kind}: `;
    const apiVersion = root.at('apiVersion');
    if (apiVersion.isSet ? !API_VERSIONS[kind].includes(apiVersion.string()) : !isVersionImplied) {
      throw invalid(apiVersion, `must be ${API_VERSIONS[kind][0]}`);
    }
    validate(kind, root, (field, problem) => this.#warn(field, problem));
    const object = JSON_DECODERS[kind](root);
    const key = keyOf(object);
    const labels = root.at('metadata').at('labels').keys();
    const isFiltered =
      ('namespace' in object && labels.includes(HEADLESS_LABEL)) ||
      (kind === 'EndpointSlice' && labels.includes(PROXY_NAME_LABEL));
    this.manifests.push({ kind, key, id: `${kind} ${key}`, object, isFiltered, path: root.path });
  }

  #warn(field: Field, problem: string): void {
    if (this.warnings.length >= this.#maxWarnings) return;
    this.warnings.push({ path: field.path, problem: this.describe(field.path, problem) });
  }
}
