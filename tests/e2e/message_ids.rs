//! An id that a receiver gets names one event, even when a restore makes the hub give out sequences again.

use std::collections::{BTreeMap, BTreeSet};

use axum::{Json, response::IntoResponse};
use hub_tests::*;

use crate::{listen::listen, queues::with_keys};

fn sqs_entries(request: &Received) -> Vec<Value> {
    request.json["Entries"].as_array().unwrap().clone()
}

/// Takes every entry of a `SendMessageBatch`.
async fn sqs() -> Receiver {
    Receiver::that(|request| {
        let taken = |entry: Value| json!({"Id": entry["Id"], "MessageId": "taken", "MD5OfMessageBody": ""});
        let taken = Value::from_iter(sqs_entries(request).into_iter().map(taken));
        Answer::Response(Json(json!({"Successful": taken, "Failed": []})).into_response())
    })
    .await
}

/// Each message's id, and its event's.
type Messages = Vec<(String, String)>;

fn of_webhook(receiver: &Receiver) -> Messages {
    receiver.requests().iter().map(|got| (got.header("webhook-id").into(), got.id().into())).collect()
}

fn of_sqs(receiver: &Receiver) -> Messages {
    let message = |entry: Value| {
        let event: Value = entry["MessageBody"].as_str().unwrap().parse().unwrap();
        (entry["MessageDeduplicationId"].as_str().unwrap().into(), event["id"].as_str().unwrap().into())
    };
    receiver.requests().iter().flat_map(sqs_entries).map(message).collect()
}

#[tokio::test]
async fn after_a_restore_every_new_event_arrives_under_an_id_of_its_own() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let (webhook, queue, forwarded) = (Receiver::start().await, sqs().await, Receiver::start().await);
    let hub = Setup::on(cluster.database().await).migrated().await.with_aws(&queue.url).start().await;
    hub.subscribe(&webhook.url, json!({})).await;
    let fifo = "https://sqs.us-east-1.amazonaws.com/123456789012/events.fifo";
    hub.subscribe_sink(with_keys(json!({"kind": "sqs", "queue_url": fifo})), json!({})).await;
    let listener = Process::start(listen(&hub, &["--types", "*", "--forward", &forwarded.url]));
    listener.printed("Listening").await;
    // The backup keeps the time at which its subscription expires, and the restore may come long after.
    let all = hub.list("/v1/subscriptions?").await;
    let listeners = all.iter().find(|one| one["sink"]["kind"] == "pull").unwrap();
    let path = format!("/v1/subscriptions/{}", listeners["id"].as_str().unwrap());
    hub.patch(&path, json!({"sink": {"expires_after_idle": "1h"}})).await.expect(200);
    let messages = || [of_webhook(&webhook), of_sqs(&queue), of_webhook(&forwarded)];
    let pass = async |ids: std::ops::Range<usize>| {
        hub.publish_until_accepted(ids.clone().map(event)).await;
        let has_all =
            |messages: &Messages| ids.clone().all(|id| messages.iter().any(|got| got.1 == id.to_string()));
        until(&format!("the events {ids:?} arrive"), async || messages().iter().all(has_all)).await;
    };

    pass(0..10).await;
    let backup = cluster.backup();
    pass(10..40).await;
    cluster.restore(backup);
    pass(40..160).await;

    assert_eq!(hub.setup.database.text("SELECT max(tail) FROM lane_tails").await, "130");
    for messages in messages() {
        let mut named = BTreeMap::new();
        for (id, event) in messages {
            assert!(id.len() <= 128, "{id} is too long for SQS");
            assert_eq!(*named.entry(id.clone()).or_insert(event.clone()), event, "{id} names two events");
        }
    }
}

#[tokio::test]
async fn a_notice_after_a_restore_does_not_repeat_the_id_of_a_lost_one() {
    let mut cluster = Cluster::start(&["fsync=off"]);
    let hub = Setup::on(cluster.database().await).migrated().await.start().await;
    let (gone, notices) = (Receiver::that(|_| Answer::Status(410)).await, Receiver::start().await);
    hub.subscribe(&gone.url, json!({})).await;
    hub.subscribe(&notices.url, json!({"types": ["hub.subscription.disabled"]})).await;
    let backup = cluster.backup();
    hub.publish([event("lost")]).await;
    notices.events(1).await;

    cluster.restore(backup);
    hub.publish_until_accepted([event("new")]).await;
    notices.events(2).await;
    assert_eq!(BTreeSet::from_iter(of_webhook(&notices).into_iter().map(|(id, _)| id)).len(), 2);
}
