// What an administrator and other programs may have put on a node: firewalls, marks, routing rules and tables.
import { FAMILIES, type Family, joinHostPort } from '../../src/base/address.js';
import { all, type IptablesBackend, type Lab, POD_CIDRS, POD_PORT } from '../../src/conformance/index.js';
import type { Random } from '../chaos/random.js';
import { DAEMON_PORT, rangeOf, type Twin } from './twin.js';

export type Chain = 'INPUT' | 'FORWARD';

interface Rule {
  readonly table: 'filter' | 'mangle';
  readonly chain: string;
  readonly text: string;
  readonly isFirst?: boolean;
}

/** A second uplink's, NetBird's two, wg-quick's, Calico's, each bit that Fairlead has used, and every bit. */
const MARKS = [0x2, 0x1bd10, 0x1bd20, 0xca6c, 0x10000, 0x1000, 0x8000, 0xffffffff];
const MASQUERADE_BIT = 0x4000;
/** Without these a node reaches neither its API server nor its IPv6 neighbours. */
const BASIC_INPUT = [
  '-i lo -j ACCEPT',
  '-p ipv6-icmp -j ACCEPT',
  '-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT',
];

const hex = (mark: number): string => `0x${(mark >>> 0).toString(16)}`;

/** The settings of one family. Both families, and both twins, draw them from the same seed. */
class Settings {
  readonly rules: Rule[] = [];
  readonly dropPolicies: Chain[] = [];
  /** For `ip`, with VERB in place of `add` or `del`. */
  readonly routing: string[] = [];
  readonly nftChains: string[] = [];
  readonly sysctls = { 'ipv4/conf/all/rp_filter': 1, 'ipv4/conf/all/src_valid_mark': 0 };

  constructor(lab: Lab, twin: Twin, family: Family, random: Random, keptBits: number) {
    const source = (): string =>
      random.pick([POD_CIDRS, ...[twin.clients.outside, twin.clients.pod, twin.neighbour].map(rangeOf)])[family];
    const pod = (): string => rangeOf(random.pick([twin.ownPod, twin.otherPod]))[family];
    const filter = (chain: string, text: string, isFirst?: boolean): void =>
      void this.rules.push({ table: 'filter', chain, text, isFirst });
    const mangle = (chain: string, text: string): void => void this.rules.push({ table: 'mangle', chain, text });
    const stop = (): string => random.pick(['DROP', 'DROP', 'REJECT']);

    for (const text of BASIC_INPUT) filter('INPUT', text);
    if (random.oneIn(2)) for (const link of ['-i', '-o']) filter('FORWARD', `${link} veth-+ -j ACCEPT`);
    if (random.oneIn(4)) filter('FORWARD', '-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT', random.oneIn(2));
    if (random.oneIn(4)) filter('FORWARD', `-s ${source()} -j ${stop()}`, random.oneIn(3));
    if (random.oneIn(5)) filter('FORWARD', `-d ${pod()} -m conntrack --ctstate NEW -j ${stop()}`, random.oneIn(3));
    if (random.oneIn(5)) filter('INPUT', `-s ${source()} -m conntrack --ctstate NEW -j ${stop()}`);
    if (random.oneIn(6)) filter('OUTPUT', `-d ${rangeOf(twin.otherPod)[family]} -m conntrack --ctstate NEW -j DROP`);
    if (random.oneIn(5)) filter('INPUT', `-p tcp --dport ${DAEMON_PORT} -j ${random.pick(['ACCEPT', 'DROP'])}`);

    if (random.oneIn(3)) {
      const mark = random.pick(MARKS);
      mangle('PREROUTING', `-i eth0 -m conntrack --ctstate NEW -j CONNMARK --set-mark ${hex(mark)}`);
      // Its owner relies on finding the whole value again.
      const fromOutside = `-m conntrack --ctorigsrc ${rangeOf(twin.clients.outside)[family]}`;
      mangle('POSTROUTING', `${fromOutside} -m connmark ! --mark ${hex(mark)} -j DROP`);
    }
    if (random.oneIn(3)) {
      const mark = random.pick(MARKS) & keptBits;
      const from = `-s ${source()}`;
      mangle('PREROUTING', `${from} -j MARK --set-mark ${hex(mark)}`);
      const isChanged = `-m mark ! --mark ${hex(mark & ~MASQUERADE_BIT)}/${hex(~MASQUERADE_BIT)}`;
      for (const chain of ['INPUT', 'FORWARD']) filter(chain, `${from} ${isChanged} -j DROP`, true);
      if (random.oneIn(2)) mangle('OUTPUT', `-p udp -j MARK --set-xmark ${hex(mark)}/${hex(keptBits)}`);
    }
    if (random.oneIn(4)) {
      mangle('PREROUTING', '-i eth1 -m conntrack --ctstate NEW -j CONNMARK --set-mark 2');
      for (const chain of ['PREROUTING', 'OUTPUT']) {
        mangle(chain, '-m conntrack --ctdir REPLY -m connmark --mark 2 -j CONNMARK --restore-mark');
      }
      this.routing.push(
        `route VERB default via ${twin.neighbour.addresses[family]} table 200`,
        'rule VERB priority 200 fwmark 2 table 200',
      );
      this.sysctls['ipv4/conf/all/rp_filter'] = 2;
    }
    if (random.oneIn(5)) {
      // As wg-quick does for a full tunnel. Without a priority, a rule goes ahead of all others.
      this.routing.push(
        `route VERB default via ${lab.cluster.router.addresses[family]} table 51820`,
        'rule VERB not fwmark 51820 table 51820',
        'rule VERB table main suppress_prefixlength 0',
      );
      this.sysctls['ipv4/conf/all/src_valid_mark'] = 1;
    }

    const ip = family === 'IPv4' ? 'ip' : 'ip6';
    const nft = (type: string, hook: string, priority: number, rule: string): void =>
      void this.nftChains.push(
        `chain c${this.nftChains.length} { type ${type} hook ${hook} priority ${priority}; ${rule}; }`,
      );
    if (random.oneIn(6))
      nft('filter', random.pick(['forward', 'input']), 10, `${ip} saddr ${source()} ct state new drop`);
    if (random.oneIn(6)) {
      const target = joinHostPort(twin.ownPod.addresses[family], POD_PORT);
      nft(
        'nat',
        'prerouting',
        random.pick([-110, -90]),
        `fib daddr type local tcp dport ${DAEMON_PORT} dnat to ${target}`,
      );
    }
    if (random.oneIn(6)) nft('nat', 'postrouting', 110, `${ip} saddr ${POD_CIDRS[family]} oifname eth1 masquerade`);
    if (random.oneIn(8)) nft('filter', 'prerouting', -300, `udp dport ${DAEMON_PORT} iifname eth1 notrack`);

    for (const chain of ['FORWARD', 'INPUT'] as const) {
      if (random.oneIn(chain === 'FORWARD' ? 3 : 5)) this.dropPolicies.push(chain);
      if (random.oneIn(8)) filter(chain, `-j ${stop()}`);
    }
  }
}

/** One twin's copy of a random host. */
export class RandomHost {
  readonly #twin: Twin;
  readonly #backend: IptablesBackend;
  readonly #settings: Readonly<Record<Family, Settings>>;

  /**
   * `random` starts the same sequence at each call. kube-proxy masquerades by a bit that anybody may set or clear, and
   * Fairlead does not. So whatever others do to that bit, Fairlead must do what kube-proxy does when they leave it alone.
   */
  constructor(lab: Lab, twin: Twin, random: () => Random, isKubeProxys: boolean) {
    const keptBits = isKubeProxys ? ~MASQUERADE_BIT : ~0;
    this.#twin = twin;
    this.#backend = lab.target.backend;
    this.#settings = {
      IPv4: new Settings(lab, twin, 'IPv4', random(), keptBits),
      IPv6: new Settings(lab, twin, 'IPv6', random(), keptBits),
    };
  }

  get dropPolicies(): readonly Chain[] {
    return this.#settings.IPv4.dropPolicies;
  }

  describe(): string[] {
    const { rules, dropPolicies, routing, nftChains } = this.#settings.IPv4;
    return [
      ...rules
        .filter(({ text }) => !BASIC_INPUT.includes(text))
        .map(({ table, chain, text, isFirst }) => `-t ${table} ${isFirst ? '-I' : '-A'} ${chain} ${text}`),
      ...dropPolicies.map((chain) => `-P ${chain} DROP`),
      ...routing.map((command) => `ip ${command.replace('VERB', 'add')}`),
      ...nftChains,
    ];
  }

  add(): Promise<void> {
    this.#twin.node.setSysctls(this.#settings.IPv4.sysctls);
    return this.#change('add');
  }

  remove(): Promise<void> {
    return this.#change('del');
  }

  async setPolicies(verdict: 'ACCEPT' | 'DROP'): Promise<void> {
    const { node } = this.#twin;
    await all(
      FAMILIES.flatMap((family) => this.dropPolicies.map((chain) => node.iptables(family, ['-P', chain, verdict]))),
    );
  }

  async #change(verb: 'add' | 'del'): Promise<void> {
    const { node } = this.#twin;
    const steps = FAMILIES.flatMap((family) => {
      const { rules, dropPolicies, routing, nftChains } = this.#settings[family];
      const [program, table, flag] = family === 'IPv4' ? ['iptables', 'ip', '-4'] : ['ip6tables', 'ip6', '-6'];
      const linesOf = (name: Rule['table']): string[] =>
        rules
          .filter((rule) => rule.table === name)
          .map(({ chain, text, isFirst }) => `${verb === 'del' ? '-D' : isFirst ? '-I' : '-A'} ${chain} ${text}`);
      const policies = dropPolicies.map((chain) => `:${chain} ${verb === 'add' ? 'DROP' : 'ACCEPT'}`);
      const lines = ['*mangle', ...linesOf('mangle'), 'COMMIT', '*filter', ...policies, ...linesOf('filter'), 'COMMIT'];
      const commands = routing.map((command) => `${command.replace('VERB', verb)}\n`).join('');
      const script =
        verb === 'add' ? `table ${table} other {\n${nftChains.join('\n')}\n}\n` : `delete table ${table} other`;
      return [
        node.run(`${program}-${this.#backend}-restore`, ['--noflush', '--wait'], { input: `${lines.join('\n')}\n` }),
        routing.length > 0 && node.run('ip', [flag, '-batch', '-'], { input: commands }),
        nftChains.length > 0 && node.nft(script),
      ];
    });
    await all(steps);
  }
}
