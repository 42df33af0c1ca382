{{/*
Names are fixed: the CRDs, the reports and the webhooks allow one daemonfit in a cluster.
`helm upgrade --reuse-values` leaves out the values that are newer than the release, so those must be read with defaults.
*/}}

{{- define "daemonfit.selector" -}}
app.kubernetes.io/name: daemonfit
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "daemonfit.image" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
CEL: the caller is that component's account, in any namespace. kustomize cannot move a namespace that stands in an
expression, and a check that matched nobody would confine nobody. So use this to refuse, never to allow.
*/}}
{{- define "daemonfit.isFrom" -}}
request.userInfo.username.matches('^system:serviceaccount:[^:]+:daemonfit-{{ . }}$')
{{- end }}

{{/* For `--namespace=$(DAEMONFIT_POD_NAMESPACE)`, which stays true when kustomize moves the pod. */}}
{{- define "daemonfit.ownNamespace" -}}
- name: DAEMONFIT_POD_NAMESPACE
  valueFrom:
    fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
{{- end }}

{{- define "daemonfit.webhookPort" -}}
{{- $values := .Values.coordinator }}
{{- $port := $values.ports.webhook | toString }}
{{- if and $values.hostNetwork (eq $port "10250") }}
{{- fail "coordinator.ports.webhook: with hostNetwork, 10250 is the kubelet's; use auto or another port" }}
{{- else if and (not $values.hostNetwork) (eq $port "443") }}
{{- fail "coordinator.ports.webhook: 443 needs root, and is only for hostNetwork; use auto, or a port from 1024" }}
{{- else if ne $port "auto" }}
{{- $port }}
{{- else if $values.hostNetwork }}
{{- 443 }}
{{- else }}
{{- 10250 }}
{{- end }}
{{- end }}

{{/* The user's affinity, with each required term narrowed to the nodes that have a kubelet and cgroups of their own. */}}
{{- define "daemonfit.agentAffinity" -}}
{{- $realNodes := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) }}
{{- $affinity := .Values.agent.affinity | default dict | deepCopy }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
{{- $terms := (get $nodeAffinity $required | default dict).nodeSelectorTerms }}
{{- range $term := $terms }}
{{- /* An empty term matches no node, and must stay so. */}}
{{- if or $term.matchExpressions $term.matchFields }}
{{- $_ := set $term "matchExpressions" (concat ($term.matchExpressions | default list) $realNodes) }}
{{- end }}
{{- end }}
{{- $terms = $terms | default (list (dict "matchExpressions" $realNodes)) }}
{{- set $nodeAffinity $required (dict "nodeSelectorTerms" $terms) | set $affinity "nodeAffinity" | toYaml }}
{{- end }}

{{/* CEL. Takes the name of the variable that holds the pod. */}}
{{- define "daemonfit.ofADaemonSet" -}}
{{ . }}.metadata.?ownerReferences.orValue([]).exists(owner,
owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet' && owner.?controller.orValue(false))
{{- end }}

{{/* `daemonfit pause` writes this ConfigMap. It is no part of the release, so that GitOps does not undo a pause. */}}
{{- define "daemonfit.followControl" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [daemonfit-control]
  verbs: [list, watch]
{{- end }}

{{/* Not empty if Helm itself is installing. `helm template` sees no cluster, and its output may be applied as it is. */}}
{{- define "daemonfit.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "default" }}true{{ end }}
{{- end }}

{{/* Unasked, only a namespace of daemonfit's name is made privileged. */}}
{{- define "daemonfit.labelledBy" -}}
{{- $stated := .Values.namespace.labelledBy }}
{{- ne $stated "Auto" | ternary $stated (eq .Release.Namespace "daemonfit" | ternary "Hook" "None") }}
{{- end }}

{{- define "daemonfit.podSecurityLabels" -}}
pod-security.kubernetes.io/enforce: privileged
pod-security.kubernetes.io/audit: privileged
pod-security.kubernetes.io/warn: privileged
{{- end }}

{{/* Or a cluster's default node selector would keep the agent off some nodes. */}}
{{- define "daemonfit.namespaceAnnotations" -}}
{{- if .Values.openshift -}}
openshift.io/node-selector: ""
{{- end }}
{{- end }}

{{/* For a container that needs one of root's capabilities, which it takes. */}}
{{- define "daemonfit.rootContainerSecurity" -}}
securityContext:
  runAsNonRoot: false
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [{{ . }}]
{{- end }}

{{- define "daemonfit.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* What all pods share. Takes the `root` context, the `values` of the agent or the coordinator and, for a pod that
uses the host's files or network, `onHost` and perhaps an `seLinuxType`. */}}
{{- define "daemonfit.podSpec" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift's default constraints give each namespace its own users. */}}
  {{- if or .onHost (not .root.Values.openshift) }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  {{- with .seLinuxType }}
  seLinuxOptions: {type: {{ . }}}
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .values.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
A pod that requests nothing fits on any node, also after a Pending pod has taken its predecessor's room. So daemonfit's
pods start that way, and the node's agent grows them in place to the requests in their annotation. A memory request
that equals its limit, or has none, is kept from the start: growing might change the pod's QoS class.
These take the values of the agent or the coordinator.
*/}}
{{- define "daemonfit.growsInPlace" -}}
{{- $request := (.resources.requests | default dict).memory | default "" | toString }}
{{- $limit := (.resources.limits | default dict).memory | default "" | toString }}
{{- if and $request $limit (ne $request $limit) }}true{{ end }}
{{- end }}

{{- define "daemonfit.resources" -}}
{{- $resources := deepCopy .resources }}
{{- if include "daemonfit.growsInPlace" . }}
{{- range $name, $_ := pick $resources.requests "cpu" "memory" }}
{{- $_ := set $resources.requests $name "0" }}
{{- end }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{- define "daemonfit.podAnnotations" -}}
{{- $annotations := .podAnnotations | default dict | deepCopy }}
{{- if include "daemonfit.growsInPlace" . }}
{{- $_ := set $annotations "daemonfit.dev/requests" (pick .resources.requests "cpu" "memory" | toJson) }}
{{- end }}
{{- with $annotations }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* An API outage fails readiness at most, never liveness. */}}
{{- define "daemonfit.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 600
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: {{ . }}
  timeoutSeconds: 5
{{- end }}

{{/* Hooks take a dict of the root context, their `component` and the `events` on which they run. */}}
{{- define "daemonfit.hookMetadata" -}}
name: daemonfit-{{ .component }}
{{- if not .clusterWide }}
namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
labels: {{- include "daemonfit.selector" .component | nindent 2 }}
annotations:
  helm.sh/hook: {{ .events }}
  helm.sh/hook-weight: {{ .weight | default 0 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}

{{/* Binds a hook's account to its Role or, with `clusterWide`, its ClusterRole. */}}
{{- define "daemonfit.hookBinding" -}}
{{- $role := ternary "ClusterRole" "Role" (.clusterWide | default false) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata: {{- include "daemonfit.hookMetadata" (merge (dict "weight" 1) .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: daemonfit-{{ .component }}}
subjects:
  - {kind: ServiceAccount, name: daemonfit-{{ .component }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/*
A hook's account, and its Job up to the container's command. It may take `limits`, and fields of the `job`.
It requests nothing, so it fits on a full node and preempts nobody.
*/}}
{{- define "daemonfit.hookJob" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "daemonfit.hookMetadata" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "daemonfit.hookMetadata" (merge (dict "weight" 2) .) | nindent 2 }}
spec:
  {{- .job | default (dict "backoffLimit" 3) | toYaml | nindent 2 }}
  template:
    metadata:
      labels: {{- include "daemonfit.selector" .component | nindent 8 }}
      annotations:
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: daemonfit-{{ .component }}
      restartPolicy: Never
      {{- include "daemonfit.podSpec" (dict "root" .root "values" .root.Values.coordinator) | nindent 6 }}
      containers:
        - name: {{ .component }}
          {{- include "daemonfit.image" .root | nindent 10 }}
          {{- include "daemonfit.containerSecurity" .root | nindent 10 }}
          resources:
            requests: {cpu: "0", memory: "0"}
            limits: {{ .limits | default (dict "memory" "64Mi") | toJson }}
{{- end }}

{{/* Python that defines `call`. It needs only the standard library, so a hook works with any release's image. */}}
{{- define "daemonfit.hookClient" -}}
import http.client, json, os, ssl, sys
def call(method, path, body=None, content_type="application/merge-patch+json"):
    account = "/var/run/secrets/kubernetes.io/serviceaccount/"
    api = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=30, context=ssl.create_default_context(cafile=account + "ca.crt"))
    api.request(method, path, body, {
        "Authorization": "Bearer " + open(account + "token").read(), "Content-Type": content_type})
    response = api.getresponse()
    if response.status >= 300:
        sys.exit(response.read().decode())
    return json.load(response)
{{- end }}
