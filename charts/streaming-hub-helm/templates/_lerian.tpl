{{/* The fields of Lerian's chart that stand for a setting. The config map wins over them. */}}
{{- define "hub.lerianSettings" -}}
{{- $hub := .Values.streamingHub }}
{{- $global := .Values.global | default dict }}
{{- $layers := list (dict
  "PLUGIN_AUTH_ENABLED" ($global.auth).enabled
  "PLUGIN_AUTH_ADDRESS" ($global.auth).host
  "OTEL_EXPORTER_OTLP_ENDPOINT" ($global.observability).otlpEndpoint
  "ENV_NAME" ($global.observability).deploymentEnvironment
  "MULTI_TENANT_ENABLED" ($global.multiTenant).enabled
  "MULTI_TENANT_URL" ($global.multiTenant).url
  "MULTI_TENANT_REDIS_HOST" ($global.multiTenant).redisHost
  "MULTI_TENANT_REDIS_PORT" ($global.multiTenant).redisPort
  "MULTI_TENANT_REDIS_TLS" ($global.multiTenant).redisTls
  "STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT" ($hub.health).drainSeconds
  "STREAMING_HUB_SHUTDOWN_TIMEOUT" ($hub.health).shutdownSeconds) }}
{{- range compact (list $global.datastores $hub.datastores) }}
  {{- $layers = append $layers (dict
    "STREAMING_HUB_KAFKA_BROKERS" (.kafka).brokers
    "STREAMING_HUB_KAFKA_TLS_ENABLED" (.kafka).tls
    "STREAMING_HUB_KAFKA_CA_CERT" (.kafka).caCert
    "STREAMING_HUB_KAFKA_SCRAM_MECHANISM" (.kafka).saslMechanism
    "STREAMING_HUB_KAFKA_SCRAM_USERNAME" (.kafka).saslUsername
    "STREAMING_HUB_REDIS_ADDRESS" (.redis).host
    "STREAMING_HUB_REDIS_TLS" (.redis).tls
    "STREAMING_HUB_REDIS_CA_CERT" (.redis).caCert) }}
{{- end }}
{{- include "hub.variables" $layers }}
{{- end }}

{{/* A line for each value that is accepted, so that Lerian's values install, but has no effect. */}}
{{- define "hub.unused" -}}
{{- $hub := .Values.streamingHub }}
{{- $global := .Values.global | default dict }}
{{- if ($global.externalPostgresDefinitions).enabled }}
  global.externalPostgresDefinitions: create the database and its role yourself.
{{- end }}
{{- if ((.Values.aws).rolesAnywhere).enabled }}
  aws.rolesAnywhere: run the credential helper through streamingHub.extraContainers.
{{- end }}
{{- if or (($global.scheduling).spread).enabled $hub.spread $hub.all.spread $hub.ingest.spread $hub.delivery.spread }}
  spread: use streamingHub.topologySpreadConstraints.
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
