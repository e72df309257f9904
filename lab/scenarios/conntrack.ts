import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { FAMILIES, type Family, type Peer } from '../../src/base/address.js';
import {
  all,
  describeTarget,
  type Lab,
  nextSourcePort,
  openClient,
  POD_PORT,
  probe,
  type Scenario,
  type Service,
  TCP_PATHS,
  UDP_PATHS,
  until,
  whoAnswered,
} from '../../src/conformance/index.js';
import { Socket } from '../../src/kernel/sockets/socket.js';

const TFTP_PORT = 69;
const READ_REQUEST = Buffer.from('\0\x01file\0octet\0', 'latin1');
const HELPER = `table inet tftp {
  ct helper tftp { type "tftp" protocol udp; }
  chain assign { type filter hook prerouting priority -150; udp dport ${TFTP_PORT} ct helper set "tftp"; }
}`;

/** Resolves to who sent the next datagram. */
async function senderTo(socket: Socket): Promise<Peer> {
  let peer: Peer | undefined;
  await until('a datagram arrives', () => {
    const received = socket.receive();
    peer = received && 'peer' in received ? received.peer : undefined;
    return peer;
  });
  return peer as Peer;
}

/** The server answers from a new port, which only conntrack's helper ties to the request. Returns one more exchange. */
async function startTransfer(lab: Lab, service: Service, family: Family): Promise<() => Promise<void>> {
  const { c1 } = lab.pods;
  // Masqueraded, so that the transfer's own destination is translated, like that of a flow to a Service.
  const target = service.loadBalancer({ family, protocol: 'UDP' });
  const client = openClient(lab.outside.via('b'), target, {}).socket;
  const [listener, data] = [TFTP_PORT, nextSourcePort()].map((port) => {
    const socket = Socket.open(c1.namespace, family, 'UDP');
    socket.bind({ address: c1.addresses[family], port });
    return socket;
  }) as [Socket, Socket];
  for (const socket of [client, listener, data]) lab.defer(() => socket.close());
  client.send(READ_REQUEST, target);
  const reader = await senderTo(listener);
  return async () => {
    data.send(Buffer.from('block'), reader);
    const writer = await senderTo(client);
    assert.equal(writer.address, target.address, 'the block does not come from the Service');
    client.send(Buffer.from('ack'), writer);
    await senderTo(data);
  };
}

async function relatedFlows(lab: Lab): Promise<void> {
  const { b } = lab.nodes;
  const { a1, a2, b2, c1 } = lab.pods;
  if (existsSync('/proc/modules')) await b.run('modprobe', ['nf_nat_tftp']);
  await b.nft(HELPER);
  lab.defer(() => b.nft('delete table inet tftp'));
  const [tftp, other] = await all([
    lab.service({
      type: 'LoadBalancer',
      ports: [{ protocol: 'UDP', port: TFTP_PORT, targetPort: TFTP_PORT }],
      endpoints: [c1],
    }),
    lab.service({ type: 'NodePort', endpoints: [a1] }),
  ]);
  const exchanges = await all(FAMILIES.map((family) => startTransfer(lab, tftp, family)));
  // These move only once the proxy has been through the table.
  const witnesses = UDP_PATHS.map((path) => lab.flow(b2, other.clusterIP(path)));
  const expectTransfersWith = async (receiver: typeof a1): Promise<void> => {
    await all(witnesses.map((flow) => flow.expectReceiver(receiver)));
    await all(exchanges.map((exchange) => exchange()));
  };
  await expectTransfersWith(a1);
  await other.update({ endpoints: [a2] });
  await expectTransfersWith(a2);
  await b.proxy.stop();
  await other.write({ endpoints: [a1] });
  b.proxy.start();
  await lab.settle();
  await expectTransfersWith(a1);
}

async function deadEndpoint(lab: Lab): Promise<void> {
  const { a2, b1, c1 } = lab.pods;
  await a2.nft(`table inet deaf { chain input { type filter hook input priority 0; tcp dport ${POD_PORT} drop; }; }`);
  lab.defer(() => a2.nft('delete table inet deaf'));
  const web = await lab.service({ type: 'LoadBalancer', endpoints: [a2] });
  const tries = TCP_PATHS.flatMap((path) =>
    [b1, b1.node, lab.outside.via('b')].flatMap((client) =>
      [web.loadBalancer(path), web.nodePort(b1.node, path)].map((target) => {
        const sourcePort = nextSourcePort();
        const again = async (): Promise<string> => whoAnswered(await probe(client, target, { sourcePort }));
        return { again, route: `${client.name} → ${describeTarget(target)}` };
      }),
    ),
  );
  assert.deepEqual(new Set(await all(tries.map(({ again }) => again()))), new Set(['dropped']));
  await web.update({ endpoints: [c1] });
  await all(tries.map(({ again, route }) => until(`${route} connects`, async () => (await again()) === 'c1')));
}

export const scenarios: Scenario[] = [
  {
    id: 'udp-related-flow',
    title: 'A TFTP transfer goes on while another UDP Service changes, and while the proxy restarts',
    tier: 'fairlead',
    run: relatedFlows,
  },
  {
    id: 'tcp-dead-endpoint',
    title: 'A TCP client that retries from one port reaches the pod that replaces one that never answered',
    tier: 'fairlead',
    run: deadEndpoint,
  },
];
