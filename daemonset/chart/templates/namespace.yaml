{{- if eq .Values.namespace.labelledBy "Manifest" }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: daemonfit
    {{- include "daemonfit.podSecurityLabels" . | nindent 4 }}
  # It may come to hold other things, so no tool is to delete it with daemonfit.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    {{- with include "daemonfit.namespaceAnnotations" . }}{{ . | nindent 4 }}{{ end }}
{{- end }}
