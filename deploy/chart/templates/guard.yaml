{{- define "careen.guardPod" -}}
serviceAccountName: careen-guard
securityContext:
  {{- include "careen.podSecurity" . | nindent 2 }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ .Values.priorityClassName | quote }}
{{- end }}

{{- if (.Values.guard).enabled }}
{{- $guard := .Values.guard }}
{{- if not (hasKey $guard "port") }}
{{- fail "the reused values are from before the guard; give --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
{{- $address := ternary "[::]" "0.0.0.0" $guard.ipv6 }}
{{- $labels := set (include "careen.labels" . | fromYaml) "app.kubernetes.io/component" "guard" -}}
# It has no PodDisruptionBudget, because a guard that cannot start would then hold up a drain.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: careen-guard
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ $guard.replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      # The guard does not hold its own pods.
      labels: {{ merge (dict "careen.dev/guard" "false") $labels | toJson }}
    spec:
      {{- include "careen.guardPod" . | nindent 6 }}
      # It first finishes the moves that are under way, for up to 30 s.
      terminationGracePeriodSeconds: 45
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {{ toJson $labels }}}
      containers:
        - name: guard
          {{- include "careen.image" . | nindent 10 }}
          command: [careen, guard]
          args:
            - {{ printf "--listen=%s:%v" $address $guard.port | quote }}
            - {{ printf "--metrics=%s:8080" $address | quote }}
            - --max-hold={{ $guard.maxHold }}
            - --endpoint-wait={{ $guard.endpointWait }}
            {{- if $guard.observe }}
            - --observe
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $guard.port }}}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson $guard.resources }}
          securityContext:
            {{- include "careen.containerSecurity" . | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: careen-guard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080}
---
# The guard writes the CA bundle and the path itself.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: careen-guard
webhooks:
  - name: guard.careen.dev
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: careen-guard}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
    namespaceSelector:
      matchExpressions: [{key: careen.dev/guard, operator: NotIn, values: ["false"]}]
    objectSelector:
      matchExpressions: [{key: careen.dev/eviction, operator: DoesNotExist}]
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
---
# Helm takes the guard's rights away before its pods have stopped, which would leave their pods detached.
apiVersion: batch/v1
kind: Job
metadata:
  name: careen-guard-remove
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    spec:
      {{- include "careen.guardPod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: remove
          {{- include "careen.image" . | nindent 10 }}
          command: [careen, guard, remove]
          resources: {{ toJson $guard.resources }}
          securityContext:
            {{- include "careen.containerSecurity" . | nindent 12 }}
{{- end }}
