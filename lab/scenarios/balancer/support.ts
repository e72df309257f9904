// A cluster with the built-in load balancer, whose pool lies in the nodes' subnet.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import {
  type ControlPlane,
  type Dual,
  eventually,
  FAIRLEAD,
  type Lab,
  type Launch,
  type Launches,
  lanAddresses,
  type Node,
  type NodeName,
  type Process,
  whoClaims,
} from '../../../src/conformance/index.js';

export const POOL_FLAG = '--lb-addresses=192.168.50.210-192.168.50.250,fd00:50::210-fd00:50::250';

export function onEveryNode(...flags: string[]): Launches {
  const launch: Launch = { flags };
  return { a: launch, b: launch, c: launch };
}

export const BALANCED = onEveryNode(POOL_FLAG);

let addressesTaken = 0;

/** The first in MetalLB's order, worked out here so that the tests hold the product to it. */
export function firstInOrder(address: string, names: readonly NodeName[] = ['a', 'b', 'c']): NodeName | undefined {
  const digestOf = (name: string): string => createHash('sha256').update(`${name}#${address}`).digest('hex');
  return names.toSorted((one, other) => (digestOf(one) < digestOf(other) ? -1 : 1))[0];
}

/** Addresses of the pool that lately no scenario has used, and for which that node stands first. */
export function addressesLedBy({ name }: Node): Dual {
  const pool = Array.from({ length: 41 }, (_, index) => lanAddresses(210 + index));
  const turn = addressesTaken++;
  const pick = (family: keyof Dual): string => {
    const led = pool.map((each) => each[family]).filter((address) => firstInOrder(address) === name);
    return led[turn % led.length] ?? assert.fail(`${name} leads no address`);
  };
  return { IPv4: pick('IPv4'), IPv6: pick('IPv6') };
}

/** Waits until exactly one node answers for the address, and resolves to it. */
export function announcerOf(
  lab: Lab,
  address: string,
  among: readonly Node[] = Object.values(lab.nodes),
): Promise<Node> {
  return eventually(async () => {
    const names = await whoClaims(lab, address);
    const node = among.find(({ name }) => name === names[0]);
    assert.ok(
      node && names.length === 1,
      `${address} is answered for by [${names}], not by one of ${among.map(({ name }) => name)}`,
    );
    return node;
  });
}

/** The switch drops all of the node's frames, and its link stays up. Returns the way back. */
export async function cutOff(lab: Lab, { name }: Node): Promise<() => Promise<unknown>> {
  const heal = (): Promise<string> => lab.cluster.router.ip(`link set to-${name} arp on master lan`);
  lab.defer(heal);
  // The router would answer ARP on the loose port, and the node would rightly take the others for dead.
  await lab.cluster.router.ip(`link set to-${name} arp off nomaster`);
  return heal;
}

export function startAllocator(lab: Lab, ...flags: string[]): Process {
  const [program = '', ...args] = FAIRLEAD.command;
  const { host, adminKubeconfig } = lab.controlPlane;
  const allocator = host.spawn(program, [...args, 'allocate', `--kubeconfig=${adminKubeconfig}`, ...flags]);
  lab.defer(() => {
    allocator.signal('SIGCONT');
    return allocator.stop();
  });
  return allocator;
}

/** Of an account in kube-system. With a `node` it names that node, as the token of a pod there does. */
export async function tokenOf({ api }: ControlPlane, account: string, node?: string): Promise<string> {
  const spec = { boundObjectRef: node && { apiVersion: 'v1', kind: 'Node', name: node } };
  const path = `/api/v1/namespaces/kube-system/serviceaccounts/${account}/token`;
  return (await api.request<{ status: { token: string } }>('POST', path, { spec })).status.token;
}
