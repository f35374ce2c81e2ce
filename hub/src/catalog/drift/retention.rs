//! Whether the broker has deleted, or is about to delete, records that the hub has not read. No I/O.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

/// Lag nears a topic's retention once it has used this share of it.
pub const NEAR: f64 = 0.8;

/// A topic's `retention.ms` and `retention.bytes`. `None` is no limit.
#[derive(Clone, Copy)]
pub struct Retention {
    pub ms: Option<i64>,
    pub bytes: Option<i64>,
}

/// The offsets of one partition.
pub struct Offsets {
    pub first: i64,
    pub end: i64,
    /// The next offset that the group will read, if it has committed any.
    pub committed: Option<i64>,
    /// The records before this offset have lived for [`NEAR`] of `retention.ms`.
    pub old_before: Option<i64>,
}

pub struct Topic {
    pub name: String,
    pub partitions: Vec<Offsets>,
    pub retention: Result<Retention, UnknownRetention>,
}

/// Why a topic's retention is not known.
#[derive(Debug, thiserror::Error)]
pub enum UnknownRetention {
    #[error("does the hub have DescribeConfigs on it?")]
    Refused,
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BreachStatus {
    /// Unread records have been deleted.
    Passed,
    /// The oldest unread record has used 80% of the retention.
    Nearing,
    /// The broker does not tell the retention.
    Unknown,
}

#[derive(Serialize, ToSchema)]
pub struct RetentionBreach {
    pub topic: String,
    pub status: BreachStatus,
    /// Records that the broker still has and the hub has not read.
    pub lag: i64,
    /// Records that were deleted unread. They count until a day after the hub has moved past them.
    pub lost: i64,
    pub retention_ms: Option<i64>,
    pub detail: String,
}

impl Offsets {
    fn position(&self) -> i64 {
        self.committed.unwrap_or_default().max(self.first)
    }

    fn lag(&self) -> i64 {
        (self.end - self.position()).max(0)
    }

    /// The broker gives no sizes. So a log that is being trimmed counts as full, and records stand in for bytes.
    fn is_near(&self, retention: Retention) -> bool {
        let is_old = self.old_before.is_some_and(|offset| self.position() < offset);
        let is_full = retention.bytes.is_some() && self.first > 0;
        self.lag() > 0 && (is_old || (is_full && self.lag() as f64 >= NEAR * (self.end - self.first) as f64))
    }
}

/// `lost` has, by topic, the deleted records that the consumers have already moved past.
pub fn breaches(topics: &[Topic], mut lost: BTreeMap<String, i64>) -> Vec<RetentionBreach> {
    let followed =
        topics.iter().filter_map(|topic| topic.breach(lost.remove(&topic.name).unwrap_or_default()));
    let mut breaches = Vec::from_iter(followed);
    // The remaining losses are in dead-letter topics, or in topics that have been deleted.
    breaches.extend(lost.into_iter().filter_map(|(name, lost)| {
        Topic { name, partitions: Vec::new(), retention: Ok(Retention { ms: None, bytes: None }) }
            .breach(lost)
    }));
    breaches
}

impl Topic {
    fn breach(&self, already_lost: i64) -> Option<RetentionBreach> {
        let parts = || self.partitions.iter();
        let not_yet_counted: i64 =
            parts().filter_map(|part| Some((part.first - part.committed?).max(0))).sum();
        let lost = already_lost + not_yet_counted;
        let (status, detail) = match &self.retention {
            _ if lost > 0 => {
                (BreachStatus::Passed, format!("{lost} records were deleted before the hub read them"))
            }
            Err(why) => {
                (BreachStatus::Unknown, format!("the broker did not tell the topic's retention: {why}"))
            }
            Ok(retention) if parts().any(|part| part.is_near(*retention)) => (
                BreachStatus::Nearing,
                format!("unread records have used {}% of the retention", NEAR * 100.0),
            ),
            Ok(_) => return None,
        };
        let retention_ms = self.retention.as_ref().ok().and_then(|retention| retention.ms);
        let lag = parts().map(Offsets::lag).sum();
        Some(RetentionBreach { topic: self.name.clone(), status, lag, lost, retention_ms, detail })
    }
}

#[cfg(test)]
mod tests {
    use super::{BreachStatus::*, *};

    #[test]
    fn a_breach_is_told_from_offsets_and_retention() {
        let (by_age, by_size) = (Some((Some(1000), None)), Some((None, Some(1000))));
        for (first, committed, old_before, retention, expected) in [
            (10, Some(4), None, by_age, Some((Passed, 90, 6))),
            (10, Some(4), None, None, Some((Passed, 90, 6))),
            (10, Some(100), None, None, Some((Unknown, 0, 0))),
            (10, Some(50), Some(51), by_age, Some((Nearing, 50, 0))),
            (10, Some(50), Some(50), by_age, None),
            (10, Some(100), Some(101), by_age, None),
            (10, None, Some(11), by_age, Some((Nearing, 90, 0))),
            (10, None, Some(10), by_age, None),
            (10, Some(28), None, by_size, Some((Nearing, 72, 0))),
            (10, Some(29), None, by_size, None),
            (0, Some(0), None, by_size, None),
        ] {
            let topic = Topic {
                name: "t".into(),
                partitions: vec![Offsets { first, end: 100, committed, old_before }],
                retention: retention
                    .map(|(ms, bytes)| Retention { ms, bytes })
                    .ok_or(UnknownRetention::Refused),
            };
            let found = topic.breach(0).map(|breach| (breach.status, breach.lag, breach.lost));
            assert_eq!(found, expected, "{first} {committed:?} {old_before:?}");
        }
    }
}
