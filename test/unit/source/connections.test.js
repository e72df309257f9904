import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { test } from 'node:test';
import { createServer as createTlsServer } from 'node:tls';
import { describeError } from '#built/base/errors.js';
import { proxyFromEnvironment } from '#built/source/api/proxy-rules.js';
import { createTlsContexts } from '#built/source/credentials/credentials.js';
import { readCluster } from '#built/source/open.js';
import { base64, setEnvironment } from '../../support/source/follow.js';
import { authority, MockServer, serverCertificate } from '../../support/source/mock-server.js';
import { service } from '../../support/source/objects.js';

/** Takes each message of a handshake, gives the next reply, and then joins the client to the mock server. */
async function startRelay(t, mock, replies, create = createServer) {
  const relay = { heard: [], sockets: [] };
  const server = create(async (client) => {
    const upstream = connect(mock.port, '127.0.0.1');
    for (const socket of [client, upstream]) relay.sockets.push(socket.on('error', () => socket.destroy()));
    for (const reply of replies) {
      relay.heard.push((await once(client, 'data'))[0].toString('latin1'));
      client.write(reply);
    }
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => {
    server.close();
    for (const socket of relay.sockets) socket.destroy();
  });
  return Object.assign(relay, { host: `127.0.0.1:${server.address().port}` });
}

const readThrough = (mock, proxy, server = 'https://api.test:6443') =>
  readCluster({ kind: 'api', kubeconfig: mock.kubeconfig({}, { server, 'proxy-url': proxy }) });
const CONNECTED = 'HTTP/1.1 200 OK\r\nVia: test\r\n\r\n';

test('HTTPS_PROXY is asked to CONNECT, with its password', async (t) => {
  const mock = await MockServer.start(t, { objects: [service('web')] });
  const relay = await startRelay(t, mock, [CONNECTED]);
  setEnvironment(t, { HTTPS_PROXY: `me:p%40ss@${relay.host}`, NO_PROXY: '10.0.0.0/8' });
  assert.equal((await readThrough(mock, undefined)).services.length, 1);
  const expected = `CONNECT api.test:6443 HTTP/1.1\r\nHost: api.test:6443\r\nProxy-Authorization: Basic ${base64('me:p@ss')}\r\n\r\n`;
  assert.deepEqual(relay.heard, [expected]);
});

test('a proxy that speaks TLS leads to a server that is verified by its IPv6 address', async (t) => {
  const mock = await MockServer.start(t, { objects: [service('web')] });
  const relay = await startRelay(t, mock, [CONNECTED], (serve) => createTlsServer(serverCertificate, serve));
  setEnvironment(t, { SSL_CERT_FILE: mock.folder.write('roots.pem', authority.cert) });
  assert.equal((await readThrough(mock, `https://${relay.host}`, 'https://[::1]:6443')).services.length, 1);
  assert.match(relay.heard[0], /^CONNECT \[::1\]:6443 /);
});

test("a file of the system's authorities that cannot be read is named", (t) => {
  setEnvironment(t, { SSL_CERT_FILE: import.meta.dirname });
  const message = `cannot read the system's certificate authorities ${import.meta.dirname}`;
  assert.throws(() => createTlsContexts({}), { code: 'BAD_CREDENTIALS', message });
});

test('a SOCKS 5 proxy gets the login and the unresolved name', async (t) => {
  const mock = await MockServer.start(t, { objects: [service('web')] });
  const relay = await startRelay(t, mock, ['\x05\x02', '\x01\0', '\x05\0\0\x01\0\0\0\0\0\0']);
  assert.equal((await readThrough(mock, `socks5://me:pass@${relay.host}`)).services.length, 1);
  assert.deepEqual(relay.heard, ['\x05\x02\0\x02', '\x01\x02me\x04pass', '\x05\x01\0\x03\x08api.test\x19\x2b']);
});

test("a proxy's refusal is reported without its password", async (t) => {
  const mock = await MockServer.start(t);
  const relay = await startRelay(t, mock, ['HTTP/1.1 407 Who?\r\n\r\n']);
  const error = await readThrough(mock, `http://me:secret@${relay.host}`).catch(describeError);
  assert.equal(
    error,
    `cannot connect to https://api.test:6443 through the proxy http://${relay.host}: the proxy answered 407`,
  );
});

test('NO_PROXY takes domains, addresses, ports and CIDRs', () => {
  const cases = [
    ['api.corp.test', 'corp.test', true],
    ['corp.test', ' other , CORP.test ', true],
    ['corp.test', '.corp.test', false],
    ['api.corp.test', '*.corp.test', true],
    ['notcorp.test', 'corp.test', false],
    ['api.test:6443', 'api.test:443', false],
    ['api.test', 'api.test:443', true],
    ['10.96.0.1', '10.96.0.0/12', true],
    ['10.112.0.1', '10.96.0.0/12,0.1', false],
    ['[fd00::1]', 'fd00::/64', true],
    ['[fd00::1]', 'fd00:0::1', true],
    ['[fd00::1]:6443', '[fd00::1]:6443', true],
    ['api.test', '*', true],
    ['api.test', '', false],
    ['localhost', '', true],
    ['127.0.0.2', '', true],
  ];
  for (const [host, no_proxy, isDirect] of cases) {
    const proxy = proxyFromEnvironment(new URL(`https://${host}`), { https_proxy: 'proxy.test:3128', no_proxy });
    assert.equal(proxy?.href, isDirect ? undefined : 'http://proxy.test:3128/', `${host} with ${no_proxy}`);
  }
});

test('a connection that stops answering pings is replaced', async (t) => {
  const mock = await MockServer.start(t);
  const relay = await startRelay(t, mock, []);
  const kubeconfig = mock.kubeconfig({}, { server: `https://${relay.host}` });
  const follower = await (await mock.follow(t, { kubeconfig }, { pingAfterMs: 50, pingTimeoutMs: 300 })).ready();
  await mock.takeWatch('Service');
  for (const socket of relay.sockets) socket.unpipe();
  mock.put(service('late'));
  await follower.eventsUpTo('+Service default/late');
  await follower.logged(/no answer to a ping/);
});

test('a handshake that hangs is given up', async (t) => {
  const mock = await MockServer.start(t);
  const relay = await startRelay(t, mock, ['', '']);
  const kubeconfig = mock.kubeconfig({}, { server: `https://${relay.host}` });
  const follower = await mock.follow(t, { kubeconfig }, { connectMs: 50 });
  await follower.logged(/cannot connect to .*: no answer within 0.05 s/);
});
