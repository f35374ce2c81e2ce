{{- with .Values.streamingHub.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{- /* AWS's load balancer checks each pod itself, by default at a path that the hub does not answer with 200. */}}
{{- $defaults := eq (.className | default "") "alb" | ternary (dict "alb.ingress.kubernetes.io/healthcheck-path" "/readyz") dict }}
{{ include "hub.metadata" (dict "root" $ "annotations" (mergeOverwrite $defaults (.annotations | default dict))) }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tls }}
  tls: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    {{- range .hosts }}
    - host: {{ .host | default "" | trim | lower | quote }}
      http:
        paths:
          {{- range .paths | default (list (dict "path" "/v1")) }}
          - path: {{ quote .path }}
            pathType: {{ .pathType | default "Prefix" }}
            backend:
              service: {name: {{ include "hub.fullname" $ | quote }}, port: {name: http}}
          {{- end }}
    {{- end }}
{{- end }}
{{- end }}
