// What is ours in a kernel that other programs share.

/**
 * The conntrack label, a bit from 0 to 127, of every flow that is sent to an endpoint. A label and not a mark, because
 * other programs compare the whole mark, and set bits that would pass for ours. Releases must agree on it.
 */
export const FLOW_LABEL = 102;

/** Of a flow that we were asked to masquerade. The packet mark alone does not show who set it. */
export const MASQUERADE_LABEL = 103;

/** iptables' nat table can neither drop nor refuse, so it leaves these for the filter table: the second with the first. */
export const TURN_AWAY_LABEL = 104;
export const REFUSE_LABEL = 105;

/** Our nftables table in each mode. Calico picks its own dataplane by the first name, which is also kube-proxy's. */
export const MODE_TABLES = { nftables: 'kube-proxy', ipvs: 'fairlead' } as const;

/** portmap and network plugins jump to it to have a flow masqueraded. */
export const MASQUERADE_CHAIN = 'KUBE-MARK-MASQ';

/** The iptables chains of the firewall exception, which outlives a change of mode. */
export const EXCEPTION_CHAIN = {
  forward: 'FAIRLEAD-FORWARD',
  healthChecks: 'FAIRLEAD-HEALTH',
  beforePolicy: 'FAIRLEAD-LAST',
} as const;

/** Not KUBE-FIREWALL or the hint chains, which are the kubelet's, nor kube-router's many KUBE- chains. */
const KUBE_PROXY_CHAIN = new RegExp(
  `^KUBE-(?:${[
    '(?:SVC|SVL|EXT|XLB|FW|SEP)-[A-Z2-7]+',
    'SERVICES|EXTERNAL-SERVICES|NODEPORTS|POSTROUTING|MARK-MASQ|FORWARD|PROXY-FIREWALL|PROXY-CANARY',
    'NODE-PORT|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS-FILTER|IPVS-OUT-FILTER',
  ].join('|')})$`,
);

export function isExceptionChain(name: string): boolean {
  return Object.values<string>(EXCEPTION_CHAIN).includes(name);
}

/** An iptables chain of our iptables mode in any layout, or of kube-proxy in any mode. */
export function isProxyChain(name: string): boolean {
  return name.startsWith('FAIRLEAD-') ? !isExceptionChain(name) : KUBE_PROXY_CHAIN.test(name);
}

/** NFLOG groups that serve as locks. The proxy that writes has the first, and one about to take over the second. */
export const LOCK_GROUPS = { writer: 0xfa1e, successor: 0xfa1f } as const;

/** Tells our routes from those of the host, also after a crash. */
export const OWN_ROUTE_METRIC = 64_023;

/** Holds the routes of a node that has no default one. Its rule has the same number, and so comes after all others. */
export const SERVICE_ROUTE_TABLE = 64_024;

/**
 * The local destination that a packet has while it is routed to IPVS. They are from ranges that nothing is sent to:
 * IPv4's reserved one, and IPv6's for discarding.
 */
export const STAND_IN = { IPv4: '255.255.250.23', IPv6: '100::fa17' } as const;

/** The load balancer's table, in the families arp and ip6, and the link to which its addresses are routed. */
export const ANNOUNCER = { table: 'fairlead-announcer', link: 'fairlead-lb' } as const;

/** With BGP, it drops the packets that would go back to the router. */
export const LOOP_GUARD_TABLE = 'fairlead-bgp';
