# Prometheus alert rules for Fairlead. For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
groups:
  - name: fairlead
    rules:
      - alert: FairleadDown
        expr: up == 0 and on (job, instance) last_over_time(fairlead_build_info[1h])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Fairlead on {{ $labels.instance }} cannot be scraped.
          description: Its rules stay in force, but no longer follow the cluster. Look at the state and log of its pod.

      - alert: FairleadCannotSync
        expr: fairlead_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Fairlead on {{ $labels.instance }} cannot write its {{ $labels.ip_family }} rules.
          description: Changes have waited for more than two sync periods. The log gives the kernel's answer.

      - alert: FairleadDataStale
        expr: fairlead_data_age_seconds > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Fairlead on {{ $labels.instance }} works from old data.
          description: It cannot reach the API server or read its manifests. Traffic still follows the last good state.

      - alert: FairleadServiceSetAside
        expr: fairlead_services_set_aside > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The kernel on {{ $labels.instance }} refuses the {{ $labels.ip_family }} rules of a Service.
          description: To see which and why, run `kubectl get events -A --field-selector reason=KernelRefused`.

      - alert: FairleadRepeatedDrift
        expr: increase(fairlead_drift_total[30m]) > 5
        labels:
          severity: warning
        annotations:
          summary: Another program keeps changing the {{ $labels.ip_family }} rules on {{ $labels.instance }}.
          description: Traffic can fail until each repair. The log says what was changed.

      - alert: FairleadSlowSync
        expr: |
          histogram_quantile(0.99, sum by (job, instance, le) (rate(kubeproxy_sync_proxy_rules_duration_seconds_bucket[10m]))) > 5
          and on (job, instance) fairlead_build_info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Syncs on {{ $labels.instance }} take more than 5 s.
          description: Look for CPU throttling, and in iptables mode for another program that holds the xtables lock.

      - alert: FairleadRestarting
        expr: changes(process_start_time_seconds[30m]) > 3 and on (job, instance) fairlead_build_info
        labels:
          severity: warning
        annotations:
          summary: Fairlead on {{ $labels.instance }} keeps restarting.
          description: The last line of the previous run's log gives the cause. Without one, check the memory limit.
