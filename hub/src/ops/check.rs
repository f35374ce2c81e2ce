//! The result of one of the checks that `/readyz` shows.

use serde::Serialize;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Health {
    Ready,
    Degraded,
    Down,
    NotReady,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub status: Health,
    pub detail: String,
}

pub fn check(status: Health, detail: impl Into<String>) -> Check {
    Check { status, detail: detail.into() }
}

pub fn degraded_if(condition: bool, detail: String) -> Check {
    check(if condition { Health::Degraded } else { Health::Ready }, detail)
}
