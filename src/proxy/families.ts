import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { FAMILIES, type Family } from '../base/address.js';
import type { Logger } from '../base/log.js';
import { UnsupportedError } from '../dataplane/dataplane.js';
import { FamilyProxy, type Shared } from './family.js';
import type { FamilyLoop } from './loop/family-loop.js';

const OPEN_RETRY_DELAYS_MS = [20, 100, 300];

/** The families that this host can run. Only trouble with the node's primary one is fatal. */
export class Families {
  readonly #running = new Map<Family, FamilyProxy>();
  readonly #openFailures = new Map<Family, unknown>();

  get loops(): FamilyLoop[] {
    return [...this.#running.values()].map(({ loop }) => loop);
  }

  async open(shared: Shared): Promise<void> {
    const opened = await Promise.all(FAMILIES.map((family) => this.#openOne(family, shared)));
    for (const proxy of opened.filter((each) => each !== undefined)) {
      this.#running.set(proxy.loop.family, proxy);
      shared.telemetry.addFamily(proxy.loop.family);
    }
    if (this.#openFailures.size === FAMILIES.length) this.require('IPv4');
  }

  require(family: Family): void {
    if (this.#openFailures.has(family)) throw this.#openFailures.get(family);
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#running.values()].map((proxy) => proxy.stop()));
  }

  async #openOne(family: Family, shared: Shared): Promise<FamilyProxy | undefined> {
    const firstTries = () => Promise.all(Array.from(this.#running.values(), ({ firstTry }) => firstTry));
    const proxy = new FamilyProxy(family, shared, firstTries);
    try {
      if (family === 'IPv6' && !existsSync('/proc/net/if_inet6')) throw new UnsupportedError('This host has no IPv6');
      await openPatiently(proxy.loop, shared.log);
    } catch (error) {
      this.#openFailures.set(family, error);
      // Any other failure may pass, and the loop tries again with each sync.
      if (!(error instanceof UnsupportedError)) return proxy;
      shared.log.info('Not running this family', { family, reason: error });
      return undefined;
    }
    return proxy;
  }
}

/** A passing fault, such as a lost netlink reply, must not end the process. */
async function openPatiently(loop: FamilyLoop, log: Logger): Promise<unknown> {
  for (const delayMs of OPEN_RETRY_DELAYS_MS) {
    try {
      return await loop.open();
    } catch (error) {
      if (error instanceof UnsupportedError) throw error;
      log.verbose(2, 'Cannot reach the kernel; trying again', { family: loop.family, error });
      await sleep(delayMs);
    }
  }
  return loop.open();
}
