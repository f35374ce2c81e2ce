//! Producers' converters, as a replica finds them.

use std::{sync::Arc, time::Instant};

use tokio::sync::Mutex;

use crate::store::{self, Store, bounded, catalog::converters::ConverterSet};

/// The converters that were last read, and when that read began.
#[derive(Default)]
pub struct LatestConverters(Mutex<Option<(Instant, Arc<ConverterSet>)>>);

impl LatestConverters {
    /// Has every write that was committed before this call. Callers that come together share one query.
    pub async fn read(&self, store: &Store) -> store::Result<Arc<ConverterSet>> {
        let (asked, mut latest) = (Instant::now(), self.0.lock().await);
        let (began, known) = (Instant::now(), latest.clone());
        let current = match known {
            Some((read_at, set)) if read_at >= asked => return Ok(set),
            Some((_, set)) if bounded(store.converters_revision()).await? == set.revision => set,
            _ => bounded(store.converter_set(i64::MAX)).await?.into(),
        };
        *latest = Some((began, current.clone()));
        Ok(current)
    }
}
