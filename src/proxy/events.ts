import type { Logger } from '../base/log.js';
import type { Notice } from '../model/plan.js';
import type { KubernetesEvent } from '../source/source.js';

/** What people should hear about, both in the log and as Kubernetes Events. */
export class Events {
  readonly #publish: (event: KubernetesEvent) => void;
  readonly #uidOf: (serviceKey: string) => string | undefined;
  readonly #log: Logger;

  constructor(publish: (event: KubernetesEvent) => void, uidOf: (key: string) => string | undefined, log: Logger) {
    this.#publish = publish;
    this.#uidOf = uidOf;
    this.#log = log;
  }

  starting(nodeName: string): void {
    // `kubectl describe node` finds a node's Events by its name in place of its uid.
    const regarding = { kind: 'Node', name: nodeName, uid: nodeName } as const;
    this.#publish({ type: 'Normal', regarding, reason: 'Starting', action: 'StartKubeProxy', note: '' });
  }

  notice({ service, reason, message }: Notice): void {
    this.warn(`${service.namespace}/${service.name}`, reason, 'Plan', message);
  }

  warn(serviceKey: string, reason: string, action: string, note: string): void {
    const [namespace = '', name = ''] = serviceKey.split('/');
    const regarding = { kind: 'Service', namespace, name, uid: this.#uidOf(serviceKey) } as const;
    this.#log.warn('A Service needs attention', { service: serviceKey, reason, detail: note });
    this.#publish({ type: 'Warning', regarding, reason, action, note });
  }
}
