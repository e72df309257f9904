// What `doctor --cluster` asks of the API server: to find, make and remove pods, and to run a command in one.
import { FairleadError } from '../../base/errors.js';
import { silentLogger } from '../../base/log.js';
import { findUserAccess } from '../credentials/kubeconfig.js';
import { hasStatus } from '../decode/codec.js';
import type { ApiLocation } from '../source.js';
import { ApiClient } from './client.js';
import { timingFromEnvironment } from './timing.js';

export interface PodReference {
  readonly namespace: string;
  readonly name: string;
}

interface ContainerState {
  readonly running?: object;
  readonly waiting?: { readonly reason?: string; readonly message?: string };
}

export interface PodObject {
  readonly metadata: PodReference & { readonly deletionTimestamp?: string; readonly creationTimestamp: string };
  readonly spec: {
    readonly nodeName?: string;
    readonly containers: readonly { readonly name: string; readonly image: string }[];
    readonly imagePullSecrets?: readonly object[];
  };
  readonly status?: {
    readonly phase?: string;
    readonly message?: string;
    readonly containerStatuses?: readonly { readonly name: string; readonly state?: ContainerState }[];
  };
}

const CHANNELS = { stdout: 1, stderr: 2, status: 3 } as const;
const SILENCE_MS = 30_000;

const pathOf = ({ namespace, name }: PodReference): string =>
  `/api/v1/namespaces/${encodeURIComponent(namespace)}/pods/${encodeURIComponent(name)}`;

export class PodsApi {
  readonly #client: ApiClient;

  private constructor(client: ApiClient) {
    this.#client = client;
  }

  /** The signal closes its connections. */
  static async open(location: ApiLocation, context: string | undefined, signal: AbortSignal): Promise<PodsApi> {
    const options = { log: silentLogger, signal, timing: timingFromEnvironment(), hasUser: true };
    return new PodsApi(new ApiClient(await findUserAccess(location, context), options));
  }

  async list(labelSelector: string, namespace: string): Promise<PodObject[]> {
    const within = `/namespaces/${encodeURIComponent(namespace)}`;
    return (await this.#client.get(`/api/v1${within}/pods?${new URLSearchParams({ labelSelector })}`))
      .at('items')
      .items()
      .map(({ value }) => value as PodObject);
  }

  async get(pod: PodReference): Promise<PodObject> {
    return (await this.#client.get(pathOf(pod))).value as PodObject;
  }

  create(pod: { readonly metadata: PodReference; readonly spec: object }): Promise<void> {
    const body = JSON.stringify({ apiVersion: 'v1', kind: 'Pod', ...pod });
    return this.#client.request({
      path: pathOf({ ...pod.metadata, name: '' }).slice(0, -1),
      body,
      silenceMs: SILENCE_MS,
    });
  }

  /** One that is gone already is no error. The kubelet ends its containers afterwards. */
  async delete(pod: PodReference): Promise<void> {
    const request = { method: 'DELETE', path: `${pathOf(pod)}?gracePeriodSeconds=0`, silenceMs: SILENCE_MS } as const;
    await this.#client.request(request).catch((error) => hasStatus(error, 404) || Promise.reject(error));
  }

  /** Resolves to what the command printed, whatever its exit status. Rejects if it printed nothing. */
  async exec(pod: PodReference, container: string, command: readonly string[]): Promise<string> {
    const query = new URLSearchParams([
      ['container', container],
      ['stdout', 'true'],
      ['stderr', 'true'],
      ...command.map((word): [string, string] => ['command', word]),
    ]);
    const messages = await this.#client.messages(`${pathOf(pod)}/exec?${query}`, 'v4.channel.k8s.io');
    const read = (channel: number): string =>
      Buffer.concat(messages.flatMap((each) => (each[0] === channel ? [each.subarray(1)] : []))).toString();
    const output = read(CHANNELS.stdout);
    if (output !== '') return output;
    throw new FairleadError(
      'CANNOT_LOOK',
      read(CHANNELS.stderr).trim() ||
        JSON.parse(read(CHANNELS.status) || '{}').message ||
        'the command printed nothing',
    );
  }
}
