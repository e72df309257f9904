// Runs doctor on a node, through the API server: in our own pod there, or else in a pod that is made for it.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describeError, FairleadError } from '../../base/errors.js';
import type { PodObject, PodReference, PodsApi } from '../../source/api/pods-api.js';
import { ApiError } from '../../source/open.js';

const OUR_PODS = 'app.kubernetes.io/name=fairlead';
const VISITORS = { 'app.kubernetes.io/name': 'fairlead-doctor' };
const CONTAINER = 'fairlead';
const START_MS = 120_000;
/** A visitor ends by itself, even if nobody is left to remove it. */
const LIFE_SECONDS = 300;
const HOPELESS = [
  'ErrImagePull',
  'ImagePullBackOff',
  'ErrImageNeverPull',
  'InvalidImageName',
  'CreateContainerConfigError',
];

export interface AgentOptions {
  /** For visitors. By default that of our own pods. */
  readonly image?: string;
  readonly namespace: string;
  readonly signal: AbortSignal;
}

/** A refusal is told as the right that is missing. */
function needing<T>(right: string, request: Promise<T>): Promise<T> {
  return request.catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 403) throw error;
    throw new FairleadError('FORBIDDEN', `it takes the right to ${right}`, { cause: error });
  });
}

const isRunning = ({ metadata, status }: PodObject): boolean =>
  !metadata.deletionTimestamp &&
  status?.containerStatuses?.some(({ name, state }) => name === CONTAINER && state?.running) === true;

export class Agents {
  readonly #api: PodsApi;
  readonly #options: AgentOptions;
  readonly #ours: readonly PodObject[];
  /** Each is entered before it is asked for, with that request. */
  readonly #visitors = new Map<PodReference, Promise<unknown>>();

  private constructor(api: PodsApi, options: AgentOptions, ours: readonly PodObject[]) {
    this.#api = api;
    this.#options = options;
    this.#ours = ours;
  }

  static async find(api: PodsApi, options: AgentOptions): Promise<Agents> {
    // Any tenant can label a pod as ours, and its image would then be run privileged on every node.
    const { namespace } = options;
    return new Agents(api, options, await needing(`list pods in ${namespace}`, api.list(OUR_PODS, namespace)));
  }

  /** Resolves to what `fairlead ARGS` prints on that node. */
  async run(nodeName: string, args: readonly string[]): Promise<string> {
    const own = this.#ours.find((pod) => pod.spec.nodeName === nodeName && isRunning(pod))?.metadata;
    const pod = own ?? (await this.#visit(nodeName));
    const output = await needing(
      `create and get pods/exec in ${pod.namespace}`,
      this.#api.exec(pod, CONTAINER, ['fairlead', ...args]),
    );
    if (!own) await this.#remove(pod);
    return output;
  }

  /** Resolves to what could not be removed, and why. */
  async close(): Promise<string[]> {
    const tell =
      ({ namespace, name }: PodReference) =>
      (error: unknown) => [`the pod ${namespace}/${name} is left: ${describeError(error)}`];
    return (
      await Promise.all([...this.#visitors.keys()].map((pod) => this.#remove(pod).then(() => [], tell(pod))))
    ).flat();
  }

  async #remove(pod: PodReference): Promise<void> {
    const [creation] = await Promise.allSettled([this.#visitors.get(pod)]);
    const wasRefused =
      creation.status === 'rejected' && creation.reason instanceof ApiError && creation.reason.status < 500;
    if (!wasRefused) await needing(`delete pods in ${pod.namespace}`, this.#api.delete(pod));
    this.#visitors.delete(pod);
  }

  async #visit(nodeName: string): Promise<PodReference> {
    const { namespace, signal } = this.#options;
    const model = this.#ours[0]?.spec;
    const image = this.#options.image ?? model?.containers[0]?.image;
    if (!image)
      throw new FairleadError(
        'USAGE',
        `no pod of Fairlead's runs in ${namespace}: name their namespace with --pod-namespace, or an image with --image`,
      );
    signal.throwIfAborted();
    const pod = { namespace, name: `fairlead-doctor-${randomBytes(5).toString('hex')}` };
    const spec = {
      ...{ nodeName, hostNetwork: true, hostPID: true, restartPolicy: 'Never', tolerations: [{ operator: 'Exists' }] },
      // It reads the cluster with the credentials of the node's proxy.
      ...{ automountServiceAccountToken: false, enableServiceLinks: false, imagePullSecrets: model?.imagePullSecrets },
      ...{ activeDeadlineSeconds: LIFE_SECONDS, terminationGracePeriodSeconds: 0 },
      containers: [
        { name: CONTAINER, image, command: ['sleep', String(LIFE_SECONDS)], securityContext: { privileged: true } },
      ],
    };
    const metadata = { ...pod, labels: VISITORS };
    const creation = this.#api.create({ metadata, spec });
    this.#visitors.set(pod, creation);
    await needing(`create privileged pods in ${namespace}`, creation);
    for (const deadline = Date.now() + START_MS; ; await sleep(250, undefined, { signal })) {
      const current = await needing(`get pods in ${namespace}`, this.#api.get(pod));
      if (isRunning(current)) return pod;
      const { phase, message, containerStatuses } = current.status ?? {};
      const waiting = containerStatuses?.[0]?.state?.waiting;
      if (Date.now() < deadline && phase !== 'Failed' && !HOPELESS.includes(waiting?.reason ?? '')) continue;
      throw new FairleadError(
        'CANNOT_LOOK',
        `its pod did not start: ${waiting?.message ?? waiting?.reason ?? message ?? phase}`,
      );
    }
  }
}
