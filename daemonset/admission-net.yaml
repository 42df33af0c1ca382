# Rendered from daemonset/chart by daemonset/render.sh. Do not edit.
---
# Source: daemonfit/templates/admission-net-entries.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: heldsizes.daemonfit.dev
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  group: daemonfit.dev
  scope: Namespaced
  names: {kind: HeldSizes, listKind: HeldSizesList, plural: heldsizes, singular: heldsize}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: What a DaemonSet's new pods are cut to while no coordinator answers. It has the DaemonSet's name.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [format, nodes]
              properties:
                format: {type: integer, minimum: 1}
                templateLimits:
                  description: By container. A new pod keeps a limit that is higher than this.
                  type: object
                  # A quantity that cannot be read would fail the pod's creation, whatever the failure policy.
                  additionalProperties: &limits
                    type: object
                    properties:
                      cpu: &positive {type: string, pattern: '^[1-9][0-9]{0,18}(m|Ki|Mi|Gi)?$'}
                      memory: *positive
                nodes:
                  description: By node and container, the values that are below the template's.
                  type: object
                  # Or managedFields would name every node, container and resource again.
                  x-kubernetes-map-type: atomic
                  additionalProperties:
                    type: object
                    additionalProperties:
                      type: object
                      properties:
                        limits: *limits
                        requests:
                          type: object
                          properties:
                            cpu: &amount {type: string, pattern: '^(0|[1-9][0-9]{0,18}(m|Ki|Mi|Gi)?)$'}
                            memory: *amount
---
# Source: daemonfit/templates/admission-net-entries.yaml
# A role with a wildcard would allow this too. Deleting is left to RBAC: it only gives pods their template's size.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: daemonfit-net
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [daemonfit.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [heldsizes], scope: "*"}
  matchConditions:
    # The garbage collector edits owners and finalizers.
    - name: changes-the-spec
      expression: oldObject == null || dyn(object).spec != dyn(oldObject).spec
  validations:
    # Any namespace can have an account of this name, but cannot give it a right in the whole cluster.
    - expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:daemonfit-coordinator$') &&
        authorizer.group('daemonfit.dev').resource('heldsizes').check('create').allowed()
      reason: Forbidden
      message: "daemonfit: only the coordinator may write HeldSizes"
---
# Source: daemonfit/templates/admission-net-entries.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: daemonfit-net
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  policyName: daemonfit-net
  validationActions: [Deny]
---
# Source: daemonfit/templates/admission-net.yaml
# Cuts a new daemon pod to what its predecessor held. It runs before the webhook, which undoes the cut if it answers.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: daemonfit-net
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  paramKind: {apiVersion: daemonfit.dev/v1alpha1, kind: HeldSizes}
  reinvocationPolicy: Never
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
  matchConditions:
    # One expression, because all conditions are evaluated for each parameter, and only && stops early.
    - name: held-here
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.name == params.metadata.name &&
        owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet' && owner.?controller.orValue(false)) &&
        params.spec.format == 1 &&
        object.spec.?affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[?0].matchFields[?0].values[?0].orValue('') in params.spec.nodes
  variables:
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
        variables.holders.filter(h, h.of.?resources.?requests.?cpu.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'requests', 'resource': 'cpu', 'key': string(h.name) + '/requests/cpu',
        'path': string(h.path) + '/resources/requests/cpu', 'amount': string(h.of.resources.requests.cpu)})
        + variables.holders.filter(h, h.of.?resources.?requests.?memory.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'requests', 'resource': 'memory', 'key': string(h.name) + '/requests/memory',
        'path': string(h.path) + '/resources/requests/memory', 'amount': string(h.of.resources.requests.memory)})
        + variables.holders.filter(h, h.of.?resources.?limits.?cpu.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'limits', 'resource': 'cpu', 'key': string(h.name) + '/limits/cpu',
        'path': string(h.path) + '/resources/limits/cpu', 'amount': string(h.of.resources.limits.cpu)})
        + variables.holders.filter(h, h.of.?resources.?limits.?memory.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'limits', 'resource': 'memory', 'key': string(h.name) + '/limits/memory',
        'path': string(h.path) + '/resources/limits/memory', 'amount': string(h.of.resources.limits.memory)})
    # What the containers come to together, in thousandths. An init container runs beside the sidecars before it.
    - name: together
      expression: >-
        {'requests': 0, 'limits': 0}.transformMap(kind, unused, {'cpu': 0, 'memory': 0}.transformMap(r, unused2,
        ([(variables.inits.filter(c, c.?restartPolicy.orValue('') == 'Always') + object.spec.containers).map(c,
        int(quantity(c.?resources[?kind][?r].orValue('0')).asApproximateFloat() * 1000.0 + 0.5)).sum()] +
        variables.inits.transformList(i, init, variables.inits.transformList(j, c,
        j == i || (j < i && c.?restartPolicy.orValue('') == 'Always'),
        int(quantity(c.?resources[?kind][?r].orValue('0')).asApproximateFloat() * 1000.0 + 0.5)).sum())).max()))
    - name: entry
      expression: >-
        params.spec.nodes[object.spec.?affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[?0].matchFields[?0].values[?0].orValue('')]
    - name: held
      expression: >-
        variables.values.transformMapEntry(i, v,
        {v.key: string(variables.entry[?v.name][?v.kind][?v.resource].orValue(v.amount))})
    # A value is only ever lowered. That of a whole pod stays above its containers', or the pod would be invalid.
    - name: lower
      expression: >-
        variables.values.filter(v, quantity(variables.held[v.key]).isLessThan(quantity(v.amount)) &&
        (!variables.whole || (v.kind == 'requests' ?
        int(quantity(variables.held[v.key]).asApproximateFloat() * 1000.0 + 0.5) >= variables.together.requests[v.resource] :
        (variables.inits + object.spec.containers).all(c,
        !quantity(variables.held[v.key]).isLessThan(quantity(c.?resources.?limits[?v.resource].orValue('0')))))))
    # A limit stays above its request, and one that the template has raised since is left alone.
    - name: cuts
      expression: >-
        variables.lower.filter(v, v.kind == 'requests' || (
        !quantity(params.spec.?templateLimits[?v.name][?v.resource].orValue('0')).isLessThan(quantity(v.amount)) &&
        variables.values.exists(r, r.key == v.name + '/requests/' + v.resource &&
        !quantity(variables.held[v.key]).isLessThan(quantity(r in variables.lower ? variables.held[r.key] : r.amount)))))
    - name: after
      expression: >-
        variables.values.transformMapEntry(i, v, {v.key: v in variables.cuts ? variables.held[v.key] : v.amount})
  mutations:
    # No pod turns BestEffort, since it could never be grown. The annotation has each value before and after.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.cuts) == 0 ||
          !variables.values.exists(v, quantity(variables.after[v.key]).isGreaterThan(quantity('0'))) ? [] :
          variables.cuts.map(v, JSONPatch{op: 'replace', path: v.path, value: variables.after[v.key]}) +
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/annotations/daemonfit.dev~1net-cut', value: variables.mark +
          variables.values.map(v, v.key + '/' + v.amount + '/' + variables.after[v.key]).join(' ')}]
---
# Source: daemonfit/templates/admission-net.yaml
# Undoes a cut that a LimitRange would refuse, such as one that was made while no coordinator ran.
# Policies run in any order. So this one has no match condition, and is run again if the cut comes after it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: daemonfit-net-limit-ranges
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  paramKind: {apiVersion: v1, kind: LimitRange}
  reinvocationPolicy: IfNeeded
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
  variables:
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
        variables.holders.filter(h, h.of.?resources.?requests.?cpu.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'requests', 'resource': 'cpu', 'key': string(h.name) + '/requests/cpu',
        'path': string(h.path) + '/resources/requests/cpu', 'amount': string(h.of.resources.requests.cpu)})
        + variables.holders.filter(h, h.of.?resources.?requests.?memory.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'requests', 'resource': 'memory', 'key': string(h.name) + '/requests/memory',
        'path': string(h.path) + '/resources/requests/memory', 'amount': string(h.of.resources.requests.memory)})
        + variables.holders.filter(h, h.of.?resources.?limits.?cpu.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'limits', 'resource': 'cpu', 'key': string(h.name) + '/limits/cpu',
        'path': string(h.path) + '/resources/limits/cpu', 'amount': string(h.of.resources.limits.cpu)})
        + variables.holders.filter(h, h.of.?resources.?limits.?memory.hasValue()).map(h, {
        'name': string(h.name), 'kind': 'limits', 'resource': 'memory', 'key': string(h.name) + '/limits/memory',
        'path': string(h.path) + '/resources/limits/memory', 'amount': string(h.of.resources.limits.memory)})
    # What the containers come to together, in thousandths. An init container runs beside the sidecars before it.
    - name: together
      expression: >-
        {'requests': 0, 'limits': 0}.transformMap(kind, unused, {'cpu': 0, 'memory': 0}.transformMap(r, unused2,
        ([(variables.inits.filter(c, c.?restartPolicy.orValue('') == 'Always') + object.spec.containers).map(c,
        int(quantity(c.?resources[?kind][?r].orValue('0')).asApproximateFloat() * 1000.0 + 0.5)).sum()] +
        variables.inits.transformList(i, init, variables.inits.transformList(j, c,
        j == i || (j < i && c.?restartPolicy.orValue('') == 'Always'),
        int(quantity(c.?resources[?kind][?r].orValue('0')).asApproximateFloat() * 1000.0 + 0.5)).sum())).max()))
    - name: annotation
      expression: string(object.metadata.?annotations[?'daemonfit.dev/net-cut'].orValue(''))
    - name: before
      expression: >-
        variables.annotation.split(' ').map(item, item.split('/')).transformMapEntry(i, parts,
        size(parts) == 5 && isQuantity(parts[3]) && parts[3] != parts[4],
        {parts[0] + '/' + parts[1] + '/' + parts[2]: parts[3]})
    # In thousandths, by the type of limit that applies to them.
    - name: sizes
      expression: >-
        {'Container': (variables.inits + object.spec.containers).map(c,
        variables.together.transformMap(kind, amounts, amounts.transformMap(r, sum,
        int(quantity(c.?resources[?kind][?r].orValue('0')).asApproximateFloat() * 1000.0 + 0.5)))),
        'Pod': [variables.together.transformMap(kind, amounts, amounts.transformMap(r, sum,
        object.spec.?resources[?kind][?r].hasValue() ?
        int(quantity(object.spec.resources[kind][r]).asApproximateFloat() * 1000.0 + 0.5) : int(sum)))]}
    # A limit is no less than its request, so the request alone can be below the minimum.
    - name: refused
      expression: >-
        params.spec.limits.exists(rule, rule.type in variables.sizes &&
        variables.sizes[rule.type].exists(each, ['cpu', 'memory'].exists(r,
        each.requests[r] < int(quantity(rule.?min[?r].orValue('0')).asApproximateFloat() * 1000.0 + 0.5) ||
        (rule.?maxLimitRequestRatio[?r].hasValue() && double(each.limits[r]) / double(each.requests[r]) * 1000.0 >
        double(int(quantity(rule.maxLimitRequestRatio[r]).asApproximateFloat() * 1000.0 + 0.5))))))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.annotation.startsWith(variables.mark) || !variables.refused ? [] :
          variables.values.filter(v, v.key in variables.before).map(v,
          JSONPatch{op: 'replace', path: v.path, value: variables.before[v.key]}) +
          [JSONPatch{op: 'remove', path: '/metadata/annotations/daemonfit.dev~1net-cut'}]
---
# Source: daemonfit/templates/admission-net.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: daemonfit-net
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  policyName: daemonfit-net
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
# Source: daemonfit/templates/admission-net.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: daemonfit-net-limit-ranges
  labels:
    app.kubernetes.io/name: daemonfit
    app.kubernetes.io/component: admission-net
spec:
  policyName: daemonfit-net-limit-ranges
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
