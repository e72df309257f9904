import assert from 'node:assert/strict';
import { FAMILIES, type Family, joinHostPort } from '../../base/address.js';
import {
  all,
  at,
  dropByDefault,
  eachPath,
  eventually,
  expectTraffic,
  type Lab,
  POD_PORT,
  restoreIptables,
  type Scenario,
  TCP_PATHS,
} from '../index.js';

const OTHER_PORT = 7001;

async function passesForwardingPolicy(lab: Lab): Promise<void> {
  const { a, b, c } = lab.nodes;
  const { a1, c1 } = lab.pods;
  await all([dropByDefault(a, 'nft'), dropByDefault(a, 'legacy')]);
  a.proxy.start();
  const [onA, onC] = await all([
    lab.service({ type: 'NodePort', endpoints: [a1] }),
    lab.service({ type: 'NodePort', endpoints: [c1] }),
  ]);
  await eachPath((path) => expectTraffic(lab.outside.via(a), onC.nodePort(a, path), { reaches: [c1], sees: a }));

  await all([dropByDefault(b, 'nft'), dropByDefault(c, 'legacy')]);
  await eachPath((path) => [
    eventually(() => expectTraffic(lab.outside.via(b), onC.nodePort(b, path), { reaches: [c1], sees: b })),
    eventually(() => expectTraffic(lab.outside.via(c), onA.nodePort(c, path), { reaches: [a1], sees: c })),
  ]);
  await eachPath((path) => [
    expectTraffic(lab.outside.via(b), onC.clusterIP(path), { reaches: [c1], sees: b }),
    expectTraffic(lab.outside.via(a), at(c1, POD_PORT, path), 'dropped'),
    expectTraffic(lab.outside.via(b), at(c1, POD_PORT, path), 'dropped'),
    expectTraffic(lab.outside.via(c), at(a1, POD_PORT, path), 'dropped'),
  ]);
}

/** A server's firewall, which ends both chains with a rule that takes all the rest. */
function closedFirewall(family: Family): string[] {
  return [
    '-A INPUT -i lo -j ACCEPT',
    `-A INPUT -p ${family === 'IPv4' ? 'icmp' : 'ipv6-icmp'} -j ACCEPT`,
    '-A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT',
    '-A INPUT -j DROP',
    '-A FORWARD -m comment --comment "all the rest" -j DROP',
  ];
}

async function admitsOnlyServices(lab: Lab): Promise<void> {
  const { a } = lab.nodes;
  const { a1, a2 } = lab.pods;
  const { backend } = lab.target;
  const client = lab.outside.via(a);
  const web = await lab.service({ type: 'LoadBalancer', externalTrafficPolicy: 'Local', endpoints: [a1] });
  await restoreIptables(a, backend, 'nat', (family) => [
    `-A PREROUTING -p tcp --dport ${OTHER_PORT} -j DNAT --to-destination ${joinHostPort(a2.addresses[family], POD_PORT)}`,
  ]);
  await eachPath((path) => expectTraffic(client, at(a, OTHER_PORT, path), { reaches: [a2] }), TCP_PATHS);

  await restoreIptables(a, backend, 'filter', (family) => ['-F INPUT', '-F FORWARD', ...closedFirewall(family)]);
  await eachPath((path) => [
    eventually(() => expectTraffic(client, web.loadBalancer(path), { reaches: [a1], sees: client })),
    eventually(() => expectTraffic(a2, web.clusterIP(path), { reaches: [a1], sees: a2 })),
  ]);
  await eachPath((path) => expectTraffic(client, at(a, OTHER_PORT, path), 'dropped'), TCP_PATHS);
  for (const family of FAMILIES) {
    const healthCheck = { address: a.addresses[family], port: web.spec.healthCheckNodePort ?? 0 };
    assert.equal((await lab.outside.get(healthCheck, '/')).status, 200);
  }

  // A policy engine that starts later appends its chain, and must still decide first. IPVS's traffic passes INPUT.
  await restoreIptables(a, backend, 'filter', (family) => [
    ':POLICY - [0:0]',
    `-A POLICY -s ${a2.addresses[family]} -j DROP`,
    '-D FORWARD -m comment --comment "all the rest" -j DROP',
    '-D INPUT -j DROP',
    ...['FORWARD', 'INPUT'].flatMap((chain) => [`-P ${chain} DROP`, `-A ${chain} -j POLICY`]),
  ]);
  await eachPath((path) => eventually(() => expectTraffic(a2, web.clusterIP(path), 'dropped')));
  await eachPath((path) => expectTraffic(client, web.loadBalancer(path), { reaches: [a1] }));

  await a.proxy.restart({ flags: ['--forwarding-exception=false'] });
  await eachPath((path) => eventually(() => expectTraffic(client, web.loadBalancer(path), 'dropped')));
}

export const scenarios: Scenario[] = [
  {
    id: 'F5',
    title: "Services pass Docker's FORWARD policy in either iptables backend, set before or after the proxy starts",
    tier: 'fairlead',
    sharing: 'fresh',
    proxies: { a: 'off' },
    run: passesForwardingPolicy,
  },
  {
    id: 'forwarding-exception',
    title:
      'A closed firewall admits Services and health checks alone, a network policy still wins, and a flag turns it off',
    tier: 'fairlead',
    sharing: 'fresh',
    proxies: { b: 'off', c: 'off' },
    needs: ['fairlead'],
    run: admitsOnlyServices,
  },
];
