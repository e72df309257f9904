import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { PACKAGE_ROOT } from '#built/base/version.js';
import { findProgram, KUBERNETES_CACHE } from '#built/conformance/programs.js';
import { SetupError } from '../setup/project.js';

const DEPLOY = join(PACKAGE_ROOT, 'deploy');
const ORIGIN = '# Rendered from deploy/chart by `npm run generate`.';

const MANIFESTS = [
  {
    name: 'fairlead.yaml',
    options: [],
    advice: [
      'Before applying it, set the image below, and say where nodes reach the API server:',
      '  kubectl -n kube-system create configmap fairlead-api-server --from-literal=host=HOST --from-literal=port=6443',
    ],
  },
  {
    name: 'hand-back.yaml',
    options: ['--set=handBack=true', '--show-only=templates/daemonset.yaml'],
    advice: [
      'Applied over fairlead.yaml, it stops the proxy, and removes its rules once kube-proxy has written its own.',
      'Set the image first. Once it has rolled out, delete all that fairlead.yaml made.',
    ],
  },
  {
    name: 'cleanup.yaml',
    options: ['--set=cleanup=true', '--show-only=templates/daemonset.yaml'],
    advice: [
      "Applied over fairlead.yaml, it stops the proxy and removes every node's rules. Set the image first.",
      'Once it has rolled out, delete all that fairlead.yaml made, and then start kube-proxy.',
    ],
  },
];

/** The chart as plain YAML. */
export function plainManifests() {
  const helm = findProgram('helm');
  if (!helm) throw new SetupError(`helm is neither on PATH nor in ${KUBERNETES_CACHE}, where \`npm test\` puts it.`);
  const common = ['--namespace=kube-system', '--set=apiServer.configMap=fairlead-api-server'];
  return MANIFESTS.map(({ name, options, advice }) => {
    const args = ['template', 'fairlead', join(DEPLOY, 'chart'), ...common, ...options];
    const rendered = execFileSync(helm, args, { encoding: 'utf8' }).replace(/^(?:# Source: .*)?\n/gm, '');
    return { path: join(DEPLOY, name), text: [ORIGIN, ...advice.map((line) => `# ${line}`), rendered].join('\n') };
  });
}
