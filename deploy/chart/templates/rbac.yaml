{{- if include "careen.hasOperator" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: careen
  namespace: {{ .Release.Namespace }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: careen
rules:
  - {apiGroups: [careen.dev], resources: [nodemaintenances, rolls, maintenancepolicies], verbs: [list, watch]}
  - {apiGroups: [careen.dev], resources: [nodemaintenances/status, rolls/status, maintenancepolicies/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [services, persistentvolumeclaims, persistentvolumes, resourcequotas], verbs: [list, watch]}
  # To see whether a pod whose replacement never becomes ready is its app's leader.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
  {{- if .Values.clusters.enabled }}
  # A Cluster that is deleted along with its CRD or its namespace leaves its cluster running.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [clusters.careen.dev], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ .Release.Namespace | quote }}], verbs: [get]}
  {{- end }}
  {{- with .Values.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: careen
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen}
subjects:
  - {kind: ServiceAccount, name: careen, namespace: {{ .Release.Namespace }}}
{{- $roles := list
  (list "careen-state" .Values.stateNamespace (list
    (list "coordination.k8s.io" "leases" "get, list, watch, create, patch, delete")
    (list "" "pods" "create, delete")))
  (list "careen-heartbeats" "kube-node-lease" (list (list "coordination.k8s.io" "leases" "get")))
  (list "careen-events" "default" (list (list "" "events" "create"))) }}
{{- if .Values.history.enabled }}
{{- if eq .Values.stateNamespace "kube-system" }}
{{- fail "history.enabled needs a stateNamespace of careen's own: the right to change the ConfigMaps in kube-system is as good as cluster-admin" }}
{{- end }}
{{- $roles = append $roles (list "careen-history" .Values.stateNamespace (list (list "" "configmaps" "get, list, create, update, delete"))) }}
{{- end }}
{{- if .Values.jobs.enabled }}
{{- $roles = append $roles (list "careen-jobs" .Release.Namespace (list (list "batch" "jobs" "list, watch, create"))) }}
{{- end }}
{{- if .Values.clusters.enabled }}
{{- $roles = append $roles (list "careen-clusters" .Release.Namespace (list
    (list "careen.dev" "clusters" "get, list, watch, patch")
    (list "careen.dev" "clusters/status" "patch")
    (list "" "secrets" "get, create, patch"))) }}
{{- end }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ index . 0 }}
  namespace: {{ index . 1 }}
rules:
  {{- range index . 2 }}
  - {apiGroups: [{{ index . 0 | quote }}], resources: [{{ index . 1 }}], verbs: [{{ index . 2 }}]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ index . 0 }}
  namespace: {{ index . 1 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 0 }}}
subjects:
  - {kind: ServiceAccount, name: careen, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
