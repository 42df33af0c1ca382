{{- if dig "clusterPolicy" "create" false .Values.AsMap }}
{{- $spec := .Values.clusterPolicy.spec | default dict }}
{{- if not .Values.coordinator.enabled }}
{{- fail "clusterPolicy.create needs coordinator.enabled: the coordinator is what applies a ClusterSizingPolicy" }}
{{- end }}
{{- /* Helm 3 lets the API server drop a misspelt field, and a policy without its `exclude` or selector covers more. */}}
{{- $crd := .Files.Get "crds/clustersizingpolicies.yaml" | fromYaml }}
{{- include "daemonfit.refuseUnknownFields" (list $spec (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec "clusterPolicy.spec") }}
apiVersion: daemonfit.dev/v1alpha1
kind: ClusterSizingPolicy
metadata:
  name: default
  labels: {{- include "daemonfit.selector" "cluster-policy" | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}

{{- /* Takes a list of a value, its schema and its path. */}}
{{- define "daemonfit.refuseUnknownFields" }}
{{- $value := index . 0 }}
{{- $schema := index . 1 }}
{{- $path := index . 2 }}
{{- if and (kindIs "map" $value) $schema.properties }}
{{- range $name, $each := $value }}
{{- if not (hasKey $schema.properties $name) }}
{{- fail (printf "%s.%s is not a field; there are %s" $path $name (keys $schema.properties | sortAlpha | join ", ")) }}
{{- end }}
{{- include "daemonfit.refuseUnknownFields" (list $each (get $schema.properties $name) (printf "%s.%s" $path $name)) }}
{{- end }}
{{- else if and (kindIs "slice" $value) $schema.items }}
{{- range $index, $each := $value }}
{{- include "daemonfit.refuseUnknownFields" (list $each $schema.items (printf "%s[%d]" $path $index)) }}
{{- end }}
{{- end }}
{{- end }}
