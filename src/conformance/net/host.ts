import { readFileSync, writeFileSync } from 'node:fs';
import { type IncomingHttpHeaders, request } from 'node:http';
import type { Socket as Stream } from 'node:net';
import { text } from 'node:stream/consumers';
import { addressBytes, type Family, familyOf, formatPeer, type Peer } from '../../base/address.js';
import { errorCode, FairleadError } from '../../base/errors.js';
import { Namespace } from '../../kernel/sockets/namespace.js';
import { Socket } from '../../kernel/sockets/socket.js';
import { stretched, until } from '../wait.js';
import { Process, type ProcessOptions } from './process.js';
import { Server, type ServerOptions } from './server.js';

/** One value for each family. */
export type Dual<T = string> = Readonly<Record<Family, T>>;

/** Whoever sends a probe: a host, or a host with a chosen source address. */
export interface Client {
  readonly name: string;
  readonly host: Host;
  readonly addresses: Dual;
  /** False when the kernel picks the source address, as it does for most programs. */
  readonly bindsAddress: boolean;
  owns(address: string): boolean;
}

export interface HttpAnswer {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: string;
}

const HOST_SYSCTLS = {
  // Addresses must work as soon as a link is up.
  'ipv6/conf/all/accept_dad': 0,
  'ipv6/conf/default/accept_dad': 0,
  'ipv6/conf/default/router_solicitations': 0,
  // A rate limit on ICMP errors would make refusals look like drops.
  'ipv4/icmp_ratelimit': 0,
  'ipv4/icmp_ratemask': 0,
  'ipv6/icmp/ratelimit': 0,
  'ipv6/icmp/ratemask': 0,
  // A redirect would take later packets around the node under test.
  'ipv4/conf/all/send_redirects': 0,
  'ipv4/conf/default/send_redirects': 0,
  'ipv6/conf/default/accept_redirects': 0,
  // A new namespace inherits these from the machine.
  'ipv4/ip_forward': 0,
  'ipv4/conf/all/rp_filter': 0,
  'ipv4/conf/default/rp_filter': 0,
  'ipv4/conf/all/route_localnet': 0,
};

/** A network namespace that stands for a machine or a pod. */
export class Host implements Client {
  readonly name: string;
  readonly addresses: Dual;
  readonly bindsAddress = false;
  readonly namespace: Namespace;
  /** Further addresses that `owns` accepts. */
  readonly otherAddresses = new Set<string>();
  /** Added to the environment of every program that runs here. */
  readonly env: Record<string, string> = {};
  readonly #servers = new Set<Server>();
  readonly #processes = new Set<Process>();

  constructor(name: string, addresses: Dual, namespace = new Namespace()) {
    this.name = name;
    this.namespace = namespace;
    this.addresses = addresses;
    this.setSysctls(HOST_SYSCTLS);
  }

  get host(): Host {
    return this;
  }

  owns(address: string): boolean {
    return this.addresses[familyOf(address)] === address || this.otherAddresses.has(address);
  }

  /** This host as a client that sends from the given addresses. */
  from(addresses: Dual, name = `${this.name} as ${addresses.IPv4}`): Client {
    const owns = (address: string): boolean => addresses[familyOf(address)] === address;
    return { name, host: this, addresses, bindsAddress: true, owns };
  }

  /** Names are paths below /proc/sys/net, such as `ipv4/ip_forward`. */
  setSysctls(values: Readonly<Record<string, string | number>>): void {
    this.namespace.enter(() => {
      for (const [name, value] of Object.entries(values)) writeFileSync(`/proc/sys/net/${name}`, `${value}\n`);
    });
  }

  sysctl(name: string): string {
    return this.namespace.enter(() => readFileSync(`/proc/sys/net/${name}`, 'utf8')).trim();
  }

  /** A file below /proc/net as this host sees it. */
  procNet(name: string): string {
    return this.namespace.enter(() => readFileSync(`/proc/thread-self/net/${name}`, 'utf8'));
  }

  /** For a file that exists only once its module is loaded. */
  procNetOrEmpty(name: string): string {
    try {
      return this.procNet(name);
    } catch (error) {
      if (errorCode(error) === 'ENOENT') return '';
      throw error;
    }
  }

  /** Even with duplicate detection off, a new IPv6 address is unusable until a kernel worker has added its local route. */
  awaitAddresses({ IPv6 }: Dual): Promise<void> {
    const localRoute = new RegExp(`^${addressBytes(IPv6).toString('hex')} 80 .* 8\\w{7} +\\S+$`, 'm');
    return until(`${this.name} can use ${IPv6}`, () => localRoute.test(this.procNet('ipv6_route')));
  }

  /** Starts a program, which ends with this host at the latest. */
  spawn(program: string, args: readonly string[], options: ProcessOptions = {}): Process {
    const started = new Process(this.namespace, program, args, { ...options, env: { ...this.env, ...options.env } });
    this.#processes.add(started);
    void started.ended.then(() => this.#processes.delete(started));
    return started;
  }

  /** Runs a program to its end and returns its output. Throws unless it succeeds. */
  async run(program: string, args: readonly string[], options?: ProcessOptions): Promise<string> {
    const started = this.spawn(program, args, options);
    if ((await started.ended) === 0) return started.stdout;
    throw new FairleadError('LAB_PROGRAM', `on ${this.name}, ${started.exitReport}`);
  }

  /** Runs `ip` commands in one process. */
  ip(...commands: readonly string[]): Promise<string> {
    return this.run('ip', ['-batch', '-'], { input: `${commands.join('\n')}\n` });
  }

  nft(script: string): Promise<string> {
    return this.run('nft', ['-f', '-'], { input: script });
  }

  /** Starts a server that probes can reach. It answers with this host's name unless it is given another. */
  serve(options: Omit<ServerOptions, 'name'> & { readonly name?: string }): Server {
    const server = new Server(this.namespace, { name: this.name, ...options });
    this.#servers.add(server);
    return server;
  }

  /** A TCP connection from this host. A failure to connect comes as an `error` event. */
  dial(peer: Peer): Stream {
    const socket = Socket.open(this.namespace, familyOf(peer.address), 'TCP');
    const code = socket.connect(peer) ?? socket.takeError();
    const stream = socket.toStream();
    // Node's HTTP client listens for errors only from the next tick on.
    const where = formatPeer(peer);
    if (code) setImmediate(() => stream.destroy(new FairleadError(code, `connect to ${where}: ${code}`)));
    return stream;
  }

  get(peer: Peer, path: string): Promise<HttpAnswer> {
    return new Promise((resolve, reject) => {
      const signal = AbortSignal.timeout(stretched(10_000));
      const options = { host: peer.address, port: peer.port, path, signal, createConnection: () => this.dial(peer) };
      request(options, (response) => {
        const { statusCode: status = 0, headers } = response;
        text(response).then((body) => resolve({ status, headers, body }), reject);
      })
        .on('error', reject)
        .end();
    });
  }

  async close(): Promise<void> {
    for (const server of this.#servers) server.close();
    await Promise.all([...this.#processes].map((each) => each.stop('SIGKILL')));
    this.namespace.close();
  }
}
