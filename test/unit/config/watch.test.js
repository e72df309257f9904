import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { silentLogger } from '#built/base/log.js';
import { waitForValidChange } from '#built/config/watch.js';
import { HEADER, scratch } from '../../support/config-files.js';

/** A folder laid out as the kubelet lays out a ConfigMap, and a watch on its file. */
function watchConfigMap(t) {
  const folder = mkdtempSync(join(scratch, 'volume-'));
  const path = join(folder, 'config.conf');
  let revision = 0;
  const swap = (text) => {
    const name = `..${revision++}`;
    mkdirSync(join(folder, name));
    writeFileSync(join(folder, name, 'config.conf'), text);
    symlinkSync(name, join(folder, '..data_tmp'));
    renameSync(join(folder, '..data_tmp'), join(folder, '..data'));
  };
  swap(HEADER);
  symlinkSync('..data/config.conf', path);
  const errors = new EventEmitter();
  const log = { ...silentLogger, error: (_, { err }) => errors.emit('logged', err) };
  const stopping = new AbortController();
  t.after(() => stopping.abort());
  const changed = waitForValidChange(
    { path, text: HEADER },
    { flags: new Map(), log, signal: stopping.signal, periodMs: 1 },
  );
  const nextError = async () => (await once(errors, 'logged'))[0];
  return { path, swap, changed, nextError, stop: () => stopping.abort() };
}

test('a swapped ConfigMap is noticed', async (t) => {
  const { swap, changed } = watchConfigMap(t);
  swap(`${HEADER}mode: ipvs`);
  assert.equal(await changed, true);
});

test('a write in place is noticed', async (t) => {
  const { path, changed } = watchConfigMap(t);
  writeFileSync(path, 'mode: ipvs', { flag: 'a' });
  assert.equal(await changed, true);
});

test('a broken or missing file is reported, and the watch goes on until it is mended', async (t) => {
  const { path, swap, changed, nextError } = watchConfigMap(t);
  swap(`${HEADER}mode: nft`);
  assert.match(await nextError(), /config\.conf:3: mode: invalid value "nft"/);
  rmSync(path);
  assert.match(await nextError(), /no such file/);
  writeFileSync(path, `${HEADER}mode: nftables`);
  assert.equal(await changed, true);
});

test('the watch ends with the proxy', async (t) => {
  const { swap, changed, stop } = watchConfigMap(t);
  swap(HEADER);
  stop();
  assert.equal(await changed, false);
});
