{{- with $apiVersion := include "daemonfit.net.apiVersion" . }}
{{- $node := "object.spec.?affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[?0].matchFields[?0].values[?0].orValue('')" }}
# Cuts a new daemon pod to what its predecessor held. It runs before the webhook, which undoes the cut if it answers.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: daemonfit-net
  labels: {{- include "daemonfit.selector" "admission-net" | nindent 4 }}
spec:
  paramKind: {apiVersion: daemonfit.dev/v1alpha1, kind: HeldSizes}
  reinvocationPolicy: Never
  {{- include "daemonfit.net.newDaemonPods" . | nindent 2 }}
  matchConditions:
    # One expression, because all conditions are evaluated for each parameter, and only && stops early.
    - name: held-here
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(owner, owner.name == params.metadata.name &&
        owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet' && owner.?controller.orValue(false)) &&
        params.spec.format == 1 &&
        {{ $node }} in params.spec.nodes
  variables:
    {{- include "daemonfit.net.variables" . | nindent 4 }}
    - name: entry
      expression: >-
        params.spec.nodes[{{ $node }}]
    - name: held
      expression: >-
        variables.values.transformMapEntry(i, v,
        {v.key: string(variables.entry[?v.name][?v.kind][?v.resource].orValue(v.amount))})
    # A value is only ever lowered. That of a whole pod stays above its containers', or the pod would be invalid.
    - name: lower
      expression: >-
        variables.values.filter(v, quantity(variables.held[v.key]).isLessThan(quantity(v.amount)) &&
        (!variables.whole || (v.kind == 'requests' ?
        {{ include "daemonfit.net.milli" "variables.held[v.key]" }} >= variables.together.requests[v.resource] :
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
{{ include "daemonfit.net.binding" (dict "apiVersion" $apiVersion "name" "daemonfit-net") }}
---
# Undoes a cut that a LimitRange would refuse, such as one that was made while no coordinator ran.
# Policies run in any order. So this one has no match condition, and is run again if the cut comes after it.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: daemonfit-net-limit-ranges
  labels: {{- include "daemonfit.selector" "admission-net" | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: LimitRange}
  reinvocationPolicy: IfNeeded
  {{- include "daemonfit.net.newDaemonPods" . | nindent 2 }}
  variables:
    {{- include "daemonfit.net.variables" . | nindent 4 }}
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
        {{ include "daemonfit.net.milli" "c.?resources[?kind][?r].orValue('0')" }}))),
        'Pod': [variables.together.transformMap(kind, amounts, amounts.transformMap(r, sum,
        object.spec.?resources[?kind][?r].hasValue() ?
        {{ include "daemonfit.net.milli" "object.spec.resources[kind][r]" }} : int(sum)))]}
    # A limit is no less than its request, so the request alone can be below the minimum.
    - name: refused
      expression: >-
        params.spec.limits.exists(rule, rule.type in variables.sizes &&
        variables.sizes[rule.type].exists(each, ['cpu', 'memory'].exists(r,
        each.requests[r] < {{ include "daemonfit.net.milli" "rule.?min[?r].orValue('0')" }} ||
        (rule.?maxLimitRequestRatio[?r].hasValue() && double(each.limits[r]) / double(each.requests[r]) * 1000.0 >
        double({{ include "daemonfit.net.milli" "rule.maxLimitRequestRatio[r]" }})))))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.annotation.startsWith(variables.mark) || !variables.refused ? [] :
          variables.values.filter(v, v.key in variables.before).map(v,
          JSONPatch{op: 'replace', path: v.path, value: variables.before[v.key]}) +
          [JSONPatch{op: 'remove', path: '/metadata/annotations/daemonfit.dev~1net-cut'}]
---
{{ include "daemonfit.net.binding" (dict "apiVersion" $apiVersion "name" "daemonfit-net-limit-ranges") }}
{{- end }}
