// Follows one client's connection to one frontend through the kernel, and says what is wrong with it.
import { FAMILIES, samePeer } from '../base/address.js';
import { cached } from '../base/maps.js';
import { type Flow, listFlows } from '../kernel/conntrack/flows.js';
import type { ListedRule } from '../kernel/nftables/listing.js';
import type { Destination, Match } from '../model/decide.js';
import { PROTOCOL_NUMBERS } from '../model/objects.js';
import { type Clients, destinationOf, type PlayedClient } from './clients.js';
import type { NodeInspection } from './inspection.js';
import { allowedBy, findObstacle, findProblem, findUnreached, type Problem } from './judge.js';
import { type Ownership, readOwnership } from './ownership.js';
import type { RuleRef } from './read/rule-text.js';
import { decisionAt, endpointsOf } from './target.js';
import { type Doubt, type Limits, leavesOf, select } from './walk/choices.js';
import { followFlow, type Journey } from './walk/journey.js';

export interface Symptom {
  readonly problem: Problem;
  readonly match: Match;
  readonly client: PlayedClient;
  /** Present when the problem arises only if this doubt falls one way. */
  readonly doubt?: Doubt;
}

interface Examination {
  readonly journeys: readonly Journey[];
  readonly symptoms: readonly Symptom[];
  readonly isComplete: boolean;
}

export class Examiner {
  readonly inspection: NodeInspection;
  readonly clients: Clients;
  readonly ownership: Ownership;
  readonly #tracked = new Map<string, Promise<Flow[]>>();

  private constructor(inspection: NodeInspection, clients: Clients, ownership: Ownership) {
    this.inspection = inspection;
    this.clients = clients;
    this.ownership = ownership;
  }

  static async open(inspection: NodeInspection, clients: Clients): Promise<Examiner> {
    const { kernel, settings, proxy } = inspection;
    return new Examiner(inspection, clients, await readOwnership(kernel, settings.plan.mode, proxy?.program));
  }

  get isStockIpvs(): boolean {
    return this.inspection.settings.plan.mode === 'ipvs' && this.ownership.backend !== 'nftables';
  }

  /** Other programs' iptables chains, and the base chains and rules of their nftables tables. */
  async foreignRules(isForeign = (rule: RuleRef) => this.ownership.of(rule) === 'foreign') {
    const { kernel } = this.inspection;
    const rulesets = await Promise.all(FAMILIES.map((family) => kernel.firewall(family)));
    const iptables = rulesets
      .flatMap((each) => each.iptables)
      .flatMap(({ backend, family, tables }) =>
        [...tables].flatMap(([table, chains]) =>
          [...chains].map(([chain, saved]) => ({ place: { backend, family, table, chain }, saved })),
        ),
      )
      .filter(({ place }) => isForeign(place));
    const baseChains = rulesets
      .flatMap(({ chains }) => chains)
      .filter(({ policy }) => policy.backend === 'nftables' && isForeign(policy));
    let nftables: ListedRule[] = [];
    for (const table of new Map(baseChains.map(({ policy }) => [`${policy.family} ${policy.table}`, policy])).values())
      nftables = nftables.concat(await kernel.nftables.rules(table));
    return { iptables, baseChains, nftables };
  }

  /** Undefined for a client that this host has no link to. */
  async examine(match: Match, client: PlayedClient, limits: Limits): Promise<Examination | undefined> {
    const { kernel } = this.inspection;
    const flow = this.clients.flow(client, destinationOf(match));
    if (!flow) return undefined;
    const decision = decisionAt(this.inspection, client, match);
    const expectation = allowedBy(decision, this.ownership, this.isStockIpvs);
    const { tree, isComplete } = await followFlow(kernel, flow, limits);
    const journeys = leavesOf(tree);
    const problems = new Map(journeys.map((journey) => [journey, findProblem(journey, expectation)]));
    const { certain, possible } = select(tree, (journey) => problems.get(journey) !== undefined);
    const symptoms: Symptom[] = [];
    for (const { value, doubt } of [...certain.map((value) => ({ value, doubt: undefined })), ...possible]) {
      const problem = problems.get(value) as Problem;
      const isSettled = doubt && (await this.#hasHappened(problem, match));
      symptoms.push({ problem, match, client, doubt: isSettled ? undefined : doubt });
    }
    const unreached = isComplete && symptoms.length === 0 ? findUnreached(journeys, expectation) : undefined;
    if (unreached) symptoms.push({ problem: unreached, match, client });
    return { journeys, symptoms, isComplete };
  }

  /** A connection that is made for the Service's sake, and to none of its frontends. */
  async examineDirect(
    match: Match,
    client: PlayedClient,
    destination: Destination,
    limits: Limits,
  ): Promise<Symptom[]> {
    const flow = this.clients.flow(client, destination);
    if (!flow) return [];
    const { tree } = await followFlow(this.inspection.kernel, { ...flow, isDirect: true }, limits);
    const { certain, possible } = select(tree, (journey) => findObstacle(journey, this.ownership) !== undefined);
    return [...certain.map((value) => ({ value, doubt: undefined })), ...possible].map(({ value, doubt }) => {
      return { problem: findObstacle(value, this.ownership) as Problem, match, client, doubt };
    });
  }

  /** Conntrack settles which of two translations wins, if the wrong one has left an entry. */
  async #hasHappened(problem: Problem, { service, port, frontend }: Match): Promise<boolean> {
    if (problem.kind !== 'taken') return false;
    if (endpointsOf(port).some((endpoint) => samePeer(endpoint, problem.to))) return false;
    const filter = { protocol: PROTOCOL_NUMBERS[port.protocol], dialledPort: frontend.port };
    const flows = await cached(this.#tracked, [service.family, filter.protocol, frontend.port].join(' '), () =>
      listFlows(this.inspection.kernel.socket, service.family, filter),
    );
    return flows.some(({ dialled, server }) => samePeer(dialled, frontend) && samePeer(server, problem.to));
  }
}
