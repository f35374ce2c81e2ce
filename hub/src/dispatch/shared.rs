//! What all the lanes of a replica use.

use std::sync::Arc;

use super::{logging::LogLimit, metrics::Metrics, queries::Queries, recorder::Recorder};
use crate::{parts::Parts, tenant::share::Budget};

pub struct Shared {
    pub parts: Parts,
    pub queries: Queries,
    pub recorder: Recorder,
    /// The budgets of attempts in flight and of buffered bytes.
    pub slots: Arc<Budget>,
    pub bytes: Arc<Budget>,
    pub metrics: Metrics,
    pub log_limit: LogLimit,
}
