// Which of iptables' two backends a host uses, and what its rules can be made of.
import { FAMILIES } from '../../base/address.js';
import { FLOW_LABEL } from '../names.js';
import { readGeneration } from './nft-backend.js';
import { type BackendName, Iptables } from './programs.js';

/** The kubelet leaves one of these in the mangle table, through the host's own iptables. */
const HINT_CHAINS = ['KUBE-IPTABLES-HINT', 'KUBE-KUBELET-CANARY'];

export interface DetectedBackend {
  readonly backend: BackendName;
  readonly reason: 'kubelet-hint' | 'default' | 'nft-unavailable';
}

/** As kube-proxy's image chooses: the kubelet's hint in nft, then in legacy, and otherwise nft if it can run. */
export async function detectBackend(): Promise<DetectedBackend> {
  for (const backend of ['nft', 'legacy'] as const) {
    for (const family of FAMILIES) {
      if (await hasHint(new Iptables(backend, family))) return { backend, reason: 'kubelet-hint' };
    }
  }
  const canUseNft = new Iptables('nft', 'IPv4').isInstalled && (await readGeneration()) !== undefined;
  return canUseNft ? { backend: 'nft', reason: 'default' } : { backend: 'legacy', reason: 'nft-unavailable' };
}

async function hasHint(iptables: Iptables): Promise<boolean> {
  for (const name of iptables.isInstalled ? HINT_CHAINS : []) {
    if (await iptables.inspector.hasChain('mangle', name)) return true;
  }
  return false;
}

/** Both the kernel and the program may have been built without them. */
export async function canUseLabels(iptables: Iptables): Promise<boolean> {
  return (
    (await iptables.inspector.hasExtension('connlabel')) && iptables.understands(`-m connlabel --label ${FLOW_LABEL}`)
  );
}

/**
 * kube-router enforces no network policy unless its own iptables can save the filter table, and one that was built without
 * the connlabel extension cannot save a label. It makes its chain before it first tries.
 */
export async function mayFilterByLabels({ inspector }: Iptables): Promise<boolean> {
  return !(await inspector.hasChain('filter', 'KUBE-ROUTER-FORWARD'));
}
