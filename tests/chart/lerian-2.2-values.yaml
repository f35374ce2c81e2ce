# A model-made values file with the keys of Lerian's chart 2.2. postgres.rs tests the Postgres blocks.
global:
  scheduling:
    spread: {enabled: true, hostname: ScheduleAnyway, zone: "", maxSkew: 1, minDomains: 0, nodeTaintsPolicy: ""}
  datastores:
    kafka: {brokers: "kafka.example.com:9093", tls: "true", caCert: ca-of-kafka, saslMechanism: SCRAM-SHA-512, saslUsername: hub}
    mongo: {host: for-another-chart}
  auth: {address: "http://auth.example.com:4000"}
  observability:
    otlpEndpoint: https://otel.example.com:4317
    insecureExporter: false
    allowInsecureOtel: false
    deploymentEnvironment: staging
  multiTenant:
    enabled: true
    url: https://tenants.example.com
    redisHost: events.example.com
    redisPort: 6380
    redisTls: true
    redisCaCert: ca-of-events
aws:
  rolesAnywhere:
    enabled: true
    trustAnchorArn: arn:anchor
    profileArn: arn:profile
    roleArn: arn:role
    region: sa-east-1
    sessionDuration: 900
    certificateSecretName: ""
    sidecar:
      image: {repository: example/credential-helper, tag: 1, pullPolicy: Always}
      port: 9912
      resources: {limits: {memory: 64Mi}}
streamingHub:
  mode: split
  image: {repository: example/streaming-hub}
  imagePullSecrets: []
  health: {stack: go, drainSeconds: 15, shutdownSeconds: 20}
  ingress: {enabled: true, className: alb, hosts: [{host: hub.example.com}]}
  spread: {maxSkew: 2}
  licenseFile: {existingSecret: licence}
  rateLimit: {allowFailOpen: "true"}
  datastores:
    postgres: {host: db.example.com}
    redis: {host: "limits.example.com:6379"}
  configmap: {}
  extraEnvVars: {TRUSTED_PROXIES: 10.0.0.0/8, AUTH_M2M_INVERSION_ENABLED: true}
  secrets: {STREAMING_HUB_POSTGRES_DSN: "postgres://hub@db.example.com/hub", STREAMING_HUB_KAFKA_CA_CERT: "", LICENSE_KEY: ""}
  migrations:
    image: {repository: example/streaming-hub-migrations}
  ingest:
    spread: {zone: DoNotSchedule, minDomains: 3, nodeTaintsPolicy: Honor}
  delivery:
    topologySpreadConstraints: [{topologyKey: rack, whenUnsatisfiable: DoNotSchedule, maxSkew: 1}]
