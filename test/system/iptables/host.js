// A node in this test's own namespace. Its pods are addresses on `lo`, served by this process.
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after } from 'node:test';
import { mode } from '#built/dataplane/iptables/mode.js';
import { DATAPLANE_OPTIONS, Driver } from '../../support/changes.js';
import { ip, requireOwnNamespace, run } from '../../support/namespace.js';
import { service, slice } from '../../unit/model/cluster.js';

export const BACKENDS = ['nft', 'legacy'];

requireOwnNamespace();
export const folder = mkdtempSync(join(tmpdir(), 'fairlead-'));
process.env.XTABLES_LOCKFILE = join(folder, 'xtables.lock');
after(() => rmSync(folder, { recursive: true }));

ip(`address add 192.168.0.1/32 dev lo
route add local 10.244.0.0/16 dev lo
link add eth0 type veth peer name peer
link set eth0 up
link set peer up
route add default dev eth0 src 192.168.0.1
`);
const pods = createServer((socket) => socket.end(socket.localAddress));
await once(pods.listen(8080, '0.0.0.0').unref(), 'listening');

export const iptables = (backend, ...args) => run(`iptables-${backend}`, args);

/** Removes our rules, and leaves the kubelet's hint in one backend. */
export async function useBackend(backend) {
  for (const family of ['IPv4', 'IPv6']) await mode.cleanUp(family, DATAPLANE_OPTIONS);
  for (const each of BACKENDS) {
    run(`iptables-${each}-restore`, [], `*mangle\n${each === backend ? ':KUBE-IPTABLES-HINT - [0:0]\n' : ''}COMMIT\n`);
  }
}

export async function start(events, settings = {}) {
  const driver = await Driver.open(settings.mode ?? mode, 'IPv4', events, settings);
  driver.firstReport = await driver.sync();
  return driver;
}

export function serviceWithPods(name, clusterIP, addresses, fields = {}) {
  const endpoints = addresses.map((address) => ({ address, pod: address }));
  return [service(name, { clusterIPs: [clusterIP], ...fields }), slice(name, endpoints)];
}

/** The address of the pod that answers, or the error's code. */
export function dial(host, port = 80, localAddress = undefined) {
  return new Promise((resolve) => {
    const socket = connect({ host, port, localAddress });
    socket.once('data', (data) => resolve(String(data))).once('error', (error) => resolve(error.code));
  });
}

export async function dialInTurn(count, ...target) {
  const answers = [];
  while (answers.length < count) answers.push(await dial(...target));
  return answers;
}
