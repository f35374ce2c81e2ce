//! Runs a build of the hub on a release's database, and notes all that it answers and sends. The recorder does
//! so with the release itself, and the test with this build.

use std::path::Path;

use axum::{Json, response::IntoResponse};
use chrono::{DateTime, Utc};
use hub_tests::*;

use super::fixture::{Fixture, items, members, text};

/// Some jobs of these subscriptions are made after the upgrade, so their ids may differ from the release's.
const MAKING_JOBS: [&str; 2] = ["/replaying", "/notices"];

/// The first ends by the real clock. The second is advice that follows AWS, and nothing stored.
const UNSTEADY_FIELDS: [&str; 2] = ["previous_secret_expires_at", "trust_policy"];

pub struct Observation {
    /// By request.
    pub answers: Value,
    /// By endpoint and subject, in the order of arrival.
    pub deliveries: Value,
    /// The replica that delivered, and its endpoint for every sink.
    pub hub: Hub,
    pub receiver: Receiver,
}

/// The settings that the recorded subscriptions need. All AWS calls go to `receiver`.
pub fn setup(database: Database, receiver: &Receiver) -> Setup {
    Setup::on(database)
        .multi_tenant()
        .with_javascript()
        .with_plain("ENV_NAME", "staging")
        .with_plain("MULTI_TENANT_URL", refusing())
        .with_plain("MULTI_TENANT_SERVICE_API_KEY", "manager-key")
        .with_aws(&format!("{}/aws", receiver.url))
        .with("AWS_HUB_PRINCIPAL_ARN", "arn:aws:iam::111111111111:role/hub")
        .with("AWS_REQUIRE_EXTERNAL_ID", false)
        .with("PARTITION_CRON_INTERVAL", "200ms")
        .with("PARTITION_RETENTION_ENABLED", true)
        .with("PARTITION_RETENTION_HORIZON", "336h")
}

pub async fn observe(fixture: &Fixture, program: &Path) -> Observation {
    let (scene, database) = (fixture.json("scene.json"), fixture.restore().await);
    let receiver = Receiver::that(accept).await;
    let (then, now) = (text(&scene["receiver"]), &receiver.url);
    database
        .execute(&format!("UPDATE subscriptions SET document = replace(document, '{then}', '{now}')"))
        .await;
    let setup = setup(database, &receiver);
    run(setup.command_of(program, &["migrate"])).await.unwrap();
    setup.database.execute("UPDATE replicas SET lease_ends_at = '2020-01-01Z'").await;

    // This role sends nothing, so the database holds still while it is read.
    let reader = setup.clone().with("ROLE", "ingest").start_program(program, "").await;
    let mut answers = json!({});
    for (name, request) in members(&scene["requests"]) {
        let reply = send(&reader, request).await;
        // A refusal may be put in other words.
        let body = reply.text.replace(now, then).parse().ok().filter(|_| reply.status < 300);
        answers[name] = json!({"status": reply.status, "body": body.map(without_unsteady_fields)});
    }
    let page = Browser::new(&reader.url, text(&scene["cookie"])).get("/console/subscriptions").await;
    assert_contains(page.text, "replaying");
    drop(reader);

    let hub = setup.start_program(program, "").await;
    patiently_until("the notice is published", async || setup.database.count("notices").await == 0).await;
    for (_, key) in members(&scene["tenants"]) {
        deliver_all(&hub.with_key(text(key))).await;
    }
    let mut deliveries = std::collections::BTreeMap::<_, Vec<_>>::new();
    for got in receiver.requests() {
        let subject = got.json["subject"].as_str().unwrap_or(got.header("ce-subject"));
        deliveries.entry(format!("{} {subject}", got.uri.path())).or_default().push(describe(&got, &scene));
    }
    Observation { answers, deliveries: json!(deliveries), hub, receiver }
}

/// `request` has a `key` and a `path`. One that is no GET also has its `method`, `headers` and `body`.
pub async fn send(hub: &Client, request: &Value) -> Reply {
    let method = request["method"].as_str().unwrap_or("GET").parse().unwrap();
    let mut builder = hub.with_key(text(&request["key"])).request(method, text(&request["path"]));
    for (name, value) in members(&request["headers"]) {
        builder = builder.header(name, text(value));
    }
    Reply::to(builder.body(request["body"].as_str().unwrap_or_default().to_owned())).await
}

/// Takes every webhook, and answers as SQS does to a batch.
fn accept(got: &Received) -> Answer {
    let Some(entries) = got.json["Entries"].as_array() else { return Answer::Status(204) };
    let sent =
        entries.iter().map(|entry| json!({"Id": entry["Id"], "MessageId": "1", "MD5OfMessageBody": ""}));
    Answer::Response(Json(json!({"Successful": Value::from_iter(sent), "Failed": []})).into_response())
}

/// Lets go of whatever is held back, gives each failed job another attempt, and waits until nothing is owed.
async fn deliver_all(tenant: &Client) {
    let listed = tenant.list("/v1/subscriptions?").await;
    let pushed = listed.iter().filter(|subscription| subscription["sink"]["kind"] != "pull");
    let paths = pushed.map(|subscription| format!("/v1/subscriptions/{}", text(&subscription["id"])));
    let subscriptions: Vec<_> = paths.map(|path| Subscription { path, secret: String::new() }).collect();
    let settled = async |subscription| {
        // A debug build takes seconds to compile each of a subscription's plugins.
        patiently_until("nothing is owed", async || {
            let health = tenant.health(subscription).await;
            health["backlog"] == 0 && health["replay"]["status"] != "running"
        })
        .await
    };
    for subscription in &subscriptions {
        let health = tenant.health(subscription).await;
        // The breaker of `broken` was recorded open. A probe may have closed it, and left retries that are not due.
        let is_broken = tenant.get(&subscription.path).await.expect(200)["name"] == "broken";
        if health["status"] != "active" || is_broken {
            tenant.act(subscription, "resume").await;
        }
        for failed in tenant.deliveries(subscription, "status=failed").await {
            let retry = format!("{}/deliveries/{}/retry", subscription.path, failed["sequence"]);
            Reply::to(tenant.request(reqwest::Method::POST, &retry)).await.expect(202);
            tenant.settled(subscription, "failed", 0).await;
        }
    }
    for subscription in &subscriptions {
        settled(subscription).await;
    }
}

/// What a receiver relies on in a request, without what changes from one attempt to the next.
fn describe(got: &Received, scene: &Value) -> Value {
    let path = got.uri.path();
    if path.starts_with("/aws") {
        let key_id = got.header("authorization").split(['=', '/']).nth(1);
        return json!({"access_key_id": key_id, "body": got.json});
    }
    let is_steady = |name: &&str| match *name {
        "webhook-id" => !MAKING_JOBS.contains(&path),
        name => name.starts_with("ce-") || ["content-type", "x-token", "x-webhook-event"].contains(&name),
    };
    let names = got.headers.keys().map(|name| name.as_str()).filter(is_steady);
    let headers: Value = names.map(|name| (name, got.header(name))).collect();
    // The hub's own events may gain members. A producer's must keep every byte.
    let body = match path {
        "/notices" => got.json.clone(),
        _ => str::from_utf8(&got.body).map_or_else(|_| hex::encode(&got.body).into(), Value::from),
    };
    let secrets = items(&scene["secrets"][path]);
    assert!(!secrets.is_empty(), "{path} is no subscription's endpoint");
    for secret in secrets {
        let until = secret["until"].as_str().map(|until| until.parse::<DateTime<Utc>>().unwrap());
        let is_live = until.is_none_or(|until| Utc::now() < until);
        assert_eq!(got.has_hmac_of(text(&secret["secret"])), is_live, "the signature at {path}");
    }
    json!({"headers": headers, "body": body})
}

fn without_unsteady_fields(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let steady = members.into_iter().filter(|(name, _)| !UNSTEADY_FIELDS.contains(&name.as_str()));
            steady.map(|(name, value)| (name, without_unsteady_fields(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_unsteady_fields).collect(),
        other => other,
    }
}
