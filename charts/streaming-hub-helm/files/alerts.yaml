# Prometheus alert rules for the hub's metrics, scraped or sent over OTLP. `job` is one hub, and `instance` one of
# its replicas. The thresholds are a start: fit them to your traffic.
groups:
  # streaming_hub_readiness has a series for each check of /readyz: 0 Ready, 1 Degraded, 2 Down, 3 NotReady.
  - name: streaming-hub-readiness
    rules:
      - alert: StreamingHubAbsent
        expr: absent(streaming_hub_readiness)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica reports metrics.
          description: Look at the pods' logs, and then at the scrape or the collector.

      - alert: StreamingHubPostgresDown
        expr: streaming_hub_readiness{check="postgres"} == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot reach Postgres.
          description: It stores and sends nothing. Events wait in Kafka, and HTTP producers get 503.

      - alert: StreamingHubConsumerDown
        expr: streaming_hub_readiness{check="consumer"} == 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica's Kafka consumer has died, or has never reached a broker.
          description: /readyz gives the cause. Events wait in Kafka for as long as their topic keeps them.

      - alert: StreamingHubBrokerUnreachable
        expr: streaming_hub_readiness{check="consumer"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A replica has lost its Kafka brokers.
          description: /readyz gives the cause. Events wait in Kafka, and HTTP and the deliveries go on.

      - alert: StreamingHubPartitionsRunningOut
        expr: max by (job) (streaming_hub_readiness{check="partitions"}) == 1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: Under half of the future weeks have their partitions.
          description: The log says why the partition job fails. `streaming-hub migrate` also creates them.

      - alert: StreamingHubDegraded
        expr: streaming_hub_readiness{check!~"partitions|consumer"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.check }} check of a replica is Degraded.
          description: The replica still works. /readyz gives the cause.

      # The last value of a replica that has stopped can linger for five minutes.
      - alert: StreamingHubStuckDraining
        expr: streaming_hub_readiness{check="shutdown"} == 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica has been NotReady for far longer than a shutdown takes.
          description: Its log names each stage as it stops. Check the shutdown settings.

  - name: streaming-hub-ingest
    rules:
      # Every replica that ingests reports the whole group, so these two take the maximum.
      - alert: StreamingHubLagGrowing
        expr: |
          max by (job, topic) (streaming_hub_consumer_lag_records) > 10000
          and max by (job, topic) (streaming_hub_consumer_lag_records)
            >= max by (job, topic) (streaming_hub_consumer_lag_records offset 10m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hub is {{ $value | humanize }} records behind on {{ $labels.topic }}, and not catching up.
          description: Add ingest replicas, up to the number of partitions, unless commits are slow.

      - alert: StreamingHubPartitionStalled
        expr: max by (job, topic) (streaming_hub_consumer_stalled_partitions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} have records to read and do not move."
          description: The progress check of /readyz gives each partition and its offset.

      # A counter appears with its first increment, which `increase` does not see. It is new only if it was missing
      # for ten minutes on end, since a scrape may fail.
      - alert: StreamingHubRecordsRejected
        expr: |
          increase(streaming_hub_ingest_events_total{outcome="rejected"}[15m]) > 0
          or (streaming_hub_ingest_events_total{outcome="rejected"}
            unless last_over_time(streaming_hub_ingest_events_total{outcome="rejected"}[10m] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: Records were not usable as events.
          description: GET /admin/rejected has each one, with the reason.

      - alert: StreamingHubEventsConflict
        expr: |
          increase(streaming_hub_ingest_events_total{outcome="conflict"}[15m]) > 0
          or (streaming_hub_ingest_events_total{outcome="conflict"}
            unless last_over_time(streaming_hub_ingest_events_total{outcome="conflict"}[10m] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: Producers reused the source and id of stored events for other content.
          description: Those events were not delivered. GET /admin/rejected?reason=conflict has each one.

      - alert: StreamingHubDeadLetters
        expr: |
          increase(streaming_hub_dead_letters_total[15m]) > 0
          or (streaming_hub_dead_letters_total
            unless last_over_time(streaming_hub_dead_letters_total[10m] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: Producers gave up on events, and wrote them to their dead-letter topics.
          description: The hub never delivers those. GET /admin/dlq has each one, with the cause.

      - alert: StreamingHubTopicReplaced
        expr: |
          increase(streaming_hub_consumer_restarts_total[1h]) > 0
          or (streaming_hub_consumer_restarts_total
            unless last_over_time(streaming_hub_consumer_restarts_total[10m] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: The topic {{ $labels.topic }} was deleted, or its log has shrunk.
          description: Whatever the hub had not read of it is gone. Look at its lag just before, and ask the producer.

      - alert: StreamingHubRecordsLost
        expr: |
          increase(streaming_hub_consumer_lost_records_total[1h]) > 0
          or (streaming_hub_consumer_lost_records_total
            unless last_over_time(streaming_hub_consumer_lost_records_total[10m] offset 1h))
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted about {{ $value | humanize }} records of {{ $labels.topic }} before the hub read them.
          description: The log gives the partition and the offsets. Ask the producer to publish those events again.

      - alert: StreamingHubCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(streaming_hub_ingest_commit_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of ingest batches take over a second to commit.
          description: Look at the database's disk, CPU and locks.

      - alert: StreamingHubPoolExhausted
        expr: |
          streaming_hub_pool_connections{state="used"}
            >= ignoring (state) streaming_hub_pool_connections{state="max"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica uses every connection that it may open.
          description: If Postgres has room, raise STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS.

  - name: streaming-hub-delivery
    rules:
      # Every replica reports the whole hub's backlog, so this takes the maximum.
      - alert: StreamingHubBacklogGrowing
        expr: |
          max by (job) (streaming_hub_backlog_jobs) > 100000
          and max by (job) (streaming_hub_backlog_jobs) > max by (job) (streaming_hub_backlog_jobs offset 15m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backlog is {{ $value | humanize }} jobs, and growing.
          description: Look for an open breaker or a paused subscription before adding delivery replicas.

      - alert: StreamingHubDeliverySlow
        expr: histogram_quantile(0.5, sum by (job, le) (rate(streaming_hub_delivery_latency_seconds_bucket[5m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Half of all deliveries arrive over a minute after their event.
          description: A subscription that is catching up can cause this. If none is, add delivery replicas.

      - alert: StreamingHubAttemptsFailing
        expr: |
          sum by (job) (rate(streaming_hub_delivery_attempts_total{outcome="retry"}[10m]))
            / sum by (job) (rate(streaming_hub_delivery_attempts_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over half of all attempts fail.
          description: If many subscriptions are affected, check the way out, such as DNS and the proxy.

      - alert: StreamingHubJobsGivenUp
        expr: |
          increase(streaming_hub_delivery_attempts_total{outcome=~"failed|expired"}[15m]) > 0
          or (streaming_hub_delivery_attempts_total{outcome=~"failed|expired"}
            unless last_over_time(streaming_hub_delivery_attempts_total{outcome=~"failed|expired"}[10m] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: Jobs ended as {{ $labels.outcome }}.
          description: The subscription's deliveries have each attempt.

      - alert: StreamingHubBreakersOpen
        expr: sum by (job) (streaming_hub_open_breakers) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The endpoints of {{ $value }} subscriptions keep failing.
          description: Their jobs wait and spend no retries.

      - alert: StreamingHubJobsHeld
        expr: max by (job) (streaming_hub_stopped_subscriptions{cause="held"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} subscriptions have jobs that the hub cannot even try."
          description: GET /admin/subscriptions?failing=true gives each one's reason, and names the event.

      - alert: StreamingHubSubscriptionsDisabled
        expr: max by (job) (streaming_hub_stopped_subscriptions{cause="disabled"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} subscriptions are disabled."
          description: Their jobs wait until their tenants resume them.

      - alert: StreamingHubPluginsFailing
        expr: |
          sum by (job, hook) (rate(streaming_hub_plugin_calls_total{outcome="error"}[10m]))
            / sum by (job, hook) (rate(streaming_hub_plugin_calls_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the {{ $labels.hook }} calls of plugins fail.
          description: Nothing is sent for a failed call. Its attempt has the plugin's message and log.

      - alert: StreamingHubPluginsNotLoading
        expr: sum by (job) (rate(streaming_hub_plugin_load_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hub cannot load a stored plugin, so its subscriptions' jobs wait.
          description: The log names the plugin and the cause. If it is the time, raise PLUGIN_COMPILE_TIMEOUT.

  - name: streaming-hub-drift
    rules:
      # This fires also while the consumer has not come to the gap, and for a day after it has.
      - alert: StreamingHubRecordsDeletedUnread
        expr: max by (job) (max_over_time(streaming_hub_drift_retention_breaches{status="passed"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records before the hub read them.
          description: /admin/drift has the topic and the count. Ask its producer to publish those events again.

      - alert: StreamingHubRetentionNearing
        expr: max by (job) (streaming_hub_drift_retention_breaches{status="nearing"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Unread records have used most of their topic's retention.
          description: /admin/drift names the topic. Raise its retention, and then mend the lag.

      - alert: StreamingHubTenantsUnserved
        expr: max by (job) (streaming_hub_drift_unserved_tenants) > 0
        labels: {severity: warning}
        annotations:
          summary: Events were stored for {{ $value }} tenants that nobody can read them for.
          description: /admin/drift names them. Look for a producer that misspells a tenant, and at TENANT_ID.

      - alert: StreamingHubTopicsUnread
        expr: max by (job) (streaming_hub_drift_unread_topics) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Manifests name {{ $value }} topics that the hub does not read.
          description: /admin/drift names them. Check KAFKA_TOPICS and the ACLs.
