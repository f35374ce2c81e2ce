//! What all the lanes of a replica use.

use std::sync::Arc;

use tokio::{sync::Semaphore, time::Instant};

use super::{
    documents::Documents, lane::logging::LogLimit, metrics::Metrics, queries::Queries, reader::Reader,
    recorder::Recorder,
};
use crate::{parts::Parts, tenant::share::Budget};

pub struct Shared {
    pub parts: Parts,
    pub queries: Queries,
    pub reader: Reader,
    pub recorder: Recorder,
    /// The budgets of attempts in flight and of buffered bytes.
    pub slots: Arc<Budget>,
    pub bytes: Arc<Budget>,
    /// The memory of the lanes that are kept while they are idle.
    pub idle_bytes: Arc<Semaphore>,
    pub documents: Documents,
    /// All lanes count the times of their writes from this, so that the writes share transactions.
    pub started: Instant,
    pub metrics: Metrics,
    pub log_limit: LogLimit,
}
