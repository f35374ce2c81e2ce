//! Running as a service: readiness, the drain, upkeep and erasure.

mod check;
pub mod drain;
pub mod erasure;
mod kafka_checks;
pub mod readiness;
pub mod upkeep;
