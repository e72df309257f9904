import { describeError } from '../../base/errors.js';
import { defineCommand, parseCommandLine, UsageError } from '../command.js';
import { atMostOneOperand, COMMON_FLAGS, ORIGIN_FLAGS, requestOf } from '../diagnosis/flags.js';
import { plainLines, print, printError, printJson } from '../output.js';

const EXIT = { healthy: 0, broken: 1, couldNotLook: 2 } as const;

export const spec = defineCommand({
  name: 'doctor',
  operands: '[NAMESPACE/SERVICE[:PORT]]',
  description:
    'Check this node for whatever breaks Service traffic, under Fairlead or kube-proxy. It changes nothing. The exit status is 0 when nothing breaks traffic, 1 when something does, and 2 when it could not look.',
  examples: ['sudo fairlead doctor', 'sudo fairlead doctor shop/web --from 198.51.100.7'],
  proxyFlags: true,
  flags: { ...ORIGIN_FLAGS, ...COMMON_FLAGS },
});

export async function run(args: string[]): Promise<number> {
  const line = parseCommandLine(spec, args);
  if (!line) return 0;
  const { from, via, json } = line.flags;
  try {
    const { doctorLines, parseOrigin, parseTarget, runDoctor } = await import('../diagnosis/tools.js');
    const operand = atMostOneOperand(line);
    const target = operand === undefined ? undefined : parseTarget(operand);
    if (target && !('key' in target))
      throw new UsageError(`name a Service; "fairlead explain ${operand}" tells which has this address`);
    if (via && !from) throw new UsageError('--via needs --from');
    const report = await runDoctor(requestOf(line), {
      target,
      from: from ? parseOrigin(from) : undefined,
      via: via || undefined,
    });
    if (json) printJson(report);
    else print(doctorLines(report).join('\n'));
    return report.findings.some(({ severity }) => severity === 'fault') ? EXIT.broken : EXIT.healthy;
  } catch (error) {
    // Status 1 would say that traffic is broken.
    printError(plainLines(`fairlead doctor: ${error instanceof TypeError ? error.stack : describeError(error)}`));
    return EXIT.couldNotLook;
  }
}
