export interface RequestLabels {
  /** `GET` or `POST`. */
  readonly verb: string;
  /** The API server's host and port. */
  readonly host: string;
}

/** What the API client tells about itself. Each method names the `rest_client_*` metrics that it feeds. */
export interface ClientObserver {
  /** `requests_total`. `code` is the HTTP status, or `<error>` when none came. */
  answered(labels: RequestLabels, code: string): void;
  /** `request_duration_seconds`, `request_size_bytes` and `response_size_bytes`. Not called for watches. */
  completed(labels: RequestLabels, seconds: number, requestBytes: number, responseBytes: number): void;
  /** `request_retries_total`. */
  retried(labels: RequestLabels, code: string): void;
  /** `rate_limiter_duration_seconds`. */
  throttled(labels: RequestLabels, seconds: number): void;
  /** `dns_resolution_duration_seconds`. */
  resolved(host: string, seconds: number): void;
  /** `transport_create_calls_total{result="miss"}` and `transport_cache_entries`. */
  transportCreated(): void;
  /** `exec_plugin_call_total`. */
  pluginCalled(exitCode: number, status: PluginCallStatus): void;
  /** `exec_plugin_ttl_seconds` counts down to `expiresAt` (milliseconds since 1970). */
  pluginCertificateIssued(expiresAt: number): void;
  /** `exec_plugin_certificate_rotation_age`. */
  pluginCertificateReplaced(ageSeconds: number): void;
}

export type PluginCallStatus = 'no_error' | 'plugin_execution_error' | 'plugin_not_found_error';
