//! Postgres and Kafka as production has them: over TLS, and with the least rights.

use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::*;

use crate::partitions::weeks_are;

#[tokio::test]
async fn a_role_that_owns_nothing_serves_and_keeps_the_partitions() {
    let database = Database::new().await;
    let Database { name, port, .. } = &database;
    let (owner, server) = (format!("owner_{name}"), format!("Hub-{name}"));
    database
        .execute(&format!(
            r#"CREATE ROLE {owner} LOGIN PASSWORD 'pw'; CREATE ROLE "{server}" LOGIN PASSWORD 'pw';
               ALTER DATABASE {name} OWNER TO {owner}"#
        ))
        .await;
    let as_role = |role| {
        Setup::on(Database {
            dsn: format!("postgres://{role}:pw@127.0.0.1:{port}/{name}"),
            ..database.clone()
        })
    };
    let (migrating, serving) = (as_role(&owner).migrated().await, as_role(&server));
    assert_contains(serving.run(&["serve"]).await.unwrap_err(), "migrate --grant ROLE");
    assert_contains(migrating.run(&["migrate", "--grant", "nobody"]).await.unwrap_err(), "does not exist");
    migrating.run(&["migrate", "--grant", &server]).await.unwrap();

    database.set_clock("2021-03-01").await;
    let serving = serving
        .with("PARTITION_CRON_INTERVAL", "200ms")
        .with("PARTITION_FUTURE_BUFFER_WEEKS", 1)
        .with("PARTITION_RETENTION_ENABLED", true)
        .with("PARTITION_RETENTION_HORIZON", "336h");
    let (hub, receiver) = (serving.start().await, Receiver::start().await);
    let (push, pull) = (hub.subscribe(&receiver.url, json!({})).await, hub.subscribe_pull(json!({})).await);
    hub.publish([event(1)]).await;
    hub.settled(&push, "delivered", 1).await;
    hub.post(&format!("{}/replay", push.path), json!({"since": "2021-01-01T00:00:00Z"})).await.expect(202);
    hub.settled(&push, "delivered", 2).await;
    hub.patch(&pull.path, json!({"name": "changed"})).await.expect(200);
    hub.pull(&pull, "").await.expect(200);
    database.set_clock("2021-04-05").await;
    weeks_are(&database, "2021w14 2021w15").await;
    hub.settled(&pull, "expired", 1).await;
    hub.delete(&pull.path).await.expect(204);
    hub.publish([event(2)]).await;
    hub.settled(&push, "delivered", 1).await;
    serving.run(&["kek", "rotate"]).await.unwrap();
    assert!(!hub.process.output().contains("permission denied"), "{}", hub.process.output());

    assert_eq!(database.count(&format!(r#"pg_class WHERE relowner = '"{server}"'::regrole"#)).await, 0);
    let may = async |table, what| {
        database.text(&format!("has_table_privilege('{server}', '{table}', '{what}')")).await
    };
    assert_eq!(may("event_inbox", "UPDATE, DELETE, TRUNCATE").await, "false");
    // An upgrade need not repeat the grant.
    migrating.database.execute("CREATE TABLE of_a_later_release ()").await;
    migrating.run(&["migrate"]).await.unwrap();
    assert_eq!(may("of_a_later_release", "INSERT").await, "true");
}

/// A production hub, with the mechanism as Lerian's chart writes it.
async fn secured(kafka: &Kafka, bits: &str) -> Setup {
    let mechanism = if bits == "256" { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" };
    let (account, authority) =
        (Account { mechanism, user: "hub", password: "hush, =pw" }, Authority::generate());
    let front = KafkaFront::securing(kafka, &authority, account).await;
    Setup::new()
        .await
        .with_kafka(kafka)
        .with("ENV", "production")
        .with("ALLOW_INSECURE_KAFKA", "")
        .with("KAFKA_BROKERS", format!("127.0.0.1:{}", front.port))
        .with("KAFKA_TLS_ENABLED", true)
        .with("KAFKA_CA_CERT", BASE64_STANDARD.encode(&authority.ca))
        .with("KAFKA_SCRAM_MECHANISM", format!("SHA-{bits}"))
        .with("KAFKA_SCRAM_USERNAME", account.user)
        .with("KAFKA_SCRAM_PASSWORD", account.password)
}

#[tokio::test]
async fn kafka_is_read_over_tls_with_either_scram_mechanism() {
    let read = async |bits| {
        let kafka = Kafka::start(&[TOPIC]);
        let hub = secured(&kafka, bits).await.with("LOG_LEVEL", "debug").start().await;
        kafka.produce([Record::ledger(1)]).await;
        until("the record is stored", async || hub.setup.database.count("event_inbox").await == 1).await;
        until("and committed", async || kafka.committed("streaming-hub.production", TOPIC) == Some(1)).await;
        assert!(!hub.process.output().contains("hush"));
    };
    tokio::join!(read("256"), read("512"));
}

#[tokio::test]
async fn readiness_says_why_the_broker_was_not_reached() {
    let kafka = Kafka::start(&[TOPIC]);
    let setup = secured(&kafka, "512").await;
    for (name, value, cause) in [
        ("KAFKA_SCRAM_PASSWORD", "hush, wrong".to_owned(), "invalid credentials"),
        ("KAFKA_SCRAM_MECHANISM", "SHA-256".to_owned(), "SCRAM-SHA-512"),
        ("KAFKA_CA_CERT", Authority::generate().ca, "certificate verify failed"),
    ] {
        let hub = setup.clone().with(name, value).start().await;
        until(&format!("readiness says `{cause}`"), async || {
            hub.get("/readyz").await.expect(503)["checks"]["consumer"]["detail"].to_string().contains(cause)
        })
        .await;
        assert!(!hub.process.output().contains("hush"));
    }
}
