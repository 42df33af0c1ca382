{{- /* Whatever applies the output of `helm template` may know no hooks, and would run these at once. */}}
{{- if include "daemonfit.seesCluster" . }}
{{- /* Like the coordinator, these Jobs hold every NodeReport or policy. */}}
{{- $limits := .Values.coordinator.resources.limits | default (dict "memory" "512Mi") }}
# Helm deletes a hook before and after making it. So the pause ends only when the agents have lost their rights.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "daemonfit.hookMetadata" (dict "root" . "component" "control" "events" "post-delete") | nindent 2 }}
---
# Likewise the user's order to force this uninstall, which must not force the next.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "daemonfit.hookMetadata" (dict "root" . "component" "uninstall" "events" "post-delete") | nindent 2 }}
{{- $marking := dict "root" . "component" "mark-uninstalled" "events" "post-delete" "limits" $limits }}
{{- $everywhere := merge (dict "clusterWide" true) $marking }}
---
# Policies outlast the release, and would go on saying Ready. By now the coordinator has lost the right to undo this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "daemonfit.hookMetadata" $everywhere | nindent 2 }}
rules:
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies, clustersizingpolicies]
    verbs: [list]
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies/status, clustersizingpolicies/status]
    verbs: [patch]
---
{{ include "daemonfit.hookBinding" $everywhere }}
---
{{ include "daemonfit.hookJob" $marking }}
          command: [daemonfit, coordinator, --mark-uninstalled]
{{- if .Values.uninstall.restore }}
{{- /* Its failure is an answer, so it is not tried again. */}}
{{- $hook := dict "root" . "component" "restore" "events" "pre-delete" "limits" $limits "job" (dict "backoffLimit" 0) }}
{{- $clusterWide := merge (dict "clusterWide" true) $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "daemonfit.hookMetadata" $clusterWide | nindent 2 }}
rules:
  - apiGroups: [daemonfit.dev]
    resources: [nodereports, sizingpolicies]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes, resourcequotas]
    verbs: [list]
---
{{ include "daemonfit.hookBinding" $clusterWide }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "daemonfit.hookMetadata" $hook | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemonfit-control]
    verbs: [get, patch, delete]
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
{{ include "daemonfit.hookBinding" $hook }}
---
{{ include "daemonfit.hookJob" $hook }}
          command: [daemonfit, restore]
          args: [--yes, --for-uninstall, --namespace, {{ .Release.Namespace | quote }}]
          env:
            # No value can force it, since Helm upgrades no release whose uninstall has stopped.
            - name: DAEMONFIT_BEST_EFFORT
              valueFrom:
                configMapKeyRef: {name: daemonfit-uninstall, key: force, optional: true}
            # A command heeds HTTPS_PROXY. One that every pod is given is for leaving the cluster.
            - {name: NO_PROXY, value: "*"}
{{- end }}
{{- end }}
