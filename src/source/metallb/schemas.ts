// What the `spec` of each of MetalLB's kinds may hold. A field that is not listed is refused, since it might restrict.
import * as z from 'zod';
import { canonicalAddress } from '../../base/address.js';
import { parseDuration, SECOND } from '../../base/duration.js';
import { describeField, FieldError } from '../decode/field.js';

const list = <T extends z.ZodType>(item: T) => z.array(item).default([]);
const whole = (least: number, most: number) => z.int().min(least).max(most);
const flag = z.boolean().default(false);
const names = list(z.string());
const uint32 = whole(0, 2 ** 32 - 1);

/** Go's clients write an unset field as its zero. */
const unlessZero = <T extends z.ZodType>(type: T) =>
  z.preprocess((value) => (value === '' || value === 0 || value === '0s' ? undefined : value), type.optional());

const unsupported = (why: string) => unlessZero(z.never(`is not supported: ${why}`));

const address = z.string().transform(canonicalAddress).pipe(z.string('must be an IP address'));

const seconds = (least: number) => {
  const problem = `must be a time from ${least}s to 65535s, such as 30s`;
  const read = (text: string): number => Math.round(Number(parseDuration(text) ?? -SECOND) / Number(SECOND));
  return unlessZero(z.string().transform(read).pipe(z.number().min(least, problem).max(65535, problem)));
};

const selector = z.strictObject({
  matchLabels: z.record(z.string(), z.string()).optional(),
  matchExpressions: z
    .array(
      z
        .strictObject({ key: z.string(), operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']), values: names })
        .refine(
          ({ operator, values }) => operator.endsWith('In') === values.length > 0,
          'needs values for In and NotIn, and none otherwise',
        ),
    )
    .optional(),
});
const selectors = list(selector);

const advertisement = {
  ipAddressPools: names,
  ipAddressPoolSelectors: selectors,
  nodeSelectors: selectors,
  serviceSelectors: selectors,
};

export const SCHEMAS = {
  IPAddressPool: z.strictObject({
    addresses: z.array(z.string()).min(1),
    autoAssign: z.boolean().default(true),
    avoidBuggyIPs: flag,
    serviceAllocation: z
      .strictObject({
        priority: uint32.default(0),
        namespaces: names,
        namespaceSelectors: selectors,
        serviceSelectors: selectors,
      })
      .optional(),
  }),
  L2Advertisement: z.strictObject({
    ...advertisement,
    preferredNodeSelectors: list(z.strictObject({ weight: whole(1, 100), preference: selector })),
    interfaces: names,
  }),
  BGPAdvertisement: z.strictObject({
    ...advertisement,
    peers: names,
    aggregationLength: whole(1, 32).default(32),
    aggregationLengthV6: whole(1, 128).default(128),
    localPref: unlessZero(uint32),
    communities: names,
  }),
  BGPPeer: z.strictObject({
    interface: unsupported('BIRD 2 cannot find an unnumbered peer, so give peerAddress'),
    vrf: unsupported("Services are served only in the node's default VRF"),
    myASN: whole(1, 2 ** 32 - 1),
    localASN: unlessZero(uint32),
    peerASN: unlessZero(uint32),
    dynamicASN: unlessZero(z.enum(['internal', 'external'])),
    peerAddress: address.refine((text) => !/^fe[89ab].:/.test(text), 'must not be link-local'),
    sourceAddress: unlessZero(address),
    peerPort: unlessZero(whole(1, 65535)),
    holdTime: seconds(3),
    keepaliveTime: seconds(1),
    connectTime: seconds(1),
    routerID: unlessZero(z.ipv4().refine((text) => text !== '0.0.0.0', 'must not be 0.0.0.0')),
    nodeSelectors: selectors,
    password: unlessZero(z.string()),
    passwordSecret: z.strictObject({ name: unlessZero(z.string()), namespace: unlessZero(z.string()) }).optional(),
    bfdProfile: unlessZero(z.string()),
    enableGracefulRestart: flag,
    ebgpMultiHop: flag,
    dualStackAddressFamily: flag,
    // MetalLB has retired it, and keeps the families apart unless the field above is set.
    disableMP: flag,
  }),
  BFDProfile: z.strictObject({
    receiveInterval: whole(10, 60_000).default(300),
    transmitInterval: whole(10, 60_000).default(300),
    detectMultiplier: whole(2, 255).default(3),
    passiveMode: flag,
    echoMode: flag,
    echoInterval: whole(10, 60_000).optional(),
    minimumTtl: whole(1, 254).optional(),
  }),
  Community: z.strictObject({ communities: list(z.strictObject({ name: z.string(), value: z.string() })) }),
};

/** zod asks this only where a schema has no words of its own. */
function inZodsWords(issue: z.core.$ZodRawIssue): string {
  const words = z.config().localeError?.(issue);
  return `is wrong: ${String(typeof words === 'object' ? words?.message : words).replace(/^Invalid \w+: /, '')}`;
}

/** Throws a `FieldError`, which shows no value. */
export function readSpec<T extends z.ZodType>(schema: T, spec: unknown): z.output<T> {
  // The API server drops a null, so a manifest may have one.
  const result = schema.safeParse(JSON.parse(JSON.stringify(spec, (_, value) => value ?? undefined)), {
    error: inZodsWords,
  });
  if (result.success) return result.data;
  const [first, ...others] = result.error.issues.slice(0, 5).map((issue) => {
    const path = ['spec', ...(issue.path as (string | number)[])];
    if (issue.code === 'unrecognized_keys')
      return { path: [...path, issue.keys[0] ?? ''], problem: 'is not supported' };
    return { path, problem: issue.message };
  });
  const rest = others.map(({ path, problem }) => `; ${describeField(path, problem)}`).join('');
  throw new FieldError(first?.path ?? [], `${first?.problem}${rest}`);
}
