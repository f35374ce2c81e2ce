# A model-made values file with the keys of Lerian's chart, from its early and its later releases.
global:
  auth: {enabled: true}
  datastores:
    kafka: {brokers: "shared.example.com:9093", tls: "true"}
  scheduling:
    spread: {enabled: true, hostname: ScheduleAnyway}
  externalPostgresDefinitions: {enabled: true, database: hub}
aws:
  rolesAnywhere: {enabled: true}
streaming-hub:
  image: {tag: 1.0.1}
streamingHub:
  mode: split
  image: {repository: example/streaming-hub, tag: "", pullPolicy: Always}
  imagePullSecrets: [{name: pull}]
  terminationGracePeriodSeconds: 80
  deploymentStrategy: {type: Recreate}
  podSecurityContext: {}
  livenessProbe: {initialDelaySeconds: 15, successThreshold: 1}
  tolerations: {}
  health: {stack: go}
  rateLimit: {max: 100}
  licenseFile: {existingSecret: ""}
  telemetry: {enabled: true}
  serviceAccount: {name: events, annotations: {example.com/role: hub}}
  ingress:
    enabled: true
    hosts: [{host: hub.example.com, paths: [{path: /, pathType: Prefix}]}]
    tls: [{secretName: hub-tls, hosts: [hub.example.com]}]
  datastores:
    kafka: {brokers: "own.example.com:9093"}
  common:
    configmap:
      STREAMING_HUB_LOG_LEVEL: info
      STREAMING_HUB_RECONCILER_INTERVAL: 600
      OTEL_EXPORTER_OTLP_ENDPOINT: ""
  configmap:
    STREAMING_HUB_LOG_LEVEL: debug
  extraEnvVars:
    - {name: STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS, value: 10}
  secrets:
    STREAMING_HUB_POSTGRES_DSN: postgres://hub:example@db.example.com/hub
    STREAMING_HUB_KEK_REF: HUB_KEK
    STREAMING_HUB_DEV_KEK: ""
    HUB_KEK: example
  migrations:
    enabled: true
    image: {repository: example/streaming-hub-migrations}
  ingest:
    nodeSelector: {pool: ingest}
    tolerations: []
    pdb: {enabled: true, minAvailable: 1, maxUnavailable: 1}
    autoscaling: {enabled: true, minReplicas: 2}
