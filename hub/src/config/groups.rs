//! The settings that need no more than their declaration. Each comment is a row of the reference.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    env::{Env, at_least, between, settings},
    proxies::TrustedProxies,
    values::{Origin, Pem, choice, decode_pem},
};
use crate::{
    subscription::{Broker, InputError, Tls},
    tenant::TenantId,
};

const SECOND: Duration = Duration::from_secs(1);
const MIB: usize = 1 << 20;

choice!(Role { All = "all", Ingest = "ingest", Delivery = "delivery" });
choice!(Environment { Local = "local", Staging = "staging", Production = "production" });

/// A value that is no environment's name counts as production. Reading the service's settings reports it.
pub(super) fn is_production(env: &Env) -> bool {
    env.get("STREAMING_HUB_ENV")
        .and_then(|text| <Environment as super::Setting>::parse(text).ok())
        .is_none_or(|it| it == Environment::Production)
}

choice!(LogLevel {
    Error = "error" | "fatal",
    Warn = "warn" | "warning",
    Info = "info",
    Debug = "debug" | "trace"
});

impl Role {
    pub fn ingests(self) -> bool {
        self != Self::Delivery
    }

    pub fn delivers(self) -> bool {
        self != Self::Ingest
    }
}

settings!(Service {
    /// `all`; `ingest` reads Kafka and sends nothing; `delivery` sends and reads no Kafka topic.
    /// Every role serves the whole API.
    role: Role = "STREAMING_HUB_ROLE" or "all",
    /// `local`, `staging` or `production`. Production refuses the settings marked "development only".
    environment: Environment = "STREAMING_HUB_ENV" or "production",
    /// `error`, `warn`, `info` or `debug`. The audit log is written at every level.
    log_level: LogLevel = "STREAMING_HUB_LOG_LEVEL" or "info",
    /// `host:port`, or `:port` for every IPv4 address. `[::]:8080` takes IPv6 too.
    listen: SocketAddr = "STREAMING_HUB_HTTP_LISTEN_ADDR" or ":8080",
    /// Serve the API reference at `/docs`. `/openapi.json` is served either way.
    reference_page: bool = "STREAMING_HUB_SWAGGER_ENABLED" or "true",
    /// HTTP connections that one replica keeps open. Past it, only `/healthz` and `/readyz` are served.
    max_connections: usize = "STREAMING_HUB_HTTP_MAX_CONNECTIONS" or "10000" if between(1, 1_000_000),
    /// How long the hub keeps serving after SIGTERM, while `/readyz` says `NotReady`.
    /// Also read from `SHUTDOWN_DRAIN_DELAY`.
    pre_stop: Duration = "STREAMING_HUB_PRE_STOP_DRAIN_TIMEOUT" or "5s",
    /// How long requests and the consumer get to finish. Sends in flight get as long again, 55 s at most.
    /// Also read without the prefix.
    shutdown_timeout: Duration = "STREAMING_HUB_SHUTDOWN_TIMEOUT" or "30s" if at_least(SECOND),
    /// A round trip to Postgres that takes longer makes the hub `Degraded`.
    degraded_latency: Duration = "STREAMING_HUB_DEGRADED_LATENCY" or "500ms",
    /// A Kafka consumer that is more than this many records behind makes the hub `Degraded`.
    degraded_lag: u64 = "STREAMING_HUB_DEGRADED_LAG" or "10000",
});

settings!(Tenancy {
    /// The only tenant of `/v1`, unless the hub is multi-tenant, and the default for new keys.
    tenant: TenantId = "STREAMING_HUB_TENANT_ID" or "default",
    /// Serve every tenant that has a credential.
    multi_tenant: bool = "MULTI_TENANT_ENABLED" or "false",
    /// The tenant of a Kafka record that names none. Unset, such a record is rejected.
    fallback: Option<TenantId> = "STREAMING_HUB_FALLBACK_TENANT" or "",
});

impl Tenancy {
    /// Whose a rejected record or a dead letter is, if it names no tenant.
    pub fn owner_of_unnamed(&self) -> Option<&TenantId> {
        self.fallback.as_ref().or((!self.multi_tenant).then_some(&self.tenant))
    }
}

settings!(Portal {
    /// The origin at which users reach the hub, for portal links and OIDC. Unset, a link is a path.
    public_url: Option<Origin> = "STREAMING_HUB_PUBLIC_URL" or "",
    /// Comma-separated origins that may show the portal in a frame, such as `https://app.example.com`.
    frame_ancestors: Vec<Origin> = "STREAMING_HUB_PORTAL_FRAME_ANCESTORS" or "",
    /// The name in the portal's header.
    title: String = "STREAMING_HUB_PORTAL_TITLE" or "Streaming Hub",
});

settings!(Auth {
    /// Accept Lerian's tokens beside the hub's own keys.
    enabled: bool = "PLUGIN_AUTH_ENABLED" or "false",
    /// The URL of Lerian's authorization service. Required when it is enabled.
    address: Option<Url> = "PLUGIN_AUTH_ADDRESS" or "",
    /// The product that the service is asked about.
    product: String = "STREAMING_HUB_AUTH_PRODUCT" or "streaming-hub",
    /// The resource that stands for the `tenant` scope.
    tenant_resource: String = "STREAMING_HUB_AUTH_TENANT_RESOURCE" or "subscriptions",
    /// The resource that stands for the `producer` scope.
    producer_resource: String = "STREAMING_HUB_AUTH_PRODUCER_RESOURCE" or "events",
    /// The resource that stands for the `admin` scope.
    admin_resource: String = "STREAMING_HUB_AUTH_ADMIN_RESOURCE" or "admin",
    /// The resource that stands for the `manage` scope. Unset, no token has that scope.
    manage_resource: Option<String> = "STREAMING_HUB_AUTH_MANAGE_RESOURCE" or "",
    /// Comma-separated client ids (the `azp` claim) whose machine tokens may have the `tenant` scope, or `*` for all.
    /// With `AUTH_M2M_INVERSION_ENABLED` the service decides alone, since it is asked about each client.
    tenant_clients: Vec<String> = "STREAMING_HUB_AUTH_TENANT_CLIENTS" or "",
    /// Comma-separated client ids whose machine tokens may have the `producer` scope.
    producer_clients: Vec<String> = "STREAMING_HUB_AUTH_PRODUCER_CLIENTS" or "",
    /// Comma-separated client ids whose machine tokens may have the `admin` scope.
    admin_clients: Vec<String> = "STREAMING_HUB_AUTH_ADMIN_CLIENTS" or "",
    /// Comma-separated client ids whose machine tokens may have the `manage` scope.
    manage_clients: Vec<String> = "STREAMING_HUB_AUTH_MANAGE_CLIENTS" or "",
    /// Comma-separated ranges of the proxies whose `X-Forwarded-For` is believed. Without them, the
    /// service is not told the caller's address.
    proxies: TrustedProxies = "TRUSTED_PROXIES" or "",
    /// Ask about an `application` token under its own `sub`, and refuse tokens of an unknown `type`.
    machine_subjects: bool = "AUTH_M2M_INVERSION_ENABLED" or "false",
    /// With `AUTH_M2M_INVERSION_ENABLED`, also send the product's name for `application` tokens.
    machine_product: bool = "AUTH_M2M_PRODUCT_FORWARD_ENABLED" or "false",
    /// How long an answer is remembered, and never past the token's expiry. Also read without the prefix.
    cache: Duration = "STREAMING_HUB_AUTH_CACHE_TTL" or "5s" if between(Duration::ZERO, 300 * SECOND),
});

settings!(Limits {
    /// An event's data, in bytes.
    data_bytes: usize = "STREAMING_HUB_MAX_EVENT_BYTES" or "2097152" if between(1024, 8 * MIB),
    /// Subscriptions per tenant.
    subscriptions: u64 = "STREAMING_HUB_MAX_SUBSCRIPTIONS" or "20000" if at_least(1),
    /// The selectors and filters of all a tenant's subscriptions, in bytes.
    selector_bytes: u64 = "STREAMING_HUB_MAX_SELECTOR_BYTES" or "8388608" if at_least(1),
    /// The [estimated time](filters.md#limits) that all of a tenant's costly filters may take for one event.
    filter_time: Duration = "STREAMING_HUB_MAX_FILTER_TIME" or "4ms",
    /// Request bodies and pages of events that one replica holds at once, in bytes, shared fairly among tenants.
    request_bytes: usize = "STREAMING_HUB_HTTP_BUFFER_BYTES" or "67108864" if between(MIB, 1 << 40),
    /// The [memory](memory.md) that a replica stays within, apart from its subscriptions, in bytes.
    memory_bytes: usize = "STREAMING_HUB_MEMORY_LIMIT_BYTES" or "536870912" if between(320 * MIB, 1 << 44),
});

settings!(Dispatch {
    /// How many queries a replica runs at once for deliveries. It does not limit requests in flight.
    workers: usize = "STREAMING_HUB_DISPATCH_WORKERS" or "8" if between(1, 1000),
    /// How many subscriptions with waiting jobs a replica takes on in one query. Over 256 counts as 256.
    claim_batch: usize = "STREAMING_HUB_DISPATCH_CLAIM_BATCH" or "128" if at_least(1),
    /// How often a replica looks for retries that are due and for work that it was not told of, in milliseconds.
    /// With thousands of subscriptions in use it looks for the latter less often: every 20 s at the least.
    sweep_ms: u64 = "STREAMING_HUB_DISPATCH_IDLE_INTERVAL_MS" or "250" if between(10, 60_000),
    /// How long a dead replica's subscriptions wait before another replica takes them.
    lease: Duration = "STREAMING_HUB_DISPATCH_LEASE" or "15s" if at_least(SECOND),
    /// Requests in flight on one replica, shared fairly. One subscription gets a third at most.
    max_in_flight: usize = "STREAMING_HUB_DISPATCH_MAX_IN_FLIGHT" or "4096" if between(4, 1_000_000),
    /// Events that one replica holds for sending, in bytes, shared in the same way.
    buffer_bytes: usize = "STREAMING_HUB_DISPATCH_BUFFER_BYTES" or "50331648" if between(MIB, 1 << 40),
    /// How long a replica stays ready to send for a subscription that has nothing to send.
    keep_idle: Duration = "STREAMING_HUB_DISPATCH_KEEP_IDLE" or "5m" if between(Duration::ZERO, 86_400 * SECOND),
    /// The memory that a replica spends on such subscriptions, in bytes. Each takes about 8 KiB.
    idle_bytes: usize = "STREAMING_HUB_DISPATCH_IDLE_BYTES" or "100663296" if between(0, 1 << 40),
    /// After this many replicas in a row die while serving a subscription, it is sent one event at a time.
    poison_threshold: u32 = "STREAMING_HUB_POISON_THRESHOLD" or "5" if at_least(1),
});

settings!(Sinks {
    /// Comma-separated private ranges that sinks may use. In production only these may be reached
    /// without TLS.
    allow: Vec<IpNet> = "STREAMING_HUB_SINK_ALLOW_CIDRS" or "",
    /// A CA to trust beside the system's, as PEM or PEM in base64.
    ca: Option<Pem> = "STREAMING_HUB_SINK_CA_CERT" or "",
    /// The operator's client certificate, as PEM or PEM in base64. A webhook presents it only to its tenant's
    /// `client_cert_urls`.
    client_cert: Option<Pem> = "STREAMING_HUB_SINK_CLIENT_CERT" or "",
    /// Its key, with no passphrase, as PEM or PEM in base64.
    client_key: Option<SecretString> = "STREAMING_HUB_SINK_CLIENT_KEY" or "",
    /// Comma-separated `host:port` of the brokers that Kafka sinks may name. The hub also connects to the addresses
    /// that they advertise, which the guard cannot see.
    kafka_brokers: Vec<Broker> = "STREAMING_HUB_SINK_KAFKA_BROKERS" or "",
    /// An HTTP proxy for webhooks and AWS sinks. `HTTPS_PROXY` and similar variables are not used.
    proxy: Option<Url> = "STREAMING_HUB_SINK_PROXY" or "",
    /// Connections to webhooks that one replica keeps open between requests, each for 90 s at most.
    idle_connections: usize = "STREAMING_HUB_SINK_IDLE_CONNECTIONS" or "4096" if between(1, 1_000_000),
    /// Development only: lets sinks use any address, private and loopback ones included.
    allow_private: bool = "STREAMING_HUB_ALLOW_PRIVATE_SINKS" or "false",
});

impl Sinks {
    /// The operator's client certificate, if there is a usable one.
    pub(super) fn own_tls(&self, env: &mut Env, warnings: &mut Vec<String>) -> Option<Tls> {
        const NAMES: [&str; 2] = ["STREAMING_HUB_SINK_CLIENT_CERT", "STREAMING_HUB_SINK_CLIENT_KEY"];
        let client_cert = self.client_cert.clone().map(|Pem(pem)| pem);
        let client_key = self.client_key.as_ref().map(|key| decode_pem(key.expose_secret()));
        if client_cert.is_some() != client_key.is_some() {
            let (given, missing) =
                if client_cert.is_some() { (NAMES[0], NAMES[1]) } else { (NAMES[1], NAMES[0]) };
            env.problem(missing, format!("is required with {given}"));
            return None;
        }
        let mut tls = Tls { client_cert: Some(client_cert?), client_key, ..Tls::default() };
        if let Err(InputError::Invalid { field, problem }) = tls.clean() {
            env.problem(
                NAMES[usize::from(field.ends_with("key"))],
                problem.replace("`client_cert`", NAMES[0]),
            );
        }
        warnings.extend(tls.warning(chrono::Utc::now()).map(|warning| format!("{}: {warning}", NAMES[0])));
        Some(tls)
    }
}

settings!(Plugins {
    /// Every `NAME.wasm`, `NAME.js` and `NAME.mjs` here is stored at start as an operator's plugin. Scripts need `javascript-engine.wasm` here.
    dir: Option<PathBuf> = "STREAMING_HUB_PLUGIN_DIR" or "",
    /// Keeps up to 256 MiB of compiled plugins here, so that a restart need not compile them. The hub runs what it finds there, so nobody else may write to it.
    code_dir: Option<PathBuf> = "STREAMING_HUB_PLUGIN_CODE_DIR" or "",
    /// Plugins per tenant.
    per_tenant: u64 = "STREAMING_HUB_MAX_PLUGINS" or "100" if between(0, 1_000_000),
    /// A plugin's file, in bytes.
    file_bytes: usize = "STREAMING_HUB_PLUGIN_MAX_BYTES" or "4194304" if between(1024, 64 * MIB),
    /// All the memory of one call, in bytes.
    memory_bytes: usize = "STREAMING_HUB_PLUGIN_MEMORY_BYTES" or "33554432" if between(2 * MIB, 2048 * MIB),
    /// The fuel of one call. One instruction uses about one unit.
    fuel: u64 = "STREAMING_HUB_PLUGIN_FUEL" or "2500000000" if between(1000, 1 << 60),
    /// How long one call may take.
    time: Duration = "STREAMING_HUB_PLUGIN_TIMEOUT" or "1s" if between(SECOND / 100, 30 * SECOND),
    /// Calls at once on one replica. A tenant gets half of them at most, and a subscription one.
    threads: usize = "STREAMING_HUB_PLUGIN_THREADS" or "4" if between(2, 256),
    /// How long compiling one plugin may take.
    compile_time: Duration = "STREAMING_HUB_PLUGIN_COMPILE_TIMEOUT" or "20s" if between(SECOND / 100, 60 * SECOND),
    /// The memory of the process that compiles it, in bytes.
    compile_bytes: usize = "STREAMING_HUB_PLUGIN_COMPILE_MEMORY_BYTES" or "268435456" if at_least(64 * MIB),
    /// Compiled plugins that one replica keeps, in bytes. A quarter is for the snapshots of large scripts.
    cache_bytes: u64 = "STREAMING_HUB_PLUGIN_CACHE_BYTES" or "67108864" if at_least(16 << 20),
});

impl Plugins {
    pub fn snapshot_bytes(&self) -> u64 {
        self.cache_bytes / 4
    }
}

settings!(Partitions {
    /// How often future weeks are created and old ones dropped.
    interval: Duration = "STREAMING_HUB_PARTITION_CRON_INTERVAL" or "6h" if at_least(SECOND / 10),
    /// Weeks kept ready after the current one.
    future_weeks: u32 = "STREAMING_HUB_PARTITION_FUTURE_BUFFER_WEEKS" or "4" if between(1, 52),
    /// Drop old weeks of events, deliveries and rejected records.
    retention: bool = "STREAMING_HUB_PARTITION_RETENTION_ENABLED" or "false",
    /// A week is dropped once all of it is this old. Two weeks (`336h`) at least.
    horizon: Duration = "STREAMING_HUB_PARTITION_RETENTION_HORIZON" or "0",
    /// How long the audit trail and the usage are kept.
    accounts_kept_for: Duration = "STREAMING_HUB_ACCOUNTS_RETENTION" or "3660d" if at_least(Duration::from_secs(86_400)),
});

settings!(Requests {
    /// `GET /v1/events` requests a second, per tenant.
    pull_rate: u32 = "STREAMING_HUB_PULL_RATE" or "100" if between(1, 1_000_000),
    /// How many of those requests may come in one burst.
    pull_burst: u32 = "STREAMING_HUB_PULL_BURST" or "200" if between(1, 1_000_000),
    /// How long an idempotency key repeats its answer.
    idempotency_ttl: Duration = "STREAMING_HUB_IDEMPOTENCY_TTL" or "24h" if at_least(SECOND),
    /// How often expired idempotency keys are deleted.
    reap_interval: Duration = "STREAMING_HUB_IDEMPOTENCY_REAP_INTERVAL" or "5m" if at_least(SECOND / 10),
});

settings!(Health {
    /// The time that a subscription's success rate, latency and counts cover, rounded up to whole hours.
    window: Duration = "STREAMING_HUB_HEALTH_WINDOW" or "720h",
    /// A subscription whose attempts have all failed, or whose jobs have been held, for this long is announced as failing.
    failing_after: Duration = "STREAMING_HUB_FAILING_AFTER" or "5m",
    /// Disable a subscription that only fails. Its jobs keep queueing.
    auto_disable: bool = "STREAMING_HUB_AUTODISABLE_ENABLED" or "true",
    /// To be disabled, it must have had no success and no resume for this long.
    failure_window: Duration = "STREAMING_HUB_AUTODISABLE_FAILURE_WINDOW" or "120h",
    /// Its first and last failure since then must be at least this far apart.
    failure_spread: Duration = "STREAMING_HUB_AUTODISABLE_FAILURE_SPREAD" or "12h",
});
