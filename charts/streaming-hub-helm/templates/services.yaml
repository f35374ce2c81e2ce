{{- $service := .Values.streamingHub.service }}
{{- /* Every role serves the whole API, so the first Service spans them all. Each role also has its own. */}}
{{- range $component := prepend (include "hub.roles" . | splitList " ") "" }}
{{- $this := dict "root" $ "component" $component "annotations" $service.annotations }}
---
apiVersion: v1
kind: Service
{{ include "hub.metadata" $this }}
spec:
  type: {{ empty $component | ternary $service.type "ClusterIP" }}
  selector: {{- include "hub.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: {{ int $service.port }}, targetPort: http, protocol: TCP}
{{- end }}
