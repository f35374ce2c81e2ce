//! The `secrets` of a plugin's entry, on a subscription and in the operator's rules.

use axum::response::IntoResponse;
use hub_tests::{plugins::*, *};
use ring::hmac;

use super::{Platform, assert_lacks, dump, with};

const KEY: &str = "zzsecret\"key";

fn taxed(id: &str) -> Value {
    with(event(id), json!({"data": {"taxId": "123"}}))
}

fn pseudonym(key: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), b"123"))
}

fn entry(key: Option<&str>) -> Value {
    let entry = json!({"plugin": "pseudonym", "config": {"field": "taxId"}});
    json!([key.map_or(entry.clone(), |key| with(entry, json!({"secrets": {"key": key}})))])
}

#[tokio::test]
async fn a_pseudonyms_key_is_sealed_kept_and_shown_to_nobody() {
    let (platform, receiver) =
        (Platform::on(Setup::new().await.with_javascript()).await, Receiver::start().await);
    let (merchant, reader) =
        (platform.onboard("acme", json!({})).await, platform.key("acme", &["read"]).await);
    merchant.put_script("/v1/plugins/pseudonym", &example_script("scripts/pseudonym.js")).await.expect(200);
    let subscription = merchant.subscribe(&receiver.url, json!({"transform": entry(Some(KEY))})).await;
    let shown = reader.get(&subscription.path).await.expect(200);
    assert_eq!(shown["transform"][0]["secret_names"], json!(["key"]));

    // It stays through a save that leaves it out, and an earlier body can be made again once it has changed.
    merchant.patch(&subscription.path, json!({"name": "kept", "transform": entry(None)})).await.expect(200);
    merchant.publish([taxed("1")]).await;
    let first = receiver.events(1).await.remove(0);
    assert_eq!(first.json["data"]["taxId"], pseudonym(KEY));
    merchant.settled(&subscription, "delivered", 1).await;
    merchant.patch(&subscription.path, json!({"transform": entry(Some("zzsecret-2"))})).await.expect(200);
    assert_eq!(reader.sent(&subscription, 1, "").await.1, first.body);
    let audit = reader.get("/v1/audit").await;
    assert_eq!(
        audit.body["items"][0]["changes"],
        json!([{"field": "transform[0].secrets.key", "old": "[secret]", "new": "[secret]"}])
    );

    // Only a key that could change the subscription can run its secret on an event of its own.
    let preview = |subscription: Value| json!({"subscription": subscription, "event": taxed("own")});
    let draft = json!({"id": shown["id"], "transform": entry(None)});
    reader.post("/v1/subscriptions/preview", preview(shown["id"].clone())).await.problem(403, "secrets");
    reader
        .post("/v1/subscriptions/preview", preview(draft.clone()))
        .await
        .problem(422, "`key` in its secrets");
    let tried = merchant.post("/v1/subscriptions/preview", preview(draft)).await.expect(200);
    assert_eq!(tried["items"][0]["event"]["data"]["taxId"], pseudonym("zzsecret-2"));

    let careless =
        "export function transform(event, config) { console.log(config); throw new Error(config.key) }";
    merchant.put_script("/v1/plugins/careless", careless).await.expect(200);
    let moved =
        merchant.patch(&subscription.path, json!({"transform": [{"plugin": "careless"}]})).await.expect(200);
    assert!(moved["transform"][0]["secret_names"].is_null());
    merchant
        .patch(&subscription.path, json!({"transform": [{"plugin": "careless", "secrets": {"key": KEY}}]}))
        .await
        .expect(200);
    merchant.publish([taxed("2")]).await;
    let attempt = &reader.settled(&subscription, "retrying", 1).await[0]["attempts"][0];
    assert_eq!(attempt["log"], "{\"key\":\"[secret]\"}\n");
    assert_contains(&attempt["error"], "Error: [secret]");

    let stored = dump(&platform.hub.setup.database).await;
    for (text, place) in
        [(shown.to_string(), "the answer"), (audit.text, "the audit trail"), (stored, "the dump")]
    {
        assert_lacks(&text, "zzsecret", place);
    }
}

#[tokio::test]
async fn a_reader_meets_no_secret_in_a_body_or_in_what_a_receiver_quotes() {
    let quote =
        |got: &Received| Answer::Response(format!("{} {}", got.uri, got.header("x-key")).into_response());
    let (platform, receiver) =
        (Platform::on(Setup::new().await.with_javascript()).await, Receiver::that(quote).await);
    let (merchant, reader) =
        (platform.onboard("acme", json!({})).await, platform.key("acme", &["read"]).await);
    let script = "export const transform = (event, {key}) => ({...event, data: {key}});
                  export const request = (event, {key}) => ({path: `/${key}`, headers: {'x-key': [...hash('sha256', key)].join('')}})";
    merchant.put_script("/v1/plugins/partner", script).await.expect(200);
    let entry = json!({"plugin": "partner", "secrets": {"key": "zzsecret a/b+c"}});
    let subscription =
        merchant.subscribe(&receiver.url, json!({"transform": [entry], "request": entry})).await;
    merchant.publish([taxed("1")]).await;

    let attempt = &reader.settled(&subscription, "delivered", 1).await[0]["attempts"][0];
    assert_eq!(attempt["response"], "/[secret] [secret]");
    reader.get(&format!("{}/deliveries/1/sent", subscription.path)).await.problem(403, "secrets");
    assert_eq!(merchant.sent(&subscription, 1, "").await.1, receiver.requests()[0].body);
    let id = subscription.path.rsplit('/').next();
    let preview = reader.post("/v1/subscriptions/preview", json!({"subscription": id})).await;
    assert_eq!(preview.body["items"][0]["matched"], true);
    assert_lacks(&preview.text, "secret a", "the preview");

    let moved = merchant.patch(&subscription.path, json!({"sink": {"url": refusing()}})).await.expect(200);
    assert_contains(&moved["warnings"][0], "kept its secrets");
    let removed = merchant.patch(&subscription.path, json!({"request": {"secrets": null}})).await.expect(200);
    assert!(removed["request"]["secret_names"].is_null());
}

#[tokio::test]
async fn a_reader_meets_no_secret_that_a_transform_put_in_a_form() {
    let echo = Receiver::that(|got| Answer::Response(got.body.clone().into_response())).await;
    let platform = Platform::on(Setup::new().await.with_javascript()).await;
    let (merchant, reader) =
        (platform.onboard("acme", json!({})).await, platform.key("acme", &["read"]).await);
    let script = "export const transform = ({data, ...event}, {key}) => ({...event,
        datacontenttype: 'application/x-www-form-urlencoded',
        data_base64: new TextEncoder().encode(`key=${key.replace(' ', '+')}`).toBase64()})";
    merchant.put_script("/v1/plugins/form", script).await.expect(200);
    let transform = json!([{"plugin": "form", "secrets": {"key": "zzsecret a"}}]);
    let subscription =
        merchant.subscribe(&echo.url, json!({"sink": {"format": "data"}, "transform": transform})).await;
    merchant.publish([taxed("1")]).await;

    assert_eq!(
        reader.settled(&subscription, "delivered", 1).await[0]["attempts"][0]["response"],
        "key=[secret]"
    );
    assert_eq!(echo.requests()[0].body, "key=zzsecret+a");
    let delivery = format!("{}/deliveries/1", subscription.path);
    reader.get(&format!("{delivery}/sent")).await.problem(403, "secrets");
    let preview = json!({"subscription": subscription.path.rsplit('/').next()});
    for (client, is_shown) in [(&reader, false), (&merchant, true)] {
        let payload = client.get(&format!("{delivery}/payload")).await.expect(200);
        assert_eq!(payload["transformed"].is_object(), is_shown);
        let trial = client.post("/v1/subscriptions/preview", preview.clone()).await.expect(200);
        assert_eq!(trial["items"][0]["event"].is_object(), is_shown);
    }

    merchant
        .patch(&subscription.path, json!({"sink": {"url": format!("{}/zzpath", echo.url)}}))
        .await
        .expect(200);
    merchant.publish([taxed("2")]).await;
    assert_contains(&reader.settled(&subscription, "delivered", 2).await[0], "zzpath");
    merchant.patch(&subscription.path, json!({"sink": {"secret_url": true}})).await.expect(200);
    assert_lacks(
        &reader.get(&format!("{}/deliveries", subscription.path)).await.text,
        "zzpath",
        "the attempts",
    );
}

#[tokio::test]
async fn the_operators_rules_have_secrets_too() {
    let (platform, receiver) =
        (Platform::on(Setup::new().await.with_javascript()).await, Receiver::start().await);
    platform
        .hub
        .put_script("/admin/plugins/pseudonym", &example_script("scripts/pseudonym.js"))
        .await
        .expect(200);
    platform.manage.put("/admin/tenant-defaults", &json!({"transform": entry(Some(KEY))})).await.expect(200);
    let merchant = platform.onboard("acme", json!({})).await;
    let subscription = merchant.subscribe(&receiver.url, json!({})).await;
    merchant.publish([taxed("1")]).await;
    merchant.settled(&subscription, "delivered", 1).await;

    platform.put("acme", json!({"transform": entry(Some("zzsecret-2"))})).await;
    let shown = platform.put("acme", json!({"name": "Acme", "transform": entry(None)})).await;
    merchant.publish([taxed("2")]).await;
    let got = receiver.events(2).await;
    assert_eq!([0, 1].map(|at| got[at].json["data"]["taxId"].clone()), [KEY, "zzsecret-2"].map(pseudonym));
    platform.manage.put("/admin/tenant-defaults", &json!({"transform": null})).await.expect(200);
    until("it is made again", async || {
        merchant.get(&format!("{}/deliveries/1/sent", subscription.path)).await.text.as_bytes() == got[0].body
    })
    .await;
    assert_lacks(&shown.to_string(), "zzsecret", "the answer");
    assert_lacks(&dump(&platform.hub.setup.database).await, "zzsecret", "the dump");
}
