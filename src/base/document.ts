// What the YAML reader gives and takes, apart from yaml.ts so that using these does not load the library.

export type FieldPath = readonly (string | number)[];

export const DOCUMENT_LIMITS = {
  /** The YAML parser spends some 300 bytes on each token of a document. */
  yamlTokens: 250_000,
  yamlAliases: 1000,
  /** The values that a document holds once its aliases are written out. */
  yamlValues: 400_000,
  nesting: 100,
} as const;

export interface ParsedDocument {
  readonly value: unknown;
  /** Keys that a mapping holds twice. The last one counts. */
  readonly repeatedKeys: readonly { readonly path: FieldPath; readonly line: number }[];
  /** With `firstOfMany`, where a second document begins. */
  readonly nextDocumentLine?: number;
  /** The line of a field, or of the nearest thing around it that exists. */
  lineOf(path: FieldPath): Promise<number>;
}

export interface ParseOptions {
  /** Errors then quote nothing from the text. */
  readonly holdsSecrets?: boolean;
  /** Further documents are left unread. Otherwise they are an error. */
  readonly firstOfMany?: boolean;
  /** `yes` is a boolean and `010` is octal, as in Kubernetes' own decoder. */
  readonly kubernetesScalars?: boolean;
}
