import type { ModeName } from '../model/options.js';
import type { Mode } from './dataplane.js';

/** A mode's code is loaded only when it is needed. */
export async function loadMode(name: ModeName): Promise<Mode> {
  const loaded: { mode: Mode } = await import(`./${name}/mode.js`);
  return loaded.mode;
}
