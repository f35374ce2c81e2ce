//! Values written for Lerian's chart.

use hub_tests::*;

use crate::{items, objects::selects, release::Release, text};

#[tokio::test]
async fn values_written_for_lerians_chart_install() {
    let (release, file) = (Release::new().await, repository().join("tests/chart/lerian-values.yaml"));
    let notes = release.helm(&["--no-hooks", "--values", file.to_str().unwrap()], &json!({})).await;
    for unused in ["externalPostgresDefinitions", "rolesAnywhere", "migrations.image", "rateLimit"] {
        assert_contains(notes.split_once("no effect").unwrap().1, unused);
    }
    let pod = release.pod(&release.get("deployment/streaming-hub-ingest").await).await;
    let variables = release.variables(&pod).await;
    for (name, value) in [
        ("STREAMING_HUB_KAFKA_BROKERS", "own.example.com:9093"),
        ("STREAMING_HUB_KAFKA_TLS_ENABLED", "true"),
        ("STREAMING_HUB_LOG_LEVEL", "debug"),
        ("STREAMING_HUB_RECONCILER_INTERVAL", "600"),
        ("STREAMING_HUB_KEK_REF", "HUB_KEK"),
        ("STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS", "10"),
        ("PLUGIN_AUTH_ADDRESS", "http://plugin-access-manager-auth:4000"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4317"),
    ] {
        assert_eq!(variables[name], value, "{name}");
    }
    assert!(!variables.contains_key("STREAMING_HUB_DEV_KEK"));
    assert_eq!(pod["spec"]["nodeSelector"], json!({"pool": "ingest"}));
    let security = &pod["spec"]["containers"][0]["securityContext"];
    assert_eq!((&security["runAsUser"], &security["readOnlyRootFilesystem"]), (&json!(65532), &json!(true)));
}

#[tokio::test]
async fn each_value_of_lerians_current_chart_works_or_is_named() {
    let (release, file) = (Release::new().await, repository().join("tests/chart/lerian-2.2-values.yaml"));
    let notes = release.helm(&["--no-hooks", "--values", file.to_str().unwrap()], &json!({})).await;
    let unused = notes.split_once("no effect:").unwrap().1.lines().filter_map(|line| line.split_once(':'));
    assert_eq!(
        Vec::from_iter(unused.map(|(path, _)| path.trim())),
        [
            "global.observability.insecureExporter",
            "streamingHub.datastores.postgres.host",
            "streamingHub.migrations.image",
            "streamingHub.rateLimit",
            "streamingHub.licenseFile",
        ]
    );

    let pod = release.pod(&release.get("deployment/streaming-hub-ingest").await).await;
    let variables = release.variables(&pod).await;
    for (name, value) in [
        ("PLUGIN_AUTH_ENABLED", "true"),
        ("PLUGIN_AUTH_ADDRESS", "http://auth.example.com:4000"),
        ("TRUSTED_PROXIES", "10.0.0.0/8"),
        ("AUTH_M2M_INVERSION_ENABLED", "true"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://otel.example.com:4317"),
        ("ALLOW_INSECURE_OTEL", "false"),
        ("ENV_NAME", "staging"),
        ("MULTI_TENANT_ENABLED", "true"),
        ("MULTI_TENANT_URL", "https://tenants.example.com"),
        ("MULTI_TENANT_REDIS_HOST", "events.example.com"),
        ("MULTI_TENANT_REDIS_PORT", "6380"),
        ("MULTI_TENANT_REDIS_TLS", "true"),
        ("MULTI_TENANT_REDIS_CA_CERT", "ca-of-events"),
        ("STREAMING_HUB_KAFKA_SCRAM_MECHANISM", "SCRAM-SHA-512"),
        ("STREAMING_HUB_KAFKA_SCRAM_USERNAME", "hub"),
        ("STREAMING_HUB_KAFKA_CA_CERT", "ca-of-kafka"),
        ("STREAMING_HUB_REDIS_ADDRESS", "limits.example.com:6379"),
        ("STREAMING_HUB_REDIS_TLS", "true"),
        ("STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT", "15"),
        ("STREAMING_HUB_SHUTDOWN_TIMEOUT", "20"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:9912"),
    ] {
        assert_eq!(variables[name], value, "{name}");
    }
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 70);

    let helper = &pod["spec"]["containers"][1];
    let arguments = Vec::from_iter(items(&helper["args"]).iter().map(text)).join(" ");
    for part in ["--port 9912", "-anchor-arn arn:anchor", "--profile-arn arn:profile", "--role-arn arn:role"]
    {
        assert_contains(&arguments, part);
    }
    assert_eq!(helper["image"], "example/credential-helper:1");
    assert_eq!(pod["spec"]["volumes"][0]["secret"]["secretName"], "streaming-hub-iam-tls");
    assert_eq!(helper["volumeMounts"][0]["name"], pod["spec"]["volumes"][0]["name"]);

    let spread = async |role: &str| {
        let pod = release.get(&format!("deployment/streaming-hub-{role}")).await["spec"]["template"].take();
        let constraints = items(&pod["spec"]["topologySpreadConstraints"]).iter();
        Value::from_iter(constraints.map(|one| {
            assert!(selects(&one["labelSelector"]["matchLabels"], &pod));
            json!([one["topologyKey"], one["whenUnsatisfiable"], one["maxSkew"], one["minDomains"]])
        }))
    };
    let by_node = json!(["kubernetes.io/hostname", "ScheduleAnyway", 2, null]);
    assert_eq!(
        spread("ingest").await,
        json!([by_node, ["topology.kubernetes.io/zone", "DoNotSchedule", 2, 3]])
    );
    assert_eq!(spread("delivery").await, json!([["rack", "DoNotSchedule", 1, null]]));
    let ingress = release.get("ingress/streaming-hub").await;
    assert_eq!(ingress["metadata"]["annotations"]["alb.ingress.kubernetes.io/healthcheck-path"], "/readyz");
}
