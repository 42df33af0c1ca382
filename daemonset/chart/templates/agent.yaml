apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: daemonfit-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "daemonfit.selector" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.agent.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "daemonfit.selector" "agent" | nindent 8 }}
        {{- with .Values.agent.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: daemonfit-agent
      priorityClassName: {{ .Values.priorityClass.name }}
      {{- include "daemonfit.podSpec" (dict "root" . "values" .Values.agent) | nindent 6 }}
      initContainers:
        # The kubelet creates a host path for root, and fsGroup does not apply to it.
        - name: own-state
          {{- include "daemonfit.image" . | nindent 10 }}
          command: [chown, "65532:65532", /var/lib/daemonfit]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - {name: state, mountPath: /var/lib/daemonfit}
      containers:
        - name: agent
          {{- include "daemonfit.image" . | nindent 10 }}
          command: [daemonfit, run]
          args:
            - --cgroup-root=/host/sys/fs/cgroup
            - --state-dir=/var/lib/daemonfit
            - --listen=:9642
            {{- with .Values.agent.maxDaemonShare }}
            - --max-daemon-share={{ . }}
            {{- end }}
            {{- if .Values.agent.spendRequestedMemory }}
            - --spend-requested-memory
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: DAEMONFIT_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - {name: DAEMONFIT_NAMESPACE, value: {{ .Release.Namespace | quote }}}
            {{- with .Values.agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 9642, protocol: TCP}
          {{- include "daemonfit.probes" 10 | nindent 10 }}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          {{- include "daemonfit.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: state, mountPath: /var/lib/daemonfit}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: {{ .Values.agent.stateHostPath | quote }}, type: DirectoryOrCreate}
