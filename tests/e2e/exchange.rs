//! The `request` and `response` hooks, in a script and in Rust.

use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::{plugins::*, *};
use ring::hmac;

const KEY: &str = "chave-do-parceiro";

/// A hub that has the example in both languages, and their names.
async fn hub_with_examples() -> (Hub, [&'static str; 2]) {
    let hub = Setup::new().await.with_javascript().start().await;
    let script =
        hub.put_script("/v1/plugins/script", &example_script("scripts/rest-api.js")).await.expect(200);
    let rust = hub.put_wasm("/v1/plugins/rust", &example("rest-api")).await.expect(200);
    assert_eq!(script["hooks"], json!(["request", "response"]));
    assert_eq!((&rust["hooks"], &rust["about"]), (&script["hooks"], &script["about"]));
    assert_contains(
        &hub.get("/v1/plugins").await.expect(200)["items"][0]["about"]["description"],
        "own address",
    );
    (hub, ["script", "rust"])
}

fn answer(status: u16, body: impl Into<String>) -> Answer {
    Answer::Response((StatusCode::from_u16(status).unwrap(), body.into()).into_response())
}

#[tokio::test]
async fn a_request_goes_to_the_accounts_address_with_the_receivers_own_signature() {
    let (hub, plugins) = hub_with_examples().await;
    for plugin in plugins {
        let receiver = Receiver::start().await;
        let more = json!({"source": plugin, "request": {"plugin": plugin, "secrets": {"key": KEY}}});
        let subscription = hub.subscribe(&format!("{}/v2?token=abc", receiver.url), more).await;
        let mut given = about("São/7");
        given["source"] = plugin.into();
        hub.publish([given]).await;

        let got = receiver.events(1).await.remove(0);
        assert_eq!(
            (got.method.as_str(), got.uri.to_string()),
            ("PUT", "/v2/accounts/S%C3%A3o%2F7?token=abc".into())
        );
        let timestamp = got.header("webhook-timestamp");
        let signed = [timestamp.as_bytes(), b".", &got.body].concat();
        let tag = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()), &signed));
        assert_eq!(got.header("x-signature"), format!("t={timestamp},v1={tag}"));
        assert_eq!(got.header("x-event-type"), "transaction.posted");
        assert!(got.is_signed_by(&subscription.secret));

        let attempt = &hub.settled(&subscription, "delivered", 1).await[0]["attempts"][0];
        assert_eq!(
            (&attempt["method"], &attempt["url"]),
            (&json!("PUT"), &json!(format!("{}{}", receiver.url, got.uri)))
        );
        assert_eq!(hub.sent(&subscription, 1, "").await.1, got.body);
        assert_eq!(hub.act(&subscription, "ping").await["method"], "PUT");
        assert!(receiver.requests()[1].uri.path().starts_with("/v2/accounts/"));
    }
}

#[tokio::test]
async fn a_plugin_says_what_an_answer_means() {
    let (hub, plugins) = hub_with_examples().await;
    for plugin in plugins {
        let receiver = Receiver::that(|got| match got.id() {
            "fine" => answer(200, r#"{"ok": true}"#),
            "fails" => answer(200, r#"{"ok": false}"#),
            "known" => answer(409, ""),
            "hopeless" => answer(422, ""),
            "garbled" => answer(200, "<html>"),
            _ => answer(500, ""),
        })
        .await;
        let more =
            json!({"source": plugin, "response": {"plugin": plugin}, "delivery": {"retry_schedule": ["1h"]}});
        let subscription = hub.subscribe(&receiver.url, more).await;
        let cases = [
            ("fine", "delivered", "null"),
            ("fails", "retrying", "said to retry"),
            ("known", "delivered", "null"),
            ("hopeless", "failed", "said to give up"),
            ("garbled", "retrying", "response plugin"),
            ("other", "retrying", "500 Internal Server Error"),
        ];
        hub.publish(
            cases.map(|(id, ..)| json!({"specversion": "1.0", "id": id, "source": plugin, "type": "t"})),
        )
        .await;
        hub.settled(&subscription, "pending", 0).await;
        for (id, status, error) in cases {
            let delivery = hub.deliveries(&subscription, &format!("event_id={id}")).await.remove(0);
            assert_eq!(delivery["status"], status, "{plugin}: {delivery}");
            assert_contains(&delivery["attempts"][0]["error"], error);
        }
    }
}

#[tokio::test]
async fn a_request_that_would_go_elsewhere_is_not_sent() {
    let (hub, receiver) = (Setup::new().await.with_javascript().start().await, Receiver::start().await);
    hub.put_script("/v1/plugins/told", "export const request = (event) => event.data").await.expect(200);
    let more = json!({"request": {"plugin": "told"}, "sink": {"headers": {"X-Key": "own"}}, "delivery": {"retry_schedule": []}});
    let subscription = hub.subscribe(&format!("{}/mine?token=abc", receiver.url), more).await;
    let refused = [
        (json!({"path": "/../theirs"}), "`..`"),
        (json!({"path": "/%252e%252e%2ftheirs"}), "`..`"),
        (json!({"path": "//127.0.0.1/"}), "`//`"),
        (json!({"path": "?token=other"}), "own query"),
        (json!({"method": "GET"}), "POST, PUT, PATCH or DELETE"),
        (json!({"headers": {"Host": "other"}}), "set by the hub"),
        (json!({"headers": {"x-key": "other"}}), "set by the subscription"),
        (json!({"headers": {"X-Original-URL": "/theirs"}}), "elsewhere"),
        (json!({"headers": {"X-Note": "a\r\nHost: b"}}), "line break"),
        (json!({"url": "/theirs"}), "url: unknown field"),
    ];
    let allowed =
        json!({"method": "delete", "path": "@other?n=1", "headers": {"X-Count": 7, "X-None": null}});
    let told = refused.iter().map(|(data, _)| data).chain([&allowed]).enumerate();
    hub.publish(told.map(|(id, data)| json!({"specversion": "1.0", "id": id.to_string(), "source": "s", "type": "t", "data": data})))
        .await;

    let failed = hub.settled(&subscription, "failed", refused.len()).await;
    for (delivery, (_, why)) in failed.iter().rev().zip(refused) {
        assert_contains(&delivery["attempts"][0]["error"], why);
    }
    let [got] = &receiver.events(1).await[..] else { panic!("{:?}", receiver.requests()) };
    assert_eq!((got.method.as_str(), got.uri.to_string()), ("DELETE", "/mine/@other?token=abc&n=1".into()));
    assert_eq!((got.header("x-count"), got.headers.get("x-none")), ("7", None));
}

#[tokio::test]
async fn the_hooks_are_checked_on_save_and_tried_in_a_preview() {
    let ((hub, _), url) = (hub_with_examples().await, refusing());
    for template in ["/accounts/{{subject}}", "?account={{ subject }}"] {
        hub.try_subscribe(&format!("{url}{template}"), json!({})).await.problem(422, "`request`");
    }
    let request = json!({"plugin": "rust", "secrets": {"key": KEY}});
    hub.try_subscribe(&url, json!({"request": request, "sink": {"format": "batch"}}))
        .await
        .problem(422, "batch");
    hub.try_subscribe_sink(json!({"kind": "pull"}), json!({"request": request}))
        .await
        .problem(422, "webhook");
    hub.try_subscribe(&url, json!({"request": {"plugin": "rust"}}))
        .await
        .problem(422, "request.config: missing field `key`");

    let judge = json!({"script": "export const response = ({headers}) => headers['x-result']"});
    let subscription =
        json!({"request": request, "response": judge, "sink": {"kind": "webhook", "url": url}});
    let response = json!({"status": 200, "headers": {"X-Result": "failed"}});
    let preview = json!({"subscription": subscription, "event": about("7"), "response": response});
    let trial = &hub.post("/v1/subscriptions/preview", preview).await.expect(200)["items"][0];
    assert_eq!(trial["request"]["url"], format!("{url}/accounts/7"));
    assert_eq!((&trial["request"]["method"], &trial["response"]), (&json!("PUT"), &json!("failed")));

    // A patch that names no plugin changes only what it has, and null removes the entry.
    let saved = hub.subscribe(&url, json!({"request": request})).await;
    let patched =
        hub.patch(&saved.path, json!({"request": {"secrets": {"key": "another"}}})).await.expect(200);
    assert_eq!(
        (&patched["request"]["plugin"], &patched["request"]["secret_names"]),
        (&json!("rust"), &json!(["key"]))
    );
    assert!(hub.patch(&saved.path, json!({"request": null})).await.expect(200)["request"].is_null());
}
