// Decides, on one network segment, which addresses this node answers for. It needs no API server and no port: the
// question "who has this address?" is asked on the wire, where the holder's kernel answers it.
//
// A node takes an address only after nobody has answered for it, and the further back it stands in the order of
// candidates, the longer it waits. So a holder keeps what it has, whoever restarts or returns. Should two hold one
// address, as after a partition, the later claim stands, since that is the one that the neighbours heard last.
//
// Waits are counted in rounds, not in time, so a pause of ours takes nothing from anybody.
import { type Discovery, EVERYONE } from '../../base/discovery.js';
import { cached } from '../../base/maps.js';

export interface Frame extends Omit<Discovery, 'mac'> {
  readonly to: string;
}

export interface Candidacy {
  /** 0 for the first candidate. Undefined for a node that may keep the address, but not take it. */
  readonly rank?: number;
  /** No other node could take it. */
  readonly isAlone: boolean;
}

export interface Standing {
  readonly isHeld: boolean;
  /** The hardware address of another machine that answers for it. Beside `isHeld`, that is a conflict. */
  readonly answeredBy?: string;
}

interface Entry {
  readonly address: string;
  candidacy: Candidacy;
  /** When this node took it. */
  claim?: { readonly atMs: number };
  /** The round of the last event that neighbours must hear of: a claim, or a contest. */
  newsIn: number;
  holder?: string;
  heardIn: number;
  /** While nobody is known to hold it: for how many rounds, and in how many of them we asked. */
  doubt?: { rounds: number; asks: number };
}

/** The first candidate claims in this round of silence, and each next one so many later. */
const CLAIM_ROUND = 4;
const ROUNDS_A_RANK = 2;
const ASKS_BEFORE_CLAIM = 3;
/** Questions are repeated within a round against packet loss, while few are asked. */
const MOST_COPIES = 4;
const COPY_BUDGET = 64;
/** The rounds after a claim or a release in which it is broadcast. */
const NEWS_ROUNDS = [0, 1, 3, 10, 20, 50];
const ROUNDS_BETWEEN_CHALLENGES = 10;
const MOST_RIVALS = 4;
const ROUNDS_BETWEEN_ROLL_CALLS = 50;
const CONFLICT_REMEMBERED_ROUNDS = 100;
/** Rounds without a frame from anybody, after which a node that is cut off stops claiming, and then lets go. */
const QUIET_ROUNDS = { noClaims: 2, letGo: 8 };
/** Claims closer together than this count as made at once. */
const SAME_TIME_MS = 300;

/** A holder's questions carry a note: this mark, then its claim's age in milliseconds or `RELEASED`. */
const NOTE_MARK = 0xfa17;
const RELEASED = 0xffffffff;

export class Election {
  readonly #own: { readonly mac: string; readonly address: string };
  readonly #entries = new Map<string, Entry>();
  readonly #released = new Map<string, number>();
  /** Other machines on the segment, with the hardware address of those that have answered. */
  #witnesses = new Map<string, string | undefined>();
  /** By holder: the addresses asked of it in the last round, and for how many rounds it has said nothing. */
  readonly #probes = new Map<string, { asked: Entry[]; misses: number }>();
  /** Who else has answered for an address of ours since they were last challenged. */
  readonly #rivals = new Set<string>();
  #challengedIn = Number.NEGATIVE_INFINITY;
  #round = 0;
  #quietRounds = 0;

  constructor(own: { readonly mac: string; readonly address: string }) {
    this.#own = own;
  }

  get held(): string[] {
    return [...this.#entries.values()].flatMap(({ address, claim }) => (claim ? address : []));
  }

  standingOf(address: string): Standing {
    const { claim, holder, heardIn = 0 } = this.#entries.get(address) ?? {};
    const isCurrent = !claim || this.#round - heardIn < CONFLICT_REMEMBERED_ROUNDS;
    return { isHeld: claim !== undefined, answeredBy: isCurrent ? holder : undefined };
  }

  /** `inherited` are those that the kernel answers for since before this process began. */
  setCandidacies(wanted: ReadonlyMap<string, Candidacy>, inherited: ReadonlySet<string>): void {
    for (const entry of this.#entries.values()) {
      if (wanted.has(entry.address)) continue;
      this.#entries.delete(entry.address);
      if (entry.claim) this.#released.set(entry.address, this.#round + 1);
    }
    for (const [address, candidacy] of wanted) {
      const never = Number.NEGATIVE_INFINITY;
      const start = inherited.has(address) ? { claim: { atMs: never } } : { doubt: { rounds: 0, asks: 0 } };
      const entry = this.#entries.get(address) ?? { address, candidacy, newsIn: never, heardIn: never, ...start };
      entry.candidacy = candidacy;
      this.#entries.set(address, entry);
    }
  }

  setWitnesses(addresses: readonly string[]): void {
    this.#witnesses = new Map(addresses.map((address) => [address, this.#witnesses.get(address)]));
  }

  /** For when the kernel has stopped answering, so that others may have taken over. */
  forgetClaims(): void {
    for (const entry of this.#entries.values()) if (entry.claim) this.#doubt(entry, 0);
  }

  hear({ kind, address, mac, asker, note }: Discovery, nowMs: number): void {
    if (mac === this.#own.mac) return;
    // If the witnesses stay silent while others speak, it is they that are gone.
    if (this.#quietRounds >= QUIET_ROUNDS.letGo)
      for (const each of this.#witnesses.keys()) this.#witnesses.set(each, undefined);
    this.#quietRounds = 0;
    const age = note?.readUInt16BE() === NOTE_MARK ? note.readUInt32BE(2) : undefined;
    const isClaim = kind === 'answer' || asker === address || (age !== undefined && age !== RELEASED);
    if (isClaim && this.#witnesses.has(address)) this.#witnesses.set(address, mac);
    const entry = this.#entries.get(address);
    if (!entry) return;
    // Neighbours may have heard the other holder last.
    if (age === RELEASED && entry.claim && entry.holder === mac)
      Object.assign(entry, { holder: undefined, newsIn: this.#round + 1 });
    if (age === RELEASED && entry.holder === mac) this.#doubt(entry, 0);
    if (!isClaim) return;
    Object.assign(entry, { holder: mac, heardIn: this.#round, doubt: undefined });
    if (!entry.claim) return;
    const lead = age === undefined ? undefined : this.#ageOf(entry, nowMs) - age;
    if (lead !== undefined && (Math.abs(lead) < SAME_TIME_MS ? this.#own.mac > mac : lead > 0)) {
      entry.claim = undefined;
      this.#released.set(address, this.#round + 1);
    } else if (this.#round - entry.newsIn > CONFLICT_REMEMBERED_ROUNDS) entry.newsIn = this.#round + 1;
    // Each side decides for itself once it has the other's notes. A machine that is not one of ours never will.
    if (this.#rivals.size < MOST_RIVALS) this.#rivals.add(mac);
  }

  /** Call it once a round, after `hear` for all that has arrived. Returns what to send. */
  nextRound(nowMs: number): Frame[] {
    this.#judgeProbes();
    this.#round++;
    const entries = [...this.#entries.values()];
    const hasWitnesses = [...this.#witnesses.values()].filter((mac) => mac !== undefined).length >= 2;
    const quietRounds = hasWitnesses ? this.#quietRounds : 0;
    for (const entry of entries.filter(({ candidacy }) => !candidacy.isAlone)) {
      if (quietRounds >= (entry.claim ? QUIET_ROUNDS.letGo : QUIET_ROUNDS.noClaims)) this.#doubt(entry, 0);
    }
    const frames = [
      ...this.#challengeRivals(entries, nowMs),
      ...this.#askAndClaim(entries, nowMs),
      ...this.#probeHolders(entries),
      ...this.#spreadNews(entries, nowMs),
      ...(entries.length > 0 ? this.#callWitnesses() : []),
    ];
    this.#quietRounds++;
    return frames;
  }

  /** One silent address is in doubt by itself. A holder that is silent twice puts all of its addresses in doubt. */
  #judgeProbes(): void {
    for (const [mac, probe] of this.#probes) {
      const silent = probe.asked.filter((entry) => entry.holder === mac && entry.heardIn !== this.#round);
      probe.misses = silent.length === probe.asked.length ? probe.misses + 1 : 0;
      const doubted = probe.misses < 2 ? silent : [...this.#entries.values()].filter(({ holder }) => holder === mac);
      for (const entry of doubted) if (!entry.claim) this.#doubt(entry, Math.max(0, probe.misses - 1));
    }
  }

  #askAndClaim(entries: readonly Entry[], nowMs: number): Frame[] {
    const asking: Entry[] = [];
    for (const entry of entries) {
      const { doubt, candidacy } = entry;
      if (!doubt || candidacy.rank === undefined) continue;
      const roundsLeft = CLAIM_ROUND + candidacy.rank * ROUNDS_A_RANK - ++doubt.rounds;
      if (roundsLeft <= 0 && doubt.asks >= ASKS_BEFORE_CLAIM) {
        Object.assign(entry, { claim: { atMs: nowMs }, newsIn: this.#round, doubt: undefined });
      } else if (roundsLeft <= ASKS_BEFORE_CLAIM) {
        doubt.asks++;
        asking.push(entry);
      }
    }
    const copies = Math.max(1, Math.min(MOST_COPIES, Math.floor(COPY_BUDGET / asking.length)));
    return asking.flatMap(({ address, doubt }) =>
      Array(doubt?.asks === 1 ? 1 : copies).fill(this.#question(address, EVERYONE)),
    );
  }

  /** One question a round to each holder, for each of its addresses in turn. */
  #probeHolders(entries: readonly Entry[]): Frame[] {
    const byHolder = new Map<string, Entry[]>();
    for (const entry of entries) {
      if (entry.claim || !entry.holder || entry.candidacy.rank === undefined) continue;
      cached(byHolder, entry.holder, () => []).push(entry);
    }
    for (const mac of this.#probes.keys()) if (!byHolder.has(mac)) this.#probes.delete(mac);
    return [...byHolder].flatMap(([mac, held]) => {
      const misses = this.#probes.get(mac)?.misses ?? 0;
      const count = misses === 0 ? 1 : MOST_COPIES;
      const asked = Array.from({ length: count }, (_, copy) => held[(this.#round + copy) % held.length] ?? []).flat();
      this.#probes.set(mac, { asked, misses });
      return asked.map(({ address }) => this.#question(address, mac));
    });
  }

  /** A rival for one address is likely to be one for all. */
  #challengeRivals(entries: readonly Entry[], nowMs: number): Frame[] {
    if (this.#rivals.size === 0 || this.#round - this.#challengedIn < ROUNDS_BETWEEN_CHALLENGES / 2) return [];
    const rivals = [...this.#rivals];
    this.#rivals.clear();
    this.#challengedIn = this.#round;
    return entries.flatMap((entry) => (entry.claim ? rivals.map((mac) => this.#challenge(entry, mac, nowMs)) : []));
  }

  #spreadNews(entries: readonly Entry[], nowMs: number): Frame[] {
    const held = entries.filter(({ claim }) => claim);
    const frames = held
      .filter(({ newsIn }) => NEWS_ROUNDS.includes(this.#round - newsIn))
      .map(({ address }): Frame => ({ kind: 'answer', address, to: EVERYONE }));
    // Nobody else asks for an address that both sides of a partition hold.
    const sample = held[Math.floor(this.#round / ROUNDS_BETWEEN_CHALLENGES) % held.length];
    if (sample && this.#round % ROUNDS_BETWEEN_CHALLENGES === 0) frames.push(this.#challenge(sample, EVERYONE, nowMs));
    for (const [address, round] of this.#released) {
      const isHeldAgain = this.#entries.get(address)?.claim !== undefined;
      if (isHeldAgain || this.#round - round > ROUNDS_BETWEEN_CHALLENGES) this.#released.delete(address);
      else if (NEWS_ROUNDS.includes(this.#round - round)) frames.push(this.#question(address, EVERYONE, RELEASED));
    }
    return frames;
  }

  #callWitnesses(): Frame[] {
    if (this.#witnesses.size < 2) return [];
    const isRollCall = this.#round % ROUNDS_BETWEEN_ROLL_CALLS === 1;
    return [...this.#witnesses].flatMap(([address, mac]) => {
      if (isRollCall) return this.#question(address, EVERYONE);
      return mac && this.#quietRounds > 0 ? this.#question(address, mac) : [];
    });
  }

  #doubt(entry: Entry, rounds: number): void {
    Object.assign(entry, { claim: undefined, holder: undefined, doubt: { rounds, asks: 0 } });
  }

  #ageOf({ claim }: Entry, nowMs: number): number {
    return Math.min(RELEASED - 1, Math.round(nowMs - (claim?.atMs ?? nowMs)));
  }

  #challenge(entry: Entry, to: string, nowMs: number): Frame {
    return this.#question(entry.address, to, this.#ageOf(entry, nowMs));
  }

  #question(address: string, to: string, age?: number): Frame {
    const question = { kind: 'question', address, asker: this.#own.address, to } as const;
    if (age === undefined) return question;
    const note = Buffer.alloc(6);
    note.writeUInt16BE(NOTE_MARK);
    note.writeUInt32BE(age, 2);
    return { ...question, note };
  }
}
