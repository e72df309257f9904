// Keeps this node's BGPNodeStatus current. MetalLB's CRDs have no place for it: they prune all of a BGPPeer's status,
// and a ServiceBGPStatus, of which each node would need one for each Service, says nothing of a session.
import { describeError } from '../../base/errors.js';
import type { Logger } from '../../base/log.js';
import { Task } from '../../base/task.js';
import type { BgpRoute } from '../../model/balancer/routing.js';
import type { SpeakerStatus } from '../../model/status.js';

interface ReporterOptions {
  readonly log: Logger;
  /** Undefined while there is nothing to say yet. */
  read(): object | undefined;
  write(status: object): Promise<void>;
  nodeCount(): number;
}

const MOST_PREFIXES = 100;
/** Even without a change, so that the time shows a proxy that is gone. */
const REFRESH_MS = 300_000;
const SHORTEST_REST_MS = 1000;
/** So a whole cluster makes at most 50 writes a second. */
const REST_MS_A_NODE = 20;

/** Its size does not grow with the number of addresses. */
export function nodeStatusOf({ failure, sessions }: SpeakerStatus, advertised: Iterable<readonly BgpRoute[]>) {
  const listed = new Map(sessions.map(({ peer, isUp }) => [peer, isUp ? new Set<string>() : undefined]));
  for (const routes of advertised) {
    for (const { peer, prefix } of routes) {
      const prefixes = listed.get(peer);
      if (prefixes && prefixes.size < MOST_PREFIXES) prefixes.add(prefix);
    }
  }
  const down = sessions.filter(({ isUp }) => !isUp);
  return {
    established: `${sessions.length - down.length}/${sessions.length}`,
    advertisedPrefixes: sessions.reduce((sum, { prefixes }) => sum + prefixes, 0),
    problem: failure ?? down.map(({ peer, error, state }) => `${peer}: ${error ?? state}`).join('; '),
    sessions: sessions.map(({ peer, address, state, error, prefixes }) => ({
      ...{ peer, address, state, error, advertisedPrefixes: prefixes },
      prefixes: [...(listed.get(peer) ?? [])].sort(),
    })),
  };
}

export function startReporting({ log, read, write, nodeCount }: ReporterOptions): Pick<Task, 'stop'> {
  let written = { text: '', at: 0 };
  const task: Task = new Task({
    async run() {
      void task.request();
      const status = read();
      const text = JSON.stringify(status);
      if (!status || (text === written.text && performance.now() - written.at < REFRESH_MS)) return;
      // A write without an answer may have been made.
      written = { text: '', at: 0 };
      await write({ ...status, reportedAt: new Date().toISOString() });
      written = { text, at: performance.now() };
    },
    onError: (error, { isRepeat }) => {
      if (!isRepeat) log.warn("Cannot write this node's BGPNodeStatus", { cause: describeError(error) });
    },
    retry: { firstMs: SHORTEST_REST_MS, capMs: REFRESH_MS },
    rest: () => Math.max(SHORTEST_REST_MS, nodeCount() * REST_MS_A_NODE),
  });
  void task.request();
  return task;
}
