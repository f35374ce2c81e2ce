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
