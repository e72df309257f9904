import assert from 'node:assert/strict';
import { test } from 'node:test';
import { lookInside } from '#built/diagnose/probe/pod-causes.js';

test("an endpoint is not taken for its client when its address is the start of the client's", async () => {
  const endpoint = { address: '10.244.1.2', port: 8080 };
  const client = { address: '10.244.1.21', port: 61000 };
  const frontend = { address: '10.96.0.10', port: 80, protocol: 'TCP' };
  const withoutRoutes = { route: async () => undefined, close: async () => undefined };
  const prober = { pods: { find: async () => ({ enter: async () => withoutRoutes }) } };
  const exchange = {
    request: { events: [{}], last: { source: client, destination: endpoint } },
    reply: { last: { source: frontend, destination: client } },
  };
  const home = { address: endpoint.address, pod: 'pod shop/web-0', isOwnPod: true };

  const cause = await lookInside(prober, home, { client, destination: frontend, exchange }, 0);

  assert.deepEqual(cause.evidence, ['it has no route to 10.244.1.21']);
});
