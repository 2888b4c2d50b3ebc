{{- if .Values.rbac.aggregate }}
{{- $verbs := dict "view" "get, list, watch" "edit" "get, list, watch, create, update, patch, delete, deletecollection" }}
{{- range $role, $allowed := $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "fimjob.clusterName" $ }}:{{ $role }}
  labels:
    {{- include "fimjob.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [fimjob.dev], resources: [fimjobs], verbs: [{{ $allowed }}]}
  - {apiGroups: [fimjob.dev], resources: [fimjobs/status], verbs: [get]}
{{- end }}
{{- end }}
