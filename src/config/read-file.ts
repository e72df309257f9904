import { createReadStream } from 'node:fs';
import { getSystemErrorMap } from 'node:util';
import { decodeText, TextError } from '../base/text.js';
import { ConfigError } from './errors.js';

/** A ConfigMap holds no more. */
const LARGEST_FILE_BYTES = 1024 * 1024;

export interface ConfigFile {
  readonly path: string;
  readonly text: string;
}

export async function readConfigFile(path: string): Promise<ConfigFile> {
  const bytes = await readPastLimit(path).catch((error: NodeJS.ErrnoException) => {
    const [, reason = error.message] = getSystemErrorMap().get(error.errno ?? 0) ?? [];
    throw new ConfigError(`--config: cannot read ${path}: ${reason}`);
  });
  if (bytes.length > LARGEST_FILE_BYTES) throw new ConfigError(`${path}: the file is larger than the limit of 1 MiB`);
  try {
    return { path, text: decodeText(bytes) };
  } catch (error) {
    throw placedInFile(path, error);
  }
}

/** A fault at a line, as `path:line: cause`. Any other error stays as it is. */
export function placedInFile(path: string, error: unknown): unknown {
  return error instanceof TextError ? new ConfigError(`${path}:${error.line}: ${error.message}`) : error;
}

/** In pieces, since a pipe such as /dev/stdin has no size to check beforehand. */
async function readPastLimit(path: string): Promise<Buffer> {
  return Buffer.concat(await createReadStream(path, { end: LARGEST_FILE_BYTES }).toArray());
}
