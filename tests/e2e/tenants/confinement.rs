//! What the operator withholds reaches a tenant by no route, and each scope can do only its own part.

use std::collections::BTreeMap;

use axum::response::IntoResponse;
use hub_tests::{plugins::*, *};
use reqwest::Method;

use super::{Platform, assert_lacks, dump, with};

/// It is in `/internal` and its schema, in the extension `cpf`, in the operator's config, and in all of the event whose type is withheld.
const MARKER: &str = "zzmarker";

/// A request to one route of `/openapi.json`.
struct Call {
    method: Method,
    path: String,
    body: Value,
    scopes: Vec<String>,
}

/// Every route that needs a key, once for each of `values`, which fill in its path. Deletions come last.
async fn calls(hub: &Client, values: &[BTreeMap<&str, String>]) -> Vec<Call> {
    let (document, mut calls) = (hub.get("/openapi.json").await.expect(200), Vec::new());
    for ((template, item), values) in document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|path| values.iter().map(move |values| (path, values)))
    {
        for (method, operation) in
            item.as_object().unwrap().iter().filter(|(_, it)| it["security"].is_array())
        {
            let fill = |part: &str| match part.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
                Some(name) => {
                    values.get(name).unwrap_or_else(|| panic!("give {template} a value for {name}")).clone()
                }
                None => part.to_owned(),
            };
            let mut path = Vec::from_iter(template.split('/').map(fill)).join("/");
            let body = match operation["operationId"].as_str().unwrap() {
                "preview" => json!({"subscription": values["id"]}),
                "replay" => json!({"since": "2000-01-01"}),
                "acknowledge" => json!({"sequence": 1}),
                "createKey" => json!({"tenant": "acme", "scopes": ["tenant"]}),
                "createErasure" => json!({"subject": "customer"}),
                "createSubscription" => json!({"types": ["risk.assesed"], "sink": {"kind": "pull"}}),
                "pull" => {
                    path.push_str(&format!("?subscription={}&after=0", values["id"]));
                    Value::Null
                }
                _ if operation["requestBody"].is_null() => Value::Null,
                _ => json!({}),
            };
            let scopes = operation["security"].as_array().unwrap().iter();
            let scopes = scopes.map(|one| one["key"][0].as_str().unwrap().to_owned()).collect();
            calls.push(Call { method: method.to_uppercase().parse().unwrap(), path, body, scopes });
        }
    }
    calls.sort_by_key(|call| call.method == Method::DELETE);
    calls
}

impl Call {
    async fn by(&self, client: &Client) -> Reply {
        let request = client.request(self.method.clone(), &self.path).header("idempotency-key", &self.path);
        Reply::to(if self.body.is_null() { request } else { request.json(&self.body) }).await
    }
}

fn values(subscription: &Subscription, sequence: i64, reference: &Value) -> BTreeMap<&'static str, String> {
    let id = subscription.path.rsplit('/').next().unwrap();
    let (sequence, reference) = (sequence.to_string(), reference.as_str().unwrap());
    let names =
        [("name", "redact"), ("source", "ledger"), ("tenant", "acme"), ("event_key", "a.b"), ("major", "2")];
    names
        .into_iter()
        .chain([("id", id), ("sequence", &sequence), ("ref", reference)])
        .map(|(k, v)| (k, v.into()))
        .collect()
}

fn payment(id: &str) -> Value {
    with(about(id), json!({"cpf": MARKER, "data": {"amount": "1.00", "internal": MARKER}}))
}

fn assessment(number: u32) -> Value {
    let id = format!("{MARKER}-{number}");
    with(about(&id), json!({"type": format!("risk.{MARKER}"), "data": {"score": MARKER}}))
}

fn manifest() -> Value {
    let mut manifest = sample_manifest("current");
    let text = manifest["events"][2].to_string().replace("transaction", "risk").replace("posted", MARKER);
    manifest["events"].as_array_mut().unwrap().push(text.parse().unwrap());
    manifest["events"][2]["schema"] = json!({"properties": {"internal": {"description": MARKER}}});
    manifest
}

#[tokio::test]
async fn a_withheld_field_or_type_reaches_the_tenant_by_no_route() {
    let platform = Platform::start().await;
    let Platform { hub, manage } = &platform;
    hub.put_wasm("/admin/plugins/redact", &bundled("redact")).await.expect(200);
    hub.producer("ledger").await.put("/v1/producers/ledger/manifest", &manifest()).await.expect(200);

    // Before the rules, a withheld event is delivered to a receiver that quotes it, and waits in two more lanes.
    let merchant = platform.onboard("acme", json!({})).await;
    let echo = Receiver::that(|got| Answer::Response(got.body.clone().into_response())).await;
    let (echoed, waiting) = (merchant.subscribe(&echo.url, json!({})).await, Receiver::start().await);
    let (paused, pull) =
        (merchant.subscribe(&waiting.url, json!({})).await, merchant.subscribe_pull(json!({})).await);
    merchant.act(&paused, "pause").await;
    merchant.publish([assessment(1)]).await;
    assert_contains(&merchant.settled(&echoed, "delivered", 1).await[0], MARKER);
    let hidden = merchant.list("/v1/stored-events?").await[0]["ref"].clone();
    assert_contains(merchant.get("/v1/catalog").await.text, MARKER);

    // The merchant's own `redact` copies all that it is given, or fails. It is not the one that the rules name.
    merchant.upload("redact", &bundled("template")).await;
    let redact = json!({"plugin": "redact", "config": {"remove": ["/internal", format!("/{MARKER}")]}});
    let rules = json!({"types": ["transaction.*"], "transform": [redact], "withheld_attributes": ["CPF"]});
    assert_contains(&platform.put("acme", rules.clone()).await["transform"][0]["digest"], "sha256:");
    let own = |text: &str| json!({"transform": [{"plugin": "redact", "config": {"text": text}}], "delivery": {"retry_schedule": []}});
    let (copying, failing) = (
        merchant.subscribe(&echo.url, own("{{data}}")).await,
        merchant.subscribe(&echo.url, own("{{/internal}}")).await,
    );
    merchant.act(&paused, "resume").await;
    merchant.publish([assessment(2), payment("customer")]).await;
    assert_eq!(merchant.settled(&paused, "skipped", 1).await[0]["event_id"], Value::Null);
    assert_eq!(waiting.events(1).await[0].json["data"], json!({"amount": "1.00"}));
    assert_eq!(
        merchant.settled(&copying, "delivered", 1).await[0]["sequence"],
        1,
        "a withheld event makes no job"
    );
    merchant.settled(&failing, "failed", 1).await;

    // The operator's transform fails on data that is not JSON. That job waits, and only the operator learns why.
    merchant.publish([with(about("text"), json!({"datacontenttype": "text/plain", "data": MARKER}))]).await;
    until("the operator is told", async || platform.tenant("acme").await["transform_error"].is_string())
        .await;
    let held = async || merchant.deliveries(&paused, "event_id=text").await.remove(0);
    until("the job waits", async || held().await["next_attempt_at"].is_string()).await;
    assert_eq!((&held().await["status"], &held().await["attempts"]), (&json!("pending"), &json!([])));
    assert_contains(&merchant.pull(&pull, "").await.expect(200)["blocked"]["error"], "operator's rules");
    // A page ends early if its plugins take long, as they may on a busy machine.
    let found = eventually("one page has both events", async || {
        let page = merchant.get("/v1/stored-events?source=ledger").await.expect(200);
        page["next_cursor"].is_null().then_some(page)
    })
    .await;
    assert_eq!((found["items"].as_array().unwrap().len(), &found["held"]), (1, &json!(1)));

    let (shown, browser) = (&found["items"][0]["ref"], Browser::signed_in(&merchant).await);
    let subscriptions = [&echoed, &paused, &pull, &copying, &failing];
    let places = [(1, &hidden), (2, shown), (3, shown)];
    let all =
        subscriptions.map(|of| places.map(|(sequence, reference)| values(of, sequence, reference))).concat();
    let mut pages = vec![
        "/console/subscriptions".to_owned(),
        "/console/catalog".into(),
        "/console/events".into(),
        "/console/subscriptions/new".into(),
    ];
    for values in &all {
        let path = format!("/console/subscriptions/{}", values["id"]);
        pages.extend([format!("{path}/deliveries/{}", values["sequence"]), format!("{path}/edit"), path]);
        pages.push(format!("/console/events/{}", values["ref"]));
    }
    for page in pages {
        assert_lacks(&browser.get(&page).await.text, MARKER, &page);
    }
    let (calls, mut answered) = (calls(hub, &all).await, 0);
    let (deletions, others): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.method == Method::DELETE);
    for call in others {
        let reply = call.by(&merchant).await;
        assert_lacks(&reply.text, MARKER, &format!("{} {}", call.method, call.path));
        answered += usize::from(reply.status < 300);
    }
    assert!(answered > 150, "most calls were refused: {answered}");
    for query in [format!("event_id={MARKER}-1"), format!("subject={MARKER}-1")] {
        assert_eq!(merchant.deliveries(&echoed, &query).await, [] as [Value; 0]);
    }
    until("the replays are done", async || {
        hub.setup.database.count("replays WHERE status = 'running'").await == 0
    })
    .await;
    for got in echo.requests().iter().skip(1).chain(&waiting.requests()) {
        assert_lacks(&format!("{:?} {:?}", got.headers, got.body), MARKER, "a webhook");
    }

    // The operator's plugin stays while the rules use it. Once they change, the held job goes at once.
    hub.delete("/admin/plugins/redact").await.problem(409, "transform");
    manage
        .put("/admin/tenants/other", &json!({"transform": [{"plugin": "nothing"}]}))
        .await
        .problem(422, "upload it first");
    assert_eq!(
        platform
            .put("acme", json!({"types": ["transaction.*"], "transform": null, "withheld_attributes": null}))
            .await["transform_error"],
        Value::Null
    );
    until("the held job is sent", async || waiting.ids().contains(&"text".to_owned())).await;
    for call in deletions {
        assert_lacks(&call.by(&merchant).await.text, MARKER, &call.path);
    }
}

#[tokio::test]
async fn each_route_takes_only_its_scopes_and_a_read_key_changes_nothing() {
    let platform = Platform::start().await;
    let (merchant, database) = (platform.onboard("acme", json!({})).await, &platform.hub.setup.database);
    let pull = merchant.subscribe_pull(json!({})).await;
    merchant.publish([about("customer")]).await;
    // It takes no event, so its lane writes nothing.
    let url = format!("{}/?token={MARKER}&{MARKER}", Receiver::start().await.url);
    let webhook = merchant.subscribe(&url, json!({"types": ["other"]})).await;
    assert_eq!(merchant.get(&webhook.path).await.expect(200)["sink"]["url"], url);
    assert_lacks(&dump(database).await, MARKER, "the dump");
    let reference = merchant.list("/v1/stored-events?").await[0]["ref"].clone();
    let calls = calls(&platform.hub, &[values(&pull, 1, &reference)]).await;

    let mut keys = BTreeMap::from([(
        "admin",
        platform.hub.with_key(&platform.hub.setup.key(&["--scope", "admin"]).await),
    )]);
    keys.insert("manage", platform.manage.clone());
    for scope in ["tenant", "read", "producer"] {
        keys.insert(scope, platform.key("acme", &[scope]).await);
    }
    // A replica renews its lease meanwhile, and a dump has a random token of its own.
    let state = async || {
        let dump = dump(database).await;
        let tables = dump.split("\nCOPY ").skip(1).filter(|table| !table.starts_with("public.replicas"));
        Vec::from_iter(tables.map(|table| table.split("\n\\.").next().unwrap().to_owned()))
    };
    until("the new lane has been looked at", async || {
        database.count("lanes WHERE owner IS NOT NULL").await == 0
    })
    .await;
    until("the usage is folded", async || database.count("usage_deltas").await == 0).await;
    let before = state().await;
    for call in &calls {
        for (scope, key) in keys.iter().filter(|(scope, _)| !call.scopes.contains(&scope.to_string())) {
            assert_eq!(call.by(key).await.status, 403, "{scope}: {} {}", call.method, call.path);
        }
        let stray = format!("{}{}dry=1", call.path, if call.path.contains('?') { '&' } else { '?' });
        let stray = keys[&*call.scopes[0]].request(call.method.clone(), &stray);
        Reply::to(stray).await.problem(422, "dry: is not a parameter");
        let is_read = call.scopes.contains(&"read".into());
        let is_pull = call.path.starts_with("/v1/events");
        let reads = (call.method == Method::GET && !is_pull) || call.path.ends_with("/preview");
        assert_eq!(is_read, call.scopes[0] == "tenant" && reads, "{} {}", call.method, call.path);
        if is_read {
            let reply = call.by(&keys["read"]).await;
            assert_eq!(reply.status, call.by(&keys["tenant"]).await.status, "{}", call.path);
            assert_lacks(&reply.text, MARKER, &call.path);
        }
        assert!(!call.path.starts_with("/admin/keys") || call.scopes == ["manage"], "{}", call.path);
    }
    let (page, browser) = (webhook.path.replace("/v1", "/console"), Browser::signed_in(&keys["read"]).await);
    for page in [&page, "/console/subscriptions"] {
        assert_lacks(&browser.get(page).await.text, MARKER, page);
    }
    database.execute("DELETE FROM sign_ins").await;
    assert_eq!(state().await, before);

    // Whatever the other scopes may do, it makes no key.
    let keys_before = database.count("api_keys").await;
    for (scope, key) in keys.iter().filter(|(scope, _)| **scope != "manage") {
        for call in calls.iter().filter(|call| call.scopes.contains(&scope.to_string())) {
            assert_lacks(&call.by(key).await.text, "shk_", &call.path);
        }
    }
    assert_eq!(database.count("api_keys").await, keys_before);
}

#[tokio::test]
async fn a_trace_attribute_that_the_operator_withholds_is_in_no_header() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let platform = Platform::start().await;
    for (withheld, expected) in
        [("other", [PARENT, "a=1"]), ("tracestate", [PARENT, ""]), ("traceparent", ["", ""])]
    {
        let merchant = platform.onboard(withheld, json!({"withheld_attributes": [withheld]})).await;
        let receiver = Receiver::start().await;
        merchant.subscribe(&receiver.url, json!({})).await;
        merchant.publish([with(event(1), json!({"traceparent": PARENT, "tracestate": "a=1"}))]).await;
        let got = receiver.events(1).await.remove(0);
        assert_eq!(["traceparent", "tracestate"].map(|name| got.header(name)), expected);
    }
}
