{{/* The fields of Lerian's chart that stand for a setting. Of two for one setting, the later wins. */}}
{{- define "hub.lerianFields" -}}
- [global.auth.enabled, PLUGIN_AUTH_ENABLED]
- [global.auth.address, PLUGIN_AUTH_ADDRESS]
- [global.auth.host, PLUGIN_AUTH_ADDRESS]
- [global.observability.otlpEndpoint, OTEL_EXPORTER_OTLP_ENDPOINT]
- [global.observability.allowInsecureOtel, ALLOW_INSECURE_OTEL]
- [global.observability.deploymentEnvironment, ENV_NAME]
- [global.multiTenant.enabled, MULTI_TENANT_ENABLED]
- [global.multiTenant.url, MULTI_TENANT_URL]
- [global.multiTenant.redisHost, MULTI_TENANT_REDIS_HOST]
- [global.multiTenant.redisPort, MULTI_TENANT_REDIS_PORT]
- [global.multiTenant.redisTls, MULTI_TENANT_REDIS_TLS]
- [global.multiTenant.redisCaCert, MULTI_TENANT_REDIS_CA_CERT]
- [streamingHub.health.drainSeconds, STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT]
- [streamingHub.health.shutdownSeconds, STREAMING_HUB_SHUTDOWN_TIMEOUT]
{{- range list "global" "streamingHub" }}
- [{{ . }}.datastores.kafka.brokers, STREAMING_HUB_KAFKA_BROKERS]
- [{{ . }}.datastores.kafka.tls, STREAMING_HUB_KAFKA_TLS_ENABLED]
- [{{ . }}.datastores.kafka.caCert, STREAMING_HUB_KAFKA_CA_CERT]
- [{{ . }}.datastores.kafka.saslMechanism, STREAMING_HUB_KAFKA_SCRAM_MECHANISM]
- [{{ . }}.datastores.kafka.saslUsername, STREAMING_HUB_KAFKA_SCRAM_USERNAME]
- [{{ . }}.datastores.redis.host, STREAMING_HUB_REDIS_ADDRESS]
- [{{ . }}.datastores.redis.tls, STREAMING_HUB_REDIS_TLS]
- [{{ . }}.datastores.redis.caCert, STREAMING_HUB_REDIS_CA_CERT]
{{- end }}
{{- end }}

{{/* The values in nested maps, as text by dotted path. Empty ones are left out. */}}
{{- define "hub.leaves" -}}
{{- $leaves := dict }}
{{- range $key, $value := . }}
  {{- if kindIs "map" $value }}
    {{- range $path, $text := include "hub.leaves" $value | fromJson }}
      {{- $_ := set $leaves (print $key "." $path) $text }}
    {{- end }}
  {{- else }}
    {{- with include "hub.text" $value }}{{ $_ := set $leaves $key . }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $leaves }}
{{- end }}

{{/* All that the values give in the blocks that hold those fields. The rest of `global` is for other charts. */}}
{{- define "hub.lerianValues" -}}
{{- $global := .Values.global | default dict }}
{{- $shared := pick $global "auth" "observability" "multiTenant" }}
{{- $_ := set $shared "datastores" (pick ($global.datastores | default dict) "kafka" "redis" "postgres") }}
{{- include "hub.leaves" (dict "global" $shared "streamingHub" (pick .Values.streamingHub "health" "datastores")) }}
{{- end }}

{{/* The settings that the fields stand for. The config map wins over them. */}}
{{- define "hub.lerianSettings" -}}
{{- $given := include "hub.lerianValues" . | fromJson }}
{{- $settings := dict }}
{{- range $field := include "hub.lerianFields" . | fromYamlArray }}
  {{- with get $given (first $field) }}{{ $_ := set $settings (last $field) . }}{{ end }}
{{- end }}
{{- /* In Lerian's chart, `datastores.redis.tls` is true unless it is given. */}}
{{- if $settings.STREAMING_HUB_REDIS_ADDRESS }}
  {{- $settings = merge $settings (dict "STREAMING_HUB_REDIS_TLS" "true") }}
{{- end }}
{{- toJson $settings }}
{{- end }}
