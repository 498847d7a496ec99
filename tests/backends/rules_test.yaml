# For `promtool test rules`. Each minute, rank 0 takes 60 steps of 0.15 s, and rank 1 takes 30 of
# 0.15 s and 30 of 0.25 s. Another run of the same job has stalled.
rule_files: [../../deploy/rules.yaml]

tests:
  - interval: 1m
    input_series:
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step", le="0.1"}
        values: 0+0x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step", le="0.2"}
        values: 0+60x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step", le="0.3"}
        values: 0+60x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step", le="+Inf"}
        values: 0+60x10
      - series: otelbridge_timer_duration_seconds_sum{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step"}
        values: 0+9x10
      - series: otelbridge_timer_duration_seconds_count{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step"}
        values: 0+60x10
      - series: otelbridge_timer_units_total{job="trainer", instance="n/0/a", otelbridge_run_id="a", otelbridge_rank="0", otelbridge_timer_name="step"}
        values: 0+1920x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step", le="0.1"}
        values: 0+0x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step", le="0.2"}
        values: 0+30x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step", le="0.3"}
        values: 0+60x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step", le="+Inf"}
        values: 0+60x10
      - series: otelbridge_timer_duration_seconds_sum{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step"}
        values: 0+12x10
      - series: otelbridge_timer_duration_seconds_count{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step"}
        values: 0+60x10
      - series: otelbridge_timer_units_total{job="trainer", instance="n/1/a", otelbridge_run_id="a", otelbridge_rank="1", otelbridge_timer_name="step"}
        values: 0+1920x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/0/b", otelbridge_run_id="b", otelbridge_rank="0", otelbridge_timer_name="step", le="0.1"}
        values: 500x10
      - series: otelbridge_timer_duration_seconds_bucket{job="trainer", instance="n/0/b", otelbridge_run_id="b", otelbridge_rank="0", otelbridge_timer_name="step", le="+Inf"}
        values: 500x10
      - series: otelbridge_timer_duration_seconds_sum{job="trainer", instance="n/0/b", otelbridge_run_id="b", otelbridge_rank="0", otelbridge_timer_name="step"}
        values: 25x10
      - series: otelbridge_timer_duration_seconds_count{job="trainer", instance="n/0/b", otelbridge_run_id="b", otelbridge_rank="0", otelbridge_timer_name="step"}
        values: 500x10
      - series: otelbridge_stage_duration_seconds_bucket{job="server", otelbridge_run_id="c", otelbridge_stage_name="load", le="1"}
        values: 0+0x10
      - series: otelbridge_stage_duration_seconds_bucket{job="server", otelbridge_run_id="c", otelbridge_stage_name="load", le="2"}
        values: 0+60x10
      - series: otelbridge_stage_duration_seconds_bucket{job="server", otelbridge_run_id="c", otelbridge_stage_name="load", le="+Inf"}
        values: 0+60x10

    # Compared in thousandths, which keeps floating-point noise out.
    promql_expr_test:
      - expr: round(1000 * run:otelbridge_timer_duration_seconds:p50)
        eval_time: 10m
        exp_samples:
          - labels: '{job="trainer", otelbridge_run_id="a", otelbridge_timer_name="step"}'
            value: 167
      - expr: round(1000 * run:otelbridge_timer_duration_seconds:p95)
        eval_time: 10m
        exp_samples:
          - labels: '{job="trainer", otelbridge_run_id="a", otelbridge_timer_name="step"}'
            value: 280
      - expr: round(1000 * run:otelbridge_timer_duration_seconds:p99)
        eval_time: 10m
        exp_samples:
          - labels: '{job="trainer", otelbridge_run_id="a", otelbridge_timer_name="step"}'
            value: 296
      - expr: round(1000 * rank:otelbridge_timer_duration_seconds:mean)
        eval_time: 10m
        exp_samples:
          - labels: '{job="trainer", otelbridge_run_id="a", otelbridge_timer_name="step", otelbridge_rank="0"}'
            value: 150
          - labels: '{job="trainer", otelbridge_run_id="a", otelbridge_timer_name="step", otelbridge_rank="1"}'
            value: 200
      - expr: round(1000 * run:otelbridge_timer_units:rate5m)
        eval_time: 10m
        exp_samples:
          - labels: '{job="trainer", otelbridge_run_id="a", otelbridge_timer_name="step"}'
            value: 64000
      - expr: round(1000 * run:otelbridge_stage_duration_seconds:p50)
        eval_time: 10m
        exp_samples:
          - labels: '{job="server", otelbridge_run_id="c", otelbridge_stage_name="load"}'
            value: 1500
      - expr: round(1000 * run:otelbridge_stage_duration_seconds:p95)
        eval_time: 10m
        exp_samples:
          - labels: '{job="server", otelbridge_run_id="c", otelbridge_stage_name="load"}'
            value: 1950
      - expr: round(1000 * run:otelbridge_stage_duration_seconds:p99)
        eval_time: 10m
        exp_samples:
          - labels: '{job="server", otelbridge_run_id="c", otelbridge_stage_name="load"}'
            value: 1990

      # The manual's query for a whole run, long after it has ended.
      - expr: |
          round(1000 * histogram_quantile(0.95, sum by (otelbridge_timer_name, le) (
            last_over_time(otelbridge_timer_duration_seconds_bucket{otelbridge_run_id="a"}[30d]))))
        eval_time: 2h
        exp_samples:
          - labels: '{otelbridge_timer_name="step"}'
            value: 280

  # One server is healthy. Another's endpoint refuses from the first report, and later stalls.
  - interval: 1m
    input_series:
      - { series: 'otelbridge_export_backlog_age_seconds{job="well"}', values: 2+0x30 }
      - { series: 'otelbridge_export_dropped_total{job="well"}', values: 0+0x30 }
      - { series: 'otelbridge_export_backlog_age_seconds{job="ill"}', values: 0+60x30 }
      - { series: 'otelbridge_export_disk_usage_bytes{job="ill"}', values: 0+5x30 }
      - { series: 'otelbridge_export_disk_limit_bytes{job="ill"}', values: 100+0x30 }
      - { series: 'otelbridge_export_dropped_total{job="ill"}', values: 0+0x20 9+9x9 }
      - { series: 'otelbridge_export_refused_total{job="ill"}', values: 7+0x30 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="OtelbridgeSpansRefused", job="ill"}', value: 1 }
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="OtelbridgeBacklog", job="ill"}', value: 1 }
          - { labels: '{alertname="OtelbridgeDiskNearlyFull", job="ill"}', value: 1 }
          - { labels: '{alertname="OtelbridgeSpansDropped", job="ill"}', value: 1 }
