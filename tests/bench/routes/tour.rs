//! Every route, page and command, in an order in which each succeeds.

use hub_tests::{
    Receiver, Reply, Subscription, Value, about, eventually, json, plugins::example_script, scratch,
};

use super::visitor::Visitor;
use crate::scripts::TRANSFORM;

const VALIDATOR: &str = "export const validate = () => []";

/// Reads that do other work than their route does with no query.
const QUERIES: &[&str] = &[
    "/v1/subscriptions/{id}/deliveries?status=failed",
    "/v1/subscriptions/{id}/deliveries?status=pending",
    "/v1/subscriptions/{id}/deliveries?status=retrying",
    "/v1/subscriptions/{id}/deliveries?status=skipped",
    "/v1/subscriptions/{id}/deliveries?subject=5",
    "/v1/subscriptions/{id}/deliveries?event_id=absent",
    "/v1/subscriptions/{id}/deliveries?until=2020-01-01",
    "/v1/subscriptions?state=failing",
    "/v1/subscriptions?q=absent",
    "/v1/stored-events?subject=5",
    "/v1/stored-events?type=absent",
    "/admin/subscriptions?failing=true",
    "/admin/tenants?sort=backlog",
];

const TENANT_PAGES: &[&str] = &[
    "subscriptions",
    "subscriptions?state=failing",
    "subscriptions?q=absent",
    "subscriptions/new",
    "subscriptions/{id}",
    "subscriptions/{id}/edit",
    "subscriptions/{id}/replay",
    "subscriptions/{id}/rotate-secret",
    "subscriptions/{id}/delete",
    "subscriptions/{id}/deliveries/{sequence}",
    "events",
    "events/{ref}",
    "catalog",
    "catalog/type?source=ledger&key={event_key}",
    "catalog/asyncapi.json",
    "plugins",
    "plugins/{name}/edit",
    "plugins/{name}/delete",
    "scripts",
];

const OPERATOR_PAGES: &[&str] = &[
    "status",
    "producers",
    "drift",
    "dead-letters",
    "rejected",
    "tenants",
    "tenants/{tenant}",
    "tenants/{tenant}/audit",
    "tenants/{tenant}/events",
    "tenants/{tenant}/events/{ref}",
    "tenants/{tenant}/suspend",
    "tenants/{tenant}/delete",
    "tenant-defaults",
];

/// These come last, since they take things away or leave the hub with work.
const ENDINGS: &[&str] = &[
    "DELETE /admin/dlq/{id}",
    "DELETE /admin/keys/{id}",
    "DELETE /v1/plugins/{name}",
    "DELETE /admin/plugins/{name}",
    "DELETE /v1/producers/{source}/converters/{event_key}/{major}",
    "DELETE /v1/producers/{source}/validators/{name}",
    "DELETE /v1/producers/{source}/validator",
    "DELETE /admin/producers/{source}",
    "DELETE /v1/subscriptions/{id}",
    "POST /admin/tenants/{tenant}/suspend",
    "POST /admin/tenants/{tenant}/resume",
    "DELETE /admin/tenants/{tenant}",
];

/// `watched` has a fifth of the history, and sends to `receiver`.
pub async fn take(visitor: &mut Visitor<'_>, watched: &Subscription, receiver: &Receiver) {
    for (part, value) in [
        ("{tenant}", "default"),
        ("{source}", "ledger"),
        ("{name}", "mine"),
        ("{event_key}", "transaction.posted"),
        ("{major}", "2"),
        ("dlq/{id}", "1"),
    ] {
        visitor.know(part, value);
    }
    as_producer(visitor).await;
    as_tenant(visitor, watched, receiver).await;
    as_operator(visitor).await;

    for query in QUERIES {
        visitor.read(query).await;
    }
    for line in visitor.routes_left().await.iter().filter_map(|line| line.strip_prefix("GET ")) {
        visitor.read(line).await;
    }
    visitor.open_pages(false, TENANT_PAGES).await;
    visitor.open_pages(true, OPERATOR_PAGES).await;
    commands(visitor).await;

    visitor.call("POST /v1/subscriptions/{id}/deliveries/{sequence}/retry", Value::Null).await;
    visitor.call("POST /v1/subscriptions/{id}/recover", json!({})).await;
    visitor.call("DELETE /v1/subscriptions/{id}/replay", Value::Null).await;
    visitor.call("POST /v1/subscriptions/{id}/replay", json!({"since": "2020-01-01"})).await;
    visitor.call("DELETE /v1/subscriptions/{id}/replay", Value::Null).await;
    visitor.call("POST /admin/rejected/reingest", json!({})).await;
    reject(visitor).await;
    visitor.call("DELETE /admin/rejected/{id}", Value::Null).await;
    reject(visitor).await;
    // A conflict that is tried again is still one.
    visitor.try_call("POST /admin/rejected/{id}/reingest", Value::Null).await.problem(422, "still rejected");
    for line in ENDINGS {
        visitor.call(line, Value::Null).await;
    }
}

async fn as_producer(visitor: &mut Visitor<'_>) {
    let mut manifest: Value = example_script("producer/manifest.json").parse().unwrap();
    let mut second = manifest["events"][0].clone();
    second["schemaVersion"] = "2.0.0".into();
    manifest["events"].as_array_mut().unwrap().push(second);

    visitor.call("PUT /v1/producers/{source}/validator", VALIDATOR.into()).await;
    visitor.call("PUT /v1/producers/{source}/validators/{name}", VALIDATOR.into()).await;
    visitor.call("PUT /v1/producers/{source}/manifest", manifest).await;
    let converter = "export const transform = (event) => event";
    visitor.call("PUT /v1/producers/{source}/converters/{event_key}/{major}", converter.into()).await;
    visitor.call("OPTIONS /v1/events", Value::Null).await;
}

async fn as_tenant(visitor: &mut Visitor<'_>, watched: &Subscription, receiver: &Receiver) {
    let document = json!({"types": ["transaction.posted"], "sink": {"kind": "pull"}});
    visitor.call("POST /v1/subscriptions/check", document.clone()).await;
    visitor.call("POST /v1/subscriptions/preview", json!({"subscription": document})).await;
    let pull = visitor.call("POST /v1/subscriptions", document).await["id"].take();
    visitor.know("{pull}", pull.clone());
    for line in ["POST /v1/plugins/{name}/check", "PUT /v1/plugins/{name}", "PUT /admin/plugins/{name}"] {
        visitor.call(line, TRANSFORM.into()).await;
    }

    visitor.call("POST /v1/events", about("first")).await;
    receiver.events(1).await;
    let hub = &visitor.rig.hub;
    let delivered = async || {
        hub.deliveries(watched, "event_id=first").await.pop().filter(|it| it["status"] == "delivered")
    };
    let sequence = eventually("the delivery is recorded", delivered).await["sequence"].take();
    visitor.know("{sequence}", sequence);
    let found = visitor.read("/v1/stored-events?id=first").await["items"][0]["ref"].take();
    visitor.know("{ref}", found);
    visitor.know("subscriptions/{id}", pull);
    visitor.read("/v1/events?subscription={pull}").await;
    visitor.call("POST /v1/subscriptions/{id}/ack", json!({"sequence": 1})).await;
    visitor.know("subscriptions/{id}", watched.path.rsplit('/').next().unwrap());

    for line in ["POST /v1/subscriptions/{id}/check", "PATCH /v1/subscriptions/{id}"] {
        visitor.call(line, json!({"name": "watched"})).await;
    }
    for action in ["pause", "resume", "ping", "rotate-secret"] {
        visitor.call(&format!("POST /v1/subscriptions/{{id}}/{action}"), Value::Null).await;
    }
}

async fn as_operator(visitor: &mut Visitor<'_>) {
    for (method, types) in [("PUT", json!(["*"])), ("PATCH", Value::Null)] {
        for path in ["/admin/tenant-defaults", "/admin/tenants/{tenant}"] {
            visitor.call(&format!("{method} {path}"), json!({"types": types})).await;
        }
    }
    visitor.call("POST /admin/tenants/{tenant}/portal", json!({})).await;
    for (part, line, body) in [
        ("keys/{id}", "POST /admin/keys", json!({"tenant": "default", "scopes": ["read"]})),
        ("erasures/{id}", "POST /admin/tenants/{tenant}/erasures", json!({"subject": "7"})),
        ("recover/{id}", "POST /admin/recover", json!({"since": chrono::Utc::now()})),
    ] {
        let id = visitor.call(line, body).await["id"].take();
        visitor.know(part, id);
    }
    reject(visitor).await;
}

/// An event that conflicts with a stored one is kept as a rejected record.
async fn reject(visitor: &mut Visitor<'_>) {
    let mut conflicting = about("first");
    conflicting["data"]["amount"] = fastrand::u64(..).to_string().into();
    Reply::to(visitor.rig.hub.batch([conflicting])).await.expect(409);
    let id = visitor.read("/admin/rejected").await["items"][0]["id"].take();
    visitor.know("rejected/{id}", id);
}

async fn commands(visitor: &mut Visitor<'_>) {
    let (dir, url) = (scratch(), visitor.rig.hub.url.clone());
    let file = dir.path().join("hub.yaml");
    visitor.know("{hub}", url);
    visitor.know("{file}", file.to_str().unwrap());
    std::fs::write(file, visitor.command("export --hub {hub}").await).unwrap();
    let key = visitor.command("keys create --scope read").await;
    visitor.know("{key}", key.trim());
    for line in [
        "apply {file} --hub {hub} --dry-run",
        "apply {file} --hub {hub}",
        "keys list",
        "keys revoke {key}",
        "kek rotate",
        "migrate",
    ] {
        visitor.command(line).await;
    }
}
