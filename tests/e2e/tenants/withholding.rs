//! What the operator's rules withhold cannot be guessed, and does not slip through.

use axum::response::IntoResponse;
use hub_tests::*;

use super::{Platform, assert_lacks, with};

async fn with_script(name: &str, script: &str) -> Platform {
    let platform = Platform::on(Setup::new().await.with_javascript()).await;
    platform.hub.put_script(&format!("/admin/plugins/{name}"), script).await.expect(200);
    platform
}

async fn preview(tenant: &Client, request: Value) -> Value {
    tenant.post("/v1/subscriptions/preview", request).await.expect(200)["items"].take()
}

async fn transform_error(platform: &Platform) -> String {
    let error = async || Some(platform.tenant("acme").await["transform_error"].as_str()?.to_owned());
    eventually("the operator is told", error).await
}

#[tokio::test]
async fn a_filter_learns_nothing_of_an_extension_that_the_operator_removes() {
    let platform =
        with_script("strip", "export function transform(event) { delete event.cpf; return event; }").await;
    let merchant = platform.onboard("acme", json!({"transform": [{"plugin": "strip"}]})).await;
    let secret = |id| with(event(id), json!({"cpf": "12345678901"}));
    merchant.publish([secret(0)]).await;
    merchant.publish((1..30).map(event)).await;
    merchant.publish([secret(30)]).await;
    let guesses = |digit: &str| {
        [json!({"prefix": {"cpf": digit}}), json!({"not": {"sql": format!("cpf LIKE '{digit}%'")}})]
    };
    let previews_agree = async || {
        for (right, wrong) in guesses("1").into_iter().zip(guesses("9")) {
            let outcomes = async |filter| {
                let mut trials = preview(&merchant, json!({"subscription": {"filters": [filter]}})).await;
                trials.as_array_mut().unwrap().iter_mut().for_each(|trial| trial["reason"] = Value::Null);
                trials
            };
            assert_eq!(outcomes(right).await, outcomes(wrong).await);
        }
    };

    // Until the extension is listed, the transform fails.
    previews_agree().await;
    assert_contains(
        transform_error(&platform).await,
        "`cpf`, which the tenant's filters can still see: list it in `withheld_attributes`",
    );

    platform
        .manage
        .patch("/admin/tenants/acme", json!({"withheld_attributes": ["cpf", "resourcetype"]}))
        .await
        .expect(200);
    previews_agree().await;
    let (mut guessers, everything) = (Vec::new(), merchant.subscribe_pull(json!({})).await);
    for filter in [
        json!({"prefix": {"cpf": "1"}}),
        json!({"exact": {"cpf": "12345678901"}}),
        json!({"sql": "cpf + 1 > 0"}),
    ] {
        guessers.push(merchant.subscribe_pull(json!({"filters": [filter]})).await);
    }
    guessers.push(merchant.subscribe_pull(json!({"types": ["account.*"]})).await);
    merchant.publish([with(secret(31), json!({"resourcetype": "account", "eventtype": "closed"}))]).await;
    for guesser in &guessers {
        merchant.post(&format!("{}/replay", guesser.path), json!({"since": "2000-01-01"})).await.expect(202);
        until("the replay is done", async || merchant.health(guesser).await["replay"]["status"] == "done")
            .await;
        let health = merchant.health(guesser).await;
        assert_eq!((&health["backlog"], &health["filter_errors"]), (&json!(0), &json!(0)));
    }
    assert_eq!(merchant.list("/v1/stored-events?type=account.closed").await, [] as [Value; 0]);
    let page = merchant.pull(&everything, "").await;
    assert_lacks(&page.text, "12345678901", "the page");
    assert_eq!(page.body["items"][0]["event"]["id"], "31");
}

#[tokio::test]
async fn a_script_that_leaves_other_data_as_it_was_holds_the_event() {
    let script = "export function transform(event) {
        if (event.id === 'spread') { const {pin, ...rest} = event.data; event.data = rest; }
        delete event.data?.pin;
        return event;
    }";
    let platform = with_script("pin", script).await;
    let merchant = platform.onboard("acme", json!({"transform": [{"plugin": "pin"}]})).await;
    let receiver = Receiver::start().await;
    let subscription = merchant.subscribe(&receiver.url, json!({})).await;
    let text = r#"{"pin": "1234"}"#;
    let mut binary =
        with(event("binary"), json!({"datacontenttype": "application/octet-stream", "data_base64": "e30="}));
    binary.as_object_mut().unwrap().remove("data");
    merchant
        .publish([
            with(event("text"), json!({"datacontenttype": "text/plain", "data": text})),
            with(event("twice"), json!({"data": text})),
            with(event("spread"), json!({"data": text})),
            binary,
            with(event("object"), json!({"data": {"pin": "1234"}})),
        ])
        .await;
    assert_eq!(receiver.events(1).await[0].json["data"], json!({}));
    until("the others are held", async || {
        let waiting = merchant.deliveries(&subscription, "status=pending").await;
        waiting.iter().filter(|job| job["next_attempt_at"].is_string()).count() == 4
    })
    .await;
    assert_contains(transform_error(&platform).await, "pass_other_data");
    assert_eq!(receiver.count(), 1);

    let passing = json!({"transform": [{"plugin": "pin", "pass_other_data": true}]});
    merchant.try_subscribe(&receiver.url, passing.clone()).await.problem(422, "only for the operator");
    platform.put("acme", passing).await;
    receiver.events(5).await;
}

#[tokio::test]
async fn the_operators_plugin_never_runs_on_what_a_tenant_supplies() {
    let script =
        "export function transform(event) { event.data.card = `zztoken-${event.data.card}`; return event; }";
    let (platform, receiver) = (with_script("token", script).await, Receiver::start().await);
    let (merchant, uses_it) =
        (platform.onboard("acme", json!({})).await, json!({"transform": [{"plugin": "token"}]}));
    let earlier = merchant.subscribe(&receiver.url, uses_it.clone()).await;
    let plain = merchant.subscribe(&receiver.url, json!({})).await;
    // The subscription keeps the earlier version, which has the same key.
    platform.hub.put_script("/admin/plugins/token", &format!("{script} // again")).await.expect(200);
    platform.put("acme", uses_it.clone()).await;
    let other = platform.onboard("sandbox", json!({})).await;
    other.try_subscribe(&receiver.url, uses_it.clone()).await.problem(422, "the operator applies it");

    let guess = with(event(1), json!({"data": {"card": "4111"}}));
    assert_eq!(
        preview(&merchant, json!({"subscription": {}, "event": guess})).await[0]["event"]["data"]["card"],
        "4111"
    );
    let by_id = json!({"subscription": earlier.path.rsplit('/').next(), "event": guess});
    assert_contains(&preview(&merchant, by_id).await[0]["error"], "the operator applies it");
    let request = json!({"subscription": uses_it, "event": guess});
    merchant.post("/v1/subscriptions/preview", request).await.problem(422, "the operator applies it");
    merchant.try_subscribe(&receiver.url, uses_it).await.problem(422, "the operator applies it");
    for subscription in [&earlier, &plain] {
        merchant
            .post(&format!("{}/ping", subscription.path), json!({"data": {"card": "4111"}}))
            .await
            .expect(200);
    }
    assert_eq!(
        Vec::from_iter(receiver.requests().iter().map(|got| got.json["data"].clone())),
        [json!({"card": "4111"})]
    );
}

#[tokio::test]
async fn an_entry_stays_with_its_plugins_owner() {
    let script = |version| format!("export const transform = (event) => event; // {version}");
    let platform = with_script("mask", &script("the operator's first")).await;
    let (merchant, unpinned) =
        (platform.onboard("acme", json!({})).await, json!({"transform": [{"plugin": "mask"}]}));
    let subscription = merchant.subscribe_pull(unpinned.clone()).await;
    let saved_with = async |patch| {
        merchant.patch(&subscription.path, patch).await.expect(200)["transform"][0]["digest"].take()
    };
    let first = saved_with(json!({})).await;
    let (page, browser) = (subscription.path.replace("/v1", "/console"), Browser::signed_in(&merchant).await);

    let own =
        merchant.put_script("/v1/plugins/mask", &script("the tenant's")).await.expect(200)["digest"].take();
    assert_lacks(&browser.get(&page).await.text, "newer version", "the page");
    assert_eq!(saved_with(unpinned.clone()).await, first);

    let second =
        platform.hub.put_script("/admin/plugins/mask", &script("the operator's second")).await.expect(200);
    assert_contains(browser.get(&page).await.text, "newer version");
    assert_eq!(saved_with(unpinned.clone()).await, second["digest"]);
    assert_eq!(saved_with(json!({"transform": [{"plugin": "mask", "digest": own}]})).await, own);
    assert_eq!(saved_with(unpinned).await, own);
}

#[tokio::test]
async fn a_receiver_that_quotes_one_value_of_its_query_shows_it_to_nobody() {
    let quote = |_: &Received| Answer::Response("bad token zz+ab.cd= or zz%2Bab.cd%3D".into_response());
    let (hub, receiver) = (Hub::start().await, Receiver::that(quote).await);
    let subscription = hub.subscribe(&format!("{}?token=zz%2Bab.cd%3D", receiver.url), json!({})).await;
    hub.publish([event(1)]).await;
    let delivered = hub.settled(&subscription, "delivered", 1).await;
    assert_eq!(delivered[0]["attempts"][0]["response"], "bad token [secret] or [secret]");
}

#[tokio::test]
async fn a_receiver_that_quotes_its_query_shows_it_to_nobody() {
    let (hub, receiver) = (
        Hub::start().await,
        Receiver::that(|got| Answer::Response(got.uri.to_string().into_response())).await,
    );
    let subscription = hub.subscribe(&format!("{}?t=1&token=zzsecret-value", receiver.url), json!({})).await;
    hub.publish([event(1)]).await;
    let delivered = hub.settled(&subscription, "delivered", 1).await;
    assert_contains(&delivered[0]["attempts"][0]["response"], "?[secret]");
    assert_eq!(receiver.requests()[0].uri.query(), Some("t=1&token=zzsecret-value"));

    let key = hub.setup.key(&["--scope", "read"]).await;
    let sink = hub.with_key(&key).get(&subscription.path).await.expect(200)["sink"].take();
    assert_eq!(sink["url"], format!("{}/?t=&token=", receiver.url));
    let whole = hub.get(&subscription.path).await.expect(200)["sink"].take();
    assert_eq!(hub.patch(&subscription.path, json!({"sink": sink})).await.expect(200)["sink"], whole);
    let moved = with(sink, json!({"url": format!("{}/new?token=", receiver.url)}));
    hub.patch(&subscription.path, json!({"sink": moved})).await.problem(422, "give the whole URL");
    let export = hub.setup.clone().with("API_KEY", key).run(&["export", "--hub", &hub.url]).await;
    assert_contains(export.unwrap_err(), "export with a `tenant` key");
}
