//! Rows that Postgres will not take.

use hub_tests::*;

use super::state_is;

async fn latin1_database() -> Database {
    let usual = Database::new().await;
    let name = format!("{}_latin1", usual.name);
    usual.execute(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")).await;
    Database { dsn: usual.dsn.replace(&usual.name, &name), name, ..usual }
}

#[tokio::test]
async fn a_new_database_must_be_utf8_and_in_an_existing_one_text_is_made_to_fit() {
    let (kafka, database) = (Kafka::start(&[TOPIC]), latin1_database().await);
    let setup = Setup::on(database.clone()).with_javascript().with("PLUGIN_CODE_DIR", code_dir().display());
    assert_contains(setup.run(&["migrate"]).await.unwrap_err(), "encoding is LATIN1");

    let dir = scratch();
    let (mut dump, mut restore, file) =
        (postgres_tool("pg_dump"), postgres_tool("pg_restore"), dir.path().join("dump"));
    dump.args(["--format=custom", "--dbname", &Setup::new().await.database.dsn, "--file"]).arg(&file);
    restore.args(["--dbname", &database.dsn]).arg(&file);
    run(dump).await.unwrap();
    run(restore).await.unwrap();

    let hub = setup.with_kafka(&kafka).migrated().await.start().await;
    hub.put_script("/v1/plugins/price", "export function match() { throw new Error('não: 5 €') }")
        .await
        .expect(200);
    let more = json!({"match": [{"plugin": "price"}], "delivery": {"retry_schedule": []}});
    let subscription = hub.subscribe(&refusing(), more).await;
    let odd = Record::ledger("odd").with("ce-tenantid", "€").with("ce-€", "1");
    kafka.produce([odd, Record::ledger("usual")]).await;
    let failed = hub.settled(&subscription, "failed", 1).await.remove(0);
    assert_contains(failed["attempts"][0]["error"].as_str().unwrap(), "não: 5 €");
    kafka.has_committed("streaming-hub.local", TOPIC, 2).await;
    assert_eq!(hub.list("/admin/rejected?").await[0]["headers"]["ce-€"], "1");
}

#[tokio::test]
async fn a_refused_record_of_deliveries_holds_only_its_own_lane() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let database = &hub.setup.database;
    let refused = hub.subscribe(&receiver.url, json!({})).await;
    let other = hub.subscribe(&receiver.url, json!({})).await;
    database.execute("ALTER TABLE delivery_attempts ADD CONSTRAINT not_the_first CHECK (lane <> 1)").await;
    hub.publish([event(1)]).await;
    assert_contains(&state_is(&hub, &refused, "failing").await["waiting_reason"], "the database refuses");
    hub.publish([event(2)]).await;
    hub.settled(&other, "delivered", 2).await;

    database.execute("ALTER TABLE delivery_attempts DROP CONSTRAINT not_the_first").await;
    hub.settled(&refused, "delivered", 2).await;
    state_is(&hub, &refused, "healthy").await;
    assert_eq!(receiver.count(), 4);
}
