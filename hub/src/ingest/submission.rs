//! Events on their way to the writer, and its answer.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::error::IngestError;
use crate::{
    store::events::inbox::Incoming,
    tenant::{TenantId, share::Share},
};

/// Costs are counted in jobs. Storing one takes about this long.
const JOB_TIME: Duration = Duration::from_micros(8);
const COST_OF_EVENT: usize = 4;
const BYTES_PER_JOB: usize = 256;

/// What became of one submitted event.
#[derive(Clone, Copy, PartialEq)]
pub enum EventOutcome {
    Accepted,
    Duplicate,
    /// A duplicate that differs from the stored event.
    Conflict,
    /// Its tenant has been deleted.
    Dropped,
}

pub enum Written {
    /// No event is known to be a conflict yet.
    Stored(Vec<EventOutcome>),
    /// Nothing was stored. The index has been reloaded, and selecting again is more than the writer can do.
    Reloaded,
}

/// Events that are stored all together or not at all.
pub struct Submission {
    pub events: Vec<Incoming>,
    /// The lanes must come from an index that has every subscription which was written before the events arrived.
    /// This is the index's revision, or `None` if it was reloaded after they arrived.
    pub revision: Option<i64>,
    /// How long it took to select the lanes. The writer may have to do that again.
    pub selected_in: Duration,
    /// It may wait a moment for others to share its commit.
    pub is_unhurried: bool,
    pub reply: oneshot::Sender<Result<Written, IngestError>>,
    /// The events count against this until the writer is done with them, even if their sender has hung up.
    pub _memory: Option<Arc<Mutex<Share>>>,
}

impl Submission {
    pub fn cost(&self) -> u64 {
        let selecting = self.selected_in.div_duration_f32(JOB_TIME) as usize;
        (selecting + self.events.iter().map(cost).sum::<usize>()) as u64
    }

    /// In whose turn it is written. One with several tenants' events is nobody's, or it would make them all wait in
    /// the line of one.
    pub fn tenant(&self) -> TenantId {
        let mut tenants = self.events.iter().map(|incoming| incoming.event.tenant());
        let only = tenants.next().filter(|first| tenants.all(|tenant| tenant == *first));
        only.cloned().unwrap_or_else(TenantId::nobody)
    }

    pub fn answer(self, answer: Result<Written, IngestError>) {
        let _ = self.reply.send(answer);
    }
}

fn cost(Incoming { event, lanes, filter_errors, .. }: &Incoming) -> usize {
    COST_OF_EVENT + event.size() / BYTES_PER_JOB + lanes.len() + filter_errors.len()
}
