// Reads only the chains and set elements that a walk reaches, so its cost does not grow with the number of Services.
import { cached } from '../../base/maps.js';
import { aligned } from '../../kernel/netlink/framing.js';
import { type Attributes, required } from '../../kernel/netlink/reader.js';
import { noneWithoutNftables } from '../../kernel/nftables/batch.js';
import { Nftables } from '../../kernel/nftables/client.js';
import type { Listed, ListedRule } from '../../kernel/nftables/listing.js';
import {
  CATCH_ALL,
  ELEM,
  ELEM_FLAGS,
  HOOKS,
  NFT_DATA,
  SET,
  SET_DESC,
  SET_FLAG,
} from '../../kernel/nftables/protocol.js';

const NFT_SET_ELEM_INTERVAL_END = 0x1;

export type NetfilterHook = (typeof HOOKS)[number];

export interface NftBaseChain extends Listed {
  readonly name: string;
  readonly hook: NetfilterHook;
  readonly priority: number;
  readonly isNat: boolean;
  readonly dropsByDefault: boolean;
  readonly links: readonly string[];
}

export interface NftSet {
  readonly keyBytes: number;
  /** Undefined when the key is not a member. */
  find(key: Buffer): Promise<NftElement | undefined>;
}

interface NftElement {
  readonly key: Buffer;
  readonly keyEnd?: Buffer;
  readonly flags: number;
  /** A value or a verdict, in a map. */
  readonly data?: Attributes;
  /** Equal for equal data. */
  readonly dataText?: string;
}

export class NftablesReader {
  readonly #client = new Nftables();
  readonly #rules = new Map<string, Promise<ListedRule[]>>();
  readonly #sets = new Map<string, Promise<NftSet>>();

  /** Those of dormant tables are left out. A kernel without nf_tables has none. */
  async baseChains(): Promise<NftBaseChain[]> {
    const tables = await this.#client.tables().catch(noneWithoutNftables);
    const awake = new Set(tables.flatMap(({ family, table, isDormant }) => (isDormant ? [] : `${family} ${table}`)));
    const chains = awake.size > 0 ? await this.#client.chains() : [];
    return chains.flatMap(({ family, table, name, hook: listed, policy, links = [] }) => {
      const index = HOOKS.indexOf(listed?.hook as NetfilterHook);
      // The netdev family numbers its hooks afresh.
      const hook = family === 'netdev' ? (['ingress'] as const)[index] : HOOKS[index];
      if (!listed || !hook || !awake.has(`${family} ${table}`)) return [];
      const { priority, type } = listed;
      return { family, table, name, hook, links, priority, isNat: type === 'nat', dropsByDefault: policy === 'drop' };
    });
  }

  /** Of one chain, or of the whole table. */
  rules({ family, table: name }: Listed, chain?: string): Promise<ListedRule[]> {
    return cached(this.#rules, [family, name, chain].join('\0'), () => this.#client.rules({ family, name, chain }));
  }

  set({ family, table }: Listed, name: string): Promise<NftSet> {
    const scope = { family, name: table };
    return cached(this.#sets, [family, table, name].join('\0'), async () => {
      const set = await this.#client.rawSet(scope, name);
      const keyBytes = required(set.be32(SET.KEY_LEN), 'a key length');
      if ((set.be32(SET.FLAGS) ?? 0) & SET_FLAG.INTERVAL) {
        // The kernel's own lookup by key treats the ends of intervals differently from the packet path.
        const members = (await this.#client.rawElements(scope, name)).map(elementOf);
        const fieldBytes = set
          .nested(SET.DESC)
          ?.list(SET_DESC.CONCAT)
          .map((field) => field.be32(1) ?? 0);
        return { keyBytes, find: async (key: Buffer) => findInterval(members, fieldBytes ?? [], key) };
      }
      const found = new Map<string, Promise<NftElement | undefined>>();
      const get = (key?: Buffer): Promise<NftElement | undefined> =>
        cached(found, key?.toString('hex') ?? '*', () =>
          this.#client.rawElement(scope, name, key).then((raw) => raw && elementOf(raw)),
        );
      return { keyBytes, find: async (key: Buffer) => (await get(key)) ?? get() };
    });
  }

  close(): Promise<void> {
    return this.#client.close();
  }
}

function elementOf(element: Attributes): NftElement {
  return {
    key: element.nested(ELEM.KEY)?.bytes(NFT_DATA.VALUE) ?? Buffer.alloc(0),
    keyEnd: element.nested(ELEM.KEY_END)?.bytes(NFT_DATA.VALUE),
    flags: element.be32(ELEM_FLAGS) ?? 0,
    data: element.nested(ELEM.DATA),
    dataText: element.bytes(ELEM.DATA)?.toString('hex'),
  };
}

/** A plain interval is a start element and an end element. A concatenation holds both bounds of each field. */
function findInterval(
  members: readonly NftElement[],
  fieldBytes: readonly number[],
  key: Buffer,
): NftElement | undefined {
  const isEnd = (element: NftElement): boolean => (element.flags & NFT_SET_ELEM_INTERVAL_END) !== 0;
  let best: NftElement | undefined;
  let catchAll: NftElement | undefined;
  for (const element of members) {
    if (element.flags & CATCH_ALL) {
      catchAll = element;
    } else if (fieldBytes.length > 1) {
      if (holdsEveryField(element, fieldBytes, key)) return element;
    } else if (element.key.compare(key) <= 0) {
      const order = best ? element.key.compare(best.key) : 1;
      if (order > 0 || (order === 0 && !isEnd(element))) best = element;
    }
  }
  return best && !isEnd(best) ? best : catchAll;
}

function holdsEveryField(
  { key: low, keyEnd: high = low }: NftElement,
  fieldBytes: readonly number[],
  key: Buffer,
): boolean {
  let start = 0;
  return fieldBytes.every((bytes) => {
    const bounds = [start, start + bytes, start, start + bytes] as const;
    start += aligned(bytes);
    return key.compare(low, ...bounds) >= 0 && key.compare(high, ...bounds) <= 0;
  });
}
