// Answers ARP or NDP for the load balancer addresses that this node wins, while its rules for them are in force.
import { hash } from 'node:crypto';
import { formatCidr } from '../../base/cidr.js';
import { decodeDiscovery, encodeDiscovery } from '../../base/discovery.js';
import { Task } from '../../base/task.js';
import { NETLINK_ROUTE } from '../../kernel/netlink/framing.js';
import { withSocket } from '../../kernel/netlink/socket.js';
import { type Placement, ProxyNeighbours } from '../../kernel/proxy-neighbours.js';
import { listLinks } from '../../kernel/routes/links.js';
import { DiscoverySocket } from '../../kernel/sockets/raw.js';
import { type AddressVerdict, Candidates, type Segment } from '../../model/balancer/announcing.js';
import { ROUND_MS } from '../../model/balancer/liveness.js';
import type { AnnouncerStatus } from '../../model/status.js';
import type { AnnouncerSettings, Applied, ClusterView, Follower, FollowerContext } from '../follower.js';
import { Announcements } from './addresses.js';
import { type Candidacy, Election } from './election.js';

/** One subnet on one link. */
interface Wire extends Placement {
  readonly mac: string;
  readonly socket: DiscoverySocket;
  readonly election: Election;
}

const RENEWALS_A_LEASE = 10;

const sha256 = (text: string): string => hash('sha256', text);
const nameOf = ({ link, subnet }: Segment): string => `${link} ${formatCidr(subnet)}`;

export class Announcer implements Follower {
  readonly #context: FollowerContext;
  readonly #cluster: ClusterView;
  readonly #settings: AnnouncerSettings;
  readonly #kernel: ProxyNeighbours;
  readonly #announcements = new Announcements();
  readonly #wires = new Map<string, Wire>();
  readonly #judging: Task;
  readonly #writing: Task;
  readonly #timer: NodeJS.Timeout;
  #verdicts = new Map<string, AddressVerdict>();
  #candidates?: { readonly revision: number; readonly of: Candidates };
  #inherited = new Set<string>();
  #held = new Map<string, Placement>();
  /** Undefined until the plan has been judged once. */
  #isHealthy?: boolean;
  #leaseEndsAt = 0;
  #claims = 0;

  private constructor(context: FollowerContext, cluster: ClusterView, settings: AnnouncerSettings) {
    this.#context = context;
    this.#cluster = cluster;
    this.#settings = settings;
    this.#kernel = new ProxyNeighbours(context.family);
    const [onError, retry] = [context.report.failure('announce addresses'), { firstMs: 50, capMs: 2000 }];
    this.#judging = new Task({ run: () => this.#judge(), onError, retry, rest: (tookMs) => tookMs });
    this.#writing = new Task({ run: () => this.#write(), onError, retry });
    const round = new Task({ run: () => this.#round(), onError, retry });
    this.#timer = setInterval(() => void round.request(), ROUND_MS);
    cluster.announcers.set(context.family, () => this.#status());
  }

  static async open(context: FollowerContext, cluster: ClusterView, settings: AnnouncerSettings): Promise<Announcer> {
    const announcer = new Announcer(context, cluster, settings);
    // Without them it starts afresh, and finds by asking whether another node has taken over.
    const found = await announcer.#kernel
      .read()
      .catch((error) => context.report.failure('announce addresses')(error, { isRepeat: false }));
    if (found && found.leftMs > 0) {
      announcer.#inherited = found.addresses;
      announcer.#leaseEndsAt = performance.now() + found.leftMs;
    }
    return announcer;
  }

  follow({ changes, isFull }: Applied): void {
    const touched = this.#announcements.apply(changes);
    for (const address of touched) this.#verdicts.delete(address);
    if (isFull || touched.size > 0) void this.#judging.request();
  }

  /** The kernel goes on answering until the lease ends, which gives a successor that long. */
  async stop(): Promise<void> {
    clearInterval(this.#timer);
    await this.#judging.stop();
    if (this.#held.size > 0 && performance.now() < this.#leaseEndsAt) await this.#writing.request();
    await this.#writing.stop();
    for (const { socket } of this.#wires.values()) socket.close();
    await this.#kernel.close();
  }

  async #judge(): Promise<void> {
    const links = this.#announcements.size > 0 ? await withSocket(NETLINK_ROUTE, listLinks) : [];
    const { nodeName, family } = this.#context;
    const { revision, nodes, dead, host } = this.#cluster;
    if (this.#candidates?.revision !== revision) {
      const { ignoresExcludeLabel } = this.#settings;
      this.#candidates = { revision, of: new Candidates({ nodeName, nodes, dead, host, ignoresExcludeLabel, sha256 }) };
      this.#verdicts.clear();
    }
    const candidates = this.#candidates.of;
    const isFirst = this.#isHealthy === undefined;
    this.#isHealthy = this.#context.isHealthy();
    const wanted = new Map<string, { segment: Segment; candidacies: Map<string, Candidacy> }>();
    for (const [address, services] of this.#announcements) {
      const verdict = this.#verdicts.get(address) ?? candidates.judge(address, [...services.values()]);
      const { segment, rank, order } = verdict;
      this.#verdicts.set(address, verdict);
      // Rules that cannot be kept up to date are still better than nobody answering.
      if (!segment || (!this.#isHealthy && order.some((name) => name !== nodeName))) continue;
      const group = wanted.get(nameOf(segment)) ?? { segment, candidacies: new Map() };
      wanted.set(nameOf(segment), group);
      group.candidacies.set(address, { rank, isAlone: order.every((name) => name === nodeName) });
    }
    if (performance.now() > this.#leaseEndsAt) this.#inherited.clear();
    for (const [name, { election }] of this.#wires)
      if (!wanted.has(name)) election.setCandidacies(new Map(), this.#inherited);
    for (const [name, { segment, candidacies }] of wanted) {
      const link = links.find((each) => each.name === segment.link);
      const mac = link?.mac;
      // A tunnel has no Ethernet address, and nobody asks on it.
      if (!link || !mac) continue;
      let wire = this.#wires.get(name);
      if (wire?.linkIndex !== link.index || wire.mac !== mac || wire.source !== segment.source) {
        const [socket, election] = [
          new DiscoverySocket(family, link.index),
          new Election({ mac, address: segment.source }),
        ];
        wire?.socket.close();
        wire = { linkIndex: link.index, source: segment.source, mac, socket, election };
        this.#wires.set(name, wire);
      }
      wire.election.setWitnesses(candidates.witnesses(segment));
      wire.election.setCandidacies(candidacies, this.#inherited);
    }
    this.#noteHeld();
    this.#inherited.clear();
    if (isFirst) void this.#writing.request();
  }

  #round(): void {
    if (this.#isHealthy === undefined) return;
    const [now, { family }] = [performance.now(), this.#context];
    // After a pause as long as the lease, others have taken over.
    if (this.#held.size > 0 && now > this.#leaseEndsAt)
      for (const { election } of this.#wires.values()) election.forgetClaims();
    for (const { socket, election, mac } of this.#wires.values()) {
      socket.forEachFrame((frame) => {
        const discovery = decodeDiscovery(family, frame);
        if (discovery) election.hear(discovery, now);
      });
      for (const { to, ...frame } of election.nextRound(now)) {
        socket.send(encodeDiscovery({ ...frame, mac }, to));
        // Linux lets only this form of gratuitous ARP replace an entry that is less than a second old.
        if (frame.kind === 'answer' && family === 'IPv4')
          socket.send(encodeDiscovery({ ...frame, kind: 'question', mac }, to));
      }
    }
    this.#noteHeld();
    const isRenewalDue =
      this.#held.size > 0 && this.#leaseEndsAt - now < this.#settings.leaseMs * (1 - 1 / RENEWALS_A_LEASE);
    if (isRenewalDue) void this.#writing.request();
    const isOutdated =
      this.#candidates?.revision !== this.#cluster.revision || this.#isHealthy !== this.#context.isHealthy();
    if (isOutdated && this.#announcements.size > 0) void this.#judging.request();
  }

  #noteHeld(): void {
    const { log, nodeName, report } = this.#context;
    const before = this.#held;
    this.#held = new Map(
      [...this.#wires.values()].flatMap((wire) => wire.election.held.map((address) => [address, wire] as const)),
    );
    const taken = [...this.#held.keys()].filter((address) => !before.has(address) && !this.#inherited.has(address));
    const given = [...before.keys()].filter((address) => !this.#held.has(address));
    if (taken.length + given.length === 0) return;
    if (before.size === 0) this.#leaseEndsAt = Math.max(this.#leaseEndsAt, performance.now() + this.#settings.leaseMs);
    this.#claims += taken.length;
    const summary = (addresses: string[]) => ({ count: addresses.length, addresses: addresses.slice(0, 10) });
    if (taken.length > 0) log.info('Announcing', summary(taken));
    if (given.length > 0) log.info('No longer announcing', summary(given));
    for (const key of taken.flatMap((address) => [...(this.#announcements.get(address)?.keys() ?? [])])) {
      report.tellService(key, 'nodeAssigned', 'Announce', `announcing from node "${nodeName}" with protocol "layer2"`);
    }
    void this.#writing.request();
  }

  async #write(): Promise<void> {
    const startedAt = performance.now();
    if (this.#held.size > 0 && startedAt > this.#leaseEndsAt) return;
    await this.#kernel.answerFor(this.#held, this.#settings.leaseMs);
    this.#leaseEndsAt = startedAt + this.#settings.leaseMs;
  }

  #status(): AnnouncerStatus {
    const addresses = [...this.#verdicts].map(([address, { reason, order, segment }]) => {
      const standing = segment && this.#wires.get(nameOf(segment))?.election.standingOf(address);
      const services = [...(this.#announcements.get(address)?.keys() ?? [])];
      return { address, services, reason, order, link: segment?.link, isHeld: false, ...standing };
    });
    return { addresses, claims: this.#claims };
  }
}
