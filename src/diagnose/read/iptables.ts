// The rules of one iptables backend, from its save program. Chains are parsed only when a walk enters them.
import type { Family } from '../../base/address.js';
import { type BackendName, Iptables } from '../../kernel/iptables/programs.js';
import { readProcFile } from '../../kernel/proc.js';

export type IptablesVariant = `iptables-${BackendName}`;

export interface IptablesOption {
  readonly name: string;
  readonly values: string[];
  readonly isNegated: boolean;
}

/** A match module or a target with its options. The basic matches (`-s`, `-p` and so on) form the module `ip`. */
export interface Extension {
  readonly name: string;
  readonly options: IptablesOption[];
}

export interface IptablesRule {
  readonly text: string;
  readonly matches: readonly Extension[];
  readonly target?: Extension & { readonly isGoto: boolean };
}

export interface IptablesChain {
  /** `-` for a chain that is not built in. */
  readonly policy: string;
  readonly lines: string[];
  parsed?: IptablesRule[];
}

export type IptablesTables = Map<string, Map<string, IptablesChain>>;

/** Naming a legacy table would create it, so the program always lists them all. */
export async function readLegacyTables(family: Family): Promise<IptablesTables> {
  const loaded = readProcFile(`/proc/net/${family === 'IPv4' ? 'ip' : 'ip6'}_tables_names`) ?? '';
  return loaded.trim() === '' ? new Map() : readTables('iptables-legacy', family);
}

export async function readTables(backend: IptablesVariant, family: Family): Promise<IptablesTables> {
  const iptables = new Iptables(backend === 'iptables-nft' ? 'nft' : 'legacy', family);
  return parseSave(await iptables.saveAllText());
}

function parseSave(text: string): IptablesTables {
  const tables: IptablesTables = new Map();
  let chains = new Map<string, IptablesChain>();
  for (const line of text.split('\n')) {
    if (line.startsWith('*')) {
      chains = new Map();
      tables.set(line.slice(1), chains);
    } else if (line.startsWith(':')) {
      const [name = '', policy = '-'] = line.slice(1).split(' ');
      chains.set(name, { policy, lines: [] });
    } else if (line.startsWith('[')) {
      const start = line.indexOf(' -A ') + ' -A '.length;
      const end = line.indexOf(' ', start);
      chains.get(line.slice(start, end < 0 ? undefined : end))?.lines.push(line);
    }
  }
  return tables;
}

export function rulesOf(chain: IptablesChain | undefined): readonly IptablesRule[] {
  if (!chain) return [];
  chain.parsed ??= chain.lines.map(parseRule);
  return chain.parsed;
}

const WORD = /"(?:[^"\\]|\\.)*"|\S+/g;
const BASIC_OPTIONS = new Set(['-s', '-d', '-i', '-o', '-p', '-f']);

/** A rule's words, as a shell would pass them to iptables. */
export function wordsOf(text: string): string[] {
  return (text.match(WORD) ?? []).map(unquote);
}

const unquote = (word: string): string => (word.startsWith('"') ? word.slice(1, -1).replace(/\\(.)/g, '$1') : word);

function parseRule(line: string): IptablesRule {
  const text = line.slice(line.indexOf(' ') + 1);
  const words = text.match(WORD) ?? [];
  const basic: Extension = { name: 'ip', options: [] };
  const matches = [basic];
  let target: IptablesRule['target'];
  let current = basic;
  let option: IptablesOption | undefined;
  for (let index = 2; index < words.length; index++) {
    const word = words[index] ?? '';
    // Free text is not always quoted, and may look like an option.
    const isFreeText = option?.values.length === 0 && /^--(comment|.*-prefix|string)$/.test(option.name);
    if (isFreeText || !/^(-[a-z-]|!$)/.test(word)) {
      option?.values.push(unquote(word));
    } else if (word === '-m') {
      current = { name: words[++index] ?? '', options: [] };
      matches.push(current);
    } else if (word === '-j' || word === '-g') {
      target = { name: words[++index] ?? '', options: [], isGoto: word === '-g' };
      current = target;
    } else if (word !== '!') {
      option = { name: word, values: [], isNegated: words[index - 1] === '!' };
      (BASIC_OPTIONS.has(word) ? basic : current).options.push(option);
    }
  }
  return { text, matches, target };
}
