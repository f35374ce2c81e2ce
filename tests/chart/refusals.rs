//! Values that the chart refuses before anything reaches a cluster.

use hub_tests::*;

use crate::{
    command,
    release::{chart, file},
};

/// `hub` is laid over the `streamingHub` of values that are valid.
async fn helm(action: &[&str], hub: Value) -> Result<String, String> {
    helm_with(action, json!({"streamingHub": hub})).await
}

async fn helm_with(action: &[&str], values: Value) -> Result<String, String> {
    let valid = json!({"useExistingSecret": true, "existingSecretName": "hub"});
    let (mut helm, files) = (command("helm"), [file(&json!({"streamingHub": valid})), file(&values)]);
    helm.args(action).arg(chart());
    for file in &files {
        helm.arg("--values").arg(file.path());
    }
    run(helm).await
}

async fn refusal(hub: Value) -> String {
    helm(&["template"], hub.clone()).await.err().unwrap_or_else(|| panic!("{hub} was accepted"))
}

fn setting(name: &str, value: &str) -> Value {
    json!({"common": {"configmap": {name: value}}})
}

#[tokio::test]
async fn the_chart_passes_lint_and_is_for_this_version_of_the_hub() {
    helm(&["lint", "--strict"], json!({"mode": "split"})).await.unwrap();
    let image = format!("image: \"streaming-hub:{}\"", env!("CARGO_PKG_VERSION"));
    assert_contains(helm(&["template"], json!({})).await.unwrap(), &image);
}

#[tokio::test]
async fn a_secret_is_refused_in_the_open_and_is_not_quoted() {
    let secrets = [
        ("STREAMING_HUB_POSTGRES_DSN", "host=db hunter2"),
        ("STREAMING_HUB_KAFKA_SCRAM_PASSWORD", "hunter2"),
        ("STREAMING_HUB_KAFKA_SASL_PASSWORD", "hunter2"),
        ("STREAMING_HUB_KAFKA_CLIENT_KEY", "hunter2"),
        ("STREAMING_HUB_KAFKA_OAUTH_CLIENT_SECRET", "hunter2"),
        ("STREAMING_HUB_DEV_KEK", "hunter2"),
        ("MULTI_TENANT_SERVICE_API_KEY", "hunter2"),
        ("multi_tenant_redis_password", "hunter2"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=hunter2"),
        ("STREAMING_HUB_SINK_PROXY", "http://hub:hunter2@proxy.example.com"),
        ("STREAMING_HUB_KAFKA_OPTIONS", "fetch.wait.max.ms=5; ssl.key.password=hunter2"),
        ("MASTER", "hunter2"),
    ];
    let mut variables: Value = secrets.into_iter().collect();
    variables["STREAMING_HUB_KEK_REF"] = "MASTER".into();
    variables["STREAMING_HUB_KEK_PREVIOUS_REF"] = KEK.into();
    for place in [
        json!({"common": {"configmap": variables}}),
        json!({"configmap": variables}),
        json!({"extraEnvVars": variables}),
    ] {
        let message = refusal(place).await;
        secrets.iter().for_each(|(name, _)| assert_contains(&message, &format!("{name} is a secret")));
        assert_contains(&message, "STREAMING_HUB_KEK_PREVIOUS_REF holds a key");
        assert!(!message.contains("hunter2") && !message.contains(KEK), "{message}");
    }
}

#[tokio::test]
async fn no_setting_is_taken_for_a_secret_unless_it_is_one() {
    let reference = std::fs::read_to_string(repository().join("docs/settings.md")).unwrap();
    let names = reference.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    let is_secret = |name: &str| {
        ["_DSN", "_PASSWORD", "_DEV_KEK", "_API_KEY", "_CLIENT_KEY", "_SECRET"]
            .iter()
            .any(|end| name.ends_with(end))
    };
    let plain: Value = names.filter(|name| !is_secret(name)).map(|name| (name, "10")).collect();
    assert!(plain.as_object().unwrap().len() > 50);
    helm(&["template"], json!({"common": {"configmap": plain}})).await.unwrap();
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    let timeout = "STREAMING_HUB_SHUTDOWN_TIMEOUT";
    let elsewhere = json!([{"name": timeout, "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}]);
    for (hub, cause) in [
        (json!({"terminationGracePeriodSeconds": 79}), "is 79, but the hub may need 80 s"),
        (json!({"terminationGracePeriodSeconds": 0}), "is 0, but the hub may need 80 s"),
        (json!({"terminationGracePeriodSeconds": 80, "configmap": {timeout: "1m"}}), "may need 135 s"),
        (setting(timeout, "soon"), "SHUTDOWN_TIMEOUT must be a duration"),
        (setting(timeout, "1m30"), "SHUTDOWN_TIMEOUT must be a duration"),
        (setting(timeout, "500ms"), "SHUTDOWN_TIMEOUT must be at least 1s"),
        (setting("STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT", "-5s"), "DRAIN_TIMEOUT must be a duration"),
        (setting("STREAMING_HUB_HTTP_LISTEN_ADDR", "127.0.0.1:8080"), "so that probes can reach it"),
        (json!({"extraEnvVars": elsewhere}), "SHUTDOWN_TIMEOUT needs a plain value"),
        (json!({"extraEnvVars": {"STREAMING_HUB_ROLE": "ingest"}}), "follows from streamingHub.mode"),
        (json!({"mode": "both"}), "mode"),
        (json!({"all": {"replicaCont": 2}}), "replicaCont"),
        (json!({"ingest": {"poolMaxOpenConns": 2}}), "poolMaxOpenConns"),
        (json!({"useExistingSecret": false}), "STREAMING_HUB_POSTGRES_DSN is required"),
        (json!({"existingSecretName": ""}), "streamingHub.existingSecretName is required"),
        (json!({"migrations": {"useExistingSecret": true}}), "migrations.existingSecretName is required"),
        (json!({"ingress": {"enabled": true}}), "ingress.hosts is required"),
        (json!({"all": {"autoscaling": {"enabled": true, "minReplicas": 9}}}), "is above maxReplicas"),
        (
            json!({"image": {"repository": "example.com/lerianstudio/streaming-hub"}}),
            "names Lerian's own hub",
        ),
        (json!({"ingest": {"spread": {"zone": "always"}}}), "zone"),
    ] {
        assert_contains(refusal(hub).await, cause);
    }
}

#[tokio::test]
async fn half_of_a_block_outside_the_hubs_own_is_refused_by_name() {
    let database = json!({"enabled": true, "hubCredentials": {"password": "hunter2"}});
    for (values, cause) in [
        (json!({"global": {"externalPostgresDefinitions": database}}), "postgresAdminLogin needs a password"),
        (json!({"aws": {"rolesAnywhere": {"enabled": true, "roleArn": "a"}}}), "trustAnchorArn is required"),
        (json!({"postgres": {"caBundle": {"enabled": true}}}), "takes one of"),
        (
            json!({"postgres": {"caBundle": {"enabled": true, "pem": "a", "existingSecret": "b"}}}),
            "takes one of",
        ),
    ] {
        assert_contains(helm_with(&["template"], values).await.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn a_kafka_login_must_be_whole_and_keep_its_secrets_in_a_secret() {
    let secret = json!({"secretName": "kafka", "key": "a"});
    let values = |kafka: Value| {
        let secrets = json!({"STREAMING_HUB_POSTGRES_DSN": "host=db"});
        json!({"useExistingSecret": false, "secrets": secrets, "kafka": kafka})
    };
    for (kafka, cause) in [
        (json!({"mechanism": "GSSAPI"}), "mechanism must be one of"),
        (json!({"mechanism": "PLAIN", "username": "hub"}), "password is required with mechanism"),
        (json!({"username": "hub", "password": secret}), "mechanism is required with username"),
        (json!({"mechanism": "oauthbearer", "clientSecret": secret}), "tokenUrl is required"),
        (json!({"mechanism": "OAUTHBEARER", "username": "hub"}), "username has no use"),
        (json!({"mechanism": "PLAIN", "scope": "kafka"}), "scope has no use"),
        (json!({"clientCert": secret}), "clientKey is required with clientCert"),
        (json!({"tls": false, "caCert": secret}), "caCert has no use while tls is false"),
        (json!({"password": "hunter2"}), "SASL_PASSWORD is a secret"),
        (json!({"clientKey": "hunter2"}), "CLIENT_KEY is a secret"),
        (json!({"clientSecret": "hunter2"}), "CLIENT_SECRET is a secret"),
        (json!({"tokenUrl": "https://hub:hunter2@example.com"}), "TOKEN_URL is a secret"),
        (json!({"password": {"secretName": "kafka"}}), "missing property 'key'"),
        (json!({"pasword": secret}), "pasword"),
    ] {
        let message = refusal(values(kafka)).await;
        assert!(message.contains(cause) && !message.contains("hunter2"), "{cause}: {message}");
    }
    // The rest may be among the settings, or in a Secret that the chart cannot read.
    let half = json!({"mechanism": "PLAIN", "username": "hub"});
    let mut whole = values(half.clone());
    whole["secrets"]["STREAMING_HUB_KAFKA_SCRAM_PASSWORD"] = "hunter2".into();
    helm(&["template"], whole).await.unwrap();
    helm(&["template"], json!({"kafka": half})).await.unwrap();
}

#[tokio::test]
async fn the_metrics_address_cannot_disagree_with_the_service_or_the_policy() {
    for block in ["metrics", "networkPolicy"] {
        let mut hub = setting("STREAMING_HUB_METRICS_LISTEN_ADDR", ":9100");
        hub[block] = json!({"enabled": true});
        assert_contains(refusal(hub).await, "follows from streamingHub.metrics");
    }
}
