apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: daemonfit-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "daemonfit.selector" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # The old pod stays until the new one has its place, or a Pending pod could take the node's last pod slot.
    rollingUpdate:
      maxSurge: {{ .Values.agent.maxUnavailable }}
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "daemonfit.selector" "agent" | nindent 8 }}
        {{- with .Values.agent.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with include "daemonfit.podAnnotations" .Values.agent }}
      annotations: {{- . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: daemonfit-agent
      priorityClassName: {{ .Values.priorityClass.name | quote }}
      {{- /* On OpenShift's nodes, no confined type may write below /var/lib. */}}
      {{- $seLinuxType := .Values.openshift | empty | ternary "" "spc_t" }}
      {{- $values := omit .Values.agent "affinity" }}
      {{- include "daemonfit.podSpec" (dict "root" . "values" $values "onHost" true "seLinuxType" $seLinuxType) | nindent 6 }}
      affinity: {{- include "daemonfit.agentAffinity" . | nindent 8 }}
      initContainers:
        # The kubelet creates a host path for root, and fsGroup does not apply to it.
        - name: own-state
          {{- include "daemonfit.image" . | nindent 10 }}
          command: [chown, "65532:65532", /var/lib/daemonfit]
          resources:
            requests: {{ include "daemonfit.growsInPlace" .Values.agent | empty | ternary "{cpu: 1m, memory: 16Mi}" `{cpu: "0", memory: "0"}` }}
            limits: {memory: 64Mi}
          {{- include "daemonfit.rootContainerSecurity" "CHOWN" | nindent 10 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/daemonfit}
      containers:
        - name: agent
          {{- include "daemonfit.image" . | nindent 10 }}
          command: [daemonfit, run]
          args:
            - --namespace=$(DAEMONFIT_POD_NAMESPACE)
            - --cgroup-root=/host/sys/fs/cgroup
            - --state-dir=/var/lib/daemonfit
            - --listen=:9642
            {{- with .Values.agent.maxDaemonShare }}
            - --max-daemon-share={{ . }}
            {{- end }}
            {{- if .Values.agent.spendRequestedMemory }}
            - --spend-requested-memory
            {{- end }}
            {{- if not .Values.coordinator.enabled }}
            - --no-coordinator
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: DAEMONFIT_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            {{- include "daemonfit.ownNamespace" . | nindent 12 }}
            {{- /* For commands that are run in the pod. */}}
            - {name: DAEMONFIT_NAMESPACE, value: {{ .Release.Namespace | quote }}}
            {{- with .Values.agent.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 9642, protocol: TCP}
          {{- include "daemonfit.probes" 10 | nindent 10 }}
          resources: {{- include "daemonfit.resources" .Values.agent | nindent 12 }}
          {{- include "daemonfit.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: state, mountPath: /var/lib/daemonfit}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: {{ .Values.agent.stateHostPath | quote }}, type: DirectoryOrCreate}
