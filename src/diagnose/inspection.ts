// What every command starts from: the cluster's objects, one node's plan and, on that node, its kernel.

import { FAMILIES, type Family } from '../base/address.js';
import { cidrsOfFamily, parseCidr } from '../base/cidr.js';
import { describeError, errorCode, FairleadError } from '../base/errors.js';
import { didYouMean } from '../config/errors.js';
import { configure } from '../config/load.js';
import type { Settings } from '../config/settings.js';
import { readHost } from '../kernel/host.js';
import { addressesOf } from '../model/balancer/announcing.js';
import type { NodeObject, ServiceObject } from '../model/objects.js';
import type { HostNetwork, ModeName, PlanOptions } from '../model/options.js';
import { ANY_LOCAL, type FamilyPlan } from '../model/plan.js';
import { Planner } from '../model/planner.js';
import type { ProxyStatus } from '../model/status.js';
import type { ClusterSnapshot } from '../source/open.js';
import { modeOfRules } from './ownership.js';
import { readDeployedInputs } from './read/deployed-proxy.js';
import { Network } from './read/network.js';
import { readObjects } from './read/objects.js';
import type { Program } from './read/proxy-process.js';
import { FLAG_OF_FIELD, findRunningProxy, planFlagsOf, type RunningProxy } from './read/running-proxy.js';
import { Netfilter } from './walk/netfilter.js';

export interface InspectionRequest {
  /** The proxy's settings as the user gave them, on top of some flags that were found out. */
  settings(fallback: readonly string[]): Promise<Settings>;
  given(flag: string): boolean;
  /** Plan for this node, and not for the one that we are on. */
  readonly node?: string;
  readonly context?: string;
  /** Go on without any object if the API server is away. */
  readonly worksWithoutApi?: boolean;
  /** `required` fails without root. */
  readonly kernel: 'required' | 'if-possible' | 'unused';
}

export interface Inspection {
  readonly settings: Settings;
  readonly cluster: ClusterSnapshot;
  /** Why the API server could not be read, if the command goes on without it. */
  readonly apiFailure?: string;
  /** What the proxy was started with, or why that cannot be read. */
  readonly started: Pick<RunningProxy, 'inputs' | 'failure'>;
  readonly nodeName: string;
  readonly planner: Planner;
  /** What the objects ask for or, after `asApplied`, what the proxy has written. */
  readonly plans: Readonly<Record<Family, FamilyPlan>>;
  /** Of another node, only the addresses that its Node lists. */
  readonly host: HostNetwork;
  /** The Node that has one of this host's addresses. */
  readonly hostNode?: NodeObject;
  /** These three are present only when the plan is for the host that we are on. */
  readonly proxy?: RunningProxy;
  readonly network?: Network;
  readonly kernel?: Netfilter;
  /** What the reader should know about how far the answer can be trusted. */
  readonly notes: readonly string[];
  /** The same objects, planned for another node. */
  forNode(name: string): Inspection;
}

const NO_POD_RANGE =
  "no running proxy tells its settings: pass the proxy's --config or --cluster-cidr, or pods count as outsiders";
const SOURCE_FLAGS = ['kubeconfig', 'master', 'manifests', 'config'];

export type NodeInspection = Inspection & { readonly network: Network; readonly kernel: Netfilter };

export async function inspect<T>(request: InspectionRequest, work: (inspection: Inspection) => Promise<T>): Promise<T> {
  const network = await Network.open();
  let kernel: Netfilter | undefined;
  try {
    kernel = await openKernel(network, request.kernel);
    return await work(await gather(request, network, kernel));
  } finally {
    await Promise.all([network.close(), kernel?.close()]);
  }
}

export function onThisNode(inspection: Inspection): NodeInspection {
  const { network, kernel } = inspection;
  if (network && kernel) return { ...inspection, network, kernel };
  throw new FairleadError(
    'NOT_A_NODE',
    "no Service proxy runs here, and no Node has an address of this host: run the command on a node, in the host's network",
  );
}

async function openKernel(network: Network, need: InspectionRequest['kernel']): Promise<Netfilter | undefined> {
  try {
    return need === 'unused' ? undefined : await Netfilter.open(network);
  } catch (error) {
    if (need === 'required' || errorCode(error) !== 'NEEDS_ROOT') throw error;
    return undefined;
  }
}

async function gather(
  request: InspectionRequest,
  network: Network,
  kernel: Netfilter | undefined,
): Promise<Inspection> {
  kernel?.preload();
  const proxy = await findRunningProxy((await request.settings([])).metricsAddress);
  const modeInKernel = proxy?.status?.options.mode ?? (kernel && !proxy ? await modeOfRules(kernel) : undefined);
  const found = [...(proxy?.planFlags ?? []), ...(modeInKernel ? [`--proxy-mode=${modeInKernel}`] : [])];
  const namesSource = SOURCE_FLAGS.some(request.given) || process.env.KUBECONFIG || request.context;
  const source = (!namesSource && proxy?.source) || (await request.settings(found)).source;
  const reading = {
    context: request.context,
    proxy,
    isProxysOwn: !namesSource,
    mayBeEmpty: request.worksWithoutApi === true,
  };
  const [{ cluster, apiFailure, note }, ownHost] = await Promise.all([readObjects(source, reading), readHost()]);
  const { inputs, planFlags, failure } = proxy ?? (await readDeployedProxy(cluster));
  const doubts =
    failure && planFlags.length === 0 ? [`the proxy's settings could not be read: ${describeError(failure)}`] : [];
  const asked = await request.settings([...planFlags, ...found]);
  // With flags of their own, users ask what another plan would do.
  const told = ['config', ...Object.values(FLAG_OF_FIELD)].some(request.given) ? undefined : proxy?.status?.options;
  const settings = { ...asked, plan: told ?? asked.plan };

  const hostNode = cluster.nodes.find((node) => addressesOf(node).some((address) => network.isLocal(address)));
  const isNamed = proxy !== undefined || request.given('hostname-override');
  const ownName = isNamed ? settings.plan.nodeName : (hostNode?.name ?? settings.plan.nodeName);
  const isNode = proxy !== undefined || modeInKernel !== undefined || hostNode !== undefined;
  const isTakenForNode = request.kernel === 'required' && (isNamed || cluster.nodes.length === 0);
  const isThisHost = (name: string): boolean => name === ownName && (isNode || isTakenForNode);
  const common = { settings, cluster, apiFailure, hostNode, started: { inputs, failure } };

  const forNode = (nodeName: string, notes: readonly string[] = []): Inspection => {
    const isHere = isThisHost(nodeName);
    const options = { ...settings.plan, nodeName, ...(isHere ? {} : { nodeAddressOverride: undefined }) };
    const host = isHere ? ownHost : hostOf(cluster, nodeName);
    const status = isHere && options.mode === modeInKernel ? proxy?.status : undefined;
    const { planner, plans } = planFor(cluster, options, host, proxy?.program, status);
    const knowsPods = proxy || FAMILIES.some((family) => plans[family].node.podDetector);
    const unread = cluster.unread.map(({ kind, cause }) => `${kind} objects could not be read: ${cause}`);
    const about = {
      nodeName,
      planner,
      plans,
      host,
      notes: [...notes, ...(note ? [note] : []), ...unread, ...doubts, ...(knowsPods ? [] : [NO_POD_RANGE])],
    };
    return { ...common, ...about, forNode, ...(isHere && { proxy, network, kernel }) };
  };

  const known = cluster.nodes.map(({ name }) => name).sort();
  if (request.node !== undefined) {
    if (known.length === 0 || known.includes(request.node)) return forNode(request.node);
    throw new NotFoundError(`${cluster.origin} has no Node ${request.node}${didYouMean(request.node, known)}`);
  }
  const [first] = known;
  if (isThisHost(ownName) || isNamed || first === undefined || known.includes(ownName)) return forNode(ownName);
  return forNode(first, [`this host is not a node, so ${first} stands in: choose another with --node`]);
}

/** The link that stands for another node's network, of which only the addresses are known. */
export const ASSUMED_UPLINK = 'uplink';

function hostOf({ nodes }: ClusterSnapshot, nodeName: string): HostNetwork {
  const node = nodes.find(({ name }) => name === nodeName);
  return {
    routes: [],
    // Whatever arrives over a tunnel comes from another machine.
    tunnels: [ASSUMED_UPLINK],
    addresses: (node ? addressesOf(node) : []).map((address) => ({ address, link: ASSUMED_UPLINK })),
  };
}

async function readDeployedProxy(
  cluster: ClusterSnapshot,
): Promise<Pick<RunningProxy, 'inputs' | 'planFlags' | 'failure'>> {
  try {
    const inputs = await readDeployedInputs(cluster);
    const flags = inputs ? planFlagsOf((await configure(inputs.flags, inputs.file)).settings.configz) : [];
    return { inputs, planFlags: flags.filter((flag) => !flag.startsWith('--hostname-override')) };
  } catch (failure) {
    if (!(failure instanceof FairleadError)) throw failure;
    return { planFlags: [], failure };
  }
}

/** kube-proxy does not know our annotations, and leaves a family open if no source range is of that family. */
function asKubeProxyReads(service: ServiceObject): ServiceObject {
  const listed = service.sourceRanges.flatMap((text) => parseCidr(text.trim()) ?? []);
  const open = FAMILIES.filter(
    (family) => service.sourceRanges.length > 0 && cidrsOfFamily(listed, family).length === 0,
  );
  const sourceRanges = [...service.sourceRanges, ...open.map((family) => `${ANY_LOCAL[family]}/0`)];
  return {
    ...service,
    scheduler: undefined,
    weights: undefined,
    portRanges: undefined,
    affinityScope: undefined,
    sourceRanges,
  };
}

export function planFor(
  cluster: ClusterSnapshot,
  options: PlanOptions,
  host: HostNetwork,
  program?: Program,
  { capabilities, deadNodes }: Pick<ProxyStatus, 'capabilities' | 'deadNodes'> = {},
): Pick<Inspection, 'planner' | 'plans'> {
  const planner = new Planner(options, capabilities);
  planner.setHost(host);
  planner.setDeadNodes(new Set(deadNodes));
  for (const service of cluster.services) {
    const object = program === 'kube-proxy' ? asKubeProxyReads(service) : service;
    planner.record({ kind: 'Service', key: `${service.namespace}/${service.name}`, object });
  }
  for (const object of cluster.slices)
    planner.record({ kind: 'EndpointSlice', key: `${object.namespace}/${object.name}`, object });
  for (const object of cluster.nodes) planner.record({ kind: 'Node', key: object.name, object });
  for (const object of cluster.serviceCIDRs) planner.record({ kind: 'ServiceCIDR', key: object.name, object });
  planner.flush();
  return { planner, plans: { IPv4: planner.plan('IPv4'), IPv6: planner.plan('IPv6') } };
}

/** The user named something that the cluster does not have. */
export class NotFoundError extends FairleadError {
  constructor(message: string) {
    super('NOT_FOUND', message);
  }
}

/** What every report starts with. */
export interface Heading {
  readonly node: string;
  readonly mode: ModeName;
  /** Absent when none was found running, or when the report is about another host. */
  readonly proxy?: { readonly program: Program; readonly pid?: number };
  /** The API server or the manifests. */
  readonly source: string;
  readonly notes: readonly string[];
}

export function headingOf(
  { nodeName, settings, proxy, cluster, notes }: Inspection,
  moreNotes: readonly string[] = [],
): Heading {
  return {
    node: nodeName,
    mode: settings.plan.mode,
    proxy: proxy && { program: proxy.program, pid: proxy.pid },
    source: cluster.origin,
    notes: [...notes, ...moreNotes],
  };
}
