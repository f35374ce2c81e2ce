//! The log lines about subscriptions in trouble, and the bound on how many there are.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::retry::Verdict;
use crate::{
    store::{Attempt, Outcome, readable_part},
    subscription::{LaneId, Subscription},
    tenant::TenantId,
};

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_TENANT: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Line {
    Failing,
    Recovered,
    GaveUp,
    BreakerOpened,
    BreakerClosed,
    PluginNotLoaded,
    Unreadable,
}

impl Line {
    /// For one subscription. A relapse is logged too, or the log would end on a recovery that did not last.
    fn most_per_period(self) -> usize {
        if self == Self::Failing { 2 } else { 1 }
    }
}

/// Counts this replica's lines in the current period.
#[derive(Default)]
pub struct LogLimit(Mutex<Period>);

#[derive(Default)]
struct Period {
    ends: Option<Instant>,
    logged: HashMap<TenantId, Vec<(LaneId, Line)>>,
}

impl LogLimit {
    /// Whether the line may be logged now. If so, it is counted.
    pub fn allows(&self, tenant: &TenantId, lane: LaneId, line: Line, now: Instant) -> bool {
        let mut period = self.0.lock();
        if period.ends.is_none_or(|end| end <= now) {
            *period = Period { ends: Some(now + PERIOD), logged: HashMap::new() };
        }
        let logged = period.logged.entry(tenant.clone()).or_default();
        let is_allowed = logged.len() < LINES_PER_TENANT
            && logged.iter().filter(|earlier| **earlier == (lane, line)).count() < line.most_per_period();
        logged.extend(is_allowed.then_some((lane, line)));
        is_allowed
    }
}

/// Why an attempt did not succeed, for logs and traces. A plugin's message may quote the event's data.
pub fn cause(verdict: Verdict, attempt: &Attempt) -> Option<&str> {
    match verdict {
        Verdict::PluginFailed => Some("a plugin failed"),
        Verdict::DELIVERED => None,
        _ => attempt.error.as_deref().map(readable_part),
    }
}

/// What the log last said of one lane.
pub struct LaneLog {
    pub is_failing: bool,
    pub is_breaker_open: bool,
}

impl LaneLog {
    /// A change that the limit holds back is logged with a later attempt, if it still holds then.
    pub fn note_attempt(
        &mut self,
        limit: &LogLimit,
        of: &Subscription,
        sequence: i64,
        outcome: Outcome,
        cause: Option<&str>,
    ) {
        let Subscription { id, tenant, lane, .. } = of;
        let allows = |line| limit.allows(tenant, *lane, line, Instant::now());
        if let Some(error) = cause {
            tracing::debug!(subscription = %id, %tenant, sequence, error, "a send failed");
        }
        match outcome {
            Outcome::Retry | Outcome::Failed if !self.is_failing && allows(Line::Failing) => {
                self.is_failing = true;
                tracing::warn!(subscription = %id, %tenant, cause, "a subscription began to fail");
            }
            Outcome::Delivered if self.is_failing && allows(Line::Recovered) => {
                self.is_failing = false;
                tracing::info!(subscription = %id, %tenant, "a subscription recovered");
            }
            _ => {}
        }
        if matches!(outcome, Outcome::Failed | Outcome::Expired) && allows(Line::GaveUp) {
            tracing::warn!(subscription = %id, %tenant, sequence, cause, "a subscription gave up on a job");
        }
    }

    pub fn note_breaker(&mut self, limit: &LogLimit, of: &Subscription, is_open: bool, cause: Option<&str>) {
        let Subscription { id, tenant, lane, .. } = of;
        let allows = |line| limit.allows(tenant, *lane, line, Instant::now());
        match (std::mem::replace(&mut self.is_breaker_open, is_open), is_open) {
            (false, true) if allows(Line::BreakerOpened) => {
                tracing::warn!(subscription = %id, %tenant, cause, "the breaker opened");
            }
            (true, false) if allows(Line::BreakerClosed) => {
                tracing::info!(subscription = %id, %tenant, "the breaker closed");
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subscription_and_each_tenant_has_its_own_bound() {
        let (limit, start) = (LogLimit::default(), Instant::now());
        let allowed = |tenant, lanes: std::ops::Range<i64>, line, now| {
            let tries = lanes.flat_map(|lane| [lane; 5]);
            tries.filter(|lane| limit.allows(&TenantId::stored(tenant), LaneId(*lane), line, now)).count()
        };
        assert_eq!(allowed("a", 0..1, Line::Failing, start), 2);
        assert_eq!(allowed("a", 0..1, Line::Recovered, start), 1);
        assert_eq!(allowed("a", 0..1000, Line::GaveUp, start), LINES_PER_TENANT - 3);
        assert_eq!(allowed("b", 1000..1001, Line::GaveUp, start), 1);
        assert_eq!(allowed("a", 0..1, Line::GaveUp, start + PERIOD), 1);
    }
}
