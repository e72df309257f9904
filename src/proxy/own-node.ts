// What the proxy knows of its own Node object, and what start-up needs from it.
import { type Family, familyOf } from '../base/address.js';
import { parseCidrs } from '../base/cidr.js';
import { FairleadError } from '../base/errors.js';
import type { Logger } from '../base/log.js';
import { nodeAddressesOf } from '../model/node-rules.js';
import type { NodeObject } from '../model/objects.js';
import type { PlanOptions } from '../model/options.js';

export interface NodeWaits {
  readonly addressesMs: number;
  readonly podCIDRsMs: number;
}

export const API_WAITS: NodeWaits = { addressesMs: 30_000, podCIDRsMs: 300_000 };
/** No controller is about to fill in a manifest. */
export const NO_WAITS: NodeWaits = { addressesMs: 0, podCIDRsMs: 0 };

export class OwnNode {
  readonly #options: PlanOptions;
  readonly #log: Logger;
  readonly #onFatal: (error: Error) => void;
  #node?: NodeObject;
  #addresses: readonly string[];
  #isStarted = false;
  #onChange?: () => void;

  constructor(options: PlanOptions, log: Logger, onFatal: (error: Error) => void) {
    this.#options = options;
    this.#log = log;
    this.#onFatal = onFatal;
    this.#addresses = nodeAddressesOf(undefined, options.nodeAddressOverride);
  }

  /** As it was last seen. */
  get node(): NodeObject | undefined {
    return this.#node;
  }

  get addresses(): readonly string[] {
    return this.#addresses;
  }

  get primaryFamily(): Family {
    return familyOf(this.addresses[0] ?? '127.0.0.1');
  }

  record(node: NodeObject | undefined): void {
    if (!node) {
      this.#log.warn('This Node was deleted; the rules stay', { node: this.#options.nodeName });
      return;
    }
    const [addresses, podCIDRs] = [this.addresses, this.#node?.podCIDRs ?? []];
    this.#node = node;
    this.#addresses = nodeAddressesOf(node, this.#options.nodeAddressOverride);
    this.#onChange?.();
    if (!this.#isStarted) return;
    if (addresses.join() !== this.addresses.join()) {
      this.#log.info('Node addresses changed', { from: addresses, to: this.addresses });
    }
    if (this.#options.detectLocal.mode === 'NodeCIDR' && podCIDRs.join() !== node.podCIDRs.join()) {
      const change = `from ${JSON.stringify(podCIDRs)} to ${JSON.stringify(node.podCIDRs)}`;
      this.#onFatal(new FairleadError('POD_CIDRS_CHANGED', `The Node's podCIDRs changed ${change}; restart the proxy`));
    }
  }

  /** Carries on without addresses, but not without the pod CIDRs that NodeCIDR detection needs. */
  async waitUntilUsable(waits: NodeWaits, signal: AbortSignal): Promise<void> {
    const { nodeName, detectLocal } = this.#options;
    if (await this.#waitFor('addresses', () => this.addresses.length > 0, waits.addressesMs, signal)) {
      this.#log.info('Found the node addresses', { node: nodeName, addresses: this.addresses });
    } else {
      const cause = this.#node ? 'The Node has no address' : 'No Node has this name (see --hostname-override)';
      const where = this.#node ? "on the default route's link" : 'on every address';
      this.#log.warn(`${cause}; NodePorts meant for its primary address answer ${where}`, { node: nodeName });
    }
    const hasPodCIDRs = (): boolean => detectLocal.mode !== 'NodeCIDR' || Boolean(this.#node?.podCIDRs.length);
    if (!(await this.#waitFor('podCIDRs', hasPodCIDRs, waits.podCIDRsMs, signal))) {
      const message = `detectLocalMode is NodeCIDR, but Node ${JSON.stringify(nodeName)} has no spec.podCIDRs`;
      throw new FairleadError('NO_POD_CIDRS', message);
    }
    this.#isStarted = true;
  }

  /** Pod ranges of the wrong family only are an error where they cannot be what was meant, and else a warning. */
  checkPodFamily(isSingleStackHost: boolean): void {
    const { detectLocal } = this.#options;
    const isNodeCIDR = detectLocal.mode === 'NodeCIDR';
    const fromNode = isNodeCIDR ? parseCidrs(this.#node?.podCIDRs ?? []) : [];
    const cidrs = detectLocal.mode === 'ClusterCIDR' ? detectLocal.cidrs : fromNode;
    if (cidrs.length === 0 || cidrs.some(({ address }) => familyOf(address) === this.primaryFamily)) return;
    const field = isNodeCIDR ? "the Node's spec.podCIDRs" : 'clusterCIDR';
    const message = `The node's primary family is ${this.primaryFamily}, but ${field} has no range of that family`;
    if (isNodeCIDR || isSingleStackHost) throw new FairleadError('FAMILY_MISMATCH', message);
    this.#log.warn(message);
  }

  async #waitFor(field: string, isMet: () => boolean, waitMs: number, signal: AbortSignal): Promise<boolean> {
    if (isMet() || waitMs === 0) return isMet();
    this.#log.info('Waiting for the Node', { node: this.#options.nodeName, field, seconds: waitMs / 1000 });
    await new Promise<void>((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        signal.removeEventListener('abort', finish);
        this.#onChange = undefined;
        resolve();
      };
      const timer = setTimeout(finish, signal.aborted ? 0 : waitMs);
      signal.addEventListener('abort', finish);
      this.#onChange = () => isMet() && finish();
    });
    signal.throwIfAborted();
    return isMet();
  }
}
