import type { Cidr } from '../base/cidr.js';
import type { BalancerSetup } from './balancer/setup.js';

export type ModeName = 'nftables' | 'ipvs' | 'iptables';

export const MODE_NAMES: readonly ModeName[] = ['nftables', 'ipvs', 'iptables'];

export type DetectLocal =
  | { readonly mode: 'ClusterCIDR'; readonly cidrs: readonly Cidr[] }
  | { readonly mode: 'NodeCIDR' }
  | { readonly mode: 'BridgeInterface'; readonly name: string }
  | { readonly mode: 'InterfaceNamePrefix'; readonly prefix: string };

/** The settings that decide where packets go, with each mode's defaults already filled in. */
export interface PlanOptions {
  /** Decides only which schedulers can be honoured, and the default one. */
  readonly mode: ModeName;
  readonly nodeName: string;
  /** A specific `bindAddress`, which replaces the Node's primary address. */
  readonly nodeAddressOverride?: string;
  readonly masqueradeAll: boolean;
  readonly detectLocal: DetectLocal;
  /** `primary` stands for the Node's own addresses. A family that the list leaves out is unrestricted. */
  readonly nodePortAddresses: readonly (Cidr | 'primary')[];
  /** The feature gate AllowServiceExternalIPs is off. */
  readonly ignoresExternalIPs?: boolean;
  /** True only in iptables mode. */
  readonly localhostNodePorts: boolean;
  /** The kernel's name of the default scheduler in IPVS mode. */
  readonly ipvsScheduler: string;
  /** Absent while the load balancer is off. */
  readonly balancer?: {
    /** At the start it has only what the flag gives. */
    readonly setup: BalancerSetup;
    /** Where MetalLB's resources are followed. */
    readonly namespace?: string;
    readonly ignoresExcludeLabel: boolean;
    readonly className?: string;
    readonly hasNoAllocator: boolean;
  };
  /** For every Service. Those of the load balancer avoid them in any case. */
  readonly avoidsDeadNodes?: boolean;
}

/** One next hop of a route, in any table. */
export interface HostRoute {
  readonly destination: Cidr;
  readonly link: string;
  /** `direct` leads onto the link, and `local` to the node itself. */
  readonly kind: 'gateway' | 'direct' | 'local';
  readonly source?: string;
  readonly gateway?: string;
}

/** What the model needs to know of the machine's own network. */
export interface HostNetwork {
  readonly addresses: readonly { readonly address: string; readonly link: string }[];
  /** Links that carry encapsulated traffic from other machines. */
  readonly tunnels: readonly string[];
  /** Links of the kinds that lead to containers, such as a veth or a bridge of those. */
  readonly containerLinks?: readonly { readonly name: string; readonly isBridge: boolean }[];
  readonly routes: readonly HostRoute[];
}

export const EMPTY_HOST: HostNetwork = { addresses: [], tunnels: [], routes: [] };
