//! The console and the portal: their rules over plain HTTP here, and in Chromium in `walks`.

mod walks;

use hub_tests::*;
use reqwest::Method;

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
        ("taken", "degraded", "some of the latest attempts failed"),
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
        browser.post("/console/subscriptions/new?once=1", "types=*&sink.kind=pull").await.expect(303);
    }
    let changed = browser.post("/console/subscriptions/new?once=1", "types=other&sink.kind=pull").await;
    assert_eq!(changed.status, 409);
    assert_contains(changed.text, "has been sent before");
    assert_eq!(acme.list("/v1/subscriptions?").await.len(), 2);

    let nobody = Browser::new(&hub.url, "");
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

#[tokio::test]
async fn a_portals_link_works_once_and_for_a_time_and_is_audited() {
    let hub = Setup::new().await.multi_tenant().start().await;
    let (acme, manage) =
        (hub.tenant("acme").await, hub.with_key(&hub.setup.key(&["--scope", "manage"]).await));
    let subscription = acme.subscribe(&refusing(), json!({})).await;
    manage.post("/admin/tenants/acme/portal", json!({"expires": "13h"})).await.problem(422, "12h");
    manage.post("/admin/tenants/acm/portal", json!({})).await.problem(404, "tenant");
    let link = async || manage.post("/admin/tenants/acme/portal", json!({})).await.expect(201);
    let (first, late, nobody) = (link().await, link().await, Browser::new(&hub.url, ""));
    let (url, base) = (first["url"].as_str().unwrap(), format!("/portal/{}/", first["id"].as_str().unwrap()));

    nobody.send(Method::HEAD, url, &[], "").await.expect(303);
    let opened = nobody.get(url).await;
    let (cookie, attributes) = opened.headers["set-cookie"].to_str().unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, format!("HttpOnly; SameSite=None; Partitioned; Secure; Path={base}"));
    nobody.get(url).await.expect(401);
    let merchant = Browser::new(&hub.url, cookie);
    let pause = format!("{}/pause", subscription.path.replace("/v1/", &base));
    merchant.send(Method::POST, &pause, &[("sec-fetch-site", "cross-site")], "").await.expect(403);
    assert_eq!(merchant.post(&pause, "").await.headers["location"], pause.trim_end_matches("/pause"));
    let policy = merchant.get(&format!("{base}events")).await.headers["content-security-policy"].clone();
    assert!(policy.to_str().unwrap().ends_with("frame-ancestors 'none'"));
    let actor = format!("portal:{}", first["id"].as_str().unwrap());
    let is_audited =
        |line: &Value| line["actor"] == actor && line["tenant"] == "acme" && line["resource"] == pause;
    until("it is audited", async || hub.process.logged("audit").iter().any(is_audited)).await;
    assert!(!hub.process.output().contains(url.split_once("token=").unwrap().1));

    hub.setup.database.execute("UPDATE portals SET open_by = open_by - interval '10 minutes'").await;
    nobody.get(late["url"].as_str().unwrap()).await.expect(401);
    hub.setup.database.execute("UPDATE portals SET expires_at = expires_at - interval '1 hour'").await;
    merchant.get(&format!("{base}events")).await.expect(401);
}
