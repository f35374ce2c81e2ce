//! Client certificates and private CAs, against nginx.

use std::collections::{BTreeMap, BTreeSet};

use hub_tests::*;

use super::{assert_hidden, no_retries};
use crate::tenants::Platform;

/// A CA that `openssl` keeps in a folder.
pub struct Issuer(pub tempfile::TempDir);

impl Issuer {
    pub async fn new() -> Self {
        let issuer = Self(scratch());
        issuer.openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=clients -keyout ca.key -out ca.pem").await;
        issuer
    }

    pub async fn openssl(&self, arguments: &str) -> String {
        let mut command = std::process::Command::new("openssl");
        command.args(arguments.split(' ')).current_dir(self.0.path());
        run(command).await.unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// A certificate and its key in PKCS#8. It has no extensions, as the usual recipes make it.
    pub async fn issue(&self, name: &str, kind: &str, days: u32) -> [String; 2] {
        self.openssl(&format!(
            "req -newkey {kind} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ))
        .await;
        let certificate =
            self.openssl(&format!("x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -days {days}")).await;
        [certificate, self.read(&format!("{name}.key"))]
    }
}

pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// A line from the middle of a PEM.
fn part_of(pem: &str) -> &str {
    pem.lines().nth(2).unwrap()
}

#[tokio::test]
async fn nginx_gets_each_subscriptions_own_certificate_on_its_own_connections_and_sessions() {
    let (issuer, server, receiver) = (Issuer::new().await, Authority::generate(), Receiver::start().await);
    let nginx = Nginx::before(&receiver.url, &server, &issuer.read("ca.pem")).await;
    let [own, own_key] = issuer.issue("operator", P256, 90).await;
    let setup = Setup::new().await.with("SINK_CA_CERT", &server.ca).with("SINK_CLIENT_CERT", own);
    assert_contains(
        setup.clone().with("SINK_CLIENT_KEY", &server.key).run(&["serve"]).await.unwrap_err(),
        "is not the key of",
    );
    let platform = Platform::on(setup.with("SINK_CLIENT_KEY", &own_key)).await;
    let prefixes = ["", "/close"].map(|path| format!("{}{path}/pix/", nginx.asking));
    let (acme, other) = (
        platform.onboard("acme", json!({"client_cert_urls": prefixes})).await,
        platform.onboard("other", json!({})).await,
    );

    // As people paste them: PKCS#1 with CRLF, and an indented chain in the wrong order with text and the key in it.
    let ([first, _], [second, second_key]) =
        (issuer.issue("first", "rsa:2048", 90).await, issuer.issue("second", P256, 90).await);
    let first_key = issuer.openssl("pkey -in first.key -traditional").await.replace('\n', "\r\n");
    let bundle =
        format!("Bag Attributes\n{}subject=CN = second\n{second}{second_key}", issuer.read("ca.pem"))
            .replace('\n', "\n  ");
    let first =
        json!({"client_cert": first.replace('\n', "\r\n"), "client_key": first_key, "ca_cert": server.ca});
    let second = json!({"client_cert": bundle, "client_key": second_key});
    let subscribe = async |tenant: &Client, url: String, tls: &Value| {
        tenant
            .subscribe(
                &url,
                json!({"sink": {"tls": tls}, "delivery": {"ordering": "all", "retry_schedule": []}}),
            )
            .await
    };
    let expected = [
        (&acme, "pix/first", &first, "CN=first"),
        (&acme, "pix/second", &second, "CN=second"),
        (&acme, "pix/operator", &Value::Null, "CN=operator"),
        (&acme, "pix/own-tls", &json!({}), ""),
        (&acme, "pixel", &Value::Null, ""),
        (&other, "pix/other", &Value::Null, ""),
    ];
    for ((tenant, path, tls, _), prefix) in expected.iter().flat_map(|case| [(case, ""), (case, "/close")]) {
        subscribe(tenant, format!("{}{prefix}/{path}", nginx.asking), tls).await;
    }
    for tenant in [&acme, &other] {
        tenant.publish((0..8).map(event)).await;
    }
    until("all arrive", async || receiver.count() == 8 * 12).await;

    let mut on_connection = BTreeMap::<_, BTreeSet<_>>::new();
    for got in receiver.requests() {
        let (.., name) = expected.iter().find(|(_, path, ..)| got.uri.path().ends_with(path)).unwrap();
        assert_eq!(got.header("x-client"), *name, "{}", got.uri);
        on_connection.entry(got.header("x-connection").to_owned()).or_default().insert(name);
    }
    assert!(on_connection.values().all(|names| names.len() == 1) && on_connection.len() < 8 * 12);
    let resumed = |got: &Received| got.header("x-resumed") == "r" && got.header("x-client") == "CN=first";
    assert!(receiver.requests().iter().any(resumed), "a certificate's own sessions are resumed");

    // These come last, since sessions are kept by host, and nginx resumes none that began on its other port.
    let demanded = subscribe(&acme, nginx.demanding.clone(), &first).await;
    let bare = subscribe(&acme, nginx.demanding.clone(), &Value::Null).await;
    let distrusting =
        subscribe(&acme, nginx.asking.clone(), &json!({"ca_cert": issuer.read("ca.pem")})).await;
    acme.publish([event(8)]).await;
    acme.settled(&demanded, "delivered", 1).await;
    assert_eq!(acme.settled(&bare, "failed", 1).await[0]["attempts"][0]["status_code"], 400);
    assert_contains(&acme.settled(&distrusting, "failed", 1).await[0]["attempts"][0]["error"], "certificate");
    assert_hidden(&platform.hub, &acme, &[part_of(&first_key), part_of(&second_key), part_of(&own_key)])
        .await;
}

#[tokio::test]
async fn a_certificate_that_cannot_work_is_refused_and_a_key_stays_with_its_origin() {
    let (hub, issuer, url) = (Hub::start().await, Issuer::new().await, "https://127.0.0.1:1/hook");
    let ([certificate, key], [_, other_key]) =
        (issuer.issue("soon", P256, 10).await, issuer.issue("other", P256, 90).await);
    let mut past = rcgen::CertificateParams::default();
    (past.not_after, past.not_before) = (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(2019, 1, 1));
    let expired = past.self_signed(&rcgen::KeyPair::from_pem(&key).unwrap()).unwrap().pem();
    let encrypt =
        async |form| issuer.openssl(&format!("pkey -in soon.key -aes128 -passout pass:hush{form}")).await;
    for (tls, field, cause) in [
        (json!({"client_cert": certificate, "client_key": other_key}), "client_key", "is not the key"),
        (json!({"client_cert": expired, "client_key": key}), "client_cert", "expired at 2020"),
        (json!({"client_cert": certificate, "client_key": encrypt("").await}), "client_key", "encrypted"),
        (
            json!({"client_cert": certificate, "client_key": encrypt(" -traditional").await}),
            "client_key",
            "encrypted",
        ),
        (json!({"client_cert": certificate}), "client_key", "required"),
        (json!({"client_key": key}), "client_cert", "required"),
        (json!({"client_cert": key, "client_key": certificate}), "client_cert", "PEM"),
        (json!({"ca_cert": &certificate[..200]}), "ca_cert", "PEM"),
    ] {
        let refusal = hub.try_subscribe(url, json!({"sink": {"tls": tls}})).await.problem(422, cause);
        assert_eq!(refusal["field"], format!("sink.tls.{field}"));
    }

    let tls = json!({"client_cert": certificate, "client_key": issuer.openssl("pkey -in soon.key -traditional").await});
    let subscription = hub.subscribe(url, json!({"sink": {"tls": tls}, "delivery": no_retries()})).await;
    let mut shown = hub.get(&subscription.path).await.expect(200);
    assert_eq!(
        (&shown["sink"]["tls"]["subject"], shown["sink"]["tls"]["expires_at"].is_string()),
        (&json!("CN=soon"), true)
    );
    shown["sink"]["url"] = "https://127.0.0.1:1/elsewhere".into();
    assert_eq!(hub.patch(&subscription.path, shown).await.expect(200)["warnings"], Value::Null);
    assert_contains(&hub.health(&subscription).await["warnings"], "certificate expires at");

    let moved =
        hub.patch(&subscription.path, json!({"sink": {"url": "https://127.0.0.1:2/"}})).await.expect(200);
    assert_contains(&moved["warnings"], "`client_key`");
    assert_contains(&hub.health(&subscription).await["warnings"], "has no `client_key`");
    let lasting = json!({"client_cert": issuer.issue("other", P256, 90).await[0], "client_key": issuer.read("other.key")});
    hub.patch(&subscription.path, json!({"sink": {"tls": lasting}})).await.expect(200);
    assert_eq!(hub.health(&subscription).await["warnings"], json!([]));
}

#[tokio::test]
async fn a_receivers_own_self_signed_certificate_can_be_trusted_for_its_name() {
    let (issuer, hub, receiver) = (Issuer::new().await, Hub::start().await, Receiver::start().await);
    let (serial, name) = ("ff".repeat(24), "-addext subjectAltName=DNS:localhost");
    let certificate =
        issuer.openssl(&format!("req -x509 -key ca.key -subj /CN=self -set_serial 0x{serial} {name}")).await;
    let server = Authority { ca: certificate.clone(), certificate, key: issuer.read("ca.key") };
    let port = server.front(&receiver.url).await;
    let ping = async |host, tls: Value| {
        let subscription =
            hub.subscribe(&format!("https://{host}:{port}/"), json!({"sink": {"tls": tls}})).await;
        hub.act(&subscription, "ping").await["error"].clone()
    };
    assert_eq!(ping("localhost", json!({"ca_cert": server.ca})).await, Value::Null);
    assert_contains(ping("127.0.0.1", json!({"ca_cert": server.ca})).await, "not valid for name");
    assert_contains(
        ping("localhost", json!({"ca_cert": issuer.read("ca.pem")})).await,
        "invalid peer certificate",
    );
    assert_contains(ping("localhost", Value::Null).await, "`tls.ca_cert`");
}
