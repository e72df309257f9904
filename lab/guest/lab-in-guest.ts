// Starts the running command again inside the guest. The control plane stays on the host, where it runs at full speed.
// The lab's driver comes along, since its sockets must be in the guest's namespaces.
import { copyFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ControlPlane, isolated, scratchFolder } from '../../src/conformance/index.js';
import { precompiledPrograms } from '../precompile.js';
import { QEMU_V8_FLAGS, runInGuest, withModules } from './guest.js';
import { chooseKernel, ensureGuestKernel, type KernelName } from './kernels.js';

const TAP = 'guest';
/** `base_slice_ns` replaced the others in Linux 6.6. Before 5.13 they were sysctls. */
const SLICES_MS = { latency_ns: 200, min_granularity_ns: 50, wakeup_granularity_ns: 50, base_slice_ns: 50 };

/** Set inside the guest, to the folder that it shares with the host. */
const sharedFolder = process.env.FAIRLEAD_LAB_SHARED;

export interface Place {
  readonly needsIpvs: boolean;
  /** Asks for the guest, whatever the host's kernel has. */
  readonly kernel?: string;
  readonly manifests?: boolean;
  /** The file on the host for what `work` passes to `save`. */
  readonly results?: string;
}

type Work = (controlPlane: ControlPlane | undefined, save: (results: unknown) => void) => Promise<number>;

/** Each switch between processes empties QEMU's caches of addresses and of translated jumps. */
function withLongTimeSlices(command: readonly string[]): string[] {
  const settings = Object.entries(SLICES_MS).flatMap(([name, milliseconds]) =>
    [`/sys/kernel/debug/sched/${name}`, `/proc/sys/kernel/sched_${name}`].map(
      (file) => `[ ! -e ${file} ] || echo ${milliseconds * 1e6} >${file}`,
    ),
  );
  const script = ['mount -t debugfs none /sys/kernel/debug', ...settings, 'exec "$@"'].join('; ');
  return ['sh', '-c', script, 'sh', ...command];
}

async function startAgainInGuest(kernel: KernelName, { manifests, results }: Place): Promise<number> {
  const sharedDirectory = scratchFolder();
  const v8Flags = kernel === 'user-mode' ? undefined : QEMU_V8_FLAGS;
  const [plane, programs] = await Promise.all([
    manifests ? undefined : ControlPlane.start(),
    precompiledPrograms(v8Flags),
  ]);
  if (plane) {
    await plane.host.ip(`tuntap add ${TAP} mode tap`, `link set ${TAP} master lan up`);
    writeFileSync(join(sharedDirectory, 'access.json'), JSON.stringify(plane.access));
  }
  const command = [process.execPath, ...(v8Flags ?? []), '--single-threaded', ...process.argv.slice(1)];
  const status = await runInGuest(kernel === 'user-mode' ? command : withLongTimeSlices(withModules(command)), {
    kernel,
    sharedDirectory,
    tap: plane && { name: TAP, namespace: plane.host.namespace.path },
    environment: { FAIRLEAD_LAB_SHARED: sharedDirectory, ...programs },
  });
  const saved = join(sharedDirectory, 'results.json');
  if (results && existsSync(saved)) copyFileSync(saved, results);
  return status;
}

/**
 * Runs `work` in private namespaces of a kernel that can do it: the host's, or else the guest's. Nothing is cleaned up,
 * since it all ends with the namespaces.
 */
export async function inLab(place: Place, work: Work): Promise<number> {
  const saveTo = (file: string | undefined) => (results: unknown) =>
    file && writeFileSync(file, JSON.stringify(results));
  if (sharedFolder) {
    const access = (): string => readFileSync(join(sharedFolder, 'access.json'), 'utf8');
    const plane = place.manifests ? undefined : await ControlPlane.join(JSON.parse(access()), 'eth0');
    return work(plane, saveTo(join(sharedFolder, 'results.json')));
  }
  const kernel = chooseKernel(place.kernel, place.needsIpvs);
  if (kernel) {
    ensureGuestKernel(kernel);
    return isolated(() => startAgainInGuest(kernel, place));
  }
  return isolated(async () => work(place.manifests ? undefined : await ControlPlane.start(), saveTo(place.results)));
}
