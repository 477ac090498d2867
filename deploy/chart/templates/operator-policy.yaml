{{- /* RBAC cannot say which pods the operator may create, or which fields it may patch. These policies do. */}}

{{- /* For a reboot pod and for a Job's pod alike. It needs the variables `pod` and `container`. */}}
{{- define "careen.podValidations" -}}
- expression: size(variables.pod.containers) == 1 && !has(variables.pod.initContainers)
  message: the operator's pods have one container
- expression: >-
    variables.pod.?serviceAccountName.orValue('default') == 'default' &&
    !variables.pod.?automountServiceAccountToken.orValue(true)
  message: the operator's pods have the default service account, and no token
- expression: "!has(variables.container.envFrom) && variables.container.?env.orValue([]).all(it, !has(it.valueFrom))"
  message: the operator's pods take no variable from another object
- expression: >-
    !has(variables.container.args) && !has(variables.container.workingDir) && !has(variables.container.lifecycle) &&
    !has(variables.container.startupProbe) && !has(variables.container.livenessProbe) &&
    !has(variables.container.readinessProbe) && !has(variables.pod.resourceClaims) &&
    variables.container.terminationMessagePath == '/dev/termination-log'
  message: the operator's pods run their command and nothing else
{{- end }}

{{- define "careen.operatorOnly" -}}
failurePolicy: Fail
matchConditions:
  - name: is-the-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:careen'
{{- end }}

{{- if and (include "careen.hasOperator" .) (not .Values.disableOperatorPolicies) }}
{{- $policies := list "careen-reboot-pods" "careen-pod-updates" }}
{{- /* The script and the default images are those of crates/careen-executor/src/reboot.rs. */}}
{{- $script := `nsenter -t 1 -m -u -i -- sh -c 'read -r id </proc/sys/kernel/random/boot_id && { [ "$id" != "$0" ] || exec sh -c "$1"; }' "$0" "$1" || { sleep 10; exit 99; }` }}
{{- $images := list "docker.io/library/busybox:1.37" "localhost/careen/busybox:latest" }}
{{- with .Values.reboot.image }}
{{- $images = list . }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: careen-reboot-pods
spec:
  {{- include "careen.operatorOnly" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - {name: pod, expression: object.spec}
    - {name: container, expression: "object.spec.containers[0]"}
    - name: script
      expression: |-
        {{ include "careen.verbatim" $script }}
  validations:
    - expression: >-
        request.namespace == '{{ .Values.stateNamespace }}' && object.metadata.name.startsWith('careen-reboot') &&
        has(object.spec.nodeName) && object.spec.restartPolicy == 'Never'
      message: the operator may create only reboot pods, in its state namespace
    {{- include "careen.podValidations" . | nindent 4 }}
    - expression: "!has(object.spec.volumes)"
      message: a reboot pod has no volume
    # PATH or LD_PRELOAD would change what runs. Some platforms add the API server's address to every pod.
    - expression: variables.container.?env.orValue([]).all(it, it.name.matches('^KUBERNETES_[A-Z0-9_]+$'))
      message: a reboot pod sets no variable
    # The fourth word is the boot ID, which the script only compares.
    - expression: >-
        size(variables.container.?command.orValue([])) == 5 && variables.container.command[0] == 'sh' &&
        variables.container.command[1] == '-c' && variables.container.command[2] == variables.script
      message: a reboot pod runs careen's script
    {{- /* With Jobs, a Roll may name its own image and command. */}}
    {{- if not .Values.jobs.enabled }}
    - expression: |-
        variables.container.image in {{ toJson $images }}
      message: a reboot pod has the image of the chart's reboot.image
    - expression: |-
        variables.container.?command[?4].orValue('') == {{ include "careen.verbatim" .Values.reboot.command }}
      message: a reboot pod has the command of the chart's reboot.command
    {{- end }}
---
{{ include "careen.podUpdatePolicy" (dict "name" "careen-pod-updates" "who" "operator" "account" "careen" "namespace" .Release.Namespace) }}
{{- if .Values.jobs.enabled }}
{{- $policies = append $policies "careen-jobs" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: careen-jobs
spec:
  {{- include "careen.operatorOnly" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
  variables:
    - {name: pod, expression: object.spec.template.spec}
    - {name: container, expression: "object.spec.template.spec.containers[0]"}
  validations:
    - expression: request.namespace == '{{ .Release.Namespace }}' && has(variables.pod.nodeName)
      message: the operator's Jobs are in its own namespace, and each is for one node
    {{- include "careen.podValidations" . | nindent 4 }}
    - expression: variables.pod.?volumes.orValue([]).all(it, has(it.hostPath))
      message: a Job mounts only its node's files
{{- end }}
{{- range $policies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
