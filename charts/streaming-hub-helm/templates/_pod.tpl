{{/*
What a role's pod and the migration's have in common. Takes `root`, the `role` whose scheduling wins over
the shared one, `owner`, which begins the name of the chart's own ConfigMap with the CA, and perhaps a
further `volume`.
*/}}
{{- define "hub.pod" -}}
{{- $hub := .root.Values.streamingHub }}
{{- $pod := dict "enableServiceLinks" false }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" }}
  {{- with get $.role $key | default (get $hub $key) }}
    {{- $_ := set $pod $key (and (eq $key "tolerations") (kindIs "map" .) | ternary (list .) .) }}
  {{- end }}
{{- end }}
{{- with $hub.podSecurityContext }}{{ $_ := set $pod "securityContext" . }}{{ end }}
{{- with $hub.imagePullSecrets }}{{ $_ := set $pod "imagePullSecrets" . }}{{ end }}
{{- with $hub.priorityClassName }}{{ $_ := set $pod "priorityClassName" . }}{{ end }}
{{- with $hub.initContainers }}{{ $_ := set $pod "initContainers" . }}{{ end }}
{{- $volumes := append ($hub.extraVolumes | default list) .volume | compact }}
{{- $ca := .root.Values.postgres.caBundle }}
{{- if $ca.enabled }}
  {{- $items := list (dict "key" (not $ca.pem | ternary $ca.key "" | default "bundle.pem") "path" "bundle.pem") }}
  {{- $source := dict "configMap" (dict "name" ($ca.existingConfigMap | default (print .owner "-postgres-ca")) "items" $items) }}
  {{- with $ca.existingSecret }}{{ $source = dict "secret" (dict "secretName" . "items" $items) }}{{ end }}
  {{- $volumes = append $volumes (set $source "name" "postgres-ca") }}
{{- end }}
{{- with $volumes }}{{ $_ := set $pod "volumes" . }}{{ end }}
{{- toYaml $pod }}
{{- end }}

{{- define "hub.container" -}}
{{- $hub := .Values.streamingHub }}
{{- $mounts := $hub.extraVolumeMounts | default list }}
{{- if .Values.postgres.caBundle.enabled }}
  {{- $mounts = append $mounts (dict "name" "postgres-ca" "mountPath" "/etc/streaming-hub/postgres-ca" "readOnly" true) }}
{{- end -}}
image: {{ include "hub.image" . | quote }}
imagePullPolicy: {{ $hub.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml $hub.securityContext | nindent 2 }}
{{- with $mounts }}
volumeMounts: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The objects that hold a pod's variables and CA. Takes what "hub.metadata" takes, and `secrets`. */}}
{{- define "hub.configuration" -}}
apiVersion: v1
kind: ConfigMap
{{ include "hub.metadata" . }}
data: {{- include "hub.settings" .root | fromJson | toYaml | nindent 2 }}
{{- with .secrets }}
---
apiVersion: v1
kind: Secret
{{ include "hub.metadata" $ }}
data:
  {{- range $name, $value := . }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- $ca := .root.Values.postgres.caBundle }}
{{- if and $ca.enabled $ca.pem }}
---
apiVersion: v1
kind: ConfigMap
{{ include "hub.metadata" (set . "suffix" "postgres-ca") }}
data:
  bundle.pem: {{ quote $ca.pem }}
{{- end }}
{{- end }}
