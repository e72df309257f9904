import { execFileSync } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { joinHostPort } from '../../base/address.js';
import { errorCode } from '../../base/errors.js';
import { scratchFolder } from '../isolate.js';
import { Host } from '../net/host.js';
import type { Process } from '../net/process.js';
import { programPath, requirePrograms } from '../programs.js';
import { eventually, FinalError } from '../wait.js';
import { both, lanAddresses, NODE_NAMES, type NodeName, nodeNumber, podCidrs, SERVICE_CIDRS } from './addresses.js';
import { AdminClient, type ControlPlaneAccess, objectPath } from './api-client.js';
import type { Backing, KubeObject } from './backing.js';
import { addLanBridge } from './wiring.js';

const API_PORT = 6443;
const START_LIMIT_MS = 180_000;

/** etcd and kube-apiserver, in a namespace of their own. One cluster after another plugs into its bridge `lan`. */
export class ControlPlane implements Backing {
  readonly host: Host;
  /** Files with the proxy's credentials and with the administrator's. They work from every node. */
  readonly kubeconfig: string;
  readonly adminKubeconfig: string;
  readonly sourceFlags: readonly string[];
  /** Undefined for a control plane that was joined. */
  apiServer: Process | undefined;
  readonly #folder = scratchFolder();
  #etcd: Process | undefined;
  #connection: { readonly access: ControlPlaneAccess; readonly client: AdminClient } | undefined;
  readonly #tokens = { adminToken: randomUUID(), proxyToken: randomUUID() };

  private constructor(lanNumber: number) {
    this.host = new Host('control-plane', lanAddresses(lanNumber));
    this.kubeconfig = join(this.#folder, 'proxy.kubeconfig');
    this.adminKubeconfig = join(this.#folder, 'admin.kubeconfig');
    this.sourceFlags = [`--kubeconfig=${this.kubeconfig}`];
  }

  /** The flags go to kube-apiserver. */
  static async start(...flags: string[]): Promise<ControlPlane> {
    requirePrograms(['etcd', 'kube-apiserver']);
    const plane = new ControlPlane(2);
    try {
      const toPods = (node: NodeName): string =>
        `route add ${podCidrs(node).IPv4} via ${lanAddresses(10 + nodeNumber(node)).IPv4}`;
      await addLanBridge(plane.host, ...NODE_NAMES.map(toPods));
      plane.#startEtcd();
      await plane.startApiServer(...flags);
      return plane;
    } catch (error) {
      await plane.stop();
      throw error;
    }
  }

  /** Uses a control plane that runs elsewhere. `uplink` is a link of this process's namespace that leads to its bridge. */
  static async join(access: ControlPlaneAccess, uplink: string): Promise<ControlPlane> {
    const plane = new ControlPlane(3);
    execFileSync(programPath('ip'), ['link', 'set', uplink, 'netns', plane.host.namespace.path, 'name', 'uplink']);
    await addLanBridge(plane.host, 'link set uplink master lan up');
    plane.#connect(access);
    await eventually(() => plane.api.request('GET', '/readyz'), START_LIMIT_MS);
    return plane;
  }

  get access(): ControlPlaneAccess {
    return this.#connected().access;
  }

  get api(): AdminClient {
    return this.#connected().client;
  }

  /** Also starts it again after `apiServer.stop()`. Resolves once it is ready. */
  async startApiServer(...flags: string[]): Promise<void> {
    const file = (name: string): string => join(this.#folder, name);
    const address = this.host.addresses.IPv4;
    this.apiServer = this.host.spawn('kube-apiserver', [
      '--etcd-servers=http://127.0.0.1:2379',
      `--advertise-address=${address}`,
      `--secure-port=${API_PORT}`,
      `--cert-dir=${file('certificates')}`,
      `--token-auth-file=${file('tokens')}`,
      '--authorization-mode=RBAC',
      '--allow-privileged=true',
      '--service-account-issuer=lab',
      `--service-account-key-file=${file('signing.key')}`,
      `--service-account-signing-key-file=${file('signing.key')}`,
      `--service-cluster-ip-range=${both(SERVICE_CIDRS).join(',')}`,
      '--enable-priority-and-fairness=false',
      ...flags,
    ]);
    await eventually(async () => {
      const ended = [this.#etcd, this.apiServer].find((each) => each?.status !== undefined);
      if (ended) throw new FinalError(ended.exitReport);
      const certificateAuthority = readFileSync(file('certificates/apiserver.crt'), 'utf8');
      this.#connect({ address, port: API_PORT, certificateAuthority, ...this.#tokens });
      await this.api.request('GET', '/readyz');
      await this.api.request('GET', '/api/v1/namespaces/default/services/kubernetes');
    }, START_LIMIT_MS);
  }

  async apply(object: KubeObject): Promise<void> {
    const { status, ...rest } = object;
    const path = objectPath(object);
    await this.api.request('PATCH', `${path}?fieldManager=lab&force=true`, rest, 'application/apply-patch+yaml');
    // Server-side apply refuses a Node with two addresses of one type.
    if (status) await this.api.request('PATCH', `${path}/status`, { status }, 'application/merge-patch+json');
  }

  async delete(object: KubeObject): Promise<void> {
    try {
      await this.api.request('DELETE', objectPath(object));
    } catch (error) {
      if (errorCode(error) !== 'HTTP_404') throw error;
    }
  }

  async stop(): Promise<void> {
    this.#connection?.client.close();
    await this.host.close();
    rmSync(this.#folder, { recursive: true });
  }

  #startEtcd(): void {
    const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
    writeFileSync(join(this.#folder, 'signing.key'), privateKey.export({ type: 'sec1', format: 'pem' }));
    const { adminToken, proxyToken } = this.#tokens;
    const users = `${adminToken},admin,admin,system:masters\n${proxyToken},system:kube-proxy,kube-proxy\n`;
    writeFileSync(join(this.#folder, 'tokens'), users);
    // A lone member needs no heartbeat, and elects itself while the API server is still starting.
    const timing = ['--heartbeat-interval=150', '--election-timeout=750'];
    const env = { ETCD_UNSUPPORTED_ARCH: process.arch === 'x64' ? undefined : process.arch };
    const flags = [`--data-dir=${join(this.#folder, 'etcd')}`, '--unsafe-no-fsync', ...timing];
    this.#etcd = this.host.spawn('etcd', flags, { env });
  }

  #connect(access: ControlPlaneAccess): void {
    if (this.#connection?.access.certificateAuthority === access.certificateAuthority) return;
    this.#connection?.client.close();
    this.#connection = { access, client: new AdminClient(this.host, access) };
    writeFileSync(this.kubeconfig, kubeconfigText(access, access.proxyToken));
    writeFileSync(this.adminKubeconfig, kubeconfigText(access, access.adminToken));
  }

  #connected(): { readonly access: ControlPlaneAccess; readonly client: AdminClient } {
    if (!this.#connection) throw new Error('the API server has not started');
    return this.#connection;
  }
}

function kubeconfigText({ address, port, certificateAuthority }: ControlPlaneAccess, token: string): string {
  const cluster = {
    server: `https://${joinHostPort(address, port)}`,
    'certificate-authority-data': Buffer.from(certificateAuthority).toString('base64'),
  };
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'lab', cluster }],
    users: [{ name: 'lab', user: { token } }],
    contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'lab' } }],
    'current-context': 'lab',
  });
}
