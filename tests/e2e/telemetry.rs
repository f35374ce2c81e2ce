//! Metrics, traces and logs, as an OTLP receiver gets them.

use hub_tests::*;
use opentelemetry_proto::tonic::trace::v1::Span;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PRODUCER_SPAN: &str = "00f067aa0ba902b7";

fn traceparent() -> String {
    format!("00-{TRACE}-{PRODUCER_SPAN}-01")
}

pub fn exporting(setup: Setup, endpoint: &str) -> Setup {
    let often = ["OTEL_METRIC_EXPORT_INTERVAL", "OTEL_BSP_SCHEDULE_DELAY", "OTEL_BLRP_SCHEDULE_DELAY"];
    let setup = often.iter().fold(setup, |setup, name| setup.with_plain(name, 300));
    setup.with_plain("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
}

async fn span(collector: &Collector, name: &str, event: &str) -> Span {
    let is_wanted =
        |span: &Span| span.name == name && labels(&span.attributes)["cloudevents.event_id"] == event;
    eventually(&format!("the {name} span arrives"), async || collector.spans().into_iter().find(is_wanted))
        .await
}

async fn all_three_signals_arrive(collector: &Collector, endpoint: &str) {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let setup = exporting(Setup::new().await.with_kafka(&kafka), endpoint)
        .with("TENANT_ID", "acme")
        .with("LOG_LEVEL", "debug")
        .with_plain("OTEL_EXPORTER_OTLP_HEADERS", "x-token=hush-collector")
        .with_plain("OTEL_RESOURCE_SERVICE_NAME", "hub-under-test")
        .with_plain("OTEL_RESOURCE_ATTRIBUTES", "team=payments,service.instance.id=pod-7");
    let mut hub = setup.start().await;
    hub.upload("redact", &plugins::bundled("redact")).await;
    let sink = json!({"headers": {"Authorization": "hush-header"}});
    let redact = json!([{"plugin": "redact", "config": {"remove": ["/note"]}}]);
    let url = format!("{}/?token=hush-query", receiver.url);
    let subscription = hub.subscribe(&url, json!({"sink": sink, "transform": redact})).await;
    let id = subscription.path.rsplit('/').next().unwrap();
    receiver.behave(|got| Answer::Status(if got.id() == "refused" { 500 } else { 204 }));
    hub.patch(&subscription.path, json!({"delivery": {"retry_schedule": ["1h"]}})).await.expect(200);

    let record = Record::ledger("traced").with("ce-tenantid", "acme").with("traceparent", traceparent());
    kafka.produce([record.clone(), record, Record::ledger("no id").with("ce-id", Value::Null)]).await;
    let mut refused = event("refused");
    refused["data"] = json!({"card": "hush-data"});
    hub.publish([refused]).await;

    // One trace, from the producer to the webhook.
    let (ingest, deliver) =
        (span(collector, "ingest", "traced").await, span(collector, "deliver", "traced").await);
    for span in [&ingest, &deliver] {
        assert_eq!([&span.trace_id, &span.parent_span_id].map(hex::encode), [TRACE, PRODUCER_SPAN]);
        assert_eq!(labels(&span.attributes)["tenant"], "acme");
    }
    assert_eq!(labels(&deliver.attributes)["subscription"], id);
    let sent = format!("00-{TRACE}-{}-01", hex::encode(&deliver.span_id));
    assert_eq!(receiver.events(1).await[0].header("traceparent"), sent);
    assert_contains(span(collector, "deliver", "refused").await.status.unwrap().message, "answered 500");

    for (transport, outcome) in
        [("kafka", "accepted"), ("kafka", "duplicate"), ("kafka", "rejected"), ("http", "accepted")]
    {
        collector.reads("ingest_events_total", &[("transport", transport), ("outcome", outcome)], 1).await;
    }
    collector.reads("delivery_attempts_total", &[("outcome", "delivered")], 1).await;
    collector.reads("delivery_attempts_total", &[("outcome", "retry")], 1).await;
    collector.reads("delivery_duration_seconds", &[], 2).await;
    collector.reads("delivery_latency_seconds", &[], 1).await;
    collector.reads("plugin_calls_total", &[("hook", "transform"), ("outcome", "ok")], 2).await;
    collector.reads("consumer_lag_records", &[("topic", TOPIC)], 0).await;
    collector.reads("pool_connections", &[("state", "max")], 25).await;
    collector.reads("readiness", &[("check", "postgres")], 0).await;

    hub.stop().await;
    let page = std::fs::read_to_string(repository().join("docs/telemetry.md")).unwrap();
    for (name, labels) in collector.series().into_keys() {
        assert!(page.contains(&format!("| `{name}` |")), "docs/telemetry.md lacks {name}");
        let text = format!("{labels:?}");
        assert!(
            !["tenant", "acme", "subscription", id].iter().any(|word| text.contains(word)),
            "{name} {text}"
        );
    }

    // The last lines are flushed before the exit.
    let logs = Vec::from_iter(collector.logs().iter().map(|line| labels(&line.attributes)));
    let has = |field, value| logs.iter().any(|fields| fields.get(field).is_some_and(|own| own == value));
    assert!(
        has("tenant", "acme") && has("resource", subscription.path.as_str()) && has("stage", "pool"),
        "{logs:?}"
    );
    let printed = hub.process.output();
    assert!(printed.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{printed}");
    assert!(!printed.contains(r#""target":"opentelemetry"#), "{printed}");

    assert!(collector.headers().iter().all(|headers| headers["x-token"] == "hush-collector"));
    let signals = collector.signals();
    for resource in [&signals.traces[0].resource, &signals.metrics[0].resource, &signals.logs[0].resource] {
        let resource = labels(&resource.as_ref().unwrap().attributes);
        let names = ["service.name", "service.instance.id", "deployment.environment.name", "team"];
        assert_eq!(names.map(|name| &resource[name]), ["hub-under-test", "pod-7", "local", "payments"]);
    }
    let everything = format!("{signals:?}{printed}");
    let key = hub.key.rsplit('_').next().unwrap();
    for secret in ["hush-", key, subscription.secret.trim_start_matches("whsec_"), KEK, "database-password"] {
        assert!(!everything.contains(secret), "{secret} was exported or logged");
    }
}

#[tokio::test]
async fn all_three_signals_arrive_over_grpc() {
    let collector = Collector::grpc();
    all_three_signals_arrive(&collector, &collector.address).await;
}

#[tokio::test]
async fn all_three_signals_arrive_over_http() {
    let collector = Collector::http().await;
    all_three_signals_arrive(&collector, &format!("http://{}/", collector.address)).await;
}

#[tokio::test]
async fn a_collector_may_have_a_private_ca_and_the_backlog_is_measured() {
    let (setup, authority, dir) = (Setup::new().await, Authority::generate(), scratch());
    let ca = dir.path().join("ca.pem");
    std::fs::write(&ca, &authority.ca).unwrap();
    let first = setup.start().await;
    first.subscribe_pull(json!({})).await;
    first.publish((0..3).map(event)).await;
    for (protocol, collector) in [("grpc", Collector::grpc()), ("http/protobuf", Collector::http().await)] {
        let endpoint = format!("https://localhost:{}", authority.front(&collector.address).await);
        let setup = exporting(setup.clone(), &endpoint).with_plain("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let _hub = setup.with_plain("OTEL_EXPORTER_OTLP_CERTIFICATE", ca.display()).start().await;
        collector.reads("backlog_jobs", &[], 3).await;
    }
}

/// Writes `text` to a new file in `dir`, and returns its path.
fn pem(dir: &tempfile::TempDir, text: &str) -> String {
    let path = dir.path().join(format!("{}.pem", dir.path().read_dir().unwrap().count()));
    std::fs::write(&path, text.trim_end()).unwrap();
    path.display().to_string()
}

/// `signal` is empty, or such as `LOGS_`.
fn with_tls(setup: Setup, signal: &str, dir: &tempfile::TempDir, [server, client]: [&Authority; 2]) -> Setup {
    [("CERTIFICATE", &server.ca), ("CLIENT_CERTIFICATE", &client.certificate), ("CLIENT_KEY", &client.key)]
        .into_iter()
        .fold(setup, |setup, (name, text)| {
            setup.with_plain(&format!("OTEL_EXPORTER_OTLP_{signal}{name}"), pem(dir, text))
        })
}

#[tokio::test]
async fn a_collector_may_demand_a_certificate_and_each_signal_may_have_its_own() {
    let (setup, dir) = (Setup::new().await.with_plain("ALLOW_INSECURE_OTEL", false), scratch());
    let [server, client, other_server, other_client] = [(); 4].map(|()| Authority::generate());
    for protocol in ["grpc", "http/protobuf"] {
        for own in ["TRACES", "METRICS", "LOGS"] {
            let start = async || if protocol == "grpc" { Collector::grpc() } else { Collector::http().await };
            let (shared, apart) = (start().await, start().await);
            let port = server.front_demanding(&client, &shared.address).await;
            let other_port = other_server.front_demanding(&other_client, &apart.address).await;
            let path = if protocol == "grpc" { String::new() } else { format!("/v1/{}", own.to_lowercase()) };
            // The shared endpoint has no scheme: the certificates turn TLS on.
            let setup = exporting(setup.clone(), &format!("localhost:{port}"))
                .with_plain("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
                .with_plain(
                    &format!("OTEL_EXPORTER_OTLP_{own}_ENDPOINT"),
                    format!("https://localhost:{other_port}{path}"),
                );
            let setup = with_tls(setup, "", &dir, [&server, &client]);
            let hub = with_tls(setup, &format!("{own}_"), &dir, [&other_server, &other_client]).start().await;
            let mut traced = event(format!("{protocol} {own}"));
            traced["traceparent"] = traceparent().into();
            hub.publish([traced]).await;
            let arrived = |collector: &Collector| {
                let signals = collector.signals();
                [signals.traces.len(), signals.metrics.len(), signals.logs.len()].map(|count| count > 0)
            };
            let expected = ["TRACES", "METRICS", "LOGS"].map(|signal| signal == own);
            until(&format!("{own} arrive apart over {protocol}"), async || {
                arrived(&apart) == expected && arrived(&shared) == expected.map(|apart| !apart)
            })
            .await;
            assert_eq!(hub.process.logged("has no effect"), [] as [Value; 0]);
        }

        // The collector does turn other certificates away.
        let collector = if protocol == "grpc" { Collector::grpc() } else { Collector::http().await };
        let endpoint =
            format!("https://localhost:{}", server.front_demanding(&client, &collector.address).await);
        let setup = exporting(setup.clone(), &endpoint).with_plain("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let hub = with_tls(setup, "", &dir, [&server, &other_client]).start().await;
        hub.process.printed("ExportError").await;
        assert!(collector.headers().is_empty());
    }
}

#[tokio::test]
async fn a_bad_or_unsupported_export_variable_is_named() {
    let (collector, dir) = (Collector::grpc(), scratch());
    let (own, other) = (Authority::generate(), Authority::generate());
    let plain = exporting(Setup::new().await, &collector.address);
    for (option, value, cause) in [
        ("CLIENT_KEY", String::new(), "is required with OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"),
        ("CLIENT_CERTIFICATE", String::new(), "is required with OTEL_EXPORTER_OTLP_CLIENT_KEY"),
        ("CLIENT_KEY", own.key.clone(), "must name a file that can be read"),
        ("CLIENT_KEY", pem(&dir, &own.certificate), "must name a file with an unencrypted key"),
        ("LOGS_CLIENT_KEY", pem(&dir, &other.key), "must be the RSA, ECDSA or Ed25519 key of"),
        ("TRACES_CERTIFICATE", pem(&dir, &own.key), "must name a file with a certificate"),
        ("METRICS_INSECURE", "perhaps".into(), "must be true or false"),
    ] {
        let name = format!("OTEL_EXPORTER_OTLP_{option}");
        let setup = with_tls(plain.clone(), "", &dir, [&own, &own]).with_plain(&name, value);
        let refusal = setup.run(&["serve"]).await.unwrap_err();
        assert_contains(&refusal, &format!("{name}: {cause}"));
        assert!(!refusal.contains("BEGIN"), "{refusal}");
    }
    let refusal = plain.clone().with_plain("ALLOW_INSECURE_OTEL", false).run(&["serve"]).await.unwrap_err();
    assert_contains(refusal, "ALLOW_INSECURE_OTEL: is false");

    let setup =
        with_tls(plain, "LOGS_", &dir, [&own, &own]).with_plain("OTEL_EXPORTER_OTLP_LOGS_INSECURE", true);
    let setup = setup.with_plain("OTEL_PROPAGATORS", "b3").with_plain("OTEL_EXPORTER_OTLP_TIMEOUT", "10s");
    let hub = setup.with_plain("ALLOW_INSECURE_OTEL", "it is on this node").start().await;
    for warning in ["OTEL_PROPAGATORS has no effect", "_TIMEOUT has no effect", "_ENDPOINT has no TLS"] {
        hub.process.printed(warning).await;
    }
    until("logs arrive", async || !collector.logs().is_empty()).await;
}

#[tokio::test]
async fn an_export_that_hangs_is_given_up_after_its_timeout() {
    let (collector, setup) = (Collector::http().await, Setup::new().await);
    for timeout in ["OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "OTEL_METRIC_EXPORT_TIMEOUT"] {
        let network = Relay::to(&collector.address).await;
        network.set(Link::Frozen);
        let setup = exporting(setup.clone(), &format!("http://{}", network.address));
        let _hub =
            setup.with_plain("OTEL_EXPORTER_OTLP_TIMEOUT", 600_000).with_plain(timeout, 50).start().await;
        // Without it, there would be one connection for each signal.
        until("it tries again", async || network.connections() > 8).await;
    }
}

#[tokio::test]
async fn signals_can_be_turned_off_and_the_trace_context_still_reaches_the_webhook() {
    let (collector, receiver) = (Collector::grpc(), Receiver::start().await);
    let setup = exporting(Setup::new().await, &collector.address).with("METRICS_ENABLED", false);
    let mut hub = setup.with_plain("OTEL_TRACES_EXPORTER", "none").start().await;
    hub.subscribe(&receiver.url, json!({})).await;
    Reply::to(hub.batch([event(1)]).header("traceparent", traceparent())).await.expect(202);
    assert_eq!(receiver.events(1).await[0].header("traceparent"), traceparent());
    hub.stop().await;
    let signals = collector.signals();
    assert!(signals.traces.is_empty() && signals.metrics.is_empty() && !signals.logs.is_empty());
}

#[tokio::test]
async fn a_dead_collector_holds_nothing_up_and_export_resumes() {
    for (scheme, collector) in [("", Collector::grpc()), ("http://", Collector::http().await)] {
        let (network, receiver) = (Relay::to(&collector.address).await, Receiver::start().await);
        network.set(Link::Frozen);
        // No export ends by itself, and each queue overflows.
        let setup = exporting(Setup::new().await, &format!("{scheme}{}", network.address))
            .with_plain("OTEL_EXPORTER_OTLP_TIMEOUT", 600_000)
            .with_plain("OTEL_BSP_MAX_QUEUE_SIZE", 8)
            .with_plain("OTEL_BLRP_MAX_QUEUE_SIZE", 2);
        let hub = setup.start().await;
        until("an export hangs", async || network.connections() > 0).await;
        let subscription = hub.subscribe(&receiver.url, json!({})).await;
        for (link, ids) in [(Link::Frozen, 0..100), (Link::Cut, 100..200)] {
            network.set(link);
            for action in ["pause", "resume", "pause", "resume"] {
                hub.act(&subscription, action).await;
            }
            hub.publish(ids.clone().map(event)).await;
            receiver.events(ids.end).await;
            hub.get("/readyz").await.expect(200);
        }
        assert!(collector.headers().is_empty());
        network.set(Link::Open);
        collector.reads("delivery_attempts_total", &[("outcome", "delivered")], 200).await;
    }
}
