// The API client's metrics, with client-go's names, labels and buckets.
import type { ClientObserver } from '../../source/open.js';
import type { Metrics } from './registry.js';

const LATENCY_BUCKETS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60];
const SIZE_BUCKETS = [64, 256, 512, 1024, 4096, 16_384, 65_536, 262_144, 1_048_576, 4_194_304, 16_777_216];
const AGE_BUCKETS = [
  600, 1800, 3600, 14_400, 86_400, 604_800, 2_592_000, 7_776_000, 15_552_000, 31_104_000, 124_416_000,
];
const REQUEST = ['host', 'verb'];

export function observeClient(metrics: Metrics): ClientObserver {
  const counter = (name: string, help: string, labels: string[]) =>
    metrics.counter(`rest_client_${name}`, help, labels);
  const histogram = (name: string, help: string, labels: string[], buckets: number[]) =>
    metrics.histogram(`rest_client_${name}`, help, labels, buckets);

  const requests = counter('requests_total', 'Requests to the API server.', ['code', 'host', 'method']);
  const retries = counter('request_retries_total', 'Requests that were sent again.', ['code', 'host', 'verb']);
  const pluginCalls = counter('exec_plugin_call_total', 'Runs of the credential plugin.', ['call_status', 'code']);
  const transports = counter('transport_create_calls_total', 'Transports set up.', ['result']);
  const cachedTransports = metrics.gauge('rest_client_transport_cache_entries', 'Transports in use.');
  const duration = histogram('request_duration_seconds', 'Time taken by a request.', REQUEST, LATENCY_BUCKETS);
  const waits = histogram('rate_limiter_duration_seconds', 'Waits for the rate limit.', REQUEST, LATENCY_BUCKETS);
  const sent = histogram('request_size_bytes', 'Size of a request.', REQUEST, SIZE_BUCKETS);
  const received = histogram('response_size_bytes', 'Size of a response.', REQUEST, SIZE_BUCKETS);
  const lookups = histogram('dns_resolution_duration_seconds', 'DNS look-ups.', ['host'], LATENCY_BUCKETS.slice(0, -1));
  const ages = histogram('exec_plugin_certificate_rotation_age', 'Age of a replaced certificate.', [], AGE_BUCKETS);
  let certificateExpiresAt = Number.POSITIVE_INFINITY;
  metrics.value('gauge', 'rest_client_exec_plugin_ttl_seconds', "Time left on the plugin's certificate.", () => {
    return (certificateExpiresAt - Date.now()) / 1000;
  });

  return {
    answered: ({ host, verb }, code) => requests.inc({ code, host, method: verb }),
    completed({ host, verb }, seconds, requestBytes, responseBytes) {
      duration.observe({ host, verb }, seconds);
      sent.observe({ host, verb }, requestBytes);
      received.observe({ host, verb }, responseBytes);
    },
    retried: ({ host, verb }, code) => retries.inc({ code, host, verb }),
    throttled: ({ host, verb }, seconds) => waits.observe({ host, verb }, seconds),
    resolved: (host, seconds) => lookups.observe({ host }, seconds),
    transportCreated() {
      transports.inc({ result: 'miss' });
      cachedTransports.set(1);
    },
    pluginCalled: (code, status) => pluginCalls.inc({ call_status: status, code }),
    pluginCertificateIssued(expiresAt) {
      certificateExpiresAt = expiresAt;
    },
    pluginCertificateReplaced: (ageSeconds) => ages.observe(ageSeconds),
  };
}
