//! A known `source` and `id` that come with another type, subject, version or data.

use hub_tests::*;

fn changed(id: &str, member: &str, value: Value) -> Value {
    let mut event = event(id);
    event[member] = value;
    event
}

#[tokio::test]
async fn a_duplicate_that_differs_is_refused_and_kept_and_the_first_event_stands() {
    let hub = Setup::new().await.multi_tenant().start().await;
    let subscription = hub.subscribe_pull(json!({})).await;
    hub.setup.database.set_clock("2021-03-07").await;
    hub.publish([event("a")]).await;
    hub.setup.database.set_clock("2021-03-08").await;

    let mut without_data = event("a");
    without_data.as_object_mut().unwrap().remove("data");
    for (events, [accepted, duplicates, conflicts]) in [
        (vec![event("a"), changed("a", "time", json!("2021-03-08T00:00:00Z"))], [0, 2, 0]),
        (vec![changed("a", "data", json!({"amount": "2.00"}))], [0, 1, 1]),
        (vec![changed("a", "type", json!("transaction.voided")), event("a"), without_data], [0, 3, 2]),
        (vec![event("b"), changed("b", "data", json!(1)), event("b")], [1, 2, 1]),
        (vec![changed("a", "subject", json!("another"))], [0, 1, 1]),
        (vec![changed("a", "schemaversion", json!("2.0.0"))], [0, 1, 1]),
        (vec![changed("a", "subject", json!("another"))], [0, 1, 1]),
    ] {
        let reply = Reply::to(hub.batch(events.clone())).await;
        let receipt = if conflicts == 0 { reply.expect(202) } else { reply.problem(409, "conflict") };
        let counts = ["accepted", "duplicates", "conflicts"].map(|name| receipt[name].as_u64().unwrap());
        assert_eq!(counts, [accepted, duplicates, conflicts], "{events:?}");
        let named = vec![json!({"source": "ledger", "id": events[0]["id"]}); conflicts as usize];
        assert_eq!(receipt["conflicting"].as_array().cloned().unwrap_or_default(), named);
    }
    // Each is kept once, however often it is sent.
    let kept = hub.list("/admin/rejected?reason=conflict").await;
    assert_eq!(kept.len(), 6);
    let mut first = changed("a", "data", json!({"amount": "2.00"}));
    first["tenantid"] = "default".into();
    assert_eq!(kept[5]["value"].as_str().unwrap().parse::<Value>().unwrap(), first);
    hub.post(&format!("/admin/rejected/{}/reingest", kept[5]["id"]), json!({}))
        .await
        .problem(422, "conflict");
    assert_eq!(hub.list("/admin/rejected?").await.len(), 6);

    let theirs = hub.tenant("other").await.publish([changed("a", "data", json!(2))]).await;
    assert_eq!(theirs, json!({"accepted": 1, "duplicates": 0, "conflicts": 0}));

    let page = hub.pull(&subscription, "").await.expect(200);
    let data = Vec::from_iter(page["items"].as_array().unwrap().iter().map(|item| &item["event"]["data"]));
    assert_eq!(data, [&event("a")["data"]; 2]);
}

#[tokio::test]
async fn from_kafka_a_conflict_is_kept_among_the_rejected_records() {
    let kafka = Kafka::start(&[TOPIC]);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    let mut other = Record::ledger(1);
    other.0["value"] = r#"{"amount":"2.00"}"#.into();
    kafka.produce([Record::ledger(1), Record::ledger(1), other, Record::ledger(2)]).await;
    until("all is read", async || kafka.committed("streaming-hub.local", TOPIC) == Some(4)).await;

    let [rejected] = &hub.list("/admin/rejected?").await[..] else { panic!("one record is rejected") };
    assert_eq!(rejected["offset"], 2);
    assert_contains(&rejected["reason"], "conflict");
    let id = rejected["id"].to_string().replace('"', "");
    hub.post(&format!("/admin/rejected/{id}/reingest"), json!({})).await.problem(422, "conflict");
    assert_eq!(hub.list("/admin/rejected?").await.len(), 1);
    assert_eq!(hub.setup.database.count("event_inbox").await, 2);
}
