import { cached } from '../../base/maps.js';
import { type IpsetHeader, ipsetHolds, listSubsets, readIpsetHeader } from '../../kernel/ipset/membership.js';
import type { NetlinkSocket } from '../../kernel/netlink/socket.js';
import { PROTOCOL_NUMBERS } from '../../model/objects.js';
import type { Packet, Truth } from './packet.js';

const KNOWN_DIMENSIONS = ['ip', 'net', 'port', 'iface'];

export class Ipsets {
  readonly #socket: NetlinkSocket;
  readonly #headers = new Map<string, Promise<IpsetHeader>>();
  readonly #answers = new Map<string, Promise<boolean>>();

  constructor(socket: NetlinkSocket) {
    this.#socket = socket;
  }

  /** `directions` says for each dimension of the set whether it takes the packet's `src` or `dst`. */
  async contains(name: string, directions: readonly string[], packet: Packet): Promise<Truth> {
    const { type, family = packet.family } = await cached(this.#headers, name, () =>
      readIpsetHeader(this.#socket, name),
    );
    if (type === 'list:set') {
      const answers = await Promise.all(
        (await listSubsets(this.#socket, name)).map((subset) => this.contains(subset, directions, packet)),
      );
      return answers.includes(true) || (answers.includes(undefined) ? undefined : false);
    }
    const dimensions = type.slice(type.indexOf(':') + 1).split(',');
    if (family !== packet.family || directions.length < dimensions.length) return false;
    if (!dimensions.every((dimension) => KNOWN_DIMENSIONS.includes(dimension))) return undefined;
    const ends = (...wanted: string[]) =>
      dimensions.flatMap((dimension, index) => {
        const end =
          directions[index] === 'src'
            ? { ...packet.source, link: packet.inLink }
            : { ...packet.destination, link: packet.outLink };
        return wanted.includes(dimension) ? [end] : [];
      });
    const [[withPort], [withLink]] = [ends('port'), ends('iface')];
    if (withLink && !withLink.link) return false;
    const key = {
      addresses: ends('ip', 'net').map(({ address }) => address),
      port: withPort?.port,
      protocol: withPort && type.startsWith('hash') ? PROTOCOL_NUMBERS[packet.protocol] : undefined,
      link: withLink?.link?.name,
    };
    return cached(this.#answers, JSON.stringify([name, key]), () => ipsetHolds(this.#socket, name, key));
  }
}
