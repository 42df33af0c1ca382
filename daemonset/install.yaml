# Rendered from daemonset/chart by daemonset/render.sh. Do not edit.
---
# Source: daemonfit/crds/clustersizingpolicies.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustersizingpolicies.daemonfit.dev
  labels:
    app.kubernetes.io/name: daemonfit
spec:
  group: daemonfit.dev
  scope: Cluster
  names:
    kind: ClusterSizingPolicy
    listKind: ClusterSizingPolicyList
    plural: clustersizingpolicies
    singular: clustersizingpolicy
    categories: [daemonfit]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.updatePolicy.updateMode}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Covered, type: integer, jsonPath: .status.coveredCount}
        - {name: Left-Out, type: integer, jsonPath: .status.leftOutCount}
        - {name: Overlapping, type: string, jsonPath: '.status.conditions[?(@.type=="Overlapping")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Lets daemonfit size the pods of every apps/v1 DaemonSet that it matches, through a generated SizingPolicy
            for each. A DaemonSet's own SizingPolicy wins, and the annotation daemonfit.dev/update-mode: "Off" opts one
            out. Where several match, one with a selector wins, then one with a namespaceSelector, then the first name.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                # It becomes a label's value.
                name: {type: string, maxLength: 63}
            spec:
              description: A SizingPolicy's spec without targetRef. An empty one covers every DaemonSet but daemonfit's.
              type: object
              default: {}
              properties:
                # Start of a generated part. Edit it in sizingpolicies.yaml, and run daemonset/share-schema.sh --write.
                nodeSelector: &labelSelector
                  description: Limits the policy to nodes with these labels. Other nodes keep the template's size.
                  type: object
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 64
                      additionalProperties: &labelValue {type: string, maxLength: 63}
                    matchExpressions:
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: &labelKey {type: string, minLength: 1, maxLength: 317}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, maxItems: 1024, items: *labelValue}
                        x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                nodePercentage:
                  description: Limits the policy to a stable share of nodes. Raising it only adds nodes. The default is 100.
                  type: integer
                  minimum: 0
                  maximum: 100
                groupByLabel:
                  <<: *labelKey
                  description: The node label by which need may differ. The default is node.kubernetes.io/instance-type.
                referenceSize:
                  description: The size of the pod that a node autoscaler samples. The default is Template.
                  type: string
                  enum: [Template, Learned]
                updatePolicy:
                  description: How sizes are applied.
                  type: object
                  default: {}
                  properties:
                    updateMode:
                      description: >-
                        InPlaceOrRecreate resizes running pods, and evicts one when only that helps. InPlace never
                        evicts. Recreate (or Auto) only evicts. Initial sizes only new pods. "Off" only recommends.
                      type: string
                      enum: [InPlaceOrRecreate, InPlace, Recreate, Auto, Initial, "Off"]
                      default: InPlaceOrRecreate
                    minReplicas:
                      description: No pod is evicted or restarted while fewer than this many are Ready. The default is 2.
                      type: integer
                      format: int32
                      minimum: 1
                    maxUnavailable:
                      description: >-
                        How many pods daemonfit may have evicted or restarted, and not yet seen Ready again: a count,
                        or a percentage of the DaemonSet's nodes, rounded up. The default is 1; 0 allows none.
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 1000000
                      pattern: ^(100|[1-9]?[0-9])%$
                    evictionRequirements:
                      description: A pod is evicted only if, for every entry, a listed resource changes that way.
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required: [resources, changeRequirement]
                        properties:
                          resources: &resourceNames
                            type: array
                            maxItems: 16
                            items:
                              type: string
                              maxLength: 253
                              pattern: ^(cpu|memory|storage|ephemeral-storage|hugepages-.+|.+/.+)$
                          changeRequirement: {type: string, enum: [TargetHigherThanRequests, TargetLowerThanRequests]}
                    allowDisplacement:
                      description: Lets a pod grow beyond the node's free room, at the cost of pods of lower priority.
                      type: boolean
                    allowCriticalEviction:
                      description: Lets system-node-critical and system-cluster-critical pods be evicted or restarted.
                      type: boolean
                    allowQoSChange:
                      description: Lets a BestEffort pod be evicted, so that its replacement starts with requests.
                      type: boolean
                    allowContainerRestart:
                      description: >-
                        Lets a resource whose resizePolicy is RestartContainer be resized. The restart counts as an
                        eviction does.
                      type: boolean
                    evictAfterOOMSeconds: &ignoredCount
                      description: Accepted from a VerticalPodAutoscaler. It has no effect.
                      type: integer
                      minimum: 1
                resourcePolicy:
                  description: Bounds on the sizes.
                  type: object
                  properties:
                    containerPolicies:
                      type: array
                      # The most that the cost limit on CEL rules allows in Kubernetes 1.33.
                      maxItems: 15
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [containerName]
                      items:
                        type: object
                        required: [containerName]
                        properties:
                          containerName:
                            description: A container, a sidecar, "(pod)" for pod-level resources, or "*" for those that have no entry of their own.
                            type: string
                            minLength: 1
                            maxLength: 63
                          mode:
                            description: With "Off" the container keeps its template's size.
                            type: string
                            enum: [Auto, "Off"]
                          minAllowed: &amounts
                            description: The smallest requests.
                            type: object
                            properties:
                              cpu: &quantity
                                x-kubernetes-int-or-string: true
                                minimum: 0
                                maxLength: 30
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              memory: *quantity
                              ephemeral-storage: *quantity
                              storage: *quantity
                          maxAllowed:
                            <<: *amounts
                            description: The largest requests.
                          maxLimit:
                            description: The largest limits. The default is four times the template's.
                            type: object
                            properties:
                              cpu: *quantity
                              memory: *quantity
                          allowLimitsBelowTemplate:
                            description: >-
                              Lets limits, and so Guaranteed pods, shrink below the template's. Leave it off for a
                              runtime that reads its limit once, at its start.
                            type: boolean
                          reservePercent:
                            description: >-
                              How much of the template's headroom is kept for bursts. The default is 50. With 0,
                              requests follow need alone; with 100, they never go below the template's.
                            type: integer
                            minimum: 0
                            maximum: 100
                          sizeRule:
                            description: How the request follows the node. It replaces the learned rule.
                            type: object
                            properties:
                              cpu: &rule
                                description: The sum of these terms. Cores and GiB are the node's allocatable ones.
                                type: object
                                minProperties: 1
                                properties:
                                  base: *quantity
                                  perPod: *quantity
                                  perMaxPod: *quantity
                                  perCore: *quantity
                                  perGiB: *quantity
                              memory: *rule
                          controlledResources:
                            <<: *resourceNames
                            description: The resources to size. The default is cpu and memory.
                          controlledValues:
                            description: With RequestsOnly, limits stay as they are.
                            type: string
                            enum: [RequestsAndLimits, RequestsOnly]
                          oomBumpUpRatio:
                            <<: *quantity
                            description: Memory grows by this factor after an OOM kill. The default is "1.2".
                            x-kubernetes-validations:
                              - message: must be at least 1
                                rule: "type(self) == int ? self >= 1 : !quantity(self).isLessThan(quantity('1'))"
                          oomMinBumpUp:
                            <<: *quantity
                            description: Memory grows by at least this much after an OOM kill. The default is 100Mi.
                          memoryAggregationIntervalSeconds: *ignoredCount
                          memoryAggregationIntervalCount: *ignoredCount
                          memoryAggregationInterval:
                            description: Accepted from a VerticalPodAutoscaler. It has no effect.
                            type: string
                          startupBoost: &boost
                            description: >-
                              More CPU for a new pod's start, as in a VerticalPodAutoscaler: cpu.type Factor with
                              cpu.factor, or Quantity with cpu.quantity to add. It is taken back in place
                              cpu.durationSeconds after the pod is Ready. A container's setting wins.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        # A quantity may be a bare integer. The factor absorbs the rounding of floats.
                        x-kubernetes-validations:
                          - message: minAllowed.cpu must not be above maxAllowed.cpu
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.cpu) ||
                              !has(self.maxAllowed) || !has(self.maxAllowed.cpu) ||
                              (type(self.minAllowed.cpu) == int ? double(self.minAllowed.cpu) :
                              quantity(self.minAllowed.cpu).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxAllowed.cpu) == int ? double(self.maxAllowed.cpu) :
                              quantity(self.maxAllowed.cpu).asApproximateFloat())
                          - message: minAllowed.memory must not be above maxAllowed.memory
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.memory) ||
                              !has(self.maxAllowed) || !has(self.maxAllowed.memory) ||
                              (type(self.minAllowed.memory) == int ? double(self.minAllowed.memory) :
                              quantity(self.minAllowed.memory).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxAllowed.memory) == int ? double(self.maxAllowed.memory) :
                              quantity(self.maxAllowed.memory).asApproximateFloat())
                          - message: minAllowed.cpu must not be above maxLimit.cpu
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.cpu) ||
                              !has(self.maxLimit) || !has(self.maxLimit.cpu) ||
                              (type(self.minAllowed.cpu) == int ? double(self.minAllowed.cpu) :
                              quantity(self.minAllowed.cpu).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxLimit.cpu) == int ? double(self.maxLimit.cpu) :
                              quantity(self.maxLimit.cpu).asApproximateFloat())
                          - message: minAllowed.memory must not be above maxLimit.memory
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.memory) ||
                              !has(self.maxLimit) || !has(self.maxLimit.memory) ||
                              (type(self.minAllowed.memory) == int ? double(self.minAllowed.memory) :
                              quantity(self.minAllowed.memory).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxLimit.memory) == int ? double(self.maxLimit.memory) :
                              quantity(self.maxLimit.memory).asApproximateFloat())
                recommenders:
                  description: Accepted from a VerticalPodAutoscaler. It has no effect.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    properties:
                      name: {type: string}
                startupBoost: *boost
                # End of the generated part.
                namespaceSelector:
                  <<: *labelSelector
                  description: Limits the policy to DaemonSets in namespaces with these labels.
                selector:
                  <<: *labelSelector
                  description: Limits the policy to DaemonSets with these labels of their own; their pods' do not count.
                exclude:
                  description: DaemonSets to leave out, each as NAMESPACE/NAME, in which * is any text and ? one character.
                  type: array
                  maxItems: 256
                  items:
                    type: string
                    maxLength: 317
                    x-kubernetes-validations:
                      - message: must be NAMESPACE/NAME in lower case, with * and ? as wildcards, such as vendor/*
                        rule: self.matches('^[-a-z0-9*?]+/[-a-z0-9.*?]+$')
            status:
              description: Written by the coordinator. Each list has at most 250 entries; the counts are whole.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                format: {type: integer}
                observedGeneration: {type: integer, format: int64}
                coveredCount: {type: integer}
                covered:
                  description: The DaemonSets that follow this policy, each as NAMESPACE/NAME.
                  type: array
                  items: {type: string}
                leftOutCount: {type: integer}
                leftOutByReason:
                  type: object
                  additionalProperties: {type: integer}
                leftOut:
                  description: The other DaemonSets, and why. Those that call for action come first.
                  type: array
                  items:
                    type: object
                    properties:
                      daemonSet: {type: string}
                      reason: {type: string}
                      message: {type: string}
                # Start of a generated part. Edit it in sizingpolicies.yaml, and run daemonset/share-schema.sh --write.
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                # End of the generated part.

---
# Source: daemonfit/crds/nodereports.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.daemonfit.dev
  labels:
    app.kubernetes.io/name: daemonfit
spec:
  group: daemonfit.dev
  scope: Cluster
  names: {kind: NodeReport, listKind: NodeReportList, plural: nodereports, singular: nodereport, categories: [daemonfit]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Instance-Type, type: string, jsonPath: .spec.node.instanceType}
        - {name: CPU, type: string, jsonPath: .spec.node.allocatable.cpu}
        - {name: Memory, type: string, jsonPath: .spec.node.allocatable.memory}
        - {name: Pods, type: integer, jsonPath: .spec.node.runningPods}
        - {name: Control, type: string, jsonPath: .spec.control}
        - {name: Sized, type: string, jsonPath: '.status.conditions[?(@.type=="Sized")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Sized")].reason'}
        - {name: Templates-Fit, type: string, jsonPath: '.status.conditions[?(@.type=="TemplatesFit")].status'}
        - {name: Refused, type: string, jsonPath: ".status.refusals[0].reason", priority: 1}
        - {name: Dry-Run, type: boolean, jsonPath: .spec.dryRun, priority: 1}
        - {name: Kubelet, type: string, jsonPath: .spec.node.kubeletVersion, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        # Unknown fields are kept, because Helm does not upgrade CRDs and a newer agent may add some.
        openAPIV3Schema:
          description: What daemonfit knows of one node's DaemonSet pods. It is named after and owned by the Node.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Written by the node's agent.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                format: {type: integer, minimum: 1}
                dryRun:
                  description: The agent changes nothing, and new pods are not sized from this report.
                  type: boolean
                control:
                  description: The state of the fleet's switch that the agent follows, such as Running or Paused.
                  type: string
                  maxLength: 64
                orders:
                  description: Digests of the pauses and pins that the agent follows.
                  type: array
                  maxItems: 256
                  items: {type: string, maxLength: 64}
                node:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    allocatable: &amounts
                      type: object
                      properties:
                        cpu: &quantity {type: string, maxLength: 32}
                        memory: *quantity
                    maxPods: {type: integer, minimum: 0}
                    runningPods: {type: integer, minimum: 0}
                    kubeletVersion: &word {type: string, maxLength: 64}
                    instanceType: *word
                    free:
                      <<: *amounts
                      description: Room for a daemon that has no entry yet.
                    reserve:
                      description: What the node's daemons keep together for a burst of any one of them.
                      type: object
                      properties:
                        kept: *amounts
                        largestReturn: *amounts
                        applicationsUseMemory: {type: boolean}
                daemons:
                  description: An entry for each DaemonSet, which outlives its pod so that the next one can be sized. In a surge, the older pod's follows it.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [namespace, daemonSet, pod, podUid]
                    properties:
                      namespace: &name {type: string, maxLength: 253}
                      daemonSet: &workload
                        description: A DaemonSet's name, or kind.group/name for another daemon controller.
                        type: string
                        maxLength: 571
                      pod: *name
                      podUid: *word
                      revision: *word
                      createdAt: &time {type: string, format: date-time}
                      template: &sizes
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: object
                          properties:
                            requests: *amounts
                            limits: *amounts
                      used: &amountsByContainer
                        description: The usage that the recommendation starts from, by container.
                        type: object
                        maxProperties: 64
                        additionalProperties: *amounts
                      need:
                        <<: *amountsByContainer
                        description: The requests that this node's own usage calls for.
                      usual:
                        <<: *amountsByContainer
                        description: The memory that is needed when nothing is wrong.
                      reserve:
                        <<: *amountsByContainer
                        description: The part of the recommended requests that is kept for bursts.
                      spikes:
                        description: For each day of the week, by how many percent memory exceeded its usual peak, or -1.
                        type: object
                        maxProperties: 64
                        additionalProperties:
                          type: array
                          maxItems: 7
                          items: {type: integer, minimum: -1}
                      podsSeen:
                        description: The number of running pods that need goes with.
                        type: integer
                        minimum: 0
                      group:
                        <<: *word
                        description: The node's value of the policy's groupByLabel.
                      recommended:
                        <<: *sizes
                        description: What usage calls for, before any cap, by container.
                      requested:
                        <<: *sizes
                        description: What the pod's spec asks for.
                      applied:
                        <<: *sizes
                        description: The last size that ran.
                      birth:
                        <<: *sizes
                        description: What the next pod should start with. Absent when it should keep the template's size.
                      start:
                        <<: *amountsByContainer
                        description: The limits that this revision needs in order to start, once a start has been seen.
                      burst:
                        <<: *sizes
                        description: The part of the recommended need and limits that is there for what may be an incident.
                      incident:
                        <<: *amountsByContainer
                        description: The peak of an incident of the last eight days, which need leaves out.
                      held:
                        <<: *amounts
                        description: Room that the current pod takes, and leaves to its replacement.
                      spare:
                        <<: *amounts
                        description: This daemon's share of the node's free room.
                      templateFits:
                        description: False when a pod of the template's size could not start on this node.
                        type: boolean
                      sized:
                        description: daemonfit has changed the pod's size, under a policy that may be gone by now.
                        type: boolean
                      onceSized:
                        description: daemonfit has sized this pod or an earlier one, so the next is cut to what the node admits.
                        type: boolean
                      birthRewritten:
                        description: Other admission changed the size that the webhook gave the pod.
                        type: boolean
                      fixedCpu:
                        description: The kubelet has refused to resize its CPU, so its pods get no startup boost.
                        type: boolean
                      tight:
                        description: The resources of which the node was nearly full within the last week.
                        type: array
                        maxItems: 8
                        items: *word
                      reason: *word
                      message: &message {type: string, maxLength: 4096}
                      rescues: {type: integer, minimum: 0}
                      kills: {type: integer, minimum: 0}
                      failedAfterShrinkAt: *time
                      harms:
                        description: What has gone wrong for the daemon here in the last day. Those alike are merged.
                        type: array
                        maxItems: 64
                        items:
                          type: object
                          required: [kind, firstAt, lastAt]
                          properties:
                            kind: *word
                            firstAt: *time
                            lastAt: *time
                            count: &count {type: integer, minimum: 1}
                            sized:
                              description: daemonfit had changed the pod's size by then.
                              type: boolean
                            shrunk:
                              description: daemonfit had left a request or a limit below the template's.
                              type: boolean
                            suspect:
                              description: daemonfit may be the cause.
                              type: boolean
                      changes:
                        description: The values that daemonfit has changed here in the last day. Older changes are merged.
                        type: array
                        maxItems: 64
                        items:
                          type: object
                          required: [reason, firstAt, lastAt]
                          properties:
                            reason: *word
                            firstAt: *time
                            lastAt: *time
                            count: *count
                            before: *sizes
                            after: *sizes
                      watchedAt:
                        <<: *time
                        description: Since when harms have been counted.
                      sizedAt:
                        <<: *time
                        description: Since when the DaemonSet's pods here have been sized, if the present one is.
                      request:
                        description: Asks the coordinator for leave to evict the pod or restart a container.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [action, sizes]
                        properties:
                          action: *word
                          sizes: *sizes
            status:
              description: Written by the coordinator.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                grants:
                  description: Leave to disrupt one pod for one size. Each holds a slot of maxUnavailable until completedAt.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [namespace, daemonSet, pod, podUid, action, sizes, grantedAt, expiresAt]
                    properties:
                      namespace: *name
                      daemonSet: *workload
                      pod: *name
                      podUid: *word
                      action: *word
                      sizes: *sizes
                      grantedAt: *time
                      expiresAt: *time
                      usedAt: *time
                      completedAt: *time
                refusals:
                  description: Why a request is not granted.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [namespace, daemonSet, podUid, reason, message]
                    properties:
                      namespace: *name
                      daemonSet: *workload
                      podUid: *word
                      reason: *word
                      message: *message
                awaited:
                  description: A daemon's pod that has no room and cannot be made smaller. The other daemons make way.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [namespace, daemonSet, podUid, requests]
                    properties:
                      namespace: *name
                      daemonSet: *workload
                      podUid: *word
                      requests: *amounts
                sampled:
                  description: Pods whose requests a node autoscaler takes for those of their whole DaemonSet.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [namespace, daemonSet, podUid]
                    properties:
                      namespace: *name
                      daemonSet: *workload
                      podUid: *word
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: *time

---
# Source: daemonfit/crds/sizingpolicies.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sizingpolicies.daemonfit.dev
  labels:
    app.kubernetes.io/name: daemonfit
spec:
  group: daemonfit.dev
  scope: Namespaced
  names:
    kind: SizingPolicy
    listKind: SizingPolicyList
    plural: sizingpolicies
    singular: sizingpolicy
    categories: [daemonfit]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Target, type: string, jsonPath: .spec.targetRef.name}
        - {name: Mode, type: string, jsonPath: .spec.updatePolicy.updateMode}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Autoscaler, type: string, jsonPath: .status.fleet.autoscaler}
        - {name: Model, type: string, jsonPath: .status.model}
        - {name: Cluster-Policy, type: string, jsonPath: .status.generatedBy, priority: 1}
        - {name: Template-Unfit, type: integer, jsonPath: .status.nodesWhereTemplateDoesNotFit, priority: 1}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Lets daemonfit size the pods of one DaemonSet, each for its own node.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: A VerticalPodAutoscaler's spec, with additions. Status lists the fields that have no effect.
              type: object
              required: [targetRef]
              properties:
                targetRef:
                  description: >-
                    The daemon controller, in this policy's namespace: a DaemonSet (Kubernetes' or OpenKruise's), an
                    ExtendedDaemonSet, or the direct owner of pods that are annotated
                    cluster-autoscaler.kubernetes.io/daemonset-pod: "true".
                  type: object
                  required: [kind, name]
                  properties:
                    apiVersion: {type: string, maxLength: 317}
                    kind:
                      type: string
                      minLength: 1
                      maxLength: 63
                      x-kubernetes-validations:
                        - message: must be a DaemonSet or another controller of daemon pods
                          rule: "!(self in ['Deployment', 'CronJob', 'Node'])"
                    name: {type: string, minLength: 1, maxLength: 253}
                # Start of a shared part. After a change, run daemonset/share-schema.sh --write.
                nodeSelector: &labelSelector
                  description: Limits the policy to nodes with these labels. Other nodes keep the template's size.
                  type: object
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 64
                      additionalProperties: &labelValue {type: string, maxLength: 63}
                    matchExpressions:
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: &labelKey {type: string, minLength: 1, maxLength: 317}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, maxItems: 1024, items: *labelValue}
                        x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                nodePercentage:
                  description: Limits the policy to a stable share of nodes. Raising it only adds nodes. The default is 100.
                  type: integer
                  minimum: 0
                  maximum: 100
                groupByLabel:
                  <<: *labelKey
                  description: The node label by which need may differ. The default is node.kubernetes.io/instance-type.
                referenceSize:
                  description: The size of the pod that a node autoscaler samples. The default is Template.
                  type: string
                  enum: [Template, Learned]
                updatePolicy:
                  description: How sizes are applied.
                  type: object
                  default: {}
                  properties:
                    updateMode:
                      description: >-
                        InPlaceOrRecreate resizes running pods, and evicts one when only that helps. InPlace never
                        evicts. Recreate (or Auto) only evicts. Initial sizes only new pods. "Off" only recommends.
                      type: string
                      enum: [InPlaceOrRecreate, InPlace, Recreate, Auto, Initial, "Off"]
                      default: InPlaceOrRecreate
                    minReplicas:
                      description: No pod is evicted or restarted while fewer than this many are Ready. The default is 2.
                      type: integer
                      format: int32
                      minimum: 1
                    maxUnavailable:
                      description: >-
                        How many pods daemonfit may have evicted or restarted, and not yet seen Ready again: a count,
                        or a percentage of the DaemonSet's nodes, rounded up. The default is 1; 0 allows none.
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 1000000
                      pattern: ^(100|[1-9]?[0-9])%$
                    evictionRequirements:
                      description: A pod is evicted only if, for every entry, a listed resource changes that way.
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required: [resources, changeRequirement]
                        properties:
                          resources: &resourceNames
                            type: array
                            maxItems: 16
                            items:
                              type: string
                              maxLength: 253
                              pattern: ^(cpu|memory|storage|ephemeral-storage|hugepages-.+|.+/.+)$
                          changeRequirement: {type: string, enum: [TargetHigherThanRequests, TargetLowerThanRequests]}
                    allowDisplacement:
                      description: Lets a pod grow beyond the node's free room, at the cost of pods of lower priority.
                      type: boolean
                    allowCriticalEviction:
                      description: Lets system-node-critical and system-cluster-critical pods be evicted or restarted.
                      type: boolean
                    allowQoSChange:
                      description: Lets a BestEffort pod be evicted, so that its replacement starts with requests.
                      type: boolean
                    allowContainerRestart:
                      description: >-
                        Lets a resource whose resizePolicy is RestartContainer be resized. The restart counts as an
                        eviction does.
                      type: boolean
                    evictAfterOOMSeconds: &ignoredCount
                      description: Accepted from a VerticalPodAutoscaler. It has no effect.
                      type: integer
                      minimum: 1
                resourcePolicy:
                  description: Bounds on the sizes.
                  type: object
                  properties:
                    containerPolicies:
                      type: array
                      # The most that the cost limit on CEL rules allows in Kubernetes 1.33.
                      maxItems: 15
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [containerName]
                      items:
                        type: object
                        required: [containerName]
                        properties:
                          containerName:
                            description: A container, a sidecar, "(pod)" for pod-level resources, or "*" for those that have no entry of their own.
                            type: string
                            minLength: 1
                            maxLength: 63
                          mode:
                            description: With "Off" the container keeps its template's size.
                            type: string
                            enum: [Auto, "Off"]
                          minAllowed: &amounts
                            description: The smallest requests.
                            type: object
                            properties:
                              cpu: &quantity
                                x-kubernetes-int-or-string: true
                                minimum: 0
                                maxLength: 30
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                              memory: *quantity
                              ephemeral-storage: *quantity
                              storage: *quantity
                          maxAllowed:
                            <<: *amounts
                            description: The largest requests.
                          maxLimit:
                            description: The largest limits. The default is four times the template's.
                            type: object
                            properties:
                              cpu: *quantity
                              memory: *quantity
                          allowLimitsBelowTemplate:
                            description: >-
                              Lets limits, and so Guaranteed pods, shrink below the template's. Leave it off for a
                              runtime that reads its limit once, at its start.
                            type: boolean
                          reservePercent:
                            description: >-
                              How much of the template's headroom is kept for bursts. The default is 50. With 0,
                              requests follow need alone; with 100, they never go below the template's.
                            type: integer
                            minimum: 0
                            maximum: 100
                          sizeRule:
                            description: How the request follows the node. It replaces the learned rule.
                            type: object
                            properties:
                              cpu: &rule
                                description: The sum of these terms. Cores and GiB are the node's allocatable ones.
                                type: object
                                minProperties: 1
                                properties:
                                  base: *quantity
                                  perPod: *quantity
                                  perMaxPod: *quantity
                                  perCore: *quantity
                                  perGiB: *quantity
                              memory: *rule
                          controlledResources:
                            <<: *resourceNames
                            description: The resources to size. The default is cpu and memory.
                          controlledValues:
                            description: With RequestsOnly, limits stay as they are.
                            type: string
                            enum: [RequestsAndLimits, RequestsOnly]
                          oomBumpUpRatio:
                            <<: *quantity
                            description: Memory grows by this factor after an OOM kill. The default is "1.2".
                            x-kubernetes-validations:
                              - message: must be at least 1
                                rule: "type(self) == int ? self >= 1 : !quantity(self).isLessThan(quantity('1'))"
                          oomMinBumpUp:
                            <<: *quantity
                            description: Memory grows by at least this much after an OOM kill. The default is 100Mi.
                          memoryAggregationIntervalSeconds: *ignoredCount
                          memoryAggregationIntervalCount: *ignoredCount
                          memoryAggregationInterval:
                            description: Accepted from a VerticalPodAutoscaler. It has no effect.
                            type: string
                          startupBoost: &boost
                            description: >-
                              More CPU for a new pod's start, as in a VerticalPodAutoscaler: cpu.type Factor with
                              cpu.factor, or Quantity with cpu.quantity to add. It is taken back in place
                              cpu.durationSeconds after the pod is Ready. A container's setting wins.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        # A quantity may be a bare integer. The factor absorbs the rounding of floats.
                        x-kubernetes-validations:
                          - message: minAllowed.cpu must not be above maxAllowed.cpu
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.cpu) ||
                              !has(self.maxAllowed) || !has(self.maxAllowed.cpu) ||
                              (type(self.minAllowed.cpu) == int ? double(self.minAllowed.cpu) :
                              quantity(self.minAllowed.cpu).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxAllowed.cpu) == int ? double(self.maxAllowed.cpu) :
                              quantity(self.maxAllowed.cpu).asApproximateFloat())
                          - message: minAllowed.memory must not be above maxAllowed.memory
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.memory) ||
                              !has(self.maxAllowed) || !has(self.maxAllowed.memory) ||
                              (type(self.minAllowed.memory) == int ? double(self.minAllowed.memory) :
                              quantity(self.minAllowed.memory).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxAllowed.memory) == int ? double(self.maxAllowed.memory) :
                              quantity(self.maxAllowed.memory).asApproximateFloat())
                          - message: minAllowed.cpu must not be above maxLimit.cpu
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.cpu) ||
                              !has(self.maxLimit) || !has(self.maxLimit.cpu) ||
                              (type(self.minAllowed.cpu) == int ? double(self.minAllowed.cpu) :
                              quantity(self.minAllowed.cpu).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxLimit.cpu) == int ? double(self.maxLimit.cpu) :
                              quantity(self.maxLimit.cpu).asApproximateFloat())
                          - message: minAllowed.memory must not be above maxLimit.memory
                            rule: >-
                              !has(self.minAllowed) || !has(self.minAllowed.memory) ||
                              !has(self.maxLimit) || !has(self.maxLimit.memory) ||
                              (type(self.minAllowed.memory) == int ? double(self.minAllowed.memory) :
                              quantity(self.minAllowed.memory).asApproximateFloat()) <= 1.000000001 *
                              (type(self.maxLimit.memory) == int ? double(self.maxLimit.memory) :
                              quantity(self.maxLimit.memory).asApproximateFloat())
                recommenders:
                  description: Accepted from a VerticalPodAutoscaler. It has no effect.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    properties:
                      name: {type: string}
                startupBoost: *boost
                # End of the shared part.
            status:
              description: Written by the coordinator. Conditions follow within seconds, counts within minutes.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration: {type: integer, format: int64}
                generatedBy:
                  description: The ClusterSizingPolicy that this policy is made from, if any. Make changes there.
                  type: string
                nodes:
                  description: Nodes whose agent reports this DaemonSet.
                  type: integer
                nodesWhereTemplateDoesNotFit:
                  description: Nodes on which a new pod could not start if the coordinator were down.
                  type: integer
                model:
                  description: How need follows the node, in words.
                  type: string
                fleet:
                  description: What the coordinator has learned, and tells every agent.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    autoscaler: {type: string}
                    net:
                      description: The daemon may preempt, and the admission net covers it, so it may be made smaller.
                      type: boolean
                # Start of a shared part. After a change, run daemonset/share-schema.sh --write.
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                # End of the shared part.

---
# Source: daemonfit/templates/priority-class.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
description: daemonfit is scheduled ahead of workloads and evicted after them, but never takes their place.
value: 1000000000
preemptionPolicy: Never

---
# Source: daemonfit/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  # It may come to hold other things, so no tool is to delete it with daemonfit.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled

---
# Source: daemonfit/templates/coordinator.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  maxUnavailable: 1
  # A last replica whose sibling has nowhere to go turns unready, and so lets the drain pass.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: daemonfit
      app.kubernetes.io/component: coordinator

---
# Source: daemonfit/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemonfit-agent
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
---
# Source: daemonfit/templates/coordinator-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
---
# Source: daemonfit/templates/coordinator.yaml
# The coordinator fills it. It is rendered so that the coordinator needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
type: Opaque
---
# Source: daemonfit/templates/coordinator-history.yaml
# The coordinator fills one a day, in turn. They have no data here, so an upgrade keeps the history.
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-00
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-01
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-02
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-03
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-04
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-05
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-06
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-07
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-08
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-09
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-10
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-11
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-12
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-13
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-14
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-15
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-16
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-17
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-18
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-19
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-20
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-21
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-22
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-23
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-24
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-25
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-26
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-27
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-28
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-29
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history
---
# Source: daemonfit/templates/coordinator-history.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-history-30
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: history

---
# Source: daemonfit/templates/coordinator-samples.yaml
# The coordinator fills it with what a node autoscaler has sampled. It has no data here, so an upgrade keeps that.
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemonfit-samples
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator

---
# Source: daemonfit/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: daemonfit-agent
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies]
    verbs: [list, watch]
  - apiGroups: [daemonfit.dev]
    resources: [nodereports]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  # Given only together with the webhook that checks each eviction.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [controllerrevisions, daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: daemonfit/templates/coordinator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: daemonfit-coordinator
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
rules:
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies, clustersizingpolicies, nodereports]
    verbs: [list, watch]
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies/status, clustersizingpolicies/status, nodereports/status]
    verbs: [patch]
  # For what a ClusterSizingPolicy covers. The admission policy allows this only for generated policies.
  - apiGroups: [daemonfit.dev]
    resources: [sizingpolicies]
    verbs: [create, patch, delete]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, limitranges, resourcequotas, namespaces]
    verbs: [list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To detect Karpenter.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list]
  # To know when a node was bought, and how much of it was planned for.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
  # To detect Cluster Autoscaler in any namespace. Only a list that selects this name is allowed.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, list]
  # To replace a pod that it enlarged and that cannot be scheduled. The admission policy allows no other deletion.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [daemonfit]
    verbs: [get, patch]
  # To keep the admission net's entries, and to find out whether there is a net.
  - apiGroups: [daemonfit.dev]
    resources: [heldsizes]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    resourceNames: [daemonfit-net]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
---
# Source: daemonfit/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: daemonfit-agent
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemonfit-agent}
subjects:
  - {kind: ServiceAccount, name: daemonfit-agent, namespace: "daemonfit"}
---
# Source: daemonfit/templates/coordinator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: daemonfit-coordinator
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemonfit-coordinator}
subjects:
  - {kind: ServiceAccount, name: daemonfit-coordinator, namespace: "daemonfit"}
---
# Source: daemonfit/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemonfit-agent
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemonfit-control]
    verbs: [list, watch]
---
# Source: daemonfit/templates/coordinator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemonfit-control]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemonfit-samples]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - daemonfit-history-00
      - daemonfit-history-01
      - daemonfit-history-02
      - daemonfit-history-03
      - daemonfit-history-04
      - daemonfit-history-05
      - daemonfit-history-06
      - daemonfit-history-07
      - daemonfit-history-08
      - daemonfit-history-09
      - daemonfit-history-10
      - daemonfit-history-11
      - daemonfit-history-12
      - daemonfit-history-13
      - daemonfit-history-14
      - daemonfit-history-15
      - daemonfit-history-16
      - daemonfit-history-17
      - daemonfit-history-18
      - daemonfit-history-19
      - daemonfit-history-20
      - daemonfit-history-21
      - daemonfit-history-22
      - daemonfit-history-23
      - daemonfit-history-24
      - daemonfit-history-25
      - daemonfit-history-26
      - daemonfit-history-27
      - daemonfit-history-28
      - daemonfit-history-29
      - daemonfit-history-30
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [daemonfit-coordinator]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [daemonfit-coordinator]
    verbs: [get, update]
  # RBAC cannot limit `create` to a name, and Argo CD does not sync a rendered Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
# Source: daemonfit/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemonfit-agent
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemonfit-agent}
subjects:
  - {kind: ServiceAccount, name: daemonfit-agent, namespace: "daemonfit"}

---
# Source: daemonfit/templates/coordinator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemonfit-coordinator}
subjects:
  - {kind: ServiceAccount, name: daemonfit-coordinator, namespace: "daemonfit"}

---
# Source: daemonfit/templates/coordinator.yaml
apiVersion: v1
kind: Service
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  selector:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
  ports:
    # By name, so that old and new pods both serve while an upgrade changes the number.
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
# Source: daemonfit/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: daemonfit-agent
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: daemonfit
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # The old pod stays until the new one has its place, or a Pending pod could take the node's last pod slot.
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: daemonfit
        app.kubernetes.io/component: agent
      annotations:
        daemonfit.dev/requests: '{"cpu":"10m","memory":"64Mi"}'
    spec:
      serviceAccountName: daemonfit-agent
      priorityClassName: "daemonfit"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      initContainers:
        # The kubelet creates a host path for root, and fsGroup does not apply to it.
        - name: own-state
          image: "localhost/daemonfit:dev"
          imagePullPolicy: IfNotPresent
          command: [chown, "65532:65532", /var/lib/daemonfit]
          resources:
            requests: {cpu: "0", memory: "0"}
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
          image: "localhost/daemonfit:dev"
          imagePullPolicy: IfNotPresent
          command: [daemonfit, run]
          args:
            - --namespace=$(DAEMONFIT_POD_NAMESPACE)
            - --cgroup-root=/host/sys/fs/cgroup
            - --state-dir=/var/lib/daemonfit
            - --listen=:9642
          env:
            - name: DAEMONFIT_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: DAEMONFIT_POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - {name: DAEMONFIT_NAMESPACE, value: "daemonfit"}
          ports:
            - {name: http, containerPort: 9642, protocol: TCP}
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
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: "0"
              memory: "0"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: state, mountPath: /var/lib/daemonfit}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: "/var/lib/daemonfit", type: DirectoryOrCreate}

---
# Source: daemonfit/templates/coordinator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: daemonfit-coordinator
  namespace: "daemonfit"
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: daemonfit
      app.kubernetes.io/component: coordinator
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: daemonfit
        app.kubernetes.io/component: coordinator
      annotations:
        daemonfit.dev/requests: '{"cpu":"50m","memory":"128Mi"}'
    spec:
      serviceAccountName: daemonfit-coordinator
      priorityClassName: "daemonfit"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: kubernetes.io/arch
          operator: Equal
          value: arm64
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: daemonfit
              app.kubernetes.io/component: coordinator
      containers:
        - name: coordinator
          image: "localhost/daemonfit:dev"
          imagePullPolicy: IfNotPresent
          command: [daemonfit, coordinator]
          args:
            - --namespace=$(DAEMONFIT_POD_NAMESPACE)
            - --listen=:9644
            - --webhook-listen=:10250
          env:
            - name: DAEMONFIT_POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - {name: DAEMONFIT_NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            - {name: DAEMONFIT_AUTOSCALER, value: "auto"}
          ports:
            - {name: webhook, containerPort: 10250, protocol: TCP}
            - {name: http, containerPort: 9644, protocol: TCP}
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
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # The API server goes on calling until it has heard that this pod is leaving.
            preStop:
              sleep: {seconds: 2}
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: "0"
              memory: "0"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Python loads a TLS key only from a file; this keeps that file off the disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
# Source: daemonfit/templates/webhooks.yaml
# The coordinator adds each caBundle. Defaults are spelled out, so that applying again changes nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: daemonfit
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
  # AKS would otherwise keep kube-system, where most daemons are, from the webhooks.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  - name: births.daemonfit.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: daemonfit-coordinator, namespace: "daemonfit", path: /births, port: 443}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      - name: of-a-daemonset
        expression: >-
          object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet' && owner.?controller.orValue(false))
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    # A sidecar that a later webhook adds needs room too.
    reinvocationPolicy: IfNeeded
---
# Source: daemonfit/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: daemonfit
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  - name: evictions.daemonfit.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: daemonfit-coordinator, namespace: "daemonfit", path: /evictions, port: 443}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
    # Drains and everybody else's evictions never reach this webhook.
    matchConditions:
      - name: from-an-agent
        expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:daemonfit-agent$')
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
  # Sees only the dry run by which the coordinator and `doctor` learn whether these calls get through.
  - name: probe.daemonfit.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: daemonfit-coordinator, namespace: "daemonfit", path: /probe, port: 443}
    rules:
      - apiGroups: [daemonfit.dev]
        apiVersions: [v1alpha1]
        operations: [UPDATE]
        resources: [nodereports/status]
        scope: Cluster
    matchConditions:
      - name: a-probe
        expression: >-
          request.?dryRun.orValue(false) && dyn(request).?options.?fieldManager.orValue('') == 'probe.daemonfit.dev'
    failurePolicy: Fail
    timeoutSeconds: 2
    sideEffects: None

---
# Source: daemonfit/templates/agent-confinement.yaml
# RBAC cannot say "on your own node". Evictions show no node to a policy, so the coordinator checks those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: daemonfit-agent
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize], scope: "*"}
      - {apiGroups: [daemonfit.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodereports], scope: "*"}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:daemonfit-agent$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: nodeUid
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-uid'][?0].orValue('')
    - name: formerOwners
      expression: "request.operation == 'CREATE' ? [] : oldObject.metadata.?ownerReferences.orValue([])"
    - name: resizing
      expression: request.resource.resource == 'pods'
    - name: marked
      expression: oldObject.metadata.?annotations[?'cluster-autoscaler.kubernetes.io/daemonset-pod'].orValue('') == 'true'
    - name: ownCoordinator
      expression: >-
        oldObject.spec.?serviceAccountName.orValue('') == 'daemonfit-coordinator' &&
        request.namespace == request.userInfo.username.split(':')[2]
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: "daemonfit: an agent's token must be bound to a pod on a node"
    - expression: "!variables.resizing || oldObject.spec.?nodeName.orValue('') == variables.node"
      reason: Forbidden
      message: "daemonfit: an agent may resize pods only on its own node"
    - expression: >-
        !variables.resizing || variables.ownCoordinator || oldObject.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.?controller.orValue(false) && (
        (owner.kind == 'DaemonSet' && owner.apiVersion.split('/')[0] in ['apps', 'extensions', 'apps.kruise.io']) ||
        (owner.kind == 'ExtendedDaemonSetReplicaSet' &&
        oldObject.metadata.?labels[?'extendeddaemonset.datadoghq.com/name'].hasValue()) ||
        (variables.marked && !(owner.kind in ['Deployment', 'CronJob', 'Node']))))
      reason: Forbidden
      message: "daemonfit: an agent may resize only the pods of DaemonSets and other daemon controllers"
    - expression: variables.resizing || object.metadata.name == variables.node
      reason: Forbidden
      message: "daemonfit: an agent may write only its own node's report"
    # A report that outlived its node would hold its eviction slots for ever.
    - expression: >-
        variables.resizing || (size(object.metadata.?finalizers.orValue([])) == 0 &&
        size(object.metadata.?ownerReferences.orValue([])) == 1 &&
        object.metadata.ownerReferences.all(owner,
        owner.apiVersion == 'v1' && owner.kind == 'Node' && owner.name == variables.node))
      reason: Forbidden
      message: "daemonfit: a report must be owned by its Node alone, and have no finalizer"
    # Under any other UID the garbage collector deletes the report, grants and all. A token from before its Node was
    # registered anew holds such a UID, so the token decides only the first owner.
    - expression: >-
        variables.resizing || object.metadata.?ownerReferences.orValue([]).all(owner,
        size(variables.formerOwners) == 0 ? owner.uid == variables.nodeUid :
        variables.formerOwners.exists(former, former.uid == owner.uid))
      reason: Forbidden
      message: "daemonfit: a report's owner must have the Node UID in the agent's token, and then keep it"
---
# Source: daemonfit/templates/coordinator-confinement.yaml
# RBAC cannot limit a patch to one field, or a deletion to some pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: daemonfit-coordinator
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        scope: "*"
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps], scope: "*"}
  matchConditions:
    - name: from-the-coordinator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:daemonfit-coordinator$')
  variables:
    - name: deleting
      expression: request.resource.resource == 'pods'
    - name: before
      expression: dyn(oldObject).?webhooks.orValue([])
    - name: after
      expression: dyn(object).?webhooks.orValue([])
  validations:
    - expression: >-
        !variables.deleting || (dyn(oldObject).spec.?nodeName.orValue('') == '' &&
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet' && owner.?controller.orValue(false)))
      reason: Forbidden
      message: "daemonfit: the coordinator may delete only DaemonSet pods that have no node"
    # Keys are compared one by one, so that a future field is covered too.
    - expression: >-
        variables.deleting || (['labels', 'annotations', 'ownerReferences', 'finalizers'].all(key,
        dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key]) &&
        size(variables.after) == size(variables.before) &&
        variables.after.all(new, variables.before.exists(old,
        size(new) == size(old) && new.all(key, key == 'clientConfig' || new[?key] == old[?key]) &&
        [new, old].all(side, side.clientConfig.all(key,
        key == 'caBundle' || new.clientConfig[?key] == old.clientConfig[?key])))))
      reason: Forbidden
      message: "daemonfit: the coordinator may change only the caBundle of its webhooks, and the data of its ConfigMap"
---
# Source: daemonfit/templates/coordinator-confinement.yaml
# Nor can it tell a generated SizingPolicy from a user's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: daemonfit-generated-policies
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [daemonfit.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [sizingpolicies]
        scope: "*"
  matchConditions:
    - name: from-the-coordinator
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:daemonfit-coordinator$')
  validations:
    - expression: >-
        [dyn(object), dyn(oldObject)].all(each, each == null || (each.metadata.name.endsWith('-generated') &&
        each.metadata.?labels[?'daemonfit.dev/cluster-policy'].orValue('') != ''))
      reason: Forbidden
      message: "daemonfit: the coordinator may write only generated SizingPolicies"
    - expression: >-
        object == null || (dyn(object).spec.targetRef.kind == 'DaemonSet' &&
        dyn(object).metadata.?ownerReferences.orValue([]).exists(owner,
        owner.apiVersion.startsWith('daemonfit.dev/') && owner.kind == 'ClusterSizingPolicy' &&
        owner.name == dyn(object).metadata.labels['daemonfit.dev/cluster-policy']))
      reason: Forbidden
      message: "daemonfit: a generated SizingPolicy is for a DaemonSet, and is owned by its ClusterSizingPolicy"
    - expression: >-
        object == null || dyn(object).metadata.?finalizers.orValue([]).all(each,
        oldObject != null && each in dyn(oldObject).metadata.?finalizers.orValue([]))
      reason: Forbidden
      message: "daemonfit: the coordinator may not add a finalizer"
---
# Source: daemonfit/templates/agent-confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: daemonfit-agent
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: agent
spec:
  policyName: daemonfit-agent
  validationActions: [Deny]

---
# Source: daemonfit/templates/coordinator-confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: daemonfit-coordinator
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  policyName: daemonfit-coordinator
  validationActions: [Deny]
---
# Source: daemonfit/templates/coordinator-confinement.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: daemonfit-generated-policies
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: coordinator
spec:
  policyName: daemonfit-generated-policies
  validationActions: [Deny]
