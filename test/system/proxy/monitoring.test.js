import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { parse } from 'yaml';
import { silentLogger } from '#built/base/log.js';
import { PACKAGE_ROOT } from '#built/base/version.js';
import { metricsOf } from '#built/cli/commands/allocate.js';
import { addMetalLbMetrics } from '#built/proxy/metallb.js';
import { Telemetry } from '#built/proxy/metrics/telemetry.js';
import { PeerWatch } from '#built/proxy/peers.js';
import { run } from '../../support/namespace.js';

const read = (path) => readFileSync(join(PACKAGE_ROOT, path), 'utf8');
const ALERTS_FILE = join(PACKAGE_ROOT, 'deploy/monitoring/alerts.yaml');
const alerts = parse(read('deploy/monitoring/alerts.yaml')).groups.flatMap(({ rules }) => rules);
const queries = JSON.parse(read('deploy/monitoring/dashboard.json')).panels.flatMap(({ targets = [] }) => targets);
const folder = mkdtempSync(join(tmpdir(), 'fairlead-monitoring-'));
after(() => rmSync(folder, { recursive: true }));

function promtool(verb, content) {
  writeFileSync(join(folder, 'input.json'), JSON.stringify(content));
  return run('promtool', [verb, 'rules', join(folder, 'input.json')]);
}

async function servedNames() {
  const ipvs = { packetsIn: 1, packetsOut: 1, bytesIn: 1, bytesOut: 1, activeConnections: 1 };
  const traffic = [{ service: 'ns/web', portName: '', connections: 1, refused: 1, dropped: 1, ipvs }];
  const loop = {
    family: 'IPv4',
    health: () => ({ healthy: true }),
    backlog: { setAside: [] },
    readTraffic: () => traffic,
  };
  const settings = { plan: { mode: 'nftables' }, serviceMetrics: true };
  const telemetry = new Telemetry(settings, silentLogger, {
    currentAt: Date.now,
    isReady: () => true,
    loops: () => [loop],
  });
  telemetry.observeClient();
  new PeerWatch({ metrics: telemetry.metrics }).stop();
  addMetalLbMetrics(telemetry.metrics, () => ({}));
  return `${await telemetry.render()}\n${await metricsOf({}).render()}`.match(/(?<=^# TYPE )\w+/gm);
}

test('promtool accepts the alert rules and every query of the dashboard', () => {
  assert.match(run('promtool', ['check', 'rules', ALERTS_FILE]), new RegExp(`${alerts.length} rules found`));
  const rules = queries.map(({ expr }, index) => ({
    record: `panel:${index}`,
    expr: expr.replaceAll('$__rate_interval', '5m'),
  }));
  assert.match(promtool('check', { groups: [{ name: 'panels', rules }] }), new RegExp(`${rules.length} rules found`));
});

test('alerts and dashboard use only metrics that are served', async () => {
  const served = await servedNames();
  for (const { expr } of [...alerts, ...queries]) {
    for (const name of expr.match(/\b(?:fairlead|kubeproxy|process|rest_client)_\w+/g)) {
      assert.ok(served.includes(name.replace(/_bucket$/, '')), name);
    }
  }
});

test('docs/metrics.md lists every metric of our own', async () => {
  const page = read('docs/metrics.md');
  for (const name of (await servedNames()).filter((each) => each.startsWith('fairlead_'))) {
    assert.ok(page.includes(`\`${name}\``), name);
  }
});

test('each alert fires on its fault, and none on a healthy node', () => {
  const bucket = (le) => `kubeproxy_sync_proxy_rules_duration_seconds_bucket{le="${le}",`;
  const healthy = {
    'up{': '1x30',
    'fairlead_build_info{': '1x30',
    'fairlead_healthy{': '1x30',
    'fairlead_data_age_seconds{': '25x30',
    'fairlead_services_set_aside{': '0x30',
    'fairlead_drift_total{': '0x10 1x20',
    'process_start_time_seconds{': '1x10 2x20',
    'fairlead_ready{': '0x2 1x28',
    'fairlead_service_refused_connections_total{': '0x10 100x20',
    'fairlead_service_dropped_connections_total{': '0+10x30',
    'fairlead_services{': '100x30',
    'fairlead_services_without_endpoints{': '30x19 35x10',
    'fairlead_conntrack_entries{': '700x30',
    'fairlead_conntrack_entries_limit{': '1000x30',
    'fairlead_conntrack_drops_total{': '0+1x30',
    'fairlead_conntrack_cleanup_failures_total{': '0x20 1x10',
    'fairlead_allocator_leads{': '1x9 0 1x19',
    'fairlead_allocator_addresses{': '10x30',
    'fairlead_allocator_addresses_assigned{': '8x30',
    'fairlead_allocator_services_pending{': '0x27 1x2',
    'fairlead_allocator_pool_overlaps{': '0x30',
    'fairlead_announced{address="192.0.2.1",': '1x30',
    'fairlead_announcer_conflicts{': '0x30',
    'fairlead_bgp_session_up{': '1x26 0 1x2',
    'fairlead_resources_faulty{': '0x30',
    'fairlead_announcer_claims_total{': '0x20 50x10',
    [bucket('4.096')]: '0+9x30',
    [bucket('16.384')]: '0+9x30',
    [bucket('+Inf')]: '0+9x30',
  };
  const faults = {
    FairleadDown: { 'up{': '1x9 0x20', 'fairlead_build_info{': '1x9 stale' },
    FairleadCannotSync: { 'fairlead_healthy{': '1x9 0x20' },
    FairleadDataStale: { 'fairlead_data_age_seconds{': '0+60x30' },
    FairleadServiceSetAside: { 'fairlead_services_set_aside{': '1x30' },
    FairleadRepeatedDrift: { 'fairlead_drift_total{': '0+1x30' },
    FairleadSlowSync: { [bucket('4.096')]: '0x30' },
    FairleadRestarting: { 'process_start_time_seconds{': '0+60x30' },
    FairleadNotReady: { 'fairlead_ready{': '0x30' },
    FairleadServiceRefusesConnections: { 'fairlead_service_refused_connections_total{': '0+60x30' },
    FairleadServiceDropsConnections: { 'fairlead_service_dropped_connections_total{': '0+600x30' },
    FairleadEndpointsLost: { 'fairlead_services_without_endpoints{': '30x19 45x10' },
    FairleadConntrackNearlyFull: { 'fairlead_conntrack_entries{': '900x30' },
    FairleadConntrackDrops: { 'fairlead_conntrack_drops_total{': '0+60x30' },
    FairleadConntrackCleanupFails: { 'fairlead_conntrack_cleanup_failures_total{': '0+1x30' },
    FairleadNoAllocator: { 'fairlead_allocator_leads{': '1x9 stale' },
    FairleadPoolNearlyFull: { 'fairlead_allocator_addresses_assigned{': '10x30' },
    FairleadServicesPending: { 'fairlead_allocator_services_pending{': '1x30' },
    FairleadPoolOverlaps: { 'fairlead_allocator_pool_overlaps{': '1x30' },
    FairleadAddressConflict: { 'fairlead_announcer_conflicts{': '1x30' },
    FairleadAddressesKeepMoving: { 'fairlead_announcer_claims_total{': '0+1x30' },
    FairleadNodeDead: { 'fairlead_dead_nodes{dead_node="b",': '1x30' },
    FairleadBgpSessionDown: { 'fairlead_bgp_session_up{': '0x30' },
    FairleadResourceFaulty: { 'fairlead_resources_faulty{': '1x30' },
  };
  assert.deepEqual(
    Object.keys(faults),
    alerts.map(({ alert }) => alert),
  );
  const tests = [['', {}], ...Object.entries(faults)].map(([alert, fault]) => ({
    interval: '1m',
    input_series: Object.entries({ ...healthy, ...fault }).map(([start, values]) => ({
      series: `${start}job="proxy",instance="a"}`,
      values,
    })),
    promql_expr_test: [
      {
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: '29m',
        exp_samples: alert ? [{ labels: `{alertname="${alert}"}`, value: 1 }] : [],
      },
    ],
  }));
  assert.match(promtool('test', { rule_files: [ALERTS_FILE], tests }), /SUCCESS/);
});
