//! The objects around the pods, as the API server stores them.

use hub_tests::*;

use crate::{items, release::Release, text};

pub fn selects(selector: &Value, pod: &Value) -> bool {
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
