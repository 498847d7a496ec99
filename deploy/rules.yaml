# Every rule is for one job and run, over the last five minutes. A timer that was idle for that
# long has no percentile or mean: `>= 0` drops the NaN.
groups:
  - name: otelbridge-timers
    rules:
      - record: run:otelbridge_timer_duration_seconds_bucket:rate5m
        expr: |
          sum by (job, otelbridge_run_id, otelbridge_collection, otelbridge_timer_name, le)
            (rate(otelbridge_timer_duration_seconds_bucket[5m]))
      - record: run:otelbridge_timer_duration_seconds:p50
        expr: histogram_quantile(0.5, run:otelbridge_timer_duration_seconds_bucket:rate5m) >= 0
      - record: run:otelbridge_timer_duration_seconds:p95
        expr: histogram_quantile(0.95, run:otelbridge_timer_duration_seconds_bucket:rate5m) >= 0
      - record: run:otelbridge_timer_duration_seconds:p99
        expr: histogram_quantile(0.99, run:otelbridge_timer_duration_seconds_bucket:rate5m) >= 0

      # By rank, to find the slow one. The mean is exact, where a percentile is good to a bucket.
      - record: rank:otelbridge_timer_duration_seconds:mean
        expr: |
          sum without (instance) (rate(otelbridge_timer_duration_seconds_sum[5m]))
            / sum without (instance) (rate(otelbridge_timer_duration_seconds_count[5m])) >= 0

      # Units per second of wall time, all ranks together.
      - record: run:otelbridge_timer_units:rate5m
        expr: |
          sum by (job, otelbridge_run_id, otelbridge_collection, otelbridge_timer_name)
            (rate(otelbridge_timer_units_total[5m]))

  - name: otelbridge-stages
    rules:
      - record: run:otelbridge_stage_duration_seconds_bucket:rate5m
        expr: |
          sum by (job, otelbridge_run_id, otelbridge_stage_name, le)
            (rate(otelbridge_stage_duration_seconds_bucket[5m]))
      - record: run:otelbridge_stage_duration_seconds:p50
        expr: histogram_quantile(0.5, run:otelbridge_stage_duration_seconds_bucket:rate5m) >= 0
      - record: run:otelbridge_stage_duration_seconds:p95
        expr: histogram_quantile(0.95, run:otelbridge_stage_duration_seconds_bucket:rate5m) >= 0
      - record: run:otelbridge_stage_duration_seconds:p99
        expr: histogram_quantile(0.99, run:otelbridge_stage_duration_seconds_bucket:rate5m) >= 0

  # While the Collector itself is down these cannot arrive, so alert on its own `up` too.
  - name: otelbridge-health
    rules:
      - alert: OtelbridgeBacklog
        expr: otelbridge_export_backlog_age_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has spans that have waited over five minutes"
      - alert: OtelbridgeDiskNearlyFull
        expr: otelbridge_export_disk_usage_bytes / otelbridge_export_disk_limit_bytes > 0.75
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} will soon drop spans, as its journals near their cap"
      # A process that loses spans before its first report has no earlier value.
      - alert: OtelbridgeSpansDropped
        expr: |
          increase(otelbridge_export_dropped_total[10m]) > 0
            or otelbridge_export_dropped_total > 0 unless otelbridge_export_dropped_total offset 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has dropped spans; its log says why"
      - alert: OtelbridgeSpansRefused
        expr: |
          increase(otelbridge_export_refused_total[10m]) > 0
            or otelbridge_export_refused_total > 0 unless otelbridge_export_refused_total offset 10m
        labels: { severity: warning }
        annotations:
          summary: "The endpoint refuses spans of {{ $labels.job }}; its log says where they are"
