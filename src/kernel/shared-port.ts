// A TCP port that the next proxy can open before this one has closed it. Node 20 cannot set SO_REUSEPORT.

import { closeSync } from 'node:fs';
import { getSystemErrorMap } from 'node:util';
import koffi from 'koffi';
import { addressBytes, familyOf, joinHostPort } from '../base/address.js';
import { FairleadError } from '../base/errors.js';
import type { PortAddress } from '../base/http.js';
import { ADDRESS_FAMILY } from './netlink/framing.js';
import { bind, libc, NONBLOCK_CLOEXEC, SOL_SOCKET, setsockopt, socket } from './sockets/libc.js';

const SOCK_STREAM = 1;
const SO_REUSEADDR = 2;
const SO_REUSEPORT = 15;
const SO_ATTACH_REUSEPORT_CBPF = 51;
const IPPROTO_IPV6 = 41;
const IPV6_V6ONLY = 26;
const BPF_RETURN = 6;
const BACKLOG = 4096;

const listen = libc.func('int listen(int, int)');

/** `return 1`: of two listeners, the second gets every new connection, so the first closes with none in its queue. */
const PREFER_SECOND = new Uint32Array(new ArrayBuffer(8));
PREFER_SECOND.set([BPF_RETURN, 1]);

/** Returns a listening descriptor. Only a process of the same user that asks to share the port can. */
export function openSharedPort({ host, port, ipv6Only = false }: PortAddress): number {
  const family = familyOf(host);
  const address = Buffer.alloc(28);
  address.writeUInt16LE(ADDRESS_FAMILY[family]);
  address.writeUInt16BE(port, 2);
  addressBytes(host).copy(address, family === 'IPv4' ? 4 : 8);
  const program = new BigUint64Array([1n, koffi.address(PREFER_SECOND)]);
  const fd: number = socket(ADDRESS_FAMILY[family], SOCK_STREAM | NONBLOCK_CLOEXEC, 0);
  const set = (level: number, option: number, value: ArrayBufferView): boolean =>
    setsockopt(fd, level, option, value, value.byteLength) === 0;
  const isOpen =
    fd >= 0 &&
    set(SOL_SOCKET, SO_REUSEADDR, Int32Array.of(1)) &&
    set(SOL_SOCKET, SO_REUSEPORT, Int32Array.of(1)) &&
    (family === 'IPv4' || set(IPPROTO_IPV6, IPV6_V6ONLY, Int32Array.of(Number(ipv6Only)))) &&
    bind(fd, address, address.length) === 0 &&
    listen(fd, BACKLOG) === 0;
  if (isOpen) {
    // Each filter is compiled within a limit that containers share. Without one, the two listeners take turns.
    set(SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program);
    return fd;
  }
  const [code = 'EUNKNOWN', meaning] = getSystemErrorMap().get(-koffi.errno()) ?? [];
  if (fd >= 0) closeSync(fd);
  throw new FairleadError(code, `listen ${code}: ${meaning} ${joinHostPort(host, port)}`);
}
