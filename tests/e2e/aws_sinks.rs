//! What moto does not do, against a stand-in written from AWS's API references: batches that partly fail,
//! and roles that check who assumes them.

use std::collections::BTreeSet;

use axum::{Json, http::StatusCode, response::IntoResponse};
use hub_tests::*;

use crate::queues::with_keys;

const QUEUE: &str = "https://sqs.us-east-1.amazonaws.com/123456789012/events";
const HUB_ROLE: &str = "arn:aws:iam::999999999999:role/hub";

fn entries(request: &Received) -> Vec<Value> {
    request.json["Entries"].as_array().cloned().unwrap_or_default()
}

fn event_id(entry: &Value) -> String {
    let event: Value =
        serde_json::from_str(entry.get("Detail").unwrap_or(&entry["MessageBody"]).as_str().unwrap()).unwrap();
    event["id"].as_str().unwrap().into()
}

/// Answers for either service. It refuses each event whose id begins with `flaky` once.
fn service() -> impl FnMut(&Received) -> Answer + Send {
    let mut refused = BTreeSet::new();
    move |request| {
        let (mut successful, mut failed, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries(request) {
            if event_id(&entry).starts_with("flaky") && refused.insert(event_id(&entry)) {
                failed.push(json!({"Id": entry["Id"], "Code": "InternalError", "SenderFault": false}));
                results.push(json!({"ErrorCode": "InternalError"}));
            } else {
                successful.push(json!({"Id": entry["Id"], "MessageId": "taken", "MD5OfMessageBody": ""}));
                results.push(json!({"EventId": "taken"}));
            }
        }
        Answer::Response(
            Json(json!({"Successful": successful, "Failed": failed, "Entries": results})).into_response(),
        )
    }
}

#[tokio::test]
async fn batches_keep_both_limits_and_only_the_failed_entries_are_sent_again() {
    for sink in
        [json!({"kind": "sqs", "queue_url": QUEUE}), json!({"kind": "eventbridge", "event_bus": "default"})]
    {
        let aws = Receiver::that(service()).await;
        let hub = Setup::new().await.with_aws(&aws.url).start().await;
        let subscription =
            hub.subscribe_sink(with_keys(sink), json!({"delivery": {"retry_schedule": ["0s"]}})).await;
        let sized = |(id, bytes): (&str, usize)| {
            let mut event = event(id);
            event["data"] = "x".repeat(bytes).into();
            event
        };
        let large = [("a", 400_000), ("b", 400_000), ("c", 400_000), ("oversized", 1 << 20)].map(sized);
        hub.publish((0..24).map(event).chain(["flaky-1", "flaky-2"].map(event)).chain(large)).await;
        hub.settled(&subscription, "delivered", 29).await;
        let failed = hub.settled(&subscription, "failed", 1).await.remove(0);
        assert_eq!(
            (&failed["event_id"], failed["attempts"].as_array().unwrap().len()),
            (&json!("oversized"), 1)
        );
        assert_contains(&failed["attempts"][0]["error"], "too large");

        let requests = aws.requests();
        assert_eq!(requests.iter().map(|request| entries(request).len()).max(), Some(10));
        assert!(requests.iter().all(|request| request.body.len() < 1 << 20));
        assert!(
            requests.iter().all(|request| request.header("authorization").contains("Credential=AKIATENANT/"))
        );
        let sent = Vec::from_iter(requests.iter().flat_map(entries).map(|entry| event_id(&entry)));
        assert_eq!((sent.len(), sent.iter().filter(|id| id.starts_with("flaky")).count()), (31, 4));
    }
}

#[tokio::test]
async fn a_role_is_assumed_with_the_tenants_own_external_id_and_serves_no_other_tenant() {
    let aws = Receiver::start().await;
    let setup = Setup::new().await.multi_tenant().with_aws(&aws.url).with("AWS_HUB_PRINCIPAL_ARN", HUB_ROLE);
    let hub = setup.clone().with("AWS_REQUIRE_EXTERNAL_ID", true).start().await;
    let (acme, other) = (hub.tenant("acme").await, hub.tenant("other").await);
    let trust = acme.get("/v1/aws-trust").await.expect(200);
    let (id, statement) =
        (trust["external_id"].as_str().unwrap().to_owned(), &trust["trust_policy"]["Statement"][0]);
    assert_eq!(
        (&statement["Principal"]["AWS"], &statement["Condition"]["StringEquals"]["sts:ExternalId"]),
        (&json!(HUB_ROLE), &json!(id))
    );

    // The role `strict` has that policy, and `careless` takes any external id.
    let mut sqs = service();
    aws.behave(move |request| {
        let form = String::from_utf8_lossy(&request.body);
        Answer::Response(match form.starts_with("Action=AssumeRole") {
            false => return sqs(request),
            true if form.contains(&format!("ExternalId={id}")) || form.contains("careless") => {
                "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIAROLE</AccessKeyId>\
                 <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>\
                 <Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
                    .into_response()
            }
            true => (StatusCode::FORBIDDEN, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>").into_response(),
        })
    });
    let sink =
        |role: &str| json!({"kind": "sqs", "queue_url": QUEUE, "region": "us-east-1", "role_arn": role});
    let ping = async |tenant: &Client, role: &str| {
        let subscription =
            tenant.subscribe_sink(sink(&format!("arn:aws:iam::123456789012:role/{role}")), json!({})).await;
        tenant.act(&subscription, "ping").await["error"].take()
    };
    assert_eq!(ping(&acme, "strict").await, Value::Null);
    assert_contains(ping(&other, "strict").await, "may not assume the role");
    assert_contains(ping(&acme, "careless").await, "other tenants could use it too");
    let sends = Vec::from_iter(aws.requests().into_iter().filter(|request| !entries(request).is_empty()));
    assert!(sends.len() == 1 && sends[0].header("authorization").contains("Credential=ASIAROLE/"));

    let shown = acme.list("/v1/subscriptions?").await.remove(0);
    assert_eq!(
        (&shown["sink"]["external_id"], &shown["sink"]["trust_policy"]),
        (&trust["external_id"], &trust["trust_policy"])
    );
    acme.patch(&format!("/v1/subscriptions/{}", shown["id"].as_str().unwrap()), shown).await.expect(200);
    for (sink, cause) in [
        (sink(HUB_ROLE), "the hub's own role"),
        (sink(""), "role_arn: is required"),
        (
            with_keys(json!({"kind": "sqs", "queue_url": "https://example.com/123456789012/events"})),
            "only the operator",
        ),
    ] {
        acme.try_subscribe_sink(sink, json!({})).await.problem(422, cause);
    }
}
