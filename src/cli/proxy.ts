// What `fairlead` does when it is given no command: all that kube-proxy's command line does.
import { writeFile } from 'node:fs/promises';
import { describeError } from '../base/errors.js';
import { type AdjustableLogger, createLogger, type Logger } from '../base/log.js';
import { VERSION } from '../base/version.js';
import { configDocument } from '../config/documents.js';
import { ConfigError } from '../config/errors.js';
import { parseArguments, refuseOperands } from '../config/flags.js';
import { type Configuration, loadConfiguration } from '../config/load.js';
import type { SourceSettings } from '../config/settings.js';
import { PROXY_FLAGS, type Values } from '../config/table.js';
import { waitForValidChange } from '../config/watch.js';
import { COMMANDS } from './commands.js';
import { print, stopSignal } from './output.js';

const NO_CLUSTER = `no cluster to follow: this is not a pod, and neither a kubeconfig nor manifests were given.

  sudo fairlead demo                   see it work in network namespaces, without a cluster
  sudo fairlead --kubeconfig FILE      proxy a cluster's Services on this machine
  sudo fairlead --config FILE          the same, if the file sets clientConnection.kubeconfig
  sudo fairlead --manifests FOLDER     proxy the Services in a folder of YAML files
  fairlead --help                      every command and flag

Like kube-proxy, the proxy reads neither KUBECONFIG nor ~/.kube/config.`;

type GivenFlags = ReadonlyMap<string, unknown>;

export async function runProxyCommand(args: string[]): Promise<number> {
  const { given, operands } = parseArguments(args, PROXY_FLAGS);
  refuseOperands(operands, Object.keys(COMMANDS));
  const information = given.get('help') ? (await import('./help.js')).proxyHelp() : versionText(given.get('version'));
  if (information !== undefined) {
    print(information);
    return 0;
  }
  let configuration = await loadConfiguration(given);
  const { settings, values, warnings } = configuration;
  const log = createLogger(settings.logging);
  for (const warning of warnings) log.warn('Check the configuration', { warning });
  const runsProxy = values.writeConfigTo === '' && !values.cleanup && !values.handBack && !values.initOnly;
  if (runsProxy && !hasCluster(settings.source)) throw new ConfigError(NO_CLUSTER);
  try {
    if (settings.keepsMode && (runsProxy || values.initOnly)) {
      configuration = await (await import('../proxy/kept-mode.js')).withKeptMode(configuration, given, log);
    }
    if (runsProxy) return await serve(configuration, given, log);
    if (values.writeConfigTo !== '') await writeConfig(values, log);
    else {
      const { cleanUpNode, handBackNode, initNode } = await import('../proxy/node.js');
      await (values.handBack ? handBackNode : values.cleanup ? cleanUpNode : initNode)(configuration.settings, log);
    }
    return 0;
  } catch (error) {
    log.error('Exiting after an error', { err: describeError(error) });
    if (error instanceof Error) log.verbose(4, 'Where the error arose', { stack: error.stack });
    return 1;
  }
}

function versionText(request: unknown): string | undefined {
  if (request === 'true') return `Fairlead v${VERSION}`;
  if (request !== 'raw') return undefined;
  return JSON.stringify({ version: `v${VERSION}`, node: process.version, platform: `linux/${process.arch}` });
}

function hasCluster(source: SourceSettings): boolean {
  return source.kind !== 'api' || Boolean(source.kubeconfig ?? source.master ?? process.env.KUBERNETES_SERVICE_HOST);
}

async function writeConfig(values: Values, log: Logger): Promise<void> {
  const { stringify } = (await import('yaml')).default;
  // Kubernetes reads YAML 1.1, in which a string such as "no" needs quotes.
  await writeFile(values.writeConfigTo, stringify(configDocument(values), { sortMapEntries: true, version: '1.1' }));
  log.info('Wrote configuration', { file: values.writeConfigTo });
}

/** Runs until a signal (status 0) or a valid change of the file (status 1, so that any supervisor restarts it). */
async function serve({ settings, file }: Configuration, flags: GivenFlags, log: AdjustableLogger): Promise<number> {
  const ending = new AbortController();
  const { signal } = ending;
  stopSignal().addEventListener('abort', () => ending.abort());
  let status = 0;
  const watching =
    file &&
    waitForValidChange(file, { flags, log, signal }).then((changed) => {
      if (!changed || signal.aborted) return;
      log.info('The configuration file has changed; exiting to be restarted. The rules stay', { file: file.path });
      status = 1;
      ending.abort();
    });
  log.verbose(1, 'Flags', settings.flagz);
  const { runProxy } = await import('../proxy/run.js');
  await Promise.all([watching, runProxy(settings, log, signal).finally(() => ending.abort())]);
  return status;
}
