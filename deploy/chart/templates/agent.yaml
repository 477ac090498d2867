{{- if and (include "careen.hasOperator" .) .Values.agent.enabled }}
{{- $paths := prepend .Values.agent.hostPaths (dir .Values.agent.sentinel) | uniq -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: careen-agent
  namespace: {{ .Release.Namespace }}
---
# RBAC cannot say "only its own node, and only its report". This can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: careen-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:careen-agent'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: an agent may report only on the node that it runs on
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key == 'careen.dev/reboot-required' || key in variables.after) &&
        variables.after.all(key, key == 'careen.dev/reboot-required' || variables.before[?key] == variables.after[?key])
      message: an agent may change only its report
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: careen-agent
spec:
  policyName: careen-agent
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: careen-agent
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: careen-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen-agent}
subjects:
  - {kind: ServiceAccount, name: careen-agent, namespace: {{ .Release.Namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: careen-agent
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      {{- include "careen.labels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: careen-agent
      securityContext:
        {{- include "careen.podSecurity" . | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          {{- include "careen.image" . | nindent 10 }}
          command: [careen, operator, agent]
          args:
            - --period={{ .Values.agent.period }}
            {{- with .Values.agent.command }}
            - {{ printf "--sentinel-command=%s" . | include "careen.verbatim" }}
            {{- else }}
            - {{ printf "--sentinel=/host%s" .Values.agent.sentinel | quote }}
            {{- end }}
          env:
            - name: CAREEN_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            {{- include "careen.containerSecurity" . | nindent 12 }}
          # Read-only does not stop connect() on a socket in these. The agent's own seccomp filter does.
          volumeMounts:
            {{- range $index, $path := $paths }}
            - {name: host-{{ $index }}, mountPath: {{ printf "/host%s" $path | quote }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $index, $path := $paths }}
        - {name: host-{{ $index }}, hostPath: {path: {{ $path | quote }}, type: Directory}}
        {{- end }}
{{- end }}
