{{/* From the values to the hub's variables. A template that returns a map or a list returns JSON. */}}

{{/* Merges a list of maps, where the last wins. As for the hub, an empty value means unset. */}}
{{- define "hub.variables" -}}
{{- $variables := dict }}
{{- range . }}
  {{- range $name, $value := . }}
    {{- with include "hub.text" $value }}{{ $_ := set $variables (trim $name) . }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $variables }}
{{- end }}

{{/* What the config map holds. */}}
{{- define "hub.settings" -}}
{{- $hub := .Values.streamingHub }}
{{- $portal := $hub.portal | default dict }}
{{- $named := dict
  "STREAMING_HUB_PUBLIC_URL" $portal.publicUrl
  "STREAMING_HUB_PORTAL_FRAME_ANCESTORS" (join "," $portal.frameAncestors)
  "STREAMING_HUB_PORTAL_TITLE" $portal.title }}
{{- $layers := list (include "hub.lerianSettings" . | fromJson) $named ($hub.common).configmap $hub.configmap }}
{{- $settings := include "hub.variables" $layers | fromJson }}
{{- /* Lerian's chart has a default for each of these two, so its values often give only one. */}}
{{- if $settings.PLUGIN_AUTH_ADDRESS }}
  {{- $settings = merge $settings (dict "PLUGIN_AUTH_ENABLED" "true") }}
{{- else if regexMatch "^(?i:true|t|1|yes|on)$" (get $settings "PLUGIN_AUTH_ENABLED") }}
  {{- $_ := set $settings "PLUGIN_AUTH_ADDRESS" "http://plugin-access-manager-auth:4000" }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{/* What the chart's own Secret holds. */}}
{{- define "hub.secrets" -}}
{{- $hub := .Values.streamingHub }}
{{- include "hub.variables" ($hub.useExistingSecret | ternary list (list $hub.secrets)) }}
{{- end }}

{{/* `extraEnvVars` as an `env` list, from either of its forms. */}}
{{- define "hub.extraEnv" -}}
{{- $env := list }}
{{- range $key, $entry := .Values.streamingHub.extraEnvVars }}
  {{- if not (kindIs "map" $entry) }}{{ $entry = dict "value" $entry }}{{ end }}
  {{- $name := $entry.name | default $key | toString | trim }}
  {{- if $entry.valueFrom }}
    {{- $env = append $env (dict "name" $name "valueFrom" $entry.valueFrom) }}
  {{- else if include "hub.text" $entry.value }}
    {{- $env = append $env (dict "name" $name "value" (include "hub.text" $entry.value)) }}
  {{- end }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* Every variable whose value the chart can see, in the order in which a pod gets them. */}}
{{- define "hub.visible" -}}
{{- $visible := mergeOverwrite (include "hub.settings" . | fromJson) (include "hub.secrets" . | fromJson) }}
{{- range include "hub.extraEnv" . | fromJsonArray }}
  {{- if .value }}{{ $_ := set $visible .name .value }}{{ end }}
{{- end }}
{{- toJson $visible }}
{{- end }}

{{/* The same, with `true` for each variable that `extraEnvVars` takes from elsewhere. */}}
{{- define "hub.given" -}}
{{- $given := include "hub.visible" . | fromJson }}
{{- range include "hub.extraEnv" . | fromJsonArray }}{{ if .valueFrom }}{{ $_ := set $given .name true }}{{ end }}{{ end }}
{{- toJson $given }}
{{- end }}

{{/*
The settings from which the pod's port and grace period follow. They go in the container's `env`, so that
an existing Secret, which the chart cannot read, cannot make the hub disagree with its pod.
*/}}
{{- define "hub.pinned" -}}
{{- $visible := include "hub.visible" . | fromJson }}
{{- $pinned := dict
  "STREAMING_HUB_HTTP_LISTEN_ADDR" ":8080"
  "STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT" ($visible.SHUTDOWN_DRAIN_DELAY | default "5s")
  "STREAMING_HUB_SHUTDOWN_TIMEOUT" ($visible.SHUTDOWN_TIMEOUT | default "30s") }}
{{- range $name, $default := $pinned }}{{ $_ := set $pinned $name (get $visible $name | default $default) }}{{ end }}
{{- toJson $pinned }}
{{- end }}

{{- define "hub.port" -}}
{{- $address := (include "hub.pinned" . | fromJson).STREAMING_HUB_HTTP_LISTEN_ADDR }}
{{- $port := regexFind "[0-9]+$" $address | atoi }}
{{- if not (and (regexMatch `^((0\.0\.0\.0|\[::\])?:)?[0-9]+$` $address) (gt $port 0) (lt $port 65536)) }}
  {{- fail "STREAMING_HUB_HTTP_LISTEN_ADDR must be :PORT, or [::]:PORT for IPv6, so that probes can reach it" }}
{{- end }}
{{- $port }}
{{- end }}

{{/* Empty while the metrics are off. */}}
{{- define "hub.metricsPort" -}}
{{- with .Values.streamingHub.metrics }}{{ if or .enabled (.serviceMonitor).enabled }}{{ int .port }}{{ end }}{{ end }}
{{- end }}

{{/* The `env` of a role's container. Takes `root` and `component`. No name appears twice. */}}
{{- define "hub.env" -}}
{{- $hub := .root.Values.streamingHub }}
{{- $role := get $hub .component }}
{{- $own := merge (include "hub.pinned" .root | fromJson) (dict
  "STREAMING_HUB_ROLE" .component
  "STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS" (include "hub.text" $role.poolMaxOpenConns)
  "STREAMING_HUB_POSTGRES_MAX_IDLE_CONNS" (include "hub.text" $role.poolMaxIdleConns)) }}
{{- with include "hub.metricsPort" .root }}
  {{- /* On the same addresses as the API. */}}
  {{- $_ := set $own "STREAMING_HUB_METRICS_LISTEN_ADDR" (regexReplaceAll "[0-9]+$" $own.STREAMING_HUB_HTTP_LISTEN_ADDR .) }}
{{- end }}
{{- $env := list }}
{{- range $name, $value := $own }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end }}
{{- range include "hub.kafkaEnv" .root | fromJson }}{{ $env = append $env . }}{{ end }}
{{- with (include "hub.rolesAnywhere" .root | fromJson).endpoint }}
  {{- $env = append $env (dict "name" "AWS_EC2_METADATA_SERVICE_ENDPOINT" "value" .) }}
{{- end }}
{{- if $hub.telemetry.enabled }}
  {{- $env = append $env (dict "name" "HOST_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.hostIP"))) }}
  {{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_ENDPOINT" "value" "$(HOST_IP):4317") }}
{{- end }}
{{- $extra := include "hub.extraEnv" .root | fromJsonArray }}
{{- $overridden := dict }}
{{- range $extra }}{{ $_ := set $overridden .name true }}{{ end }}
{{- $kept := list }}
{{- range $env }}{{ if not (hasKey $overridden .name) }}{{ $kept = append $kept . }}{{ end }}{{ end }}
{{- toYaml (concat $kept $extra) }}
{{- end }}
