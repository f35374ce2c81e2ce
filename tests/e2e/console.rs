use axum::{http::StatusCode, response::IntoResponse};
use hub_tests::{plugins::*, *};
use reqwest::Method;

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

#[tokio::test]
async fn in_a_browser_a_tenant_subscribes_sees_why_a_delivery_failed_and_replays_it() {
    let kafka = Kafka::start(&[
        TOPIC,
        "lerian.streaming.cards",
        "lerian.streaming.ledger.dlq",
        "lerian.streaming.cards.dlq",
    ]);
    let hub = Setup::new().await.with_kafka(&kafka).start().await;
    let receiver = Receiver::that(|got| match got.uri.path() {
        "/mended" => Answer::Status(204),
        _ => Answer::Response((StatusCode::INTERNAL_SERVER_ERROR, MARKUP).into_response()),
    })
    .await;
    let ledger = hub.producer("ledger").await;
    ledger.put_wasm("/v1/producers/ledger/validator", &example("described-events")).await.expect(200);
    ledger.put("/v1/producers/ledger/manifest", &sample_manifest("current")).await.expect(200);
    kafka
        .produce(
            samples("dead-letters.jsonl")
                .into_iter()
                .chain([Record::ledger(MARKUP).with("ce-type", Value::Null)]),
        )
        .await;
    hub.publish([("us-1", "9000.00"), ("br-small", "5.00"), ("br-large", "1250.75")].map(
        |(subject, amount)| {
            let mut event = about(subject);
            event["data"] = json!({"amount": amount, "description": MARKUP});
            event
        },
    ))
    .await;
    let (dir, mut command) = (scratch(), python_tool("python"));
    let plugin = dir.path().join("json-filter.wasm");
    std::fs::copy(bundled("json-filter"), &plugin).unwrap();
    command
        .arg(repository().join("tests/console/story.py"))
        .args([&hub.url, &hub.key, &receiver.url])
        .arg(plugin)
        .arg(MARKUP);
    run(command).await.unwrap_or_else(|report| panic!("{report}"));

    let taken = receiver.events(2).await;
    assert_eq!((taken.len(), taken[1].id(), taken[1].header("x-token")), (2, "br-large", "header-secret"));
    assert!(
        hub.process
            .logged("audit")
            .iter()
            .any(|line| line["resource"].to_string().contains("/rotate-secret"))
    );
}

pub struct Browser {
    url: String,
    cookie: String,
}

impl Browser {
    async fn send(&self, method: Method, path: &str, headers: &[(&str, &str)], form: &str) -> Reply {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        let request = client
            .build()
            .unwrap()
            .request(method, format!("{}{path}", self.url))
            .header("cookie", &self.cookie);
        Reply::to(
            headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, *value))
                .body(form.to_owned()),
        )
        .await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, &[], "").await
    }

    async fn post(&self, path: &str, form: &str) -> Reply {
        self.send(Method::POST, path, &[("origin", &self.url)], form).await
    }

    pub async fn signed_in(client: &Client) -> Self {
        let stranger = Self { url: client.url.clone(), cookie: "other=1".into() };
        let reply =
            stranger.post("/console/sign-in", &format!("key={}&next=//example.com/", client.key)).await;
        assert_eq!(reply.headers["location"], "/console");
        let (cookie, attributes) = reply.headers["set-cookie"].to_str().unwrap().split_once("; ").unwrap();
        assert_eq!(attributes, "HttpOnly; SameSite=Lax; Path=/console");
        assert!(!cookie.contains(&client.key));
        Self { cookie: format!("other=1; {cookie}"), ..stranger }
    }
}

#[tokio::test]
async fn a_subscription_shows_its_state_and_its_wait() {
    let receiver = Receiver::that(|got| match got.id() {
        "refused" => Answer::Status(500),
        "throttled" => crate::waiting::come_back(429, "3600"),
        _ => Answer::Status(204),
    });
    let (hub, receiver) = (Hub::start().await, receiver.await);
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": []}})).await;
    let (page, browser) = (subscription.path.replace("/v1", "/console"), Browser::signed_in(&hub).await);
    for (id, badge, notice) in [
        ("refused", "failing", "Failing since"),
        ("taken", "degraded", "Recent attempts have failed"),
        ("throttled", "waiting", "Waiting until"),
    ] {
        hub.publish([event(id)]).await;
        let shows = |text: &String| text.contains(&format!(">{badge}</span></h1>"));
        let shown = eventually(badge, async || Some(browser.get(&page).await.text).filter(shows)).await;
        assert_contains(shown, notice);
    }
}

#[tokio::test]
async fn the_console_has_the_keys_permissions_refuses_other_sites_and_ends_with_the_key() {
    let hub = Setup::new().await.multi_tenant().start().await;
    let (acme, other) = (hub.tenant("acme").await, hub.tenant("other").await);
    let subscription = acme.subscribe(&refusing(), json!({})).await;
    let (page, browser) = (subscription.path.replace("/v1", "/console"), Browser::signed_in(&acme).await);
    let shown = browser.get(&page).await;
    assert_eq!(shown.status, 200);
    assert_contains(shown.headers["content-security-policy"].to_str().unwrap(), "default-src 'none'");
    assert!(!shown.text.contains(&subscription.secret));
    browser.get("/console/dead-letters").await.expect(403);
    browser.get("/v1/subscriptions").await.expect(401);
    let (pause, stranger) = (format!("{page}/pause"), Browser::signed_in(&other).await);
    stranger.get(&page).await.expect(404);
    stranger.post(&pause, "").await.expect(404);

    for headers in [
        &[][..],
        &[("origin", "https://example.com")],
        &[("origin", "null")],
        &[("sec-fetch-site", "same-site")],
    ] {
        browser.send(Method::POST, &pause, headers, "").await.expect(403);
    }
    assert_eq!(acme.get(&subscription.path).await.body["status"], "active");
    for _ in 0..2 {
        browser
            .post("/console/subscriptions/new", "action=save&nonce=1&types=*&sink.kind=pull")
            .await
            .expect(303);
    }
    assert_eq!(acme.list("/v1/subscriptions?").await.len(), 2);

    let nobody = Browser { url: hub.url.clone(), cookie: String::new() };
    assert_eq!(
        nobody.get(&page).await.headers["location"],
        format!("/console/sign-in?next={}", page.replace('/', "%2F"))
    );
    assert!(
        !nobody.get(&format!("/console/sign-in?key={}", acme.key)).await.headers.contains_key("set-cookie")
    );
    nobody.post("/console/sign-in", "key=shk_wrong").await.expect(401);
    nobody.post("/console/sign-in", &format!("key={}", hub.producer("ledger").await.key)).await.expect(403);

    stranger.post("/console/sign-out", "").await.expect(303);
    stranger.get("/console/subscriptions").await.expect(303);
    hub.setup.run(&["keys", "revoke", acme.key.split('_').nth(1).unwrap()]).await.unwrap();
    until("the sign-in ends", async || browser.get(&page).await.status == 303).await;
}
