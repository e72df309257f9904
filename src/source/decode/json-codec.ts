import { FairleadError } from '../../base/errors.js';
import { LIMITS } from '../limits.js';
import { type Codec, checkListKind, type Status, watchEventOf } from './codec.js';
import { Field } from './field.js';
import { JSON_DECODERS } from './json-objects.js';
import { JsonSplitter } from './json-splitter.js';

export const jsonCodec: Codec = {
  list(kind, onItem) {
    const splitter = new JsonSplitter('items', LIMITS.frameBytes, (text) => onItem(JSON_DECODERS[kind](parse(text))));
    return {
      push: (chunk) => splitter.push(chunk),
      end() {
        const list = parse(splitter.end());
        checkListKind(list.at('kind').string(), kind);
        return { version: versionOf(list), continueToken: list.at('metadata').at('continue').string() };
      },
    };
  },

  watch(kind, onEvent) {
    const splitter = new JsonSplitter('values', LIMITS.frameBytes, (text) => {
      const event = parse(text);
      const object = event.at('object');
      onEvent(
        watchEventOf(event.at('type').string(), {
          version: () => versionOf(object),
          object: () => JSON_DECODERS[kind](object),
          status: () => readStatus(object),
        }),
      );
    });
    return { push: (chunk) => splitter.push(chunk), end: () => void splitter.end() };
  },

  status: (body) => readStatus(parse(body.toString())),
};

export function parse(text: string): Field {
  try {
    return new Field(JSON.parse(text));
  } catch {
    // V8's message quotes the text, which may hold a secret.
    throw new FairleadError('MALFORMED', 'malformed JSON');
  }
}

function versionOf(object: Field): string {
  return object.at('metadata').at('resourceVersion').string();
}

function readStatus(status: Field): Status {
  const causes = status.at('details').at('causes').items();
  return {
    code: status.at('code').integer(),
    reason: status.at('reason').string(),
    message: status.at('message').string(),
    causes: causes.map((cause) => cause.at('reason').string()),
  };
}
