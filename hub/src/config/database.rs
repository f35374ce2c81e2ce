//! The database settings, and the DSN in both of libpq's forms.

use std::{net::IpAddr, time::Duration};

use regex::Regex;
use secrecy::{ExposeSecret, SecretString};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::{
    Env,
    env::{at_least, between, settings},
    values::Pem,
};

const DSN: &str = "STREAMING_HUB_POSTGRES_DSN";

settings!(DatabaseSettings {
    /// Required. A `postgres://` URL or libpq's `key=value` form. The connection uses TLS unless it
    /// goes to loopback or a Unix socket.
    dsn: Option<SecretString> = "STREAMING_HUB_POSTGRES_DSN" or "",
    /// A private CA for Postgres, as PEM or PEM in base64. With it, `sslmode` defaults to `verify-full`.
    ca: Option<Pem> = "STREAMING_HUB_POSTGRES_CA_CERT" or "",
    /// The connections of one replica's pool. While the pool does not answer, readiness opens one more.
    max_open: u32 = "STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS" or "25" if between(4, 1000),
    /// Unused connections that it keeps.
    max_idle: usize = "STREAMING_HUB_POSTGRES_MAX_IDLE_CONNS" or "12" if at_least(1),
    /// A connection is replaced at this age. `0` means never.
    max_lifetime: Duration = "STREAMING_HUB_POSTGRES_CONN_MAX_LIFETIME" or "30m",
    /// Development only: lets Postgres on another host be reached without TLS.
    allow_insecure: bool = "STREAMING_HUB_ALLOW_INSECURE_DB_TLS" or "false",
});

#[derive(Clone)]
pub struct Database {
    pub options: PgConnectOptions,
    pub connect_timeout: Duration,
    pub settings: DatabaseSettings,
}

impl Database {
    pub fn read(env: &mut Env) -> Option<Self> {
        Self::new(DatabaseSettings::read(env)).map_err(|problem| env.problem(DSN, problem)).ok()
    }

    fn new(settings: DatabaseSettings) -> Result<Self, String> {
        let mut url = to_url(settings.dsn.as_ref().ok_or("is required")?.expose_secret())?;
        let parameters: Vec<(String, String)> = url.query_pairs().into_owned().collect();
        let has = |name| parameters.iter().any(|(key, _)| key == name);
        let mut connect_timeout = Duration::from_secs(5);
        url.set_query(None);
        for (key, value) in &parameters {
            match key.as_str() {
                "host" | "hostaddr" | "port" | "dbname" | "user" | "password" | "sslmode" | "sslrootcert"
                | "sslcert" | "sslkey" | "application_name" | "options" => {
                    url.query_pairs_mut().append_pair(key, value);
                }
                "search_path" => _ = url.query_pairs_mut().append_pair("options[search_path]", value),
                "connect_timeout" => {
                    let seconds: u64 = value.parse().map_err(|_| "connect_timeout must be whole seconds")?;
                    connect_timeout = Duration::from_secs(seconds.clamp(1, 30));
                }
                _ => return Err(format!("has the parameter `{key}`, which the hub does not support")),
            }
        }
        let mut options =
            PgConnectOptions::from_url(&url).map_err(|_| "has a bad port, hostaddr or sslmode")?;
        if !has("application_name") {
            options = options.application_name("streaming-hub");
        }
        if let Some(Pem(pem)) = &settings.ca {
            options = options.ssl_root_cert_from_pem(pem.clone().into_bytes());
        }

        let has_ca = settings.ca.is_some() || has("sslrootcert");
        let host = options.get_host().trim_matches(['[', ']']).to_owned();
        let is_local = options.get_socket().is_some()
            || host.starts_with('/')
            || host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let plain_is_fine = is_local || settings.allow_insecure;
        let mode = match options.get_ssl_mode() {
            PgSslMode::Prefer if has_ca => PgSslMode::VerifyFull,
            PgSslMode::Require if has_ca => PgSslMode::VerifyCa,
            PgSslMode::Prefer if !plain_is_fine => PgSslMode::Require,
            PgSslMode::Disable | PgSslMode::Allow if !plain_is_fine => {
                return Err("turns TLS off: use sslmode=verify-full, or outside production set \
                            STREAMING_HUB_ALLOW_INSECURE_DB_TLS=true"
                    .into());
            }
            mode => mode,
        };
        let options = options.host(&host).ssl_mode(mode).disable_statement_logging();
        Ok(Self { options, connect_timeout, settings })
    }
}

fn to_url(dsn: &str) -> Result<Url, String> {
    let malformed = || "must be a postgres:// URL, or libpq's key=value form".to_owned();
    if dsn.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("postgres")) {
        return Url::parse(dsn).map_err(|_| malformed());
    }
    let pair =
        Regex::new(r"\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)+))").expect("a valid pattern");
    let escape = Regex::new(r"\\(.)").expect("a valid pattern");
    if !pair.replace_all(dsn, "").is_empty() {
        return Err(malformed());
    }
    let mut url = Url::parse("postgres://").expect("a valid URL");
    for (_, [key, value]) in pair.captures_iter(dsn).map(|captures| captures.extract()) {
        url.query_pairs_mut().append_pair(&key.to_ascii_lowercase(), &escape.replace_all(value, "$1"));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(dsn: &str) -> Result<PgConnectOptions, String> {
        let mut env = Env::new([(DSN.to_owned(), dsn.to_owned())]);
        Database::new(DatabaseSettings::read(&mut env)).map(|database| database.options)
    }

    #[test]
    fn both_forms_give_the_same_connection() {
        for dsn in [
            "postgresql://o'hub:p%20w@db.internal:6432/events?connect_timeout=3\n",
            r"host=db.internal port = 6432 user='o\'hub' password='p w' dbname=events",
        ] {
            let options = options(dsn).unwrap();
            assert_eq!((options.get_host(), options.get_port()), ("db.internal", 6432));
            assert_eq!((options.get_username(), options.get_database()), ("o'hub", Some("events")));
            assert!(matches!(options.get_ssl_mode(), PgSslMode::Require));
        }
    }

    #[test]
    fn plain_text_is_for_this_host_only() {
        assert!(options("postgres://u@[::1]/d?sslmode=disable").is_ok());
        assert!(options("postgres://u@db/d?sslmode=disable").unwrap_err().contains("ALLOW_INSECURE_DB_TLS"));
    }

    #[test]
    fn a_problem_never_shows_the_password() {
        for dsn in ["postgres://u:hunter2@db:x/d", "password=hunter2 oops", "host=db sslpassword=hunter2"] {
            assert!(!options(dsn).unwrap_err().contains("hunter2"));
        }
    }
}
