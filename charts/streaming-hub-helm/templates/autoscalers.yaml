{{- range $component := include "hub.roles" . | splitList " " }}
{{- with (get $.Values.streamingHub $component).autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "hub.metadata" (dict "root" $ "component" $component) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "hub.fullname" $ }}-{{ $component }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- range $resource, $target := dict "cpu" .targetCPUUtilizationPercentage "memory" .targetMemoryUtilizationPercentage }}
    {{- if $target }}
    - type: Resource
      resource:
        name: {{ $resource }}
        target: {type: Utilization, averageUtilization: {{ int $target }}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
