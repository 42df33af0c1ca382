# For `promtool test rules`. test_alerts.py writes alerts.yaml from the chart's PrometheusRule.
# Cases read ALERTS, so that each shows which alerts fire and also that no other does.
rule_files: [alerts.yaml]
tests:
  - name: a healthy fleet is silent
    interval: 5m
    input_series:
      - &leader {series: daemonfit_coordinator_leader, values: 1x300}
      - {series: 'daemonfit_coordinator_leader{pod="standby"}', values: 0x300}
      - {series: 'up{job="daemonfit-agent", node="a"}', values: 1x300}
      - {series: 'up{job="other"}', values: 0x300}
      - {series: 'daemonfit_decision{namespace="n", daemonset="d", node="a", reason="RightSized"}', values: 1x300}
      - {series: 'daemonfit_template_fits{namespace="n", daemonset="d", node="a"}', values: 1x300}
      - {series: 'daemonfit_oom_kills_total{namespace="n", daemonset="d", container="c"}', values: 0x300}
      - {series: daemonfit_checkpoint_failures_total, values: 3x300}
      - {series: daemonfit_coordinator_caches_current, values: 1x300}
      - {series: daemonfit_coordinator_slots_held, values: 0x300}
      - {series: daemonfit_coordinator_certificate_expiry_timestamp_seconds, values: 31536000x300}
      - {series: 'daemonfit_coordinator_certificate_expiry_timestamp_seconds{pod="starting"}', values: 0x300}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[25h])", eval_time: 25h, exp_samples: []}

  - name: the first kill counts as later ones do, and the alert ends
    interval: 5m
    input_series:
      - *leader
      - {series: 'daemonfit_oom_kills_total{namespace="n", daemonset="d", container="c", node="a"}', values: _ _ 1x17 2x20}
    alert_rule_test:
      - {alertname: DaemonfitDaemonOOMKilled, eval_time: 5m}
      - &killed
        alertname: DaemonfitDaemonOOMKilled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: "n", daemonset: d, container: c, severity: warning}
            exp_annotations:
              summary: "n/d: c was killed for lack of memory."
              description: "`daemonfit explain POD` says whether its limit could be raised."
      - {alertname: DaemonfitDaemonOOMKilled, eval_time: 60m}
      - {<<: *killed, eval_time: 105m}
      - {alertname: DaemonfitDaemonOOMKilled, eval_time: 140m}

  - name: one harm is told if daemonfit may be its cause, and others once they repeat
    interval: 5m
    input_series:
      - *leader
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="cut", node="a", kind="Crash", suspect="true"}', values: _ _ 1x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="cut", node="a", kind="Disruption", suspect="true"}', values: _ _ 1x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="once", node="a", kind="Crash", suspect="false"}', values: _ _ 1x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="loop", node="a", kind="FailedProbe", suspect="false"}', values: _ _ 2x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="loop", node="b", kind="FailedProbe", suspect="false"}', values: _ _ 1x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="slow", node="a", kind="Throttled", suspect="true"}', values: _ _ 6x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="own", node="a", kind="Throttled", suspect="false"}', values: _ _ 6x30}
      - {series: 'daemonfit_harms_total{namespace="n", daemonset="blip", node="a", kind="Unready", suspect="true"}', values: _ _ 1x30}
    promql_expr_test:
      - expr: count by (alertname, daemonset) (ALERTS)
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="DaemonfitMayHaveHurtDaemon", daemonset="cut"}', value: 1}
          - {labels: '{alertname="DaemonfitDaemonRestarting", daemonset="loop"}', value: 1}
          - {labels: '{alertname="DaemonfitDaemonSlowed", daemonset="slow"}', value: 1}
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: lasting holds give one alert for a DaemonSet, and passing ones none
    interval: 5m
    input_series:
      - *leader
      - {series: 'daemonfit_decision{namespace="n", daemonset="down", node="a", reason="StartFailed"}', values: 1x30}
      - {series: 'daemonfit_decision{namespace="n", daemonset="capped", node="a", reason="NoRoom"}', values: 1x30}
      - {series: 'daemonfit_decision{namespace="n", daemonset="capped", node="b", reason="NoRoom"}', values: 1x30}
      - {series: 'daemonfit_decision{namespace="n", daemonset="passing", node="a", reason="Deferred"}', values: 1 1 stale}
      - {series: 'daemonfit_decision{namespace="n", daemonset="failing", node="a", reason="Quota"}', values: 1x30}
      - {series: 'daemonfit_decision{namespace="n", daemonset="rival", node="a", reason="Conflict"}', values: 1x30}
      - {series: 'daemonfit_coordinator_shrinking_stopped{target_namespace="n", daemonset="stopped"}', values: 1x30}
      - {series: 'daemonfit_coordinator_sample_skewed{target_namespace="n", daemonset="skewed"}', values: 1x30}
      - {series: 'daemonfit_coordinator_sample_skewed{target_namespace="n", daemonset="passing"}', values: 1 1 stale}
      - {series: 'daemonfit_template_fits{namespace="n", daemonset="shrunk", node="a"}', values: 0x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, daemonset) (ALERTS{alertstate="firing"})', eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="DaemonfitDaemonCapped", daemonset="capped"}', value: 1}
          - {labels: '{alertname="DaemonfitStartFailed", daemonset="down"}', value: 1}
          - {labels: '{alertname="DaemonfitResizeFailing", daemonset="failing"}', value: 1}
          - {labels: '{alertname="DaemonfitPolicyUnusable", daemonset="rival"}', value: 1}
          - {labels: '{alertname="DaemonfitShrinkingStopped", daemonset="stopped"}', value: 1}
          - {labels: '{alertname="DaemonfitSampleSkewed", daemonset="skewed"}', value: 1}
          - {labels: '{alertname="DaemonfitTemplateDoesNotFit", daemonset="shrunk"}', value: 1}
    alert_rule_test:
      - alertname: DaemonfitDaemonCapped
        eval_time: 61m
        exp_alerts:
          - exp_labels: {namespace: "n", daemonset: capped, reason: NoRoom, severity: info}
            exp_annotations:
              summary: "n/capped may not grow on 2 node(s): NoRoom."
              description: "`daemonfit explain POD` names the cap and the unmet need."

  - name: a reserve falls short only where applications use their memory and a request was lowered
    interval: 5m
    input_series:
      - *leader
      - {series: 'daemonfit_node_reserve_bytes{node="short"}', values: 100x30}
      - {series: 'daemonfit_node_largest_return_bytes{node="short"}', values: 280x30}
      - {series: 'daemonfit_node_applications_use_memory{node="short"}', values: 1x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="short", stage="template"}', values: 300x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="short", stage="requested"}', values: 50x30}
      - {series: 'daemonfit_node_reserve_bytes{node="enough"}', values: 280x30}
      - {series: 'daemonfit_node_largest_return_bytes{node="enough"}', values: 280x30}
      - {series: 'daemonfit_node_applications_use_memory{node="enough"}', values: 1x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="enough", stage="template"}', values: 300x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="enough", stage="requested"}', values: 50x30}
      - {series: 'daemonfit_node_reserve_bytes{node="idle"}', values: 100x30}
      - {series: 'daemonfit_node_largest_return_bytes{node="idle"}', values: 280x30}
      - {series: 'daemonfit_node_applications_use_memory{node="idle"}', values: 0x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="idle", stage="template"}', values: 300x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="idle", stage="requested"}', values: 50x30}
      - {series: 'daemonfit_node_reserve_bytes{node="untouched"}', values: 100x30}
      - {series: 'daemonfit_node_largest_return_bytes{node="untouched"}', values: 280x30}
      - {series: 'daemonfit_node_applications_use_memory{node="untouched"}', values: 1x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="untouched", stage="template"}', values: 300x30}
      - {series: 'daemonfit_container_memory_request_bytes{node="untouched", stage="requested"}', values: 300x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 55m, exp_samples: []}
      - {expr: *firing, eval_time: 61m, exp_samples: [{labels: '{alertname="DaemonfitReserveShort"}', value: 1}]}
    alert_rule_test:
      - alertname: DaemonfitReserveShort
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "On 1 node(s), a daemon that returns to its template's request could get another pod killed."
              description: "`daemonfit status` names them. Make room so that the daemons can take it, or raise reservePercent."

  - name: a pause is recalled after a day
    interval: 5m
    input_series:
      - *leader
      - {series: 'daemonfit_decision{namespace="n", daemonset="d", node="a", reason="Paused"}', values: 1x300}
    promql_expr_test:
      - {expr: *firing, eval_time: 23h, exp_samples: []}
      - {expr: *firing, eval_time: 25h, exp_samples: [{labels: '{alertname="DaemonfitLeftPaused"}', value: 1}]}

  - name: agents in trouble
    interval: 5m
    input_series:
      - *leader
      - {series: 'up{job="daemonfit-agent", node="a"}', values: 0x30}
      - {series: 'daemonfit_decision{namespace="n", daemonset="d", node="b", reason="ApiUnavailable"}', values: 1x30}
      - {series: 'daemonfit_checkpoint_failures_total{node="c"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="DaemonfitAgentDown"}', value: 1}
          - {labels: '{alertname="DaemonfitApiUnreachable"}', value: 1}
          - {labels: '{alertname="DaemonfitHistoryNotSaved"}', value: 1}

  - name: a coordinator that stops leading, and then goes
    interval: 5m
    input_series:
      - {series: daemonfit_coordinator_leader, values: 1 1 0 0 0 0 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 21m, exp_samples: &down [{labels: '{alertname="DaemonfitCoordinatorDown"}', value: 1}]}
      - {expr: *firing, eval_time: 60m, exp_samples: *down}

  - name: a coordinator in trouble
    interval: 5m
    input_series:
      - *leader
      - {series: daemonfit_coordinator_caches_current, values: 0x30}
      - {series: daemonfit_coordinator_certificate_expiry_timestamp_seconds, values: 864000x30}
      - {series: daemonfit_coordinator_slots_held, values: 1x30}
      - {series: 'daemonfit_coordinator_events_total{event="grant"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="DaemonfitCoordinatorStale"}', value: 1}
          - {labels: '{alertname="DaemonfitCertificateExpiring"}', value: 1}
          - {labels: '{alertname="DaemonfitEvictionSlotHeld"}', value: 1}

  - name: webhooks that a firewall blocks
    interval: 5m
    input_series:
      - *leader
      - {series: daemonfit_coordinator_webhooks_unreachable, values: 0 1x6}
      - {series: daemonfit_coordinator_webhooks_missed, values: 0x7}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DaemonfitWebhooksNotCalled"}', value: 1}]

  - name: a slot that passes from node to node is not stuck
    interval: 5m
    input_series:
      - *leader
      - {series: daemonfit_coordinator_slots_held, values: 1x30}
      - {series: 'daemonfit_coordinator_events_total{event="grant"}', values: 1+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 2h, exp_samples: []}

  - name: a stranded pod that is replaced in time, and one that is not
    interval: 1m
    input_series:
      - {series: daemonfit_coordinator_leader, values: 1x20}
      - {series: 'daemonfit_coordinator_pod_stranded{target_pod="cured"}', values: 1 1 stale}
      - {series: 'daemonfit_coordinator_pod_stranded{target_pod="stuck"}', values: _x5 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="DaemonfitPodStranded"}', value: 1}]}

  - name: each cause of a stranded daemon has its words, and a rollout's gap has none
    interval: 1m
    input_series:
      - {series: daemonfit_coordinator_leader, values: 1x20}
      - series: 'daemonfit_coordinator_pod_stranded{target_namespace="n", daemonset="a", target_pod="a-1", target_node="x", cause="NoRoom"}'
        values: 1x10
      - series: 'daemonfit_coordinator_pod_stranded{target_namespace="n", daemonset="b", target_pod="b-1", target_node="x", cause="StalledSurge"}'
        values: 1x10
      - {series: 'daemonfit_coordinator_pod_stranded{target_namespace="n", daemonset="c", cause="Quota", quota="q"}', values: 1x10}
      - series: 'daemonfit_coordinator_pod_stranded{target_namespace="n", daemonset="rolling", cause="Quota", quota="q"}'
        values: 1 stale 1 stale 1 1 stale
    alert_rule_test:
      - alertname: DaemonfitPodStranded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {target_namespace: "n", daemonset: a, target_pod: a-1, target_node: x, cause: NoRoom, severity: critical}
            exp_annotations:
              summary: Pod n/a-1 has no room on x.
              description: The node is without that daemon. Move another pod off it. `daemonfit doctor` says what is lacking.
          - exp_labels: {target_namespace: "n", daemonset: b, target_pod: b-1, target_node: x, cause: StalledSurge, severity: warning}
            exp_annotations:
              summary: Pod n/b-1 has no room on x.
              description: >-
                The old pod still runs, but the rollout is stalled. Move another pod off that node.
                `daemonfit doctor` says what is lacking.
          - exp_labels: {target_namespace: "n", daemonset: c, cause: Quota, quota: q, severity: critical}
            exp_annotations:
              summary: ResourceQuota q refuses the pods of n/c.
              description: Some nodes are without that daemon. Raise the quota. `daemonfit doctor` says what is lacking.
