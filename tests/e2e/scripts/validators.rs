//! A producer's several validators.

use hub_tests::{plugins::*, *};

const OWNED: &str = r#"
export function checkConfig(config) { if (!config.team) throw new Error("team is required") }
export function validate(manifest, previous, config) {
  const {pointer, eventKey, systemEvent} = manifest.events[0];
  return [{severity: "warning", pointer, message: `${config.team} ${eventKey} ${systemEvent} ${previous?.source}`}];
}"#;

#[tokio::test]
async fn each_validator_has_its_config_and_its_findings_name_it() {
    let hub = Setup::new().await.with_javascript().start().await;
    let (producer, at) = (hub.producer("ledger").await, |tail: &str| format!("/v1/producers/ledger/{tail}"));
    producer.put_wasm(&at("validator"), &bundled("compatibility")).await.expect(200);
    producer.put_script(&at("validators/owned"), OWNED).await.problem(422, "team is required");
    producer.put_script(&at("validators/owned?config={"), OWNED).await.problem(422, "not JSON");
    producer.put_script(&at("validators/a%20b"), OWNED).await.problem(422, "name");
    producer
        .put_script(&at("validators/owned"), "export const match = () => true")
        .await
        .problem(422, "no validate");
    let owned = |name: &str| at(&format!(r#"validators/{name}?config={{"team":%0A"core","n":1.10}}"#));
    producer.put_script(&owned("Owned"), OWNED).await.expect(200);
    assert_contains(producer.get(&at("validators/owned")).await.text, r#""n":1.10"#);
    assert_eq!(producer.get(&at("validator")).await.body, producer.get(&at("validators/default")).await.body);
    hub.producer("cards").await.get(&at("validators")).await.expect(403);

    let manifest = |kinds: &[&str]| {
        let events =
            Vec::from_iter(kinds.iter().map(|kind| json!({"resourceType": "card", "eventType": kind})));
        json!({"version": "1.0.0", "publisher": {"source": "ledger"}, "events": events})
    };
    let first = producer.put(&at("manifest"), &manifest(&["issued", "lost"])).await.expect(200);
    let finding = json!({"check": "producer:owned", "severity": "warning", "pointer": "/events/0", "message": "core card.issued false undefined"});
    assert_eq!(first["findings"], json!([finding]));
    let second = producer.put(&at("manifest"), &manifest(&["issued"])).await.problem(422, "card.lost");
    assert_eq!(
        [&second["findings"][0]["check"], &second["findings"][1]["check"]],
        ["producer", "producer:owned"]
    );
    assert_eq!(second["findings"][1]["message"], "core card.issued false ledger");
    assert_eq!(hub.list("/admin/producers?").await[0]["validators"], json!(["default", "owned"]));

    producer.delete(&at("validators/default")).await.expect(204);
    producer.get(&at("validator")).await.problem(404, "validator");
    producer.put(&at("manifest"), &manifest(&["issued"])).await.expect(200);
    producer.put_script(&at("validator"), "export function validate() {}").await.expect(200);
    producer.put(&at("manifest"), &manifest(&["issued"])).await.problem(422, "must return a list");

    for name in ["3", "4", "5", "6", "7", "8", "owned"] {
        producer.put_script(&owned(name), OWNED).await.expect(200);
    }
    producer.put_script(&owned("9"), OWNED).await.problem(422, "8 validators at most");
    assert_eq!(producer.list(&at("validators?")).await.len(), 8);
}
