//! Where a consumer is in one partition, and where it starts when it is given one. No I/O.
//!
//! The position is kept in two places: as the consumer group's *commit* in Kafka, and as a *row* of
//! `kafka_offsets` in Postgres. If a failover loses events it loses their row too, so they are read again.

use std::ops::Range;

use uuid::Uuid;

use crate::store::events::offsets::StoredOffset;

/// An offset that is committed to the group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Commit {
    pub offset: i64,
    pub mark: Mark,
}

/// What a hub writes in a commit's metadata, to name its database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// With the offset at which this database began the partition.
    Ours { began: i64 },
    /// A hub with another database, or another program, is or was in this group.
    Theirs,
    /// As after an operator's reset.
    None,
}

const MARK: &str = "streaming-hub database=";

impl Commit {
    pub fn read(offset: i64, metadata: &str, database: Uuid) -> Self {
        let began =
            metadata.strip_prefix(&format!("{MARK}{database} began=")).and_then(|began| began.parse().ok());
        let mark = match began {
            Some(began @ 0..) => Mark::Ours { began },
            _ if metadata.starts_with(MARK) => Mark::Theirs,
            _ => Mark::None,
        };
        Self { offset, mark }
    }

    pub fn metadata(&self, database: Uuid) -> String {
        match self.mark {
            Mark::Ours { began } => format!("{MARK}{database} began={began}"),
            Mark::Theirs | Mark::None => String::new(),
        }
    }
}

/// Every record from `began` up to `next` is in the database, or has been counted as lost.
#[derive(Debug, Default)]
pub struct Position {
    next: i64,
    /// `None` until the first offset of a partition that has no commit is known.
    began: Option<i64>,
    /// `None` if the broker gives none.
    topic_id: Option<Uuid>,
    /// The topic may have been made again since its id was read.
    is_id_stale: bool,
    /// The group's commit, when it was last read.
    seen: Option<Commit>,
    /// The offset in the database's row, once this owner has written it.
    saved: Option<i64>,
    /// The row's offset, if reading starts at the first record because the row may be for an earlier topic of
    /// this name. It shows what was deleted unread meanwhile.
    unused_row: Option<i64>,
    /// An offset that the broker did not have. librdkafka went on from the first one that it has.
    out_of_range: Option<i64>,
    /// Deleted offsets. `next` jumps over them once the records that were fetched earlier are stored.
    deleted: Range<i64>,
    /// No record before this offset counts as lost: it is stored, or it has been counted.
    accounted: i64,
    /// Lost records that the row does not count yet.
    unsaved_loss: i64,
}

/// The result of comparing a position with the offsets that the broker has.
#[derive(Debug, PartialEq)]
pub enum LogCheck {
    Intact,
    Lost(Range<i64>),
    /// The log now ends before our position, so it must be read again from its start.
    Shrunk,
}

impl Position {
    /// Where to start in a newly assigned partition of the topic with this id.
    pub fn assigned(commit: Option<Commit>, row: Option<StoredOffset>, topic_id: Option<Uuid>) -> Self {
        let is_same_topic = row.and_then(|row| Some(row.topic_id? == topic_id?));
        let row = row.filter(|_| is_same_topic != Some(false));
        let unknown = Self { seen: commit, topic_id, ..Self::default() };
        match (commit, row) {
            // After a failover the database may be behind the group, so start at the lower of the two.
            (Some(Commit { offset, mark: Mark::Ours { began } }), row) => {
                let next = offset.min(row.map_or(began, |row| row.next));
                Self {
                    next,
                    began: Some(began.min(next)),
                    accounted: row.map_or(0, |row| row.next),
                    ..unknown
                }
            }
            // An operator has moved the group.
            (Some(Commit { offset, mark: Mark::None }), _) => {
                Self { next: offset, began: Some(offset), ..unknown }
            }
            // Kafka forgets the commits of a group that is away for long, and another hub's say nothing of ours.
            (_, Some(StoredOffset { next, began, .. })) if is_same_topic == Some(true) => {
                Self { next, began: Some(began), accounted: next, ..unknown }
            }
            (_, row) => Self { unused_row: row.map(|row| row.next), ..unknown },
        }
    }

    /// `None` stands for the first offset that the broker has.
    pub fn next(&self) -> Option<i64> {
        self.began.map(|_| self.next)
    }

    /// The record at this offset has been read, and is not stored yet.
    pub fn note_read(&mut self, offset: i64) {
        if offset < self.next {
            (self.accounted, self.deleted) = (offset, 0..0);
        }
        self.began = Some(self.began.map_or(offset, |began| began.min(offset)));
        self.next = offset;
    }

    /// Nothing before this offset is left to store.
    pub fn note_stored_before(&mut self, offset: i64) {
        self.next = self.next.max(offset);
        if self.deleted.contains(&self.next) {
            self.next = self.deleted.end;
        }
    }

    pub fn note_out_of_range(&mut self, offset: i64) {
        self.out_of_range.get_or_insert(offset);
    }

    /// Whether [`Self::check_log`] must be called before anything is committed.
    pub fn needs_log_check(&self) -> bool {
        self.began.is_none() || self.is_id_stale || self.unused_row.is_some() || self.out_of_range.is_some()
    }

    /// Takes the topic's present id, if reading has begun again. Until then the old id stays, or a row would claim
    /// the old topic's offsets for the new one.
    pub fn note_topic_id(&mut self, id: Option<Uuid>) {
        if std::mem::take(&mut self.is_id_stale) {
            (self.topic_id, self.saved) = (id, None);
        }
    }

    /// Compares the position with `log`, the offsets that the broker has, to find records that are gone.
    pub fn check_log(&mut self, log: Range<i64>) -> LogCheck {
        if self.began.is_none() {
            self.begin_again(log.start);
        }
        if let Some((row, began)) = self.unused_row.take().zip(self.began) {
            return self.count_as_lost(row..began);
        }
        let Some(missed) = self.out_of_range.take() else { return LogCheck::Intact };
        if missed > log.end && self.next > log.end {
            self.begin_again(log.start);
            self.is_id_stale = true;
            return LogCheck::Shrunk;
        }
        let lost = missed.max(self.accounted)..log.start;
        (self.accounted, self.deleted) = (self.accounted.max(log.start), missed..log.start);
        self.note_stored_before(self.next);
        self.count_as_lost(lost)
    }

    fn count_as_lost(&mut self, lost: Range<i64>) -> LogCheck {
        if lost.is_empty() {
            return LogCheck::Intact;
        }
        self.unsaved_loss += lost.end - lost.start;
        LogCheck::Lost(lost)
    }

    /// Records the group's current commit, and returns whether the topic has been deleted.
    ///
    /// librdkafka reads on from its old offset in a topic that was recreated, and would skip the first
    /// records. The sign of it is that Kafka drops a group's commits together with their topic.
    pub fn note_group_commit(&mut self, commit: Option<Commit>) -> bool {
        let has_vanished = std::mem::replace(&mut self.seen, commit).is_some() && commit.is_none();
        if has_vanished {
            self.begin_again(0);
            self.is_id_stale = true;
        }
        has_vanished
    }

    fn begin_again(&mut self, first: i64) {
        (self.next, self.began, self.accounted) = (first, Some(first), first);
        (self.out_of_range, self.deleted) = (None, 0..0);
    }

    /// What is still to be written to Postgres: the offset, and how many records were lost.
    pub fn unsaved(&self) -> Option<(StoredOffset, i64)> {
        let differs = self.saved != Some(self.next) || self.unsaved_loss > 0;
        let offset = StoredOffset { next: self.next, began: self.began?, topic_id: self.topic_id };
        (differs && !self.needs_log_check()).then_some((offset, self.unsaved_loss))
    }

    pub fn note_saved(&mut self) {
        (self.saved, self.unsaved_loss) = (Some(self.next), 0);
    }

    /// What to commit to the group. `None` until the row is written, so that a commit is never ahead of it.
    pub fn commit(&self) -> Option<Commit> {
        let is_saved = !self.needs_log_check() && self.unsaved().is_none();
        is_saved.then_some(Commit { offset: self.next, mark: Mark::Ours { began: self.began? } })
    }

    pub fn is_committed(&self) -> bool {
        self.seen.is_some() && self.seen == self.commit()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::event::testing::seeded;

    const TOPIC: Option<Uuid> = Some(Uuid::from_u128(7));

    fn own(offset: i64, began: i64) -> Option<Commit> {
        Some(Commit { offset, mark: Mark::Ours { began } })
    }

    fn row(next: i64, topic_id: Option<Uuid>) -> Option<StoredOffset> {
        Some(StoredOffset { next, began: 0, topic_id })
    }

    #[test]
    fn the_row_counts_unless_an_operator_moved_the_group_or_the_topic_is_another() {
        let [reset, theirs] = [Mark::None, Mark::Theirs].map(|mark| Some(Commit { offset: 100, mark }));
        let earlier = Some(Uuid::from_u128(6));
        for (commit, row, start) in [
            (own(100, 10), row(50, TOPIC), Some(50)),
            (own(100, 10), row(50, None), Some(50)),
            (own(100, 10), row(120, TOPIC), Some(100)),
            (own(100, 10), row(50, earlier), Some(10)),
            (own(100, 10), None, Some(10)),
            (reset, row(50, TOPIC), Some(100)),
            (reset, None, Some(100)),
            (theirs, row(50, TOPIC), Some(50)),
            (theirs, row(120, TOPIC), Some(120)),
            (theirs, row(50, earlier), None),
            (theirs, row(50, None), None),
            (theirs, None, None),
            (None, row(50, TOPIC), Some(50)),
            (None, row(50, earlier), None),
            (None, row(50, None), None),
        ] {
            assert_eq!(Position::assigned(commit, row, TOPIC).next(), start, "{commit:?} {row:?}");
        }
    }

    #[test]
    fn a_mark_is_read_back_only_by_its_database() {
        let (ours, theirs) = (Uuid::from_u128(1), Uuid::from_u128(2));
        let mark = own(9, 4).unwrap().metadata(ours);
        assert_eq!(Some(Commit::read(9, &mark, ours)), own(9, 4));
        assert_eq!(Commit::read(9, &mark, theirs).mark, Mark::Theirs);
        assert_eq!(Commit::read(9, &mark.replace("=4", "=-2"), ours).mark, Mark::Theirs);
        assert_eq!(Commit::read(9, "", ours).mark, Mark::None);
    }

    #[test]
    fn deleted_records_are_counted_once_and_stored_ones_never() {
        let mut position = Position::assigned(own(10, 0), row(14, TOPIC), TOPIC);
        position.note_out_of_range(10);
        assert_eq!(position.check_log(20..30), LogCheck::Lost(14..20));
        position.note_out_of_range(10);
        assert_eq!(position.unsaved(), None);
        assert_eq!(position.check_log(20..30), LogCheck::Intact);
        assert_eq!(position.unsaved(), row(20, TOPIC).zip(Some(6)));

        // Records 20 to 22 were fetched before the deletion, and are still to be stored.
        position.note_out_of_range(23);
        assert_eq!((position.check_log(28..30), position.next()), (LogCheck::Lost(23..28), Some(20)));
        position.note_stored_before(23);
        assert_eq!(position.unsaved(), row(28, TOPIC).zip(Some(11)));
    }

    #[test]
    fn the_row_shows_a_loss_when_the_groups_commit_has_expired() {
        assert_eq!(
            Position::assigned(None, row(100, None), TOPIC).check_log(120..130),
            LogCheck::Lost(100..120)
        );
        assert_eq!(Position::assigned(None, row(100, None), TOPIC).check_log(0..30), LogCheck::Intact);
        assert_eq!(Position::assigned(None, None, TOPIC).check_log(120..130), LogCheck::Intact);
    }

    #[test]
    fn a_log_that_begins_again_is_read_from_its_start() {
        let mut position = Position::assigned(own(50, 40), row(50, TOPIC), TOPIC);
        position.note_out_of_range(50);
        assert_eq!((position.check_log(0..3), position.next()), (LogCheck::Shrunk, Some(0)));

        let mut position = Position::assigned(own(50, 40), row(50, TOPIC), TOPIC);
        assert!(position.note_group_commit(None) && !position.note_group_commit(None));
        assert_eq!(position.unsaved(), None);
        let new_topic = Some(Uuid::from_u128(8));
        position.note_topic_id(new_topic);
        assert_eq!(position.unsaved(), row(0, new_topic).zip(Some(0)));
        position.note_saved();
        assert_eq!(position.commit(), own(0, 0));
    }

    proptest! {
        #![proptest_config(seeded(512))]

        /// The database is the set of stored offsets and the row. Any step may be followed by a crash.
        #[test]
        fn no_crash_restore_or_other_hub_leaves_a_hole(steps in proptest::collection::vec(0..9u8, 0..80)) {
            let mut database = (std::collections::BTreeSet::new(), None);
            let (mut backup, mut group, mut position) = (database.clone(), None, Position::assigned(None, None, TOPIC));
            for step in steps {
                position.check_log(5..1000);
                let next = position.next().unwrap();
                prop_assert!((5..next).all(|offset| database.0.contains(&offset)));
                match step {
                    0 | 1 => {
                        position.note_read(next);
                        database.0.insert(next);
                        position.note_stored_before(next + 1);
                    }
                    2 => if let Some((offset, _)) = position.unsaved() {
                        database.1 = Some(offset);
                        position.note_saved();
                    }
                    3 => group = position.commit().or(group),
                    4 => backup = database.clone(),
                    5 => position = Position::assigned(group, database.1, TOPIC),
                    // Another hub reads on for a while, or the group's commits expire.
                    6 | 7 => {
                        group = (step == 6).then_some(Commit { offset: next + 9, mark: Mark::Theirs });
                        position = Position::assigned(group, database.1, TOPIC);
                    }
                    _ => {
                        database = backup.clone();
                        position = Position::assigned(group, database.1, TOPIC);
                    }
                }
            }
        }
    }
}
