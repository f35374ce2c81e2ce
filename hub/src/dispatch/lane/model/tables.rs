//! What `store::lanes` does in SQL.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::NaiveDate;
use tokio::time::Instant;

use crate::{
    store::{BreakerState, Checkpoint, Job, LogPage, Outcome, Probe, Progress, ReadLimit, RetryPage},
    subscription::{BatchLimits, Ordering},
};

pub struct Row {
    subject: Option<i64>,
    pub due: Option<Instant>,
    spent: u32,
    tried: bool,
    pub scheduled_at: Option<Instant>,
    not_before: Option<Instant>,
    was_answered: bool,
    returns: u32,
}

impl Row {
    fn is_early(&self, now: Instant) -> bool {
        self.scheduled_at > Some(now)
    }
}

#[derive(Default)]
pub struct Tables {
    pub jobs: Vec<Job>,
    pub week: NaiveDate,
    pub cursor: i64,
    pub done_retry_generation: i64,
    pub breaker: BreakerState,
    pub retries: BTreeMap<i64, Row>,
    pub settled: BTreeMap<i64, Outcome>,
    pub ready: bool,
    pub wake_at: Option<Instant>,
    /// Its end, and the `reset_generation` that it belongs to.
    pub wait: Option<(Instant, i64)>,
    /// The jobs whose events retention has dropped.
    pub dropped: BTreeSet<i64>,
}

impl Tables {
    pub fn job(&self, sequence: i64) -> &Job {
        &self.jobs[sequence as usize - 1]
    }

    pub fn checkpoint(&self, now: Instant) -> Checkpoint {
        let Self { cursor, done_retry_generation, wait, .. } = *self;
        let (wait_seconds, wait_generation) =
            wait.map(|(end, reset_generation)| ((end - now).as_secs_f64(), reset_generation)).unzip();
        let breaker = Some(self.breaker.clone());
        Checkpoint { cursor, done_retry_generation, breaker, wait_seconds, wait_generation }
    }

    /// The job as a read finds it.
    fn load(&self, sequence: i64) -> Job {
        let Job { row, event, subject, .. } = self.job(sequence).clone();
        let is_kept = !self.dropped.contains(&sequence);
        Job::new(row, event.filter(|_| is_kept), subject.filter(|_| is_kept))
    }

    fn first_owed(&self, subject: Option<i64>) -> Option<i64> {
        self.retries
            .iter()
            .find(|(_, row)| subject.is_some() && row.subject == subject)
            .map(|(sequence, _)| *sequence)
    }

    pub fn record(&mut self, progress: Progress, now: Instant) {
        for (job, outcome, _) in progress.attempts {
            assert_eq!(job.week, self.job(job.sequence).row.week, "an attempt belongs in its job's week");
            if outcome != Outcome::Retry {
                let earlier = self.settled.insert(job.sequence, outcome);
                assert_eq!(earlier, None, "job {} settled twice", job.sequence);
            }
        }
        let mut subjects = BTreeSet::new();
        for (sequence, (subject, retry)) in progress.retries {
            subjects.insert(subject);
            let old = self.retries.remove(&sequence);
            let Some(retry) = retry else { continue };
            let (scheduled_at, returns) = old.map_or((None, 0), |old| (old.scheduled_at, old.returns));
            let row = Row {
                subject,
                due: retry
                    .delay
                    .map(|delay| now + delay)
                    .max(scheduled_at.filter(|_| retry.timing.was_early)),
                spent: retry.spent,
                tried: retry.tried,
                scheduled_at,
                not_before: retry.timing.not_before.map(|wait| now + wait),
                was_answered: retry.timing.was_answered,
                returns,
            };
            self.retries.insert(sequence, row);
        }
        for subject in subjects {
            self.first_owed(subject)
                .and_then(|first| self.retries.get_mut(&first))
                .map(|row| row.due.get_or_insert(now));
        }
        for sequence in self.cursor + 1..=progress.cursor {
            let is_kept = self.settled.contains_key(&sequence) || self.retries.contains_key(&sequence);
            assert!(is_kept, "the cursor passed job {sequence}, which is now lost");
        }
        self.wait = progress.wait.map(|wait| (now + wait.length, wait.reset_generation)).or(self.wait);
        (self.cursor, self.breaker) = (self.cursor.max(progress.cursor), progress.breaker);
        if let Some(Probe { within, is_serial }) = progress.probe {
            self.plan_probe(now + within, is_serial);
        }
    }

    fn plan_probe(&mut self, moment: Instant, is_serial: bool) {
        let is_one_due = self.retries.values().any(|row| row.due.is_some_and(|due| due <= moment));
        let mut rows = self.retries.values_mut();
        let probe = match is_serial {
            true => rows.next(),
            false if is_one_due => None,
            false => rows.filter(|row| row.not_before.is_some()).min_by_key(|row| {
                (row.not_before > Some(moment), row.was_answered, row.returns, row.not_before)
            }),
        };
        let Some(row @ &mut Row { not_before: Some(not_before), .. }) = probe else { return };
        let moment = moment.max(not_before + Duration::from_secs(((1 << row.returns.min(6)) - 1).min(50)));
        if row.due > Some(moment) {
            row.scheduled_at = row.scheduled_at.max(row.due);
            row.due = Some(moment);
        }
    }

    pub fn bring_retries_forward(&mut self, now: Instant) {
        for row in self.retries.values_mut() {
            let Some(not_before) = row.not_before.take() else { continue };
            let earliest = not_before + Duration::from_secs((1 << row.returns.min(20)) - 1);
            row.scheduled_at = row.scheduled_at.max(row.due);
            row.due = row.due.map(|due| due.min(earliest.max(now)));
            row.returns += 1;
        }
    }

    pub fn make_retries_due(&mut self, ordering: Ordering, retry_generation: i64, now: Instant) {
        let mut subjects = BTreeSet::new();
        for row in self.retries.values_mut() {
            let is_parked =
                ordering == Ordering::Subject && row.subject.is_some_and(|subject| !subjects.insert(subject));
            row.spent = row.spent.saturating_sub((row.due.max(row.scheduled_at.take()) > Some(now)).into());
            row.due = (!is_parked).then(|| row.due.map_or(now, |due| due.min(now)));
        }
        self.done_retry_generation = retry_generation;
    }

    pub fn read_log(&self, ordering: Ordering, after: i64, limit: ReadLimit) -> LogPage {
        let tail = self.jobs.len() as i64;
        let end = tail.min(after + limit.jobs as i64);
        let open =
            (after + 1..=end).filter(|at| !self.settled.contains_key(at) && !self.retries.contains_key(at));
        let mut jobs: Vec<Job> = open.map(|sequence| self.load(sequence)).collect();
        let (count, largest) = limit.fit(jobs.iter().map(|job| job.row.size));
        let upto = jobs.get(count).map_or(end, |job| job.row.sequence - 1);
        jobs.truncate(count);
        for job in jobs.iter_mut().filter(|_| ordering == Ordering::Subject) {
            job.blocked = self.first_owed(job.subject).is_some_and(|first| first < job.row.sequence);
        }
        LogPage { upto, tail, generation: 0, jobs, largest }
    }

    pub fn read_retries(
        &self,
        ordering: Ordering,
        batch: Option<BatchLimits>,
        buffered: &[i64],
        limit: ReadLimit,
        now: Instant,
    ) -> RetryPage {
        let rows = self.retries.iter().filter(|(sequence, _)| !buffered.contains(sequence));
        let mut rows: Vec<(Instant, i64)> = match ordering {
            Ordering::All => {
                rows.take(1).map(|(sequence, row)| (row.due.unwrap_or(now), *sequence)).collect()
            }
            _ => rows.filter_map(|(sequence, row)| Some((row.due?, *sequence))).collect(),
        };
        rows.sort();
        let size = |at: &i64| self.job(*at).row.size;
        let (count, mut largest) =
            limit.fit(rows.iter().take_while(|(due, _)| *due <= now).map(|(_, at)| size(at)));
        let mut read = Vec::from_iter(rows[..count].iter().map(|(_, at)| *at));
        let mut early = BTreeSet::from_iter(read.iter().copied().filter(|at| self.retries[at].is_early(now)));
        if let Some(batch) = batch.filter(|_| ordering == Ordering::Subject) {
            for subject in BTreeSet::from_iter(read.iter().filter_map(|at| self.retries[at].subject)) {
                let owed = self.retries.iter().filter(|(_, row)| row.subject == Some(subject));
                let mut owed = owed.take((limit.jobs / count).min(batch.max_events as usize));
                if let Some((_, first)) = owed.next().filter(|(at, row)| read.contains(at) && row.spent < 2) {
                    let parked = owed.take_while(|(at, row)| {
                        row.due.is_none() && row.spent <= first.spent && !buffered.contains(at)
                    });
                    for (at, _) in parked {
                        read.push(*at);
                        early.extend(first.is_early(now).then_some(*at));
                    }
                }
            }
            let (fitting, their_largest) = limit.fit(read.iter().map(size));
            read.truncate(fitting);
            largest = largest.max(their_largest);
        }
        let jobs = read.iter().map(|at| Job {
            spent: self.retries[at].spent,
            tried: self.retries[at].tried,
            is_early: early.contains(at),
            subject: self.retries[at].subject,
            ..self.load(*at)
        });
        RetryPage { jobs: jobs.collect(), next: rows.get(count).map(|(due, _)| *due - now), largest }
    }
}
