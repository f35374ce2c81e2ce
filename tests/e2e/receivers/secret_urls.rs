//! A chat webhook, whose URL is its secret and which takes only its own shape.

use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::{plugins::*, *};

use super::{assert_hidden, no_retries};
use crate::telemetry::exporting;

const SECRET: &str = "zzT0ken5ecret";

#[tokio::test]
async fn a_chat_webhook_gets_only_what_the_template_made_and_its_url_is_shown_nowhere() {
    let collector = Collector::grpc();
    let hub = exporting(Setup::new().await.with("LOG_LEVEL", "debug"), &collector.address).start().await;
    let receiver = Receiver::that(|got| match got.json["text"] == "lost" {
        true => Answer::Response(
            (StatusCode::NOT_FOUND, format!("Cannot POST {}", got.uri.to_string().replace('/', "\\/")))
                .into_response(),
        ),
        false => Answer::Status(204),
    })
    .await;
    hub.upload("template", &bundled("template")).await;
    let (url, template) =
        (format!("{}/services/{SECRET}?a=b", receiver.url), json!({"json": {"text": "{{/amount}}"}}));
    let document = json!({"sink": {"format": "data", "secret_url": true}, "transform": [{"plugin": "template", "config": template}], "delivery": no_retries()});
    let subscription = hub.subscribe(&url, document.clone()).await;
    let unreachable = hub.subscribe(&format!("{}/{SECRET}", refusing()), document).await;
    let mut shown = hub.get(&subscription.path).await.expect(200);
    assert_eq!(
        (&shown["sink"]["origin"], shown["sink"].get("url"), &shown["sink"]["header_names"]),
        (&json!(receiver.url), None, &json!([]))
    );
    shown["name"] = "chat".into();
    assert_eq!(hub.patch(&subscription.path, shown).await.expect(200)["warnings"], Value::Null);

    let mut lost = event("lost");
    (lost["data"]["amount"], lost["traceparent"]) =
        (json!("lost"), json!("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"));
    hub.publish([event(1), lost]).await;
    assert_contains(
        &hub.settled(&subscription, "failed", 1).await[0]["attempts"][0]["response"],
        "Cannot POST",
    );
    hub.settled(&subscription, "delivered", 1).await;
    hub.settled(&unreachable, "failed", 2).await;

    let ping = async |body| hub.post(&format!("{}/ping", subscription.path), body).await;
    assert_eq!(ping(json!({"data": {"amount": 1.5}})).await.expect(200)["status_code"], 204);
    assert_contains(
        &ping(json!({"data": "text", "datacontenttype": "text/plain"})).await.expect(200)["error"],
        "`template` failed",
    );
    assert_eq!(ping(json!({"data": {}, "type": "transaction.posted"})).await.expect(422)["field"], "type");
    let mut bodies = Vec::new();
    for got in receiver.requests() {
        assert_eq!(
            (got.uri.to_string(), got.header("content-type")),
            (format!("/services/{SECRET}?a=b"), "application/json")
        );
        assert!(got.headers.keys().all(|name| !name.as_str().starts_with("ce-")));
        bodies.push(got.json.to_string());
    }
    bodies.sort();
    assert_eq!(bodies, [r#"{"text":"1.00"}"#, r#"{"text":"lost"}"#, r#"{"text":1.5}"#]);

    assert_eq!(
        hub.patch(&subscription.path, json!({"sink": {"secret_url": false}})).await.expect(422)["field"],
        "sink.url"
    );
    assert_hidden(&hub, &hub, &[SECRET]).await;
    let spans = eventually("the failed deliveries are traced", async || {
        Some(format!("{:?}", collector.spans()))
            .filter(|spans| spans.contains("could not connect") && spans.contains("404"))
    });
    assert!(!spans.await.contains(SECRET));
    let open =
        hub.patch(&subscription.path, json!({"sink": {"secret_url": false, "url": url}})).await.expect(200);
    assert_eq!((&open["sink"]["url"], &open["warnings"]), (&json!(url), &Value::Null));
}
