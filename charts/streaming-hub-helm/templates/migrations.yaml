{{- /*
On a first install a hook runs before any ordinary object of the release exists, and on an upgrade it would
find the old ones. So the Job has its own copies, which are earlier hooks, and not the chart's ServiceAccount.
*/}}
{{- define "hub.hook" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: {{ quote .order }}
helm.sh/hook-delete-policy: before-hook-creation{{ if .transient }},hook-succeeded{{ end }}
argocd.argoproj.io/hook: PreSync
argocd.argoproj.io/sync-wave: {{ quote .order }}
argocd.argoproj.io/hook-delete-policy: BeforeHookCreation{{ if .transient }},HookSucceeded{{ end }}
{{- end }}

{{- $hub := .Values.streamingHub }}
{{- $job := $hub.migrations }}
{{- if $job.enabled }}
{{- $name := print (include "hub.fullname" .) "-migrations" }}
{{- $dsn := "STREAMING_HUB_POSTGRES_DSN" }}
{{- $extra := include "hub.extraEnv" . | fromJsonArray }}
{{- $needed := `^(STREAMING_HUB_(ENV$|ALLOW_INSECURE_DB_TLS$|POSTGRES_|PARTITION_)|PG|SSL_CERT_)` }}

{{- /* It gets what `migrate` reads, and what an entry of extraEnvVars is put together from. */}}
{{- $secrets := dict }}
{{- range $key, $value := include "hub.secrets" . | fromJson }}
  {{- if or (regexMatch $needed $key) (contains (printf "$(%s)" $key) (toJson $extra)) }}
    {{- $_ := set $secrets $key $value }}
  {{- end }}
{{- end }}
{{- with trim $job.ownerDsn }}{{ $_ := set $secrets $dsn . }}{{ end }}
{{- $bootstrap := include "hub.bootstrap" . | fromJson }}
{{- $secrets = merge $secrets ($bootstrap.secrets | default dict) }}
{{- $env := list }}
{{- range $extra }}
  {{- $replaced := and (eq .name $dsn) (or $job.ownerDsn $job.useExistingSecret) }}
  {{- if and (not $replaced) (or (regexMatch $needed .name) (contains (printf "$(%s)" .name) (toJson $extra))) }}
    {{- $env = append $env . }}
  {{- end }}
{{- end }}
{{- if $job.useExistingSecret }}
  {{- $reference := dict "name" $job.existingSecretName "key" $job.existingSecretKey }}
  {{- $env = append $env (dict "name" $dsn "valueFrom" (dict "secretKeyRef" $reference)) }}
{{- end }}

{{- $before := include "hub.hook" (dict "order" -5 "transient" true) | fromYaml }}
{{ include "hub.configuration" (dict "root" . "component" "migrations" "annotations" $before "secrets" $secrets) }}
---
apiVersion: batch/v1
kind: Job
{{- $annotations := mergeOverwrite (include "hub.hook" (dict "order" -1) | fromYaml) $job.annotations }}
{{ include "hub.metadata" (dict "root" . "component" "migrations" "annotations" $annotations) }}
spec:
  {{- pick $job "backoffLimit" "activeDeadlineSeconds" "ttlSecondsAfterFinished" | toYaml | nindent 2 }}
  template:
    metadata:
      # Under a name of its own, so that no Service selects it.
      {{- $labels := include "hub.selector" (dict "root" . "component" "migrations") | fromYaml }}
      {{- $_ := set $labels "app.kubernetes.io/name" (print (include "hub.name" .) "-migrations") }}
      labels: {{- include "hub.strings" (merge $labels $hub.podLabels) | nindent 8 }}
      {{- with $job.podAnnotations }}
      annotations: {{- include "hub.strings" . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- if not $hub.serviceAccount.create }}
      serviceAccountName: {{ include "hub.serviceAccountName" . | quote }}
      {{- end }}
      automountServiceAccountToken: false
      {{- $pod := include "hub.pod" (dict "root" . "role" dict "owner" $name) | fromYaml }}
      {{- /* Rules that keep the hub's pods apart could leave no node for this one. */}}
      {{- with $pod.affinity }}{{ $_ := set $pod "affinity" (pick . "nodeAffinity") }}{{ end }}
      {{- with $bootstrap.container }}{{ $_ := set $pod "initContainers" (append ($pod.initContainers | default list) .) }}{{ end }}
      {{- toYaml $pod | nindent 6 }}
      containers:
        - name: migrate
          {{- include "hub.container" . | nindent 10 }}
          args: [migrate{{ with trim $job.grant }}, --grant, {{ quote . }}{{ end }}]
          envFrom:
            {{- with $hub.envFrom }}{{ toYaml . | nindent 12 }}{{ end }}
            - configMapRef: {name: {{ quote $name }}}
            {{- if $hub.useExistingSecret }}
            - secretRef: {name: {{ quote $hub.existingSecretName }}, optional: {{ or $job.useExistingSecret (not (empty $job.ownerDsn)) }}}
            {{- end }}
            {{- if $secrets }}
            - secretRef: {name: {{ quote $name }}}
            {{- end }}
          {{- with $env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml $job.resources | nindent 12 }}
{{- end }}
