//! Finding stored events, and a subscription's deliveries by subject and time.

use hub_tests::*;

use super::{Platform, with};

#[tokio::test]
async fn an_event_is_found_by_its_attributes_with_where_it_went() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let (merchant, other) =
        (platform.onboard("acme", json!({})).await, platform.onboard("other", json!({})).await);
    let (support, database) = (platform.key("acme", &["read"]).await, &platform.hub.setup.database);
    let push = merchant.subscribe(&receiver.url, json!({"types": ["transaction.*"]})).await;
    let failing =
        merchant.subscribe(&refusing(), json!({"types": ["fee"], "delivery": {"retry_schedule": []}})).await;
    let pull = merchant.subscribe_pull(json!({"types": ["fee"]})).await;
    // An id can be used again two weeks later.
    for (day, events) in [
        ("2021-03-01", vec![about("a"), with(about("b"), json!({"subject": "a", "source": "cards"}))]),
        ("2021-03-02", Vec::from_iter((0..600).map(|n| with(event(n), json!({"type": "filler"}))))),
        ("2021-03-22", vec![about("a"), with(about("fee"), json!({"type": "fee", "subject": "a \"b\", ç"}))]),
    ] {
        database.set_clock(day).await;
        merchant.publish(events).await;
    }
    merchant.publish([with(about("a"), json!({"id": "system", "systemevent": "true"}))]).await;
    other.publish([about("a")]).await;

    let ids = |items: Vec<Value>, id: &str| {
        Vec::from_iter(items.iter().map(|item| item.pointer(id).unwrap().as_str().unwrap())).join(" ")
    };
    for (query, expected) in [
        ("subject=a", "a b a"),
        ("subject=a%20%22b%22,%20%C3%A7%20", "fee"),
        ("id=a", "a a"),
        ("id=b&subject=a&source=cards", "b"),
        ("id=b&source=ledger", ""),
        ("source=cards", "b"),
        ("type=transaction.*", "a b a"),
        ("subject=a&since=2021-03-02", "a"),
        ("type=transaction.posted&until=2021-03-01T01:00:00+01:00", "b a"),
        ("subject=A", ""),
    ] {
        assert_eq!(
            ids(support.list(&format!("/v1/stored-events?limit=1&{query}")).await, "/event/id"),
            expected,
            "{query}"
        );
    }
    let all = support.list("/v1/stored-events?limit=200").await;
    // The hub may have added a notice by now.
    assert_eq!(
        all.iter().filter(|item| !item["event"]["type"].as_str().unwrap().starts_with("hub.")).count(),
        604
    );
    for query in ["since=noon", "type=a*b", "cursor=x", "subject=", "subjet=a"] {
        support.get(&format!("/v1/stored-events?{query}")).await.expect(422);
    }

    merchant.settled(&push, "delivered", 3).await;
    merchant.settled(&failing, "failed", 1).await;
    merchant.pull(&pull, "limit=1").await.expect(200);
    merchant.post(&format!("{}/ack", pull.path), json!({"sequence": 1})).await.expect(200);
    merchant
        .post(&format!("{}/replay", push.path), json!({"since": "2021-03-01", "until": "2021-03-02"}))
        .await
        .expect(202);
    merchant.settled(&push, "delivered", 5).await;
    let path = |item: &Value| format!("/v1/stored-events/{}", item["ref"].as_str().unwrap());
    let went = async |item| support.get(&path(item)).await.expect(200)["deliveries"].clone();
    let to = |of: &Subscription, sequence, status| json!({"subscription": of.path.rsplit('/').next(), "sequence": sequence, "status": status});
    let (twice, fee) =
        (support.list("/v1/stored-events?id=a").await, support.list("/v1/stored-events?id=fee").await);
    assert_eq!(went(&twice[0]).await, json!([to(&push, 3, "delivered")]));
    assert_eq!(went(&twice[1]).await, json!([to(&push, 1, "delivered"), to(&push, 4, "delivered")]));
    assert_eq!(went(&fee[0]).await, json!([to(&failing, 1, "failed"), to(&pull, 1, "delivered")]));
    other.get(&path(&fee[0])).await.expect(404);
    support.get("/v1/stored-events/nonsense").await.expect(404);

    for (query, expected) in [
        ("subject=a", &[3, 5, 4, 2, 1][..]),
        ("subject=a&until=2021-03-02&status=delivered", &[5, 4, 2, 1]),
        ("subject=b", &[]),
        ("since=2021-03-02", &[3]),
        ("until=2021-03-22", &[3, 5, 4, 2, 1]),
        ("event_id=a&since=2021-03-02", &[3]),
    ] {
        let found = support.list(&format!("{}/deliveries?limit=2&{query}", push.path)).await;
        assert_eq!(
            Vec::from_iter(found.iter().map(|job| job["sequence"].as_i64().unwrap())),
            expected,
            "{query}"
        );
    }
}

#[tokio::test]
async fn an_escape_that_postgres_cannot_read_in_a_config_does_not_hide_where_an_event_went() {
    let hub = Hub::start().await;
    hub.upload("template", &plugins::bundled("template")).await;
    hub.subscribe_pull(json!({"transform": [{"plugin": "template", "config": {"text": "\0 \\u"}}]})).await;
    hub.publish([event(1)]).await;
    let found = hub.list("/v1/stored-events?").await.remove(0);
    let event = hub.get(&format!("/v1/stored-events/{}", found["ref"].as_str().unwrap())).await.expect(200);
    assert_eq!(event["deliveries"][0]["status"], "pending");
}
