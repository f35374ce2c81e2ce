{{- range $component := include "hub.roles" . | splitList " " }}
{{- with (get $.Values.streamingHub $component).pdb }}
{{- if .enabled }}
{{- $this := dict "root" $ "component" $component "annotations" .annotations }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "hub.metadata" $this }}
spec:
  {{- $most := include "hub.text" .maxUnavailable }}
  {{- $least := include "hub.text" .minAvailable }}
  {{- if and $least (not $most) }}
  minAvailable: {{ $least }}
  {{- else }}
  maxUnavailable: {{ $most | default 1 }}
  {{- end }}
  selector:
    matchLabels: {{- include "hub.selector" $this | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
