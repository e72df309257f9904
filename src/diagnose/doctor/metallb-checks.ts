// Faults of MetalLB's resources, of BIRD and of its sessions.
import { connect } from 'node:net';
import { addressBytes, familyOf, formatPeer } from '../../base/address.js';
import { errorCode } from '../../base/errors.js';
import { readProcFile } from '../../kernel/proc.js';
import { linksTo } from '../../model/balancer/loops.js';
import type { HostNetwork } from '../../model/options.js';
import type { BgpSession } from '../../model/status.js';
import { commandLine, type Finding } from '../findings/finding.js';
import type { Inspection } from '../inspection.js';

const DIAL_MS = 1500;
const MOST_SOURCES = 8;
const BREAKS = 'The router sends nothing to this node.';

type Diagnosis = [cause: string, cure: string];

const UNTRIED: Diagnosis = ['it takes TCP probes to tell why', 'Run doctor again with --probes=tcp.'];

/** With a `key`, a broken resource may have nothing to do with that Service. */
export async function checkMetalLb({ proxy, host }: Inspection, maySend: boolean, key?: string): Promise<Finding[]> {
  const { resourceFaults = [], speaker, options } = proxy?.status ?? {};
  const namespace = options?.balancer?.namespace ?? '';
  const findings = resourceFaults.map(
    ({ kind, name, reason, message }): Finding => ({
      code: 'balancer-resource',
      severity: reason === 'InvalidResource' && key === undefined ? 'fault' : 'warning',
      summary: `${kind} ${name} is not in force as written`,
      evidence: [message],
      breaks: 'The load balancer does something other than its resources say.',
      traffic: [],
      fix:
        reason === 'ResourceDeleted'
          ? {
              summary: 'Create it again, or confirm all deletions.',
              commands: [
                commandLine(
                  'kubectl',
                  '-n',
                  namespace,
                  'annotate',
                  'ipaddresspools',
                  '--all',
                  'fairlead/forget-deleted=',
                ),
              ],
            }
          : {
              summary: 'Correct the resource.',
              commands: [commandLine('kubectl', '-n', namespace, 'edit', kind, name)],
            },
    }),
  );
  const fault = { severity: 'fault', breaks: BREAKS, traffic: [] } as const;
  if (speaker?.failure) {
    const fix = { summary: 'Start BIRD 2 on the files in --lb-bird-dir, or read its log.', commands: [] };
    return [
      ...findings,
      { ...fault, code: 'bird-unavailable', summary: 'BIRD cannot be steered', evidence: [speaker.failure], fix },
    ];
  }
  const down = (speaker?.sessions ?? []).filter(({ isUp }) => !isUp);
  const explain = async (session: BgpSession): Promise<Finding> => {
    const [cause, cure] = whyDown(session) ?? (maySend ? await whySilent(session, host) : UNTRIED);
    return {
      ...fault,
      code: 'bgp-session-down',
      summary: `The BGP session with ${session.peer} is down: ${cause}`,
      evidence: [`BIRD says of ${formatPeer(session)}: ${session.error ?? session.state}`],
      fix: { summary: cure, commands: [] },
    };
  };
  return [...findings, ...(await Promise.all(down.map(explain)))];
}

function whyDown(session: BgpSession): Diagnosis | undefined {
  const { cause } = session;
  if (cause === 'own-as-refused')
    return ['the router expects another AS of this node', 'Correct myASN, or the router.'];
  if (cause === 'peer-as-differs') return ['the router has another AS', 'Correct peerASN.'];
  if (cause === 'port-taken' || hasOtherSpeaker(session))
    return [
      'another speaker runs on this node',
      "A router takes one session from a node. Stop MetalLB's speaker, or let Calico announce the pool.",
    ];
  if (cause === 'bfd-down')
    return ['BFD gets no answer', 'Let UDP ports 3784 and 4784 pass, and turn BFD on at the router.'];
  return undefined;
}

/**
 * A router says nothing at all to a missing or wrong TCP MD5 signature, just as a firewall does. But it expects one only
 * from its neighbours' addresses, so a dial from another address of this node shows whether the port itself is open.
 */
async function whySilent(session: BgpSession, host: HostNetwork): Promise<Diagnosis> {
  const { address, error, port, hasPassword, state } = session;
  const knock = async (source?: string) => {
    const [atPort, beside] = await Promise.all([port, port === 1 ? 2 : 1].map((each) => dial(address, each, source)));
    return { source, atPort, beside };
  };
  const sources = [...new Set(host.addresses.map((each) => each.address))].filter(
    (each) => familyOf(each) === familyOf(address) && !/^(?:127\.|169\.254\.|::1$|fe80:)/.test(each),
  );
  const [{ atPort, beside }, ...all] = await Promise.all([
    knock(session.source),
    ...sources.slice(0, MOST_SOURCES).map(knock),
  ]);
  if (atPort === 'open' && hasPassword && !error)
    return ['the router expects no password', 'Give both the same password, or neither one.'];
  // BIRD stays in the state Connect for as long as its signed dial gets no answer.
  if (atPort === 'open' || (atPort === 'silent' && hasPassword && error && state !== 'Connect'))
    return ['the router turns this node away', 'Add the node to its neighbours, and read its log.'];
  if (atPort === 'EADDRNOTAVAIL')
    return ['this node does not have the sourceAddress', 'Give the BGPPeer nodeSelectors.'];
  if (atPort !== 'silent')
    return [
      `port ${port} is blocked or closed (${atPort})`,
      'Check peerAddress, firewalls, and that the router listens.',
    ];
  if (all.some((each) => each.atPort === 'open'))
    return [
      hasPassword ? 'the password is wrong' : 'the router expects a password',
      `Give both the same password. Port ${port} answers another address of this node.`,
    ];
  // The silence of the session's own address proves nothing. Docker and pod networks masquerade those of other links as it.
  const links = linksTo(address, host.routes);
  const onWay = host.addresses.flatMap((each) => (links.includes(each.link) ? each.address : []));
  const stopped = all.filter((each) => each.atPort === 'silent' && each.beside === 'ECONNREFUSED');
  if (stopped.filter(({ source = '' }) => onWay.includes(source)).length > 1)
    return [`port ${port} is blocked`, 'Check firewalls. If one admits only neighbours there, compare the passwords.'];
  if (beside === 'silent')
    return [`port ${port} is blocked, or the router is away`, 'Check peerAddress and firewalls.'];
  return hasPassword
    ? [`the password is wrong, or else port ${port} is blocked`, 'Give both the same password. Then check firewalls.']
    : [
        `port ${port} is blocked, or else the router expects a password`,
        'Check firewalls. Then give both the same password.',
      ];
}

/** Resolves to `open`, `silent` or the error's code. */
function dial(host: string, port: number, localAddress?: string): Promise<string> {
  const socket = connect({ host, port, localAddress, timeout: DIAL_MS });
  return new Promise<string>((resolve) => {
    socket.on('connect', () => resolve('open')).on('timeout', () => resolve('silent'));
    socket.on('error', (error) => resolve(errorCode(error) ?? error.message));
  }).finally(() => socket.destroy());
}

/** An established connection between this node and the peer, whichever of them dialled. */
function hasOtherSpeaker({ address, port, state }: BgpSession): boolean {
  if (state.startsWith('Open')) return false;
  const hex = (number: number): string => number.toString(16).padStart(4, '0');
  const peer = addressBytes(address).swap32().toString('hex');
  const connection = new RegExp(`:(?:${hex(179)} ${peer}:\\w+|\\w+ ${peer}:${hex(port)}) 01 `, 'i');
  return connection.test(readProcFile(`/proc/net/tcp${familyOf(address) === 'IPv6' ? '6' : ''}`) ?? '');
}
