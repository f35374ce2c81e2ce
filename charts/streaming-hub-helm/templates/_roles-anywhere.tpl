{{/*
What `aws.rolesAnywhere` adds to a role's pod: the `container` of AWS's credential helper, the `volume` with
its certificate, and the `endpoint` on loopback at which the hub gets its AWS identity. Empty if it is off.
*/}}
{{- define "hub.rolesAnywhere" -}}
{{- $values := (.Values.aws).rolesAnywhere | default dict }}
{{- $has := include "hub.given" . | fromJson }}
{{- $arns := list $values.trustAnchorArn $values.profileArn $values.roleArn }}
{{- if and $values.enabled (compact $arns) (not $has.AWS_EC2_METADATA_SERVICE_ENDPOINT) }}
{{- $given := include "hub.leaves" $values | fromJson }}
{{- range list "trustAnchorArn" "profileArn" "roleArn" "sidecar.image.repository" }}
  {{- if not (hasKey $given .) }}{{ fail (printf "aws.rolesAnywhere.%s is required while rolesAnywhere is enabled" .) }}{{ end }}
{{- end }}
{{- $port := get $given "sidecar.port" | default "9911" }}
{{- $container := dict
  "name" "aws-signing-helper"
  "image" (print (get $given "sidecar.image.repository") ":" (get $given "sidecar.image.tag" | default "latest"))
  "imagePullPolicy" (get $given "sidecar.image.pullPolicy" | default "IfNotPresent")
  "args" (list "serve" "--port" $port "--certificate" "/certs/tls.crt" "--private-key" "/certs/tls.key"
    "--trust-anchor-arn" $given.trustAnchorArn "--profile-arn" $given.profileArn "--role-arn" $given.roleArn
    "--session-duration" ($given.sessionDuration | default "3600"))
  "volumeMounts" (list (dict "name" "iam-certs" "mountPath" "/certs" "readOnly" true))
  "securityContext" .Values.streamingHub.securityContext
  "resources" ($values.sidecar.resources | default (dict "requests" (dict "cpu" "10m" "memory" "64Mi") "limits" (dict "memory" "128Mi"))) }}
{{- /* Without a region, the helper takes the trust anchor's. */}}
{{- with $given.region }}{{ $_ := set $container "args" (concat $container.args (list "--region" .)) }}{{ end }}
{{- $secret := $given.certificateSecretName | default (print (include "hub.fullname" .) "-iam-tls") }}
{{- $volume := dict "name" "iam-certs" "secret" (dict "secretName" $secret) }}
{{- toJson (dict "container" $container "volume" $volume "endpoint" (print "http://127.0.0.1:" $port)) }}
{{- else }}
{{- toJson dict }}
{{- end }}
{{- end }}
