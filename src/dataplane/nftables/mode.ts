import type { Mode } from '../dataplane.js';
import { openNftablesDataplane } from './dataplane.js';
import { AHEAD_OF_HOST_PORTS } from './rules/hooks.js';
import { removeTable } from './table/remove.js';

/** Calico picks its own dataplane by this name, and one transaction can replace kube-proxy's rules with ours. */
const TABLE_NAME = 'kube-proxy';

export const mode: Mode = {
  // This mode needs no sysctl.
  prepareHost: () => Promise.resolve(),
  open: (family, options, onDrift) =>
    openNftablesDataplane(family, options, onDrift, { table: TABLE_NAME, chains: AHEAD_OF_HOST_PORTS }),
  cleanUp: (family) => removeTable({ family, name: TABLE_NAME }),
};
