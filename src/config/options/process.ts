import { gates } from '../gates.js';
import { level } from '../kubernetes-values.js';
import { among, listenAddress, notNegative, option } from '../option.js';
import { bool, float, integer, path, paths, text, type ValueType } from '../values.js';

const versionRequest: ValueType<string> = {
  ...text,
  expected: 'true, false or raw',
  bare: 'true',
  fromFlag: (input) => (input === 'raw' ? input : bool.fromFlag(input, undefined)?.toString()),
};

export const ACTIONS = {
  config: option({
    flag: 'config',
    type: path,
    default: '',
    help: 'A KubeProxyConfiguration file. It replaces most flags that have a field.',
  }),
  writeConfigTo: option({
    flag: 'write-config-to',
    type: path,
    default: '',
    help: 'Check the configuration, write it with all defaults to this file, and exit.',
  }),
  initOnly: option({
    flag: 'init-only',
    type: bool,
    default: false,
    help: 'Prepare the host and exit. A later run then needs no privileged container.',
  }),
  cleanup: option({
    flag: 'cleanup',
    type: bool,
    default: false,
    help: 'Remove the rules of every mode and exit.',
  }),
  handBack: option({
    flag: 'hand-back',
    type: bool,
    default: false,
    help: "Wait until kube-proxy has written its rules, remove only Fairlead's, and exit.",
  }),
  version: option({
    flag: 'version',
    type: versionRequest,
    default: 'false',
    help: 'Print the version and exit. --version=raw adds the runtime and the platform.',
  }),
  help: option({ flag: 'help', short: 'h', type: bool, default: false, help: 'Print this help and exit.' }),
};

export const SOURCE = {
  kubeconfig: option({
    flag: 'kubeconfig',
    field: 'clientConnection.kubeconfig',
    type: path,
    default: '',
    help: "The API server and the credentials. Without this or --master, a pod's own service account is used.",
  }),
  master: option({
    flag: 'master',
    type: text,
    default: '',
    help: "The API server's URL, in place of the kubeconfig's.",
  }),
  manifests: option({
    flag: 'manifests',
    type: paths,
    default: [],
    help: 'Follow this file or folder instead of an API server. May be repeated.',
  }),
  contentType: option({
    flag: 'kube-api-content-type',
    field: 'clientConnection.contentType',
    type: text,
    default: 'application/vnd.kubernetes.protobuf',
    help: "The API's encoding: protobuf or application/json.",
  }),
  acceptContentTypes: option({
    field: 'clientConnection.acceptContentTypes',
    type: text,
    default: '',
    help: 'The Accept header, if not the content type.',
  }),
  qps: option({
    flag: 'kube-api-qps',
    field: 'clientConnection.qps',
    type: float,
    default: 5,
    help: 'API requests a second, on average. Watches do not count.',
  }),
  burst: option<number>({
    flag: 'kube-api-burst',
    field: 'clientConnection.burst',
    type: integer,
    default: 10,
    rule: notNegative,
    help: 'API requests in one burst.',
  }),
};

export const SERVERS = {
  healthzBindAddress: option({
    flag: 'healthz-bind-address',
    field: 'healthzBindAddress',
    type: text,
    default: '0.0.0.0:10256',
    rule: listenAddress,
    help: 'Where /healthz, /livez and /readyz are served. In a file with an IPv6 bindAddress the default is [::]:10256.',
  }),
  metricsBindAddress: option({
    flag: 'metrics-bind-address',
    field: 'metricsBindAddress',
    type: text,
    default: '127.0.0.1:10249',
    rule: listenAddress,
    help: 'Where /metrics and /configz are served. In a file with an IPv6 bindAddress the default is [::1]:10249.',
  }),
  bindAddressHardFail: option({
    flag: 'bind-address-hard-fail',
    field: 'bindAddressHardFail',
    type: bool,
    default: false,
    help: 'Exit if the health or metrics port is taken, instead of retrying.',
  }),
  readyFile: option({
    flag: 'ready-file',
    type: path,
    default: '',
    help: 'A file that exists while the rules are in force, or while the proxy is ready to replace another Fairlead.',
  }),
  serviceMetrics: option({
    flag: 'service-metrics',
    type: bool,
    default: false,
    help: "Export each Service port's connection counts.",
  }),
  profiling: option({
    flag: 'profiling',
    field: 'enableProfiling',
    type: bool,
    default: false,
    help: 'Serve the /debug routes on the metrics port.',
  }),
  featureGates: option({
    flag: 'feature-gates',
    field: 'featureGates',
    type: gates,
    default: {},
    written: 'unless-empty',
    help: 'ComponentFlagz and ComponentStatusz serve /flagz and /statusz. AllowServiceExternalIPs=false closes externalIPs.',
  }),
};

function splitStream(format: string) {
  return option({
    flag: `log-${format}-split-stream`,
    field: `logging.options.${format}.splitStream`,
    type: bool,
    default: false,
    flagWins: true,
    written: 'unless-empty',
    help: 'In that format, information goes to stdout and errors to stderr. Needs the gate LoggingAlphaOptions.',
  });
}

export const LOGGING = {
  verbosity: option({
    flag: 'v',
    short: 'v',
    field: 'logging.verbosity',
    type: level,
    default: 0,
    flagWins: true,
    help: 'How much to log.',
  }),
  logFormat: option({
    flag: 'logging-format',
    field: 'logging.format',
    type: text,
    default: 'text',
    rule: among('text', 'json'),
    flagWins: true,
    help: 'The format of log lines.',
  }),
  textSplitStream: splitStream('text'),
  jsonSplitStream: splitStream('json'),
};
