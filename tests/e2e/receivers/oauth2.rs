//! Receivers that demand an OAuth2 token.

use std::collections::BTreeSet;

use axum::{Json, http::StatusCode, response::IntoResponse};
use hub_tests::*;

use super::{assert_hidden, no_retries, script};

const CLIENT: [&str; 2] = ["hub: one", "zz s3cret+/=&"];

fn grant(token_url: &str) -> Value {
    json!({"token_url": token_url, "client_id": CLIENT[0], "client_secret": CLIENT[1]})
}

fn tokens(receiver: &Receiver) -> BTreeSet<String> {
    receiver.requests().iter().map(|got| got.header("authorization").to_owned()).collect()
}

#[tokio::test]
async fn one_token_serves_every_request_and_a_401_replaces_it_without_a_retry() {
    let mut command = script("tokens.py");
    command.args(CLIENT);
    let (server, hub, receiver) = (Process::start(command), Hub::start().await, Receiver::start().await);
    let mut oauth2 = grant(&server.printed("listening on").await);
    (oauth2["scopes"], oauth2["params"]) = (json!(["pix.write pix.read"]), json!({"audience": "bank"}));
    let subscription =
        hub.subscribe(&receiver.url, json!({"sink": {"oauth2": oauth2}, "delivery": no_retries()})).await;
    let issued = || server.output().matches("issued ").count();
    hub.publish((0..50).map(event)).await;
    receiver.events(50).await;
    let first = server.printed("issued ").await;
    let (first, rest) = first.split_once(' ').unwrap();
    assert_eq!((issued(), rest), (1, "['pix.write', 'pix.read'] bank"));
    assert_eq!(tokens(&receiver), [format!("Bearer {first}")].into());

    let revoked = format!("Bearer {first}");
    receiver
        .behave(move |got| Answer::Status(if got.header("authorization") == revoked { 401 } else { 204 }));
    hub.publish((50..100).map(event)).await;
    let delivered = hub.settled(&subscription, "delivered", 100).await;
    assert!(delivered.iter().all(|job| job["attempts"].as_array().unwrap().len() == 1));
    assert_eq!((issued(), tokens(&receiver).len()), (2, 2));

    let before = receiver.count();
    receiver.behave(|got| {
        Answer::Response((StatusCode::UNAUTHORIZED, got.header("authorization").to_owned()).into_response())
    });
    let refused = hub.act(&subscription, "ping").await;
    assert_eq!((&refused["status_code"], receiver.count()), (&json!(401), before + 2));
    assert_eq!(refused["response"], "Bearer [secret]");

    // A 403 costs its attempt. The next has a new token, and so has a ping, and the first after a save.
    let mut seen = BTreeSet::new();
    receiver.behave(move |got| {
        let is_new = seen.insert(got.header("authorization").to_owned());
        Answer::Status(if is_new && got.id() != "forbidden" { 204 } else { 403 })
    });
    hub.publish([event("forbidden")]).await;
    hub.settled(&subscription, "failed", 1).await;
    hub.publish([event("next")]).await;
    hub.settled(&subscription, "delivered", 101).await;
    assert_eq!(hub.act(&subscription, "ping").await["status_code"], 204);
    hub.act(&subscription, "pause").await;
    hub.publish([event("saved")]).await;
    hub.act(&subscription, "resume").await;
    hub.settled(&subscription, "delivered", 102).await;
    receiver.behave(|_| Answer::Status(204));

    let ping_with = async |oauth2| {
        let changed = hub.patch(&subscription.path, json!({"sink": {"oauth2": oauth2}})).await.expect(200);
        (hub.act(&subscription, "ping").await["error"].clone(), changed["warnings"].clone())
    };
    assert_eq!(ping_with(json!({"auth": "post"})).await.0, Value::Null);
    assert_contains(
        ping_with(json!({"client_secret": "wrong"})).await.0,
        "answered 401 Unauthorized (invalid_client)",
    );
    let stranger = Receiver::start().await;
    let (error, warnings) = ping_with(json!({"token_url": stranger.url})).await;
    assert_contains(warnings, "`client_secret`");
    assert_contains(error, "has no `client_secret`");
    assert_eq!(stranger.count(), 0);
    assert_hidden(&hub, &hub, &[CLIENT[1], first]).await;
}

#[tokio::test]
async fn a_token_server_that_is_down_slow_or_wrong_gives_an_attempt_that_says_so() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let mut count = 0;
    let server = Receiver::that(move |got| {
        count += 1;
        match got.uri.path() {
            "/slow" => Answer::Hold,
            "/html" => Answer::Response("<html>".into_response()),
            "/quoting" => {
                Answer::Response((StatusCode::BAD_REQUEST, Json(json!({"error": CLIENT[1]}))).into_response())
            }
            _ => Answer::Response(
                Json(json!({"access_token": format!("t{count}"), "expires_in": "0"})).into_response(),
            ),
        }
    })
    .await;
    let subscribe = async |token_url: String, timeout| {
        let delivery = json!({"timeout": timeout, "retry_schedule": [], "max_in_flight": 1});
        hub.subscribe(&receiver.url, json!({"sink": {"oauth2": grant(&token_url)}, "delivery": delivery}))
            .await
    };
    let mut failing = vec![(subscribe(refusing(), "30s").await, "could not be asked: could not connect")];
    for (path, timeout, cause) in [
        ("slow", "500ms", "timed out after 500ms"),
        ("html", "30s", "`access_token`"),
        ("quoting", "30s", "answered 400"),
    ] {
        failing.push((subscribe(format!("{}/{path}", server.url), timeout).await, cause));
    }
    subscribe(format!("{}/short-lived", server.url), "30s").await;
    hub.publish([event(1), event(2)]).await;
    for (subscription, cause) in failing {
        let attempt = &hub.settled(&subscription, "failed", 2).await[0]["attempts"][0];
        assert_contains(&attempt["error"], "no OAuth2 token: the token server");
        assert_contains(&attempt["error"], cause);
    }
    receiver.events(2).await;
    assert_eq!((receiver.count(), tokens(&receiver).len()), (2, 2), "an expired token is not used again");
    assert_hidden(&hub, &hub, &[CLIENT[1]]).await;

    let mut secretless = grant(&server.url);
    secretless["client_secret"].take();
    let guarded = hub.setup.clone().with("SINK_ALLOW_CIDRS", "127.0.0.2").start().await;
    for (sink, field) in [
        (json!({"oauth2": grant(&server.url)}), "sink.oauth2.token_url"),
        (json!({"oauth2": secretless}), "sink.oauth2.client_secret"),
        (
            json!({"oauth2": grant(&server.url), "headers": {"Authorization": "x"}}),
            "sink.headers.authorization",
        ),
    ] {
        assert_eq!(
            guarded.try_subscribe("http://127.0.0.2:1/", json!({"sink": sink})).await.expect(422)["field"],
            field
        );
    }
}
