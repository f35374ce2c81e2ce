//! Durations and times as people write them, and the pauses between tries.

pub mod duration;
pub mod moment;
mod retry;

pub use retry::Backoff;
