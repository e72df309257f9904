import type { ClusterEvent, EndpointSlice, Node, Service, ServiceCIDR } from '../model/objects.js';

export interface ObjectOf {
  Service: Service;
  EndpointSlice: EndpointSlice;
  Node: Node;
  ServiceCIDR: ServiceCIDR;
}

export type Kind = keyof ObjectOf;
export type ClusterObject = ObjectOf[Kind];

export function keyOf(object: ClusterObject): string {
  return 'namespace' in object ? `${object.namespace}/${object.name}` : object.name;
}

export function eventOf<K extends Kind>(kind: K, key: string, object: ObjectOf[K] | undefined): ClusterEvent {
  return { kind, key, object } as ClusterEvent;
}
