//! The database settings, and the connections that they describe.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use secrecy::{ExposeSecret, SecretString};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::{
    Env,
    dsn::{self, Parameters},
    env::{at_least, between, settings},
    values::Pem,
};
use crate::net::Trust;

const DSN: &str = "STREAMING_HUB_POSTGRES_DSN";

settings!(DatabaseSettings {
    /// Required. A `postgres://` URL or libpq's `key=value` form, with one host or several. The connection
    /// uses TLS unless it goes to loopback or a Unix socket. In production, `sslmode` then defaults to `verify-full`.
    dsn: Option<SecretString> = "STREAMING_HUB_POSTGRES_DSN" or "",
    /// A private CA for Postgres, as PEM or PEM in base64. No other CA is then trusted, and `sslmode`
    /// defaults to `verify-full`.
    ca: Option<Pem> = "STREAMING_HUB_POSTGRES_CA_CERT" or "",
    /// The connections of one replica's pool. While the pool does not answer, readiness opens one more.
    max_open: u32 = "STREAMING_HUB_POSTGRES_MAX_OPEN_CONNS" or "25" if between(4, 1000),
    /// Unused connections that it keeps. After a burst of work it closes the rest within seconds.
    max_idle: usize = "STREAMING_HUB_POSTGRES_MAX_IDLE_CONNS" or "12" if at_least(1),
    /// A connection is replaced at this age. `0` means never.
    max_lifetime: Duration = "STREAMING_HUB_POSTGRES_CONN_MAX_LIFETIME" or "30m",
    /// Development only: lets Postgres on another host be reached without TLS.
    allow_insecure: bool = "STREAMING_HUB_ALLOW_INSECURE_DB_TLS" or "false",
});

#[derive(Clone)]
pub struct Database {
    /// In the order in which they are tried.
    pub hosts: Vec<DatabaseHost>,
    /// The index of the host that last took writes. It outlives a failover.
    pub last_primary: Arc<AtomicUsize>,
    pub connect_timeout: Duration,
    pub settings: DatabaseSettings,
}

#[derive(Clone)]
pub struct DatabaseHost {
    pub options: PgConnectOptions,
    /// libpq's `hostaddr`.
    pub address: Option<IpAddr>,
    /// Set unless sqlx makes the TLS connection, which it does for the system's CAs and for `prefer`.
    pub own_tls: Option<OwnTls>,
}

/// Each text is PEM, or the path of a file.
#[derive(Clone)]
pub struct OwnTls {
    pub trust: Trust,
    pub roots: Option<String>,
    /// The hub's own certificate and key.
    pub client: Option<(String, String)>,
}

/// Parameters that sqlx reads as libpq does.
const PASSED_ON: [&str; 8] =
    ["dbname", "user", "password", "sslmode", "sslcert", "sslkey", "application_name", "options"];
const READ_HERE: [&str; 7] = [
    "host",
    "hostaddr",
    "port",
    "sslrootcert",
    "search_path",
    "connect_timeout",
    "fallback_application_name",
];

/// Parameters for which the hub has one behaviour, and the values that allow it.
const FIXED: [(&str, &[&str]); 8] = [
    ("target_session_attrs", &["any", "read-write", "primary"]),
    ("channel_binding", &["prefer", "disable"]),
    ("gssencmode", &["prefer", "disable"]),
    ("load_balance_hosts", &["disable"]),
    ("sslnegotiation", &["postgres"]),
    ("sslcompression", &["0"]),
    ("sslsni", &["1"]),
    ("client_encoding", &["UTF8", "UTF-8"]),
];

impl Database {
    pub fn read(env: &mut Env) -> Option<Self> {
        let database = Self::new(DatabaseSettings::read(env), env);
        env.ok(DSN, database)
    }

    fn new(settings: DatabaseSettings, env: &Env) -> Result<Self, String> {
        let parameters = dsn::parse(settings.dsn.as_ref().ok_or("is required")?.expose_secret());
        let parameters = parameters.ok_or("must be a postgres:// URL, or libpq's key=value form")?;
        parameters.iter().try_for_each(|(key, value)| check_parameter(key, value))?;
        let seconds = parameters.get("connect_timeout").map_or(Ok(5), |text| text.parse::<u64>());
        let seconds = seconds.map_err(|_| "connect_timeout must be whole seconds")?;

        let lists = ["host", "hostaddr", "port"]
            .map(|key| parameters.get(key).map_or(vec![""], |list| list.split(',').map(str::trim).collect()));
        let count = lists[0].len().max(lists[1].len());
        if lists.iter().any(|list| list.len() != 1 && list.len() != count) {
            return Err("must have one port for all its hosts, or a port and a hostaddr for each".into());
        }
        let hosts = (0..count).map(|at| {
            let [host, address, port] = lists.each_ref().map(|list| list[at.min(list.len() - 1)]);
            let endpoint = [("host", host), ("hostaddr", address), ("port", port)];
            DatabaseHost::new(&parameters, endpoint, &settings, env)
        });
        let hosts = hosts.collect::<Result<_, _>>()?;
        Ok(Self {
            hosts,
            last_primary: Arc::default(),
            connect_timeout: Duration::from_secs(seconds.clamp(1, 30)),
            settings,
        })
    }
}

fn check_parameter(key: &str, value: &str) -> Result<(), String> {
    match FIXED.iter().find(|(name, _)| *name == key) {
        Some((_, allowed)) if allowed.iter().any(|word| word.eq_ignore_ascii_case(value)) => Ok(()),
        Some((_, allowed)) => Err(format!("the hub supports `{key}` only as {}", allowed.join(" or "))),
        None if PASSED_ON.contains(&key) || READ_HERE.contains(&key) => Ok(()),
        None => Err(format!("has the parameter `{key}`, which the hub does not support")),
    }
}

impl DatabaseHost {
    fn new(
        parameters: &Parameters,
        endpoint: [(&str, &str); 3],
        settings: &DatabaseSettings,
        env: &Env,
    ) -> Result<Self, String> {
        let get = |key: &str| parameters.get(key).map(String::as_str);
        let name = get("application_name").or(get("fallback_application_name")).unwrap_or("streaming-hub");
        let mut url = Url::parse("postgres://").expect("a valid URL");
        url.query_pairs_mut()
            .extend_pairs(endpoint.iter().filter(|(_, value)| !value.is_empty()))
            .extend_pairs(PASSED_ON.iter().filter_map(|key| Some((key, get(key)?))))
            .extend_pairs(get("search_path").map(|path| ("options[search_path]", path)));
        let options = PgConnectOptions::from_url(&url).map_err(|_| "has a bad port, hostaddr or sslmode")?;

        // As in libpq, a variable such as PGSSLROOTCERT stands in for a parameter that is left out.
        let or_variable =
            |key: &str| get(key).or_else(|| env.get(&format!("PG{}", key.to_ascii_uppercase())));
        let address = Some(endpoint[1].1).filter(|text| !text.is_empty()).or(env.get("PGHOSTADDR"));
        let address: Option<IpAddr> = address.and_then(|text| text.parse().ok());
        let host = options.get_host().trim_matches(['[', ']']).to_owned();
        let is_socket = options.get_socket().is_some() || (host.starts_with('/') && address.is_none());
        let is_loopback = address
            .or(host.parse().ok())
            .map_or(host.eq_ignore_ascii_case("localhost"), |ip| ip.is_loopback());
        let plain_is_fine = is_socket || is_loopback || settings.allow_insecure;

        let setting = settings.ca.as_ref().map(|Pem(pem)| pem.as_str());
        let (has_ca, roots) =
            (setting.or(get("sslrootcert")).is_some(), setting.or(or_variable("sslrootcert")));
        let verifies_by_default =
            !plain_is_fine && or_variable("sslmode").is_none() && super::is_production(env);
        let mode = match options.get_ssl_mode() {
            PgSslMode::Prefer | PgSslMode::VerifyFull if roots == Some("system") => PgSslMode::VerifyFull,
            _ if roots == Some("system") => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            PgSslMode::Prefer if has_ca => PgSslMode::VerifyFull,
            PgSslMode::Prefer if verifies_by_default => PgSslMode::VerifyFull,
            PgSslMode::Require if roots.is_some() => PgSslMode::VerifyCa,
            PgSslMode::Prefer if !plain_is_fine => PgSslMode::Require,
            PgSslMode::Disable | PgSslMode::Allow if !plain_is_fine => {
                return Err("turns TLS off: use sslmode=verify-full, or outside production set \
                            STREAMING_HUB_ALLOW_INSECURE_DB_TLS=true"
                    .into());
            }
            mode => mode,
        };
        let client = match (or_variable("sslcert"), or_variable("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate.to_owned(), key.to_owned())),
            (None, None) => None,
            _ if matches!(mode, PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer) => None,
            _ => return Err("sslcert and sslkey must be given together".into()),
        };
        let private_ca = roots.filter(|roots| *roots != "system");
        let trust = match (mode, private_ca) {
            _ if is_socket => None,
            (PgSslMode::VerifyFull, Some(_)) => Some(Trust::IssuerAndName),
            (PgSslMode::VerifyCa, Some(_)) => Some(Trust::Issuer),
            (PgSslMode::Require, _) => Some(Trust::Anyone),
            _ => None,
        };

        // PgBouncer refuses `extra_float_digits`, which matters only to floats that are sent as text.
        let mut options = options.host(&host).application_name(name).extra_float_digits(None).ssl_mode(mode);
        if roots == Some("system") {
            // sqlx would take the variable's word for the name of a file.
            options = options.ssl_root_cert_from_pem(Vec::new());
        }
        Ok(Self {
            options: options.disable_statement_logging(),
            address,
            own_tls: trust.map(|trust| OwnTls { trust, roots: private_ca.map(String::from), client }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(dsn: &str) -> Result<Vec<DatabaseHost>, String> {
        let mut env = Env::new([(DSN.to_owned(), dsn.to_owned())]);
        Database::new(DatabaseSettings::read(&mut env), &env).map(|database| database.hosts)
    }

    fn problem(dsn: &str) -> String {
        hosts(dsn).err().unwrap_or_else(|| panic!("{dsn} was accepted"))
    }

    #[test]
    fn both_forms_give_the_same_connection() {
        for dsn in [
            "postgresql://o'hub:p%20w@db.internal:6432/events?connect_timeout=3\n",
            "postgres://o%27hub:p@w@db.internal:6432/events/?channel_binding=prefer",
            r"host=db.internal port = 6432 user='o\'hub' password='p w' dbname=events",
        ] {
            let options = hosts(dsn).unwrap().remove(0).options;
            assert_eq!((options.get_host(), options.get_port()), ("db.internal", 6432));
            assert_eq!((options.get_username(), options.get_database()), ("o'hub", Some("events")));
            assert!(matches!(options.get_ssl_mode(), PgSslMode::VerifyFull));
        }
    }

    #[test]
    fn several_hosts_keep_their_order_and_their_ports() {
        for (dsn, expected) in [
            ("postgres://u@a:1,[::1]:2,c/d?target_session_attrs=read-write", "a:1 ::1:2 c:5432"),
            ("postgres://u@/d?host=a,b&port=7", "a:7 b:7"),
            ("host='a, b' port=1,2 target_session_attrs=PRIMARY", "a:1 b:2"),
        ] {
            let hosts = hosts(dsn).unwrap().into_iter().map(|host| host.options);
            let hosts = Vec::from_iter(hosts.map(|host| format!("{}:{}", host.get_host(), host.get_port())));
            assert_eq!(hosts.join(" ").replace(['[', ']'], ""), expected);
        }
    }

    #[test]
    fn what_the_hub_cannot_do_is_refused_by_name() {
        for (dsn, cause) in [
            ("host=a,b port=1,2,3", "one port for all"),
            ("host=a channel_binding=require", "`channel_binding` only as prefer or disable"),
            ("host=a target_session_attrs=standby", "`target_session_attrs` only as"),
            ("host=a sslrootcert=system sslmode=require", "needs sslmode=verify-full"),
            ("host=a sslrootcert=ca.pem sslcert=hub.pem", "given together"),
            ("host=a sslcrl=revoked.pem", "`sslcrl`"),
        ] {
            assert!(problem(dsn).contains(cause), "{dsn}: {}", problem(dsn));
        }
    }

    #[test]
    fn plain_text_is_for_this_host_only() {
        assert!(hosts("postgres://u@[::1]/d?sslmode=disable").is_ok());
        assert!(hosts("postgres://u@%2Frun%2Fpostgresql/d?sslmode=disable").is_ok());
        for dsn in [
            "postgres://u@db/d?sslmode=disable",
            "host=localhost,db sslmode=disable",
            "host=localhost hostaddr=192.0.2.1 sslmode=disable",
        ] {
            assert!(problem(dsn).contains("ALLOW_INSECURE_DB_TLS"), "{dsn}");
        }
    }

    #[test]
    fn a_problem_never_shows_the_password() {
        for dsn in [
            "postgres://u:hunter2@db:x/d",
            "postgres://u:12?hunter2@db/d",
            "password=hunter2 oops",
            "host=db sslpassword=hunter2",
        ] {
            assert!(!problem(dsn).contains("hunter2"));
        }
    }

    #[test]
    fn any_password_survives_both_forms() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let password = String::from_iter(
                (0..8).filter_map(|_| random.choice(" '\\@:/?#%,=&+é".chars().collect::<Vec<_>>())),
            );
            let encoded =
                percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
            let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
            for dsn in [format!("postgres://u:{encoded}@a,b/d"), format!("password='{quoted}' host=a,b")] {
                let parameters = dsn::parse(&dsn).unwrap();
                assert_eq!((&*parameters["password"], &*parameters["host"]), (&*password, "a,b"), "{dsn}");
            }
        }
    }
}
