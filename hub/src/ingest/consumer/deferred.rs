//! Stores the records whose filters are costly in a task of their own. Their partition is paused meanwhile,
//! and the consumer goes on with the others.

use std::collections::HashMap;

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::shared::ConsumerShared;
use crate::{
    event::kafka::{Partition, Record},
    ingest::{
        IfCostly,
        records::{self, Stop},
    },
};

/// A task takes no further record once it has this many bytes.
const TASK_BYTES: usize = 1 << 20;

/// No task starts while all of them hold this many bytes. Its partition is then fetched again a second later.
const ALL_BYTES: usize = 16 << 20;

/// A task's records, and where their partition stopped among them.
type Stored = (Vec<Record>, Vec<Stop>);

#[derive(Default)]
pub struct Deferred(HashMap<Partition, (usize, AbortOnDropHandle<Stored>)>);

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, partition: &Partition) -> bool {
        self.0.contains_key(partition)
    }

    /// Starts on the records of `batch` from the stop on, if there is room.
    pub fn start(&mut self, shared: &ConsumerShared, batch: &[Record], stop: &Stop) {
        if self.0.values().map(|(bytes, _)| bytes).sum::<usize>() >= ALL_BYTES {
            return;
        }
        let (mut taken, mut bytes) = (Vec::<Record>::new(), 0);
        let own = batch.iter().filter(|record| record.topic_partition() == stop.partition);
        for record in own.skip_while(|record| record.offset != stop.offset) {
            // Offsets go back where a log has been reset.
            if bytes >= TASK_BYTES || taken.last().is_some_and(|last| last.offset >= record.offset) {
                break;
            }
            bytes += record.size();
            taken.push(record.clone());
        }
        let (parts, ingest) = (shared.parts.clone(), shared.ingest.clone());
        let task = shared.runtime.spawn(async move {
            let stops = records::store(&parts, &ingest, &taken, IfCostly::Wait).await;
            (taken, stops)
        });
        self.0.insert(stop.partition.clone(), (bytes, AbortOnDropHandle::new(task)));
    }

    pub fn cancel(&mut self, partition: &Partition) {
        self.0.remove(partition);
    }

    /// A task that panicked counts as having stored nothing, so its records are fetched again.
    pub fn take_finished(&mut self) -> Vec<(Partition, Stored)> {
        let finished = self.0.extract_if(|_, (_, task)| task.is_finished());
        let result =
            |task: AbortOnDropHandle<_>| task.now_or_never().and_then(Result::ok).unwrap_or_default();
        finished.map(|(partition, (_, task))| (partition, result(task))).collect()
    }
}
