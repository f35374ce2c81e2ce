//! Why events were not stored.

use crate::tenant::TenantId;

/// The most jobs that one submission of several events may make.
pub const MAX_JOBS: usize = 200_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum IngestError {
    #[error("the event cannot be stored: {0}")]
    Refused(String),
    #[error("a batch may make {MAX_JOBS} deliveries at most: send fewer events at a time")]
    TooManyJobs,
    #[error(
        "this replica cannot read one of the tenant's subscriptions, so it cannot match the event; send it again"
    )]
    Unmatchable(TenantId),
    /// Only for a caller that may not wait. It has the event's place in the submission.
    #[error("the tenant's filters take long on this event")]
    Costly(usize),
    #[error("the database is unavailable")]
    Unavailable,
    #[error("{}", crate::memory::SHORT)]
    ShortOfMemory,
}
