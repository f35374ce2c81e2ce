{{/* The setting that each field of `streamingHub.kafka` stands for, without STREAMING_HUB_KAFKA_. */}}
{{- define "hub.kafkaFields" -}}
brokers: BROKERS
tls: TLS_ENABLED
caCert: CA_CERT
clientCert: CLIENT_CERT
clientKey: CLIENT_KEY
mechanism: SASL_MECHANISM
username: SASL_USERNAME
password: SASL_PASSWORD
tokenUrl: OAUTH_TOKEN_URL
tokenCaCert: OAUTH_CA_CERT
clientId: OAUTH_CLIENT_ID
clientSecret: OAUTH_CLIENT_SECRET
scope: OAUTH_SCOPE
{{- end }}

{{/* The fields that are given, as entries of a container's `env`, by field. */}}
{{- define "hub.kafkaEnv" -}}
{{- $env := dict }}
{{- range $field, $setting := include "hub.kafkaFields" . | fromYaml }}
  {{- $name := print "STREAMING_HUB_KAFKA_" $setting }}
  {{- $value := get ($.Values.streamingHub.kafka | default dict) $field }}
  {{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
  {{- if kindIs "map" $value }}
    {{- $reference := dict "name" $value.secretName "key" $value.key }}
    {{- $_ := set $env $field (dict "name" $name "valueFrom" (dict "secretKeyRef" $reference)) }}
  {{- else if include "hub.text" $value }}
    {{- $_ := set $env $field (dict "name" $name "value" (include "hub.text" $value)) }}
  {{- end }}
{{- end }}
{{- if and $env (not $env.tls) (not (include "hub.given" . | fromJson).STREAMING_HUB_KAFKA_TLS_ENABLED) }}
  {{- $_ := set $env "tls" (dict "name" "STREAMING_HUB_KAFKA_TLS_ENABLED" "value" "true") }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* Why the fields make no whole login, as a list. A part may also be given as a setting. */}}
{{- define "hub.kafkaProblems" -}}
{{- $env := include "hub.kafkaEnv" . | fromJson }}
{{- $given := include "hub.given" . | fromJson }}
{{- $mechanism := ($env.mechanism).value | default "" | upper }}
{{- $logins := dict "password" (list "username" "password") "oauth" (list "tokenUrl" "clientId" "clientSecret") }}
{{- $login := eq $mechanism "OAUTHBEARER" | ternary "oauth" "password" }}
{{- $needs := dict "clientCert" (list "clientKey") "clientKey" (list "clientCert") "mechanism" (get $logins $login) }}
{{- $problems := list }}
{{- $mechanisms := list "SCRAM-SHA-256" "SCRAM-SHA-512" "PLAIN" "OAUTHBEARER" }}
{{- if and $mechanism (not (has $mechanism $mechanisms)) }}
  {{- $problems = append $problems (print "streamingHub.kafka.mechanism must be one of " (join ", " $mechanisms)) }}
{{- end }}
{{- range $field, $kind := dict "username" "password" "password" "password" "tokenUrl" "oauth" "tokenCaCert" "oauth" "clientId" "oauth" "clientSecret" "oauth" "scope" "oauth" }}
  {{- $_ := set $needs $field (list "mechanism") }}
  {{- if and $mechanism (hasKey $env $field) (ne $kind $login) }}
    {{- $problems = append $problems (printf "streamingHub.kafka.%s has no use with the mechanism %s" $field $mechanism) }}
  {{- end }}
{{- end }}
{{- range list "caCert" "clientCert" }}
  {{- if and (hasKey $env .) (eq (($env.tls).value | default "") "false") }}
    {{- $problems = append $problems (printf "streamingHub.kafka.%s has no use while tls is false" .) }}
  {{- end }}
{{- end }}
{{- /* An existing Secret, which the chart cannot read, may hold the rest. */}}
{{- if not .Values.streamingHub.useExistingSecret }}
  {{- $settings := include "hub.kafkaFields" . | fromYaml }}
  {{- range $field, $_ := $env }}
    {{- range get $needs $field | default list }}
      {{- $name := print "STREAMING_HUB_KAFKA_" (get $settings .) }}
      {{- if not (or (hasKey $env .) (hasKey $given $name) (hasKey $given (replace "_SASL_" "_SCRAM_" $name))) }}
        {{- $problems = append $problems (printf "streamingHub.kafka.%s is required with %s" . $field) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $problems }}
{{- end }}
