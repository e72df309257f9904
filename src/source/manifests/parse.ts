// From the text of one file to the objects in it.

import type { FieldPath } from '../../base/document.js';
import { Pacer } from '../../base/task.js';
import { TextError } from '../../base/text.js';
import { describeField, Field, FieldError, parseDocument, quoted } from '../decode/field.js';
import { simplify, type Warn } from '../decode/schema.js';
import { invalid } from '../kinds/checks.js';
import { type AnyKind, type ClusterObject, KINDS, labelled, objectKey } from '../kinds/index.js';
import type { SourceOptions } from '../source.js';
import { cutIntoPieces, type Piece } from './pieces.js';

export interface Manifest {
  readonly kind: AnyKind;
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

export type ManifestOptions = Pick<SourceOptions, 'withLabels' | 'more'>;

interface ManifestWarning {
  readonly line: number;
  readonly problem: string;
}

const MAX_WARNINGS = 20;
const KINDS_BY_SIMPLE_NAME = new Map(KINDS.map((kind) => [simplify(kind.name), kind]));
const OTHER_CORE_KINDS = `Binding ComponentStatus ConfigMap Event LimitRange List Namespace PersistentVolume
  PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret ServiceAccount`.split(/\s+/);

/** Throws a `TextError`. Pieces that are as they were in `previous` are neither parsed nor warned of again. */
export async function parseManifests(
  text: string,
  previous: readonly ParsedPiece[] = [],
  wanted: ManifestOptions = {},
): Promise<{ pieces: ParsedPiece[]; warnings: ManifestWarning[] }> {
  const known = new Map(previous.map((piece) => [piece.text, piece]));
  const pieces: ParsedPiece[] = [];
  const warnings: ManifestWarning[] = [];
  const pacer = new Pacer();
  for (const piece of await cutIntoPieces(text)) {
    if (piece.text.trim() === '') continue;
    const same = known.get(piece.text);
    const isKnown = same !== undefined && same.listKind === piece.listKind;
    pieces.push({ ...piece, manifests: isKnown ? same.manifests : await parsePiece(piece, warnings, wanted) });
    if (pacer.due()) await pacer.pause();
  }
  return { pieces, warnings };
}

export async function lineOfManifest(piece: Piece, manifest: Manifest): Promise<number> {
  const document = await parseDocument(piece.text);
  return piece.line - 1 + (await document.lineOf([...manifest.path, 'metadata', 'name']));
}

async function parsePiece(piece: Piece, warnings: ManifestWarning[], wanted: ManifestOptions): Promise<Manifest[]> {
  const reader = new ObjectReader(MAX_WARNINGS - warnings.length, wanted);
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
  readonly #wanted: ManifestOptions;
  #subject = '';
  #depth = 0;

  constructor(maxWarnings: number, wanted: ManifestOptions) {
    this.#wanted = wanted;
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
    const isFurther = ({ name, apiVersions }: AnyKind): boolean =>
      name === kindName && apiVersions[0]?.split('/')[0] === root.at('apiVersion').string().split('/')[0];
    const kind = this.#wanted.more?.kinds.find(isFurther) ?? recognise(root, kindName, this.#warn);
    if (!kind) return;
    const [metadata, apiVersion] = [root.at('metadata'), root.at('apiVersion')];
    const name = metadata.at('name').value;
    this.#subject = typeof name === 'string' ? `${kind.name} ${quoted(name)}: ` : `${kind.name}: `;
    if (apiVersion.isSet ? !kind.apiVersions.includes(apiVersion.string()) : !isVersionImplied) {
      throw invalid(apiVersion, `must be ${kind.apiVersions[0]}`);
    }
    const plain = kind.type.fromJson(root, this.#warn);
    const object = this.#wanted.withLabels ? labelled(kind, plain, (type) => type.fromJson(root)) : plain;
    kind.validate(root, this.#warn);
    const [key, labels] = [objectKey(object), metadata.at('labels').keys()];
    const isFiltered = labels.some((label) => kind.hiddenBy?.includes(label));
    this.manifests.push({ kind, key, id: `${kind.name} ${key}`, object, isFiltered, path: root.path });
  }

  readonly #warn: Warn = ({ path }, problem) => {
    if (this.warnings.length < this.#maxWarnings) this.warnings.push({ path, problem: this.describe(path, problem) });
  };
}

/** Tells our kinds from the others, which are skipped. A slip of the pen must not pass for another kind. */
function recognise(root: Field, kindName: string, warn: Warn): AnyKind | undefined {
  const apiVersion = root.at('apiVersion').string();
  const kind = KINDS_BY_SIMPLE_NAME.get(
    simplify(apiVersion.startsWith('discovery.k8s.io/') ? 'EndpointSlice' : kindName),
  );
  // Knative has a kind named Service too, and Longhorn one named Node.
  if (kind?.apiVersions[0] === 'v1' && /\..*\//.test(apiVersion)) return undefined;
  if (kind && kind.name !== kindName) throw invalid(root.at('kind'), `must be spelled ${kind.name}`);
  if (kindName === 'Endpoints' && !apiVersion.includes('/'))
    warn(root.at('kind'), 'Endpoints is ignored: write an EndpointSlice instead');
  else if (!kind && apiVersion === 'v1' && !OTHER_CORE_KINDS.includes(kindName)) {
    warn(root.at('kind'), `${quoted(kindName)} does not exist in v1 and is ignored`);
  }
  return kind;
}
