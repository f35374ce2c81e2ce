//! The Kafka clients of sinks. Each has threads and a queue, so a replica has only a few.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    error::KafkaError,
    producer::{FutureProducer, Producer},
};
use tokio::{
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{
    config::{Config, Pem},
    sink::one_line,
    subscription::{Kafka, Sasl, to_pem},
    tenant::TenantId,
    time::duration::Span,
};

const MAX_CLIENTS: usize = 32;
const MAX_PER_TENANT: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const CLOSE_EVERY: Duration = Duration::from_secs(30);

/// How often a send that finds every client busy looks again.
const RECHECK: Duration = Duration::from_millis(20);

/// A busy client stays open for this long before it gives way to one that waits.
const TURN: Duration = Duration::from_secs(2);

/// An error of the client explains a timeout for this long.
const ERROR_KEPT_FOR: Duration = Duration::from_secs(60);

const SETTINGS: [(&str, &str); 12] = [
    ("client.id", "streaming-hub"),
    ("acks", "all"),
    ("enable.idempotence", "true"),
    // As Java's client partitions.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "0"),
    // A topic's size limit applies to a batch as a whole. A larger record goes alone.
    ("batch.size", "16384"),
    ("allow.auto.create.topics", "false"),
    ("topic.metadata.propagation.max.ms", "500"),
    ("reconnect.backoff.max.ms", "2000"),
    // The queue holds the largest event.
    ("queue.buffering.max.kbytes", "10240"),
    ("message.max.bytes", "10485760"),
    ("receive.message.max.bytes", "10485760"),
];

/// Subscriptions share a client if they have one tenant, the same settings but for the topic, and one timeout.
type Key = (TenantId, Vec<(&'static str, String)>);

pub struct Clients {
    pub config: Arc<Config>,
    slots: Mutex<HashMap<Key, Entry>>,
    permits: Arc<Semaphore>,
}

struct Entry {
    slot: Arc<Slot>,
    opened: Instant,
    used: Instant,
    /// Another client waits for its place, so it takes no more records.
    is_draining: bool,
}

impl Entry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.slot) == 1
    }
}

/// One client's place among them.
struct Slot {
    client: OnceCell<Client>,
    permit: Option<OwnedSemaphorePermit>,
}

pub struct Client {
    pub producer: FutureProducer<Errors>,
    errors: Errors,
}

/// A client that is not closed while this lives.
pub struct Borrowed(Arc<Slot>);

/// Keeps a client's last error, and nothing of it reaches the log.
#[derive(Clone, Default)]
pub struct Errors(Arc<Mutex<Option<(Instant, String)>>>);

impl ClientContext for Errors {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        // That all brokers are down follows each cause, and says less.
        if error.rdkafka_error_code() != Some(rdkafka::types::RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some((Instant::now(), one_line(reason)));
        }
    }
}

impl Client {
    pub fn last_error(&self) -> Option<String> {
        self.errors.0.lock().clone().filter(|(at, _)| at.elapsed() < ERROR_KEPT_FOR).map(|(_, error)| error)
    }
}

impl std::ops::Deref for Borrowed {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.0.client.get().expect("a slot is lent with its client")
    }
}

/// Closing a client waits for its threads. Its place is free only afterwards.
impl Drop for Slot {
    fn drop(&mut self) {
        let closing = (self.client.take(), self.permit.take());
        std::thread::spawn(move || drop(closing));
    }
}

impl Slot {
    /// After a fatal error an idempotent producer sends nothing more.
    fn is_broken(&self) -> bool {
        self.client.get().is_some_and(|client| client.producer.client().fatal_error().is_some())
    }
}

impl Clients {
    /// Starts a task that closes idle clients for as long as these live.
    pub fn start(config: Arc<Config>) -> Arc<Self> {
        let clients =
            Arc::new(Self { config, slots: Mutex::default(), permits: Semaphore::new(MAX_CLIENTS).into() });
        let alive = Arc::downgrade(&clients);
        tokio::spawn(async move {
            while let Some(clients) = alive.upgrade() {
                clients.slots.lock().retain(|_, entry| entry.used.elapsed() < IDLE_TIMEOUT);
                drop(clients);
                sleep(CLOSE_EVERY).await;
            }
        });
        clients
    }

    /// Waits if the tenant, or the replica, has as many clients as it may and all are sending.
    pub async fn get(&self, tenant: &TenantId, sink: &Kafka, timeout: Span) -> Result<Borrowed, String> {
        let key = (tenant.clone(), settings(sink, timeout));
        let slot = loop {
            match self.slot(&key) {
                Some(slot) => break slot,
                None => sleep(RECHECK).await,
            }
        };
        let trusts_public_roots = sink.tls.as_ref().is_some_and(|tls| tls.ca_cert.is_none());
        let extra_root = self.config.sinks.ca.clone().filter(|_| trusts_public_roots);
        let open =
            || async { spawn_blocking(|| open(key.1, extra_root)).await.map_err(|error| error.to_string())? };
        slot.client.get_or_try_init(open).await?;
        Ok(Borrowed(slot))
    }

    /// If there is no room for a new client, it closes the one that has been idle longest. If none is idle, the
    /// oldest drains.
    fn slot(&self, key: &Key) -> Option<Arc<Slot>> {
        let mut slots = self.slots.lock();
        slots.retain(|other, entry| {
            !(entry.is_draining && entry.is_idle() || other == key && entry.slot.is_broken())
        });
        if let Some(entry) = slots.get_mut(key) {
            entry.used = Instant::now();
            return (!entry.is_draining).then(|| entry.slot.clone());
        }
        let is_tenant_full = slots.keys().filter(|other| other.0 == key.0).count() >= MAX_PER_TENANT;
        if is_tenant_full || slots.len() >= MAX_CLIENTS {
            let rivals = slots.iter_mut().filter(|(other, _)| !is_tenant_full || other.0 == key.0);
            let (other, entry) = rivals
                .min_by_key(|(_, entry)| if entry.is_idle() { (0, entry.used) } else { (1, entry.opened) })?;
            if !entry.is_idle() {
                entry.is_draining = entry.opened.elapsed() >= TURN;
                return None;
            }
            let other = other.clone();
            slots.remove(&other);
        }
        let permit = Some(self.permits.clone().try_acquire_owned().ok()?);
        let slot = Arc::new(Slot { client: OnceCell::new(), permit });
        let now = Instant::now();
        slots.insert(key.clone(), Entry { slot: slot.clone(), opened: now, used: now, is_draining: false });
        Some(slot)
    }
}

/// They come from the sink alone, and never from the hub's own Kafka settings.
fn settings(sink: &Kafka, Span(timeout): Span) -> Vec<(&'static str, String)> {
    let protocol = match (&sink.sasl, &sink.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut settings = vec![
        ("bootstrap.servers", sink.broker_list()),
        ("security.protocol", protocol.into()),
        ("message.timeout.ms", timeout.as_millis().to_string()),
    ];
    if let Some(Sasl { mechanism, username, password }) = sink.sasl.clone() {
        let password = password.unwrap_or_default();
        settings.extend([
            ("sasl.mechanism", mechanism),
            ("sasl.username", username),
            ("sasl.password", password),
        ]);
    }
    if let Some(tls) = sink.tls.clone() {
        settings.extend(tls.ca_cert.map(|pem| ("ssl.ca.pem", pem)));
        let pair = tls.client_cert.zip(tls.client_key);
        settings.extend(
            pair.into_iter().flat_map(|(cert, key)| [("ssl.certificate.pem", cert), ("ssl.key.pem", key)]),
        );
    }
    settings
}

/// It blocks, since it may read the system's roots.
fn open(settings: Vec<(&'static str, String)>, extra_root: Option<Pem>) -> Result<Client, String> {
    let mut config = ClientConfig::new();
    config.extend(SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    config.extend(settings.into_iter().map(|(name, value)| (name.to_owned(), value)));
    // Given any CA, librdkafka no longer reads the system's.
    if let Some(Pem(extra)) = extra_root {
        let system = rustls_native_certs::load_native_certs().certs;
        config.set(
            "ssl.ca.pem",
            String::from_iter(system.iter().map(|der| to_pem("CERTIFICATE", der))) + &extra,
        );
    }
    let errors = Errors::default();
    // An error about a setting would quote its value.
    let producer = config.create_with_context(errors.clone()).map_err(|error| match error {
        KafkaError::ClientCreation(why) => format!("the Kafka client cannot be made: {}", one_line(&why)),
        _ => "the Kafka client refuses one of the sink's settings".to_owned(),
    })?;
    Ok(Client { producer, errors })
}
