{{- define "careen.labels" -}}
app.kubernetes.io/name: careen
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "careen.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "careen.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65534
runAsGroup: 65534
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "careen.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- /* The kubelet expands $(NAME) in arguments, and turns $$ into $. */}}
{{- define "careen.verbatim" -}}
{{ . | replace "$" "$$" | quote }}
{{- end }}

{{- /* Values that are reused from an earlier release may lack the key. */}}
{{- define "careen.hasOperator" -}}
{{- if ne (toString (.Values.operator).enabled) "false" }}true{{ end }}
{{- end }}
