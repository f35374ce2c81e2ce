//! From the environment to typed settings.

mod aws;
mod build;
mod catalog;
mod database;
mod dsn;
mod env;
mod groups;
mod kafka;
mod kafka_login;
mod kek;
mod lerian;
mod oidc;
mod platform;
pub mod proxies;
mod telemetry;
#[cfg(test)]
mod tests;
mod values;

use std::time::Duration;

pub use aws::AwsSettings;
pub use build::{REVISION, VERSION};
pub use catalog::{DeadLetters, Producers, SchemaValidation};
pub use database::{Database, DatabaseHost, OwnTls};
use env::PREFIX;
pub use env::{Env, Problems};
pub use groups::*;
pub use kafka::{Kafka, Start, TopicRule, named_topics};
use kafka::{any_matches, is_never_read};
pub use kafka_login::KafkaLogin;
pub use kek::Keks;
pub use oidc::Oidc;
pub use platform::{Platform, TenantManager};
pub use telemetry::{Export, TelemetryConfig};
pub use values::{Pem, Setting};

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
    pub portal: Portal,
    pub oidc: Oidc,
    pub sinks: Sinks,
    /// The operator's client certificate for webhooks.
    pub sink_tls: Option<crate::subscription::Tls>,
    pub aws: AwsSettings,
    pub platform: Platform,
    pub plugins: Plugins,
    pub limits: Limits,
    pub partitions: Partitions,
    pub telemetry: TelemetryConfig,
    /// To be logged once logging has started.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn read(mut env: Env) -> Result<Self, Problems> {
        let mut config = Self::gather(&mut env);
        if let Some(config) = &mut config {
            if config.reads_kafka() && config.events_group() == config.dead_letters_group() {
                env.problem("STREAMING_HUB_DLQ_GROUP", "must differ from STREAMING_HUB_KAFKA_GROUP");
            }
            let ignored = [env.unknown_variables(), lerian::warnings(&env, &config.auth)];
            config.warnings.splice(..0, ignored.concat());
        }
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
        let mut warnings = Vec::new();
        if tenancy.tenant.as_str() != "default" && !tenancy.multi_tenant {
            warnings.push(format!(
                "STREAMING_HUB_TENANT_ID is `{}`: events must carry that tenant, or nothing is delivered. \
                 A single-tenant ledger sends `default`.",
                tenancy.tenant
            ));
        }
        let platform = Platform::read(env, &service, &tenancy, &mut warnings);
        let sinks = Sinks::read(env);
        let (portal, oidc) = (Portal::read(env), Oidc::read(env));
        oidc.check(env, &portal, service.environment == Environment::Production);
        Some(Self {
            dead_letters: DeadLetters::read(env),
            producers: Producers::read(env),
            dispatch: Dispatch::read(env),
            health: Health::read(env),
            requests: Requests::read(env),
            portal,
            oidc,
            sink_tls: sinks.own_tls(env, &mut warnings),
            sinks,
            plugins: Plugins::read(env),
            limits: Limits::read(env),
            telemetry: TelemetryConfig::read(env, &service, &platform.env_name, &mut warnings),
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

    pub fn kafka_client(&self, tuning: &[(&str, &str)]) -> rdkafka::ClientConfig {
        self.kafka.client(&self.kafka_login, tuning)
    }

    pub fn events_group(&self) -> String {
        self.kafka.group.clone().unwrap_or_else(|| format!("streaming-hub.{}", self.service.environment))
    }

    pub fn dead_letters_group(&self) -> String {
        let default = || format!("streaming-hub-dlq.{}", self.service.environment);
        self.dead_letters.group.clone().unwrap_or_else(default)
    }

    pub fn is_events_topic(&self, topic: &str) -> bool {
        let is_dead_letters =
            topic.ends_with(".dlq") || named_topics(&self.dead_letters.topics).any(|name| name == topic);
        any_matches(&self.kafka.topics, topic) && !is_dead_letters && !is_never_read(topic)
    }

    /// No topic is both, so a wide pattern here takes nothing away from the events.
    pub fn is_dead_letters_topic(&self, topic: &str) -> bool {
        let events = &self.kafka.topics;
        let is_wanted = match &self.dead_letters.topics[..] {
            [] => topic
                .strip_suffix(".dlq")
                .is_some_and(|base| any_matches(events, base) || any_matches(events, topic)),
            rules => any_matches(rules, topic),
        };
        is_wanted && !self.is_events_topic(topic) && !is_never_read(topic)
    }
}

/// For a command that needs the database and whatever `more` reads, and no other setting.
pub fn read_with_database<T>(
    mut env: Env,
    more: impl FnOnce(&mut Env) -> Option<T>,
) -> Result<(Database, T), Problems> {
    env.read("STREAMING_HUB_ENV", "production", |_: &Environment| Ok(()));
    refuse_development_switches(&mut env);
    let settings = Database::read(&mut env).zip(more(&mut env));
    env.finish(settings)
}

fn refuse_development_switches(env: &mut Env) {
    if !is_production(env) {
        return;
    }
    for switch in ["ALLOW_INSECURE_DB_TLS", "ALLOW_INSECURE_KAFKA", "ALLOW_PRIVATE_SINKS", "DEV_KEK"] {
        let name = format!("{PREFIX}{switch}");
        if env.get(&name).is_some_and(|value| bool::parse(value) != Ok(false)) {
            env.problem(&name, "is for development, and is refused while STREAMING_HUB_ENV is production");
        }
    }
}
