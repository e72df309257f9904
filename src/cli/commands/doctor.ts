import { writeFileSync } from 'node:fs';
import { PROTOCOLS, type Protocol } from '../../base/address.js';
import { toMilliseconds } from '../../base/duration.js';
import { bool, duration, integer, path, text, texts } from '../../config/values.js';
import { type ClusterReport, combine, surveyCluster } from '../../diagnose/cluster/survey.js';
import { exitStatusOf, runDoctor } from '../../diagnose/doctor/doctor.js';
import { parseOrigin } from '../../diagnose/origin.js';
import { parseTarget } from '../../diagnose/target.js';
import { defineCommand, UsageError } from '../command.js';
import type { CommandLine } from '../commands.js';
import { clusterLines, doctorLines } from '../diagnosis/doctor.js';
import { atMostOneOperand, COMMON_FLAGS, ORIGIN_FLAGS, requestOf } from '../diagnosis/flags.js';
import { doctorPage } from '../diagnosis/page.js';
import { plain, print, printError, printJson, stopSignal } from '../output.js';

const LONGEST_WAIT_MS = 60_000;

export const spec = defineCommand({
  name: 'doctor',
  operands: '[NAMESPACE/SERVICE[:PORT] | ADDRESS:PORT]',
  description:
    'Find out whether Service traffic arrives, with real TCP handshakes, and name what stops it. It works under Fairlead and kube-proxy. The exit status is 0 when all that was tried works, 1 when something breaks traffic, and 2 when something could not be checked.',
  examples: [
    'sudo fairlead doctor shop/web',
    'sudo fairlead doctor shop/web --from 198.51.100.7',
    'fairlead doctor --cluster shop/web --html report.html',
  ],
  proxyFlags: true,
  statusOnError: 2,
  flags: {
    ...ORIGIN_FLAGS,
    probes: {
      type: texts,
      default: ['tcp'],
      help: 'The protocols in which real packets are sent: any of tcp, udp and sctp, or none. A UDP probe is a request of one empty line',
    },
    wait: { type: duration, default: 1_300_000_000n, help: 'How long a probe waits for its answer' },
    peers: { type: texts, default: [], help: 'Also dial the NodePorts of these nodes' },
    cluster: { type: bool, default: false, help: 'Examine every node, from anywhere, through the API server' },
    nodes: {
      type: integer,
      default: 12,
      help: 'With --cluster, examine a sample of this many nodes if there are more',
    },
    image: {
      type: text,
      default: '',
      help: "With --cluster, Fairlead's image, for the short-lived pods on nodes where no pod of its chart runs",
    },
    'pod-namespace': {
      type: text,
      default: 'kube-system',
      help: "With --cluster, the namespace of the chart's pods and of those",
    },
    html: { type: path, default: '', help: 'Also write the report to this file, as one page' },
    ...COMMON_FLAGS,
  },
});

type Line = CommandLine<typeof spec.flags>;

function protocolsOf(words: readonly string[]): Protocol[] {
  if (String(words).toLowerCase() === 'none') return [];
  return words.map((word) => {
    const protocol = PROTOCOLS.find((each) => each === word.trim().toUpperCase());
    if (protocol) return protocol;
    throw new UsageError(`--probes takes any of tcp, udp and sctp, or none, and not ${JSON.stringify(word)}`);
  });
}

async function examineCluster(line: Line, service: string | undefined, waitMs: number): Promise<ClusterReport> {
  const { probes, nodes, image, context } = line.flags;
  const { source: location } = await line.settings();
  const nodeOnly = ['from', 'via', 'peers'].find(line.given);
  if (nodeOnly || location.kind !== 'api')
    throw new UsageError(`--cluster cannot go with --${nodeOnly ?? 'manifests'}`);
  if (nodes < 1) throw new UsageError('--nodes must be at least 1');
  return surveyCluster({
    ...{ location, context: context || undefined, service, mostNodes: nodes, signal: stopSignal() },
    ...{ image: image || undefined, namespace: line.flags['pod-namespace'] },
    args: [`--probes=${probes}`, `--wait=${waitMs}ms`, ...line.operands],
    onProgress: (done, of, node, outcome) => printError(`[${done}/${of}] ${plain(node)}: ${outcome}`),
  });
}

export async function run(line: Line): Promise<number> {
  const { from, via, json, html, peers, cluster } = line.flags;
  const operand = atMostOneOperand(line);
  const target = operand === undefined ? undefined : parseTarget(operand);
  const service = target && 'key' in target ? target.key : operand;
  const [protocols, waitMs] = [protocolsOf(line.flags.probes), toMilliseconds(line.flags.wait)];
  if (waitMs <= 0 || waitMs > LONGEST_WAIT_MS) throw new UsageError('--wait must be above 0 and at most 1m');
  if (via && !from) throw new UsageError('--via needs --from');
  if (cluster && target && !('key' in target)) throw new UsageError('--cluster takes a Service, and no address');
  const question = {
    target,
    from: from ? parseOrigin(from) : undefined,
    via: via || undefined,
    protocols,
    waitMs,
    peers,
  };
  const report = cluster
    ? await examineCluster(line, service, waitMs)
    : await runDoctor(requestOf(line), { ...question, signal: stopSignal() });
  if (json) printJson(report);
  else print(('matrix' in report ? clusterLines(report) : doctorLines(report)).join('\n'));
  if (html) writeFileSync(html, doctorPage('matrix' in report ? report : combine([report], service)));
  return exitStatusOf(report);
}
