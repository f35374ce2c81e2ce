//! Running as a service: readiness, the drain and upkeep.

mod check;
pub mod drain;
mod kafka_checks;
pub mod readiness;
pub mod upkeep;
