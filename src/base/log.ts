/** Anything that varies, and all text from users, goes into fields: the writer quotes those. */
export type LogFields = Readonly<Record<string, unknown>>;

export interface Logger {
  error(message: string, fields?: LogFields): void;
  warn(message: string, fields?: LogFields): void;
  info(message: string, fields?: LogFields): void;
  /** Written only when `-v` is at least `level`. */
  verbose(level: number, message: string, fields?: LogFields): void;
}

const discard = (): void => undefined;

export const silentLogger: Logger = { error: discard, warn: discard, info: discard, verbose: discard };
