# RBAC cannot say "on your own node". Evictions show no node to a policy, so the coordinator checks those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: daemonfit-agent
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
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
      expression: {{ include "daemonfit.isFrom" "agent" }}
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: daemonfit-agent
  labels: {{- include "daemonfit.selector" "agent" | nindent 4 }}
spec:
  policyName: daemonfit-agent
  validationActions: [Deny]
