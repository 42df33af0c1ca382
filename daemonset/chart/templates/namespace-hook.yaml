{{- /*
Helm makes the release's namespace itself, without labels, and a chart that rendered it too would own and delete it.
So a Job, which the `restricted` level admits, adds the labels. Its rights go when it is done.
*/}}
{{- $labelledBy := include "daemonfit.labelledBy" . }}
{{- if and (eq .Values.namespace.labelledBy "Auto") (eq $labelledBy "None") }}
{{- $namespace := lookup "v1" "Namespace" "" .Release.Namespace }}
{{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" $namespace }}
{{- if ne $level "privileged" }}
{{- fail (printf "namespace %s enforces the Pod Security level %s, which refuses the agent's host paths. Install into the namespace daemonfit, or set namespace.labelledBy=Hook to make %s privileged" .Release.Namespace $level .Release.Namespace) }}
{{- end }}
{{- end }}
{{- if eq $labelledBy "Hook" }}
{{- /* Applied as an ordinary Job, it has to go by itself: the next apply could not change its image. */}}
{{- $job := dict "backoffLimit" 3 "ttlSecondsAfterFinished" 600 }}
{{- $hook := dict "root" . "component" "label-namespace" "events" "pre-install,pre-upgrade" "job" $job }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "daemonfit.hookMetadata" $hook | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [patch]
---
{{ include "daemonfit.hookBinding" $hook }}
---
{{ include "daemonfit.hookJob" $hook }}
          command:
            - python3
            - -c
            - |
              {{- include "daemonfit.hookClient" . | nindent 14 }}
              call("PATCH", "/api/v1/namespaces/" + sys.argv[1], sys.argv[2])
          args:
            - {{ .Release.Namespace | quote }}
            {{- $labels := include "daemonfit.podSecurityLabels" . | fromYaml }}
            {{- $annotations := include "daemonfit.namespaceAnnotations" . | fromYaml | default dict }}
            - {{ dict "metadata" (dict "labels" $labels "annotations" $annotations) | toJson | quote }}
{{- end }}
