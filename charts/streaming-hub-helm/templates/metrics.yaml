{{- $metrics := .Values.streamingHub.metrics | default dict }}
{{- $this := dict "root" . "component" "metrics" }}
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
    - {port: metrics, path: /metrics, interval: {{ quote .interval }}}
{{- end }}{{ end }}
{{- with $metrics.prometheusRule }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "hub.metadata" (dict "root" $ "labels" .labels) }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}
