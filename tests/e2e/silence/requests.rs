//! Nothing in a request is ignored, or matched loosely.

use hub_tests::*;
use reqwest::Method;

use crate::tenants::Platform;

#[tokio::test]
async fn a_subject_with_spaces_is_another_subject() {
    let platform = Platform::start().await;
    let merchant = platform.onboard("acme", json!({})).await;
    let subscription = merchant.subscribe_pull(json!({})).await;
    merchant.publish(["acct-1", "acct-1 ", "acct-2"].map(about)).await;
    let found = async |query: &str| {
        let events = merchant.list(&format!("/v1/stored-events?{query}")).await;
        let ids = Vec::from_iter(events.iter().map(|one| one["event"]["id"].clone()));
        let deliveries = merchant.deliveries(&subscription, &query.replace("id=", "event_id=")).await;
        assert_eq!(Vec::from_iter(deliveries.iter().map(|one| one["event_id"].clone())), ids, "{query}");
        ids
    };
    for name in ["subject", "id"] {
        assert_eq!(found(&format!("{name}=acct-1")).await, ["acct-1"]);
        assert_eq!(found(&format!("{name}=acct-1%20")).await, ["acct-1 "]);
        assert_eq!(found(&format!("{name}=%20acct-2%20")).await, ["acct-2"], "the spaces are a slip");
    }

    for request in [json!({"subject": "acct-2 "}), json!({"source": "ledger", "id": " acct-2"})] {
        platform.manage.post("/admin/tenants/acme/erasures", request).await.problem(422, "spaces around it");
    }
    assert_eq!(platform.erase("acme", json!({"subject": "acct-1"})).await, 1);
    assert_eq!(found("subject=acct-1%20").await, ["acct-1 "]);
    assert_eq!(platform.erase("acme", json!({"subject": "acct-1 "})).await, 1);
}

#[tokio::test]
async fn a_parameter_or_a_member_that_would_have_no_effect_is_refused() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let path = hub.subscribe(&receiver.url, json!({})).await.path;
    for (method, rest, body, why) in [
        (Method::POST, "/ping", r#"{"note": "data test"}"#, "note: unknown field"),
        (Method::POST, "/ping", r#"{"Data": 1}"#, "Data: unknown field"),
        (Method::POST, "/recover", r#"{"since": "2026-01-01"}"#, "since: unknown field"),
        (Method::POST, "/rotate-secret?overlap=0s", "", "overlap: is not a parameter"),
        (Method::DELETE, "?dry_run=true", "", "dry_run: is not a parameter"),
        (
            Method::PATCH,
            "",
            r#"{"transform": [{"plugin": "redact"}], "transform": []}"#,
            "transform: is given twice",
        ),
        (
            Method::PATCH,
            "",
            r#"{"filters": [{"exact": {"a": "1", "a": "2"}}]}"#,
            "filters[0].exact.a: is given twice",
        ),
        (Method::GET, "/deliveries?status=failed&status=retrying", "", "status: is given twice"),
        (Method::GET, "/deliveries?event_id=", "", "event_id: is empty"),
    ] {
        hub.send(method, &format!("{path}{rest}"), "application/json", body).await.problem(422, why);
    }
    assert_eq!(receiver.count(), 0);
    hub.send(Method::POST, &format!("{path}/pause"), "application/json", "{}").await.expect(200);
}

#[tokio::test]
async fn a_pause_does_not_make_a_job_skipped_that_its_reader_has_had() {
    let hub = Hub::start().await;
    let pull = hub.subscribe_pull(json!({})).await;
    hub.publish([event(1), event(2)]).await;
    hub.pull(&pull, "").await.expect(200);
    hub.act(&pull, "pause").await;
    assert_eq!(hub.pull(&pull, "").await.expect(200)["blocked"]["sequence"], 1);
    hub.act(&pull, "resume").await;
    hub.post(&format!("{}/ack", pull.path), json!({"sequence": 2})).await.expect(200);
    hub.settled(&pull, "delivered", 2).await;
}

#[tokio::test]
async fn a_filter_that_gives_neither_true_nor_false_is_an_error() {
    let hub = Hub::start().await;
    let pull = hub.subscribe_pull(json!({"filters": [{"sql": "subject"}]})).await;
    hub.publish([about("true")]).await;
    assert_contains(&hub.health(&pull).await["last_filter_error"], "not true or false");
}

#[tokio::test]
async fn a_replica_is_down_once_the_schema_has_left_it_behind() {
    let hub = Hub::start().await;
    hub.setup.database.execute("UPDATE schema_version SET compatible_from = version + 1").await;
    assert_contains(hub.check_is("postgres", "Down").await.text, "has been migrated");
}
