//! Subscriptions and their lanes: reading jobs, owning a lane, and recording what it did.

pub(super) mod attempt;
pub(super) mod holds;
pub(super) mod jobs;
pub(super) mod leases;
pub(super) mod log_reads;
pub(super) mod notify;
pub(super) mod progress;
pub mod pull;
pub mod recoveries;
pub mod replays;
pub mod resend;
pub(super) mod retries;
pub mod selections;
pub mod subscriptions;
pub(super) mod write;
