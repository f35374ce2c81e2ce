{{/* A duration in seconds. Takes the setting's `name` and its `text`: Go's form, or bare seconds. */}}
{{- define "hub.seconds" -}}
{{- $number := `[0-9]+(\.[0-9]+)?` }}
{{- $text := lower .text }}
{{- if regexMatch (printf "^%s$" $number) $text }}{{ $text = print $text "s" }}{{ end }}
{{- $units := dict "ns" 1e-9 "us" 1e-6 "µs" 1e-6 "ms" 1e-3 "s" 1 "m" 60 "h" 3600 }}
{{- $part := printf `%s *(ns|us|µs|ms|s|m|h) *` $number }}
{{- if not (regexMatch (printf "^(%s)+$" $part) $text) }}
  {{- fail (printf "%s must be a duration such as 500ms, 15s or 1m30s, or bare seconds" .name) }}
{{- end }}
{{- $seconds := 0.0 }}
{{- range regexFindAll $part $text -1 }}
  {{- $seconds = addf $seconds (mulf (regexFind $number .) (get $units (regexFind "[a-zµ]+" .))) }}
{{- end }}
{{- $seconds }}
{{- end }}

{{/* The hub's shutdown ceiling, as hub/src/ops/drain.rs has it, or a longer period that the values give. */}}
{{- define "hub.gracePeriod" -}}
{{- $seconds := dict }}
{{- range $name, $text := omit (include "hub.pinned" . | fromJson) "STREAMING_HUB_HTTP_LISTEN_ADDR" }}
  {{- $_ := set $seconds $name (include "hub.seconds" (dict "name" $name "text" $text) | float64) }}
{{- end }}
{{- $preStop := $seconds.STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT }}
{{- $timeout := $seconds.STREAMING_HUB_SHUTDOWN_TIMEOUT }}
{{- if lt $timeout 1.0 }}{{ fail "STREAMING_HUB_SHUTDOWN_TIMEOUT must be at least 1s" }}{{ end }}
{{- $sends := minf $timeout 55 }}
{{- $ceiling := addf $preStop $timeout $sends 15 | ceil | int64 }}
{{- $given := include "hub.text" .Values.streamingHub.terminationGracePeriodSeconds }}
{{- if and $given (lt (int64 $given) $ceiling) }}
  {{- fail (printf `streamingHub.terminationGracePeriodSeconds is %s, but the hub may need %d s to stop (%v pre-stop + %v timeout + %v for sends + 15): raise it, or leave it unset` $given $ceiling $preStop $timeout $sends) }}
{{- end }}
{{- $given | default $ceiling }}
{{- end }}
