{{/*
What `global.externalPostgresDefinitions` adds to the migration Job: the `container` that creates the
database and its role first, and the `secrets` that the Job's own Secret must hold for it. Empty if it is off.
*/}}
{{- define "hub.bootstrap" -}}
{{- $values := (.Values.global).externalPostgresDefinitions | default dict }}
{{- $given := include "hub.leaves" $values | fromJson }}
{{- $job := .Values.streamingHub.migrations }}
{{- $env := list }}
{{- $secrets := dict }}
{{- $missing := list }}
{{- range list (list "postgresAdminLogin" "PGPASSWORD" "DB_ADMIN_PASSWORD") (list "hubCredentials" "HUB_PASSWORD" "DB_PASSWORD_HUB") }}
  {{- $block := first . }}
  {{- $secret := get $given (print $block ".useExistingSecret.name") }}
  {{- if not $secret }}
    {{- $secret = print (include "hub.fullname" $) "-migrations" }}
    {{- $_ := set $secrets (last .) (get $given (print $block ".password")) }}
    {{- if not (get $secrets (last .)) }}{{ $missing = append $missing $block }}{{ end }}
  {{- end }}
  {{- $env = append $env (dict "name" (index . 1) "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" (last .)))) }}
{{- end }}
{{- if and $values.enabled $job.enabled (lt (len $missing) 2) }}
{{- range $missing }}
  {{- fail (printf "global.externalPostgresDefinitions.%s needs a password or useExistingSecret.name" .) }}
{{- end }}
{{- $plain := dict
  "PGHOST" (get $given "connection.host" | default "streaming-hub-postgresql")
  "PGPORT" (get $given "connection.port" | default "5432")
  "PGDATABASE" "postgres"
  "PGCONNECT_TIMEOUT" "10"
  "HUB_DATABASE" ($given.database | default "streaming-hub")
  "HUB_ROLE" ($given.role | default "streaming-hub") }}
{{- with get $given "postgresAdminLogin.useExistingSecret.name" }}
  {{- $env = append $env (dict "name" "PGUSER" "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "DB_USER_ADMIN"))) }}
{{- else }}
  {{- $_ := set $plain "PGUSER" (get $given "postgresAdminLogin.username" | default "postgres") }}
{{- end }}
{{- if .Values.postgres.caBundle.enabled }}
  {{- $_ := merge $plain (dict "PGSSLMODE" "verify-full" "PGSSLROOTCERT" "/etc/streaming-hub/postgres-ca/bundle.pem") }}
{{- end }}
{{- range $name, $value := $plain }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end }}
{{- $container := mergeOverwrite (include "hub.container" . | fromYaml) (dict
  "name" "create-database"
  "image" ($given.image | default "postgres:17")
  "command" (list "sh" "-c" (.Files.Get "create-database.sh"))
  "env" $env
  "resources" $job.resources) }}
{{- toJson (dict "container" $container "secrets" $secrets) }}
{{- else }}
{{- toJson dict }}
{{- end }}
{{- end }}
