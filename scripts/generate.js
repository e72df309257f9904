// Rewrites the files that are made from others. `npm test` fails while one of them is stale.
import { writeFileSync } from 'node:fs';
import { configurationPage } from './generated/configuration-page.js';
import { plainManifests } from './generated/plain-manifests.js';
import { main } from './setup/project.js';

await main(() => {
  for (const { path, text } of [configurationPage(), ...plainManifests()]) writeFileSync(path, text);
});
