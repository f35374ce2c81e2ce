//! The compose file, as Compose reads it, with the real binary in place of the hub's containers.

use hub_tests::*;

use crate::{assert_delivers, command, items, started_cleanly, text};

async fn config(variables: &[(&str, &str)]) -> Result<String, String> {
    let mut compose = command("docker-compose");
    compose.current_dir(repository().join("examples/compose")).envs(variables.iter().copied());
    compose.args(["--env-file=/dev/null", "config", "--format=json"]);
    run(compose).await
}

#[tokio::test]
async fn its_services_migrate_and_deliver() {
    let password = ("POSTGRES_PASSWORD", "database-password");
    assert_contains(config(&[password]).await.unwrap_err(), "HUB_KEK");
    let config: Value = serde_json::from_str(&config(&[password, ("HUB_KEK", KEK)]).await.unwrap()).unwrap();

    let (database, kafka) = (Database::new().await, Kafka::start(&[TOPIC]));
    let service = |name: &str| {
        let service = &config["services"][name];
        let env = serde_json::from_value(service["environment"].clone()).unwrap();
        let setup = Setup { database: database.clone(), env };
        let dsn = setup.env["STREAMING_HUB_POSTGRES_DSN"]
            .replace("host=postgres", &format!("host=127.0.0.1 port={}", database.port))
            .replace("dbname=hub", &format!("dbname={}", database.name));
        assert_contains(&dsn, "host=127.0.0.1");
        (setup.with("POSTGRES_DSN", dsn), items(&service["command"]).iter().map(text).collect::<Vec<_>>())
    };
    let (migrate, arguments) = service("migrate");
    migrate.run(&arguments).await.unwrap();
    let (setup, arguments) = service("hub");
    assert_eq!(arguments, ["serve"]);
    let hub =
        setup.with("KAFKA_BROKERS", &kafka.brokers).with("HTTP_LISTEN_ADDR", "127.0.0.1:0").start().await;
    assert_eq!(started_cleanly(&hub)["shutdown_ceiling"], config["services"]["hub"]["stop_grace_period"]);
    assert_delivers(&hub, &kafka).await;
}
