//! The audit trail says who changed what, and no change commits without its entry.

use hub_tests::{plugins::*, *};

use super::{Platform, assert_lacks, dump, erasure::with_least_rights};

fn actor_of(client: &Client) -> String {
    format!("key:{}", client.key.split('_').nth(1).unwrap())
}

/// Oldest first.
async fn actions(client: &Client, path: &str) -> Vec<String> {
    client.list(path).await.iter().rev().map(|entry| entry["action"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn it_says_who_changed_the_url_from_what_and_to_what_and_shows_no_secret() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let merchant = platform.onboard("acme", json!({"types": ["transaction.*"]})).await;
    let colleague = platform.key("acme", &["tenant"]).await;
    let [old, new] = ["old", "new"].map(|path| format!("{}/{path}", receiver.url));
    let subscription = merchant.subscribe(&old, json!({"sink": {"headers": {"X-Key": "zzfirst"}}})).await;
    colleague.patch(&subscription.path, json!({"sink": {"url": new}})).await.expect(200);
    let secrets = json!({"url": format!("{new}?token=zzsecond"), "headers": {"X-Key": "zzthird"}});
    merchant.patch(&subscription.path, json!({ "sink": secrets })).await.expect(200);
    let rotated = merchant.act(&subscription, "rotate-secret").await;
    merchant.act(&subscription, "pause").await;
    merchant.act(&subscription, "resume").await;
    merchant.delete(&subscription.path).await.expect(204);

    let id = subscription.path.rsplit('/').next().unwrap();
    let own = format!("/v1/audit?limit=2&target={}", id.to_uppercase());
    let expected = ["created", "updated", "updated", "secret_rotated", "paused", "resumed", "deleted"];
    assert_eq!(actions(&merchant, &own).await, expected.map(|action| format!("subscription.{action}")));
    let entries = merchant.list(&own).await;
    let moved = json!({"at": entries[5]["at"], "actor": actor_of(&colleague), "tenant": "acme", "action": "subscription.updated",
        "target": id, "changes": [{"field": "sink.url", "old": old, "new": new}]});
    assert_eq!(entries[5], moved);
    assert_eq!(
        entries[4]["changes"][1],
        json!({"field": "sink.headers.X-Key", "old": "[secret]", "new": "[secret]"})
    );
    let at = entries[5]["at"].as_str().unwrap();
    assert_eq!(platform.manage.list(&format!("/admin/audit?since={at}&until={at}")).await, [moved]);

    let stored = dump(&platform.hub.setup.database).await;
    for secret in
        ["zzfirst", "zzsecond", "zzthird", &subscription.secret, rotated["secret"].as_str().unwrap()]
    {
        assert_lacks(&stored, secret, "the dump");
    }

    // The rules are the operator's business, and another tenant's changes are nobody else's.
    platform.manage.patch("/admin/tenants/acme", json!({"limits": {"subscriptions": 3}})).await.expect(200);
    let rules = platform.hub.list("/admin/audit?tenant=acme&target=acme").await;
    assert_eq!(rules[0]["changes"], json!([{"field": "limits.subscriptions", "old": null, "new": 3}]));
    assert_eq!(
        (&rules[1]["action"], &rules[1]["actor"]),
        (&json!("tenant.created"), &json!(actor_of(&platform.manage)))
    );
    assert_eq!(actions(&merchant, "/v1/audit?target=acme").await, [] as [&str; 0]);
    assert_eq!(actions(&platform.onboard("other", json!({})).await, "/v1/audit?").await, ["key.created"]);

    // A later tenant of the same name starts with none, and the operator keeps who did what.
    platform.manage.delete("/admin/tenants/acme").await.expect(202);
    until("it is deleted", async || platform.tenant("acme").await["status"] == "deleted").await;
    assert_eq!(actions(&platform.onboard("acme", json!({})).await, "/v1/audit?").await, ["key.created"]);
    let kept = platform.manage.list(&format!("/admin/audit?target={id}")).await;
    assert!(kept.len() == 7 && kept.iter().all(|entry| entry["changes"] == json!([])), "{kept:?}");
}

#[tokio::test]
async fn every_kind_of_change_is_refused_while_its_entry_cannot_be_written() {
    let ((setup, database), receiver) = (with_least_rights().await, Receiver::start().await);
    let platform = Platform::on(setup).await;
    let Platform { hub, manage } = &platform;
    let (merchant, producer) = (platform.onboard("acme", json!({})).await, hub.producer("ledger").await);
    let subscription = merchant.subscribe(&receiver.url, json!({})).await;
    merchant.publish([event(1)]).await;
    Reply::to(merchant.batch([super::with(event(1), json!({"data": 2}))])).await.expect(409);
    merchant.settled(&subscription, "delivered", 1).await;
    let (path, since) = (&subscription.path, json!({"since": "2000-01-01"}));
    let key = format!("/admin/keys/{}", &actor_of(&platform.key("acme", &["read"]).await)[4..]);

    let change = async |action: &str| match action {
        "subscription.created" => merchant.try_subscribe(&receiver.url, json!({})).await,
        "subscription.updated" => merchant.patch(path, json!({"name": "new"})).await,
        "delivery.retried" => merchant.post(&format!("{path}/deliveries/1/retry"), json!({})).await,
        "replay.started" => merchant.post(&format!("{path}/replay"), since.clone()).await,
        "subscription.deleted" => merchant.delete(path).await,
        "plugin.uploaded" => merchant.put_wasm("/v1/plugins/mine", &bundled("redact")).await,
        "plugin.deleted" => merchant.delete("/v1/plugins/mine").await,
        "manifest.accepted" => {
            producer.put("/v1/producers/ledger/manifest", &sample_manifest("current")).await
        }
        "validator.uploaded" => {
            producer.put_wasm("/v1/producers/ledger/validator", &bundled("compatibility")).await
        }
        "validator.deleted" => producer.delete("/v1/producers/ledger/validator").await,
        "producer.retired" => hub.delete("/admin/producers/ledger").await,
        "rejected.deleted" => manage.delete("/admin/rejected/1").await,
        "key.created" => manage.post("/admin/keys", json!({"tenant": "acme", "scopes": ["read"]})).await,
        "key.revoked" => manage.delete(&key).await,
        "portal.created" => manage.post("/admin/tenants/acme/portal", json!({})).await,
        "recovery.started" => manage.post("/admin/recover", since.clone()).await,
        "erasure.started" => {
            manage.post("/admin/tenants/acme/erasures", json!({"subject": "zzperson"})).await
        }
        "defaults.updated" => manage.patch("/admin/tenant-defaults", json!({"retention": "72h"})).await,
        "tenant.updated" => manage.patch("/admin/tenants/acme", json!({"name": "Acme"})).await,
        "tenant.suspended" => manage.post("/admin/tenants/acme/suspend", json!({})).await,
        _ => manage.delete("/admin/tenants/acme").await,
    };
    let all = "subscription.created subscription.updated delivery.retried replay.started subscription.deleted \
        plugin.uploaded plugin.deleted manifest.accepted validator.uploaded validator.deleted producer.retired \
        rejected.deleted key.created key.revoked portal.created recovery.started erasure.started defaults.updated \
        tenant.updated tenant.suspended tenant.deleted";
    for action in all.split(' ') {
        let before = database.count(&format!("audit WHERE action = '{action}'")).await;
        database.execute("ALTER TABLE audit ADD CONSTRAINT closed CHECK (false) NOT VALID").await;
        assert!(change(action).await.status >= 400, "{action}");
        database.execute("ALTER TABLE audit DROP CONSTRAINT closed").await;

        // Had the first try changed anything, most of these would now fail or change nothing.
        let reply = change(action).await;
        assert!(reply.status < 300, "{action}: {}", reply.text);
        assert_eq!(database.count(&format!("audit WHERE action = '{action}'")).await, before + 1, "{action}");
    }

    assert_lacks(&json!(manage.list("/admin/audit?").await).to_string(), "zzperson", "the trail");
    let may_change =
        format!("has_table_privilege('server_{}', 'audit', 'UPDATE, DELETE, TRUNCATE')", database.name);
    assert_eq!(database.text(&may_change).await, "false");
}
