// A stand-in for npm's registry that serves the checkout's own node_modules, so that installing needs no network.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, dirname, join } from 'node:path';
import { PACKAGE_ROOT } from '#built/base/version.js';

const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));

function installedPackages() {
  return Object.keys(readJson(PACKAGE_ROOT, 'package-lock.json').packages)
    .filter((path) => path !== '' && existsSync(join(PACKAGE_ROOT, path)))
    .map((path) => ({ folder: join(PACKAGE_ROOT, path), manifest: readJson(PACKAGE_ROOT, path, 'package.json') }));
}

export async function startLocalRegistry() {
  const packages = installedPackages();
  const server = createServer((request, response) => {
    const [name, file] = decodeURIComponent(request.url.slice(1)).split('/-/');
    const releases = packages.filter(({ manifest }) => manifest.name === name);
    const wanted = releases.find(({ manifest }) => file?.endsWith(`-${manifest.version}.tgz`));
    if (wanted) {
      const archive = ['--create', '--directory', dirname(wanted.folder), basename(wanted.folder)];
      spawn('tar', archive, { stdio: ['ignore', 'pipe', 'inherit'] }).stdout.pipe(response);
    } else if (releases.length > 0 && file === undefined) {
      const versions = releases.map(({ manifest }) => {
        const tarball = `${url}${name}/-/${basename(name)}-${manifest.version}.tgz`;
        return [manifest.version, { ...manifest, dist: { tarball } }];
      });
      response.end(
        JSON.stringify({ name, 'dist-tags': { latest: versions[0][0] }, versions: Object.fromEntries(versions) }),
      );
    } else {
      response.writeHead(404).end('{}');
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}/`;
  return { url, close: () => server.close() };
}
