// A stand-in for the kubelet and the container runtime. It runs a pod's containers on a node of the lab with the
// command, environment, files, token and capabilities that the spec gives them. The image is the built checkout,
// mounted where the Dockerfile puts it. Seccomp, cgroups and the image's own programs are not modelled.
import { existsSync, mkdirSync, mkdtempSync, realpathSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { PACKAGE_ROOT } from '#built/base/version.js';

const SERVICE_ACCOUNT = '/run/secrets/kubernetes.io/serviceaccount';
const INSTALLED = '/opt/fairlead';
/** These belong to the whole machine, so not even a privileged container may write them here. */
const MACHINE_WIDE = ['/sys', '/proc/sys/net/netfilter/nf_conntrack_max'];

const quote = (word) => `'${word.replaceAll("'", `'"'"'`)}'`;
const shell = (...words) => words.map(quote).join(' ');
const readOnly = (path) => `${shell('mount', '--bind', path, path)}; ${shell('mount', '-o', 'remount,bind,ro', path)}`;

export class PodRunner {
  #api;
  #node;
  #folder;
  #certificateAuthority;

  constructor(lab, node) {
    this.#api = lab.controlPlane.api;
    this.#certificateAuthority = lab.controlPlane.access.certificateAuthority;
    this.#node = node;
    this.#folder = mkdtempSync(join(lab.cluster.folder, 'pod-'));
  }

  /** Has the API server admit a pod of the DaemonSet, writes its volumes, and runs its init containers. */
  async prepare(name) {
    const { spec } = await this.#api.request('GET', `/apis/apps/v1/namespaces/kube-system/daemonsets/${name}`);
    const pod = { metadata: { name }, spec: spec.template.spec };
    await this.#api.request('POST', '/api/v1/namespaces/kube-system/pods?dryRun=All', pod);
    this.spec = pod.spec;
    const { status } = await this.#request('POST', `serviceaccounts/${this.spec.serviceAccountName}/token`, {
      spec: {},
    });
    this.#writeVolume('account', { token: status.token, 'ca.crt': this.#certificateAuthority });
    for (const { name: volume, configMap } of this.spec.volumes.filter((each) => each.configMap)) {
      this.#writeVolume(volume, (await this.#request('GET', `configmaps/${configMap.name}`)).data);
    }
    for (const container of this.spec.initContainers ?? []) {
      const launch = await this.#launchOf(container);
      const init = this.#node.proxy.spawn([], launch);
      if ((await init.ended) !== 0) throw new Error(init.obituary);
    }
  }

  /** Runs the first container as the node's proxy. */
  async start() {
    await this.#node.proxy.restart(await this.#launchOf(this.spec.containers[0]));
  }

  fileOf(volume, key) {
    return join(this.#folder, volume, key);
  }

  #request(method, path, body) {
    return this.#api.request(method, `/api/v1/namespaces/kube-system/${path}`, body);
  }

  #writeVolume(volume, data) {
    mkdirSync(join(this.#folder, volume), { recursive: true });
    for (const [key, text] of Object.entries(data)) writeFileSync(this.fileOf(volume, key), text);
  }

  async #launchOf(container) {
    const env = { XTABLES_LOCKFILE: undefined };
    for (const variable of container.env ?? []) env[variable.name] = await this.#valueOf(variable);
    const words = [...container.command, ...(container.args ?? [])];
    const command = words.map((word) => word.replace(/\$\((\w+)\)/g, (_, name) => env[name]));
    const { privileged, capabilities, readOnlyRootFilesystem } = container.securityContext;
    const kept = capabilities?.add.map((name) => `+${name.toLowerCase()}`);
    const script = [
      ...mountCommands(this.#mountsOf(container), mkdtempSync(join(this.#folder, 'root-'))),
      ...(privileged ? MACHINE_WIDE : ['/sys', '/proc/sys']).filter(existsSync).map(readOnly),
      readOnlyRootFilesystem ? 'mount -o remount,bind,ro /' : ':',
      'cd /; PATH=/usr/local/bin:$PATH',
      `exec ${privileged ? '' : `setpriv --no-new-privs --bounding-set=-all,${kept}`} ${shell(...command)}`,
    ].join('\n');
    const inOwnMounts = ['unshare', '--mount', '--propagation=private', 'sh', '-ec', script, container.name];
    return { env, program: { name: container.name, isFairlead: true, command: inOwnMounts } };
  }

  async #valueOf({ value, valueFrom }) {
    if (valueFrom?.fieldRef?.fieldPath === 'spec.nodeName') return this.#node.name;
    const reference = valueFrom?.configMapKeyRef;
    return reference ? (await this.#request('GET', `configmaps/${reference.name}`)).data[reference.key] : value;
  }

  #mountsOf({ volumeMounts }) {
    const mounts = new Map([[SERVICE_ACCOUNT, join(this.#folder, 'account')]]);
    for (const name of ['dist', 'node_modules', 'package.json']) {
      mounts.set(join(INSTALLED, name), realpathSync(join(PACKAGE_ROOT, name)));
    }
    for (const { name, mountPath, subPath = '' } of volumeMounts) {
      const { configMap, hostPath } = this.spec.volumes.find((volume) => volume.name === name);
      if (hostPath?.type === 'FileOrCreate') this.#writeVolume(name, { file: '' });
      if (configMap || hostPath.type) mounts.set(mountPath, this.fileOf(name, configMap ? subPath : 'file'));
    }
    return mounts;
  }
}

/** Mount points are laid over the machine's folders from `stage`, so that nothing is created in those. */
function mountCommands(mounts, stage) {
  const covered = new Set(['/usr/local/bin']);
  mkdirSync(join(stage, '/usr/local/bin'), { recursive: true });
  for (const name of ['fairlead', 'kube-proxy']) {
    symlinkSync(join(INSTALLED, 'dist/cli/main.js'), join(stage, '/usr/local/bin', name));
  }
  for (const [target, source] of mounts) {
    const isFolder = statSync(source).isDirectory();
    mkdirSync(join(stage, isFolder ? target : dirname(target)), { recursive: true });
    if (!isFolder) writeFileSync(join(stage, target), '');
    if (!target.startsWith('/run/')) covered.add(target.match(/^\/(?:var\/)?[^/]+/)[0]);
  }
  return [
    ...[...covered].map((path) =>
      shell('mount', '-t', 'overlay', '-o', `lowerdir=${stage}${path}:${path}`, 'overlay', path),
    ),
    shell('mount', '--bind', join(stage, 'run'), '/run'),
    ...[...mounts].map(([target, source]) => shell('mount', '--bind', source, target)),
  ];
}
