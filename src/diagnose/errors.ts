import { FairleadError } from '../base/errors.js';

/** The user named something that the cluster does not have. */
export class NotFoundError extends FairleadError {
  constructor(message: string) {
    super('NOT_FOUND', message);
  }
}
