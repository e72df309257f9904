// Runs the iptables programs of one backend and family. No shell is involved.
import { spawn, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Family } from '../../base/address.js';
import { errorCode, FairleadError, hasCode } from '../../base/errors.js';
import { LegacyInspector } from './legacy-backend.js';
import { NftInspector, readGeneration } from './nft-backend.js';
import {
  BUILT_IN_CHAINS,
  type Chains,
  type Edits,
  handleOf,
  type Inspector,
  parseChains,
  type TableName,
  targetOf,
  UNREAD_CHAINS,
} from './ruleset.js';

export type BackendName = 'nft' | 'legacy';

const BACKENDS: readonly BackendName[] = ['nft', 'legacy'];

const LOCK_WAIT_SECONDS = 5;
const CHUNK_CHARACTERS = 64 * 1024;
/** iptables-nft keeps the chains that a script names in a list, which it searches for every line. */
const MANY_CHAINS = 500;
/** The exit status for a lack of resources, which on legacy is the lock. */
const NO_TURN = 4;
/** Of the other backend's tables, and for each label of a missing file of their names. */
const WARNINGS = /^(?:# )?Warning: .*\n/gm;

/** Ours through iptables-nft, in both families: each raises the nftables generation by one. */
const nftCommits = { done: 0, running: 0 };
const answers = new Map<string, Promise<string | undefined>>();
const backendOfPlainProgram = new Map<string, BackendName>();

function findProgram(name: string): string | undefined {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin'];
  return folders
    .filter((folder) => folder.startsWith('/'))
    .map((folder) => join(folder, name))
    .find((path) => existsSync(path));
}

/** Some distributions ship one backend, under the plain names alone. */
function findBackendProgram(backend: BackendName, family: Family, job: 'save' | 'restore'): string | undefined {
  const stem = family === 'IPv4' ? 'iptables' : 'ip6tables';
  const named = findProgram(`${stem}-${backend}-${job}`);
  const plain = findProgram(`${stem}-${job}`);
  if (named !== undefined || plain === undefined) return named;
  if (!backendOfPlainProgram.has(plain)) {
    const { stdout } = spawnSync(plain, ['--version'], { encoding: 'utf8' });
    backendOfPlainProgram.set(plain, stdout?.includes('nf_tables') ? 'nft' : 'legacy');
  }
  return backendOfPlainProgram.get(plain) === backend ? plain : undefined;
}

/** Those whose programs are installed: nft, then legacy. */
export function installedBackends(family: Family): Iptables[] {
  return BACKENDS.map((backend) => new Iptables(backend, family)).filter(({ isInstalled }) => isInstalled);
}

/** Undefined when the program or the kernel turned the input down. */
async function unlessTurnedDown<T>(run: Promise<T>): Promise<T | undefined> {
  try {
    return await run;
  } catch (error) {
    if (errorCode(error) === 'IPTABLES_FAILED') return undefined;
    throw error;
  }
}

/** Errors have the code `IPTABLES_FAILED` when the input was turned down, `XTABLES_LOCKED` when it never got a turn. */
export class Iptables {
  readonly backend: BackendName;
  readonly family: Family;
  readonly inspector: Inspector;
  readonly #save: string | undefined;
  readonly #restore: string | undefined;

  constructor(backend: BackendName, family: Family) {
    this.backend = backend;
    this.family = family;
    this.inspector = backend === 'nft' ? new NftInspector(family) : new LegacyInspector(family);
    this.#save = findBackendProgram(backend, family, 'save');
    this.#restore = findBackendProgram(backend, family, 'restore');
  }

  /** Such as `ip6tables-legacy`. */
  get name(): string {
    return `${this.family === 'IPv4' ? 'iptables' : 'ip6tables'}-${this.backend}`;
  }

  get isInstalled(): boolean {
    return this.#save !== undefined && this.#restore !== undefined;
  }

  /** Whether the program understands a match, which it may have been built without. */
  async understands(match: string): Promise<boolean> {
    return (await this.#askProgram(`${match} --help`)) !== undefined;
  }

  /** Such as `[1, 8]`. */
  async version(): Promise<number[]> {
    return (/v(\d+)\.(\d+)/.exec((await this.#askProgram('--version')) ?? '') ?? []).slice(1).map(Number);
  }

  /** All of a backend's programs are one file, which goes by the name that it is called by. So it is asked once. */
  #askProgram(question: string): Promise<string | undefined> {
    const key = `${this.backend} ${question}`;
    const ask = () => unlessTurnedDown(this.#run(this.#restore, question.split(' '), [], this.name.replace(/-.*/, '')));
    const answer = answers.get(key) ?? ask();
    answers.set(key, answer);
    return answer.catch((error) => {
      answers.delete(key);
      throw error;
    });
  }

  /** Every table that exists, with counters. One that it cannot read is left out. */
  saveAllText(): Promise<string> {
    return this.#run(this.#save, ['--counters'], []);
  }

  /** At least the built-in chains and those that pass the test, and every jump to those. Creates no table. */
  async read(table: TableName, isWanted: (chain: string) => boolean): Promise<Chains> {
    const { inspector } = this;
    if (inspector instanceof NftInspector) return this.#readNft(inspector, table, isWanted);
    return (await inspector.hasTable(table)) ? parseChains(await this.#run(this.#save, ['-t', table], [])) : new Map();
  }

  /**
   * iptables-nft-save gives up on a table that holds one native nftables rule, and starts again whenever anybody
   * commits, so that it may never end. Listing a few chains at a time does neither.
   */
  async #readNft(inspector: NftInspector, table: TableName, isWanted: (chain: string) => boolean): Promise<Chains> {
    const uses = await inspector.chainUses(table);
    const chains: Chains = new Map();
    const shared = BUILT_IN_CHAINS.filter((name) => uses.has(name));
    // One chain with a native rule fails its whole batch, and a built-in chain may have one.
    const others = [...uses.keys()].filter((name) => isWanted(name) && !shared.includes(name));
    for (const names of [shared, ...inBatches(others)]) {
      const listed = await unlessTurnedDown(this.list(table, names));
      for (const name of names) chains.set(name, listed?.get(name) ?? (await inspector.outline(table, name)));
    }
    const explain = (name: string, count: number): unknown => uses.set(name, (uses.get(name) ?? 0) - count);
    for (const [name, rules] of chains) {
      explain(name, rules.length);
      for (const rule of rules) explain(targetOf(rule) ?? '', 1);
    }
    const usedByOthers = [...chains.keys()].filter((name) => (uses.get(name) ?? 0) > 0);
    return chains.set(
      UNREAD_CHAINS,
      usedByOthers.map((name) => `-j ${name}`),
    );
  }

  /** Fails if one is missing. With `withCounters`, each rule holds `-c PACKETS BYTES`. */
  async list(table: TableName, chains: readonly string[], { withCounters = false } = {}): Promise<Chains> {
    const batches = this.backend === 'nft' || chains.length === 0 ? inBatches(chains) : [chains];
    let text = '';
    for (const names of batches) {
      const commands = names.map((chain) => `-S ${chain}${withCounters ? ' -v' : ''}`);
      text += await this.#runScript(table, commands);
    }
    return parseChains(text);
  }

  /** On legacy this creates the table for good. */
  async commit(table: TableName, edits: Edits): Promise<void> {
    if (edits.isEmpty) return;
    const { inspector } = this;
    if (inspector instanceof NftInspector) await this.#commitToNft(inspector, table, edits);
    else await this.#runScript(table, edits.lines());
  }

  async #commitToNft(inspector: NftInspector, table: TableName, edits: Edits): Promise<void> {
    for (const { chain, rule } of edits.removed) {
      const handle = handleOf(rule);
      if (handle !== undefined) await inspector.deleteRule(table, chain, handle);
    }
    // A command that names no chain makes iptables-nft fetch them all at once and do without its list. It fails on a
    // table with a native rule.
    const isLarge = edits.written.size + edits.deleted.size > MANY_CHAINS;
    const run = (listsTable: boolean): Promise<string> => this.#runScript(table, edits.lines({ listsTable }));
    nftCommits.running++;
    try {
      if (!isLarge || (await unlessTurnedDown(run(true))) === undefined) await run(false);
      nftCommits.done++;
    } finally {
      nftCommits.running--;
    }
  }

  /** While this number stays the same, no other program has written a rule. Undefined when it cannot be told. */
  async countForeignCommits(): Promise<number | undefined> {
    const { done } = nftCommits;
    const generation = this.backend === 'nft' ? await readGeneration() : undefined;
    const isSteady = nftCommits.running === 0 && nftCommits.done === done;
    return generation !== undefined && isSteady ? generation - done : undefined;
  }

  #runScript(table: TableName, script: Iterable<string>): Promise<string> {
    const lines = [[`*${table}`], script, ['COMMIT']];
    return this.#run(this.#restore, ['--noflush', '--wait', String(LOCK_WAIT_SECONDS)], inChunks(lines));
  }

  async #run(program: string | undefined, args: string[], input: Iterable<string>, argv0?: string): Promise<string> {
    if (program === undefined) throw new FairleadError('NO_IPTABLES', `${this.name} is not installed`);
    const child = spawn(program, args, { argv0, env: { ...process.env, LC_ALL: 'C' } });
    const output: Buffer[] = [];
    let complaint = '';
    child.stdout.on('data', (chunk: Buffer) => output.push(chunk));
    child.stderr.on('data', (chunk: Buffer) => {
      complaint = (complaint + chunk.toString()).replace(WARNINGS, '').slice(-1000);
    });
    const ended = new Promise<number | string | null>((resolve, reject) => {
      child.once('error', reject).once('close', (status, signal) => resolve(status ?? signal));
    });
    const [status] = await Promise.all([ended, pipeline(Readable.from(input), child.stdin).catch(unlessEndedEarly)]);
    if (status === 0) return Buffer.concat(output).toString();
    const message = `${program} ended with ${status}: ${complaint.trim().replace(/\s*\n\s*/g, ' ')}`;
    if (typeof status !== 'number') throw new FairleadError('IPTABLES_KILLED', message);
    const isLocked = this.backend === 'legacy' && status === NO_TURN;
    throw new FairleadError(isLocked ? 'XTABLES_LOCKED' : 'IPTABLES_FAILED', message);
  }
}

/** A program that stops reading says why in its exit status. */
function unlessEndedEarly(error: unknown): void {
  const codes = ['EPIPE', 'ECONNRESET', 'ERR_STREAM_PREMATURE_CLOSE', 'ERR_STREAM_DESTROYED'];
  if (!hasCode(error, codes)) throw error;
}

function* inBatches(chains: readonly string[]): Generator<readonly string[]> {
  for (let start = 0; start < chains.length; start += MANY_CHAINS) yield chains.slice(start, start + MANY_CHAINS);
}

function* inChunks(parts: readonly Iterable<string>[]): Generator<string> {
  let chunk = '';
  for (const lines of parts) {
    for (const line of lines) {
      chunk += `${line}\n`;
      if (chunk.length < CHUNK_CHARACTERS) continue;
      yield chunk;
      chunk = '';
    }
  }
  yield chunk;
}
