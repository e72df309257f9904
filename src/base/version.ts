import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** The folder that holds package.json, examples/ and deploy/, in a checkout and in an installed package alike. */
export const PACKAGE_ROOT: string = dirname(dirname(import.meta.dirname));

export const VERSION: string = JSON.parse(readFileSync(join(PACKAGE_ROOT, 'package.json'), 'utf8')).version;
