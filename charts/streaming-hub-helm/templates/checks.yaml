{{- /* Renders nothing. Refuses, all at once, what the schema cannot. A message never quotes a value. */}}
{{- $hub := .Values.streamingHub }}
{{- $visible := include "hub.visible" . | fromJson }}
{{- $problems := include "hub.kafkaProblems" . | fromJsonArray }}

{{- $plain := dict }}
{{- $extra := dict }}
{{- range include "hub.extraEnv" . | fromJsonArray }}
  {{- if hasKey $extra .name }}
    {{- $problems = append $problems (printf "%s is in streamingHub.extraEnvVars twice" .name) }}
  {{- end }}
  {{- $_ := set $extra .name true }}
  {{- if eq .name "STREAMING_HUB_ROLE" }}
    {{- $problems = append $problems "STREAMING_HUB_ROLE follows from streamingHub.mode: remove it from extraEnvVars" }}
  {{- else if and .valueFrom (hasKey (include "hub.pinned" $ | fromJson) .name) }}
    {{- $problems = append $problems (printf "%s needs a plain value, since the pod's spec follows from it" .name) }}
  {{- end }}
  {{- /* One that is put together from other variables keeps its secret in those. */}}
  {{- if and .value (not (contains "$(" .value)) }}{{ $_ := set $plain .name .value }}{{ end }}
{{- end }}

{{- $references := list "STREAMING_HUB_KEK_REF" "STREAMING_HUB_KEK_PREVIOUS_REF" }}
{{- $keks := list $visible.STREAMING_HUB_KEK_REF $visible.STREAMING_HUB_KEK_PREVIOUS_REF }}
{{- $secretName := `(?i)(_DSN|PASSWORD|_SECRET|_TOKEN|(^|_)KEK|_(API|ACCESS|HMAC|PRIVATE)_KEY|^STREAMING_HUB_.*_CLIENT_KEY|^LICENSE_KEY|^OTEL_.*_HEADERS)$` }}
{{- $secretText := `(?i)://[^/@\s]*:[^/@\s]+@|(password|secret|ssl\.key\.pem)\s*=|PRIVATE KEY-----` }}
{{- $kafka := dict }}
{{- range include "hub.kafkaEnv" . | fromJson }}{{ if .value }}{{ $_ := set $kafka .name .value }}{{ end }}{{ end }}
{{- range $place, $variables := dict "the config map" (include "hub.settings" . | fromJson) "extraEnvVars as a plain value" $plain "streamingHub.kafka as text" $kafka }}
  {{- $remedy := contains "kafka" $place | ternary "give it as {secretName, key}" "move it to the existing Secret or to streamingHub.secrets" }}
  {{- range $name, $value := $variables }}
    {{- $holdsKey := and (has $name $references) (regexMatch `^([0-9a-fA-F]{64}|[A-Za-z0-9+/]{43}=)$` $value) }}
    {{- if $holdsKey }}
      {{- $problems = append $problems (printf "%s holds a key, but must name the secret variable that holds it" $name) }}
    {{- else if or (regexMatch $secretName $name) (has $name $keks) (regexMatch $secretText $value) }}
      {{- $problems = append $problems (printf "%s is a secret, and is refused in %s: %s" $name $place $remedy) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if not (or $hub.useExistingSecret $hub.envFrom $visible.STREAMING_HUB_POSTGRES_DSN $extra.STREAMING_HUB_POSTGRES_DSN) }}
  {{- $problems = append $problems "STREAMING_HUB_POSTGRES_DSN is required: set streamingHub.useExistingSecret and existingSecretName, or give it in streamingHub.secrets" }}
{{- end }}
{{- range $path, $block := dict "streamingHub" $hub "streamingHub.migrations" $hub.migrations }}
  {{- if and $block.useExistingSecret (not $block.existingSecretName) }}
    {{- $problems = append $problems (printf "%s.existingSecretName is required while useExistingSecret is true" $path) }}
  {{- end }}
{{- end }}
{{- if and $hub.migrations.useExistingSecret $hub.migrations.ownerDsn }}
  {{- $problems = append $problems "streamingHub.migrations takes either useExistingSecret or ownerDsn" }}
{{- end }}
{{- if regexMatch "(?i)(^|/)lerianstudio/streaming-hub$" (trim $hub.image.repository) }}
  {{- $problems = append $problems "streamingHub.image.repository names Lerian's own hub, which this chart cannot run: name your build of this one" }}
{{- end }}
{{- if eq (include "hub.metricsPort" .) (include "hub.port" .) }}
  {{- $problems = append $problems "streamingHub.metrics.port must differ from the API's port" }}
{{- end }}
{{- if and (include "hub.given" . | fromJson).STREAMING_HUB_METRICS_LISTEN_ADDR (or (include "hub.metricsPort" .) ($hub.networkPolicy).enabled) }}
  {{- $problems = append $problems "STREAMING_HUB_METRICS_LISTEN_ADDR follows from streamingHub.metrics: set enabled and port there" }}
{{- end }}
{{- range $hub.initContainers }}
  {{- if and .restartPolicy (semverCompare "<1.29.0-0" $.Capabilities.KubeVersion.Version) }}
    {{- $problems = append $problems "an init container with restartPolicy needs Kubernetes 1.29" }}
  {{- end }}
{{- end }}
{{- if and $hub.ingress.enabled (not $hub.ingress.hosts) }}
  {{- $problems = append $problems "streamingHub.ingress.hosts is required while the ingress is enabled" }}
{{- end }}
{{- with .Values.postgres.caBundle }}
  {{- if and .enabled (ne 1 (len (compact (list .pem .existingConfigMap .existingSecret)))) }}
    {{- $problems = append $problems "postgres.caBundle takes one of pem, existingConfigMap and existingSecret" }}
  {{- end }}
{{- end }}
{{- range $role := include "hub.roles" . | splitList " " }}
  {{- with (get $hub $role).autoscaling }}
    {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
      {{- $problems = append $problems (printf "streamingHub.%s.autoscaling.minReplicas is above maxReplicas" $role) }}
    {{- end }}
    {{- if and .enabled (not (or .targetCPUUtilizationPercentage .targetMemoryUtilizationPercentage)) }}
      {{- $problems = append $problems (printf "streamingHub.%s.autoscaling needs a CPU or a memory target" $role) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- with $problems }}{{ fail (printf "the values are not valid:\n  %s" (join "\n  " .)) }}{{ end }}
