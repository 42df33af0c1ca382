{{- /*
Helm installs crds/ once and never upgrades it. So a Job applies those that the cluster lacks or has in another form.
`helm template` sees no cluster and upgrades nothing, so it renders none of this.
*/}}
{{- $stale := dict }}
{{- if dig "crds" "upgrade" true .Values.AsMap }}
{{- range $path, $_ := .Files.Glob "crds/*" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $stored := (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name).spec }}
{{- $differs := ne (pick ($stored | default dict) "names" "versions" | toJson) (pick $crd.spec "names" "versions" | toJson) }}
{{- if and $differs (or $stored $.Release.IsUpgrade) }}
{{- $_ := set $stale $crd.metadata.name (toJson $crd) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $stale }}
{{- $hook := dict "root" . "component" "upgrade-crds" "events" "pre-install,pre-upgrade" }}
{{- $clusterWide := merge (dict "clusterWide" true) $hook }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "daemonfit.hookMetadata" $hook | nindent 2 }}
data: {{ toJson $stale }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "daemonfit.hookMetadata" $clusterWide | nindent 2 }}
rules:
  # A server-side apply names what it creates, so these names limit `create` too.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ keys $stale | sortAlpha | toJson }}
    verbs: [get, create, patch]
---
{{ include "daemonfit.hookBinding" $clusterWide }}
---
{{ include "daemonfit.hookJob" $hook }}
          command:
            - python3
            - -c
            - |
              {{- include "daemonfit.hookClient" . | nindent 14 }}
              import time
              for name in sys.argv[1:]:
                  path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + name
                  # As Helm, so that a later install meets no conflict.
                  call("PATCH", path + "?fieldManager=helm&force=true", open("/crds/" + name, "rb").read(),
                       "application/apply-patch+yaml")
                  for _ in range(120):
                      conditions = call("GET", path)["status"].get("conditions") or []
                      if any((each["type"], each["status"]) == ("Established", "True") for each in conditions):
                          break
                      time.sleep(0.25)
                  else:
                      sys.exit(f"{name} is not served: {conditions}")
          args: {{ keys $stale | sortAlpha | toJson }}
          volumeMounts:
            - {name: crds, mountPath: /crds, readOnly: true}
      volumes:
        - name: crds
          configMap: {name: daemonfit-upgrade-crds}
{{- end }}
