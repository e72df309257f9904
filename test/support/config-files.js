import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after } from 'node:test';
import { loadSettings } from '#built/config/load.js';

export const HEADER = 'apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n';

/** A folder that lasts as long as the test file. */
export const scratch = mkdtempSync(join(tmpdir(), 'fairlead-config-'));
after(() => rmSync(scratch, { recursive: true, force: true }));

let written = 0;

export function writeScratchFile(content) {
  const path = join(scratch, `file-${written++}.yaml`);
  writeFileSync(path, content);
  return path;
}

/** The flag for a new configuration file with these fields. */
export function configFlag(fields) {
  return `--config=${writeScratchFile(HEADER + fields)}`;
}

export function loadFields(fields, ...args) {
  return loadSettings([configFlag(fields), ...args]);
}
