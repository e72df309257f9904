import type { Family } from '../../base/address.js';
import { type Capabilities, FULL_CAPABILITIES } from '../../model/capabilities.js';
import type { Dataplane, DataplaneMode, DataplaneOptions } from '../dataplane.js';
import { NftablesDataplane } from '../nft-rules/dataplane.js';
import { probeRules } from '../nft-rules/probe.js';
import { AT_LOCAL_SERVERS, STEERING_SETS, steeringChains } from './chains.js';
import { cleanUpIpvs, drain, handBack } from './clean-up.js';
import { readIpvsClients } from './clients.js';
import { IpvsDataplane } from './dataplane.js';
import { findUnavailableSchedulers, openIpvs, prepareHost, requireScheduler } from './host.js';
import { ownTable, SERVER_RECORD } from './record.js';

async function capabilities(): Promise<Capabilities> {
  const [ofIpvs, rules] = [await findUnavailableSchedulers(), await probeRules('IPv4')];
  return { ...FULL_CAPABILITIES.ipvs, ...rules, unavailableSchedulers: [...ofIpvs, ...rules.unavailableSchedulers] };
}

async function open(
  family: Family,
  options: DataplaneOptions,
  onDrift: (what: string) => void,
  requestTidy: () => void,
): Promise<Dataplane> {
  const client = await openIpvs();
  try {
    await requireScheduler(client, family, options.ipvs.scheduler || 'rr');
    if (family === 'IPv6') await probeRules(family);
    const chains = [...AT_LOCAL_SERVERS, ...steeringChains(family, { takesNew: true })];
    const variant = { table: ownTable(family).name, sets: STEERING_SETS, chains, unmanagedSets: [SERVER_RECORD] };
    const rules = new NftablesDataplane(family, options, onDrift, variant);
    return new IpvsDataplane({ family, options, client, rules, onDrift, requestTidy });
  } catch (error) {
    await client.close();
    throw error;
  }
}

export const mode: DataplaneMode = {
  prepareHost,
  capabilities,
  open,
  cleanUp: cleanUpIpvs,
  drain,
  handBack,
  readClients: readIpvsClients,
};
