import { MODE_NAMES } from '../../model/options.js';
import { among, cidrsOrWords, ipAddress, markBit, option } from '../option.js';
import { bool, integer, path, text, texts } from '../values.js';

const masqueradeBit = {
  type: integer,
  default: 14,
  rule: markBit,
  keepsZero: true,
  help: 'The packet mark bit that asks for masquerading.',
};

export const TRAFFIC = {
  mode: option({
    flag: 'proxy-mode',
    field: 'mode',
    type: text,
    default: 'iptables',
    rule: among(...MODE_NAMES),
    help: 'How the kernel is programmed. With --manifests the default is nftables.',
  }),
  fallbackMode: option({
    flag: 'fallback-mode',
    type: text,
    default: '',
    rule: { ...among(...MODE_NAMES), holds: (name) => ['', ...MODE_NAMES].includes(name) },
    help: 'If no mode is set, keep the one that the node ran, under kube-proxy too, or else use this one.',
  }),
  keptModeFile: option({
    flag: 'kept-mode-file',
    type: path,
    default: '',
    help: 'Where --fallback-mode remembers the kept mode over a reboot.',
  }),
  hostnameOverride: option({
    flag: 'hostname-override',
    field: 'hostnameOverride',
    type: text,
    default: '',
    flagWins: true,
    help: "The Node's name, if it is not the host name.",
  }),
  bindAddress: option({
    flag: 'bind-address',
    field: 'bindAddress',
    type: text,
    default: '0.0.0.0',
    rule: ipAddress,
    help: "Replaces the Node's primary address, unless it is 0.0.0.0 or ::. Nothing is bound to it.",
  }),
  nodePortAddresses: option({
    flag: 'nodeport-addresses',
    field: 'nodePortAddresses',
    type: texts,
    default: [],
    rule: cidrsOrWords,
    help:
      "Where NodePorts answer: any of CIDRs, primary (the Node's addresses), localhost and all. " +
      'Unset means primary in nftables mode, and otherwise all.',
  }),
  localhostNodePorts: option({
    flag: 'iptables-localhost-nodeports',
    field: 'iptables.localhostNodePorts',
    type: bool,
    default: true,
    keepsZero: true,
    modes: ['iptables'],
    help: 'NodePorts also answer on 127.0.0.1. Sets route_localnet.',
  }),
  detectLocalMode: option({
    flag: 'detect-local-mode',
    field: 'detectLocalMode',
    type: text,
    default: 'ClusterCIDR',
    rule: among('ClusterCIDR', 'NodeCIDR', 'BridgeInterface', 'InterfaceNamePrefix'),
    help: "How a pod's traffic is told from other traffic.",
  }),
  clusterCIDR: option({
    flag: 'cluster-cidr',
    field: 'clusterCIDR',
    type: text,
    default: '',
    help: "The pods' address range, or one for each family with a comma between. For ClusterCIDR detection.",
  }),
  bridgeInterface: option({
    flag: 'pod-bridge-interface',
    field: 'detectLocal.bridgeInterface',
    type: text,
    default: '',
    help: "The pods' bridge, for BridgeInterface detection.",
  }),
  interfaceNamePrefix: option({
    flag: 'pod-interface-name-prefix',
    field: 'detectLocal.interfaceNamePrefix',
    type: text,
    default: '',
    help: "How the pods' interface names begin, for InterfaceNamePrefix detection.",
  }),
  iptablesMasqueradeAll: option({
    flag: 'masquerade-all',
    field: 'iptables.masqueradeAll',
    type: bool,
    default: false,
    modes: ['iptables', 'ipvs'],
    written: 'in-its-modes',
    help: 'Masquerade every connection to a ClusterIP.',
  }),
  nftablesMasqueradeAll: option({
    sharedFlag: 'masquerade-all',
    field: 'nftables.masqueradeAll',
    type: bool,
    default: false,
    modes: ['nftables'],
    written: 'in-its-modes',
    help: 'Masquerade every connection to a ClusterIP.',
  }),
  forwardingException: option({
    flag: 'forwarding-exception',
    type: bool,
    default: true,
    help: "Let Service connections pass a FORWARD policy of DROP, such as Docker's.",
  }),
  iptablesMasqueradeBit: option({
    ...masqueradeBit,
    flag: 'iptables-masquerade-bit',
    field: 'iptables.masqueradeBit',
    alwaysChecked: true,
    modes: ['iptables', 'ipvs'],
  }),
  nftablesMasqueradeBit: option({ ...masqueradeBit, field: 'nftables.masqueradeBit', modes: ['nftables'] }),
};
