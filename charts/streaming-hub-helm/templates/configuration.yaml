{{ include "hub.configuration" (dict "root" . "secrets" (include "hub.secrets" . | fromJson)) }}
