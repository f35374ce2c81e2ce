//! Spreads busy lanes over the replicas.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use uuid::Uuid;

use crate::{store::Busy, subscription::LaneId};

/// A lane counts toward its owner's load for this long after it was last seen to have a job.
const ACTIVE_FOR: Duration = Duration::from_secs(5);

/// Tells the lanes that have work from those that are only kept. It has each lane's tail at the last full
/// sweep, and when the lane last had work.
#[derive(Default)]
pub struct Activity(HashMap<LaneId, (i64, Option<Instant>)>);

impl Activity {
    /// `all` are the lanes of a full sweep.
    pub fn update(&mut self, all: &[Busy], now: Instant) {
        let update = |Busy { watermark, cursor, .. }: &Busy| {
            let (tail, last_work) = self.0.get(&watermark.lane).copied().unwrap_or((watermark.tail, None));
            let has_work = tail.min(*cursor) < watermark.tail;
            let last_work = if has_work { Some(now) } else { last_work.filter(|at| now - *at < ACTIVE_FOR) };
            (watermark.lane, (watermark.tail, last_work))
        };
        self.0 = all.iter().map(update).collect();
    }

    pub fn is_active(&self, lane: LaneId) -> bool {
        self.0.get(&lane).is_some_and(|(_, last_work)| last_work.is_some())
    }
}

/// Given how many active lanes this replica and each other one has: who should get some, and how many.
/// Only the fullest gives, so that several do not flood the same newcomer.
pub fn surplus(me: Uuid, mine: usize, others: &[(Uuid, usize)]) -> Option<(Uuid, usize)> {
    let (successor, fewest) = others.iter().copied().min_by_key(|(id, lanes)| (*lanes, *id))?;
    let is_fullest = others.iter().all(|(id, lanes)| (*lanes, *id) < (mine, me));
    Some((successor, mine.saturating_sub(fewest) / 2)).filter(|(_, count)| is_fullest && *count > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_is_active_with_a_backlog_and_for_a_while_after_a_job() {
        let (mut activity, lane, start) = (Activity::default(), LaneId(1), Instant::now());
        for (second, cursor, tail, is_active) in [
            (0, 3, 3, false),
            (1, 4, 4, true),
            (5, 4, 4, true),
            (7, 4, 4, false),
            (8, 4, 9, true),
            (60, 5, 9, true),
        ] {
            let watermark = crate::store::Watermark { lane, tail, generation: 0 };
            activity.update(
                &[Busy { watermark, cursor, epoch: 1, owner: None }],
                start + Duration::from_secs(second),
            );
            assert_eq!(activity.is_active(lane), is_active, "at second {second}");
        }
    }

    #[test]
    fn the_fullest_gives_half_the_difference_to_the_emptiest() {
        let [me, a, b] = [1, 2, 3].map(Uuid::from_u128);
        assert_eq!(surplus(me, 10, &[(a, 4), (b, 0)]), Some((b, 5)));
        assert_eq!(surplus(me, 10, &[(a, 11), (b, 0)]), None);
        assert_eq!(surplus(me, 1, &[(a, 0)]), None);
        assert_eq!(surplus(me, 10, &[]), None);
    }
}
