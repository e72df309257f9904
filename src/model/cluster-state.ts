import { canonicalAddress, familyOf } from '../base/address.js';
import type { ClusterEvent, EndpointSlice, NodeObject, ServiceCIDR, ServiceObject } from './objects.js';

const NO_SLICES: readonly EndpointSlice[] = [];

const serviceKeyOf = (slice: EndpointSlice): string => `${slice.namespace}/${slice.serviceName}`;

/** The objects that count, with slices filed under their Service whether or not that exists yet. */
export class ClusterState {
  readonly #nodeName: string;
  readonly #services = new Map<string, ServiceObject>();
  readonly #slices = new Map<string, EndpointSlice>();
  readonly #slicesByService = new Map<string, readonly EndpointSlice[]>();
  readonly #serviceCIDRs = new Map<string, ServiceCIDR>();
  readonly #addressesByNode = new Map<string, readonly string[]>();
  #nodeAddresses?: ReadonlySet<string>;
  #node: NodeObject | undefined;

  constructor(nodeName: string) {
    this.#nodeName = nodeName;
  }

  get services(): ReadonlyMap<string, ServiceObject> {
    return this.#services;
  }

  get serviceCIDRs(): ServiceCIDR[] {
    return [...this.#serviceCIDRs.values()];
  }

  /** This node as it was last seen. A deleted Node changes no rule, since its pods may still be running. */
  get node(): NodeObject | undefined {
    return this.#node;
  }

  /** Those that would fill another. */
  events(): ClusterEvent[] {
    const all = <Kind, T>(kind: Kind, objects: Iterable<readonly [string, T]>) =>
      Array.from(objects, ([key, object]) => ({ kind, key, object }));
    return [
      ...all('Node' as const, this.#node ? [[this.#nodeName, this.#node] as const] : []),
      ...all('ServiceCIDR' as const, this.#serviceCIDRs),
      ...all('Service' as const, this.#services),
      ...all('EndpointSlice' as const, this.#slices),
    ];
  }

  /** Of any Node that the source has told of. */
  isNodeAddress(address: string): boolean {
    this.#nodeAddresses ??= new Set([...this.#addressesByNode.values()].flat());
    return this.#nodeAddresses.has(address);
  }

  /** Sorted by name. */
  slicesOf(serviceKey: string): readonly EndpointSlice[] {
    return this.#slicesByService.get(serviceKey) ?? NO_SLICES;
  }

  /** The callbacks get each Service that gains or loses a slice, and each address that a Node gains or loses. */
  apply(
    event: ClusterEvent,
    onSlicesChanged: (serviceKey: string) => void,
    onAddress: (address: string) => void,
  ): void {
    switch (event.kind) {
      case 'Service':
        store(this.#services, event.key, event.object);
        break;
      case 'ServiceCIDR':
        store(this.#serviceCIDRs, event.key, event.object);
        break;
      case 'Node':
        if (event.key === this.#nodeName && event.object) this.#node = keepingAddresses(event.object, this.#node);
        this.#replaceAddresses(event.key, event.key === this.#nodeName ? this.#node : event.object, onAddress);
        break;
      case 'EndpointSlice':
        this.#replaceSlice(event.key, event.object?.serviceName ? event.object : undefined, onSlicesChanged);
    }
  }

  #replaceAddresses(name: string, node: NodeObject | undefined, onChanged: (address: string) => void): void {
    const before = this.#addressesByNode.get(name) ?? [];
    const after = node?.addresses.flatMap((text) => canonicalAddress(text) ?? []);
    store(this.#addressesByNode, name, after);
    if (String(before) === String(after ?? [])) return;
    this.#nodeAddresses = undefined;
    for (const address of [...before, ...(after ?? [])]) onChanged(address);
  }

  #replaceSlice(key: string, slice: EndpointSlice | undefined, onChanged: (serviceKey: string) => void): void {
    const old = this.#slices.get(key);
    store(this.#slices, key, slice);
    if (old) {
      const owner = serviceKeyOf(old);
      const others = this.slicesOf(owner).filter((other) => other !== old);
      store(this.#slicesByService, owner, others.length > 0 ? others : undefined);
      onChanged(owner);
    }
    if (slice) {
      const owner = serviceKeyOf(slice);
      const siblings = this.slicesOf(owner);
      const place = siblings.findLastIndex(({ name }) => name < slice.name) + 1;
      this.#slicesByService.set(owner, siblings.toSpliced(place, 0, slice));
      onChanged(owner);
    }
  }
}

/** A family without an address is unrestricted, so a Node that stops listing one would open NodePorts everywhere. */
function keepingAddresses(node: NodeObject, before: NodeObject | undefined): NodeObject {
  const familyOfText = (text: string) => familyOf(canonicalAddress(text) ?? text);
  const listed = new Set(node.addresses.map(familyOfText));
  const kept = before?.addresses.filter((text) => !listed.has(familyOfText(text))) ?? [];
  return kept.length === 0 ? node : { ...node, addresses: [...node.addresses, ...kept] };
}

function store<T>(map: Map<string, T>, key: string, value: T | undefined): void {
  if (value === undefined) map.delete(key);
  else map.set(key, value);
}
