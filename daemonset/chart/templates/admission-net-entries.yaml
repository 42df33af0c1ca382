{{- if include "daemonfit.net.apiVersion" . }}
{{- /* Unlike those in crds/, this CRD is upgraded and deleted with the release, and takes every entry along. */}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: heldsizes.daemonfit.dev
  labels: {{- include "daemonfit.selector" "admission-net" | nindent 4 }}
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
# A role with a wildcard would allow this too. Deleting is left to RBAC: it only gives pods their template's size.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: daemonfit-net
  labels: {{- include "daemonfit.selector" "admission-net" | nindent 4 }}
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
        {{ include "daemonfit.isFrom" "coordinator" }} &&
        authorizer.group('daemonfit.dev').resource('heldsizes').check('create').allowed()
      reason: Forbidden
      message: "daemonfit: only the coordinator may write HeldSizes"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: daemonfit-net
  labels: {{- include "daemonfit.selector" "admission-net" | nindent 4 }}
spec:
  policyName: daemonfit-net
  validationActions: [Deny]
{{- end }}
