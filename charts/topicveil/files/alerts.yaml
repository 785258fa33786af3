groups:
  - name: topicveil
    rules:
      - alert: TopicveilOperatorDown
        expr: absent(topicveil_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No operator replica leads. With none running, pods that need a sidecar are refused.
      - alert: TopicveilCertificateExpiring
        expr: topicveil_certificate_expiry_timestamp_seconds - time() < 10 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has not renewed its certificate. Its log says why."
      - alert: TopicveilResourceNotReady
        expr: max by (kind) (topicveil_operator_resources_not_ready) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} is not Ready. `topicveil status` says why."
      - alert: TopicveilResourceLost
        expr: max by (kind) (topicveil_operator_resources_lost) > 0
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.kind }} went away with its CRD. `topicveil lost` restores or discards it."
      - alert: TopicveilDeletionUnconfirmed
        expr: max by (kind) (topicveil_operator_deletions_unconfirmed) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A deleted {{ $labels.kind }} is still in force, because the operator cannot read its CRD. Its log says why."
      - alert: TopicveilPlaintextInKafka
        expr: sum by (namespace) (rate(topicveil_violations_total{direction="fetch", action="report"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A reader in {{ $labels.namespace }} finds stored values that a rule matches. See the violations topic."
      - alert: TopicveilRecordsUnread
        # A series begins at its first count, which rate() alone would miss.
        expr: |
          sum by (namespace, topic, reason) (
            rate(topicveil_unread_records_total[10m]) > 0
            or (topicveil_unread_records_total > 0 unless topicveil_unread_records_total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.topic }} pass unread in {{ $labels.namespace }} ({{ $labels.reason }}), and may hold plaintext. `topicveil status` lists them."
      - alert: TopicveilRecordsBlocked
        expr: sum by (namespace) (rate(topicveil_proxy_records_total{verdict="blocked"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rules are blocking records in {{ $labels.namespace }}. See the violations topic."
      - alert: TopicveilLookupsFailing
        expr: sum by (namespace, kind) (rate(topicveil_lookups_total{result="failed"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Pods in {{ $labels.namespace }} cannot get a {{ $labels.kind }}, and hold back the records that need it."
      - alert: TopicveilEventsLost
        expr: sum by (namespace) (rate(topicveil_violations_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Violations in {{ $labels.namespace }} are not reaching the violations topic."
      - alert: TopicveilMonitorFallingBehind
        expr: |
          sum by (namespace, topic) (topicveil_monitor_lag_records) > 10000
          and sum by (namespace, topic) (deriv(topicveil_monitor_lag_records[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The monitor of {{ $labels.topic }} in {{ $labels.namespace }} needs more replicas."
      - alert: TopicveilMonitorWaiting
        expr: sum by (namespace) (topicveil_monitor_waiting_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A monitor in {{ $labels.namespace }} is waiting for a schema, a key or its violations topic."
