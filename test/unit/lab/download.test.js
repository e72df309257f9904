import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { downloadChecked } from '../../../scripts/setup/kubernetes.js';

test('a release is kept only with its published checksum', async (t) => {
  const files = {
    '/good': 'program',
    '/bad': 'tampered',
    '/sum': `${createHash('sha256').update('program').digest('hex')}  good\n`,
  };
  const server = createServer(({ url }, response) => response.writeHead(url in files ? 200 : 404).end(files[url]));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const folder = mkdtempSync(join(tmpdir(), 'download-'));
  t.after(() => server.close().closeAllConnections());
  t.after(() => rmSync(folder, { recursive: true }));
  const base = `http://127.0.0.1:${server.address().port}`;
  const download = (name) => downloadChecked(`${base}/${name}`, `${base}/sum`, join(folder, name));

  await download('good');
  await assert.rejects(download('bad'), /has the SHA-256 \w+, but \w+ is published/);
  await assert.rejects(download('absent'), /status 404/);
  assert.deepEqual(readdirSync(folder), ['good']);
  assert.equal(readFileSync(join(folder, 'good'), 'utf8'), 'program');
});
