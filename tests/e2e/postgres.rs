//! Postgres as production has it: behind TLS or a pooler, turned read-only, or out of room.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::PathBuf,
};

use crate::receivers::certificates::Issuer;
use base64::{Engine, prelude::BASE64_STANDARD};
use hub_tests::*;
use rcgen::{CertificateParams, DnType, KeyPair};

async fn data_folder(database: &Database) -> PathBuf {
    database.text("current_setting('data_directory')").await.into()
}

/// Writes a file that only the server's own user can read.
async fn give_server(database: &Database, name: &str, content: &str) -> PathBuf {
    let folder = data_folder(database).await;
    let file = folder.join(name);
    fs::write(&file, content).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    chown(&file, Some(folder.metadata().unwrap().uid()), None).unwrap();
    file
}

async fn turn_tls_on(cluster: &mut Cluster, database: &Database, authority: &Authority) {
    give_server(database, "server.crt", &authority.certificate).await;
    give_server(database, "server.key", &authority.key).await;
    database.execute("ALTER SYSTEM SET ssl = on").await;
    cluster.restart();
}

async fn cut_connections(database: &Database) {
    let sql = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
               WHERE datname = current_database() AND application_name = 'streaming-hub'";
    database.execute(sql).await;
}

#[tokio::test]
async fn over_tls_the_server_needs_a_certificate_from_the_private_ca() {
    let (mut cluster, authority) = (Cluster::start(&["fsync=off"]), Authority::generate());
    let database = cluster.database().await;
    let setup = Setup::on(database.clone()).with("POSTGRES_CA_CERT", BASE64_STANDARD.encode(&authority.ca));
    assert_contains(setup.run(&["migrate"]).await.unwrap_err(), "does not support TLS");
    turn_tls_on(&mut cluster, &database, &authority).await;

    let (hub, receiver) = (setup.migrated().await.start().await, Receiver::start().await);
    hub.subscribe(&receiver.url, json!({})).await;
    let mut large = event(1);
    large["data"] = "x".repeat(200_000).into();
    hub.publish([large]).await;
    receiver.events(1).await;
    let all_use_tls = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'streaming-hub'";
    assert_eq!(database.text(all_use_tls).await, "true");

    cluster.restart();
    hub.publish_until_accepted([event(2)]).await;
    receiver.events(2).await;
}

#[tokio::test]
async fn a_given_ca_replaces_the_systems() {
    let (mut cluster, authority) = (Cluster::start(&["fsync=off"]), Authority::generate());
    let database = cluster.database().await;
    turn_tls_on(&mut cluster, &database, &authority).await;
    let (dir, stranger) = (scratch(), Authority::generate().ca);
    let [own, other] = [("own.pem", &authority.ca), ("other.pem", &stranger)].map(|(name, pem)| {
        fs::write(dir.path().join(name), pem).unwrap();
        dir.path().join(name).display().to_string()
    });
    let connect = async |parameters: &str, system_ca: &str| {
        let setup = Setup::on(database.clone()).with_plain("SSL_CERT_FILE", system_ca);
        setup.with("POSTGRES_DSN", format!("{}?{parameters}", database.dsn)).run(&["migrate"]).await
    };

    let misnamed = "host=db.invalid&hostaddr=127.0.0.1";
    for mode in ["require", "verify-ca", "verify-full"] {
        connect(&format!("sslmode={mode}&sslrootcert={own}"), &other).await.unwrap();
        let refused = connect(&format!("sslmode={mode}&sslrootcert={other}"), &own).await;
        assert_contains(refused.unwrap_err(), "invalid peer certificate");
        let by_another_name = connect(&format!("sslmode={mode}&sslrootcert={own}&{misnamed}"), &other).await;
        assert_eq!(by_another_name.is_ok(), mode != "verify-full", "{mode}: {by_another_name:?}");
    }
    let setting =
        Setup::on(database.clone()).with_plain("SSL_CERT_FILE", &own).with("POSTGRES_CA_CERT", stranger);
    assert_contains(setting.run(&["migrate"]).await.unwrap_err(), "invalid peer certificate");
    connect("sslrootcert=system", &own).await.unwrap();
    assert_contains(connect("sslrootcert=system", &other).await.unwrap_err(), "invalid peer certificate");
    assert_contains(connect("sslrootcert=/no/such.pem", &own).await.unwrap_err(), "cannot read sslrootcert");
}

#[tokio::test]
async fn the_certificates_of_postgres_own_manual_connect_or_are_explained() {
    let (mut cluster, issuer) = (Cluster::start(&["fsync=off"]), Issuer::new().await);
    let database = cluster.database().await;
    let [certificate, key] = issuer.issue("localhost", "rsa:2048", 2).await;
    fs::write(issuer.0.path().join("own.pem"), &certificate).unwrap();
    turn_tls_on(&mut cluster, &database, &Authority { ca: String::new(), certificate, key }).await;
    let migrate = async |parameters: String| {
        let dsn = format!("{}?{parameters}", database.dsn.replace("127.0.0.1", "localhost"));
        Setup::on(database.clone()).with("POSTGRES_DSN", dsn).run(&["migrate"]).await
    };
    let trusting = |name| format!("sslmode=verify-full&sslrootcert={}", issuer.0.path().join(name).display());
    migrate("sslmode=require".into()).await.unwrap();
    migrate(trusting("own.pem")).await.unwrap();
    // Newer versions of `openssl` make no certificate of version 1.
    if let Err(error) = migrate(trusting("ca.pem")).await {
        assert_contains(error, "version 1 is trusted only if it is itself in STREAMING_HUB_POSTGRES_CA_CERT");
    }
}

#[tokio::test]
async fn in_production_another_host_is_verified_unless_the_dsn_says_otherwise() {
    let (mut cluster, authority) = (Cluster::start(&["fsync=off"]), Authority::generate());
    let database = cluster.database().await;
    turn_tls_on(&mut cluster, &database, &authority).await;
    // The hub does not take this address for loopback, and the kernel does.
    let dsn = database.dsn.replace("127.0.0.1", "0.0.0.0");
    let migrate = async |environment, dsn: String| {
        let setup = Setup { database: database.clone(), env: Default::default() };
        setup.with("ENV", environment).with("POSTGRES_DSN", dsn).run(&["migrate"]).await
    };
    assert_contains(migrate("production", dsn.clone()).await.unwrap_err(), "STREAMING_HUB_POSTGRES_CA_CERT");
    migrate("production", format!("{dsn}?sslmode=require")).await.unwrap();
    migrate("staging", dsn).await.unwrap();
}

#[tokio::test]
async fn the_hub_can_log_in_with_a_certificate() {
    let (mut cluster, authority) = (Cluster::start(&["fsync=off"]), Authority::generate());
    let database = cluster.database().await;
    let (mut subject, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    subject.distinguished_name.push(DnType::CommonName, "hub");
    let certificate = give_server(&database, "hub.crt", &subject.self_signed(&key).unwrap().pem()).await;
    let key = give_server(&database, "hub.key", &key.serialize_pem()).await;
    let ca = give_server(&database, "ca.crt", &authority.ca).await;
    give_server(&database, "pg_hba.conf", "hostssl all all 127.0.0.1/32 cert").await;
    database.execute("ALTER SYSTEM SET ssl_ca_file = 'hub.crt'").await;
    turn_tls_on(&mut cluster, &database, &authority).await;

    let anonymous = format!("{}?sslrootcert={}", database.dsn, ca.display());
    let known = format!("{anonymous}&sslcert={}&sslkey={}", certificate.display(), key.display());
    let migrate = async |dsn| Setup::on(database.clone()).with("POSTGRES_DSN", dsn).run(&["migrate"]).await;
    assert_contains(migrate(anonymous).await.unwrap_err(), "client certificate");
    migrate(known.clone()).await.unwrap();

    // The certificate is renewed on disk, and the server stops taking the old one.
    let hub = Setup::on(database.clone()).with("POSTGRES_DSN", &known).start().await;
    hub.publish([event(1)]).await;
    let renewed = KeyPair::generate().unwrap();
    fs::write(&certificate, subject.self_signed(&renewed).unwrap().pem()).unwrap();
    fs::write(&key, renewed.serialize_pem()).unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(cluster.pid()), nix::sys::signal::SIGHUP).unwrap();
    let cut = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'streaming-hub'";
    until("the server takes the new certificate", async || {
        let mut psql = postgres_tool("psql");
        psql.args(["--dbname", &known, "--command", cut]);
        run(psql).await.is_ok()
    })
    .await;
    hub.publish_until_accepted([event(2)]).await;
    assert_eq!(hub.process.logged("starting afresh"), [] as [Value; 0]);
}

#[tokio::test]
async fn when_the_first_of_two_proxies_dies_the_hub_goes_on_through_the_second() {
    let (setup, receiver) = (Setup::new().await, Receiver::start().await);
    let direct = format!("127.0.0.1:{}", setup.database.port);
    let (first, second) = (Relay::to(&direct).await, Relay::to(&direct).await);
    let dsn = setup.database.dsn.replace(&direct, &format!("{},{}", first.address, second.address));
    let hub = setup.with("POSTGRES_DSN", dsn).start().await;
    hub.subscribe(&receiver.url, json!({})).await;
    first.set(Link::Cut);
    hub.publish_until_accepted([event(1)]).await;
    receiver.events(1).await;
    hub.check_is("postgres", "Ready").await;
}

#[tokio::test]
async fn it_works_through_pgbouncer_as_that_comes_and_notices_a_restore_behind_it() {
    let (mut cluster, receiver) = (Cluster::start(&["fsync=off"]), Receiver::start().await);
    let database = cluster.database().await;
    let bouncer = PgBouncer::before(&database).await;
    let hub = Setup::on(database).with("POSTGRES_DSN", &bouncer.dsn).migrated().await.start().await;
    let subscription = hub.subscribe(&receiver.url, json!({})).await;
    let backup = cluster.backup();
    hub.publish([event(1)]).await;
    hub.settled(&subscription, "delivered", 1).await;

    // Frozen, the hub does not make PgBouncer try the stopped server, after which it would wait for 15 s.
    hub.process.signal(nix::sys::signal::Signal::SIGSTOP);
    cluster.restore(backup);
    hub.process.signal(nix::sys::signal::Signal::SIGCONT);
    hub.publish_until_accepted([event(2)]).await;
    receiver.events(2).await;
}

#[tokio::test]
async fn a_read_only_database_is_down_until_it_takes_writes_again() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let database = &hub.setup.database;
    hub.subscribe(&receiver.url, json!({})).await;
    let make_read_only = async |value| {
        let change = format!("ALTER DATABASE {} SET default_transaction_read_only = {value}", database.name);
        database.execute(&format!("BEGIN READ WRITE; {change}; COMMIT")).await;
    };

    make_read_only("on").await;
    cut_connections(database).await;
    until("readiness names the cause", async || {
        let reply = hub.get("/readyz").await;
        reply.status == 503 && reply.text.contains("Postgres is read-only")
    })
    .await;
    Reply::to(hub.batch([event(1)])).await.expect(503);

    make_read_only("off").await;
    hub.check_is("postgres", "Ready").await;
    hub.publish([event(1)]).await;
    receiver.events(1).await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_full_disk_is_down_until_there_is_room() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let database = &hub.setup.database;
    hub.subscribe(&receiver.url, json!({})).await;
    database.set_clock(&database.text("now()").await).await;
    // Every write to /dev/full fails as on a full disk. It takes the place of this week's empty table.
    let table = database.text(r#"pg_relation_filepath(to_char(hub_now(), '"event_inbox_"IYYY"w"IW'))"#).await;
    let file = data_folder(database).await.join(table);
    fs::rename(&file, file.with_extension("aside")).unwrap();
    symlink("/dev/full", &file).unwrap();
    cut_connections(database).await;

    until("readiness names the cause", async || {
        Reply::to(hub.batch([event(1)])).await.expect(503);
        let reply = hub.get("/readyz").await;
        reply.status == 503 && reply.text.contains("No space left")
    })
    .await;

    // It recovers with no traffic, as a replica that is not ready gets none.
    fs::rename(file.with_extension("aside"), &file).unwrap();
    cut_connections(database).await;
    hub.check_is("postgres", "Ready").await;
    assert_eq!(database.count("event_inbox").await, 0);
    hub.publish_until_accepted([event(1)]).await;
    receiver.events(1).await;
}

/// A connection that has not stored events before has to plan the statement, which would hold up every producer.
#[tokio::test]
async fn events_that_come_one_after_another_are_stored_through_one_connection() {
    const NOTE_WRITERS: &str = "
        CREATE TABLE writers (pid int);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO writers VALUES (pg_backend_pid()); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON event_inbox FOR EACH ROW EXECUTE FUNCTION note()";
    let hub = Setup::new().await.start().await;
    let database = &hub.setup.database;
    database.execute(NOTE_WRITERS).await;
    // A pause between two events gives the connection back, so a busy machine may need several tries.
    until("ten events in a row use one connection", async || {
        database.execute("DELETE FROM writers").await;
        for _ in 0..10 {
            hub.publish([event(fastrand::u64(..))]).await;
        }
        database.count("(SELECT DISTINCT pid FROM writers) pids").await == 1
    })
    .await;
}

#[tokio::test]
async fn the_connections_that_a_burst_opened_are_closed_afterwards() {
    let hub = Setup::new().await.with("POSTGRES_MAX_IDLE_CONNS", 2).start().await;
    let database = &hub.setup.database;
    let sessions =
        "pg_stat_activity WHERE datname = current_database() AND application_name = 'streaming-hub'";
    let lock = database.lock("LOCK subscriptions").await;
    let burst = futures_util::future::join_all((0..16).map(|_| hub.get("/v1/subscriptions")));
    let (replies, ()) = tokio::join!(burst, async {
        until("the pool has grown", async || database.count(sessions).await >= 12).await;
        drop(lock);
    });
    replies.into_iter().for_each(|reply| drop(reply.expect(200)));
    // The listener has one too, and the workers may each be using one.
    until("the pool has shrunk", async || database.count(sessions).await <= 5).await;
}
