// Compiles src/ and lab/ to build/, for the tests, and bundles the program into dist/, which is all the code that ships.
// `npm run check` checks the types.
import { execFileSync } from 'node:child_process';
import { chmodSync, copyFileSync, existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const root = dirname(import.meta.dirname);

// For a global install from git, npm builds without the compiler, and passes its --global on to this command.
if (!existsSync(join(root, 'node_modules', 'typescript'))) {
  const flags = ['--global=false', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'];
  execFileSync('npm', ['ci', ...flags], { cwd: root, stdio: 'inherit' });
}

const compiler = join(dirname(createRequire(import.meta.url).resolve('typescript/package.json')), 'bin', 'tsc');

execFileSync(process.execPath, [compiler, '--noCheck'], { cwd: root, stdio: 'inherit' });

// Scenarios are found by listing a folder, so the output of a deleted source must not linger.
for (const file of readdirSync(join(root, 'build'), { recursive: true })) {
  const isOrphan = file.endsWith('.js') && !existsSync(join(root, file.replace(/\.js$/, '.ts')));
  if (isOrphan) rmSync(join(root, 'build', file));
}

rmSync(join(root, 'dist'), { recursive: true, force: true });

// An import of node:http reads all its properties, which from Node 22 on loads a WebSocket client: 6 MB and 50 ms.
const requireBuiltins = {
  name: 'require-builtins',
  setup(bundler) {
    // Imported on demand, the stand-in would have only a default export.
    bundler.onResolve({ filter: /^node:http$/ }, ({ kind }) =>
      kind === 'import-statement' ? { path: 'http', namespace: 'builtin' } : undefined,
    );
    // An ES module has no `require`, with which a bundled library asks for these.
    bundler.onResolve({ filter: /^(buffer|process)$/ }, ({ path }) => ({ path, namespace: 'builtin' }));
    bundler.onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule('node:${path}');`,
    }));
  },
};

// Finding and linking hundreds of modules would take a third of every start. What is imported on demand stays in a
// file of its own.
await (await import('esbuild')).build({
  absWorkingDir: root,
  entryPoints: ['build/src/cli/main.js'],
  outbase: 'build/src',
  outdir: 'dist',
  chunkNames: 'bundle/[name]-[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  external: Object.keys(JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')).dependencies),
  plugins: [requireBuiltins],
});
// These two are bundled. Every start reads YAML. And a global install from git unpacks dependencies while npm also
// rebuilds their folder, a race that the hundreds of files in zod lose on a busy machine.
for (const name of ['yaml', 'zod'])
  copyFileSync(join(root, 'node_modules', name, 'LICENSE'), join(root, 'dist', 'bundle', `${name}.LICENSE`));
chmodSync(join(root, 'dist', 'cli', 'main.js'), 0o755);
