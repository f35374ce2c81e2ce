//! What a platform team turns on: monitoring, a network policy, and a database proxy beside the hub.

use hub_tests::*;

use crate::{
    command, items,
    objects::selects,
    release::{JOB, Release, file},
    started_cleanly, text,
};

/// The Prometheus Operator's kinds, with no schema: only their names and the chart's own fields are checked.
async fn define(release: &Release, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = file(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    let path = definition.path().to_str().unwrap();
    release.kubectl(&["apply", "-f", path]).await.unwrap();
    release.kubectl(&["wait", "--for=condition=Established", "-f", path]).await.unwrap();
}

#[tokio::test]
async fn monitoring_the_network_policy_and_a_proxy_reach_the_pods_and_the_job() {
    let (release, database) = (Release::new().await, Database::new().await);
    define(&release, "ServiceMonitor").await;
    define(&release, "PrometheusRule").await;
    release.secret("outside", json!({"STREAMING_HUB_POSTGRES_DSN": database.dsn, "HUB_KEK": KEK})).await;
    let security = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let proxy =
        json!({"name": "proxy", "image": "proxy", "restartPolicy": "Always", "securityContext": security});
    let values = json!({"streamingHub": {
        "common": {"configmap": {"STREAMING_HUB_KEK_REF": "HUB_KEK", "STREAMING_HUB_KAFKA_ENABLED": false}},
        "envFrom": [{"secretRef": {"name": "outside"}}], "initContainers": [proxy], "priorityClassName": "system-cluster-critical",
        "portal": {"publicUrl": "https://hub.example.com", "frameAncestors": ["https://a.example.com", "https://b.example.com"]},
        "metrics": {"serviceMonitor": {"enabled": true, "labels": {"release": "monitoring"}}, "prometheusRule": {"enabled": true}},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
    }});
    crate::install::install(&release, &values, &database).await;

    let pod = release.pod(&release.get("deployment/streaming-hub-all").await).await;
    for spec in [&pod["spec"], &release.get(JOB).await["spec"]["template"]["spec"]] {
        // A Job ends when its containers do, whatever an init container that keeps running does.
        assert_eq!(
            (items(&spec["containers"]).len(), &spec["initContainers"][0]["restartPolicy"]),
            (1, &json!("Always"))
        );
        assert_eq!(spec["priorityClassName"], "system-cluster-critical");
    }
    let env = release.variables(&pod).await;
    assert_eq!(
        env["STREAMING_HUB_METRICS_LISTEN_ADDR"],
        format!(":{}", pod["spec"]["containers"][0]["ports"][1]["containerPort"])
    );
    assert_eq!(env["STREAMING_HUB_PORTAL_FRAME_ANCESTORS"], "https://a.example.com,https://b.example.com");
    let setup = Setup { database, env }
        .with("HTTP_LISTEN_ADDR", "127.0.0.1:0")
        .with("METRICS_LISTEN_ADDR", "127.0.0.1:0");
    started_cleanly(&setup.start().await);

    let (monitor, service) = (
        release.get("servicemonitor/streaming-hub").await,
        release.get("service/streaming-hub-metrics").await,
    );
    assert!(
        selects(&monitor["spec"]["selector"]["matchLabels"], &service)
            && selects(&service["spec"]["selector"], &pod)
    );
    assert!(!selects(
        &monitor["spec"]["selector"]["matchLabels"],
        &release.get("service/streaming-hub").await
    ));
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(monitor["metadata"]["labels"]["release"], "monitoring");
    let rules = release.get("prometheusrule/streaming-hub").await;
    let job = text(&monitor["spec"]["endpoints"][0]["relabelings"][0]["replacement"]);
    assert_eq!(job, format!("{}/streaming-hub", text(&monitor["metadata"]["namespace"])));
    let absent = &rules["spec"]["groups"][0]["rules"][0]["expr"];
    assert_eq!(text(absent), format!(r#"absent(streaming_hub_readiness{{job="{job}",}})"#));
    let (rules, mut promtool) = (file(&rules["spec"]), command("promtool"));
    promtool.args(["check", "rules"]).arg(rules.path());
    run(promtool).await.unwrap();
    let policy = release.get("networkpolicy/streaming-hub").await["spec"].take();
    assert!(selects(&policy["podSelector"]["matchLabels"], &pod));
    assert_eq!(
        (&policy["ingress"][0]["from"], &policy["ingress"][1]["from"]),
        (&Value::Null, &json!([{"podSelector": {}}]))
    );
    assert_eq!(
        [&policy["egress"][0]["ports"][0]["port"], &policy["egress"][1]["ports"][0]["port"]],
        [53, 443]
    );
}
