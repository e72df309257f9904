// Reads the kernel through the stock nft program, which shares no code with the product.
import { mode } from '#built/dataplane/nftables/mode.js';
import { Driver } from '../../support/changes.js';
import { run } from '../../support/namespace.js';
import { service, slice } from '../../unit/model/cluster.js';

export const nft = (commands) => run('sh', ['-c', 'cat | nft -f -'], commands);
export const listRuleset = () => run('nft', ['list', 'ruleset']);

/** Each object's text by its name, with elements sorted, and with a frontend's slots parted from their endpoints. */
export function readState() {
  const blocks = listRuleset().matchAll(/^\t(\w+ \S+) \{\n(.*?)^\t\}/gms);
  return Object.fromEntries([...blocks].map(([, name, body]) => [name, normalise(body)]));
}

function normalise(body) {
  const holdsSlots = /numgen random mod 1 : ip6? daddr/.test(body);
  const part = (element) => [element.replace(/ : .*/, ''), element.replace(/\d+ : /, 'has ')];
  return body.replace(/elements = \{(.*?)\}/s, (_, list) => {
    const elements = list.split(',').map((element) => element.trim());
    return (holdsSlots ? elements.flatMap(part) : elements).sort().join('\n');
  });
}

export function podsNumbered(first, count) {
  return Array.from({ length: count }, (_, index) => ({
    address: `10.244.${(first + index) >> 8}.${(first + index) & 255}`,
  }));
}

/** The events of `count` plain Services with five endpoints each. */
export function plainServices(count) {
  return Array.from({ length: count }, (_, index) => [
    service(`plain-${index}`, { clusterIPs: [`10.97.${index >> 8}.${index & 255}`] }),
    slice(`plain-${index}`, podsNumbered(index * 5, 5)),
  ]).flat();
}

/** An IPv4 dataplane that is closed when the test ends. */
export async function openDriver(t, events, settings) {
  const driver = await Driver.open(mode, 'IPv4', events, settings);
  t.after(() => driver.close());
  return driver;
}

export async function startDriver(t, events, settings) {
  const driver = await openDriver(t, events, settings);
  await driver.sync();
  return driver;
}
