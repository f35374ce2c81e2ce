//! Imported secrets and each kind of signature, against other people's verifiers.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::*;
use ring::hmac;

use super::{assert_hidden, script};

const OLD: &str = "whsec_the old secret of another sender";
const NEW: &str = "a new secret, with ünicode";

fn custom(signing: Value) -> Value {
    json!({"signature": "custom", "signing": signing})
}

#[tokio::test]
async fn receivers_of_other_senders_accept_our_webhooks_also_through_a_rotation() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let stripe = json!({"content": "{timestamp}.{body}", "headers": {"Stripe-Signature": "t={timestamp},v1={signature}"}, "separator": ","});
    let github = json!({"content": "{body}", "headers": {"X-Hub-Signature-256": "sha256={signature}", "X-GitHub-Event": "{type}", "X-GitHub-Delivery": "{id}"}});
    let [standard, next_standard] =
        [[1; 24], [2; 24]].map(|key| format!("whsec_{}", BASE64_STANDARD.encode(key)));
    let private_key = format!("whsk_{}", BASE64_STANDARD.encode([3; 32]));
    let mut subscriptions = Vec::new();
    for (verifier, sink, secret, next) in [
        ("stripe", custom(stripe), OLD, Some(NEW)),
        ("github", json!({"signature": "custom", "signing": github, "format": "data"}), OLD, Some(NEW)),
        ("standard", json!({}), &standard, Some(&*next_standard)),
        ("ed25519", json!({"signature": "ed25519"}), &private_key, None),
    ] {
        let document = json!({"secret": format!("{secret}\n"), "sink": sink});
        let created = hub.try_subscribe(&format!("{}/{verifier}", receiver.url), document).await.expect(201);
        subscriptions.push((verifier, created, next));
    }

    // What a receiver holds: the public key if there is one.
    let held = |shown: &Value| shown["public_key"].as_str().or(shown["secret"].as_str()).unwrap().to_owned();
    let (mut cases, mut expected, mut keys) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (round, overlap) in [None, Some("1h"), Some("0s")].into_iter().enumerate() {
        for (verifier, created, next) in &subscriptions {
            let path = format!("/v1/subscriptions/{}/rotate-secret", created["id"].as_str().unwrap());
            let shown = match overlap {
                None => created.clone(),
                Some(overlap) => hub
                    .post(&path, json!({"overlap": overlap, "secret": next.filter(|_| round == 1)}))
                    .await
                    .expect(200),
            };
            assert!(!shown.to_string().contains("whsk_"), "{shown}");
            keys.entry(*verifier).or_insert(Vec::new()).push(held(&shown));
        }
        let mut event = event(round);
        event["datacontenttype"] = "application/json".into();
        hub.publish([event]).await;
        until("each has the event", async || receiver.count() == 4 * (round + 1)).await;
        for got in receiver.requests().split_off(4 * round) {
            let (verifier, body) = (&got.uri.path()[1..], str::from_utf8(&got.body).unwrap());
            let headers = BTreeMap::from_iter(
                got.headers.keys().map(|name| (name.as_str(), got.header(name.as_str()))),
            );
            for (age, key) in keys[verifier].iter().rev().enumerate() {
                // GitHub's header holds one signature, so in the overlap the newer has a header of its own.
                let verifier =
                    if (verifier, round, age) == ("github", 1, 0) { "github_next" } else { verifier };
                cases.push(json!({"verifier": verifier, "secret": key, "headers": headers, "body": body}));
                expected.push(age == 0 || round == 1);
            }
            cases.push(json!({"verifier": verifier, "secret": keys[verifier][round], "headers": headers, "body": body.replace("1.00", "9.00")}));
            expected.push(false);
            assert!(verifier != "github" || got.header("x-github-event") == "transaction.posted");
        }
    }
    let mut verify = script("verify.py");
    verify.arg(json!(cases).to_string());
    let verdicts: Vec<bool> = serde_json::from_str(&run(verify).await.unwrap()).unwrap();
    let wrong =
        cases.iter().zip(verdicts.iter().zip(&expected)).find(|(_, (verdict, expected))| verdict != expected);
    assert_eq!((wrong, verdicts.len()), (None, expected.len()));
    assert_hidden(&hub, &hub, &[OLD, NEW, &standard, "whsk_"]).await;
}

#[tokio::test]
async fn a_custom_signature_takes_sha512_base64_and_the_webhook_headers() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let headers = json!({"Webhook-Signature": "{signature}", "X-Webhook-Id": "{id}"});
    let mut sink = custom(
        json!({"content": "{\"id\":{id}}{type}{body}", "headers": headers, "algorithm": "SHA512", "encoding": "base64"}),
    );
    sink["format"] = "data".into();
    hub.subscribe(&receiver.url, json!({"secret": OLD, "sink": sink})).await;
    hub.publish([event(1)]).await;
    until("it arrives", async || receiver.count() == 1).await;
    let got = &receiver.requests()[0];
    assert_eq!((&got.json, got.header("content-type")), (&event(1)["data"], "application/json"));
    assert!(got.headers.keys().all(|name| !name.as_str().starts_with("ce-")));
    let content = format!(r#"{{"id":{}}}transaction.posted{}"#, got.header("x-webhook-id"), got.json);
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, OLD.as_bytes()), content.as_bytes());
    assert_eq!(got.header("webhook-signature"), BASE64_STANDARD.encode(tag));
}

#[tokio::test]
async fn a_secret_or_a_template_that_cannot_work_is_refused_at_its_field() {
    let hub = Hub::start().await;
    let signing = |content: &str, name: &str, template: &str| json!({"sink": custom(json!({"content": content, "headers": {name: template}}))});
    let mismatched = format!("whsk_{}", BASE64_STANDARD.encode([3; 64]));
    for (document, field) in [
        (json!({"secret": NEW}), "secret"),
        (json!({"secret": "too short", "sink": {"signature": "lerian"}}), "secret"),
        (json!({"secret": mismatched, "sink": {"signature": "ed25519"}}), "secret"),
        (json!({"sink": {"signature": "custom"}}), "sink.signing"),
        (signing("{timestamp}", "X-S", "{signature}"), "sink.signing.content"),
        (signing("{body}{time}", "X-S", "{signature}"), "sink.signing.content"),
        (signing("{body}", "X-S", "{id}"), "sink.signing.headers"),
        (signing("{body}", "X-S", "{signature}{body}"), "sink.signing.headers.X-S"),
        (signing("{body}", "Content-Length", "{signature}"), "sink.signing.headers.Content-Length"),
        (signing("{body}", "X-S", "{signature}\r\nX: y"), "sink.signing.headers.X-S"),
    ] {
        let refusal = hub.try_subscribe(&refusing(), document.clone()).await;
        assert!(!document["secret"].as_str().is_some_and(|secret| refusal.text.contains(secret)));
        assert_eq!(refusal.expect(422)["field"], field, "{document}");
    }

    let subscription =
        hub.subscribe(&refusing(), json!({"secret": NEW, "sink": {"signature": "lerian"}})).await;
    let to = async |scheme| hub.patch(&subscription.path, json!({"sink": {"signature": scheme}})).await;
    let rotate = async |overlap| {
        hub.post(&format!("{}/rotate-secret", subscription.path), json!({"overlap": overlap}))
            .await
            .expect(200)
    };
    rotate("1h").await;
    to("standard").await.problem(422, "whsec_");
    rotate("0s").await;
    to("standard").await.expect(200);
    to("ed25519").await.problem(422, "whsk_");
    let keyed = hub
        .subscribe_sink(
            json!({"kind": "webhook", "url": refusing(), "signature": "ed25519"}),
            json!({"types": ["none"]}),
        )
        .await;
    hub.patch(&keyed.path, json!({"sink": {"signature": "lerian"}})).await.problem(422, "create another");
    hub.patch(&subscription.path, signing("{body}", "X-S", "{signature}")).await.expect(200);
    assert_eq!(to("standard").await.expect(200)["sink"]["signing"], Value::Null);
}
