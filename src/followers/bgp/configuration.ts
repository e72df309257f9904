// BIRD's configuration. Of the text in a resource only a password gets here as it is, and that has no quote.
import { hash } from 'node:crypto';
import { FAMILIES, type Family, familyOf } from '../../base/address.js';
import { cidrContains } from '../../base/cidr.js';
import { cached } from '../../base/maps.js';
import type { BgpRoute } from '../../model/balancer/routing.js';
import type { BgpAdvertisement, BgpPeer } from '../../model/balancer/setup.js';
import type { HostNetwork } from '../../model/options.js';

export interface Speaking {
  readonly nodeName: string;
  readonly addresses: Partial<Record<Family, string>>;
  readonly host: HostNetwork;
  readonly peers: readonly BgpPeer[];
  readonly passwords: ReadonlyMap<string, string | undefined>;
  /** Those of each address. */
  readonly routes: readonly (readonly BgpRoute[])[];
}

/** We only dial. BIRD must listen all the same, and port 179 may be needed by the pod network's speaker. */
const LISTENING_PORT = 10179;

export function protocolName(peer: string): string {
  return `peer_${peer.slice(0, 32).replace(/[^a-z\d]/g, '_')}_${hash('sha256', peer).slice(0, 8)}`;
}

export function renderConfiguration(speaking: Speaking): string {
  const { nodeName, peers } = speaking;
  return [
    '# Written by Fairlead, which undoes any edit.',
    // A change of this one would restart every session, so it depends on no address.
    `router id ${hash('sha256', nodeName, 'buffer')
      .subarray(0, 4)
      .map((byte) => byte || 1)
      .join('.')};`,
    'log stderr { info, remote, warning, error, auth, fatal, bug };',
    'graceful restart wait 5;',
    'protocol device {}',
    ...(peers.some(({ bfd }) => bfd) ? ['protocol bfd liveness {}'] : []),
    ...peers.flatMap((peer) => peerLines(peer, speaking)),
    '',
  ].join('\n');
}

/** Each peer has tables of its own, so that a change sends only the routes that it touches. */
function peerLines(peer: BgpPeer, { addresses, host, passwords, routes }: Speaking): string[] {
  const { address, bfd, peerAs } = peer;
  const name = protocolName(peer.name);
  const families = peer.isDualStack ? FAMILIES : [familyOf(address)];
  const isNeighbour = host.routes.some(
    ({ kind, destination }) => kind === 'direct' && destination.prefixLength > 0 && cidrContains(destination, address),
  );
  const isDirect = isNeighbour && !peer.isMultihop;
  // BFD over several hops must know its source.
  const source = peer.source ?? (bfd && !isDirect ? addresses[familyOf(address)] : undefined);
  const [routerId, password] = [peer.routerId ?? addresses.IPv4, passwords.get(peer.name)];
  const channel = (family: Family): string => {
    const own = family === familyOf(address) ? undefined : addresses[family];
    const nextHop = own && !isDirect ? `next hop address ${own};` : 'next hop self;';
    const extended = family === 'IPv4' && familyOf(address) === 'IPv6' && !own ? ' extended next hop;' : '';
    return `${family.toLowerCase()} { table ${name}_${family}; import none; export all; ${nextHop}${extended} };`;
  };
  const options = [
    `local ${source ? `${source} ` : ''}port ${LISTENING_PORT} as ${peer.localAs};`,
    `neighbor ${address} port ${peer.port} ${typeof peerAs === 'number' ? `as ${peerAs}` : peerAs};`,
    isDirect ? 'direct;' : 'multihop;',
    routerId && `router id ${routerId};`,
    password && `password "${password}";`,
    `hold time ${peer.holdSeconds}; keepalive time ${peer.keepaliveSeconds};`,
    `connect delay time 1; connect retry time ${peer.connectSeconds}; error wait time 1, 10;`,
    `graceful restart ${peer.restartsGracefully ? 'on' : 'off'};`,
    // A community such as no-export is meant for the peer, and must not keep the route from it.
    'interpret communities off;',
    bfd &&
      `bfd { min rx interval ${bfd.receiveMs} ms; min tx interval ${bfd.transmitMs} ms; multiplier ${bfd.multiplier}; passive ${bfd.isPassive ? 'on' : 'off'}; };`,
    ...families.map(channel),
  ];
  const groups = groupByAttributes(routes, peer.name);
  return [
    ...families.flatMap((family) => [
      `${family.toLowerCase()} table ${name}_${family};`,
      ...[...groups[family]].map(([attributes, prefixes]) =>
        staticLines(family, `${name}_${family}`, attributes, prefixes),
      ),
    ]),
    `protocol bgp ${name} {`,
    ...options.flatMap((line) => (line ? `  ${line}` : [])),
    '}',
  ];
}

/**
 * BIRD reads the whole file at each change, and attributes on a route's own line would take it three times as long.
 * A prefix that moves to another of these is not withdrawn, since BIRD sends nothing until it has applied the whole file.
 */
function staticLines(family: Family, table: string, attributes: string, prefixes: readonly string[]): string {
  return `protocol static routes_${hash('sha256', table + attributes).slice(0, 24)} {
  ${family.toLowerCase()} { table ${table}; import filter { ${attributes}accept; }; };
  route ${prefixes.join(' blackhole;\n  route ')} blackhole;
}`;
}

/** Some advertisements of one prefix. Thousands of prefixes share a few of these. */
class Combination {
  readonly attributes: string;
  readonly #members: readonly BgpAdvertisement[];
  readonly #larger = new Map<BgpAdvertisement, Combination>();

  constructor(members: readonly BgpAdvertisement[] = []) {
    this.#members = members;
    this.attributes = attributesOf(members);
  }

  with(advertisement: BgpAdvertisement): Combination {
    const known = this.#members.includes(advertisement) ? this : this.#larger.get(advertisement);
    if (known) return known;
    const larger = new Combination([...this.#members, advertisement]);
    this.#larger.set(advertisement, larger);
    return larger;
  }
}

function groupByAttributes(routes: Speaking['routes'], peer: string): Record<Family, Map<string, string[]>> {
  const [none, combinations] = [new Combination(), new Map<string, Combination>()];
  for (const ofAddress of routes) {
    for (const { peer: to, prefix, advertisement } of ofAddress)
      if (to === peer) combinations.set(prefix, (combinations.get(prefix) ?? none).with(advertisement));
  }
  const groups = { IPv4: new Map<string, string[]>(), IPv6: new Map<string, string[]>() };
  combinations.forEach(({ attributes }, prefix) => {
    cached(groups[familyOf(prefix)], attributes, (): string[] => []).push(prefix);
  });
  return groups;
}

/** Advertisements of one prefix add their communities up, and the highest preference counts. */
function attributesOf(advertisements: readonly BgpAdvertisement[]): string {
  const preference = Math.max(...advertisements.map(({ localPreference = 0 }) => localPreference));
  const communities = advertisements
    .flatMap((each) => each.communities)
    .map((numbers) => `bgp_${numbers.length > 2 ? 'large_' : ''}community.add((${numbers}));`);
  const lines = [...new Set(communities.sort()), ...(preference > 0 ? [`bgp_local_pref = ${preference};`] : [])];
  return lines.map((line) => `${line} `).join('');
}
