{{- if .Values.coordinator.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: daemonfit-coordinator
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
rules:
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies, clustersizingpolicies, nodereports]
    verbs: [list, watch]
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies/status, clustersizingpolicies/status, nodereports/status]
    verbs: [patch]
  # For what a ClusterSizingPolicy covers. The admission policy allows this only for generated policies.
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies]
    verbs: [create, patch, delete]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, limitranges, resourcequotas, namespaces]
    verbs: [list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To detect Karpenter.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list]
  # To know when a node was bought, and how much of it was planned for.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  # To detect Cluster Autoscaler in any namespace. Only a list that selects this name is allowed.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, list]
  # To replace a pod that it enlarged and that cannot be scheduled. The admission policy allows no other deletion.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [daemonfit]
    verbs: [get, patch]
  # To keep the admission net's entries, and to find out whether there is a net.
  - apiGroups: [daemonfit.dev]
    resources: [heldsizes]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    resourceNames: [daemonfit-net]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: daemonfit-coordinator
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemonfit-coordinator}
subjects:
  - {kind: ServiceAccount, name: daemonfit-coordinator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
rules:
  {{- include "daemonfit.followControl" . | nindent 2 }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemonfit-samples]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      {{- range until 31 }}
      - daemonfit-history-{{ printf "%02d" . }}
      {{- end }}
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [daemonfit-coordinator]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [daemonfit-coordinator]
    verbs: [get, update]
  # RBAC cannot limit `create` to a name, and Argo CD does not sync a rendered Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemonfit-coordinator}
subjects:
  - {kind: ServiceAccount, name: daemonfit-coordinator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
