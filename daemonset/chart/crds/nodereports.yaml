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
