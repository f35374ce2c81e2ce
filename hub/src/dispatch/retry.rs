//! What happens to a job after an attempt.

use std::time::Duration;

use crate::{sink::SendStatus, store::progress::Outcome, time::duration::Span};

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Delivered,
    /// A match plugin said no.
    Skipped,
    /// A plugin failed, and nothing was sent. That says nothing about the sink.
    Faulted,
    /// Retention dropped the event.
    Expired,
    /// The sink did not take it.
    Refused {
        retry_after: Option<Duration>,
    },
    /// The sink did not take it, and asked for nothing at all to be sent for this long.
    Throttled(Duration),
    /// The sink asked for no more. The job waits for the subscription to be resumed.
    Gone,
    /// The sink can never take this event. That says nothing about the others.
    Unfit,
    /// The lane called it off before it was sent. It does not count as an attempt.
    Withdrawn,
    /// The hub could not load a plugin. It does not count as an attempt, and the lane waits a while.
    Postponed,
}

impl From<SendStatus> for Verdict {
    fn from(status: SendStatus) -> Self {
        match status {
            SendStatus::Accepted => Self::Delivered,
            SendStatus::Refused { retry_after } => Self::Refused { retry_after },
            SendStatus::Throttled(wait) => Self::Throttled(wait),
            SendStatus::Gone => Self::Gone,
            SendStatus::Unfit => Self::Unfit,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Settle(Outcome),
    Retry { delay: Duration, spent: u32 },
}

/// `spent` counts the schedule's delays that are used up, and a `free` attempt uses none.
/// `jitter` is from 0 to 1, and adds up to a tenth.
pub fn decide(verdict: Verdict, schedule: &[Span], spent: u32, free: bool, jitter: f64) -> Next {
    let at_least = match verdict {
        Verdict::Delivered => return Next::Settle(Outcome::Delivered),
        Verdict::Skipped => return Next::Settle(Outcome::Skipped),
        Verdict::Faulted => Duration::ZERO,
        Verdict::Expired => return Next::Settle(Outcome::Expired),
        Verdict::Unfit => return Next::Settle(Outcome::Failed),
        Verdict::Gone | Verdict::Withdrawn | Verdict::Postponed => {
            return Next::Retry { delay: Duration::ZERO, spent };
        }
        Verdict::Refused { retry_after } => retry_after.unwrap_or_default(),
        Verdict::Throttled(wait) => wait,
    };
    match schedule.get(spent as usize) {
        _ if free => Next::Retry { delay: at_least, spent },
        Some(Span(delay)) => {
            Next::Retry { delay: at_least.max(delay.mul_f64(1.0 + jitter / 10.0)), spent: spent + 1 }
        }
        None => Next::Settle(Outcome::Failed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_follows_the_schedule_and_retry_after() {
        let schedule = [Span::seconds(10), Span::seconds(100)];
        let retry = |seconds, spent| Next::Retry { delay: Duration::from_secs(seconds), spent };
        for (retry_after, spent, free, jitter, expected) in [
            (None, 0, false, 0.0, retry(10, 1)),
            (None, 1, false, 1.0, retry(110, 2)),
            (None, 2, false, 0.0, Next::Settle(Outcome::Failed)),
            (Some(60), 0, false, 0.0, retry(60, 1)),
            (Some(60), 1, false, 0.0, retry(100, 2)),
            (None, 2, true, 0.0, retry(0, 2)),
            (Some(60), 2, true, 0.0, retry(60, 2)),
        ] {
            let verdict = Verdict::Refused { retry_after: retry_after.map(Duration::from_secs) };
            assert_eq!(decide(verdict, &schedule, spent, free, jitter), expected);
        }
        assert_eq!(decide(Verdict::Gone, &[], 0, false, 0.0), retry(0, 0));
    }
}
