//! `helm install` against the API server, with the real binary in place of each container.

use hub_tests::*;

use crate::{
    assert_delivers, items,
    release::{JOB, Release, Variables},
    started_cleanly, text,
};

fn settings(kafka: &Kafka) -> Value {
    json!({
        "STREAMING_HUB_ENV": "staging",
        "STREAMING_HUB_KEK_REF": "HUB_KEK",
        "STREAMING_HUB_KAFKA_BROKERS": kafka.brokers,
        "STREAMING_HUB_ALLOW_INSECURE_KAFKA": true,
        "STREAMING_HUB_SINK_ALLOW_CIDRS": "127.0.0.0/8",
        "STREAMING_HUB_HTTP_BUFFER_BYTES": 67108864,
        "STREAMING_HUB_PARTITION_FUTURE_BUFFER_WEEKS": 6,
        "STREAMING_HUB_FALLBACK_TENANT": "",
    })
}

/// Returns the notes, and the variables that the migration had.
pub async fn install(release: &Release, values: &Value, database: &Database) -> (String, Variables) {
    let mut variables = Variables::new();
    let migration = release.migration(async |arguments, env| {
        variables.clone_from(&env);
        Setup { database: database.clone(), env }.run(&arguments).await.unwrap();
    });
    let (notes, ()) = tokio::join!(release.helm(&[], values), migration);
    (notes, variables)
}

/// Starts a role with its pod's variables, but on a free port of loopback. Returns the pod too.
pub async fn start(release: &Release, role: &str, database: &Database) -> (Hub, Value) {
    let pod = release.pod(&release.get(&format!("deployment/streaming-hub-{role}")).await).await;
    let (container, env) = (&pod["spec"]["containers"][0], release.variables(&pod).await);
    assert_eq!(env["STREAMING_HUB_HTTP_LISTEN_ADDR"], format!(":{}", container["ports"][0]["containerPort"]));
    let hub = Setup { database: database.clone(), env }.with("HTTP_LISTEN_ADDR", "127.0.0.1:0").start().await;
    assert_eq!(started_cleanly(&hub)["role"], role);
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let request = &container[probe]["httpGet"];
        assert_eq!(request["port"], container["ports"][0]["name"]);
        until(&format!("{probe} passes"), async || hub.get(text(&request["path"])).await.status == 200).await;
    }
    (hub, pod)
}

/// The ceiling that the hub logged, in seconds.
fn ceiling(hub: &Hub) -> f64 {
    let logged = text(&started_cleanly(hub)["shutdown_ceiling"]).replace("ms", "l");
    let parts = logged.split_inclusive(char::is_alphabetic).map(|part| part.split_at(part.len() - 1));
    let seconds =
        |unit| [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("l", 0.001)].into_iter().find(|u| u.0 == unit);
    parts.map(|(count, unit)| count.parse::<f64>().unwrap() * seconds(unit).unwrap().1).sum()
}

fn grace_period(pod: &Value) -> f64 {
    pod["spec"]["terminationGracePeriodSeconds"].as_f64().unwrap()
}

#[tokio::test]
async fn mode_all_installs_migrates_delivers_and_upgrades() {
    let (release, database, kafka) = (Release::new().await, Database::new().await, Kafka::start(&[TOPIC]));
    let mut values = json!({"streamingHub": {
        "common": {"configmap": settings(&kafka)},
        "secrets": {"STREAMING_HUB_POSTGRES_DSN": database.dsn, "HUB_KEK": KEK},
    }});
    let (notes, migration) = install(&release, &values, &database).await;
    assert!(!migration.contains_key("HUB_KEK"));
    assert_eq!(database.count("pg_inherits WHERE inhparent = 'event_inbox'::regclass").await, 7);
    assert!(release.find("secret/streaming-hub-migrations").await.is_none(), "the hook's copy is left");
    assert!(!notes.contains(KEK) && !notes.contains("no effect"), "{notes}");

    let (hub, pod) = start(&release, "all", &database).await;
    assert_eq!((ceiling(&hub), grace_period(&pod)), (80.0, 80.0));
    assert_delivers(&hub, &kafka).await;

    let exec =
        format!("-n {} exec deploy/streaming-hub-all -c streaming-hub -- streaming-hub ", release.namespace);
    let first_key = notes.lines().find_map(|line| line.split_once(&exec)).expect(&notes).1;
    let key = hub.setup.run(&first_key.split(' ').collect::<Vec<_>>()).await.unwrap();
    hub.with_key(key.trim()).get("/v1/subscriptions").await.expect(200);

    // The hook sees the new settings, which the release's own config map does not have yet.
    values["streamingHub"]["common"]["configmap"]["STREAMING_HUB_PARTITION_FUTURE_BUFFER_WEEKS"] = 8.into();
    install(&release, &values, &database).await;
    assert_eq!(database.count("pg_inherits WHERE inhparent = 'event_inbox'::regclass").await, 9);
    let upgraded = release.get("deployment/streaming-hub-all").await;
    let checksum = |pod: &Value| text(&pod["metadata"]["annotations"]["checksum/configuration"]).to_owned();
    assert_ne!(checksum(&upgraded["spec"]["template"]), checksum(&pod));
}

#[tokio::test]
async fn mode_split_serves_as_a_role_that_owns_nothing_from_existing_secrets() {
    let (release, database, kafka) = (Release::new().await, Database::new().await, Kafka::start(&[TOPIC]));
    database.execute("CREATE ROLE serving LOGIN PASSWORD 'serving'").await;
    let dsn = format!(
        "host=127.0.0.1 port={} user=serving password=serving dbname={}",
        database.port, database.name
    );
    // The chart cannot see this timeout, so the hub must not use it.
    let serving =
        json!({"STREAMING_HUB_POSTGRES_DSN": dsn, "HUB_KEK": KEK, "STREAMING_HUB_SHUTDOWN_TIMEOUT": "9m"});
    release.secret("serving", serving).await;
    release.secret("owner", json!({"uri": database.dsn})).await;
    let values = json!({"streamingHub": {
        "mode": "split",
        "common": {"configmap": settings(&kafka)},
        "useExistingSecret": true, "existingSecretName": "serving",
        "migrations": {
            "useExistingSecret": true, "existingSecretName": "owner", "existingSecretKey": "uri", "grant": "serving",
        },
    }});
    install(&release, &values, &database).await;
    assert_eq!(database.count("pg_class WHERE relowner = 'serving'::regrole").await, 0);
    assert!(release.find("secret/streaming-hub").await.is_none());
    assert!(release.find("deployment/streaming-hub-all").await.is_none());

    let mut hubs = Vec::new();
    for (role, connections) in [("ingest", "8"), ("delivery", "16")] {
        let (hub, pod) = start(&release, role, &database).await;
        assert_eq!((ceiling(&hub), grace_period(&pod)), (80.0, 80.0));
        assert_eq!(hub.setup.env["STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS"], connections);
        assert_eq!(hub.setup.env["STREAMING_HUB_POSTGRES_DSN"], dsn);
        hubs.push(hub);
    }
    assert_delivers(&hubs[0], &kafka).await;
}

#[tokio::test]
async fn the_job_has_its_own_copy_of_the_owners_dsn_and_the_ca() {
    let (release, database) = (Release::new().await, Database::new().await);
    let values = json!({
        "postgres": {"caBundle": {"enabled": true, "pem": Authority::generate().ca}},
        "streamingHub": {
            "secrets": {"STREAMING_HUB_POSTGRES_DSN": "not for the migration"},
            "migrations": {"ownerDsn": database.dsn},
        },
    });
    assert_eq!(install(&release, &values, &database).await.1["STREAMING_HUB_POSTGRES_DSN"], database.dsn);
    let job = release.get(JOB).await;
    assert_eq!(job["metadata"]["annotations"]["argocd.argoproj.io/hook"], "PreSync");
    assert_eq!(items(&job["spec"]["template"]["spec"]["volumes"]).len(), 1);
    let pod = release.pod(&release.get("deployment/streaming-hub-all").await).await;
    assert_eq!(release.variables(&pod).await["STREAMING_HUB_POSTGRES_DSN"], "not for the migration");
}

#[tokio::test]
async fn a_dsn_can_be_put_together_from_other_variables() {
    let (release, database) = (Release::new().await, Database::new().await);
    release.secret("db", json!({"user": "hub"})).await;
    let dsn = format!("postgres://$(DB_USER):$(DB_PASSWORD)@127.0.0.1:{}/{}", database.port, database.name);
    let values = json!({"streamingHub": {
        "common": {"configmap": {"STREAMING_HUB_KEK_REF": "HUB_KEK", "STREAMING_HUB_KAFKA_ENABLED": false}},
        "secrets": {"DB_PASSWORD": "database-password", "HUB_KEK": KEK},
        "extraEnvVars": [
            {"name": "DB_USER", "valueFrom": {"secretKeyRef": {"name": "db", "key": "user"}}},
            {"name": "STREAMING_HUB_POSTGRES_DSN", "value": dsn},
        ],
    }});
    install(&release, &values, &database).await;
    start(&release, "all", &database).await;
}

#[tokio::test]
async fn the_grace_period_is_the_ceiling_that_the_hub_logs() {
    let (release, Setup { database, mut env }) = (Release::new().await, Setup::new().await);
    env.retain(|name, _| !name.contains("LISTEN") && !name.contains("DRAIN"));
    for (pre_stop, timeout, seconds) in [
        (json!(0), json!(1), 17.0),
        (json!("10"), json!(" 1M30S\n"), 170.0),
        (json!("1500ms"), json!(55.25), 126.75),
        (json!("0.1m"), json!("1h 2m"), 3796.0),
        (json!("2000000us"), json!(""), 77.0),
    ] {
        let values = json!({"streamingHub": {
            "secrets": env,
            "common": {"configmap": {"STREAMING_HUB_SHUTDOWN_TIMEOUT": timeout, "STREAMING_HUB_HTTP_LISTEN_ADDR": ":9090"}},
            "extraEnvVars": {"STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT": pre_stop},
        }});
        release.helm(&["--no-hooks"], &values).await;
        let (hub, pod) = start(&release, "all", &database).await;
        assert_eq!(
            (ceiling(&hub), grace_period(&pod)),
            (seconds, f64::ceil(seconds)),
            "{pre_stop} {timeout}"
        );
    }
}
