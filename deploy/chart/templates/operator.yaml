{{- if include "careen.hasOperator" . -}}
{{- $clusters := .Values.clusters -}}
# A Secret, because a plugin's config may hold one.
apiVersion: v1
kind: Secret
metadata:
  name: careen-config
  namespace: {{ .Release.Namespace }}
stringData:
  config.yaml: {{ toJson .Values.config | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: careen
  namespace: {{ .Release.Namespace }}
spec:
  {{- if $clusters.enabled }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: &labels
      {{- include "careen.labels" . | nindent 6 }}
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels: *labels
      annotations:
        careen.dev/config: {{ toJson .Values.config | sha256sum }}
    spec:
      serviceAccountName: careen
      securityContext:
        {{- include "careen.podSecurity" . | nindent 8 }}
        {{- if $clusters.enabled }}
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: *labels}
      {{- with .Values.pluginInitContainers }}
      initContainers:
        {{- range . }}
        {{- $mounts := append (.volumeMounts | default list) (dict "name" "plugins" "mountPath" "/plugins") }}
        {{- $security := include "careen.containerSecurity" $ | fromYaml }}
        - {{ merge (dict "volumeMounts" $mounts) . (dict "securityContext" $security) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          {{- include "careen.image" . | nindent 10 }}
          command: [careen, operator]
          args:
            - --listen=0.0.0.0:8080
            - --config=/etc/careen/config.yaml
            - --own-namespace={{ .Release.Namespace }}
            - --state-namespace={{ .Values.stateNamespace }}
            - --notify-after={{ .Values.notifications.after }}
            - {{ printf "--reboot-command=%s" .Values.reboot.command | include "careen.verbatim" }}
            {{- with .Values.reboot.image }}
            - {{ printf "--reboot-image=%s" . | quote }}
            {{- end }}
            {{- with .Values.notifications.clusterName }}
            - {{ printf "--cluster-name=%s" . | include "careen.verbatim" }}
            {{- end }}
            {{- range $name, $command := .Values.gates }}
            - {{ printf "--gate=%s=%s" $name $command | include "careen.verbatim" }}
            {{- end }}
            {{- if .Values.jobs.enabled }}
            - --allow-jobs
            {{- end }}
            {{- if $clusters.enabled }}
            - --clusters=/var/lib/careen/state
            {{- end }}
          env:
            - name: CAREEN_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with .Values.notifications.secret }}
            - name: CAREEN_WEBHOOK_URL
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: url}}
            {{- end }}
            {{- if $clusters.enabled }}
            - {name: XDG_CACHE_HOME, value: /var/lib/careen/cache}
            - {name: CAREEN_SSH_CONFIG, value: /etc/careen-ssh/config}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "careen.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/careen, readOnly: true}
            - {name: plugins, mountPath: /plugins, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $clusters.enabled }}
            - {name: state, mountPath: /var/lib/careen}
            {{- if $clusters.sshSecret }}
            - {name: ssh, mountPath: /etc/careen-ssh, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: config, secret: {secretName: careen-config}}
        # In memory, because an emptyDir on disk would block the drain of the operator's own node.
        - {name: plugins, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {medium: Memory}}
        {{- if $clusters.enabled }}
        - {name: state, persistentVolumeClaim: {claimName: {{ required "clusters.enabled needs clusters.claim" $clusters.claim | quote }}}}
        {{- with $clusters.sshSecret }}
        - {name: ssh, secret: {secretName: {{ . | quote }}, defaultMode: 0440}}
        {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: careen
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "careen.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "careen.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
  ports:
    - {name: metrics, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: careen
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "careen.labels" . | nindent 6 }}
      app.kubernetes.io/component: operator
{{- end }}
