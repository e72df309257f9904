/** Callers branch on `code`, never on the message. */
export class FairleadError extends Error {
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.name;
    this.code = code;
  }
}

/** The message of an error, followed by whatever its causes add. */
export function describeError(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const causes: unknown[] = error instanceof AggregateError ? error.errors : [error.cause];
  const additions = causes
    .filter((cause) => cause !== undefined)
    .map(describeError)
    .filter((text) => !error.message.includes(text));
  return [error.message, additions.join('; ')].filter((text) => text !== '').join(': ');
}

/** The `code` of a Fairlead or system error, such as `ENOENT`. */
export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

export function hasCode(error: unknown, codes: readonly string[]): boolean {
  return codes.includes(errorCode(error) ?? '');
}
