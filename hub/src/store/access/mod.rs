//! Who may call, and under what rules: keys, sign-ins, portals and tenants.

pub mod api_keys;
pub mod data_keys;
pub mod idempotency;
pub mod listed_tenants;
pub mod portals;
pub mod sign_ins;
pub mod tenants;
