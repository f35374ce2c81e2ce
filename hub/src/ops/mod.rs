//! Running as a service: readiness, the drain and upkeep.

pub mod drain;
mod kafka_checks;
pub mod readiness;
pub mod upkeep;
