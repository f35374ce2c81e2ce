//! From the environment to typed settings.

mod aws;
mod catalog;
mod database;
mod dsn;
mod env;
mod groups;
mod kafka;
mod kafka_login;
mod kek;
mod lerian;
mod platform;
pub mod proxies;
mod telemetry;
mod tenants;
#[cfg(test)]
mod tests;
mod values;

use std::time::Duration;

pub use aws::AwsSettings;
pub use catalog::{DeadLetters, Producers, SchemaValidation, named_topics};
use database::DatabaseSettings;
pub use database::{Database, DatabaseHost, PrivateCa};
use env::{Entry, PREFIX};
pub use env::{Env, Problems};
pub use groups::*;
pub use kafka::{Kafka, Start, TopicRule};
pub use kafka_login::{KafkaLogin, OAuthClient};
use kek::KekSettings;
pub use kek::Keks;
use platform::PlatformSettings;
pub use platform::{Platform, TenantManager};
use regex::Regex;
use telemetry::TelemetrySettings;
pub use telemetry::{Export, Telemetry};
pub use tenants::{Health, Requests};
pub use values::{Pem, Setting};

const REFERENCE: &[(&str, &[Entry])] = &[
    ("Service", Service::REFERENCE),
    ("Postgres", DatabaseSettings::REFERENCE),
    ("Key-encryption key", KekSettings::REFERENCE),
    ("Tenants", Tenancy::REFERENCE),
    ("Lerian's authorization", Auth::REFERENCE),
    ("Tenant Manager and Redis", PlatformSettings::REFERENCE),
    ("Kafka", Kafka::REFERENCE),
    ("Logging in to Kafka", KafkaLogin::REFERENCE),
    ("Dead letters", DeadLetters::REFERENCE),
    ("Manifests, schemas and drift", Producers::REFERENCE),
    ("Dispatch", Dispatch::REFERENCE),
    ("Health and auto-disable", Health::REFERENCE),
    ("Pull and idempotency", Requests::REFERENCE),
    ("Sinks", Sinks::REFERENCE),
    ("AWS", AwsSettings::REFERENCE),
    ("Plugins", Plugins::REFERENCE),
    ("Limits", Limits::REFERENCE),
    ("Partitions", Partitions::REFERENCE),
    ("Telemetry", TelemetrySettings::REFERENCE),
];

const SHORTEST_HORIZON: Duration = Duration::from_secs(14 * 86_400);

/// Everything that `serve` needs.
pub struct Config {
    pub service: Service,
    pub database: Database,
    pub keks: Keks,
    pub tenancy: Tenancy,
    pub auth: Auth,
    pub kafka: Kafka,
    pub kafka_login: KafkaLogin,
    pub dead_letters: DeadLetters,
    pub producers: Producers,
    pub dispatch: Dispatch,
    pub health: Health,
    pub requests: Requests,
    pub sinks: Sinks,
    pub aws: AwsSettings,
    pub platform: Platform,
    pub plugins: Plugins,
    pub limits: Limits,
    pub partitions: Partitions,
    pub telemetry: Telemetry,
    /// To be logged once logging has started.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn read(mut env: Env) -> Result<Self, Problems> {
        let config = Self::gather(&mut env).inspect(|config| config.check_groups(&mut env));
        env.finish(config)
    }

    fn gather(env: &mut Env) -> Option<Self> {
        lerian::apply_aliases(env);
        let service = Service::read(env);
        refuse_development_switches(env);
        let (database, keks) = (Database::read(env), Keks::read(env));
        let (kafka, kafka_login) = (Kafka::read(env), KafkaLogin::read(env));
        if kafka.enabled && service.role.ingests() {
            kafka.check(env, service.environment == Environment::Production);
            kafka_login.check(env, kafka.tls, kafka.allow_insecure);
        }
        let partitions = Partitions::read(env);
        if partitions.retention && partitions.horizon < SHORTEST_HORIZON {
            let problem = "must be at least two weeks (336h) when retention is enabled";
            env.problem("STREAMING_HUB_PARTITION_RETENTION_HORIZON", problem);
        }
        let auth = Auth::read(env);
        if auth.enabled && auth.address.is_none() {
            env.problem("PLUGIN_AUTH_ADDRESS", "is required while PLUGIN_AUTH_ENABLED is true");
        }
        let tenancy = Tenancy::read(env);
        let mut warnings = unknown_variables(env);
        warnings.extend(lerian::warnings(env, &auth));
        if tenancy.tenant.as_str() != "default" && !tenancy.multi_tenant {
            warnings.push(format!(
                "STREAMING_HUB_TENANT_ID is `{}`: events must carry that tenant, or nothing is delivered. \
                 A single-tenant ledger sends `default`.",
                tenancy.tenant
            ));
        }
        let platform = Platform::read(env, &service, &tenancy, &mut warnings);
        Some(Self {
            dead_letters: DeadLetters::read(env),
            producers: Producers::read(env),
            dispatch: Dispatch::read(env),
            health: Health::read(env),
            requests: Requests::read(env),
            sinks: Sinks::read(env),
            plugins: Plugins::read(env),
            limits: Limits::read(env),
            telemetry: Telemetry::read(env, &service, &platform.env_name, &mut warnings),
            aws: AwsSettings::read(env),
            platform,
            database: database?,
            keks: keks?,
            service,
            tenancy,
            auth,
            kafka,
            kafka_login,
            partitions,
            warnings,
        })
    }

    pub fn is_production(&self) -> bool {
        self.service.environment == Environment::Production
    }

    pub fn reads_kafka(&self) -> bool {
        self.kafka.enabled && self.service.role.ingests()
    }
}

/// For a command that needs the database and whatever `more` reads, and no other setting.
pub fn read_with_database<T>(
    mut env: Env,
    more: impl FnOnce(&mut Env) -> Option<T>,
) -> Result<(Database, T), Problems> {
    refuse_development_switches(&mut env);
    let settings = Database::read(&mut env).zip(more(&mut env));
    env.finish(settings)
}

fn refuse_development_switches(env: &mut Env) {
    if env.read("STREAMING_HUB_ENV", "production", |_: &Environment| Ok(())) != Environment::Production {
        return;
    }
    for switch in ["ALLOW_INSECURE_DB_TLS", "ALLOW_INSECURE_KAFKA", "ALLOW_PRIVATE_SINKS", "DEV_KEK"] {
        let name = format!("{PREFIX}{switch}");
        if env.get(&name).is_some_and(|value| bool::parse(value) != Ok(false)) {
            env.problem(&name, "is for development, and is refused while STREAMING_HUB_ENV is production");
        }
    }
}

fn is_setting(name: &str) -> bool {
    REFERENCE.iter().any(|(_, group)| group.iter().any(|entry| entry.name == name))
}

fn unknown_variables(env: &Env) -> Vec<String> {
    let known: Vec<&str> =
        REFERENCE.iter().flat_map(|(_, group)| group.iter().map(|entry| entry.name)).collect();
    let keks = ["STREAMING_HUB_KEK_REF", "STREAMING_HUB_KEK_PREVIOUS_REF"].map(|name| env.get(name));
    // What Kubernetes injects for a Service whose name begins with streaming-hub.
    let service_link = Regex::new(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)$");
    let service_link = service_link.expect("a valid pattern");
    let is_link =
        |name| service_link.is_match(name) || env.get(name).is_some_and(|url| url.starts_with("tcp://"));

    env.names()
        .filter(|name| name.to_ascii_uppercase().starts_with(PREFIX))
        .filter(|name| !known.contains(name) && !keks.contains(&Some(name)) && !is_link(name))
        .map(|name| {
            let distance = |known: &&str| strsim::levenshtein(&name.to_ascii_uppercase(), known);
            match known.iter().copied().filter(|known| distance(known) <= 3).min_by_key(distance) {
                Some(near) => format!("{name} is not a setting and has no effect; did you mean {near}?"),
                None => format!("{name} is not a setting and has no effect"),
            }
        })
        .collect()
}
