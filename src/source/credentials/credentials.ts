// Files are read again for every request. That is all that rotation needs, since a watch outlives its credentials.
import { X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { createSecureContext, DEFAULT_CIPHERS, type SecureContext } from 'node:tls';
import { describeError } from '../../base/errors.js';
import { decodeText } from '../../base/text.js';
import { LIMITS, readLimited } from '../limits.js';
import { type Access, badCredentials, type CredentialOptions, type Material, type Secrets } from './access.js';
import type { ExecPlugin } from './exec-plugin.js';

export interface Identity {
  readonly secrets: Secrets;
  readonly headers: Readonly<Record<string, string | string[]>>;
  /** The same object for as long as the certificates are the same. */
  readonly tls?: TlsContexts;
}

/** Each is tried when the one before does not trust the server. */
export type TlsContexts = readonly SecureContext[];

const SYSTEM_AUTHORITIES = ['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'];

export class Credentials {
  readonly #access: Access;
  readonly #options: CredentialOptions;
  #plugin: Promise<ExecPlugin> | undefined;
  #fromFiles: Identity;
  #fromPlugin: Identity | undefined;
  #lastFault = '';

  /** Throws if the files are unusable. Later on, the last usable ones stay. */
  constructor(access: Access, options: CredentialOptions) {
    this.#access = access;
    this.#options = options;
    this.#fromFiles = this.#readFiles(undefined);
  }

  async current(): Promise<Identity> {
    this.#refreshFiles();
    const { exec, basic } = this.#access;
    const { secrets, tls } = this.#fromFiles;
    if (!exec || !tls || basic || secrets.token || secrets.key) return this.#fromFiles;
    this.#plugin ??= import('./exec-plugin.js').then(
      ({ ExecPlugin }) => new ExecPlugin(this.#access, exec, this.#options),
    );
    const { token, certificate, key } = await (await this.#plugin).secrets(secrets.authority);
    this.#fromPlugin = this.#identify({ authority: secrets.authority, token, certificate, key }, this.#fromPlugin);
    return this.#fromPlugin;
  }

  /** After a 401. Resolves to whether other credentials have turned up. */
  async replace({ secrets: refused }: Identity): Promise<boolean> {
    (await this.#plugin)?.forget(refused);
    const { secrets } = await this.current();
    return secrets.token !== refused.token || secrets.certificate !== refused.certificate;
  }

  #refreshFiles(): void {
    try {
      this.#fromFiles = this.#readFiles(this.#fromFiles);
      this.#lastFault = '';
    } catch (error) {
      const fault = describeError(error);
      if (fault !== this.#lastFault) this.#options.log.warn('Keeping the last usable credentials', { error: fault });
      this.#lastFault = fault;
    }
  }

  #readFiles(previous: Identity | undefined): Identity {
    const { server, authority, token, certificate, key, impersonation } = this.#access;
    // As in client-go, no secret is sent without TLS.
    if (server.protocol === 'http:') return { secrets: {}, headers: { ...impersonation } };
    const secrets = {
      authority: read(authority, 'certificate authority', /-----BEGIN CERTIFICATE-----/),
      certificate: read(certificate, 'client certificate', /-----BEGIN CERTIFICATE-----/),
      key: read(key, 'client key', /PRIVATE KEY-----/),
      token: read(token, 'token', /\S/, !previous || previous.secrets.token === token?.data?.trim())?.trim(),
    };
    return this.#identify(secrets, previous);
  }

  #identify(secrets: Secrets, previous: Identity | undefined): Identity {
    const { basic, impersonation } = this.#access;
    const headers: Record<string, string | string[]> = { ...impersonation };
    if (secrets.token) {
      if (/[^ -~]/.test(secrets.token)) throw badCredentials('the token must be one line of printable ASCII');
      headers.authorization = `Bearer ${secrets.token}`;
    } else if (basic) headers.authorization = `Basic ${Buffer.from(basic).toString('base64')}`;
    const isSame = (['authority', 'certificate', 'key'] as const).every(
      (key) => secrets[key] === previous?.secrets[key],
    );
    return { secrets, headers, tls: (isSame && previous?.tls) || createTlsContexts(secrets) };
  }
}

/** For a server's words: a gateway's error page may repeat the request's headers. */
export function redact(text: string, { headers }: Identity): string {
  const secret = String(headers.authorization ?? '').replace(/^\w+ /, '');
  return secret === '' ? text : text.replaceAll(secret, '[redacted]');
}

function read(material: Material | undefined, what: string, expected: RegExp, mayUseData = false): string | undefined {
  if (!material) return undefined;
  const { file, data } = material;
  const name = file ? `the ${what} ${file}` : `the kubeconfig's ${what}`;
  let [text, cause]: [string | undefined, unknown] = [undefined, undefined];
  try {
    text = file ? readText(file) : data;
  } catch (error) {
    cause = error;
  }
  if (text !== undefined && expected.test(text)) return text;
  if (file && data && mayUseData) return data;
  throw badCredentials(cause ? `cannot read ${name}` : `${name} holds no ${what}`, cause);
}

const readText = (file: string): string => decodeText(readLimited(file, LIMITS.credentialBytes));

/** As in Go, each readable certificate of the authority is trusted, whether it is a root or not. */
export function createTlsContexts({ authority, certificate, key }: Secrets): TlsContexts {
  const create = (ca: string | string[] | undefined): SecureContext => {
    // Later Nodes raise OpenSSL's security level, and would refuse keys that Go accepts.
    const options = { allowPartialTrustChain: true, ciphers: `${DEFAULT_CIPHERS}:@SECLEVEL=1` };
    try {
      return createSecureContext({ ...options, ca, cert: certificate, key });
    } catch (error) {
      throw badCredentials('the client certificate and key are unusable, or do not belong together', error);
    }
  };
  if (authority === undefined) {
    const file = [process.env.SSL_CERT_FILE, ...SYSTEM_AUTHORITIES].find((each) => each && existsSync(each));
    // Any content will do: OpenSSL judges it.
    return [create(file && read({ file }, "system's certificate authorities", /^/))];
  }
  const trusted = (authority.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? []).flatMap(
    parseCertificate,
  );
  if (trusted.length === 0) throw badCredentials('the certificate authority holds no readable certificate');
  // Of several with one name and no key identifier, OpenSSL tries only the first.
  const namesakes = trusted.filter((one) => trusted.some((other) => other !== one && other.subject === one.subject));
  return [create(trusted.map(String)), ...namesakes.map((one) => create(String(one)))];
}

function parseCertificate(pem: string): X509Certificate[] {
  try {
    return [new X509Certificate(pem)];
  } catch {
    return [];
  }
}
