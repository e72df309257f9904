// Asks a proxy to connect a socket onward, by HTTP's CONNECT or by SOCKS 5 (RFC 1928 and 1929).
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { unescape as decodePercents } from 'node:querystring';
import { addressBytes, canonicalAddress, familyOf, joinHostPort } from '../../base/address.js';
import { FairleadError } from '../../base/errors.js';
import type { Endpoint } from './proxy-rules.js';

const MAX_HEADER_BYTES = 16 * 1024;
const SOCKS = { version: 5, connect: 1, noLogin: 0, password: 2, passwordVersion: 1, IPv4: 1, name: 3, IPv6: 4 };

export function openTunnel(socket: Socket, proxy: URL, target: Endpoint, signal: AbortSignal): Promise<void> {
  const login =
    proxy.username === '' ? undefined : [proxy.username, proxy.password].map((part) => decodePercents(part));
  const read = (length: number) => readExactly(socket, length, signal);
  return (proxy.protocol.startsWith('socks') ? askSocks : askHttp)(socket, read, target, login);
}

type Read = (length: number) => Promise<Buffer>;

async function askHttp(socket: Socket, read: Read, target: Endpoint, login?: string[]): Promise<void> {
  const authority = joinHostPort(target.host, target.port);
  const lines = [`CONNECT ${authority} HTTP/1.1`, `Host: ${authority}`];
  if (login) lines.push(`Proxy-Authorization: Basic ${Buffer.from(login.join(':')).toString('base64')}`);
  socket.write(`${lines.join('\r\n')}\r\n\r\n`);
  let head = '';
  while (!/\n\r?\n$/.test(head.slice(-3)) && head.length < MAX_HEADER_BYTES) head += (await read(1)).toString('latin1');
  const status = /^HTTP\/1\.[01] (\d{3})/.exec(head)?.[1];
  if (!status?.startsWith('2')) throw refused(status ? `answered ${status}` : 'does not speak HTTP');
}

async function askSocks(socket: Socket, read: Read, target: Endpoint, login?: string[]): Promise<void> {
  const methods = login ? [SOCKS.noLogin, SOCKS.password] : [SOCKS.noLogin];
  socket.write(Buffer.from([SOCKS.version, methods.length, ...methods]));
  const [version, method = -1] = await read(2);
  if (version !== SOCKS.version) throw refused('does not speak SOCKS 5');
  if (!methods.includes(method)) throw refused('wants a login that we do not have');
  if (login && method === SOCKS.password) {
    socket.write(Buffer.from([SOCKS.passwordVersion, ...login.flatMap(withLength)]));
    if ((await read(2))[1] !== 0) throw refused('refused the user name and password');
  }
  const address = canonicalAddress(target.host);
  const host = address
    ? [SOCKS[familyOf(address)], ...addressBytes(address)]
    : [SOCKS.name, ...withLength(target.host)];
  socket.write(Buffer.from([SOCKS.version, SOCKS.connect, 0, ...host, target.port >> 8, target.port & 0xff]));
  const [, reply, , boundType] = await read(4);
  if (reply !== 0) throw refused(`answered with SOCKS error ${reply}`);
  const boundBytes = boundType === SOCKS.name ? (await read(1)).readUInt8() : boundType === SOCKS.IPv4 ? 4 : 16;
  await read(boundBytes + 2);
}

function withLength(text: string): number[] {
  return [Buffer.byteLength(text), ...Buffer.from(text)];
}

async function readExactly(socket: Socket, length: number, signal: AbortSignal): Promise<Buffer> {
  const bytes: number[] = [];
  while (bytes.length < length) {
    const byte: Buffer | null = socket.read(1);
    if (byte) bytes.push(byte.readUInt8());
    else if (socket.readableEnded || socket.destroyed) throw refused('closed the connection');
    else await readableOrClosed(socket, signal);
  }
  return Buffer.from(bytes);
}

async function readableOrClosed(socket: Socket, signal: AbortSignal): Promise<void> {
  const done = new AbortController();
  try {
    await Promise.race(['readable', 'close'].map((name) => once(socket, name, { signal: done.signal })));
  } finally {
    done.abort();
  }
  signal.throwIfAborted();
}

function refused(problem: string): FairleadError {
  return new FairleadError('PROXY_REFUSED', `the proxy ${problem}`);
}
