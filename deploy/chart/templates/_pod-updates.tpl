{{- /* Holds a service account that may patch any pod to the changes of a surge. */}}
{{- define "careen.podUpdatePolicy" -}}
# A new image in a running pod would run with that pod's rights, and a new label or address would redirect a Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-{{ .who }}
      expression: request.userInfo.username == 'system:serviceaccount:{{ .namespace }}:{{ .account }}'
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status, pods/ephemeralcontainers, pods/resize]
  variables:
    - {name: ownLabels, expression: "['careen.dev/detached', 'pod-template-hash']"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: object.spec == oldObject.spec
      message: the {{ .who }} may not change a pod's spec
    - expression: >-
        variables.oldLabels.all(key, key in variables.ownLabels || key in variables.labels) &&
        variables.labels.all(key, key in variables.ownLabels || variables.oldLabels[?key] == variables.labels[?key]) &&
        variables.oldAnnotations.all(key, key == 'careen.dev/detached' || key in variables.annotations) &&
        variables.annotations.all(key,
        key == 'careen.dev/detached' || variables.oldAnnotations[?key] == variables.annotations[?key]) &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the {{ .who }} may change only the metadata that detaches a pod
    - expression: object.?status.?podIP == oldObject.?status.?podIP && object.?status.?podIPs == oldObject.?status.?podIPs
      message: the {{ .who }} may not change a pod's address
{{- end }}
