{{- $metrics := .Values.streamingHub.metrics | default dict }}
{{- $this := dict "root" . "component" "metrics" }}
{{- /* The operator's own `job` is the Service's name, which is the same for a hub in each namespace. */}}
{{- $job := printf "%s/%s" (include "hub.namespace" .) (include "hub.fullname" .) }}
{{- $rules := .Files.Get "files/alerts.yaml" }}
{{- with include "hub.metricsPort" . }}
{{- /* A Service of its own, so that the API's never exposes the metrics and each pod is scraped once. */}}
apiVersion: v1
kind: Service
{{ include "hub.metadata" $this }}
spec:
  clusterIP: None
  # A replica that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector: {{- include "hub.selector" (dict "root" $) | nindent 4 }}
  ports:
    - {name: metrics, port: {{ . }}, targetPort: metrics, protocol: TCP}
{{- end }}
{{- with $metrics.serviceMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "hub.metadata" (dict "root" $ "labels" .labels) }}
spec:
  selector:
    matchLabels: {{- include "hub.selector" $this | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ quote .interval }}
      relabelings: [{action: replace, targetLabel: job, replacement: {{ quote $job }}}]
{{- /* The rules then read this hub's series alone. */}}
{{- $rules = regexReplaceAll `(streaming_hub_\w+)(?:\{(.*?)\})?` $rules (printf `${1}{job="%s",${2}}` $job) }}
{{- end }}{{ end }}
{{- with $metrics.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "hub.metadata" (dict "root" $ "labels" .labels) }}
spec: {{- $rules | nindent 2 }}
{{- end }}{{ end }}
