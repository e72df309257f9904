// The cluster's objects: from their source or, on a node that cannot reach it, as the running Fairlead last saw them.
import { describeError, hasCode } from '../../base/errors.js';
import type { ClusterEvent } from '../../model/objects.js';
import { type ClusterSnapshot, readCluster } from '../../source/open.js';
import type { ClusterLocation } from './proxy-process.js';
import type { RunningProxy } from './running-proxy.js';

export interface Objects {
  readonly cluster: ClusterSnapshot;
  /** Why the API server could not be read. */
  readonly apiFailure?: string;
  /** Present when the objects are not the server's. */
  readonly note?: string;
}

const FIRST_ANSWER_MS = 2000;

/** `mayBeEmpty` lets a command that has something to do without objects go on. */
export async function readObjects(
  source: ClusterLocation,
  {
    context,
    proxy,
    isProxysOwn,
    mayBeEmpty,
  }: { context?: string; proxy?: RunningProxy; isProxysOwn: boolean; mayBeEmpty: boolean },
): Promise<Objects> {
  try {
    return {
      cluster: await readCluster(source, {
        context,
        withLabels: proxy?.status?.options.balancer?.namespace !== undefined,
        firstAnswerMs: proxy && isProxysOwn ? FIRST_ANSWER_MS : undefined,
      }),
    };
  } catch (error) {
    const lacksAccess = hasCode(error, ['NO_CLUSTER', 'BAD_CREDENTIALS']);
    const currentAt = proxy?.status?.currentAt;
    const canGoOn = currentAt !== undefined || (proxy && mayBeEmpty && !lacksAccess);
    if (source.kind === 'manifests' || !canGoOn || (lacksAccess && !isProxysOwn)) throw error;
    const events = currentAt === undefined ? [] : await proxy?.readObjects();
    const all = <Kind extends ClusterEvent['kind']>(kind: Kind) =>
      (events ?? []).flatMap((event) => (event.kind === kind && event.object) || []) as NonNullable<
        Extract<ClusterEvent, { kind: Kind }>['object']
      >[];
    const lists = {
      services: all('Service'),
      slices: all('EndpointSlice'),
      nodes: all('Node'),
      serviceCIDRs: all('ServiceCIDR'),
    };
    return {
      cluster: { origin: 'the running proxy', ...lists, unread: [] },
      apiFailure: lacksAccess ? undefined : describeError(error),
      note:
        currentAt === undefined
          ? 'without the API server no Service is known, and only the node itself was checked'
          : `the API server could not be read, so the objects are the proxy's, as of ${new Date(currentAt).toISOString()}`,
    };
  }
}
