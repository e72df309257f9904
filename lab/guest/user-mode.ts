// Linux as a program. Under it Node runs at the processor's own speed, and only system calls and page faults are slow.
// The distributions' builds of it lack nftables for IPv4 and IPv6, so it is built here, from their kernel source.
import { execFileSync } from 'node:child_process';
import { createHash, randomInt } from 'node:crypto';
import { copyFileSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { PACKAGE_ROOT } from '../../src/base/version.js';
import { CONSOLE_FD, type Machine, PORTS } from './machine.js';
import { EDITS_OF_6_1 } from './user-mode-edits.js';

const OPTIONS = readFileSync(join(PACKAGE_ROOT, 'lab', 'guest', 'user-mode.config'), 'utf8')
  .replace(/#.*/g, '')
  .trim()
  .split(/\s+/);
const RECIPE = [OPTIONS, EDITS_OF_6_1].join();

/** It changes with the recipe, so that a new one is built. */
export const USER_MODE_FOLDER = `user-mode-${createHash('sha256').update(RECIPE).digest('hex').slice(0, 8)}`;

/** Leaves `image` and `lib/modules/<release>` in the folder. */
export function buildUserModeKernel(root: string): void {
  const work = join(root, 'work');
  const run = (program: string, ...args: string[]): string =>
    execFileSync(program, args, { cwd: work, encoding: 'utf8', stdio: 'pipe', env: { ...process.env, LC_ALL: 'C' } });
  mkdirSync(work);
  const [name] = /linux-source-\S+/.exec(run('apt-cache', 'depends', 'linux-source')) ?? [];
  if (!name) throw new Error('apt does not know linux-source: run apt-get update');
  console.error(`Building User-mode Linux from ${name}. That takes some minutes, once`);
  run('apt-get', 'download', name);
  run('dpkg-deb', '--extract', readdirSync(work).join(), 'package');
  run('sh', '-c', `tar --extract --strip-components=1 --file package/usr/src/${name}.tar.*`);
  for (const [file, statement, replacement] of name === 'linux-source-6.1' ? EDITS_OF_6_1 : []) {
    const source = readFileSync(join(work, file), 'utf8');
    if (!source.includes(statement)) throw new Error(`${file} of ${name} no longer has ${statement}`);
    writeFileSync(join(work, file), source.replace(statement, replacement));
  }
  writeFileSync(join(work, 'wanted'), OPTIONS.map((option) => `CONFIG_${option}=y\n`).join(''));
  const make = (...args: string[]): string => run('make', '--silent', 'ARCH=um', ...args);
  make('allnoconfig', 'KCONFIG_ALLCONFIG=wanted');
  // Kconfig ties iptables' security table to security modules, which it does not need.
  const securityTables = ['CONFIG_IP_NF_SECURITY=y', 'CONFIG_IP6_NF_SECURITY=y'];
  make(`--jobs=${availableParallelism()}`, 'KCFLAGS=-O1', ...securityTables, 'linux');
  copyFileSync(join(work, 'linux'), join(root, 'image'));

  // With these lists, modprobe succeeds for what is built in.
  const release = make('kernelrelease').trim();
  const modules = join(root, 'lib', 'modules', release);
  mkdirSync(modules, { recursive: true });
  for (const list of ['modules.builtin', 'modules.builtin.modinfo'])
    copyFileSync(join(work, list), join(modules, list));
  run('depmod', '--basedir', root, release);
  rmSync(work, { recursive: true });
}

/**
 * Each system call passes between two processes of the host, which is quickest on one core. Guests that run side by
 * side are given different numbers.
 */
function chooseCore(): number {
  const [, list = ''] = /^Cpus_allowed_list:\s*(.*)/m.exec(readFileSync('/proc/self/status', 'utf8')) ?? [];
  const cores = list.split(',').flatMap((range) => {
    const [first = 0, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
  return cores[Number(process.env.FAIRLEAD_LAB_GUEST_NUMBER ?? randomInt(cores.length)) % cores.length] ?? 0;
}

export const USER_MODE: Machine = {
  environment: () => ({ FAIRLEAD_LAB_STRETCH: '3' }),
  drivers: [],
  mount: (_, path, target) => `mount -t hostfs -o ${path} host ${target}`,
  portPrefix: '/dev/tty',
  halt: 'poweroff',
  command: ({ image }, { folder, initramfs, tap }) => [
    // Its helper processes outlive it when it is killed.
    ...['unshare', '--pid', '--fork', '--kill-child', 'sh', '-c', '"$@"; exit', 'sh'],
    ...['taskset', '--cpu-list', String(chooseCore())],
    ...[image, `initrd=${initramfs}`, `uml_dir=${folder}`, 'mem=3G', 'quiet', 'con=null'],
    ...[0, ...Object.values(PORTS)].map((number) => `con${number}=null,fd:${CONSOLE_FD + number}`),
    ...['nf_conntrack.hashsize=16384', 'dummy.numdummies=0'],
    ...(tap ? [`vec0:transport=tap,ifname=${tap},vec=0`] : []),
  ],
};
