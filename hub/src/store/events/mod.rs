//! Events, the records that never became one, and erasing both.

pub mod arrivals;
pub mod dead_letters;
pub(super) mod duplicates;
pub mod erasures;
pub mod inbox;
pub mod offsets;
pub(super) mod opened;
pub mod records;
pub mod rejected;
pub(super) mod sealed;
pub mod search;
