//! Which replica runs which lane.

pub(super) mod balance;
pub(super) mod lease;
pub(super) mod owner;
pub(super) mod sweep;
