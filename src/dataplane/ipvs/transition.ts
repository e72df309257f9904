// The operations that take one virtual server from what it is to what it should be, cutting no connection.

import { formatPeer } from '../../base/address.js';
import type { IpvsDestination, Operation, ServerAddress, ServerSettings } from '../../kernel/ipvs/objects.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { WantedServer } from './wanted.js';

/** What the kernel holds. */
export interface ServerState {
  readonly settings: ServerSettings;
  /** In the kernel's order. Those of weight 0 are draining. */
  readonly destinations: readonly IpvsDestination[];
}

export interface ServerTransition {
  readonly operations: readonly Operation[];
  /** Absent when the server is gone. */
  readonly state?: ServerState;
}

export function areSameSettings(one: ServerSettings, other: ServerSettings): boolean {
  return (
    one.scheduler === other.scheduler &&
    one.flags === other.flags &&
    one.persistenceSeconds === other.persistenceSeconds
  );
}

/** New destinations come before old ones leave, so that the scheduler always has one to pick. */
export function transitionTo(wanted: WantedServer, state: ServerState | undefined): ServerTransition {
  const { address: server, settings } = wanted;
  const operations: Operation[] = [];
  if (!state) operations.push({ kind: 'addServer', server, settings });
  else if (!areSameSettings(state.settings, settings)) operations.push({ kind: 'setServer', server, settings });

  const present = new Map(state?.destinations.map((destination) => [formatPeer(destination), destination]));
  const added: IpvsDestination[] = [];
  const leaving = new Map(present);
  for (const destination of wanted.destinations) {
    const name = formatPeer(destination);
    const weight = present.get(name)?.weight;
    leaving.delete(name);
    if (weight === undefined) added.push(destination);
    else if (weight !== destination.weight) {
      operations.push({ kind: 'setDestination', server, destination });
      present.set(name, destination);
    }
  }
  // The kernel puts each new destination first.
  for (const destination of added.toReversed()) operations.push({ kind: 'addDestination', server, destination });

  // A UDP flow never ends by itself. Deleting its destination makes IPVS schedule it afresh.
  const serving = new Set(leaving.size > 0 ? wanted.port.serving.map(formatPeer) : []);
  for (const [name, destination] of leaving) {
    if (server.protocol === PROTOCOL_NUMBERS.UDP && !serving.has(name)) {
      operations.push({ kind: 'deleteDestination', server, destination });
      present.delete(name);
    } else if (destination.weight !== 0) {
      const draining = { ...destination, weight: 0 };
      operations.push({ kind: 'setDestination', server, destination: draining });
      present.set(name, draining);
    }
  }
  return { operations, state: { settings, destinations: [...added, ...present.values()] } };
}

/** For a server whose frontend is gone. Its connections live on, as they would in conntrack. */
export function retirement(server: ServerAddress, state: ServerState): ServerTransition {
  if (server.protocol === PROTOCOL_NUMBERS.UDP) return removal(server);
  const operations = state.destinations
    .filter(({ weight }) => weight !== 0)
    .map((destination): Operation => ({ kind: 'setDestination', server, destination: { ...destination, weight: 0 } }));
  const destinations = state.destinations.map((destination) => ({ ...destination, weight: 0 }));
  return { operations, state: { settings: state.settings, destinations } };
}

export function removal(server: ServerAddress): ServerTransition {
  return { operations: [{ kind: 'deleteServer', server }] };
}

export function withoutDestinations(
  server: ServerAddress,
  state: ServerState,
  gone: readonly IpvsDestination[],
): Required<ServerTransition> {
  const names = new Set(gone.map(formatPeer));
  return {
    operations: gone.map((destination) => ({ kind: 'deleteDestination', server, destination })),
    state: { ...state, destinations: state.destinations.filter((kept) => !names.has(formatPeer(kept))) },
  };
}

/** The only way to move a destination is to add it again, which puts it first. This moves as few as it can. */
export function reordering(
  { address: server, destinations: wanted }: WantedServer,
  state: ServerState,
): ServerTransition {
  const present = new Set(state.destinations.map(formatPeer));
  const destinations = wanted.filter((destination) => present.has(formatPeer(destination)));
  const moved = [...destinations];
  for (const destination of state.destinations.toReversed()) {
    const last = moved.at(-1);
    if (last && formatPeer(last) === formatPeer(destination)) moved.pop();
  }
  const operations = moved.toReversed().flatMap((destination): Operation[] => [
    { kind: 'deleteDestination', server, destination },
    { kind: 'addDestination', server, destination },
  ]);
  return { operations, state: { ...state, destinations } };
}
