{{/* The `topologySpreadConstraints` of a role's pod. Takes `root` and `component`. */}}
{{- define "hub.spread" -}}
{{- $hub := .root.Values.streamingHub }}
{{- $role := get $hub .component }}
{{- $given := $role.topologySpreadConstraints | default $hub.topologySpreadConstraints | default list }}
{{- $layers := compact (list ((.root.Values.global).scheduling).spread $hub.spread $role.spread) }}
{{- $spread := dict "enabled" true "hostname" "ScheduleAnyway" "maxSkew" 1 }}
{{- range $layers }}
  {{- range $field, $value := . }}{{ if not (kindIs "invalid" $value) }}{{ $_ := set $spread $field $value }}{{ end }}{{ end }}
{{- end }}
{{- if and $layers $spread.enabled (not $given) }}
  {{- range $field, $label := dict "hostname" "kubernetes.io/hostname" "zone" "topology.kubernetes.io/zone" }}
    {{- with get $spread $field }}
      {{- /* Only pods of the same revision count, or the old ones could keep a rollout from starting. */}}
      {{- $constraint := dict "topologyKey" $label "whenUnsatisfiable" . "maxSkew" $spread.maxSkew "matchLabelKeys" (list "pod-template-hash") }}
      {{- if and $spread.minDomains (eq . "DoNotSchedule") }}{{ $_ := set $constraint "minDomains" $spread.minDomains }}{{ end }}
      {{- with $spread.nodeTaintsPolicy }}{{ $_ := set $constraint "nodeTaintsPolicy" . }}{{ end }}
      {{- $given = append $given $constraint }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* A constraint without a selector would count no pod. */}}
{{- $own := dict "labelSelector" (dict "matchLabels" (include "hub.selector" . | fromYaml)) }}
{{- $constraints := list }}
{{- range $given }}{{ $constraints = append $constraints (hasKey . "labelSelector" | ternary . (merge dict . $own)) }}{{ end }}
{{- toJson $constraints }}
{{- end }}
