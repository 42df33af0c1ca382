# For the `condition` of a chart that has this one as a dependency. It has no effect here.
enabled: true

# Adds the SecurityContextConstraints and the SELinux type that OpenShift needs.
openshift: false

image:
  # A released chart names its release's image. From a checkout, `make image` builds one.
  repository: localhost/daemonfit
  tag: dev
  pullPolicy: IfNotPresent
  pullSecrets: []

namespace:
  # The agent mounts host paths, which Pod Security admits only in a namespace labelled `privileged`.
  #   Auto:     Hook for the namespace `daemonfit`, and None for any other, which may hold other things.
  #   Hook:     a Job labels the namespace before each install and upgrade. For `helm install --create-namespace`.
  #   Manifest: the chart renders the labelled Namespace. For Argo CD and install.yaml.
  #   None:     the namespace is labelled by other means.
  labelledBy: Auto

crds:
  # Helm never upgrades CRDs, so a Job does, whenever those in the cluster differ from the chart's.
  upgrade: true

uninstall:
  # `helm uninstall` first returns pods to their templates' sizes, and stops if a daemon could not restart.
  restore: true

admissionNet:
  # A MutatingAdmissionPolicy that starts a daemon at its predecessor's size while no coordinator answers.
  enabled: true
  # Such as admissionregistration.k8s.io/v1. Empty takes what the cluster serves, and installs none if it serves none.
  apiVersion: ""

clusterPolicy:
  # A ClusterSizingPolicy named `default`. With an empty spec it covers every DaemonSet but daemonfit's own.
  create: false
  spec: {}

monitoring:
  # The first two need the Prometheus Operator's CRDs, and the labels by which your Prometheus selects them.
  podMonitor:
    enabled: false
    interval: 60s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap, for the sidecar of Grafana's chart.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

priorityClass:
  # The class that the chart creates ranks above every workload, and preempts nothing.
  create: true
  name: daemonfit
  value: 1000000000

agent:
  # A share of each node's allocatable, such as 30%, beyond which no daemon grows. Empty means no cap.
  maxDaemonShare: ""
  # Lets limits rise into memory that other pods request but do not use. They can then be killed when they do use it.
  spendRequestedMemory: false
  # Flags of `daemonfit run`, such as --dry-run.
  extraArgs: []
  extraEnv: []
  # The pod starts without requests, and grows to these as far as its node has room. So does the coordinator's.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 192Mi}
  # Where on each node the usage history is kept.
  stateHostPath: /var/lib/daemonfit
  # How many agents an upgrade replaces at a time. Each new one starts beside the old one.
  maxUnavailable: 10%
  nodeSelector:
    kubernetes.io/os: linux
  # Fargate and virtual-kubelet nodes are left out, whatever this says.
  affinity: {}
  tolerations:
    - operator: Exists
  podAnnotations: {}
  podLabels: {}

coordinator:
  # Without it the agent does everything but evict, and new pods start at their template's size.
  enabled: true
  # Every replica serves the webhooks; one at a time writes.
  replicas: 2
  # The node autoscaler whose estimates must stay true: auto, none, karpenter or cluster-autoscaler.
  autoscaler: auto
  # For clusters whose API server cannot reach pod addresses, such as EKS with an overlay CNI.
  hostNetwork: false
  ports:
    # Many firewalls let the control plane reach only 443 and 10250. So `auto` is 10250 or, with hostNetwork, where that
    # is the kubelet's, 443. To bind 443 the coordinator runs as root; state a higher port if your firewall allows one.
    webhook: auto
    # /healthz, /readyz and /metrics.
    http: 9644
  # Flags of `daemonfit coordinator`.
  extraArgs: []
  extraEnv: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  # The Jobs of Helm's hooks run in the same places.
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations:
    # GKE taints its Arm nodes.
    - {key: kubernetes.io/arch, operator: Equal, value: arm64, effect: NoSchedule}
  podAnnotations: {}
  podLabels: {}
