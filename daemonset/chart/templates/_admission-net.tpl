{{/* The API version of the net's policies, or nothing if there is to be no net. */}}
{{- define "daemonfit.net.apiVersion" -}}
{{- if and .Values.coordinator.enabled (dig "admissionNet" "enabled" true .Values.AsMap) }}
{{- $version := dig "admissionNet" "apiVersion" "" .Values.AsMap }}
{{- range list "admissionregistration.k8s.io/v1" "admissionregistration.k8s.io/v1beta1" }}
{{- if and (not $version) ($.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy")) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- $version }}
{{- end }}
{{- end }}

{{/* The selector is checked before any parameter is fetched or any CEL runs, so other pods pay nothing. */}}
{{- define "daemonfit.net.newDaemonPods" -}}
failurePolicy: Ignore
matchConstraints:
  matchPolicy: Equivalent
  namespaceSelector: {}
  objectSelector:
    matchExpressions:
      - {key: pod-template-generation, operator: Exists}
      - {key: controller-revision-hash, operator: Exists}
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
{{- end }}

{{/*
The variables of both policies. `values` has each CPU and memory request and limit of the pod as a whole, if it states
any, and otherwise of its containers. `mark` starts the annotation: its format, and the revision, so that a copy in a
template counts for nothing.
*/}}
{{- define "daemonfit.net.variables" -}}
- name: mark
  expression: "'v1 ' + string(object.metadata.labels['controller-revision-hash']) + ' '"
- name: inits
  expression: object.spec.?initContainers.orValue([])
- name: whole
  expression: has(object.spec.resources) && size(object.spec.resources) > 0
- name: holders
  expression: >-
    variables.whole ? [{'name': dyn('(pod)'), 'path': dyn('/spec'), 'of': dyn(object.spec)}] :
    variables.inits.transformList(i, c,
    {'name': dyn(c.name), 'path': dyn('/spec/initContainers/' + string(i)), 'of': dyn(c)}) +
    object.spec.containers.transformList(i, c,
    {'name': dyn(c.name), 'path': dyn('/spec/containers/' + string(i)), 'of': dyn(c)})
- name: values
  expression: >-
    {{- range $index, $_ := list "requests/cpu" "requests/memory" "limits/cpu" "limits/memory" }}
    {{- $kind := dir . }}
    {{- $resource := base . }}
    {{ if $index }}+ {{ end }}variables.holders.filter(h, h.of.?resources.?{{ $kind }}.?{{ $resource }}.hasValue()).map(h, {
    'name': string(h.name), 'kind': '{{ $kind }}', 'resource': '{{ $resource }}', 'key': string(h.name) + '/{{ . }}',
    'path': string(h.path) + '/resources/{{ . }}', 'amount': string(h.of.resources.{{ $kind }}.{{ $resource }})})
    {{- end }}
# What the containers come to together, in thousandths. An init container runs beside the sidecars before it.
- name: together
  expression: >-
    {'requests': 0, 'limits': 0}.transformMap(kind, unused, {'cpu': 0, 'memory': 0}.transformMap(r, unused2,
    ([(variables.inits.filter(c, c.?restartPolicy.orValue('') == 'Always') + object.spec.containers).map(c,
    {{ include "daemonfit.net.milli" "c.?resources[?kind][?r].orValue('0')" }}).sum()] +
    variables.inits.transformList(i, init, variables.inits.transformList(j, c,
    j == i || (j < i && c.?restartPolicy.orValue('') == 'Always'),
    {{ include "daemonfit.net.milli" "c.?resources[?kind][?r].orValue('0')" }}).sum())).max()))
{{- end }}

{{/* CEL: a quantity in whole thousandths, as the API server compares them. */}}
{{- define "daemonfit.net.milli" -}}
int(quantity({{ . }}).asApproximateFloat() * 1000.0 + 0.5)
{{- end }}

{{/* Takes the `apiVersion` and the `name`. Without a namespace, each parameter in the pod's own is tried. */}}
{{- define "daemonfit.net.binding" -}}
apiVersion: {{ .apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "daemonfit.selector" "admission-net" | nindent 4 }}
spec:
  policyName: {{ .name }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
