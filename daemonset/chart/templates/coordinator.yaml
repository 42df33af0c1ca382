{{- if .Values.coordinator.enabled }}
{{- $values := .Values.coordinator }}
{{- $webhookPort := include "daemonfit.webhookPort" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- include "daemonfit.selector" "coordinator" | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if $values.hostNetwork }}
    # The old pod holds the ports, and there may be no other node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "daemonfit.selector" "coordinator" | nindent 8 }}
        {{- with $values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with include "daemonfit.podAnnotations" $values }}
      annotations: {{- . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: daemonfit-coordinator
      priorityClassName: {{ .Values.priorityClass.name | quote }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "daemonfit.podSpec" (dict "root" . "values" $values "onHost" $values.hostNetwork) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "daemonfit.selector" "coordinator" | nindent 14 }}
      containers:
        - name: coordinator
          {{- include "daemonfit.image" . | nindent 10 }}
          command: [daemonfit, coordinator]
          args:
            - --namespace=$(DAEMONFIT_POD_NAMESPACE)
            - --listen=:{{ $values.ports.http }}
            - --webhook-listen=:{{ $webhookPort }}
            {{- range $values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            {{- include "daemonfit.ownNamespace" . | nindent 12 }}
            - {name: DAEMONFIT_NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            - {name: DAEMONFIT_AUTOSCALER, value: {{ $values.autoscaler | quote }}}
            {{- with .Values.agent.maxDaemonShare }}
            - {name: DAEMONFIT_MAX_DAEMON_SHARE, value: {{ . | quote }}}
            {{- end }}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: webhook, containerPort: {{ $webhookPort }}, protocol: TCP}
            - {name: http, containerPort: {{ $values.ports.http }}, protocol: TCP}
          {{- include "daemonfit.probes" 2 | nindent 10 }}
          lifecycle:
            # The API server goes on calling until it has heard that this pod is leaving.
            preStop:
              sleep: {seconds: 2}
          resources: {{- include "daemonfit.resources" $values | nindent 12 }}
          {{- if eq $webhookPort "443" }}
          {{- include "daemonfit.rootContainerSecurity" "NET_BIND_SERVICE" | nindent 10 }}
          {{- else }}
          {{- include "daemonfit.containerSecurity" . | nindent 10 }}
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Python loads a TLS key only from a file; this keeps that file off the disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
spec:
  selector: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
  ports:
    # By name, so that old and new pods both serve while an upgrade changes the number.
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
# The coordinator fills it. It is rendered so that the coordinator needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
type: Opaque
{{- if gt (int $values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: daemonfit-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "coordinator" | nindent 4 }}
spec:
  maxUnavailable: 1
  # A last replica whose sibling has nowhere to go turns unready, and so lets the drain pass.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "daemonfit.selector" "coordinator" | nindent 6 }}
{{- end }}
{{- end }}
