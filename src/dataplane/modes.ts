import type { ModeName } from '../model/options.js';
import type { DataplaneMode } from './dataplane.js';

/** A mode's code is loaded only when it is needed. */
export async function loadMode(name: ModeName): Promise<DataplaneMode> {
  const loaded: { mode: DataplaneMode } = await import(`./${name}/mode.js`);
  return loaded.mode;
}
