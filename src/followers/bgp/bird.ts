// Steers a BIRD through the files of one folder. It may start later than we do, or restart.
import { connect } from 'node:net';
import { join } from 'node:path';
import { errorCode, FairleadError } from '../../base/errors.js';
import { replaceFile } from '../../base/files.js';
import type { BgpSession } from '../../model/status.js';

interface BirdProtocol extends Pick<BgpSession, 'state' | 'error' | 'cause'> {
  readonly exported: number;
}

const ANSWER_LIMIT_MS = 10_000;
/** BIRD gives a session's last error only in words. The first that fits counts. */
const CAUSES: readonly (readonly [RegExp, BgpSession['cause']])[] = [
  [/^Received.*Bad peer AS/, 'own-as-refused'],
  [/Bad peer AS/, 'peer-as-differs'],
  [/No listening socket/, 'port-taken'],
  [/BFD/, 'bfd-down'],
];

export class Bird {
  readonly #folder: string;
  #written?: string;
  #loaded?: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** BIRD restarts only the sessions whose own settings have changed. */
  async configure(text: string): Promise<void> {
    if (text === this.#loaded && text === this.#written) return;
    this.#write(text);
    try {
      await this.#ask('configure');
      this.#loaded = text;
    } catch (error) {
      // BIRD runs on with what it had, and must find that again if it restarts.
      if (errorCode(error) === 'BIRD_REFUSED' && this.#loaded) this.#write(this.#loaded);
      throw error;
    }
  }

  /** For deploy/chart/files/run-bird.sh, which stops BIRD once this time has passed. */
  renewLease(milliseconds: number): void {
    replaceFile(join(this.#folder, 'lease'), `${Math.ceil((Date.now() + milliseconds) / 1000)}\n`);
  }

  /** The BGP ones, by name. */
  async readProtocols(): Promise<Map<string, BirdProtocol>> {
    const blocks = (await this.#ask('show protocols all')).split(/^(?=\S)/m);
    return new Map(
      blocks.flatMap((block) => {
        const [, state] = /BGP state: +(.*)/.exec(block) ?? [];
        const exported = [...block.matchAll(/(\d+) exported/g)].reduce((sum, [, count]) => sum + Number(count), 0);
        const error = /Last error: +(.*)/.exec(block)?.[1];
        const [, cause] = CAUSES.find(([words]) => words.test(error ?? '')) ?? [];
        return state ? [[block.slice(0, block.indexOf(' ')), { state, error, cause, exported }] as const] : [];
      }),
    );
  }

  #write(text: string): void {
    if (text !== this.#written) replaceFile(join(this.#folder, 'bird.conf'), text);
    this.#written = text;
  }

  /** Each line of an answer begins with a code, or with a space for the same again. A space after the code ends it. */
  #ask(command: string): Promise<string> {
    return new Promise((resolve, reject) => {
      let text = '';
      const socket = connect(join(this.#folder, 'bird.ctl')).setEncoding('utf8').setTimeout(ANSWER_LIMIT_MS);
      socket.on('timeout', () => socket.destroy(new FairleadError('SILENT', 'BIRD does not answer')));
      socket.on('error', reject).on('close', () => reject(new FairleadError('TRUNCATED', 'BIRD closed its socket')));
      socket.on('data', (chunk: string) => {
        text += chunk;
        // The first is its greeting.
        const [, end] = text.match(/^\d{4} .*\n/gm) ?? [];
        if (!end) return;
        socket.destroy();
        if (/^[89]/.test(end)) reject(new FairleadError('BIRD_REFUSED', `BIRD refuses: ${end.slice(5).trim()}`));
        else resolve(text.replace(/^(?:\d{4}[- ]| )/gm, ''));
      });
      socket.write(`${command}\n`);
    });
  }
}
