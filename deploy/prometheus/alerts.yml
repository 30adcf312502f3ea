# The scrape job must be named `walmask`. Put the address of your copy of the manual before each runbook_url.
groups:
  - name: walmask
    rules:
      # An average, so that a process that keeps crashing counts as down.
      - alert: WalmaskDown
        expr: avg_over_time(up{job="walmask"}[5m]) < 0.5 and up{job="walmask"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "walmask on {{ $labels.instance }} is down, and its slot holds WAL"
          description: "Mend the last error in its log and start it, or drop the slot before the source's disk fills."
          runbook_url: docs/operations.md#walmaskdown

      # Service discovery drops a target that is gone, which leaves no `up` to be 0.
      - alert: WalmaskMissing
        expr: absent(up{job="walmask"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus has no walmask to scrape, and its slot may hold WAL"
          description: "Start it, or mend the scrape job. If it is retired, run `walmask teardown`."
          runbook_url: docs/operations.md#walmaskmissing

      - alert: WalmaskBlocked
        expr: walmask_delivering == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "walmask on {{ $labels.instance }} delivers nothing"
          description: "`walmask status` gives the cause and its remedy."
          runbook_url: docs/operations.md#walmaskblocked

      # A sink that has yet to open is not up either, but then the fault is elsewhere.
      - alert: WalmaskSinkDown
        expr: walmask_sink_up == 0 and ignoring (code) walmask_sink_set_aside_timestamp_seconds
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} of {{ $labels.instance }} is set aside, and the slot holds WAL for it"
          description: "`walmask status` gives the cause. Mend it, and the sink catches up by itself."
          runbook_url: docs/operations.md#walmasksinkdown

      # Set this well below the source's free disk and its max_slot_wal_keep_size.
      - alert: WalmaskRetainsWal
        expr: walmask_retained_wal_bytes > 10 * 2^30
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The source keeps {{ $value | humanize1024 }}B of WAL for {{ $labels.instance }}"
          description: "Check the source's free disk, then find what holds the slot back."
          runbook_url: docs/operations.md#walmaskretainswal

      - alert: WalmaskLagging
        expr: walmask_slot_lag_bytes > 2^30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "walmask on {{ $labels.instance }} is {{ $value | humanize1024 }}B behind"
          description: "Look for a sink that is behind, a slow mask, a very large transaction, or the backfill of a table without a key."
          runbook_url: docs/operations.md#walmasklagging

      - alert: WalmaskSlowSink
        expr: >-
          histogram_quantile(0.99, rate(walmask_commit_to_sink_seconds_bucket[5m])) > 60
          unless rate(walmask_commit_to_sink_seconds_sum[5m]) / rate(walmask_commit_to_sink_seconds_count[5m]) <= 2 * walmask_sink_roll_seconds
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Changes take over a minute to reach sink {{ $labels.sink }}"
          description: "Check that sink's disk, brokers or target, and both machines' clocks."
          runbook_url: docs/operations.md#walmaskslowsink

      - alert: WalmaskKeepsFailing
        expr: increase(walmask_errors_total[15m]) >= 5
        labels: { severity: warning }
        annotations:
          summary: "walmask on {{ $labels.instance }} keeps meeting {{ $labels.code }}"
          description: "The log gives each one's cause and remedy."
          runbook_url: docs/operations.md#walmaskkeepsfailing

      - alert: WalmaskReloadRefused
        expr: increase(walmask_errors_total{code="reload-refused"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "walmask on {{ $labels.instance }} refused a reload, and runs on its old rules"
          description: "`walmask status` gives the reasons. Mend them before the next restart."
          runbook_url: docs/operations.md#walmaskreloadrefused

      - alert: WalmaskTableSuspended
        expr: walmask_tables{state="suspended"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Tables suspended on {{ $labels.instance }}: {{ $value }}"
          description: "Remove the cause that `walmask status` gives, and they come back."
          runbook_url: docs/operations.md#walmasktablesuspended

      - alert: WalmaskTableLeftOut
        expr: walmask_tables{state="left_out"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Tables left out on {{ $labels.instance }}: {{ $value }}"
          description: "Give them rules, or add them to `except`."
          runbook_url: docs/operations.md#walmasktableleftout

      - alert: WalmaskColumnWithheld
        expr: walmask_columns_withheld > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Columns of {{ $labels.table }} withheld on {{ $labels.instance }}: {{ $value }}"
          description: "Give those that `walmask status` names a rule."
          runbook_url: docs/operations.md#walmaskcolumnwithheld
