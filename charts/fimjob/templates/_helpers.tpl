{{- define "fimjob.name" -}}
{{ ternary .Release.Name (printf "%s-fimjob" .Release.Name) (contains "fimjob" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases may have one name. */}}
{{- define "fimjob.clusterName" -}}
{{ include "fimjob.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "fimjob.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Each job's NetworkPolicy admits the operator by its name and component. */}}
{{- define "fimjob.selector" -}}
app.kubernetes.io/name: fimjob
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fimjob.labels" -}}
{{ include "fimjob.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the operator's container and the test's share. Both pass the restricted Pod Security level. */}}
{{- define "fimjob.container" -}}
image: {{ include "fimjob.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fimjob.placement" -}}
{{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
