//! What happens to a job after an attempt: its [`Verdict`] and the retry schedule give the stored [`Outcome`].

use std::time::Duration;

use crate::{sink::SendStatus, store::Outcome, time::duration::Span};

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The sink had the message, and this is its answer.
    Sink(SendStatus),
    /// A match plugin said no, or the operator withholds the type.
    Skipped,
    /// A plugin failed, and nothing was sent. That says nothing about the sink.
    PluginFailed,
    /// Retention dropped the event, it was erased, or the job is past `expires_after`.
    Expired,
    /// The lane called it off before it was sent. It does not count as an attempt.
    Withdrawn,
    /// The hub could not load a plugin, or make sure of the sink. It does not count as an attempt, and the lane waits a while.
    Postponed,
    /// The operator's transform or a converter failed. It does not count as an attempt, and the job waits for this long.
    Held(Duration),
}

impl Verdict {
    pub const DELIVERED: Self = Self::Sink(SendStatus::Accepted);
    pub const GONE: Self = Self::Sink(SendStatus::Gone);

    /// If the sink refused the job, how long it asked to be left alone.
    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::Sink(SendStatus::Refused { retry_after }) => Some(retry_after.unwrap_or_default()),
            Self::Sink(SendStatus::Throttled(wait)) => Some(wait),
            _ => None,
        }
    }

    /// If it does not count as an attempt, how long its job waits.
    pub fn uncounted(self) -> Option<Duration> {
        match self {
            Self::Withdrawn | Self::Postponed => Some(Duration::ZERO),
            Self::Held(delay) => Some(delay),
            Self::Sink(_) | Self::Skipped | Self::PluginFailed | Self::Expired => None,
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
        Verdict::DELIVERED => return Next::Settle(Outcome::Delivered),
        Verdict::Skipped => return Next::Settle(Outcome::Skipped),
        Verdict::PluginFailed | Verdict::Sink(SendStatus::Unshaped) => Duration::ZERO,
        Verdict::Expired => return Next::Settle(Outcome::Expired),
        Verdict::Sink(SendStatus::Unfit) => return Next::Settle(Outcome::Failed),
        // After a 410, the job waits for the subscription to be resumed.
        Verdict::GONE | Verdict::Withdrawn | Verdict::Postponed => {
            return Next::Retry { delay: Duration::ZERO, spent };
        }
        Verdict::Held(delay) => return Next::Retry { delay, spent },
        Verdict::Sink(SendStatus::Refused { .. } | SendStatus::Throttled(_)) => {
            verdict.retry_after().unwrap_or_default()
        }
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
            let status = SendStatus::Refused { retry_after: retry_after.map(Duration::from_secs) };
            assert_eq!(decide(Verdict::Sink(status), &schedule, spent, free, jitter), expected);
        }
        assert_eq!(decide(Verdict::GONE, &[], 0, false, 0.0), retry(0, 0));
    }
}
