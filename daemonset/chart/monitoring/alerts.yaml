# A Prometheus rule file. A counter has no series before its first event, so `x unless x offset ...` catches that one.
# `make generate` writes the selectors of reasons, from agent/model/reason.py.
groups:
  - name: daemonfit-daemons
    rules:
      - alert: DaemonfitDaemonOOMKilled
        expr: >-
          sum by (namespace, daemonset, container) (
          (daemonfit_oom_kills_total unless daemonfit_oom_kills_total offset 30m)
          or increase(daemonfit_oom_kills_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }}: {{ $labels.container }} was killed for lack of memory."
          description: "`daemonfit explain POD` says whether its limit could be raised."
      - alert: DaemonfitMayHaveHurtDaemon
        expr: >-
          sum by (namespace, daemonset, kind) (
          (daemonfit_harms_total{suspect="true", kind!~"Disruption|Unready|Throttled"} unless daemonfit_harms_total offset 30m)
          or increase(daemonfit_harms_total{suspect="true", kind!~"Disruption|Unready|Throttled"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }} was hurt, and its size may be the cause: {{ $labels.kind }}."
          description: "`daemonfit explain {{ $labels.namespace }}/{{ $labels.daemonset }}` names the nodes. `daemonfit restore` returns pods to their templates."
      - alert: DaemonfitDaemonRestarting
        expr: >-
          sum by (namespace, daemonset, kind) (
          (daemonfit_harms_total{suspect="false", kind=~"FailedProbe|Crash|KubeletEviction"} unless daemonfit_harms_total offset 30m)
          or increase(daemonfit_harms_total{suspect="false", kind=~"FailedProbe|Crash|KubeletEviction"}[30m])) >= 3
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }} keeps failing, at sizes that daemonfit has not cut: {{ $labels.kind }}."
          description: "`daemonfit explain {{ $labels.namespace }}/{{ $labels.daemonset }}` names the nodes."
      - alert: DaemonfitDaemonSlowed
        expr: >-
          sum by (namespace, daemonset, kind) (
          (daemonfit_harms_total{suspect="true", kind=~"Unready|Throttled"} unless daemonfit_harms_total offset 30m)
          or increase(daemonfit_harms_total{suspect="true", kind=~"Unready|Throttled"}[30m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }} is slow below the size of its template: {{ $labels.kind }}."
          description: "Raise the policy's minAllowed. `daemonfit explain {{ $labels.namespace }}/{{ $labels.daemonset }}` names the nodes."
      - alert: DaemonfitDaemonCapped
        expr: >-
          count by (namespace, daemonset, reason) (daemonfit_decision{
          reason=~"MaxAllowed|MaxLimit|RequestsOnly|RuntimeLimit|LimitRange|NoRoom|DaemonShare|NodeCapacity|NodeMemory|SuspectedLeak|PodLevelResources"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }} may not grow on {{ $value }} node(s): {{ $labels.reason }}."
          description: "`daemonfit explain POD` names the cap and the unmet need."
      - alert: DaemonfitResizeFailing
        expr: >-
          count by (namespace, daemonset, reason) (daemonfit_decision{
          reason=~"CoordinatorUnavailable|Infeasible|Deferred|Stuck|LimitCutFailed|Unverified|PodCgroupStale|Quota|Forbidden|Rejected"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }} cannot be resized on {{ $value }} node(s): {{ $labels.reason }}."
          description: "`daemonfit explain POD` shows what refused."
      - alert: DaemonfitStartFailed
        expr: count by (namespace, daemonset) (daemonfit_decision{reason=~"StartFailed"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.daemonset }} cannot start on {{ $value }} node(s), for lack of memory or CPU."
          description: "`daemonfit explain POD` names the container and the limit to raise."
      - alert: DaemonfitPolicyUnusable
        expr: count by (namespace, daemonset, reason) (daemonfit_decision{reason=~"InvalidPolicy|Conflict"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The policy for {{ $labels.namespace }}/{{ $labels.daemonset }} has no effect: {{ $labels.reason }}."
          description: "`kubectl get sizingpolicies -A -o wide` says why."
      - alert: DaemonfitTemplateDoesNotFit
        expr: count by (namespace, daemonset) (daemonfit_template_fits == 0)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The template of {{ $labels.namespace }}/{{ $labels.daemonset }} no longer fits on {{ $value }} node(s)."
          description: A new pod starts there only while the coordinator runs. `daemonfit report` suggests a template.
      - alert: DaemonfitReserveShort
        # A node on which no memory request is below its template's is as it would be without daemonfit.
        expr: >-
          count(daemonfit_node_reserve_bytes < daemonfit_node_largest_return_bytes
          and daemonfit_node_applications_use_memory == 1
          and on (node) (daemonfit_container_memory_request_bytes{stage="requested"}
          < ignoring (stage) daemonfit_container_memory_request_bytes{stage="template"}))
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "On {{ $value }} node(s), a daemon that returns to its template's request could get another pod killed."
          description: "`daemonfit status` names them. Make room so that the daemons can take it, or raise reservePercent."
      - alert: DaemonfitLeftPaused
        expr: count(daemonfit_decision{reason=~"Paused|Restored|NotRestored"})
        for: 1d
        labels: {severity: info}
        annotations:
          summary: daemonfit, or its work on some DaemonSet, has been paused for a day.
          description: Those daemons do not follow their use. `daemonfit status` shows each pause, and `daemonfit resume` ends it.
  - name: daemonfit-agent
    rules:
      - alert: DaemonfitAgentDown
        expr: count(up{job="daemonfit-agent"} == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agent(s) do not answer."
          description: Daemons on those nodes keep their sizes, and are not rescued.
      - alert: DaemonfitApiUnreachable
        expr: count(count by (node) (daemonfit_decision{reason=~"ApiUnavailable"}))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agent(s) cannot use the API server."
          description: Their logs have the error.
      - alert: DaemonfitHistoryNotSaved
        expr: count(increase(daemonfit_checkpoint_failures_total[30m]) > 0)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agent(s) cannot write their state file."
          description: A restart would lose recent history. Check the disk under agent.stateHostPath.
  - name: daemonfit-coordinator
    rules:
      - alert: DaemonfitCoordinatorDown
        expr: absent(daemonfit_coordinator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No coordinator is leading.
          description: No eviction is granted, and new pods may start at their template's size.
      - alert: DaemonfitCoordinatorStale
        expr: count(daemonfit_coordinator_caches_current == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} coordinator(s) cannot follow the API server."
          description: Their logs name the watch that fails.
      - alert: DaemonfitWebhooksNotCalled
        expr: max(daemonfit_coordinator_webhooks_unreachable) > 0 or max(daemonfit_coordinator_webhooks_missed) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server does not call the coordinator for every daemon pod.
          description: Those pods start at their template's size. `daemonfit doctor` says what to open.
      - alert: DaemonfitCertificateExpiring
        expr: min(daemonfit_coordinator_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The webhooks' certificate expires within 30 days.
          description: Its renewal is failing. The coordinator's log says why.
      - alert: DaemonfitEvictionSlotHeld
        expr: >-
          max(daemonfit_coordinator_slots_held) > 0
          unless sum(increase(daemonfit_coordinator_events_total{event="grant"}[15m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An evicted pod's replacement has not been Ready for an hour.
          description: It holds a slot of maxUnavailable. Look for a grant without completedAt in the NodeReports.
      - alert: DaemonfitShrinkingStopped
        expr: max by (target_namespace, daemonset) (daemonfit_coordinator_shrinking_stopped) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods of {{ $labels.target_namespace }}/{{ $labels.daemonset }} failed after shrinks, so none shrinks any more."
          description: The policy's status names the nodes. Raising its minAllowed, like any edit, ends the stop.
      - alert: DaemonfitSampleSkewed
        expr: max by (target_namespace, daemonset) (daemonfit_coordinator_sample_skewed) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The node autoscaler plans with the wrong size for {{ $labels.target_namespace }}/{{ $labels.daemonset }}."
          description: The policy's condition SampleSkewed says why.
      - alert: DaemonfitPodStranded
        expr: max by (target_namespace, daemonset, target_pod, target_node, cause, quota) (daemonfit_coordinator_pod_stranded) == 1
        for: 2m
        labels: {severity: '{{ if eq $labels.cause "StalledSurge" }}warning{{ else }}critical{{ end }}'}
        annotations:
          summary: >-
            {{ if $labels.quota }}ResourceQuota {{ $labels.quota }} refuses the pods of {{ $labels.target_namespace }}/{{ $labels.daemonset }}.
            {{- else }}Pod {{ $labels.target_namespace }}/{{ $labels.target_pod }} has no room on {{ $labels.target_node }}.{{ end }}
          description: >-
            {{ if $labels.quota }}Some nodes are without that daemon. Raise the quota.
            {{- else if eq $labels.cause "StalledSurge" }}The old pod still runs, but the rollout is stalled. Move another pod off that node.
            {{- else }}The node is without that daemon. Move another pod off it.{{ end }}
            `daemonfit doctor` says what is lacking.
