{{- $hub := .Values.streamingHub }}
{{- $name := include "hub.fullname" . }}
{{- $secrets := include "hub.secrets" . | fromJson }}
{{- /* A change to any of these replaces the pods. */}}
{{- $checksum := list (include "hub.settings" .) $secrets .Values.postgres.caBundle | toJson | sha256sum }}
{{- $helper := include "hub.rolesAnywhere" . | fromJson }}
{{- range $component := include "hub.roles" . | splitList " " }}
{{- $role := get $hub $component }}
{{- $this := dict "root" $ "component" $component "annotations" $hub.annotations }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "hub.metadata" $this }}
spec:
  {{- if not $role.autoscaling.enabled }}
  replicas: {{ int $role.replicaCount }}
  {{- end }}
  revisionHistoryLimit: {{ int $hub.revisionHistoryLimit }}
  {{- $strategy := $hub.deploymentStrategy }}
  strategy: {{- eq $strategy.type "Recreate" | ternary (pick $strategy "type") $strategy | toYaml | nindent 4 }}
  selector:
    matchLabels: {{- include "hub.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hub.strings" (merge (include "hub.selector" $this | fromYaml) $hub.podLabels) | nindent 8 }}
      annotations: {{- include "hub.strings" (merge (dict "checksum/configuration" $checksum) $hub.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "hub.serviceAccountName" $ | quote }}
      automountServiceAccountToken: {{ $hub.serviceAccount.automountServiceAccountToken }}
      # The hub waits out the pre-stop window itself, so there is no preStop hook.
      terminationGracePeriodSeconds: {{ include "hub.gracePeriod" $ }}
      {{- include "hub.pod" (dict "root" $ "role" $role "owner" $name "volume" $helper.volume) | nindent 6 }}
      {{- with include "hub.spread" $this | fromJsonArray }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: streaming-hub
          {{- include "hub.container" $ | nindent 10 }}
          ports:
            - {name: http, containerPort: {{ include "hub.port" $ }}, protocol: TCP}
            {{- with include "hub.metricsPort" $ }}
            - {name: metrics, containerPort: {{ . }}, protocol: TCP}
            {{- end }}
          envFrom:
            {{- with $hub.envFrom }}{{ toYaml . | nindent 12 }}{{ end }}
            - configMapRef: {name: {{ quote $name }}}
            {{- if or $hub.useExistingSecret $secrets }}
            - secretRef: {name: {{ include "hub.secretName" $ | quote }}}
            {{- end }}
          env: {{- include "hub.env" $this | nindent 12 }}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- with get $hub $probe }}
          {{ $probe }}: {{- merge (dict "httpGet" (dict "path" (.path | default $path) "port" "http")) (omit . "path") | toYaml | nindent 12 }}
          {{- end }}
          {{- end }}
          resources: {{- toYaml $role.resources | nindent 12 }}
        {{- with append ($hub.extraContainers | default list) $helper.container | compact }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
