//! A real Prometheus scrapes a hub, with the shipped rules, and answers the shipped dashboard.

use hub_tests::{plugins::example, *};

use crate::{alerts::RULES, command, items, release::file, text};

#[tokio::test]
async fn prometheus_scrapes_the_hub_answers_the_dashboard_and_alerts_on_a_fault() {
    let (kafka, receiver) = (Kafka::start(&[TOPIC]), Receiver::start().await);
    let hub = Setup::new().await.with_kafka(&kafka).with("METRICS_LISTEN_ADDR", "127.0.0.1:0").start().await;
    let target = hub.process.logged("serving metrics").remove(0)["address"].take();
    let (dir, url) = (scratch(), refusing());
    let config = file(&json!({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [repository().join(RULES)],
        "scrape_configs": [{"job_name": "hub", "static_configs": [{"targets": [target]}]}],
    }));
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut prometheus = command("prometheus");
    prometheus.arg("--config.file").arg(config.path()).arg("--storage.tsdb.path").arg(dir.path());
    prometheus.arg(format!("--web.listen-address={address}"));
    let (_prometheus, client) = (Process::start(prometheus), Client::new(&format!("http://{address}"), ""));
    until("it listens", async || std::net::TcpStream::connect(address).is_ok()).await;
    let query = async |expression: &str| {
        let encoded = percent_encoding::utf8_percent_encode(expression, percent_encoding::NON_ALPHANUMERIC);
        items(&client.get(&format!("/api/v1/query?query={encoded}")).await.body["data"]["result"]).to_vec()
    };

    hub.upload("large", &example("large-transfers")).await;
    hub.subscribe(&receiver.url, json!({"match": [{"plugin": "large", "config": {"minimum": "0"}}]})).await;
    kafka.produce([Record::ledger("first")]).await;
    let dashboard: Value = std::fs::read_to_string(repository().join("examples/grafana-dashboard.json"))
        .unwrap()
        .parse()
        .unwrap();
    for target in items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])) {
        let expression = text(&target["expr"]).replace("$job", "hub").replace("$__rate_interval", "1m");
        until(&expression, async || !query(&expression).await.is_empty()).await;
    }
    let series = query(r#"{job="hub", __name__=~"streaming_hub_.*"}"#).await;
    assert!(series.iter().all(|one| !one["metric"].to_string().contains("tenant")), "{series:?}");
    assert_eq!(hub.get("/metrics").await.text.matches("\nstreaming_hub_").count(), 1);

    let firing = async || query(r#"ALERTS{alertstate="firing"}"#).await;
    assert_eq!(firing().await, [] as [Value; 0]);
    hub.subscribe(&url, json!({"delivery": {"retry_schedule": []}})).await;
    kafka.produce([Record::ledger("lost"), Record::ledger("unusable").with("ce-type", Value::Null)]).await;
    let alerts =
        eventually("two alerts fire", async || Some(firing().await).filter(|alerts| alerts.len() == 2)).await;
    let names =
        std::collections::BTreeSet::from_iter(alerts.iter().map(|alert| text(&alert["metric"]["alertname"])));
    assert_eq!(names, ["StreamingHubJobsGivenUp", "StreamingHubRecordsRejected"].into());
}
