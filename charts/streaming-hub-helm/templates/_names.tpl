{{/* Names and selectors are those of Lerian's chart, so that addresses inside the cluster stay valid. */}}

{{- define "hub.name" -}}
{{ .Values.nameOverride | default "streaming-hub" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{/* Leaves room for the longest suffix, "-migrations". */}}
{{- define "hub.fullname" -}}
{{ .Values.fullnameOverride | default (include "hub.name" .) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "hub.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "hub.roles" -}}
{{ eq .Values.streamingHub.mode "split" | ternary "ingest delivery" "all" }}
{{- end }}

{{- define "hub.secretName" -}}
{{- $hub := .Values.streamingHub -}}
{{ $hub.useExistingSecret | ternary $hub.existingSecretName (include "hub.fullname" .) }}
{{- end }}

{{- define "hub.serviceAccountName" -}}
{{- $account := .Values.streamingHub.serviceAccount -}}
{{ $account.name | default ($account.create | ternary (include "hub.fullname" .) "default") }}
{{- end }}

{{- define "hub.image" -}}
{{- with .Values.streamingHub.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ include "hub.text" .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes `root`, and a `component` unless it is to select every role. */}}
{{- define "hub.selector" -}}
app.kubernetes.io/name: {{ include "hub.name" .root | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes `root`, and perhaps a `component`, which also ends the name, a further `suffix`, `labels` and `annotations`. */}}
{{- define "hub.metadata" -}}
metadata:
  name: {{ list (include "hub.fullname" .root) .component .suffix | compact | join "-" | quote }}
  namespace: {{ include "hub.namespace" .root | quote }}
  labels:
    {{- include "hub.selector" . | nindent 4 }}
    app.kubernetes.io/part-of: streaming-hub
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
    helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" | trunc 63 | quote }}
    {{- with .labels }}{{ include "hub.strings" . | nindent 4 }}{{ end }}
  {{- with .annotations }}
  annotations: {{- include "hub.strings" . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* A value as text. To Helm a number is a float, which `toString` would write as 6.7108864e+07. */}}
{{- define "hub.text" -}}
{{ if kindIs "string" . }}{{ trim . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Labels or annotations, whose values Kubernetes takes only as strings. */}}
{{- define "hub.strings" -}}
{{- $strings := dict }}
{{- range $name, $value := . }}
  {{- $_ := set $strings $name (kindIs "string" $value | ternary $value (include "hub.text" $value)) }}
{{- end }}
{{- toYaml $strings }}
{{- end }}
