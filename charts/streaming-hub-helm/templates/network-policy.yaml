{{- with .Values.streamingHub.networkPolicy }}{{ if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "hub.metadata" (dict "root" $) }}
spec:
  podSelector:
    matchLabels: {{- include "hub.selector" (dict "root" $) | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http, protocol: TCP}]
      from: {{ toJson .httpFrom }}
    {{- if include "hub.metricsPort" $ }}
    - ports: [{port: metrics, protocol: TCP}]
      from: {{ toJson .metricsFrom }}
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}{{ end }}
