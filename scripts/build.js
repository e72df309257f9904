// Emits dist/ without type checking, which `npm run check` does, and bundles the program.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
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

// Scenarios are found by listing dist/, so the output of a deleted source must not linger.
for (const file of readdirSync(join(root, 'dist'), { recursive: true })) {
  const isOrphan = file.endsWith('.js') && !existsSync(join(root, 'src', file.replace(/\.js$/, '.ts')));
  if (isOrphan) rmSync(join(root, 'dist', file));
}

const program = join(root, JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')).bin.fairlead);

/** The lab finds its scenarios and helper scripts by their paths. */
const leaveLabAlone = {
  name: 'leave-lab-alone',
  setup: (bundler) =>
    bundler.onResolve({ filter: /\/lab\// }, ({ path }) => ({
      path: path.replace(/.*?\/lab\//, '../lab/'),
      external: true,
    })),
};

// Finding and linking hundreds of modules would take a third of every start. Each output lies one folder below dist/,
// as `PACKAGE_ROOT` expects, and what is imported on demand stays in a file of its own.
await (await import('esbuild')).build({
  entryPoints: [program],
  outdir: join(root, 'dist'),
  entryNames: 'cli/[name]',
  chunkNames: 'bundle/[name]-[hash]',
  allowOverwrite: true,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  packages: 'external',
  plugins: [leaveLabAlone],
});
chmodSync(program, 0o755);
