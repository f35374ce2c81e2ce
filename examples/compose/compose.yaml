# The hub with PostgreSQL and Kafka, for one machine: nothing here uses TLS. In this folder:
#
#   printf 'HUB_KEK=%s\nPOSTGRES_PASSWORD=%s\n' "$(openssl rand -hex 32)" "$(openssl rand -hex 16)" > .env
#   docker compose up --build --detach
#   docker compose exec hub streaming-hub keys create --scope tenant,producer,admin
#
# The API is then at http://127.0.0.1:8080, and Kafka at 127.0.0.1:9092.
name: streaming-hub

x-hub: &hub
  build:
    context: ../..
    args:
      BUILD_REVISION: ${BUILD_REVISION:-}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database: &database
  STREAMING_HUB_ENV: local
  STREAMING_HUB_POSTGRES_DSN: host=postgres user=hub dbname=hub
  STREAMING_HUB_ALLOW_INSECURE_DB_TLS: "true"
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as the top of compose.yaml shows}

services:
  hub:
    <<: *hub
    command: [serve]
    environment:
      <<: *database
      STREAMING_HUB_KEK_REF: HUB_KEK
      HUB_KEK: ${HUB_KEK:?set it in .env, as the top of compose.yaml shows}
      STREAMING_HUB_KAFKA_BROKERS: kafka:19092
      STREAMING_HUB_ALLOW_INSECURE_KAFKA: "true"
      # Lets a webhook go to another container, or to host.docker.internal.
      STREAMING_HUB_ALLOW_PRIVATE_SINKS: "true"
      # No load balancer needs time to notice.
      STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT: "0"
    # The hub's shutdown ceiling with these settings.
    stop_grace_period: 1m15s
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    depends_on:
      migrate: {condition: service_completed_successfully}
      kafka: {condition: service_started}

  migrate:
    <<: *hub
    command: [migrate]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: hub
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as the top of compose.yaml shows}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP: the server that makes the database listens only on a socket, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hub]
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:3.9.1
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]

volumes:
  postgres:
