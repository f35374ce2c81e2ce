{{/* A line for each value that is accepted, so that Lerian's values install, but has no effect. */}}
{{- define "hub.unused" -}}
{{- $hub := .Values.streamingHub }}
{{- $unread := omit (include "hub.lerianValues" . | fromJson) "streamingHub.health.stack" }}
{{- range include "hub.lerianFields" . | fromYamlArray }}{{ $_ := unset $unread (first .) }}{{ end }}
{{- range $path, $_ := $unread }}
  {{ $path }}: {{ contains ".postgres." $path | ternary "the hub reads only its DSN" "the hub has no such setting" }}.
{{- end }}
{{- if and ((.Values.global).externalPostgresDefinitions).enabled (not (include "hub.bootstrap" . | fromJson)) }}
  global.externalPostgresDefinitions: it needs postgresAdminLogin, hubCredentials and the migration Job.
{{- end }}
{{- if and ((.Values.aws).rolesAnywhere).enabled (not (include "hub.rolesAnywhere" . | fromJson)) }}
  aws.rolesAnywhere: it has no ARNs, or the values already set AWS_EC2_METADATA_SERVICE_ENDPOINT.
{{- end }}
{{- if $hub.migrations.image }}
  streamingHub.migrations.image: the hub's own image migrates.
{{- end }}
{{- if $hub.rateLimit }}
  streamingHub.rateLimit: the hub's limits are among its settings.
{{- end }}
{{- if ($hub.licenseFile).existingSecret }}
  streamingHub.licenseFile: the hub needs no licence key.
{{- end }}
{{- if and $hub.useExistingSecret (include "hub.variables" (list $hub.secrets) | fromJson) }}
  streamingHub.secrets: useExistingSecret is true.
{{- end }}
{{- range $path, $block := dict "streamingHub" $hub "streamingHub.migrations" $hub.migrations }}
{{- if and $block.existingSecretName (not $block.useExistingSecret) }}
  {{ $path }}.existingSecretName: useExistingSecret is false.
{{- end }}
{{- end }}
{{- $shared := merge (include "hub.settings" . | fromJson) (include "hub.secrets" . | fromJson) }}
{{- range $name, $value := dict "ROLE" "mode" "POSTGRES_MAX_OPEN_CONNS" "ROLE.poolMaxOpenConns" "POSTGRES_MAX_IDLE_CONNS" "ROLE.poolMaxIdleConns" }}
{{- if hasKey $shared (print "STREAMING_HUB_" $name) }}
  STREAMING_HUB_{{ $name }}: streamingHub.{{ $value }} sets it.
{{- end }}
{{- end }}
{{- end }}
