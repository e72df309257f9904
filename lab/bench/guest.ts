// IPVS trials on a host without IPVS: the node runs in the guest, and the control plane stays here.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { FairleadError } from '../../src/base/errors.js';
import { type ControlPlane, SEARCH_PATH, scratchFolder } from '../../src/conformance/index.js';
import { hostHasIpvs } from '../../src/conformance/suite/features.js';
import { QEMU_V8_FLAGS, runInGuest, withModules } from '../guest/guest.js';
import { type Result, runTrial, type Trial } from './trial.js';

const TAP = 'to-guest';

export const needsGuest = (trial: Trial): boolean => trial.target === 'ipvs' && !hostHasIpvs();

export async function runAnywhere(plane: ControlPlane, trial: Trial, onStep: (step: string) => void): Promise<Result> {
  if (!needsGuest(trial)) return runTrial(plane, trial, onStep);
  const folder = scratchFolder();
  const file = join(folder, 'trial.json');
  writeFileSync(file, JSON.stringify({ access: plane.access, trial }));
  await plane.host.ip(`tuntap add ${TAP} mode tap`, `link set ${TAP} master lan up`, 'neigh flush dev lan');
  try {
    const command = withModules([process.execPath, ...QEMU_V8_FLAGS, join(import.meta.dirname, 'in-guest.js'), file]);
    const status = await runInGuest(command, {
      tap: { name: TAP, namespace: plane.host.namespace.path },
      sharedDirectory: folder,
      environment: { PATH: SEARCH_PATH },
      onOutput: (_, chunk) => onStep(`in the guest, ${String(chunk).trim()}`),
    });
    if (status !== 0) throw new FairleadError('BENCH_FAILED', `the trial in the guest ended with status ${status}`);
    return JSON.parse(readFileSync(file, 'utf8'));
  } finally {
    await plane.host.ip(`link del ${TAP}`);
    rmSync(folder, { recursive: true });
  }
}
