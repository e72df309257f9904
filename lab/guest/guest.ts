// Runs a command on another real kernel than the host's: one that has IPVS, or an older one.
// The command runs as root and sees the host's files. What it writes stays in the guest's memory, and what it has
// read is cached, so files that change during the run belong in `sharedDirectory`.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { FairleadError } from '../../src/base/errors.js';
import { programPath } from '../../src/conformance/index.js';
import { buildInitramfs } from './initramfs.js';
import { ensureGuestKernel, type KernelName } from './kernels.js';
import { CONSOLE_FD, PORTS } from './machine.js';
import { QEMU } from './qemu.js';
import { USER_MODE } from './user-mode.js';

export interface GuestOptions {
  /** By default the distribution's own. */
  readonly kernel?: KernelName;
  /** Added to this process's own. */
  readonly environment?: NodeJS.ProcessEnv;
  /** Writable from both sides, at the same path. */
  readonly sharedDirectory?: string;
  /** An existing tap device, which becomes `eth0`, and the file of the network namespace that holds it. */
  readonly tap?: { readonly name: string; readonly namespace: string };
  /** By default, output goes to this process's own. */
  readonly onOutput?: (stream: 'stdout' | 'stderr', chunk: Buffer) => void;
  readonly signal?: AbortSignal;
}

/** QEMU must translate whatever V8 compiles, which costs more than it saves. Without it, a change takes half as long. */
export const QEMU_V8_FLAGS = ['--no-opt', '--no-sparkplug'];

const MODULES = [
  'nft_chain_nat nft_ct nft_fib_ipv4 nft_fib_ipv6 nft_hash nft_masq nft_nat nft_numgen nft_objref nft_reject_ipv4',
  'nft_reject_ipv6 nf_conntrack_netlink nfnetlink_log',
].join(' ');
const CONSOLE_TAIL_CHARACTERS = 4000;

/** Loads the usual modules first. On demand, each would cost every proxy a replay of its nftables batch. */
export function withModules(command: readonly string[], modules = MODULES): string[] {
  return ['sh', '-c', `modprobe -qa ${modules}; exec "$@"`, 'sh', ...command];
}

/** Resolves to the command's exit status. */
export async function runInGuest(command: readonly string[], options: GuestOptions = {}): Promise<number> {
  if (process.arch !== 'x64') {
    throw new FairleadError('GUEST_FAILED', 'The guest runs only on x86-64. Use a kernel that has ip_vs');
  }
  const busybox = programPath('busybox');
  if (spawnSync('ldd', [busybox]).status === 0) {
    throw new FairleadError('GUEST_FAILED', 'The guest needs a static busybox: apt-get install busybox-static');
  }
  const machine = options.kernel === 'user-mode' ? USER_MODE : QEMU;
  const kernel = ensureGuestKernel(options.kernel);
  const sharedDirectory = options.sharedDirectory && realpathSync(options.sharedDirectory);
  const folder = mkdtempSync(join(tmpdir(), 'fairlead-guest-'));
  const removeFolder = (): void => rmSync(folder, { recursive: true, force: true });
  process.once('exit', removeFolder);
  try {
    const own = { ...machine.environment(kernel), NODE_EXTRA_CA_CERTS: undefined };
    const environment = { ...process.env, ...own, ...options.environment };
    // The module takes its `hashsize` only from the first network namespace, and would fail to load from the command's.
    const job = {
      command: withModules(command, 'nf_conntrack'),
      environment,
      directory: process.cwd(),
      sharedDirectory,
    };
    const initramfs = buildInitramfs(folder, machine, kernel, busybox, job);
    const boot = machine.command(kernel, { folder, initramfs, tap: options.tap?.name, sharedDirectory });
    return await supervise(boot, options);
  } finally {
    process.off('exit', removeFolder);
    removeFolder();
  }
}

async function supervise(boot: readonly string[], { tap, signal, onOutput }: GuestOptions): Promise<number> {
  const isolation = tap ? ['nsenter', `--net=${tap.namespace}`] : ['unshare', '--net'];
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', ...isolation, ...boot], {
    env: { ...process.env, TMPDIR: undefined },
    stdio: ['ignore', 'pipe', 'pipe', 'pipe', 'pipe', 'pipe', 'pipe'],
    signal,
    killSignal: 'SIGKILL',
  });
  const listen = (fd: number, listener: (chunk: Buffer) => void): void => {
    (child.stdio[fd] as Readable).on('data', listener);
  };
  let status = '';
  let diagnostics = '';
  for (const fd of [process.stdout.fd, process.stderr.fd, CONSOLE_FD]) {
    listen(fd, (chunk) => {
      diagnostics = `${diagnostics}${chunk}`.slice(-CONSOLE_TAIL_CHARACTERS);
    });
  }
  for (const stream of ['stdout', 'stderr'] as const) {
    listen(CONSOLE_FD + PORTS[stream], (chunk) => (onOutput ? onOutput(stream, chunk) : process[stream].write(chunk)));
  }
  listen(CONSOLE_FD + PORTS.status, (chunk) => {
    status += chunk;
  });
  await once(child, 'close');
  if (status === '') throw new FairleadError('GUEST_FAILED', `The guest stopped early:\n${diagnostics}`);
  return Number(status);
}
