# docs/helm.md explains these values, and docs/settings.md lists the hub's settings.

# Objects are named after fullnameOverride, or else nameOverride, or else `streaming-hub`.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""

streamingHub:
  # `all` is one Deployment. `split` is two, `ingest` and `delivery`.
  mode: all

  image:
    # A placeholder: build the Dockerfile, push the image, and name it here.
    repository: streaming-hub
    # Empty means the chart's appVersion. A digest wins over the tag.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  imagePullSecrets: []

  common:
    # Settings for every role, by variable name. An empty one is left out, and a secret is refused.
    configmap: {}

  # Secret settings, from a Secret that exists before the install. Each of its keys becomes a variable.
  useExistingSecret: false
  existingSecretName: ""
  # Or else from here, by variable name.
  secrets: {}

  # How to reach Kafka and log in. Text may be replaced by {secretName, key}, from a Secret that exists.
  # `password`, `clientKey` and `clientSecret` take only that form.
  kafka:
    # host:port, as a list or with commas.
    brokers: null
    # Unset, it is true once any other field is given.
    tls: null
    # PEM: the brokers' CA, and the hub's own certificate and key.
    caCert: null
    clientCert: null
    clientKey: null
    # SCRAM-SHA-256, SCRAM-SHA-512, PLAIN or OAUTHBEARER.
    mechanism: null
    # For SCRAM and PLAIN.
    username: null
    password: null
    # For OAUTHBEARER, by client credentials.
    tokenUrl: null
    tokenCaCert: null
    clientId: null
    clientSecret: null
    scope: null

  # A container's `env` list, or a map of names to values. It wins over all of the above.
  extraEnvVars: null
  extraVolumes: []
  extraVolumeMounts: []
  # Beside the hub in its pods, and not in the migration Job's.
  extraContainers: []
  # For the hub's pods and the migration Job's. One with `restartPolicy: Always`, such as a database proxy, keeps
  # running beside them and lets the Job finish. That takes Kubernetes 1.29.
  initContainers: []
  # A container's `envFrom` list, for both too. The config map and the secrets above win over it.
  envFrom: []
  priorityClassName: ""

  portal:
    # The origin at which browsers reach the hub, the origins that may frame the portal, and the name in its header.
    publicUrl: ""
    frameAncestors: []
    title: ""

  # Serves the metrics to Prometheus, on a port and a Service of their own. The two below need the Prometheus Operator.
  metrics:
    enabled: false
    port: 9464
    # This turns the metrics on too.
    serviceMonitor: {enabled: false, interval: 30s, labels: {}}
    # The rules in files/alerts.yaml.
    prometheusRule: {enabled: false, labels: {}}

  # Closes every port of the hub's pods but the two above.
  networkPolicy:
    enabled: false
    # The peers that may reach the API, and the metrics. With none, anyone may.
    httpFrom: []
    metricsFrom: []
    # Egress rules, to which DNS is added. With none, the hub may reach anything.
    egress: []

  telemetry:
    # Exports over OTLP to port 4317 of the pod's node.
    enabled: false

  # Runs `streaming-hub migrate` before each install, upgrade and Argo CD sync.
  migrations:
    enabled: true
    # The DSN of the role that owns the tables, if the hub serves as another. From a Secret:
    useExistingSecret: false
    existingSecretName: ""
    existingSecretKey: STREAMING_HUB_POSTGRES_DSN
    # Or else from here:
    ownerDsn: ""
    # The role that the hub serves as, for `migrate --grant`.
    grant: ""
    backoffLimit: 3
    activeDeadlineSeconds: 600
    ttlSecondsAfterFinished: 600
    annotations: {}
    podAnnotations: {}
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {cpu: 250m, memory: 256Mi}

  service:
    type: ClusterIP
    port: 8080
    annotations: {}

  ingress:
    enabled: false
    className: nginx
    annotations: {}
    # Each is {host, paths}. A host without `paths` exposes /v1 only.
    hosts: []
    tls: []

  serviceAccount:
    create: true
    name: ""
    annotations: {}
    automountServiceAccountToken: false

  # Unset, it is the longest that the hub can take to stop: 80 with the default settings. Less is refused.
  terminationGracePeriodSeconds: null

  # The hub listens only once it has compiled the operator's plugins.
  startupProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 90}
  livenessProbe: {periodSeconds: 20, timeoutSeconds: 5, failureThreshold: 3}
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 2}

  podSecurityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    runAsUser: 65532
    runAsGroup: 65532
    runAsNonRoot: true
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}

  annotations: {}
  podAnnotations: {}
  podLabels: {}
  revisionHistoryLimit: 10
  deploymentStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}

  # A role may have its own of each of these five.
  nodeSelector: {}
  tolerations: null
  affinity: {}
  # One without a labelSelector counts the role's own pods.
  topologySpreadConstraints: []
  # Or else a short form, such as {hostname: ScheduleAnyway, zone: DoNotSchedule, maxSkew: 1}.
  spread: {}

  all:
    # Unused while autoscaling is enabled.
    replicaCount: 1
    poolMaxOpenConns: 25
    poolMaxIdleConns: 12
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {cpu: 500m, memory: 512Mi}
    autoscaling:
      enabled: false
      minReplicas: 1
      maxReplicas: 3
      targetCPUUtilizationPercentage: 80
      targetMemoryUtilizationPercentage: 80
    # With neither bound set, one pod at a time may be evicted.
    pdb:
      enabled: false
      minAvailable: null
      maxUnavailable: null
      annotations: {}

  ingest:
    replicaCount: 1
    poolMaxOpenConns: 8
    poolMaxIdleConns: 4
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {cpu: 500m, memory: 512Mi}
    autoscaling:
      enabled: false
      minReplicas: 1
      maxReplicas: 4
      targetCPUUtilizationPercentage: 80
      targetMemoryUtilizationPercentage: 80
    pdb:
      enabled: false
      minAvailable: null
      maxUnavailable: null
      annotations: {}

  delivery:
    replicaCount: 1
    poolMaxOpenConns: 16
    poolMaxIdleConns: 10
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {cpu: 500m, memory: 512Mi}
    autoscaling:
      enabled: false
      minReplicas: 1
      maxReplicas: 4
      targetCPUUtilizationPercentage: 80
      targetMemoryUtilizationPercentage: 80
    pdb:
      enabled: false
      minAvailable: null
      maxUnavailable: null
      annotations: {}

postgres:
  # Mounts a CA at /etc/streaming-hub/postgres-ca/bundle.pem, for a DSN's `sslrootcert`.
  caBundle:
    enabled: false
    pem: ""
    # Or else from this key of a ConfigMap or a Secret.
    existingConfigMap: ""
    existingSecret: ""
    key: bundle.pem
