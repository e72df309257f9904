// The load balancer's announcer, which is loaded only where it is turned on or has left something behind.
import { existsSync } from 'node:fs';
import type { Family } from '../../base/address.js';
import { ANNOUNCER, LOOP_GUARD_TABLE } from '../../kernel/names.js';
import type { Applied, Follower, FollowerContext } from '../follower.js';

export class LazyAnnouncer implements Follower {
  readonly #context: FollowerContext;
  #announcer?: Follower;

  constructor(context: FollowerContext) {
    this.#context = context;
  }

  async prepare(): Promise<void> {
    const { cluster, settings, family, report } = this.#context;
    try {
      if (!cluster || !settings.announcer) await removeAnnouncements(family);
      else
        this.#announcer ??= await (await import('./announcer.js')).Announcer.open(
          this.#context,
          cluster,
          settings.announcer,
        );
    } catch (error) {
      report.failure('announce addresses')(error, { isRepeat: false });
    }
  }

  follow(applied: Applied): void {
    this.#announcer?.follow(applied);
    this.#context.cluster?.speaker?.follow(this.#context, applied);
  }

  check(depth: 'quick' | 'full'): void {
    this.#announcer?.check?.(depth);
    this.#context.cluster?.speaker?.check(this.#context.family);
  }

  async stop(): Promise<void> {
    await this.#announcer?.stop();
  }
}

/** Resolves to whether there were any. */
export async function removeAnnouncements(family: Family): Promise<boolean> {
  if (!existsSync(`/proc/sys/net/ipv4/conf/${ANNOUNCER.link}`)) return false;
  await (await import('../../kernel/proxy-neighbours.js')).removeProxyNeighbours(family);
  return true;
}

/** Resolves to whether it was there. */
export async function removeLoopGuard(family: Family): Promise<boolean> {
  return (await import('../../kernel/nftables/client.js')).removeTable({ family, name: LOOP_GUARD_TABLE });
}
