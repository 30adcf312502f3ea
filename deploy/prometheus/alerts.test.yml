# promtool test rules alerts.test.yml. Each test has a time at which its alert is still quiet, and one at which it fires.
rule_files: [alerts.yml]
tests:
  - name: down or mostly down, but not after one missed scrape or once its target is replaced
    interval: 1m
    input_series:
      - { series: 'up{job="walmask", instance="a"}', values: 1x9 0x20 }
      - { series: 'up{job="walmask", instance="crashing"}', values: 1x9 0 0 0 1 0 0 0 1 0 0 0 1 }
      - { series: 'up{job="walmask", instance="blip"}', values: 1x15 0 1x10 }
      - { series: 'up{job="walmask", instance="replaced"}', values: 1x14 0 stale }
      - { series: 'up{job="other", instance="a"}', values: 0x30 }
    alert_rule_test:
      - { alertname: WalmaskDown, eval_time: 11m }
      - alertname: WalmaskDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: walmask, instance: a }
            exp_annotations:
              summary: "walmask on a is down, and its slot holds WAL"
              description: "Mend the last error in its log and start it, or drop the slot before the source's disk fills."
              runbook_url: docs/operations.md#walmaskdown
          - exp_labels: { severity: critical, job: walmask, instance: crashing }
            exp_annotations:
              summary: "walmask on crashing is down, and its slot holds WAL"
              description: "Mend the last error in its log and start it, or drop the slot before the source's disk fills."
              runbook_url: docs/operations.md#walmaskdown

  - name: no target at all
    interval: 1m
    input_series:
      - { series: 'up{job="walmask", instance="a"}', values: 1x9 stale }
    alert_rule_test:
      - { alertname: WalmaskMissing, eval_time: 13m }
      - alertname: WalmaskMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, job: walmask }
            exp_annotations:
              summary: "Prometheus has no walmask to scrape, and its slot may hold WAL"
              description: "Start it, or mend the scrape job. If it is retired, run `walmask teardown`."
              runbook_url: docs/operations.md#walmaskmissing

  - name: blocked for five minutes, but not for two
    interval: 1m
    input_series:
      - { series: 'walmask_delivering{instance="a"}', values: 1 0x20 }
      - { series: 'walmask_delivering{instance="b"}', values: 1x4 0 0 0 1x10 }
    alert_rule_test:
      - { alertname: WalmaskBlocked, eval_time: 4m }
      - alertname: WalmaskBlocked
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "walmask on a delivers nothing"
              description: "`walmask status` gives the cause and its remedy."
              runbook_url: docs/operations.md#walmaskblocked

  - name: a sink that stays set aside under changing causes, but not one that is back or has yet to open
    interval: 1m
    input_series:
      - { series: 'walmask_sink_up{instance="a", sink="down"}', values: 1 0x20 }
      - { series: 'walmask_sink_set_aside_timestamp_seconds{instance="a", sink="down", code="stalled"}', values: _ 60x2 stale }
      - { series: 'walmask_sink_set_aside_timestamp_seconds{instance="a", sink="down", code="disk-full"}', values: _x4 60x20 }
      - { series: 'walmask_sink_up{instance="a", sink="back"}', values: 1 0 0 0 1x20 }
      - { series: 'walmask_sink_set_aside_timestamp_seconds{instance="a", sink="back", code="stalled"}', values: _ 60x2 stale }
      - { series: 'walmask_sink_up{instance="starting", sink="down"}', values: 0x20 }
    alert_rule_test:
      - { alertname: WalmaskSinkDown, eval_time: 4m }
      - alertname: WalmaskSinkDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, sink: down }
            exp_annotations:
              summary: "Sink down of a is set aside, and the slot holds WAL for it"
              description: "`walmask status` gives the cause. Mend it, and the sink catches up by itself."
              runbook_url: docs/operations.md#walmasksinkdown

  - name: over 10 GiB
    interval: 1m
    input_series:
      - { series: 'walmask_retained_wal_bytes{instance="a"}', values: 0 12884901888x20 }
      - { series: 'walmask_retained_wal_bytes{instance="b"}', values: 9663676416x20 }
    alert_rule_test:
      - { alertname: WalmaskRetainsWal, eval_time: 4m }
      - alertname: WalmaskRetainsWal
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "The source keeps 12GiB of WAL for a"
              description: "Check the source's free disk, then find what holds the slot back."
              runbook_url: docs/operations.md#walmaskretainswal

  - name: over 1 GiB
    interval: 1m
    input_series:
      - { series: 'walmask_slot_lag_bytes{instance="a"}', values: 2147483648x20 }
      - { series: 'walmask_slot_lag_bytes{instance="near"}', values: 1000000x20 }
    alert_rule_test:
      - { alertname: WalmaskLagging, eval_time: 14m }
      - alertname: WalmaskLagging
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "walmask on a is 2GiB behind"
              description: "Look for a sink that is behind, a slow mask, a very large transaction, or the backfill of a table without a key."
              runbook_url: docs/operations.md#walmasklagging

  - name: a slow tenth, but not a quick or an idle sink, or one that rolls slowly
    interval: 1m
    input_series:
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="slow", le="15"}', values: 0+90x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="slow", le="60"}', values: 0+90x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="slow", le="300"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="slow", le="+Inf"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="quick", le="15"}', values: 0+90x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="quick", le="60"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="quick", le="300"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="quick", le="+Inf"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="lake", le="60"}', values: 0+20x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="lake", le="300"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="lake", le="+Inf"}', values: 0+100x40 }
      - { series: 'walmask_commit_to_sink_seconds_sum{instance="a", sink="lake"}', values: 0+8000x40 }
      - { series: 'walmask_commit_to_sink_seconds_count{instance="a", sink="lake"}', values: 0+100x40 }
      - { series: 'walmask_sink_roll_seconds{instance="a", sink="lake"}', values: 100x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="idle", le="15"}', values: 0+0x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="idle", le="60"}', values: 0+0x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="idle", le="300"}', values: 0+0x40 }
      - { series: 'walmask_commit_to_sink_seconds_bucket{instance="a", sink="idle", le="+Inf"}', values: 0+0x40 }
    alert_rule_test:
      - { alertname: WalmaskSlowSink, eval_time: 14m }
      - alertname: WalmaskSlowSink
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, sink: slow }
            exp_annotations:
              summary: "Changes take over a minute to reach sink slow"
              description: "Check that sink's disk, brokers or target, and both machines' clocks."
              runbook_url: docs/operations.md#walmaskslowsink

  - name: an error a minute, but not a single one
    interval: 1m
    input_series:
      - { series: 'walmask_errors_total{instance="a", code="stalled"}', values: 0x15 1+1x20 }
      - { series: 'walmask_errors_total{instance="a", code="disk-full"}', values: 0x15 1x20 }
    alert_rule_test:
      - { alertname: WalmaskKeepsFailing, eval_time: 17m }
      - alertname: WalmaskKeepsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, code: stalled }
            exp_annotations:
              summary: "walmask on a keeps meeting stalled"
              description: "The log gives each one's cause and remedy."
              runbook_url: docs/operations.md#walmaskkeepsfailing

  - name: one refusal, and no other code
    interval: 1m
    input_series:
      - { series: 'walmask_errors_total{instance="a", code="reload-refused"}', values: 0x9 1x20 }
      - { series: 'walmask_errors_total{instance="a", code="stalled"}', values: 0x9 1x20 }
    alert_rule_test:
      - { alertname: WalmaskReloadRefused, eval_time: 9m }
      - alertname: WalmaskReloadRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, code: reload-refused }
            exp_annotations:
              summary: "walmask on a refused a reload, and runs on its old rules"
              description: "`walmask status` gives the reasons. Mend them before the next restart."
              runbook_url: docs/operations.md#walmaskreloadrefused

  - name: tables that are suspended
    interval: 1m
    input_series:
      - { series: 'walmask_tables{instance="a", state="suspended"}', values: 0 2x40 }
      - { series: 'walmask_tables{instance="b", state="suspended"}', values: 0x40 }
      - { series: 'walmask_tables{instance="b", state="active"}', values: 5x40 }
    alert_rule_test:
      - { alertname: WalmaskTableSuspended, eval_time: 1m }
      - alertname: WalmaskTableSuspended
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, state: suspended }
            exp_annotations:
              summary: "Tables suspended on a: 2"
              description: "Remove the cause that `walmask status` gives, and they come back."
              runbook_url: docs/operations.md#walmasktablesuspended

  - name: tables that are left_out
    interval: 1m
    input_series:
      - { series: 'walmask_tables{instance="a", state="left_out"}', values: 0 2x40 }
      - { series: 'walmask_tables{instance="b", state="left_out"}', values: 0x40 }
      - { series: 'walmask_tables{instance="b", state="active"}', values: 5x40 }
    alert_rule_test:
      - { alertname: WalmaskTableLeftOut, eval_time: 29m }
      - alertname: WalmaskTableLeftOut
        eval_time: 32m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, state: left_out }
            exp_annotations:
              summary: "Tables left out on a: 2"
              description: "Give them rules, or add them to `except`."
              runbook_url: docs/operations.md#walmasktableleftout

  - name: columns that are withheld
    interval: 1m
    input_series:
      - { series: 'walmask_columns_withheld{instance="a", table="public.users"}', values: 0 2x40 }
      - { series: 'walmask_columns_withheld{instance="a", table="public.orders"}', values: 0x40 }
    alert_rule_test:
      - { alertname: WalmaskColumnWithheld, eval_time: 29m }
      - alertname: WalmaskColumnWithheld
        eval_time: 32m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, table: public.users }
            exp_annotations:
              summary: "Columns of public.users withheld on a: 2"
              description: "Give those that `walmask status` names a rule."
              runbook_url: docs/operations.md#walmaskcolumnwithheld
