// Reads the host's own addresses, tunnels and routes for the model, and again whenever the kernel announces a change.

import { FAMILIES } from '../base/address.js';
import { isSameData } from '../base/equal.js';
import type { Logger } from '../base/log.js';
import { retrying, Task } from '../base/task.js';
import { ANNOUNCER, OWN_ROUTE_METRIC } from './names.js';
import type { Message } from './netlink/framing.js';
import { NETLINK_ROUTE } from './netlink/framing.js';
import { withSocket } from './netlink/socket.js';
import { Subscription } from './netlink/subscription.js';
import { listAddresses, RTNLGRP_ADDRESS } from './routes/addresses.js';
import { type Link, listLinks, RTNLGRP_LINK } from './routes/links.js';
import {
  decodeRoute,
  type KernelRoute,
  listRoutes,
  RTM_DELROUTE,
  RTM_NEWROUTE,
  RTNLGRP_ROUTE,
} from './routes/routes.js';

const TUNNEL_KINDS = new Set([
  'vxlan',
  'geneve',
  'ipip',
  'ip6tnl',
  'sit',
  'gre',
  'gretap',
  'ip6gre',
  'wireguard',
  'xfrm',
]);
const GROUPS = [RTNLGRP_LINK, ...Object.values(RTNLGRP_ADDRESS), ...Object.values(RTNLGRP_ROUTE)];
/** After a read, rest this many times as long, so that a busy BGP table takes a bounded share of the CPU. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 2000;

/** The bandwidth plugin adds an ifb for each pod. */
const leadsToContainer = ({ kind }: Link): boolean => kind === 'veth' || kind === 'netkit' || kind === 'ifb';
/** Our own routes say nothing about the host. */
const delivers = ({ type, metric }: KernelRoute): boolean =>
  (type === 'unicast' || type === 'local') && metric !== OWN_ROUTE_METRIC;

/** The result has the shape of the model's `HostNetwork`. */
export function readHost() {
  return withSocket(NETLINK_ROUTE, async (socket) => {
    const links = await listLinks(socket);
    const names = new Map(links.map(({ index, name }) => [index, name]));
    const addresses = (await listAddresses(socket)).flatMap(({ address, linkIndex }) => {
      const link = names.get(linkIndex);
      return link === undefined ? [] : { address, link };
    });
    const listed = await Promise.all(FAMILIES.map((family) => listRoutes(socket, family, delivers)));
    const routes = listed.flat().flatMap(({ type, destination, nextHops, preferredSource: source }) =>
      nextHops.flatMap(({ linkIndex, gateway }) => {
        const link = names.get(linkIndex);
        const kind: 'local' | 'direct' | 'gateway' = type === 'local' ? type : gateway ? 'gateway' : 'direct';
        // The load balancer's own routes say nothing about the host.
        return link === undefined || link === ANNOUNCER.link ? [] : { destination, link, kind, source, gateway };
      }),
    );
    const tunnels = links.filter(({ kind }) => TUNNEL_KINDS.has(kind ?? '')).map(({ name }) => name);
    const withOtherPorts = new Set(links.filter((link) => !leadsToContainer(link)).map(({ master }) => master));
    const containerLinks = links
      .filter((link) => (link.kind === 'bridge' ? !withOtherPorts.has(link.index) : leadsToContainer(link)))
      .map(({ name, kind }) => ({ name, isBridge: kind === 'bridge' }));
    return { addresses, tunnels, containerLinks, routes };
  });
}

type Reading = Awaited<ReturnType<typeof readHost>>;

/** Calls `onHost` once before it resolves, and then after each change. */
export async function watchHost(onHost: (host: Reading) => void, log: Logger): Promise<{ close(): Promise<void> }> {
  let known: Reading | undefined;
  const task = new Task({
    async run() {
      const host = await readHost();
      if (isSameData(host, known)) return;
      known = host;
      onHost(host);
    },
    onError: (error) => log.warn("Could not read the host's addresses and routes; trying again", { error }),
    retry: { firstMs: 20, capMs: LONGEST_REST_MS },
    rest: (tookMs) => Math.min(LONGEST_REST_MS, tookMs * REST_FACTOR),
  });
  const subscription = new Subscription(NETLINK_ROUTE, GROUPS, {
    onMessage: (message) => {
      if (mayChangeHost(message)) void task.request();
    },
    onLoss: (error) => {
      log.verbose(2, "Missed changes of the host's network; reading it again", { error });
      void task.request();
    },
  });
  const close = (): Promise<void> => {
    subscription.close();
    return task.stop();
  };
  try {
    const first = await retrying(readHost, { attempts: 4 });
    // After a change in between, the task's reading is the newer one.
    if (!known) onHost(first);
    known ??= first;
  } catch (error) {
    await close();
    throw error;
  }
  return { close };
}

function mayChangeHost(message: Message): boolean {
  if (message.type !== RTM_NEWROUTE && message.type !== RTM_DELROUTE) return true;
  const route = decodeRoute(message);
  return route !== undefined && delivers(route);
}
