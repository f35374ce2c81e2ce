//! A tenant's rules end only when the operator says so.

use hub_tests::*;
use reqwest::Method;

use super::{Platform, with};

const ACME: &str = "/admin/tenants/acme";
const DEFAULTS: &str = "/admin/tenant-defaults";

fn of_type(kind: &str) -> Value {
    with(event(kind), json!({"type": kind, "cpf": "123"}))
}

async fn visible_types(tenant: &Client) -> Vec<Value> {
    Vec::from_iter(tenant.list("/v1/stored-events?").await.iter().map(|found| found["event"]["type"].clone()))
}

#[tokio::test]
async fn a_put_may_not_leave_a_rule_out_and_a_patch_changes_only_what_it_names() {
    let Platform { manage, hub: _hub } = &Platform::start().await;
    manage.patch(ACME, json!({})).await.problem(404, "tenant");
    for path in [ACME, DEFAULTS] {
        manage.put(path, &json!({"types": ["a.*"], "sink_hosts": []})).await.expect(200);
        manage.put(path, &json!({"types": ["a.*"]})).await.problem(422, "sink_hosts: is a rule now");
        manage
            .patch(path, json!({"withheld_attributes": ["subject"]}))
            .await
            .problem(422, "must be an extension");

        let seen = manage.get(path).await;
        let patch = async |body: Value| {
            Reply::to(
                manage.request(Method::PATCH, path).header("if-match", &seen.headers["etag"]).json(&body),
            )
            .await
        };
        let patched = patch(json!({"withheld_attributes": [" CPF "], "sink_hosts": null})).await.expect(200);
        assert_eq!((&patched["types"], &patched["withheld_attributes"]), (&json!(["a.*"]), &json!(["cpf"])));
        assert!(patched.get("sink_hosts").is_none() && patched.get("transform").is_none(), "{patched}");
        patch(json!({"types": null})).await.expect(412);
        assert_eq!(manage.put(path, &patched).await.expect(200)["types"], json!(["a.*"]));
    }
    manage.put(ACME, &json!({"name": "Acme"})).await.expect(422);
    assert_eq!(manage.patch(ACME, json!({"name": "Acme"})).await.expect(200)["types"], json!(["a.*"]));
    manage.patch(DEFAULTS, json!({"name": "All"})).await.problem(422, "name");
}

#[tokio::test]
async fn the_defaults_hold_for_whoever_states_no_rule_also_after_a_deletion() {
    let (platform, receiver) = (Platform::start().await, Receiver::start().await);
    let manage = &platform.manage;
    assert_eq!(manage.get(DEFAULTS).await.expect(200), json!({}));
    let undocumented = platform.key("plain", &["tenant", "producer"]).await;
    let subscription = undocumented.subscribe(&receiver.url, json!({})).await;
    undocumented.act(&subscription, "pause").await;
    undocumented.publish([of_type("risk")]).await;

    // They reach a job that waits, and ingest.
    let defaults = json!({"types": ["paid"], "withheld_attributes": ["cpf"], "sink_hosts": ["127.0.0.1"]});
    manage.put(DEFAULTS, &defaults).await.expect(200);
    undocumented.act(&subscription, "resume").await;
    undocumented.publish([of_type("fraud"), of_type("paid")]).await;
    assert_eq!(receiver.events(1).await[0].json.get("cpf"), None);
    assert_eq!(undocumented.settled(&subscription, "delivered", 1).await[0]["sequence"], 2);
    assert_eq!(platform.tenant("plain").await["effective"], defaults);

    let lifted = json!({"types": ["*"], "sink_hosts": ["*"]});
    let merchant = platform.onboard("acme", lifted.clone()).await;
    assert_eq!(platform.tenant("acme").await["effective"], with(defaults.clone(), lifted));
    merchant.publish([of_type("risk")]).await;
    assert_eq!(visible_types(&merchant).await, ["risk"]);
    merchant.subscribe("http://127.0.0.2:9/hook", json!({"types": ["none"]})).await;

    assert_contains(&manage.delete(ACME).await.expect(202)["warnings"][0], "its rules go too");
    until("it is deleted", async || platform.tenant("acme").await["status"] == "deleted").await;
    let database = &platform.hub.setup.database;
    for table in ["subscriptions", "subscription_totals"] {
        assert_eq!(database.count(&format!("{table} WHERE tenant = 'acme'")).await, 0, "{table}");
    }
    manage.patch(ACME, json!({})).await.expect(409);
    let merchant = platform.onboard("acme", json!({})).await;
    merchant.publish([of_type("risk"), of_type("paid")]).await;
    assert_eq!(visible_types(&merchant).await, ["paid"]);
    let listed = manage.list("/admin/tenants?sort=backlog").await;
    assert!(listed.iter().all(|tenant| tenant["tenant"] != ""), "the defaults are no tenant");
}

#[tokio::test]
async fn a_tenant_whose_name_differs_only_in_case_gets_no_credential() {
    let platform = Platform::start().await;
    let producer =
        platform.hub.with_key(&platform.hub.setup.key(&["--scope", "producer", "--tenant", "*"]).await);
    for (known, typed) in [("Gamma", "gamma"), ("ÁGUA", "água")] {
        platform.put(known, json!({"types": []})).await;
        let key =
            async || platform.manage.post("/admin/keys", json!({"tenant": typed, "scopes": ["read"]})).await;
        key().await.problem(422, &format!("differs only in case from `{known}`"));
        let command = platform.hub.setup.run(&["keys", "create", "--scope", "read", "--tenant", typed]).await;
        assert_contains(command.unwrap_err(), "differs only in case");

        producer.publish([with(event(1), json!({"tenantid": typed}))]).await;
        platform
            .manage
            .post(&format!("/admin/tenants/{typed}/portal"), json!({}))
            .await
            .problem(422, "only in case");
        platform.put(typed, json!({})).await;
        key().await.expect(201);
    }
}
