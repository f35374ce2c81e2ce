//! Running as a service: readiness and the drain.

mod check;
pub mod drain;
mod kafka_checks;
pub mod pool_gauge;
pub mod readiness;
pub mod shortages;
