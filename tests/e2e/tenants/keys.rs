//! Keys that are made over HTTP, and changes that depend on an `ETag`.

use hub_tests::*;
use reqwest::Method;

use super::Platform;

#[tokio::test]
async fn a_platform_makes_lists_and_revokes_only_its_tenants_keys() {
    let platform = Platform::start().await;
    let Platform { hub, manage } = &platform;
    for (request, field) in [
        (json!({"tenant": "acme", "scopes": ["admin"]}), "scopes"),
        (json!({"tenant": "acme", "scopes": ["tenant", "manage"]}), "scopes"),
        (json!({"tenant": "acme", "scopes": []}), "scopes"),
        (json!({"tenant": "*", "scopes": ["producer"]}), "tenant"),
        (json!({"scopes": ["read"]}), "tenant"),
        (json!({"tenant": "acme", "scopes": ["read"], "source": "ledger"}), "source"),
        (json!({"tenant": "acme", "scopes": ["read"], "expires": "0s"}), "expires"),
    ] {
        assert_eq!(manage.post("/admin/keys", request).await.expect(422)["field"], field);
    }
    let request = json!({"tenant": " acme ", "scopes": ["Producer "], "source": "ledger", "name": "till", "expires": "1h"});
    let created = manage.post("/admin/keys", request).await.expect(201);
    let (key, id) = (created["key"].as_str().unwrap(), created["id"].as_str().unwrap());
    let till = hub.with_key(key);
    till.publish([event(1)]).await;
    till.put("/v1/producers/ledger/manifest", &sample_manifest("current")).await.problem(403, "keys create");
    till.delete("/v1/producers/ledger/validator").await.expect(403);

    hub.setup.key(&["--scope", "read", "--tenant", "other", "--name", "support desk"]).await;
    assert_contains(hub.setup.run(&["keys", "list"]).await.unwrap(), "support desk");
    let listed = manage.list("/admin/keys?limit=1").await;
    assert_eq!(listed.len(), 2, "the operator's own keys are left out");
    assert!(!json!(listed).to_string().contains("shk_"));
    let [own] = &manage.list("/admin/keys?tenant=acme").await[..] else { panic!("it has one key") };
    assert_eq!(
        (&own["name"], &own["scopes"], own["expires_at"].is_string()),
        (&json!("till"), &json!(["producer"]), true)
    );

    manage.delete(&format!("/admin/keys/{}", hub.key.split('_').nth(1).unwrap())).await.expect(404);
    manage.delete(&format!("/admin/keys/{key}")).await.expect(204);
    Reply::to(till.batch([event(2)])).await.expect(401);
    hub.process.printed(&format!("/admin/keys/shk_{id}\"")).await;
    assert!(!hub.process.output().contains(key));
}

#[tokio::test]
async fn a_hub_for_one_tenant_names_the_setting() {
    let hub = Hub::start().await;
    let manage = hub.with_key(&hub.setup.key(&["--scope", "manage"]).await);
    manage.put("/admin/tenants/acme", &json!({})).await.problem(409, "MULTI_TENANT_ENABLED");
    manage
        .post("/admin/keys", json!({"tenant": "acme", "scopes": ["read"]}))
        .await
        .problem(409, "MULTI_TENANT_ENABLED");
    manage.put("/admin/tenants/default", &json!({"types": []})).await.expect(200);
    let pull = hub.subscribe_pull(json!({})).await;
    hub.publish([event(1)]).await;
    assert_eq!(hub.health(&pull).await["backlog"], 0);
}

#[tokio::test]
async fn a_stale_etag_changes_nothing_and_a_patch_says_what_it_ignored() {
    let platform = Platform::start().await;
    let (merchant, manage) = (platform.onboard("acme", json!({"name": "Acme"})).await, &platform.manage);
    let headers = json!({"sink": {"headers": {"X-Token": "t", "X-Other": "o"}}});
    let subscription = merchant.subscribe("http://127.0.0.1:1/hook", headers).await;
    for (client, method, path) in
        [(manage, Method::PUT, "/admin/tenants/acme"), (&merchant, Method::PATCH, &subscription.path)]
    {
        let read = client.get(path).await;
        let change = async |tag: &str, name: &str| {
            let mut body = read.body.clone();
            body["name"] = name.into();
            Reply::to(client.request(method.clone(), path).header("if-match", tag).json(&body)).await
        };
        let tag = read.headers["etag"].to_str().unwrap();
        let changed = change(&format!("\"other\", W/{tag}"), "first").await;
        assert_eq!((changed.status, &changed.body["warnings"]), (200, &Value::Null), "{}", changed.text);
        assert_eq!(changed.headers["etag"], client.get(path).await.headers["etag"]);
        change(tag, "second").await.problem(412, "ETag");
        assert_eq!(client.get(path).await.body["name"], "first");
    }

    let warnings =
        async |patch| merchant.patch(&subscription.path, patch).await.expect(200)["warnings"].to_string();
    assert_contains(warnings(json!({"status": "paused"})).await, "`status` is read-only");
    assert_contains(warnings(json!({"secret": "whsec_bmV3"})).await, "rotate-secret");
    assert_eq!(warnings(json!({"sink": {"headers": {"x-other": null}}})).await, "null");
    assert_contains(warnings(json!({"sink": {"url": "http://127.0.0.1:2/"}})).await, "dropped: `x-token`");
    let mut manifest = sample_manifest("current");
    manifest["events"][0]["deprecated"] = true.into();
    let ledger = platform.hub.producer("ledger").await;
    ledger.put("/v1/producers/ledger/manifest", &manifest).await.expect(200);
    let catalog = merchant.list("/v1/catalog?").await;
    let deprecated = catalog.iter().find(|entry| entry["deprecated"] == true).unwrap();
    assert_contains(warnings(json!({"types": [deprecated["event_key"]]})).await, "is deprecated");

    let delete =
        |tag| Reply::to(merchant.request(Method::DELETE, &subscription.path).header("if-match", tag));
    delete("\"1\"".parse().unwrap()).await.expect(412);
    delete(merchant.get(&subscription.path).await.headers["etag"].clone()).await.expect(204);
}
