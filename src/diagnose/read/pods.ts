// The proxy never reads selectors or Pods, but they explain why a Service has no endpoints.
import { describeError } from '../../base/errors.js';
import type { ServiceObject } from '../../model/objects.js';
import { ApiError, type ClusterSnapshot } from '../../source/open.js';

interface PodJson {
  readonly metadata: { readonly name: string };
  readonly spec?: { readonly nodeName?: string };
  readonly status?: {
    readonly podIPs?: readonly { readonly ip: string }[];
    readonly conditions?: readonly { readonly type: string; readonly status: string }[];
  };
}

interface ServiceJson {
  readonly spec?: {
    readonly selector?: Readonly<Record<string, string>>;
    readonly ports?: readonly { readonly name?: string; readonly targetPort?: number | string }[];
  };
}

interface SelectedPods {
  /** As kubectl takes it. Absent for a Service whose slices are written by someone else. */
  readonly selector?: string;
  readonly targetPorts: ReadonlyMap<string, number | string | undefined>;
  /** Or why they could not be read. */
  readonly pods: readonly { readonly name: string; readonly isReady: boolean }[] | string;
}

export const apiPath = (namespace: string, ...rest: string[]): string =>
  `/api/v1/namespaces/${[namespace, ...rest].map(encodeURIComponent).join('/')}`;

/** Undefined for manifests. An object that is absent, or that this user may not read, gives the server's error. */
export async function getObject<T>({ get }: ClusterSnapshot, path: string): Promise<T | ApiError | undefined> {
  return (await get?.(path).catch((error) => {
    if (error instanceof ApiError && (error.status === 403 || error.status === 404)) return error;
    throw error;
  })) as T | ApiError | undefined;
}

/** Undefined for manifests, and for a Service that has just gone. */
export async function readSelection(
  cluster: ClusterSnapshot,
  { namespace, name }: ServiceObject,
): Promise<SelectedPods | undefined> {
  const service = await getObject<ServiceJson>(cluster, apiPath(namespace, 'services', name));
  if (!service || service instanceof ApiError) return undefined;
  const targetPorts = new Map(service.spec?.ports?.map((port) => [port.name ?? '', port.targetPort]));
  const selector = Object.entries(service.spec?.selector ?? {})
    .map(([label, value]) => `${label}=${value}`)
    .join(',');
  if (selector === '') return { targetPorts, pods: [] };
  const path = `${apiPath(namespace, 'pods')}?labelSelector=${encodeURIComponent(selector)}`;
  const list = await getObject<{ items?: PodJson[] }>(cluster, path);
  if (list instanceof ApiError) return { selector, targetPorts, pods: describeError(list) };
  const pods = (list?.items ?? []).map(({ metadata, status }) => ({
    name: metadata.name,
    isReady: status?.conditions?.some(({ type, status: value }) => type === 'Ready' && value === 'True') ?? false,
  }));
  return { selector, targetPorts, pods };
}

interface PodPlace {
  readonly nodeName?: string;
  readonly addresses: readonly string[];
}

/** From the slices if it is an endpoint of anything, which needs no right to read Pods. */
export async function findPod(
  cluster: ClusterSnapshot,
  namespace: string,
  name: string,
): Promise<PodPlace | ApiError | undefined> {
  const listed = cluster.slices
    .filter((slice) => slice.namespace === namespace)
    .flatMap(({ endpoints }) => endpoints.filter(({ pod }) => pod === name));
  if (listed[0]) return { nodeName: listed[0].nodeName, addresses: listed.map(({ address }) => address) };
  const pod = await getObject<PodJson>(cluster, apiPath(namespace, 'pods', name));
  if (!pod || pod instanceof ApiError) return pod;
  return { nodeName: pod.spec?.nodeName, addresses: pod.status?.podIPs?.map(({ ip }) => ip) ?? [] };
}
