{{- with .Values.streamingHub.serviceAccount }}
{{- if .create }}
{{- $object := include "hub.metadata" (dict "root" $ "annotations" .annotations) | fromYaml }}
{{- $_ := set $object.metadata "name" (include "hub.serviceAccountName" $) }}
apiVersion: v1
kind: ServiceAccount
{{ toYaml $object }}
automountServiceAccountToken: {{ .automountServiceAccountToken }}
{{- end }}
{{- end }}
