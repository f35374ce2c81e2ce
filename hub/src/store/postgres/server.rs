//! Finds the server among the hosts of the DSN, and tells one run of it from another.

use std::sync::atomic::Ordering::Relaxed;

use chrono::{DateTime, Utc};
use sqlx::{
    Connection, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};

use super::tunnel::Tunnel;
use crate::{
    config::{Database, DatabaseHost},
    net,
};

/// What a failover, a restore or a restart changes. Counters cannot show a loss of commits, because
/// they count up through the same values again.
#[derive(Clone, PartialEq, sqlx::FromRow)]
pub struct Identity {
    started_at: DateTime<Utc>,
    database_oid: i64,
    /// `None` before the first migration.
    lanes_oid: Option<i64>,
    pub is_read_only: bool,
    /// Postgres' name for the database's encoding.
    pub encoding: String,
}

const IDENTITY: &str = "
    SELECT pg_postmaster_start_time() AS started_at, oid::bigint AS database_oid,
           to_regclass('lanes')::oid::bigint AS lanes_oid,
           current_setting('transaction_read_only')::bool AS is_read_only, current_setting('server_encoding') AS encoding
    FROM pg_database WHERE datname = current_database()";

const TLS_SETTINGS: net::Settings =
    net::Settings { ca: "STREAMING_HUB_POSTGRES_CA_CERT", client_cert: "`sslcert`" };

const UNVERIFIED: &str = "Name the host as its certificate does, and give any private CA in \
    STREAMING_HUB_POSTGRES_CA_CERT. With no CA, sslmode=require encrypts without verifying the server";

impl Identity {
    pub async fn of(db: &mut PgConnection) -> sqlx::Result<Self> {
        sqlx::query_as(IDENTITY).fetch_one(db).await
    }
}

/// A server that has answered. `options` reach it for as long as this value lives.
pub struct Server {
    pub options: PgConnectOptions,
    pub identity: Identity,
    _tunnel: Option<Tunnel>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to Postgres (STREAMING_HUB_POSTGRES_DSN): {0}")]
pub struct Unreachable(String);

impl Server {
    /// The first host that takes writes, or else the first that answers, with a connection that belongs
    /// to no pool. Each host gets the DSN's `connect_timeout`. The last primary is tried first, so that an
    /// earlier one which comes back does not draw this replica away from it.
    pub async fn find(database: &Database) -> Result<(Self, PgConnection), Unreachable> {
        let (mut read_only, mut failures) = (None, Vec::new());
        let hosts = database.hosts.iter().enumerate().cycle();
        for (index, host) in hosts.skip(database.last_primary.load(Relaxed)).take(database.hosts.len()) {
            let attempt = tokio::time::timeout(database.connect_timeout, Self::connect(database, host));
            let cause = match attempt.await {
                Ok(Ok(found)) if !found.0.identity.is_read_only => {
                    database.last_primary.store(index, Relaxed);
                    return Ok(found);
                }
                Ok(Ok(found)) => {
                    read_only.get_or_insert(found);
                    continue;
                }
                Ok(Err(error)) => match net::with_advice(&format!("{error:#}"), &TLS_SETTINGS) {
                    cause if cause.contains("invalid peer certificate") => format!("{cause}. {UNVERIFIED}"),
                    cause => cause,
                },
                Err(_) => format!("no answer in {:?}", database.connect_timeout),
            };
            failures.push(format!("{}:{}: {cause}", host.options.get_host(), host.options.get_port()));
        }
        read_only.ok_or_else(|| Unreachable(failures.join("; ")))
    }

    async fn connect(database: &Database, host: &DatabaseHost) -> anyhow::Result<(Self, PgConnection)> {
        let (options, tunnel) = match &host.own_tls {
            Some(tls) => {
                let tunnel = Tunnel::open(host, tls, database.connect_timeout).await?;
                (host.options.clone().socket(&tunnel.folder).ssl_mode(PgSslMode::Disable), Some(tunnel))
            }
            None => (host.options.clone(), None),
        };
        // sqlx's errors quote their own source, so the chain is cut here.
        let plain = |error: sqlx::Error| anyhow::anyhow!("{error}");
        let mut db = PgConnection::connect_with(&options).await.map_err(plain)?;
        let identity = Identity::of(&mut db).await.map_err(plain)?;
        Ok((Self { options, identity, _tunnel: tunnel }, db))
    }
}
