# Replace the repository, the revision and the image with your own.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: daemonfit, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/daemonfit.git
    targetRevision: main
    path: daemonset/chart
    helm:
      valuesObject:
        image: {repository: registry.example.com/daemonfit, tag: 0.3.0}
        namespace: {labelledBy: Manifest}
        coordinator: {replicas: 2}
  destination: {server: https://kubernetes.default.svc, namespace: daemonfit}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [ServerSideApply=true, RespectIgnoreDifferences=true]
  # The coordinator writes these.
  ignoreDifferences:
    - {group: "", kind: Secret, name: daemonfit-coordinator, jsonPointers: [/data]}
    - {group: "", kind: ConfigMap, name: daemonfit-samples, jsonPointers: [/data]}
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      name: daemonfit
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
    - group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      name: daemonfit
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
