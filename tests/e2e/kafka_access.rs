//! Logging in to Apache Kafka, and its ACLs. Every hub here is a production one.

use std::time::Duration;

use axum::{Json, http::StatusCode, response::IntoResponse};
use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::{
    AclOperation::{Describe, DescribeConfigs, Read},
    AclResource::{Group, Topic},
    *,
};

use crate::kafka_rig::{Rig, check_says};

async fn over_tls(name: &str) -> Rig {
    let rig = Rig::new(name).await.with("ENV", "production").with("ALLOW_INSECURE_KAFKA", "");
    let kafka = rig.kafka;
    rig.with("KAFKA_TLS_ENABLED", true)
        .with("KAFKA_CA_CERT", &kafka.server.ca)
        .with("KAFKA_BROKERS", &kafka.sasl)
}

fn with_password(rig: Rig, mechanism: &str, user: &str) -> Rig {
    let rig = rig.with("KAFKA_SASL_MECHANISM", mechanism).with("KAFKA_SASL_USERNAME", user);
    rig.with("KAFKA_SASL_PASSWORD", SharedKafka::PASSWORD)
}

/// The consumer and the reconciler both get in, and no secret is logged.
async fn assert_logs_in(rig: &Rig) -> Hub {
    let hub = rig.setup.clone().with("LOG_LEVEL", "debug").start().await;
    hub.subscribe(&rig.receiver.url, json!({})).await;
    rig.produce(0..1).await;
    rig.receiver.events(1).await;
    rig.has_committed(1).await;
    assert_eq!(hub.retention_breaches().await, json!([]));
    let output = hub.process.output();
    assert!(!["hush", "PRIVATE KEY", "eyJ"].iter().any(|secret| output.contains(secret)), "{output}");
    hub
}

async fn assert_refused(rig: &Rig, name: &str, value: &str, cause: &str) {
    let hub = rig.setup.clone().with(name, value).start().await;
    check_says(&hub, "consumer", "Down", cause).await;
    assert!(!hub.process.output().contains("hush"));
}

#[tokio::test]
async fn a_password_works_with_scram_and_plain() {
    for mechanism in ["SCRAM-SHA-256", "scram-sha-512", "plain"] {
        let rig = with_password(over_tls(mechanism).await, mechanism, SharedKafka::USER);
        assert_logs_in(&rig).await;
        assert_refused(&rig, "KAFKA_SASL_PASSWORD", "hush, wrong", "Authentication failed").await;
    }
}

#[tokio::test]
async fn a_client_certificate_works() {
    let (kafka, stranger) = (SharedKafka::get(), Authority::generate());
    let rig = over_tls("certificate").await.with("KAFKA_BROKERS", &kafka.mutual_tls);
    let rig = rig.with("KAFKA_CLIENT_CERT", format!("{}{}", kafka.client.certificate, kafka.client.ca));
    let rig = rig.with("KAFKA_CLIENT_KEY", BASE64_STANDARD.encode(&kafka.client.key));
    assert_logs_in(&rig).await;
    assert_refused(&rig, "KAFKA_CA_CERT", &stranger.ca, "certificate verify failed").await;

    let rig = rig.with("KAFKA_CLIENT_KEY", &stranger.key);
    assert_contains(rig.setup.run(&["serve"]).await.unwrap_err(), "KAFKA_CLIENT_KEY: is not the key of");
    assert_refused(&rig, "KAFKA_CLIENT_CERT", &stranger.certificate, "SSL").await;
}

#[tokio::test]
async fn oauth_tokens_are_fetched_and_renewed() {
    const LIFE: Duration = Duration::from_secs(5);
    let basic = format!("Basic {}", BASE64_STANDARD.encode("the+hub:hush%3A%2B"));
    let endpoint = Receiver::that(move |request| {
        let is_known = request.header("authorization") == basic
            && request.header("content-type") == "application/x-www-form-urlencoded"
            && request.body == "grant_type=client_credentials&scope=kafka+read";
        let grant = json!({"access_token": SharedKafka::get().token(LIFE), "expires_in": LIFE.as_secs() - 1});
        let refusal = json!({"error": "invalid_client", "error_description": "hush"});
        Answer::Response(match is_known {
            true => Json(grant).into_response(),
            false => (StatusCode::UNAUTHORIZED, Json(refusal)).into_response(),
        })
    });
    let (endpoint, authority) = (endpoint.await, Authority::generate());
    let rig = over_tls("oauth")
        .await
        .with("KAFKA_SASL_MECHANISM", "OAUTHBEARER")
        .with(
            "KAFKA_OAUTH_TOKEN_URL",
            format!("https://127.0.0.1:{}/token", authority.front(&endpoint.url).await),
        )
        .with("KAFKA_OAUTH_CA_CERT", &authority.ca)
        .with("KAFKA_OAUTH_CLIENT_ID", "the hub")
        .with("KAFKA_OAUTH_CLIENT_SECRET", "hush:+")
        .with("KAFKA_OAUTH_SCOPE", "kafka read");
    let hub = assert_logs_in(&rig).await;

    // Once each of the two consumers has renewed its token twice, the first ones have expired.
    let asked = endpoint.count();
    until("the tokens are renewed", async || endpoint.count() >= asked + 4).await;
    rig.produce(1..2).await;
    rig.receiver.events(2).await;
    drop(hub);

    assert_refused(&rig, "KAFKA_OAUTH_CLIENT_SECRET", "hush, wrong", "401 Unauthorized: invalid_client")
        .await;
    assert_refused(&rig, "KAFKA_OAUTH_CA_CERT", &Authority::generate().ca, "certificate").await;
}

async fn each_missing_acl_is_named_until_it_is_granted(protocol: &str) {
    let rig = over_tls(&format!("acls-{protocol}")).await.with_protocol(protocol);
    let rig = with_password(rig, "PLAIN", SharedKafka::LIMITED_USER);
    let Rig { kafka, name, dlq, .. } = &rig;
    kafka.create_topic(dlq, 1, &[]).await;
    rig.produce(0..5).await;
    kafka.produce([rig.record(0).on(dlq)]).await;
    let hub = rig.start().await;
    let lacks = async |acls: &[String]| {
        let detail = format!("missing: {}", acls.join("; "));
        until(&detail, async || {
            hub.get("/readyz").await.body["checks"]["acls"] == json!({"status": "Degraded", "detail": detail})
        })
        .await;
    };

    lacks(&[format!("Read and Describe on topic {name}")]).await;
    kafka.grant((Describe, Topic, name));
    lacks(&[format!("Read on group {name}"), format!("Read and Describe on topic {dlq}")]).await;
    kafka.grant((Describe, Topic, dlq));
    kafka.grant((Read, Group, name));
    lacks(&[format!("Read on topic {name}"), format!("Read on group {dlq}")]).await;
    kafka.grant((Read, Group, dlq));
    lacks(&[format!("Read on topic {name}"), format!("Read on topic {dlq}")]).await;
    kafka.grant((Read, Topic, name));
    kafka.grant((Read, Topic, dlq));
    rig.receiver.events(5).await;
    rig.has_committed(5).await;
    kafka.has_committed(dlq, dlq, 1).await;

    hub.get("/admin/drift").await.expect(200);
    check_says(&hub, "acls", "Ready", &format!("DescribeConfigs on topic {name} (optional)")).await;
    kafka.grant((DescribeConfigs, Topic, name));
    until("the retention is known", async || {
        hub.get("/admin/drift").await.body["retention_breaches"] == json!([])
    })
    .await;
    check_says(&hub, "acls", "Ready", "nothing is refused").await;

    // These are taken away while the hub runs and no record comes.
    for (resource, kind) in [(Topic, "topic"), (Group, "group")] {
        kafka.revoke((Read, resource, name));
        lacks(&[format!("Read on {kind} {name}")]).await;
        kafka.grant((Read, resource, name));
        hub.check_is("acls", "Ready").await;
    }
    rig.produce(5..6).await;
    rig.receiver.events(6).await;
}

#[tokio::test]
async fn the_least_acls_are_enough_and_are_named_under_the_classic_protocol() {
    each_missing_acl_is_named_until_it_is_granted("classic").await;
}

#[tokio::test]
async fn the_least_acls_are_enough_and_are_named_under_the_consumer_protocol() {
    each_missing_acl_is_named_until_it_is_granted("consumer").await;
}
