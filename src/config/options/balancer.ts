import { option } from '../option.js';
import { bool, duration, path, text, texts } from '../values.js';

export const BALANCER = {
  balancerAddresses: option<readonly string[]>({
    flag: 'lb-addresses',
    type: texts,
    default: [],
    help: "The load balancer's pool: CIDRs, ranges as first-last, or single addresses.",
  }),
  balancerNamespace: option({
    flag: 'lb-metallb-namespace',
    type: text,
    default: '',
    rule: {
      allowed: 'the name of a namespace',
      holds: (value) => /^(?:[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?)?$/.test(value),
    },
    help: "Follow MetalLB's resources in this namespace.",
  }),
  balancerBirdFolder: option({
    flag: 'lb-bird-dir',
    type: path,
    default: '',
    help: 'For BGP: write bird.conf into this folder, and steer the BIRD 2 that reads it through bird.ctl there.',
  }),
  balancerClass: option({
    flag: 'lb-class',
    type: text,
    default: '',
    help: 'Serve only this loadBalancerClass. By default, only Services that have none.',
  }),
  balancerLease: option({
    flag: 'lb-lease-duration',
    type: duration,
    default: 30_000_000_000n,
    rule: { allowed: 'at least 1s', holds: (value) => value >= 1_000_000_000n },
    help: 'How long a node keeps announcing after its proxy has stopped.',
  }),
  balancerIgnoresLabel: option({
    flag: 'lb-ignore-exclude-label',
    type: bool,
    default: false,
    help: 'Announce also from nodes labelled node.kubernetes.io/exclude-from-external-load-balancers.',
  }),
  avoidDeadNodes: option({
    flag: 'avoid-dead-nodes',
    type: bool,
    default: false,
    help: 'Leave out endpoints on nodes that have stopped answering pings.',
  }),
};
