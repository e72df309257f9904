// node dist/lab/guest/suite.js [ARGUMENTS OF lab/main.js]
// Runs scenarios in IPVS mode. Where that needs the guest, it is booted once.
import { join } from 'node:path';
import { describeError } from '../../base/errors.js';
import { runWithIpvs } from './with-ipvs.js';

const given = process.argv.slice(2);
const target = given.includes('--target') ? [] : ['--target', 'ipvs'];

process.exit(
  await runWithIpvs(join(import.meta.dirname, '..', 'main.js'), [...target, ...given]).catch((error: unknown) => {
    console.error(describeError(error));
    return 2;
  }),
);
