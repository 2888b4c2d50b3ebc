{{- /* A template, because Helm never upgrades what is in crds/. */}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- if .Values.crd.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
{{ toYaml $crd }}
{{- end }}
