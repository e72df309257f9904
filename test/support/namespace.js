import { execFileSync } from 'node:child_process';
import { networkInterfaces } from 'node:os';

/** Runs a program and returns its output. */
export function run(program, args, input) {
  return execFileSync(program, args, { encoding: 'utf8', input, maxBuffer: 1 << 30, stdio: 'pipe' });
}

/** Runs `ip` commands, one a line. */
export function ip(commands) {
  return run('ip', ['-batch', '-'], commands);
}

/** Call it before touching the kernel. It refuses a namespace in which any link but `lo` is up. */
export function requireOwnNamespace() {
  const links = JSON.parse(run('ip', ['-json', 'link']));
  const hasOnlyLoopbackUp = links.every((link) => link.ifname === 'lo' || !link.flags.includes('UP'));
  const hasOnlyLoopbackAddresses = Object.keys(networkInterfaces()).every((name) => name === 'lo');
  if (!hasOnlyLoopbackUp || !hasOnlyLoopbackAddresses) {
    throw new Error('This test changes the network. Run it through `npm test`, or under `unshare --net`.');
  }
  ip('link set lo up');
}
