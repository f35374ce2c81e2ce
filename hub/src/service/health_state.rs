//! Decides a subscription's `state`, and says why. No I/O.

use std::time::Duration;

use crate::{subscription::keyword, time::duration::Span};

/// An active subscription is behind once a job has waited this long.
const BEHIND_AFTER: Span = Span::seconds(3600);

keyword!(HealthState { Idle = "idle", Healthy = "healthy", Degraded = "degraded", Failing = "failing" });

/// What a subscription's state depends on.
#[derive(Default)]
pub(super) struct Signs<'a> {
    /// Oldest first, with `+` for a success and `-` for a failure.
    pub attempts: &'a str,
    pub failed_within_a_day: bool,
    /// A pull subscription has no attempts, only acknowledgements.
    pub is_acknowledged: bool,
    /// Why jobs cannot even be tried.
    pub hold: Option<&'a str>,
    /// Why nothing may be sent for now.
    pub wait: Option<&'a str>,
    /// A recent failure of the filters as they are now.
    pub filter_error: Option<&'a str>,
    pub outstanding: i64,
    /// The age of the oldest job, unless the subscription is stopped or replays old events.
    pub oldest_age: Duration,
}

impl Signs<'_> {
    /// The state, and the reason for one that is `degraded` or `failing`.
    pub fn state(&self) -> (HealthState, Option<String>) {
        if let Some(reason) = self.why_failing() {
            (HealthState::Failing, Some(reason))
        } else if let Some(reason) = self.why_degraded() {
            (HealthState::Degraded, Some(reason))
        } else if self.attempts.is_empty() && !self.is_acknowledged {
            (HealthState::Idle, None)
        } else {
            (HealthState::Healthy, None)
        }
    }

    fn why_failing(&self) -> Option<String> {
        if let Some(hold) = self.hold {
            return Some(format!("jobs are held: {hold}"));
        }
        let latest = &self.attempts[self.attempts.len().saturating_sub(10)..];
        let mostly_fails = latest.matches('-').count() * 2 > latest.len() && !latest.ends_with("+++");
        (latest.ends_with("---") || mostly_fails).then(|| "most of the latest attempts failed".into())
    }

    fn why_degraded(&self) -> Option<String> {
        let failures = self.attempts.matches('-').count();
        let often_fails = self.failed_within_a_day && failures * 10 > self.attempts.len();
        if let Some(wait) = self.wait {
            Some(format!("nothing is sent for now: {wait}"))
        } else if self.attempts.ends_with('-') || often_fails {
            Some("some of the latest attempts failed".into())
        } else if let Some(error) = self.filter_error {
            Some(error.into())
        } else if self.outstanding > 0 {
            Some(format!("jobs that gave up have not been sent since: {}", self.outstanding))
        } else if self.oldest_age > BEHIND_AFTER.0 {
            Some(format!("a job has waited for over {BEHIND_AFTER}"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{HealthState::*, *};

    #[test]
    fn the_state_follows_the_recent_attempts() {
        for (attempts, failed_within_a_day, expected) in [
            ("", false, Idle),
            ("+", false, Healthy),
            ("-", true, Failing),
            ("+++++++++---", false, Failing),
            ("++++++++++++++++++++-", false, Degraded),
            ("---------+---------+", true, Failing),
            ("------------+++", true, Degraded),
            ("-+-+-+", true, Degraded),
            ("-+-+-+", false, Healthy),
            ("-++++++++", true, Degraded),
            ("-+++++++++", true, Healthy),
        ] {
            let signs = Signs { attempts, failed_within_a_day, ..Signs::default() };
            assert_eq!(signs.state().0, expected, "{attempts}");
        }
    }

    #[test]
    fn successes_do_not_hide_events_that_are_held_lost_or_late() {
        let well = || Signs { attempts: "+++", ..Signs::default() };
        for (signs, expected) in [
            (Signs { hold: Some("why"), ..well() }, Failing),
            (Signs { wait: Some("why"), ..well() }, Degraded),
            (Signs { filter_error: Some("why"), ..well() }, Degraded),
            (Signs { outstanding: 1, ..well() }, Degraded),
            (Signs { oldest_age: Duration::from_secs(3601), ..well() }, Degraded),
            (Signs { oldest_age: Duration::from_secs(3600), ..well() }, Healthy),
        ] {
            let (state, reason) = signs.state();
            assert_eq!((state, reason.is_some()), (expected, expected != Healthy));
        }
    }
}
