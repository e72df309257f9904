// The contract between the loop and a mode. The loop makes one call at a time to each dataplane, `readTraffic` aside.
import type { Family } from '../base/address.js';
import type { Cidr } from '../base/cidr.js';
import { FairleadError } from '../base/errors.js';
import type { Logger } from '../base/log.js';
import type { Capabilities } from '../model/capabilities.js';
import type { ModeName } from '../model/options.js';
import type { FamilyPlan, KnownClient, ServiceChange, ServicePlan } from '../model/plan.js';

export interface WriteReport {
  /** Kernel objects (elements, rules, chains, servers) added, changed or removed. */
  readonly written: number;
  /** iptables mode only: the rules that it owns, and those that this call wrote, by table. */
  readonly iptablesRules?: Readonly<Record<'nat' | 'filter', { readonly owned: number; readonly written: number }>>;
}

/** Counts since the Service port first appeared in this family. */
export interface PortTraffic {
  /** `namespace/name`. */
  readonly service: string;
  readonly portName: string;
  /** New connections that were sent to an endpoint. */
  readonly connections: number;
  readonly refused: number;
  readonly dropped: number;
  readonly ipvs?: {
    readonly packetsIn: number;
    readonly packetsOut: number;
    readonly bytesIn: number;
    readonly bytesOut: number;
    readonly activeConnections: number;
  };
}

/** One mode's rules for one family. */
export interface Dataplane {
  /**
   * Makes the kernel match the plan, whatever it holds now, without a gap in traffic and keeping what is right.
   * Comes first, and again after a change of `NodeRules`, after drift, and after any error but `RefusedError`.
   * `keep` has, by key, wanted plans that are not in `plan`: whatever the kernel holds for those Services stays as it
   * is, except at a frontend that `plan` claims. Only a later `sync` writes or removes such a Service.
   */
  sync(plan: FamilyPlan, keep?: ReadonlyMap<string, ServicePlan>): Promise<WriteReport>;
  /** Called at most once, before the first sync, which writes these with the rules. It skips unknown endpoints. */
  adoptClients?(clients: readonly KnownClient[]): void;
  /** Costs what the changes cost. A frontend may move between two Services within one call. */
  apply(changes: readonly ServiceChange[]): Promise<WriteReport>;
  /** Writes what the dataplane has asked to with `requestTidy`, such as the removal of a drained endpoint. */
  tidy?(): Promise<WriteReport>;
  /** Only reads. Says what differs from what was applied. `quick` runs every second or two, `full` each sync period. */
  findDrift(depth: 'quick' | 'full'): Promise<string | undefined>;
  /** Empty unless `serviceMetrics` is on. */
  readTraffic(): Promise<readonly PortTraffic[]>;
  /** Releases sockets and timers. The rules stay. */
  close(): Promise<void>;
}

/** Bit numbers, 0 to 31. They are only ever set and cleared under a mask. */
export interface Marks {
  /** Packet mark: masquerade this. */
  readonly masqueradeBit: number;
}

export interface IpvsOptions {
  readonly scheduler: string;
  readonly strictARP: boolean;
  readonly excludeCIDRs: readonly Cidr[];
  /** 0 when not given. */
  readonly tcpTimeoutSeconds: number;
  readonly tcpFinTimeoutSeconds: number;
  readonly udpTimeoutSeconds: number;
}

export interface DataplaneOptions {
  readonly log: Logger;
  readonly marks: Marks;
  readonly serviceMetrics: boolean;
  readonly localhostNodePorts: boolean;
  readonly ipvs: IpvsOptions;
}

/** What `<mode>/mode.ts` exports as `mode`. */
export interface DataplaneMode {
  /** Sets the mode's sysctls: all that needs more than NET_ADMIN. A read-only sysctl is a warning. */
  prepareHost(options: DataplaneOptions): Promise<void>;
  /** Probes the kernel, and changes no rule. Throws `UnsupportedError` if it cannot run the mode at all. */
  capabilities(): Promise<Capabilities>;
  /** Writes nothing yet. `onDrift` is for what the kernel announces. Throws `UnsupportedError`. */
  open(
    family: Family,
    options: DataplaneOptions,
    onDrift: (what: string) => void,
    requestTidy: () => void,
  ): Promise<Dataplane>;
  /**
   * Removes what Fairlead or kube-proxy left in this mode, and nothing else. Absent state or kernel support is fine.
   * `active` is the other mode whose rules are now in force, and stay. Resolves to whether anything was removed.
   */
  cleanUp(family: Family, options: DataplaneOptions, active?: ModeName): Promise<boolean>;
  /**
   * The clients of these Services that Fairlead or kube-proxy remembers in this mode. Those that the first sync of the
   * `active` mode keeps anyway may be left out. Absent state or kernel support is fine.
   */
  readClients?(family: Family, plans: readonly ServicePlan[], active: ModeName): Promise<KnownClient[]>;
  /** Removes what `cleanUp` left for open connections, where those have ended. Resolves to whether any is left. */
  drain?(family: Family, active: ModeName): Promise<boolean>;
  /** Like `cleanUp`, once kube-proxy's rules are in force in the place that this mode uses. Those stay. */
  handBack?(family: Family, options: DataplaneOptions): Promise<boolean>;
}

/** The kernel would not take a write, and holds what it held before the call. The loop looks for the Service at fault. */
export class RefusedError extends FairleadError {
  /** Keys of the Services that may be at fault, as few as the mode can tell. It matters most from `sync`. */
  readonly suspects: readonly string[] | undefined;

  constructor(message: string, options?: ErrorOptions & { readonly suspects?: readonly string[] }) {
    super('KERNEL_REFUSED', message, options);
    this.suspects = options?.suspects;
  }
}

/** This host cannot run the mode, or not for this family. The message says what to load or install. */
export class UnsupportedError extends FairleadError {
  constructor(message: string, options?: ErrorOptions) {
    super('UNSUPPORTED', message, options);
  }
}
