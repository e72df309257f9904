import type { ParsedDocument, ParseOptions } from '../../base/document.js';

/** Parses one JSON or YAML document. The YAML library is loaded only for YAML, or to find a line. */
export async function parseDocument(text: string, options: ParseOptions = {}): Promise<ParsedDocument> {
  const parseAsYaml = async () => (await import('../../base/yaml.js')).parseYaml(text, options);
  const value = /^\s*[{[]/.test(text) ? parseJson(text) : undefined;
  if (value === undefined) return parseAsYaml();
  let located: Promise<ParsedDocument | undefined> | undefined;
  return {
    value,
    repeatedKeys: [],
    async lineOf(path) {
      // JSON may exceed the limits on YAML. Its first line must do then.
      located ??= parseAsYaml().catch(() => undefined);
      return (await located)?.lineOf(path) ?? 1;
    },
  };
}

/** Undefined for anything else: the YAML parser then reads it, or names the line at fault. */
function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
