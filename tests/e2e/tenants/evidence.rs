//! `sent` gives the bytes that a receiver got, whatever has changed since.

use hub_tests::*;
use ring::digest::{SHA256, digest};

use super::{Platform, erasure::with_least_rights, with};

fn stamper(version: usize) -> String {
    format!(
        "export function transform(event) {{ return {{...event, data: {{...event.data, v: {version}, at: Date.now()}}}} }}"
    )
}

fn hiding(member: &str) -> String {
    format!(
        "export function transform(event) {{ delete event.data.{member}; event.data.seen = Date.now(); return event }}"
    )
}

fn payment(id: &str) -> Value {
    with(event(id), json!({"data": {"amount": "1.00", "card": "4111", "name": "ação"}}))
}

#[tokio::test]
async fn the_very_bytes_outlast_new_plugins_a_new_url_new_rules_the_subscription_and_a_restart() {
    let (setup, database) = with_least_rights().await;
    let mut platform = Platform::on(setup.with_javascript().with("PARTITION_CRON_INTERVAL", "200ms")).await;
    platform.hub.put_script("/admin/plugins/rule", &hiding("card")).await.expect(200);
    let defaults = json!({"transform": [{"plugin": "rule"}]});
    platform.manage.put("/admin/tenant-defaults", &defaults).await.expect(200);
    let merchant = platform.onboard("acme", json!({})).await;
    merchant.put_script("/v1/plugins/stamp", &stamper(0)).await.expect(200);

    let mut all = Vec::new();
    for sink in [
        json!({}),
        json!({"content_type": "application/json"}),
        json!({"format": "binary"}),
        json!({"format": "data"}),
        json!({"format": "batch"}),
    ] {
        // The rate limit makes the second event wait after its script has read the clock.
        let more = json!({"sink": sink, "transform": [{"plugin": "stamp"}], "delivery": {"ordering": "all", "rate_limit": 2}});
        let receiver = Receiver::start().await;
        all.push((merchant.subscribe(&format!("{}/old?token=hidden", receiver.url), more).await, receiver));
    }
    merchant.publish(["1", "2"].map(payment)).await;
    for (subscription, _) in &all {
        merchant.settled(subscription, "delivered", 2).await;
    }

    for version in 1..=10 {
        merchant.put_script("/v1/plugins/stamp", &stamper(version)).await.expect(200);
    }
    for (subscription, receiver) in &all {
        let sink = json!({"url": format!("{}/new", receiver.url), "format": "data"});
        merchant
            .patch(&subscription.path, json!({"sink": sink, "transform": [{"plugin": "stamp"}]}))
            .await
            .expect(200);
        merchant.delete(&subscription.path).await.expect(204);
    }
    merchant.delete("/v1/plugins/stamp").await.expect(204);
    platform.hub.put_script("/admin/plugins/other", &hiding("name")).await.expect(200);
    platform.put("acme", json!({"transform": [{"plugin": "other"}]})).await;
    platform.manage.patch("/admin/tenant-defaults", json!({"transform": null})).await.expect(200);
    platform.hub.delete("/admin/plugins/rule").await.expect(204);
    database.set_clock(&database.text("SELECT now() + interval '3 days'").await).await;
    platform.hub.stop().await;

    let platform = Platform::on(platform.hub.setup.clone()).await;
    let (merchant, reader) = (platform.hub.with_key(&merchant.key), platform.key("acme", &["read"]).await);
    for (subscription, receiver) in &all {
        let sent =
            [reader.sent(subscription, 1, "").await, merchant.sent(subscription, 2, "attempt=1").await];
        let got = Vec::from_iter(
            receiver.requests().into_iter().map(|got| (got.header("content-type").to_owned(), got.body)),
        );
        if got[0].0.contains("batch") {
            let joined = String::from_iter(got.iter().map(|(_, body)| str::from_utf8(body).unwrap()))
                .replace("][", ",");
            assert_eq!(joined.as_bytes(), [b"[", &sent[0].1[..], b",", &sent[1].1[..], b"]"].concat());
        } else {
            assert_eq!(got, sent);
        }

        let attempt = merchant.deliveries(subscription, "").await[1]["attempts"][0].clone();
        assert_eq!(attempt["body_sha256"], hex::encode(digest(&SHA256, &sent[0].1)));
        assert_eq!(
            (&attempt["revision"], &attempt["url"]),
            (&json!(1), &json!(format!("{}/old?token=hidden", receiver.url)))
        );
        assert_eq!(
            reader.deliveries(subscription, "").await[1]["attempts"][0]["url"],
            format!("{}/old?token=", receiver.url)
        );
    }

    let sent = format!("{}/deliveries/1/sent", all[0].0.path);
    platform.onboard("other", json!({})).await.get(&sent).await.expect(404);
    merchant.get(&format!("{sent}?attempt=2")).await.problem(404, "no such attempt");
    merchant.get(&format!("{sent}?attempt=0")).await.problem(422, "from 1");
    database.execute("UPDATE delivery_attempts SET clock = clock + interval '1 second'").await;
    merchant.get(&sent).await.problem(409, "cannot be made again");
    platform.manage.patch("/admin/tenants/acme", json!({"types": ["other"]})).await.expect(200);
    merchant.get(&sent).await.problem(410, "withheld");
}

#[tokio::test]
async fn a_failed_attempt_is_shown_until_the_rules_change_and_one_that_reached_nobody_has_no_body() {
    let (platform, refuser) = (Platform::start().await, Receiver::that(|_| Answer::Status(400)).await);
    let merchant = platform.onboard("acme", json!({})).await;
    let more = json!({"sink": {"secret_url": true}, "delivery": {"retry_schedule": ["1h", "1h"]}});
    let subscription = merchant.subscribe(&format!("{}/hidden", refuser.url), more).await;
    let pull = merchant.subscribe_pull(json!({})).await;
    merchant.publish([payment("1")]).await;
    merchant.settled(&subscription, "retrying", 1).await;
    merchant
        .patch(&subscription.path, json!({"sink": {"url": refusing(), "format": "data"}}))
        .await
        .expect(200);
    let attempts = eventually("it is tried again", async || {
        Some(merchant.deliveries(&subscription, "").await[0]["attempts"].take())
            .filter(|attempts| attempts[1].is_object())
    })
    .await;

    assert_eq!((&attempts[0]["url"], &attempts[1]["revision"]), (&json!(refuser.url), &json!(2)));
    assert_eq!(merchant.sent(&subscription, 1, "").await.1, refuser.requests()[0].body);
    let sent = format!("{}/deliveries/1/sent", subscription.path);
    merchant.get(&format!("{sent}?attempt=2")).await.problem(404, "nothing reached the sink");
    merchant.get(&format!("{}/deliveries/1/sent", pull.path)).await.problem(409, "has no attempts");

    // A limit or a retention changes nothing of what the tenant may see.
    platform.put("acme", json!({"retention": "72h", "limits": {"subscriptions": 5}})).await;
    merchant.sent(&subscription, 1, "").await;
    platform.manage.patch("/admin/tenants/acme", json!({"withheld_attributes": ["cpf"]})).await.expect(200);
    merchant.get(&sent).await.problem(410, "rules have changed");
    assert_eq!(merchant.deliveries(&subscription, "").await[0]["attempts"][0]["body_sha256"], Value::Null);
}

#[tokio::test]
async fn a_deleted_subscription_keeps_the_status_of_each_job() {
    let hub = Hub::start().await;
    let receiver = Receiver::that(|got| Answer::Status(if got.id() == "0" { 204 } else { 500 })).await;
    let push = hub
        .subscribe(&receiver.url, json!({"delivery": {"ordering": "all", "retry_schedule": ["1h"]}}))
        .await;
    let pull = hub.subscribe_pull(json!({})).await;
    hub.publish((0..3).map(event)).await;
    hub.settled(&push, "retrying", 1).await;
    hub.pull(&pull, "").await.expect(200);
    hub.post(&format!("{}/ack", pull.path), json!({"sequence": 1})).await.expect(200);

    for subscription in [&push, &pull] {
        hub.delete(&subscription.path).await.expect(204);
        let statuses = hub.deliveries(subscription, "").await.into_iter().map(|job| job["status"].clone());
        assert_eq!(Vec::from_iter(statuses), ["cancelled", "cancelled", "delivered"]);
        for (status, count) in [("cancelled", 2), ("delivered", 1), ("pending", 0), ("retrying", 0)] {
            assert_eq!(
                hub.deliveries(subscription, &format!("status={status}")).await.len(),
                count,
                "{status}"
            );
        }
        hub.post(&format!("{}/deliveries/2/retry", subscription.path), json!({})).await.expect(404);
    }
    let found = hub.list("/v1/stored-events?id=0").await;
    let story =
        hub.get(&format!("/v1/stored-events/{}", found[0]["ref"].as_str().unwrap())).await.expect(200);
    assert_eq!(story["deliveries"][1]["status"], "delivered");
}
