//! How soon a lane is likely to give back what it takes of its tenant's shares.
//!
//! This depends on the lane's own receiver and work, and not on how long it has waited. So a lane that others have
//! held up for a moment does not lose its place among those that keep up.

use crate::{store::Outcome, tenant::share::Class};

/// A lane is behind if its receiver would need longer than this for the jobs that it has.
const BEHIND_MS: f32 = 250.0;

/// How long an attempt is taken to last, until the lane has had one.
const UNKNOWN_MS: f32 = 1000.0;

pub struct Pace {
    /// The latest attempt succeeded.
    is_healthy: bool,
    /// A moving average.
    attempt_ms: Option<f32>,
}

impl Pace {
    pub fn new(is_healthy: bool) -> Self {
        Self { is_healthy, attempt_ms: None }
    }

    pub fn note(&mut self, outcome: Outcome, duration_ms: i32) {
        match outcome {
            Outcome::Delivered => self.is_healthy = true,
            Outcome::Retry | Outcome::Failed => {
                self.is_healthy = false;
                return;
            }
            Outcome::Skipped | Outcome::Expired => {}
        }
        let latest = duration_ms as f32;
        self.attempt_ms = Some(self.attempt_ms.map_or(latest, |average| average + (latest - average) / 8.0));
    }

    /// See `Window::rounds_of_work`.
    pub fn class(&self, rounds_of_work: f32) -> Class {
        if !self.is_healthy {
            Class::Suspect
        } else if rounds_of_work * self.attempt_ms.unwrap_or(UNKNOWN_MS) > BEHIND_MS {
            Class::Behind
        } else {
            Class::Prompt
        }
    }
}
