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
