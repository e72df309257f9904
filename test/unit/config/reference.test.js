import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { configurationPage } from '../../../scripts/generated/configuration-page.js';

test('the reference in docs/configuration.md is current', () => {
  const { path, text } = configurationPage();
  assert.equal(readFileSync(path, 'utf8'), text, 'run `npm run generate`');
});
