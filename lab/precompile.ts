// The scenarios start hundreds of proxies that each live for seconds, and spend much of that on parsing and compiling.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import type { Plugin } from 'esbuild';
import { PACKAGE_ROOT } from '../src/base/version.js';
import { FAIRLEAD } from '../src/conformance/index.js';
import { RELEASED_ENTRY } from './released.js';

/** Node's own modules and the addon become calls of `load`, made when the program first needs them. */
const loadLate: Plugin = {
  name: 'load-late',
  setup(bundler) {
    bundler.onResolve({ filter: /^(node:|koffi$)/ }, ({ path }) => ({ path, namespace: 'late' }));
    bundler.onLoad({ filter: /./, namespace: 'late' }, ({ path }) => ({
      contents: `module.exports = load(${JSON.stringify(path)})`,
    }));
  },
};

/**
 * `flags` turn compilers off. V8 takes cached code, Node's own included, only under the flags that it was made with,
 * so they are on while something loads.
 */
const launcher = (entry: string, flags: string): string => `
const { readFileSync } = require('fs');
const { setFlagsFromString } = require('v8');
const { Script } = require('vm');
const url = ${JSON.stringify(pathToFileURL(entry).href)};
const requireThere = require('module').createRequire(url);
function load(name) {
  setFlagsFromString('${flags.replaceAll('--no-', '--')}');
  const loaded = requireThere(name);
  setFlagsFromString('${flags}');
  return loaded;
}
const source = readFileSync(__dirname + '/source', 'latin1');
const script = new Script(source, { cachedData: readFileSync(__dirname + '/code') });
if (script.cachedDataRejected) throw new Error('V8 does not take the code in ' + __dirname);
script.runInThisContext()(load, load, { url, dirname: ${JSON.stringify(dirname(entry))}, resolve: (name) => require('url').pathToFileURL(requireThere.resolve(name)).href });
`;

/** Returns a script that runs the built program `entry` from V8's bytecode. */
async function precompile(entry: string, flags: string): Promise<string> {
  const { outputFiles } = await (await import('esbuild')).build({
    entryPoints: [entry],
    bundle: true,
    format: 'esm',
    platform: 'node',
    define: { 'import.meta': 'importMeta' },
    legalComments: 'none',
    minifyWhitespace: true,
    plugins: [loadLate],
    write: false,
  });
  // In ASCII it is read quickest. esbuild leaves other characters only in regular expressions.
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  const body = outputFiles.map(({ text }) => text.replace(/^#!.*/, '').replace(/[\u0080-\uffff]/g, escaped)).join('');
  const source = `(async function (load, require, importMeta) { 'use strict'; ${body} })`;
  setFlagsFromString('--no-lazy');
  const script = new Script(source);
  setFlagsFromString('--lazy');

  const name = createHash('sha256').update(`${entry} ${flags} ${process.version}`).digest('hex').slice(0, 8);
  const folder = join(PACKAGE_ROOT, 'build', 'precompiled', name);
  mkdirSync(folder, { recursive: true });
  // `doctor` knows the proxy by the script's name. The empty package.json makes it CommonJS.
  const files = { source, code: script.createCachedData(), 'package.json': '{}', fairlead: launcher(entry, flags) };
  for (const [file, content] of Object.entries(files)) {
    // Another lab may be reading it.
    const draft = join(folder, `${file}.${crypto.randomUUID()}`);
    writeFileSync(draft, content);
    renameSync(draft, join(folder, file));
  }
  return join(folder, 'fairlead');
}

/**
 * The variables with which a lab runs this build, and the last release if it has been built, from bytecode. In so short
 * a life the optimizer costs more than it saves.
 */
export async function precompiledPrograms(v8Flags = ['--no-opt']): Promise<NodeJS.ProcessEnv> {
  const flags = v8Flags.join(' ');
  return {
    FAIRLEAD_LAB_PROGRAM: await precompile(FAIRLEAD.command[1] ?? '', flags),
    ...(existsSync(RELEASED_ENTRY) && { FAIRLEAD_LAB_RELEASED: await precompile(RELEASED_ENTRY, flags) }),
  };
}
