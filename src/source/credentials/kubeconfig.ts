import { dirname, resolve } from 'node:path';
import type { ParsedDocument } from '../../base/document.js';
import { describeError } from '../../base/errors.js';
import { decodeText, TextError } from '../../base/text.js';
import { parseDocument } from '../decode/document.js';
import { Field, FieldError, quote } from '../decode/field.js';
import { readLimited, withFile } from '../decode/file.js';
import { LIMITS } from '../limits.js';
import { type Access, badCredentials, type ExecSettings, type Material, parseProxy, parseServer } from './access.js';

const EXEC_VERSIONS = ['client.authentication.k8s.io/v1', 'client.authentication.k8s.io/v1beta1'];

/** A part of a kubeconfig, with the file that its relative paths start from. */
class Section {
  readonly field: Field;
  readonly #file: string;
  readonly #document: ParsedDocument;

  constructor(field: Field, file: string, document: ParsedDocument) {
    this.field = field;
    this.#file = file;
    this.#document = document;
  }

  /** Adds the file and the line to a fault. */
  async read<T>(reader: (field: Field) => T): Promise<T> {
    try {
      return reader(this.field);
    } catch (error) {
      const line = await this.#document.lineOf(error instanceof FieldError ? error.path : this.field.path);
      throw badCredentials(`${this.#file}:${line}: ${describeError(error)}`);
    }
  }

  async find(what: string, name: string): Promise<Section | undefined> {
    const entries = (root: Field) => root.at(`${what}s`).items();
    const entry = await this.read((root) => entries(root).find((item) => nameOf(item.at('name')) === name));
    return entry && new Section(entry.at(what), this.#file, this.#document);
  }

  resolve(path: string): string {
    return resolve(dirname(this.#file), path);
  }

  material(key: string): Material | undefined {
    const encoded = this.field.at(`${key}-data`);
    if (!encoded.isSet)
      return this.field.at(key).isSet ? { file: this.resolve(this.field.at(key).string()) } : undefined;
    const data = Buffer.from(encoded.string(), 'base64').toString();
    if (!data.includes('-----BEGIN ')) throw encoded.error('must be PEM text, encoded in base64');
    return { data };
  }
}

/** Of several files, the first that defines a name wins. */
export async function readKubeconfigs(
  files: readonly string[],
  overrides: { readonly master?: string; readonly context?: string },
): Promise<Access> {
  const configs = await Promise.all(files.map(load));
  const find = async (what: string, name: string): Promise<Section> => {
    for (const config of configs) {
      const section = await config.find(what, name);
      if (section) return section;
    }
    throw badCredentials(`${files.join(', ')}: there is no ${what} named ${quote(name)}`);
  };
  let contextName = overrides.context ?? '';
  for (const config of configs) contextName ||= await config.read((root) => nameOf(root.at('current-context')));
  for (const config of configs) contextName ||= await config.read(onlyContext);
  if (contextName === '') throw badCredentials(`${files.join(', ')}: current-context is not set, or the file is empty`);

  const context = await find('context', contextName);
  const clusterName = await context.read((field) => nameOf(field.at('cluster')));
  const userName = await context.read((field) => nameOf(field.at('user')));
  const { master } = overrides;
  const cluster = clusterName === '' && master ? undefined : await find('cluster', clusterName);
  const user = userName === '' ? undefined : await find('user', userName);
  const identity = await user?.read(() => readUser(user, cluster));
  if (!cluster) return { ...identity, server: parseServer(master ?? '', '--master', true) };
  return { ...identity, ...(await cluster.read(() => readCluster(cluster, master, identity?.key !== undefined))) };
}

async function load(file: string): Promise<Section> {
  try {
    const text = decodeText(withFile(file, (descriptor) => readLimited(descriptor, LIMITS.credentialBytes)));
    const document = await parseDocument(text, { holdsSecrets: true });
    return new Section(new Field(document.value), file, document);
  } catch (error) {
    if (error instanceof TextError) throw badCredentials(`${file}:${error.line}: ${error.message}`);
    throw badCredentials(`cannot read the kubeconfig ${file}`, error);
  }
}

/** kubectl accepts a name such as `1` without quotes. */
function nameOf(field: Field): string {
  return typeof field.value === 'number' ? String(field.value) : field.string();
}

function onlyContext(root: Field): string {
  const [first, second] = root.at('contexts').items();
  return first && !second ? nameOf(first.at('name')) : '';
}

function readCluster(section: Section, master: string | undefined, hasClientKey: boolean): Access {
  const { field } = section;
  const authority = section.material('certificate-authority');
  const insecure = field.at('insecure-skip-tls-verify');
  const isInsecure = insecure.boolean(false);
  if (isInsecure && authority) throw insecure.error('cannot be combined with a certificate authority');
  const server = master || field.at('server').string();
  if (server === '') throw field.at('server').error('is missing');
  const proxy = field.at('proxy-url').string();
  return {
    server: parseServer(server, master ? '--master' : 'server', isInsecure || hasClientKey || authority !== undefined),
    tlsServerName: field.at('tls-server-name').string() || undefined,
    isInsecure,
    proxy: proxy === '' ? undefined : parseProxy(proxy, 'proxy-url'),
    authority,
  };
}

function readUser(section: Section, cluster: Section | undefined): Omit<Access, 'server'> {
  const { field } = section;
  const certificate = section.material('client-certificate');
  const key = section.material('client-key');
  if (certificate && !key) throw field.at('client-key').error('is missing, though there is a client certificate');
  if (key && !certificate) throw field.at('client-certificate').error('is missing, though there is a client key');
  const tokenFile = field.at('tokenFile').string();
  const token = field.at('token').string() || readProviderToken(field.at('auth-provider'));
  const username = field.at('username');
  if (username.isSet && (token || tokenFile)) throw username.error('cannot be combined with a token');
  return {
    certificate,
    key,
    token: tokenFile ? { file: section.resolve(tokenFile) } : token ? { data: token } : undefined,
    basic: username.isSet ? `${username.string()}:${field.at('password').string()}` : undefined,
    exec: field.at('exec').isSet ? readExec(section, cluster) : undefined,
    impersonation: readImpersonation(field),
  };
}

function readProviderToken(provider: Field): string {
  if (!provider.isSet) return '';
  const token = provider.at('config').at('id-token').string();
  if (provider.at('name').string() === 'oidc' && token !== '') return token;
  throw provider.error('is supported only as oidc with an id-token: use an exec plugin instead');
}

function readImpersonation(user: Field): Record<string, string[]> {
  const headers: Record<string, string[]> = {};
  const add = (name: string, values: string[]) => {
    // Node writes each character of a header as one byte.
    if (values.some(Boolean)) headers[name] = values.map((value) => Buffer.from(value).toString('latin1'));
  };
  add('impersonate-uid', [user.at('as-uid').string()]);
  add('impersonate-group', user.at('as-groups').strings());
  const extra = user.at('as-user-extra');
  for (const key of extra.keys()) add(`impersonate-extra-${escapeHeaderName(key)}`, extra.at(key).strings());
  if (Object.keys(headers).length > 0 && !user.at('as').isSet) {
    throw user.at('as').error('is missing, though a uid, groups or extras are to be impersonated');
  }
  add('impersonate-user', [user.at('as').string()]);
  return headers;
}

function escapeHeaderName(name: string): string {
  return encodeURIComponent(name).replaceAll('(', '%28').replaceAll(')', '%29').toLowerCase();
}

function readExec(user: Section, cluster: Section | undefined): ExecSettings {
  const exec = user.field.at('exec');
  const command = exec.at('command').string();
  if (command === '') throw exec.at('command').error('is missing');
  const apiVersion = exec.at('apiVersion').string();
  if (!EXEC_VERSIONS.includes(apiVersion)) throw exec.at('apiVersion').error(`must be ${EXEC_VERSIONS.join(' or ')}`);
  const variables = exec.at('env').items();
  const extensions = cluster?.field.at('extensions').items();
  const extension = extensions?.find((entry) => entry.at('name').value === 'client.authentication.k8s.io/exec');
  return {
    apiVersion,
    command: command.includes('/') ? user.resolve(command) : command,
    args: exec.at('args').strings(),
    env: Object.fromEntries(variables.map((entry) => [entry.at('name').string(), entry.at('value').string()])),
    installHint: exec.at('installHint').string(),
    interactiveMode: exec.at('interactiveMode').string(),
    provideClusterInfo: exec.at('provideClusterInfo').boolean(false),
    clusterConfig: extension?.at('extension').value,
  };
}
