import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fairlead } from '../../support/cli.js';
import { writeScratchFile } from '../../support/config-files.js';
import { ip, requireOwnNamespace, run } from '../../support/namespace.js';

requireOwnNamespace();

const NODE = {
  apiVersion: 'v1',
  kind: 'Node',
  metadata: { name: 'one' },
  status: { addresses: [{ type: 'InternalIP', address: '192.0.2.1' }] },
};

test('a probe says so when the kernel reports more than can be read', () => {
  const manifest = writeScratchFile(JSON.stringify(NODE));
  ip('address add 192.0.2.1/32 dev lo');
  const notes = () => {
    const { stdout, stderr } = fairlead('trace', '192.0.2.1:9', '--json', `--manifests=${manifest}`);
    assert.ok(stdout, stderr);
    return JSON.parse(stdout).notes.join('\n');
  };
  assert.doesNotMatch(notes(), /may be missing/);

  // The kernel reports each of these 40,000 steps before the probe's system call returns. They come after the
  // trace's last hook, which keeps its output short.
  const maze = `table ip maze {
    chain steps { ${'counter; '.repeat(200)} }
    chain late { type filter hook input priority ${2 ** 31 - 1}; ${'jump steps; '.repeat(200)} }
  }`;
  run('nft', [maze]);
  assert.match(notes(), /some hops may be missing: .*ENOBUFS/);
});
