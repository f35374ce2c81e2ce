//! What became of jobs: their status, counts and failures, and how they leave.

pub mod counts;
pub mod deliveries;
pub(super) mod expiry;
pub(super) mod failures;
pub mod health;
pub mod notices;
pub(super) mod pruning;
pub mod retention;
pub mod status;
