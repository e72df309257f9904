// Encodes what the mock server sends, with a library that shares nothing with the decoder under test.
import { PbfWriter } from 'pbf';

const named = { name: 1 };
const port = { name: 1, protocol: 2, port: 3, nodePort: 5 };
const metadata = [
  1,
  { name: 1, namespace: 3, uid: 5, resourceVersion: 6, labels: [11, 'map'], annotations: [12, 'map'] },
];
const serviceSpec = {
  ports: [1, port],
  clusterIP: 3,
  type: 4,
  externalIPs: 5,
  sessionAffinity: 7,
  loadBalancerSourceRanges: 9,
  externalTrafficPolicy: 11,
  healthCheckNodePort: 12,
  sessionAffinityConfig: [14, { clientIP: [1, { timeoutSeconds: 1 }] }],
  ipFamilyPolicy: 17,
  clusterIPs: 18,
  internalTrafficPolicy: 22,
};
const endpoint = {
  addresses: 1,
  conditions: [2, { ready: 1, serving: 2, terminating: 3 }],
  targetRef: [4, { kind: 1, name: 3 }],
  nodeName: 6,
  hints: [8, { forZones: [1, named], forNodes: [2, named] }],
};
const SCHEMAS = {
  Service: {
    metadata,
    spec: [2, serviceSpec],
    status: [3, { loadBalancer: [1, { ingress: [1, { ip: 1, hostname: 2, ipMode: 3 }] }] }],
  },
  EndpointSlice: { metadata, endpoints: [2, endpoint], ports: [3, port], addressType: 4 },
  Node: {
    metadata,
    spec: [2, { podCIDR: 1, taints: [5, { key: 1, effect: 3 }], podCIDRs: 7 }],
    status: [3, { addresses: [5, { type: 1, address: 2 }] }],
  },
  ServiceCIDR: { metadata, spec: [2, { cidrs: 1 }] },
  Status: { message: 3, reason: 4, details: [5, { causes: [4, { reason: 1 }] }], code: 6 },
};

function encode(value, schema) {
  const writer = new PbfWriter();
  for (const [key, field] of Object.entries(schema)) {
    const [number, inner] = [field].flat();
    if (value[key] === undefined) continue;
    for (const item of inner === 'map' ? Object.entries(value[key]) : [value[key]].flat()) {
      if (inner) writer.writeBytesField(number, encode(item, inner === 'map' ? { 0: 1, 1: 2 } : inner));
      else if (typeof item === 'string') writer.writeStringField(number, item);
      else if (Buffer.isBuffer(item)) writer.writeBytesField(number, item);
      else writer.writeVarintField(number, Number(item));
    }
  }
  return Buffer.from(writer.finish());
}

export function encodeBody(object) {
  const list = { metadata: [1, { resourceVersion: 2, continue: 3 }], items: [2, SCHEMAS[object.kind.slice(0, -4)]] };
  const envelope = { type: object, raw: encode(object, SCHEMAS[object.kind] ?? list), encoding: '' };
  return Buffer.concat([Buffer.from('k8s\0'), encode(envelope, { type: [1, { kind: 2 }], raw: 2, encoding: 3 })]);
}

export function encodeFrame({ type, object }) {
  const event = encode({ type, object: { raw: encodeBody(object) } }, { type: 1, object: [2, { raw: 1 }] });
  const header = Buffer.alloc(4);
  header.writeUInt32BE(event.length);
  return Buffer.concat([header, event]);
}
