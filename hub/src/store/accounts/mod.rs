//! What the hub answers for: each tenant's usage, the audit trail, and what each body was made from.

pub mod audit;
pub mod evidence;
pub mod usage;
