// Joins MetalLB's resources, the plan and BIRD. It is loaded only with --lb-metallb-namespace.
import { join } from 'node:path';
import type { Logger } from '../base/log.js';
import type { Settings } from '../config/settings.js';
import { startReporting } from '../followers/bgp/report.js';
import { Speaker } from '../followers/bgp/speaker.js';
import type { BalancerSetup } from '../model/balancer/setup.js';
import type { BgpSession, ProxyStatus } from '../model/status.js';
import { MetalLbResources } from '../source/metallb/resources.js';
import type { Source } from '../source/source.js';
import type { Metrics } from './metrics/registry.js';
import type { PeerWatch } from './peers.js';

const NODE_STATUS = { apiVersion: 'fairlead.internal/v1', kind: 'BGPNodeStatus' };

export class MetalLb {
  readonly resources: MetalLbResources;
  readonly #settings: Settings;
  readonly #log: Logger;
  #speaker?: Speaker;
  #source?: Source;
  #reporting?: { stop(): Promise<void> };

  constructor(settings: Settings, namespace: string, base: BalancerSetup, log: Logger) {
    const { birdFolder } = settings;
    // With BGP it has passwords, which stay where BIRD's are.
    const folder = birdFolder ?? settings.stateFolder;
    const memoryFile = folder && join(folder, 'resources.json');
    this.#settings = settings;
    this.#log = log;
    this.resources = new MetalLbResources({ namespace, base, log, memoryFile, use: birdFolder ? 'bgp' : 'layer2' });
  }

  get status(): Pick<ProxyStatus, 'resourceFaults' | 'speaker'> {
    return { resourceFaults: this.resources.faults, speaker: this.#speaker?.status };
  }

  /** For before the followers are made. */
  attach(cluster: PeerWatch, metrics: Metrics, source: Source): void {
    this.#source = source;
    const { birdFolder: folder, announcer, plan } = this.#settings;
    if (folder && announcer) {
      const onSession = (session: BgpSession): void => this.#tell(session);
      this.#speaker = new Speaker({
        ...announcer,
        folder,
        nodeName: plan.nodeName,
        cluster,
        log: this.#log,
        onSession,
      });
      cluster.speaker = this.#speaker;
      this.#report(this.#speaker, cluster, source);
    }
    addMetalLbMetrics(metrics, () => this.status);
  }

  /** For when the first lists are in. */
  start(onSetup: (setup: BalancerSetup) => void): void {
    this.resources.start(
      (event) => this.#source?.publish(event),
      () => {
        const { setup, passwords } = this.resources;
        onSetup(setup);
        this.#speaker?.setSetup(setup, passwords);
      },
    );
  }

  async stop(): Promise<void> {
    // Its write ends with the source, and a server that hangs must not hold up a handover.
    void this.#reporting?.stop();
    await this.#speaker?.stop();
  }

  #report(speaker: Speaker, { nodes }: PeerWatch, source: Source): void {
    const [name, { namespace }] = [this.#settings.plan.nodeName, this.resources.followed];
    const write = async (status: object): Promise<void> => {
      const uid = nodes.get(name)?.uid;
      // So it goes when its Node does.
      const ownerReferences = uid ? [{ apiVersion: 'v1', kind: 'Node', name, uid }] : undefined;
      await source.write?.(`/apis/${NODE_STATUS.apiVersion}/namespaces/${namespace}/bgpnodestatuses`, {
        ...NODE_STATUS,
        metadata: { name, ownerReferences },
        status,
      });
    };
    const options = { log: this.#log, write, read: () => speaker.nodeStatus, nodeCount: () => nodes.size };
    if (source.write) this.#reporting = startReporting(options);
  }

  #tell({ peer: name, isUp, error }: BgpSession): void {
    if (isUp) this.#log.info('A BGP session is up', { peer: name });
    else this.#log.warn('A BGP session is down', { peer: name, cause: error });
    this.#source?.publish({
      type: isUp ? 'Normal' : 'Warning',
      regarding: this.resources.referenceTo('BGPPeer', name),
      reason: isUp ? 'SessionUp' : 'SessionDown',
      action: 'Peer',
      note: `The session of node "${this.#settings.plan.nodeName}" is ${isUp ? 'up' : 'down'}${error ? `: ${error}` : ''}.`,
    });
  }
}

export function addMetalLbMetrics(metrics: Metrics, read: () => MetalLb['status']): void {
  const help = "MetalLB's resources that are broken, or deleted and still in force.";
  metrics.value('gauge', 'fairlead_resources_faulty', help, () => {
    return read().resourceFaults?.filter(({ reason }) => reason !== 'FieldIgnored').length ?? 0;
  });
  const bySession = (name: string, help: string, field: 'isUp' | 'prefixes'): void =>
    metrics.sampled('gauge', name, help, ['peer'], () =>
      (read().speaker?.sessions ?? []).map((session) => [{ peer: session.peer }, Number(session[field])]),
    );
  bySession('fairlead_bgp_session_up', '1 while the session is established.', 'isUp');
  bySession('fairlead_bgp_advertised_prefixes', 'Prefixes that the peer has been sent.', 'prefixes');
}
