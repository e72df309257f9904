// The field numbers are those of generated.proto in k8s.io/api and k8s.io/apimachinery.
import type { EndpointSlice, Node, Service, ServiceCIDR, SliceEndpoint } from '../../model/objects.js';
import type { Kind, ObjectOf } from '../kinds.js';
import {
  ANNOTATION_SLOTS,
  buildNode,
  buildService,
  buildSlice,
  compact,
  defaultEndpoint,
  type EndpointDraft,
  LABEL_SLOTS,
  Metadata,
  type MetadataSlots,
  NodeFields,
  PortFields,
  ServiceFields,
} from './build.js';
import type { Wire } from './wire.js';

export const PROTOBUF_DECODERS: { readonly [K in Kind]: (wire: Wire) => ObjectOf[K] } = {
  Service: readService,
  EndpointSlice: readSlice,
  Node: readNode,
  ServiceCIDR: readServiceCidr,
};

const integer = (wire: Wire) => wire.integer();
const sharedString = (wire: Wire) => wire.sharedString();

function readMetadata(wire: Wire, metadata: Metadata): void {
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) metadata.name = wire.string();
    else if (wire.field === 3) metadata.namespace = wire.sharedString();
    else if (wire.field === 5) metadata.uid = wire.string();
    else if (wire.field === 8) metadata.createdAt = wire.pick(1, integer, 0);
    else if (wire.field === 9) metadata.deleted = true;
    else if (wire.field === 11) readEntry(wire, LABEL_SLOTS, metadata);
    else if (wire.field === 12) readEntry(wire, ANNOTATION_SLOTS, metadata);
  }
}

/** Go writes a map entry's key before its value, so the values of other keys are never decoded. */
function readEntry(wire: Wire, slots: MetadataSlots, metadata: Metadata): void {
  let slot: ReturnType<MetadataSlots['get']>;
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) slot = slots.get(wire.sharedString());
    if (slot) metadata[slot] = wire.field === 2 ? wire.string() : '';
  }
}

function readPort(wire: Wire): PortFields {
  const port = new PortFields();
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) port.name = wire.sharedString();
    else if (wire.field === 2) port.protocol = wire.sharedString();
    else if (wire.field === 3) port.port = wire.integer();
    else if (wire.field === 5) port.nodePort = wire.integer();
  }
  return port;
}

function readService(wire: Wire): Service {
  const metadata = new Metadata();
  const fields = new ServiceFields();
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) readMetadata(wire, metadata);
    else if (wire.field === 2) readServiceSpec(wire, fields);
    else if (wire.field === 3) fields.ingress = wire.pick(1, readIngresses, fields.ingress);
  }
  return buildService(metadata, fields);
}

function readServiceSpec(wire: Wire, fields: ServiceFields): void {
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) fields.ports.push(readPort(wire));
    else if (wire.field === 3) fields.clusterIP = wire.sharedString();
    else if (wire.field === 4) fields.type = wire.sharedString();
    else if (wire.field === 5) fields.externalIPs.push(wire.string());
    else if (wire.field === 7) fields.sessionAffinity = wire.sharedString();
    else if (wire.field === 9) fields.sourceRanges.push(wire.sharedString());
    else if (wire.field === 11) fields.externalTrafficPolicy = wire.sharedString();
    else if (wire.field === 12) fields.healthCheckNodePort = wire.integer();
    else if (wire.field === 14) fields.affinitySeconds = wire.pick(1, () => wire.pick(1, integer, 0), 0);
    else if (wire.field === 18) fields.clusterIPs.push(wire.sharedString());
    else if (wire.field === 22) fields.internalTrafficPolicy = wire.sharedString();
  }
}

function readIngresses(wire: Wire): ServiceFields['ingress'] {
  return readRepeated(wire, 1, () => {
    const [ip, ipMode] = readTwoStrings(wire, 1, 3);
    return { ip, ipMode };
  });
}

function readSlice(wire: Wire): EndpointSlice {
  const metadata = new Metadata();
  const endpoints: SliceEndpoint[] = [];
  const ports: PortFields[] = [];
  let addressType = '';
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) readMetadata(wire, metadata);
    else if (wire.field === 2) endpoints.push(readEndpoint(wire));
    else if (wire.field === 3) ports.push(readPort(wire));
    else if (wire.field === 4) addressType = wire.sharedString();
  }
  return buildSlice(metadata, addressType, ports, endpoints);
}

function readEndpoint(wire: Wire): SliceEndpoint {
  const endpoint = defaultEndpoint();
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) endpoint.address ||= wire.string();
    else if (wire.field === 2) readConditions(wire, endpoint);
    else if (wire.field === 4) endpoint.pod = readPodName(wire);
    else if (wire.field === 6) endpoint.nodeName = wire.sharedString() || undefined;
    else if (wire.field === 8) readHints(wire, endpoint);
  }
  return endpoint;
}

function readConditions(wire: Wire, endpoint: EndpointDraft): void {
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) endpoint.ready = wire.boolean();
    else if (wire.field === 2) endpoint.serving = wire.boolean();
    else if (wire.field === 3) endpoint.terminating = wire.boolean();
  }
}

function readPodName(wire: Wire): string | undefined {
  let kind = '';
  let name = '';
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) kind = wire.sharedString();
    else if (wire.field === 3) name = wire.string();
  }
  return kind === 'Pod' && name !== '' ? name : undefined;
}

function readHints(wire: Wire, endpoint: EndpointDraft): void {
  const zones: string[] = [];
  const nodes: string[] = [];
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) zones.push(wire.pick(1, sharedString, ''));
    else if (wire.field === 2) nodes.push(wire.pick(1, sharedString, ''));
  }
  if (zones.length > 0) endpoint.forZones = compact(zones);
  if (nodes.length > 0) endpoint.forNodes = compact(nodes);
}

function readNode(wire: Wire): Node {
  const metadata = new Metadata();
  const fields = new NodeFields();
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) readMetadata(wire, metadata);
    else if (wire.field === 2) readNodeSpec(wire, fields);
    else if (wire.field === 3) {
      const pairs = readRepeated(wire, 5, () => readTwoStrings(wire, 1, 2));
      fields.addresses = pairs.map(([type, address]) => ({ type, address }));
    }
  }
  return buildNode(metadata, fields);
}

function readNodeSpec(wire: Wire, fields: NodeFields): void {
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) fields.podCIDR = wire.string();
    else if (wire.field === 5) fields.taintKeys.push(wire.pick(1, sharedString, ''));
    else if (wire.field === 7) fields.podCIDRs.push(wire.string());
  }
}

function readServiceCidr(wire: Wire): ServiceCIDR {
  const metadata = new Metadata();
  let cidrs: string[] = [];
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === 1) readMetadata(wire, metadata);
    else if (wire.field === 2) cidrs = readRepeated(wire, 1, sharedString);
  }
  return { name: metadata.name, cidrs: compact(cidrs) };
}

export function readRepeated<T>(wire: Wire, wanted: number, read: (wire: Wire) => T): T[] {
  const items: T[] = [];
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === wanted) items.push(read(wire));
  }
  return items;
}

export function readTwoStrings(wire: Wire, first: number, second: number): [string, string] {
  const pair: [string, string] = ['', ''];
  for (const end = wire.enter(); wire.next(end); ) {
    if (wire.field === first) pair[0] = wire.string();
    else if (wire.field === second) pair[1] = wire.string();
  }
  return pair;
}
