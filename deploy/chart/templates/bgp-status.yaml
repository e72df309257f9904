{{- /* Before 1.30 nothing could keep one node's proxy from writing another's status, so none may write any. */}}
{{- if and (include "fairlead.hasBalancer" .) (include "fairlead.hasBgp" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $account := include "fairlead.name" . }}
{{- $policy := print $account "-bgp-status." .Release.Namespace }}
{{- $existing := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "bgpnodestatuses.fairlead.internal" }}
{{- $owner := $existing | dig "metadata" "annotations" dict }}
{{- if or (not $existing) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
# It holds nothing of the user's, and goes with the release so that no stale status stays.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgpnodestatuses.fairlead.internal
spec:
  group: fairlead.internal
  scope: Namespaced
  names:
    kind: BGPNodeStatus
    plural: bgpnodestatuses
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Established, type: string, jsonPath: .status.established }
        - { name: Prefixes, type: integer, jsonPath: .status.advertisedPrefixes }
        - { name: Reported, type: date, jsonPath: .status.reportedAt }
        - { name: Problem, type: string, jsonPath: .status.problem }
      schema:
        openAPIV3Schema:
          description: The BGP sessions of the node of this name, as its proxy last reported them.
          type: object
          properties:
            status:
              type: object
              properties:
                established: { type: string, description: How many sessions are up and how many there are. }
                advertisedPrefixes: { type: integer, description: The sum over all sessions. }
                problem: { type: string, description: Why BIRD cannot be steered or sessions are down. }
                reportedAt: { type: string, format: date-time, description: A running proxy renews it every five minutes. }
                sessions:
                  type: array
                  items:
                    type: object
                    properties:
                      peer: { type: string, description: The name of the BGPPeer. }
                      address: { type: string }
                      state: { type: string }
                      error: { type: string }
                      advertisedPrefixes: { type: integer }
                      prefixes: { type: array, items: { type: string }, description: At most 100 of them. }
{{- end }}
---
# A role cannot tell the proxies apart, since they share one account. Their tokens name their nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [fairlead.internal]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [bgpnodestatuses]
  matchConditions:
    - name: by-a-proxy
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: a proxy may write only the status of its own node
      reason: Forbidden
    - expression: "!has(object.metadata.finalizers)"
      message: a proxy may not keep its status from being deleted
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- $rules := list (dict "apiGroups" (list "fairlead.internal") "resources" (list "bgpnodestatuses") "verbs" (list "create" "patch")) }}
{{- include "fairlead.grant" (dict "root" . "part" "bgp-status" "account" $account "namespace" .Values.loadBalancer.metalLB.namespace "rules" (toYaml $rules)) }}
{{- end }}
