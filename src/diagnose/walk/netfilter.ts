// Everything in this network namespace that can act on a packet. It is only ever read.
import { FAMILIES, type Family, familyOf } from '../../base/address.js';
import { errorCode, FairleadError } from '../../base/errors.js';
import { cached } from '../../base/maps.js';
import { IpvsClient, isIpvsLoaded } from '../../kernel/ipvs/client.js';
import { type ListedDestination, type ServerAddress, serverName } from '../../kernel/ipvs/objects.js';
import { listTemplates, type Template } from '../../kernel/ipvs/templates.js';
import { NETLINK_NETFILTER } from '../../kernel/netlink/framing.js';
import { NetlinkSocket } from '../../kernel/netlink/socket.js';
import { readLegacyTables, readTables } from '../read/iptables.js';
import type { Network } from '../read/network.js';
import { NftablesReader, type NftBaseChain } from '../read/nftables.js';
import { Ipsets } from './ipsets.js';
import { hookIptablesChains, IPTABLES_PRIORITIES, type IptablesView } from './iptables-rule.js';
import { hookNftChain } from './nft-rule.js';
import type { HookedChain } from './packet.js';

interface Ruleset {
  /** By priority. */
  readonly chains: readonly HookedChain[];
  readonly iptables: readonly IptablesView[];
}

export class Netfilter {
  readonly network: Network;
  readonly nftables = new NftablesReader();
  readonly socket = new NetlinkSocket(NETLINK_NETFILTER);
  baseChains: readonly NftBaseChain[] = [];
  readonly #firewalls = new Map<Family, Promise<Ruleset>>();
  readonly #servers = new Map<string, Promise<ListedDestination[] | undefined>>();
  readonly #persistent = new Set<string>();
  readonly #templates = new Map<Family, Promise<Template[]>>();
  #ipvs: Promise<IpvsClient | undefined> | undefined;

  private constructor(network: Network) {
    this.network = network;
  }

  /** Throws `NEEDS_ROOT` without NET_ADMIN. */
  static async open(network: Network): Promise<Netfilter> {
    const netfilter = new Netfilter(network);
    try {
      netfilter.baseChains = await netfilter.nftables.baseChains();
      return netfilter;
    } catch (error) {
      await netfilter.close();
      if (errorCode(error) !== 'EPERM') throw error;
      throw new FairleadError('NEEDS_ROOT', "reading the kernel's rules needs root (NET_ADMIN), on the node");
    }
  }

  firewall(family: Family): Promise<Ruleset> {
    return cached(this.#firewalls, family, async () => {
      const own = this.baseChains.filter((chain) => [family, 'inet', 'netdev'].includes(chain.family));
      const mayBeIptables = (chain: NftBaseChain): boolean =>
        chain.family === family &&
        Object.hasOwn(IPTABLES_PRIORITIES, chain.table) &&
        chain.name === chain.hook.toUpperCase();
      const [nftBacked, legacy] = await Promise.all([
        own.some(mayBeIptables) ? readTables('iptables-nft', family) : new Map(),
        readLegacyTables(family),
      ]);
      const ipsets = new Ipsets(this.socket);
      const iptables: IptablesView[] = [
        { backend: 'iptables-nft', family, tables: nftBacked, ipsets },
        { backend: 'iptables-legacy', family, tables: legacy, ipsets },
      ];
      // iptables leaves out a table that holds native rules, which is then read like any other.
      const native = own.filter((chain) => !mayBeIptables(chain) || !nftBacked.has(chain.table));
      // Among equal priorities the newest chain runs first.
      const chains = [
        ...native.reverse().map((chain) => hookNftChain(this.nftables, chain)),
        ...iptables.flatMap(hookIptablesChains),
      ];
      return { chains: chains.sort((one, other) => one.priority - other.priority), iptables };
    });
  }

  /** Starts the listing programs, which then run while the API is read. A failure surfaces when the rules are used. */
  preload(): void {
    void Promise.allSettled(FAMILIES.map((family) => this.firewall(family)));
  }

  /** Undefined when there is no such virtual server. */
  ipvsDestinations(server: ServerAddress): Promise<ListedDestination[] | undefined> {
    this.#ipvs ??= isIpvsLoaded() ? IpvsClient.open() : Promise.resolve(undefined);
    return cached(this.#servers, serverName(server), async () => {
      const ipvs = await this.#ipvs;
      const [listed] = (await ipvs?.getServers([server]))?.values() ?? [];
      if (listed?.persistenceSeconds) this.#persistent.add(serverName(server));
      return listed && ipvs?.listDestinations(server);
    });
  }

  /** Where IPVS's persistence sends a client, if anywhere. */
  async ipvsTemplate(server: ServerAddress, client: string): Promise<Template['destination'] | undefined> {
    if (!this.#persistent.has(serverName(server))) return undefined;
    const templates = await cached(this.#templates, familyOf(client), () => listTemplates(familyOf(client)));
    return templates.find((each) => each.client === client && serverName(each.server) === serverName(server))
      ?.destination;
  }

  async close(): Promise<void> {
    await Promise.all([this.socket.close(), this.nftables.close(), (await this.#ipvs)?.close()]);
  }
}
