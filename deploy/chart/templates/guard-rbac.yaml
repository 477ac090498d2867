{{- if (.Values.guard).enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: careen-guard
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: careen-guard
rules:
  - {apiGroups: [""], resources: [nodes, services, persistentvolumeclaims, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # It reads them to see whether an autoscaler is adding a node.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # To see whether a pod whose replacement never becomes ready is its app's leader.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [careen-guard]
    verbs: [list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: careen-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen-guard}
subjects:
  - {kind: ServiceAccount, name: careen-guard, namespace: {{ .Release.Namespace }}}
---
{{ include "careen.podUpdatePolicy" (dict "name" "careen-guard" "who" "guard" "account" "careen-guard" "namespace" .Release.Namespace) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: careen-guard
spec:
  policyName: careen-guard
  validationActions: [Deny]
{{- end }}
