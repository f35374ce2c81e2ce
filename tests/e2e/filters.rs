use hub_tests::*;

fn regional(subject: &str, region: &str) -> Value {
    let mut event = about(subject);
    event["region"] = region.into();
    event
}

#[tokio::test]
async fn each_dialect_selects_its_events_and_a_change_affects_only_new_ones() {
    let hub = Hub::start().await;
    let (br, south) = (json!({"prefix": {"subject": "br-"}}), json!({"exact": {"region": "south"}}));
    let mut pulls = Vec::new();
    for (filters, expected) in [
        (json!([south]), "br-1 us-1"),
        (json!([br]), "br-1 br-2 br-3"),
        (json!([{"suffix": {"subject": "-1"}}]), "br-1 us-1"),
        (json!([{"all": [br, south]}]), "br-1"),
        (json!([{"any": [{"exact": {"id": "br-3"}}, south]}]), "br-1 br-3 us-1"),
        (json!([{"not": br}]), "us-1"),
        (json!([br, {"sql": "EXISTS region AND region <> 'test'"}]), "br-1"),
    ] {
        pulls.push((hub.subscribe_pull(json!({"filters": filters})).await, expected));
    }
    hub.publish([
        regional("br-1", "south"),
        regional("br-2", "test"),
        about("br-3"),
        regional("us-1", "south"),
    ])
    .await;
    let ids = async |subscription| {
        let page = hub.pull(subscription, "").await.expect(200);
        Vec::from_iter(
            page["items"].as_array().unwrap().iter().map(|item| item["event"]["id"].as_str().unwrap()),
        )
        .join(" ")
    };
    for (subscription, expected) in &pulls {
        assert_eq!(ids(subscription).await, *expected);
    }

    let changed = &pulls[0].0;
    let shown = hub.patch(&changed.path, json!({"filters": [{"SQL": "region = 'test'"}]})).await.expect(200);
    assert_eq!(shown["filters"], json!([{"sql": "region = 'test'"}]));
    hub.publish([regional("a", "south"), regional("b", "test")]).await;
    assert_eq!(ids(changed).await, "br-1 us-1 b");
}

#[tokio::test]
async fn a_bad_filter_is_refused_with_its_place() {
    let hub = Hub::start().await;
    let nested = |levels| (1..levels).fold(json!({"exact": {"id": "1"}}), |inner, _| json!({"not": inner}));
    let sql = |text: String| json!({"sql": text});
    hub.subscribe_pull(json!({"filters": [nested(32)]})).await;
    for (filter, cause) in [
        (sql("region = 'a' AND".into()), "at character 17"),
        (sql("SOUNDEX(region)".into()), "unknown function"),
        (sql("(".repeat(4000)), "32 levels"),
        (sql("1+".repeat(5000)), "8192 bytes"),
        (nested(33), "32 levels"),
        (json!({"regex": {"id": "a"}}), "unknown dialect"),
        (json!({"exact": {"data": "a"}}), "a match plugin"),
        (json!({"any": []}), "at least one"),
    ] {
        let refused = hub.try_subscribe_sink(json!({"kind": "pull"}), json!({"filters": [filter]})).await;
        assert_contains(&refused.problem(422, cause)["field"], "filters[0]");
    }
    let deep = format!(r#"{{"filters": [{}1{}]}}"#, r#"{"not":"#.repeat(20_000), "}".repeat(20_000));
    let refused = hub.send(reqwest::Method::POST, "/v1/subscriptions", "application/json", deep).await;
    refused.problem(422, "32 levels");
}

#[tokio::test]
async fn amounts_compare_by_their_value_and_any_error_but_a_missing_attribute_shows_in_health() {
    let hub = Hub::start().await;
    let with = |id: &str, amount: Value| {
        let mut event = event(id);
        event["amount"] = amount;
        event
    };
    let mut subscriptions = Vec::new();
    for (sql, expected) in [
        ("amount > 1000", &["text", "fraction", "large"][..]),
        ("amount = 5000", &["text"]),
        ("5000 = amount", &["text"]),
        ("amount IN (1000, 1000.50)", &["thousand", "fraction"]),
        ("amount >= 3000000000", &["large"]),
    ] {
        subscriptions.push((hub.subscribe_pull(json!({"filters": [{"sql": sql}]})).await, sql, expected));
    }
    let usual = [
        ("text", json!("5000.00")),
        ("thousand", json!(1000)),
        ("fraction", json!(1000.5)),
        ("large", json!(3_000_000_000_u64)),
    ];
    hub.publish(usual.map(|(id, amount)| with(id, amount)).into_iter().chain([event("none")])).await;
    for (subscription, sql, expected) in &subscriptions {
        let page = hub.pull(subscription, "").await.expect(200);
        let ids = page["items"].as_array().unwrap().iter().map(|item| item["event"]["id"].as_str().unwrap());
        assert_eq!(Vec::from_iter(ids), *expected, "{sql}");
        assert_eq!(hub.health(subscription).await["filter_errors"], 0, "{sql}");
    }

    // A duplicate is not counted again.
    let unusable = [with("comma", json!("1.000,00")), with("words", json!("plenty"))];
    hub.publish(unusable.clone()).await;
    hub.publish(unusable).await;
    let (subscription, health) = (&subscriptions[0].0, hub.health(&subscriptions[0].0).await);
    assert_eq!((&health["filter_errors"], &health["state"]), (&json!(2), &json!("degraded")));
    assert_contains(
        &health["last_filter_error"],
        "the event `words` from `ledger`: the filter `amount > 1000` failed",
    );
    assert!(!health.to_string().contains("plenty"), "{health}");
    hub.patch(&subscription.path, json!({"filters": []})).await.expect(200);
    assert_eq!(hub.health(subscription).await["state"], "idle");
}

#[tokio::test]
async fn a_new_expression_that_mixes_and_with_or_is_refused_and_a_stored_one_stays() {
    let hub = Hub::start().await;
    let mixed = "subject = 'a' OR subject = 'x' AND amount = '5'";
    let refusal = hub.try_subscribe(&refusing(), json!({"filters": [{"sql": mixed}]})).await;
    let refusal = refusal.problem(422, "`(subject = 'a' OR subject = 'x') AND amount = '5'`");
    assert_contains(&refusal["detail"], "`subject = 'a' OR (subject = 'x' AND amount = '5')`");
    let nested = json!({"filters": [{"not": {"sql": "id = '1' AND (TRUE XOR FALSE OR TRUE AND FALSE)"}}]});
    hub.try_subscribe(&refusing(), nested).await.problem(422, "`((TRUE XOR FALSE) OR TRUE) AND FALSE`");

    let stored =
        hub.subscribe_pull(json!({"filters": [{"sql": "id = 'old' OR id = 'older' OR FALSE"}]})).await;
    hub.setup
        .database
        .execute("UPDATE subscriptions SET document = replace(document, 'OR FALSE', 'AND TRUE')")
        .await;
    hub.patch(&stored.path, json!({"name": "kept"})).await.expect(200);
    hub.patch(&stored.path, json!({"filters": [{"sql": mixed}]})).await.problem(422, "mixes");
}
