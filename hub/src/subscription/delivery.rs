//! How a subscription's events are sent.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{InputError, keyword};
use crate::time::duration::Span;

pub const MAX_TIMEOUT: Span = Span::seconds(50);
const MAX_IN_FLIGHT: u64 = 1024;
const MAX_RATE: u64 = 1_000_000;
const MAX_RETRIES: usize = 100;
const LIFETIMES: [Span; 2] = [Span::seconds(1), Span::seconds(365 * 86_400)];
const MAX_DELAY: Span = Span::seconds(7 * 86_400);

keyword!(Ordering { None = "none", Subject = "subject", All = "all" });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = DeliveryPolicy)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Delivery {
    pub ordering: Ordering,
    #[schema(minimum = 1, maximum = 1024)]
    pub max_in_flight: u64,
    /// Sends a second, at most.
    #[schema(minimum = 1, maximum = 1000000)]
    pub rate_limit: Option<u64>,
    /// Of one attempt: 50s at most.
    pub timeout: Span,
    /// The delay before each retry. After the last, the job is `failed`.
    pub retry_schedule: Vec<Span>,
    /// A job that is this old is `expired`, and is not sent. A replay makes new jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_after: Option<Span>,
}

impl Default for Delivery {
    fn default() -> Self {
        let schedule = [5, 300, 1_800, 7_200, 18_000, 36_000, 50_400, 72_000, 86_400];
        Self {
            ordering: Ordering::Subject,
            max_in_flight: 32,
            rate_limit: None,
            timeout: Span::seconds(15),
            retry_schedule: schedule.map(Span::seconds).to_vec(),
            expires_after: None,
        }
    }
}

impl Delivery {
    /// How long a job that was made at `made_at` may still be sent. `None` is for ever.
    pub fn time_left(&self, made_at: DateTime<Utc>, now: DateTime<Utc>) -> Option<Duration> {
        self.expires_after.map(|Span(life)| (made_at + life - now).to_std().unwrap_or_default())
    }

    /// Why such a job may no longer be sent, if so.
    pub fn expiry(&self, made_at: DateTime<Utc>) -> Option<String> {
        let life = self.expires_after.filter(|Span(life)| made_at + *life <= Utc::now())?;
        Some(format!("it is older than `expires_after`, which is {life}"))
    }

    pub(super) fn check(&self) -> Result<(), InputError> {
        let (field, problem) = if !(1..=MAX_IN_FLIGHT).contains(&self.max_in_flight) {
            ("max_in_flight", format!("must be from 1 to {MAX_IN_FLIGHT}"))
        } else if self.rate_limit.is_some_and(|rate| !(1..=MAX_RATE).contains(&rate)) {
            ("rate_limit", format!("must be from 1 to {MAX_RATE} a second, or not set for no limit"))
        } else if self.timeout.0 < Duration::from_millis(1) || self.timeout > MAX_TIMEOUT {
            ("timeout", format!("must be from 1ms to {MAX_TIMEOUT}"))
        } else if self.retry_schedule.len() > MAX_RETRIES
            || self.retry_schedule.iter().any(|d| *d > MAX_DELAY)
        {
            ("retry_schedule", format!("may have {MAX_RETRIES} delays at most, of {MAX_DELAY} at most"))
        } else if self.expires_after.is_some_and(|life| life < LIFETIMES[0] || life > LIFETIMES[1]) {
            (
                "expires_after",
                format!("must be from {} to {}, or not set for never", LIFETIMES[0], LIFETIMES[1]),
            )
        } else {
            return Ok(());
        };
        Err(InputError::invalid(format!("delivery.{field}"), problem))
    }
}
