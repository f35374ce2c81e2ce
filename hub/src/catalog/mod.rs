//! What producers declare: their manifests, the schemas of their events, and drift from both.
//!
//! Postgres holds the catalog. Ingest reads only a [`Snapshot`] of it, which is replaced whole.

mod check;
mod converters;
pub mod drift;
mod examples;
mod fetch;
mod fields;
mod prepare;
mod refresh;
mod review;
mod schema;
mod snapshot;
mod validators;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

pub use check::Violation;
pub use examples::examples_of;
pub use fetch::Poll;
pub use fields::{DataField, fields_of};
use opentelemetry::metrics::{Counter, Meter};
use parking_lot::RwLock;
pub use review::Submitted;
pub use snapshot::{Snapshot, is_offered};
use tokio::sync::Mutex;

use self::{check::Checker, schema::Compiler, snapshot::Producer};
use crate::{
    config::{Config, SchemaValidation},
    event::Event,
    memory::Step,
    plugin::Host,
    store::{self, Store, bounded, catalog::manifests::LiveEntry},
    subscription::{Selection, Standing},
    tenant::{
        acting,
        share::{Budget, Class},
    },
};

/// Requests whose events are being checked at once. Each holds one event parsed.
const CHECKS: usize = 2;

/// A lone event up to this size is checked on the async thread, since moving off it would cost more.
const IN_PLACE_BYTES: usize = 8 * 1024;

pub struct Catalog {
    config: Arc<Config>,
    store: Store,
    plugins: Arc<Host>,
    meter: Meter,
    violations: Counter<u64>,
    pub polls: Vec<Poll>,
    snapshot: RwLock<Arc<Snapshot>>,
    /// Held while the next snapshot is made, so that an older one never replaces a newer.
    syncing: Mutex<()>,
    /// Held while a manifest is parsed and its schemas are tried, so that only one at a time takes memory.
    reading: Mutex<()>,
    checks: Arc<Budget>,
    /// The reconciler's last pass, and when it began.
    drift: Mutex<Option<(Instant, Arc<drift::Drift>)>>,
    /// The topics whose settings the broker refused to describe in the last pass.
    undescribed: RwLock<Vec<String>>,
}

impl Catalog {
    /// Returns with the catalog loaded, so that no event gets in ahead of its schema.
    pub async fn open(
        config: Arc<Config>,
        store: Store,
        plugins: Arc<Host>,
        meter: Meter,
    ) -> store::Result<Arc<Self>> {
        let polls: BTreeMap<_, _> =
            config.producers.sources.iter().map(Poll::new).map(|poll| (poll.key.clone(), poll)).collect();
        let catalog = Self {
            polls: polls.into_values().collect(),
            violations: meter.u64_counter("streaming_hub_schema_violations_total").build(),
            snapshot: RwLock::default(),
            syncing: Mutex::default(),
            reading: Mutex::default(),
            checks: Budget::new(CHECKS),
            drift: Mutex::default(),
            undescribed: RwLock::default(),
            config,
            store,
            plugins,
            meter,
        };
        catalog.sync().await?;
        Ok(catalog.into())
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.read().clone()
    }

    /// Checks a request's events off the async threads. An error has the position of the first to reject.
    pub async fn check(&self, events: &[Arc<Event>]) -> Result<(), (usize, Violation)> {
        let snapshot = self.snapshot();
        let with_checker = |(at, event)| Some((at, event, snapshot.checker(Arc::as_ref(event))?));
        let due = Vec::from_iter(events.iter().enumerate().filter_map(with_checker));
        let is_light = due.len() <= 1 && due.iter().all(|(_, event, _)| event.size() <= IN_PLACE_BYTES);
        let check =
            || due.iter().try_for_each(|(at, event, checker)| checker.check(event).map_err(|why| (*at, why)));
        if is_light {
            return check();
        }
        let _turn = Box::pin(self.checks.take(&acting::current(), Class::Prompt, 1)).await;
        let _step = step_for_checks(due.iter().map(|(_, event, _)| event.size())).await;
        tokio::task::block_in_place(check)
    }

    /// Warns of the selectors that match nothing in the catalog or only what is deprecated, for a subscription that is being saved.
    pub async fn warnings(&self, selection: Selection, standing: Arc<Standing>) -> Vec<String> {
        let snapshot = self.snapshot();
        if snapshot.producers.is_empty() {
            return Vec::new();
        }
        let warnings =
            move || snapshot.warnings(&selection.types, selection.source.as_deref(), &standing.rules);
        tokio::task::spawn_blocking(warnings).await.unwrap_or_default()
    }

    /// Brings the snapshot up to date. Only the sources that changed are read and compiled.
    pub async fn sync(&self) -> store::Result<()> {
        let _turn = self.syncing.lock().await;
        let (old, mut new) = (self.snapshot(), Snapshot::default());
        for (source, digest) in bounded(self.store.manifest_digests()).await? {
            let producer = match old.producers.get(&source).filter(|known| known.digest == digest) {
                Some(known) => known.clone(),
                // If it changes between the two queries, the old digest is kept, so the next sync reads it again.
                None => {
                    let mut producer =
                        self.load(digest, bounded(self.store.live_entries(&source)).await?).await?;
                    producer.add_converted(&source, &self.plugins.converters().await?.by_type);
                    producer.into()
                }
            };
            new.producers.insert(source, producer);
        }
        *self.snapshot.write() = new.into();
        Ok(())
    }

    async fn load(&self, digest: Vec<u8>, entries: Vec<LiveEntry>) -> store::Result<Producer> {
        let (mode, violations) = (self.config.producers.validation, self.violations.clone());
        let load = move |compiler: &Compiler| {
            let mut producer = Producer::default();
            producer.digest = digest;
            for entry in &entries {
                let text = entry.schema.as_deref().filter(|_| mode != SchemaValidation::Off);
                let text = text.filter(|_| crate::manifest::is_json(entry.content_type.as_deref()));
                // It compiled when it was accepted, perhaps by another version of the hub.
                let schema = text.map(|text| compiler.compile(text)).transpose().unwrap_or_else(|fault| {
                    tracing::error!(
                        entry.source,
                        entry.event_key,
                        fault.message,
                        "a stored schema is not checked"
                    );
                    None
                });
                producer
                    .add(entry, schema.map(|schema| Checker::new(entry, schema, mode, violations.clone())));
            }
            producer
        };
        Compiler::on_own_thread(load)
            .await
            .ok_or_else(|| store::Error::Corrupt("the catalog's schemas".into()))
    }
}

/// For checking events of these sizes one after another. Parsed JSON takes up to 24 times the memory of its text.
pub async fn step_for_checks(sizes: impl Iterator<Item = usize>) -> Step {
    Step::of(24 * sizes.max().unwrap_or_default()).await
}
