// Tells our kinds from the others, which are skipped. A slip of the pen must not pass for another kind.
import { type Field, quote } from '../decode/field.js';
import type { Kind } from '../kinds.js';
import { invalid, simplify, type Warn } from './checks.js';

export const API_VERSIONS: Readonly<Record<Kind, readonly string[]>> = {
  Service: ['v1'],
  Node: ['v1'],
  EndpointSlice: ['discovery.k8s.io/v1'],
  ServiceCIDR: ['networking.k8s.io/v1', 'networking.k8s.io/v1beta1'],
};

const KINDS_BY_SIMPLE_NAME = new Map(Object.keys(API_VERSIONS).map((kind) => [simplify(kind), kind as Kind]));
const OTHER_CORE_KINDS = `Binding ComponentStatus ConfigMap Event LimitRange List Namespace PersistentVolume
  PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret ServiceAccount`.split(/\s+/);

export function recognise(root: Field, kindName: string, warn: Warn): Kind | undefined {
  const apiVersion = root.at('apiVersion').string();
  const kind = apiVersion.startsWith('discovery.k8s.io/')
    ? 'EndpointSlice'
    : KINDS_BY_SIMPLE_NAME.get(simplify(kindName));
  // Knative has a kind named Service too, and Longhorn one named Node.
  if (kind !== 'EndpointSlice' && kind !== 'ServiceCIDR' && /\..*\//.test(apiVersion)) return undefined;
  if (kind && kind !== kindName) throw invalid(root.at('kind'), `must be spelled ${kind}`);
  if (kindName === 'Endpoints') warn(root.at('kind'), 'Endpoints is ignored: write an EndpointSlice instead');
  else if (!kind && apiVersion === 'v1' && !OTHER_CORE_KINDS.includes(kindName)) {
    warn(root.at('kind'), `${quote(kindName)} does not exist in v1 and is ignored`);
  }
  return kind;
}
