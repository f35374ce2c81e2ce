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
async fn jobs_wait_until_their_bus_is_verified() {
    let is_describe = |request: &Received| request.header("x-amz-target").ends_with("DescribeEventBus");
    let aws = Receiver::that(move |request| match is_describe(request) {
        true => {
            let denied = json!({"__type": "AccessDeniedException", "message": "not authorized"});
            Answer::Response((StatusCode::BAD_REQUEST, Json(denied)).into_response())
        }
        false => service()(request),
    })
    .await;
    let hub = Setup::new().await.with_aws(&aws.url).start().await;
    let sink = with_keys(json!({"kind": "eventbridge", "event_bus": "mistyped"}));
    let subscription = hub.subscribe_sink(sink, json!({"delivery": {"retry_schedule": []}})).await;
    hub.publish((0..3).map(event)).await;
    until("it is failing", async || hub.health(&subscription).await["state"] == "failing").await;
    assert_contains(&hub.health(&subscription).await["waiting_reason"], "events:DescribeEventBus");
    assert_contains(&hub.act(&subscription, "ping").await["error"], "not verified");
    hub.settled(&subscription, "pending", 3).await;
    assert!(aws.requests().iter().all(is_describe));

    aws.behave(service());
    hub.act(&subscription, "ping").await;
    hub.settled(&subscription, "delivered", 3).await;
    assert_eq!(hub.health(&subscription).await["state"], "healthy");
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
async fn only_an_error_that_can_pass_is_retried() {
    let permanent = [
        "InvalidAccountIdException",
        "InvalidArgument",
        "MalformedDetail",
        "NotAuthorizedForDetailTypeException",
        "NotAuthorizedForSourceException",
        "RedactionFailure",
    ];
    let passing = ["InternalFailure", "InternalException", "ThrottlingException", "AccessDeniedException"];
    let bus = (json!({"kind": "eventbridge", "event_bus": "default"}), &permanent[..], &passing[..]);
    let passing = ["InternalError", "RequestThrottled", "KmsDisabled", "KmsThrottled"];
    let queue = (json!({"kind": "sqs", "queue_url": QUEUE}), &["InvalidMessageContents"][..], &passing[..]);
    for (sink, permanent, passing) in [bus, queue] {
        // Each event is refused with its id as the code.
        let aws = Receiver::that(|request| {
            let entries = entries(request);
            let failed =
                |entry: &Value| json!({"Id": entry["Id"], "Code": event_id(entry), "SenderFault": true});
            let results = Value::from_iter(entries.iter().map(|entry| json!({"ErrorCode": event_id(entry)})));
            let failed = Value::from_iter(entries.iter().map(failed));
            Answer::Response(
                Json(json!({"Successful": [], "Failed": failed, "Entries": results})).into_response(),
            )
        })
        .await;
        let hub = Setup::new().await.with_aws(&aws.url).start().await;
        for (codes, attempts) in [(permanent, 1), (passing, 2)] {
            for code in codes {
                let only =
                    json!({"filters": [{"exact": {"id": code}}], "delivery": {"retry_schedule": ["0s"]}});
                let subscription = hub.subscribe_sink(with_keys(sink.clone()), only).await;
                hub.publish([event(code)]).await;
                let failed = hub.settled(&subscription, "failed", 1).await.remove(0);
                assert_eq!(failed["attempts"].as_array().unwrap().len(), attempts, "{code}");
                assert_contains(&failed["attempts"][0]["error"], code);
            }
        }
    }
}

#[tokio::test]
async fn one_invalid_entry_fails_alone_when_eventbridge_refuses_the_whole_request() {
    let mut accept = service();
    let aws = Receiver::that(move |request| {
        if !entries(request).iter().any(|entry| event_id(entry) == "invalid") {
            return accept(request);
        }
        let message = format!(
            "1 validation error detected: Value '{}' at 'entries.1.member.source' failed to satisfy constraint",
            "x".repeat(400)
        );
        let error = json!({"__type": "ValidationException", "message": message});
        Answer::Response((StatusCode::BAD_REQUEST, Json(error)).into_response())
    })
    .await;
    let hub = Setup::new().await.with_aws(&aws.url).start().await;
    let sink = with_keys(json!({"kind": "eventbridge", "event_bus": "default"}));
    let subscription = hub.subscribe_sink(sink, json!({"delivery": {"retry_schedule": ["1h"]}})).await;
    hub.publish(["a", "invalid", "b"].map(event)).await;
    hub.settled(&subscription, "delivered", 2).await;
    assert_eq!(hub.settled(&subscription, "failed", 1).await[0]["event_id"], "invalid");
}

#[tokio::test]
async fn the_reason_that_sts_gives_is_logged_a_few_times_and_kept_from_the_tenant() {
    let reason = format!(
        "User: arn:aws:sts::999999999999:assumed-role/hub/{} is not authorized to perform: sts:TagSession",
        "pod".repeat(100)
    );
    let error = format!("<Code>AccessDenied</Code><Message>{reason}\nx-amz-security-token:hush</Message>");
    let error = format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>");
    let aws =
        Receiver::that(move |_| Answer::Response((StatusCode::FORBIDDEN, error.clone()).into_response()))
            .await;
    let setup = Setup::new().await.multi_tenant().with_aws(&aws.url).with("AWS_HUB_PRINCIPAL_ARN", HUB_ROLE);
    let hub = setup.start().await;
    let role = "arn:aws:iam::123456789012:role/events";
    for (tenant, pings) in [("noisy", 20), ("quiet", 1)] {
        let client = hub.tenant(tenant).await;
        let sink = json!({"kind": "sqs", "queue_url": QUEUE, "region": "us-east-1", "role_arn": role});
        let subscription = client.subscribe_sink(sink, json!({})).await;
        for _ in 0..pings {
            let shown = client.act(&subscription, "ping").await.to_string();
            assert!(shown.contains("/v1/aws-trust") && !shown.contains("assumed-role"), "{shown}");
        }
    }
    let lines = eventually("the second tenant's line is logged", async || {
        let lines = hub.process.logged("cannot assume a sink's role");
        lines.last().is_some_and(|line| line["tenant"] == "quiet").then_some(lines)
    })
    .await;
    assert!((6..12).contains(&lines.len()), "{lines:?}");
    assert_eq!([&lines[0]["role"], &lines[0]["code"], &lines[0]["reason"]], [role, "AccessDenied", &reason]);
    assert!(!hub.process.output().contains("hush"));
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
    // Without the external id's condition, and without `sts:AssumeRole`.
    let actions = ["sts:TagSession", "sts:SetSourceIdentity"];
    assert_eq!(
        trust["trust_policy"]["Statement"][1],
        json!({"Effect": "Allow", "Principal": {"AWS": HUB_ROLE}, "Action": actions})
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
    // The denial that proves `strict` to be strict is no fault, and is not logged.
    hub.process.printed("cannot assume a sink's role").await;
    assert_eq!(hub.process.logged("cannot assume a sink's role")[0]["tenant"], "other");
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
