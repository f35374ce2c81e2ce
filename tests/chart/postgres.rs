//! The values that prepare Postgres, and those that say how to reach it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::PathBuf,
};

use hub_tests::*;

use crate::{
    install::{install, start},
    release::Release,
};

/// Turns TLS on, with a certificate from `authority`.
async fn secure(cluster: &mut Cluster, database: &Database, authority: &Authority) {
    let data = PathBuf::from(database.text("current_setting('data_directory')").await);
    let owner = data.metadata().unwrap();
    for (name, pem) in [("server.crt", &authority.certificate), ("server.key", &authority.key)] {
        fs::write(data.join(name), pem).unwrap();
        fs::set_permissions(data.join(name), Permissions::from_mode(0o600)).unwrap();
        chown(data.join(name), Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    database.execute("ALTER SYSTEM SET ssl = on").await;
    cluster.restart();
}

#[tokio::test]
async fn the_job_creates_the_database_and_the_hub_finds_it_among_several_hosts_by_a_private_ca() {
    let (release, authority) = (Release::new().await, Authority::generate());
    let mut cluster = Cluster::start(&["fsync=off"]);
    let server = cluster.database().await;
    secure(&mut cluster, &server, &authority).await;
    // As on a managed server, the administrator is no superuser.
    server.execute("CREATE ROLE admin LOGIN CREATEROLE CREATEDB PASSWORD 'admin'").await;
    release.secret("admin", json!({"DB_USER_ADMIN": "admin", "DB_ADMIN_PASSWORD": "admin"})).await;
    release.secret("ca", json!({"ca.crt": authority.ca})).await;
    let nobody = refusing().rsplit(':').next().unwrap().to_owned();

    // The upgrade finds the database made, and changes the password.
    for (password, encoded, ca) in [
        ("it's $1", "it%27s%20%241", json!({"enabled": true, "existingSecret": "ca", "key": "ca.crt"})),
        ("second", "second", json!({"enabled": true, "pem": authority.ca})),
    ] {
        let dsn = format!(
            "postgres://streaming-hub:{encoded}@localhost:{nobody},localhost:{}/Events?sslmode=verify-full\
             &target_session_attrs=read-write&sslrootcert=/etc/streaming-hub/postgres-ca/bundle.pem",
            server.port
        );
        let values = json!({
            "global": {"externalPostgresDefinitions": {
                "enabled": true, "database": "Events",
                "connection": {"host": "localhost", "port": server.port},
                "postgresAdminLogin": {"useExistingSecret": {"name": "admin"}},
                "hubCredentials": {"password": password},
            }},
            "postgres": {"caBundle": ca},
            "streamingHub": {
                "common": {"configmap": {"STREAMING_HUB_KEK_REF": "HUB_KEK", "STREAMING_HUB_KAFKA_ENABLED": false}},
                "secrets": {"STREAMING_HUB_POSTGRES_DSN": dsn, "HUB_KEK": KEK},
            },
        });
        let (notes, _) = install(&release, &values, &server).await;
        assert!(!notes.contains("no effect"), "{notes}");
        let _hub = start(&release, "all", &server).await;
        let sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE datname = 'Events'";
        assert_eq!(server.text(&format!("SELECT bool_and(ssl) FROM {sessions}")).await, "true");
    }
}
