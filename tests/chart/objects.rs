//! The objects around the pods, as the API server stores them.

use hub_tests::*;

use crate::{items, release::Release, text};

fn selects(selector: &Value, pod: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(name, value)| pod["metadata"]["labels"][name] == *value)
}

#[tokio::test]
async fn services_autoscalers_budgets_and_the_ingress_find_their_pods() {
    let release = Release::new().await;
    let mut values = json!({"fullnameOverride": "events", "streamingHub": {
        "mode": "split", "useExistingSecret": true, "existingSecretName": "hub",
        "terminationGracePeriodSeconds": 120,
        "podAnnotations": {"example.com/scrape": false},
        "ingress": {"enabled": true, "hosts": [{"host": "hub.example.com"}]},
        "ingest": {"replicaCount": 0, "pdb": {"enabled": true, "minAvailable": "50%"}},
        "delivery": {"pdb": {"enabled": true}, "autoscaling": {"enabled": true, "targetMemoryUtilizationPercentage": 0}},
    }});
    assert!(!release.helm(&["--no-hooks"], &values).await.contains("more than /v1"));

    let every_role = release.get("service/events").await;
    for (role, other, bound) in [
        ("ingest", "delivery", ("minAvailable", json!("50%"))),
        ("delivery", "ingest", ("maxUnavailable", json!(1))),
    ] {
        let pod = release.pod(&release.get(&format!("deployment/events-{role}")).await).await;
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 120);
        assert!(selects(&every_role["spec"]["selector"], &pod));
        assert!(selects(&release.get(&format!("service/events-{role}")).await["spec"]["selector"], &pod));
        assert!(!selects(&release.get(&format!("service/events-{other}")).await["spec"]["selector"], &pod));
        let budget = release.get(&format!("pdb/events-{role}")).await;
        assert!(selects(&budget["spec"]["selector"]["matchLabels"], &pod));
        assert_eq!(budget["spec"][bound.0], bound.1);
    }
    assert_eq!(release.get("deployment/events-ingest").await["spec"]["replicas"], 0);
    assert!(release.find("hpa/events-ingest").await.is_none());
    let autoscaler = release.get("hpa/events-delivery").await;
    assert_eq!(autoscaler["spec"]["scaleTargetRef"]["name"], "events-delivery");
    assert_eq!(items(&autoscaler["spec"]["metrics"]).len(), 1);

    let paths = async || {
        let ingress = release.get("ingress/events").await;
        let paths = items(&ingress["spec"]["rules"][0]["http"]["paths"]);
        assert!(paths.iter().all(|path| path["backend"]["service"]["name"] == "events"));
        paths
            .iter()
            .map(|path| format!("{} {}", text(&path["pathType"]), text(&path["path"])))
            .collect::<Vec<_>>()
    };
    assert_eq!(paths().await, ["Prefix /v1"]);

    // An upgrade must leave the autoscaler's count alone.
    release.kubectl(&["scale", "deployment/events-delivery", "--replicas=3"]).await.unwrap();
    values["streamingHub"]["ingress"]["hosts"][0]["paths"] = json!([{"path": "/v1"}, {"path": "/console"}]);
    assert_contains(release.helm(&["--no-hooks"], &values).await, "more than /v1: hub.example.com/console");
    assert_eq!(paths().await, ["Prefix /v1", "Prefix /console"]);
    assert_eq!(release.get("deployment/events-delivery").await["spec"]["replicas"], 3);
}

#[tokio::test]
async fn the_namespace_refuses_a_pod_without_the_security_context() {
    let spec = json!({"containers": [{"name": "hub", "image": "streaming-hub"}]});
    let refused =
        Release::new().await.create(json!({"kind": "Pod", "metadata": {"name": "bare"}, "spec": spec})).await;
    assert_contains(refused.unwrap_err(), "violates PodSecurity \"restricted");
}

#[tokio::test]
async fn values_written_for_lerians_chart_install() {
    let (release, file) = (Release::new().await, repository().join("tests/chart/lerian-values.yaml"));
    let notes = release.helm(&["--no-hooks", "--values", file.to_str().unwrap()], &json!({})).await;
    for unused in ["externalPostgresDefinitions", "rolesAnywhere", "migrations.image", "rateLimit", "spread"]
    {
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
