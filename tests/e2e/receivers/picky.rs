//! Ordinary receivers that are particular about TLS, HTTP or spelling, played by Node.

use hub_tests::*;

use super::certificates::{Issuer, P256};

/// Its URL lasts as long as its process. `name` is that of its certificate's and its key's files.
async fn start(issuer: &Issuer, mode: &str, name: &str) -> (Process, String) {
    let mut command = std::process::Command::new("node");
    command.arg(repository().join("tests/receivers/picky.js")).current_dir(issuer.0.path());
    command.args([mode, &format!("{name}.pem"), &format!("{name}.key")]);
    let server = Process::start(command);
    let port = server.printed("listening on ").await;
    (server, format!("{}://localhost:{}/", if mode == "h2c" { "http" } else { "https" }, port.trim()))
}

async fn ping(hub: &Hub, url: &str, sink: Value) -> Value {
    let subscription = hub.subscribe(url, json!({"sink": sink})).await;
    hub.act(&subscription, "ping").await
}

#[tokio::test]
async fn certificates_from_the_usual_recipes_are_accepted_or_explained() {
    let (issuer, hub) = (Issuer::new().await, Hub::start().await);
    let self_signed = async |name: &str, kind: &str| {
        issuer
            .openssl(&format!(
                "req -x509 -newkey {kind} -nodes -subj /CN=host -keyout {name}.key -out {name}.pem"
            ))
            .await
    };
    self_signed("own", P256).await;
    self_signed("p521", "ec -pkeyopt ec_paramgen_curve:P-521").await;
    issuer.issue("localhost", "rsa:2048", 2).await;
    std::fs::write(issuer.0.path().join("v3.ext"), "basicConstraints=CA:FALSE").unwrap();
    issuer.openssl("x509 -req -in localhost.csr -CA ca.pem -CAkey ca.key -extfile v3.ext -out v3.pem").await;
    issuer.openssl("x509 -req -in localhost.csr -CA ca.pem -CAkey ca.key -out v1.pem").await;
    let constraint = "-addext nameConstraints=critical,permitted;DNS:.example.com";
    issuer.openssl(&format!("req -x509 -key ca.key -subj /CN=limited {constraint} -out limited.pem")).await;
    issuer
        .openssl("x509 -req -in localhost.csr -CA limited.pem -CAkey ca.key -extfile v3.ext -out beyond.pem")
        .await;
    for name in ["v1", "v3", "beyond"] {
        std::fs::write(issuer.0.path().join(format!("{name}.key")), issuer.read("localhost.key")).unwrap();
    }
    let is_v1 = issuer.openssl("x509 -in v1.pem -noout -text").await.contains("Version: 1");

    for (mode, name, trusted, host, error) in [
        ("tls13", "own", "own", "localhost", ""),
        ("tls12", "own", "own", "localhost", ""),
        ("tls13", "own", "ca", "localhost", "invalid peer certificate"),
        ("tls13", "v1", "v1", "localhost", ""),
        ("tls12", "v1", "v1", "localhost", ""),
        ("tls13", "v1", "ca", "localhost", if is_v1 { "issue it again with `subjectAltName" } else { "" }),
        ("tls13", "v3", "ca", "localhost", ""),
        ("tls13", "v3", "ca", "127.0.0.1", "has no alternative name"),
        ("tls13", "beyond", "limited", "localhost", "has no alternative name"),
        ("tls13", "p521", "p521", "localhost", "not P-521"),
        ("tls12", "p521", "p521", "localhost", "not P-521"),
        ("renegotiating", "own", "own", "localhost", "by renegotiating"),
        ("h2", "own", "own", "localhost", ""),
    ] {
        let (_server, url) = start(&issuer, mode, name).await;
        let tls = json!({"ca_cert": issuer.read(&format!("{trusted}.pem"))});
        let attempt = ping(&hub, &url.replace("localhost", host), json!({"tls": tls})).await;
        match error {
            "" => assert_eq!(attempt["status_code"], 200, "{mode} {name} {trusted}: {attempt}"),
            error => assert_contains(&attempt["error"], error),
        }
    }
    let (_server, url) = start(&issuer, "h2c", "own").await;
    assert_contains(&ping(&hub, &url, json!({})).await["error"], "speaks only HTTP/2");
}

#[tokio::test]
async fn a_receiver_that_speaks_only_http2_gets_every_event() {
    let (issuer, hub) = (Issuer::new().await, Hub::start().await);
    let (_server, url) = start(&issuer, "h2", "ca").await;
    let subscription =
        hub.subscribe(&url, json!({"sink": {"tls": {"ca_cert": issuer.read("ca.pem")}}})).await;
    let mut large = event("large");
    large["data"] = "x".repeat(300_000).into();
    hub.publish((0..99).map(event).chain([large])).await;
    let delivered = hub.settled(&subscription, "delivered", 100).await;
    assert!(delivered.iter().all(|job| job["attempts"].as_array().unwrap().len() == 1));
}

#[tokio::test]
async fn names_leave_as_they_were_written_and_the_content_type_can_be_chosen() {
    let (issuer, hub) = (Issuer::new().await, Hub::start().await);
    let (_server, url) = start(&issuer, "tls13", "ca").await;
    let signing = json!({"content": "{body}", "headers": {"Stripe-Signature": "{signature}"}});
    let sink = json!({
        "tls": {"ca_cert": issuer.read("ca.pem")}, "headers": {" X-API-Key ": "1", "user-agent": "2"}, "format": "batch",
        "content_type": "application/json", "signature": "custom", "signing": signing,
    });
    let subscription = hub.subscribe(&url, json!({"sink": sink})).await;
    hub.act(&subscription, "rotate-secret").await;
    let sent = hub.act(&subscription, "ping").await["response"].take();
    for line in [
        "X-API-Key 1",
        "user-agent 2",
        "Content-Type application/json",
        "Stripe-Signature ",
        "Stripe-Signature-Next ",
        "webhook-id ",
    ] {
        assert_contains(&sent, line);
    }

    let patch = json!({"sink": {"headers": {"x-Api-key": "3", "User-Agent": null}, "format": "data"}});
    let patched = hub.patch(&subscription.path, patch).await.expect(200);
    assert_eq!((&patched["sink"]["header_names"], patched.get("warnings")), (&json!(["x-api-key"]), None));
    assert_contains(&hub.act(&subscription, "ping").await["response"], "x-Api-key 3");
    for (sink, why) in [
        (json!({"content_type": "text/plain"}), "only for the formats"),
        (json!({"content_type": "json", "format": "structured"}), "must be a media type"),
        (json!({"headers": {"Content-Type": "application/json"}}), "use `content_type`"),
    ] {
        hub.patch(&subscription.path, json!({"sink": sink})).await.problem(422, why);
    }
}

#[tokio::test]
async fn a_certificate_alone_gets_a_token_and_its_key_needs_no_public_half() {
    let (issuer, hub) = (Issuer::new().await, Hub::start().await);
    let ((_tokens, token_url), (_receiver, url)) =
        (start(&issuer, "tokens", "ca").await, start(&issuer, "tls13", "ca").await);
    let [certificate, _] = issuer.issue("client", P256, 30).await;
    let [stranger, strangers_key] = issuer.issue("stranger", P256, 30).await;
    issuer.openssl("ec -in client.key -no_public -out bare.key").await;
    let sink = |certificate: &str, key: &str| {
        let tls = json!({"ca_cert": issuer.read("ca.pem"), "client_cert": certificate, "client_key": key});
        json!({"tls": tls, "oauth2": {"token_url": token_url, "client_id": "hub"}})
    };
    for key in [issuer.read("bare.key"), issuer.openssl("pkcs8 -topk8 -nocrypt -in bare.key").await] {
        assert_contains(
            &ping(&hub, &url, sink(&certificate, &key)).await["response"],
            "Authorization Bearer [secret]",
        );
        hub.try_subscribe(&url, json!({"sink": sink(&stranger, &key)}))
            .await
            .problem(422, "is not the key of");
    }
    assert_contains(
        &ping(&hub, &url, sink(&stranger, &strangers_key)).await["error"],
        "answered 200 OK (who_are_you)",
    );
}
