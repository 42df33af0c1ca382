apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemonfit-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: daemonfit-agent
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies]
    verbs: [list, watch]
  - apiGroups: [daemonfit.dev]
    resources: [nodereports]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  {{- if .Values.coordinator.enabled }}
  # Given only together with the webhook that checks each eviction.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  - apiGroups: [apps]
    resources: [controllerrevisions, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: daemonfit-agent
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemonfit-agent}
subjects:
  - {kind: ServiceAccount, name: daemonfit-agent, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemonfit-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
rules:
  {{- include "daemonfit.followControl" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemonfit-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemonfit-agent}
subjects:
  - {kind: ServiceAccount, name: daemonfit-agent, namespace: {{ .Release.Namespace | quote }}}
