//! The jobs that a lane has in memory, and which of them their order allows to be sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{store::jobs::Job, subscription::Ordering};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Waiting,
    Sending,
    /// Its outcome is not committed yet. It still holds back the jobs behind it, so that after a
    /// crash only the latest job of a subject can be sent again.
    Recording {
        stays_owed: bool,
    },
}

pub struct Held {
    pub job: Job,
    pub stage: Stage,
    /// It has a row in `delivery_retries`, or will with the next write. If not, the cursor waits for it.
    pub has_row: bool,
    chain: Option<i64>,
}

#[derive(Default)]
pub struct Buffer {
    ordering: Ordering,
    held: BTreeMap<i64, Held>,
    /// Jobs that must go one after another. Only the first of a chain can be ready.
    chains: HashMap<i64, BTreeSet<i64>>,
    ready: BTreeSet<i64>,
    waiting: usize,
    sending: usize,
    bytes: usize,
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn sending(&self) -> usize {
        self.sending
    }

    /// Of the events that wait or are being sent. No other is kept.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn get_mut(&mut self, sequence: i64) -> Option<&mut Held> {
        self.held.get_mut(&sequence)
    }

    /// In the order of their sequences.
    pub fn iter(&self) -> impl Iterator<Item = (i64, &Held)> {
        self.held.iter().map(|(sequence, held)| (*sequence, held))
    }

    /// Returns false if the job is already in hand.
    pub fn add(&mut self, job: Job, has_row: bool) -> bool {
        let sequence = job.row.sequence;
        if self.held.contains_key(&sequence) {
            return false;
        }
        self.waiting += 1;
        self.bytes += job.row.size as usize;
        self.held.insert(sequence, Held { job, stage: Stage::Waiting, has_row, chain: None });
        self.link(sequence);
        true
    }

    fn link(&mut self, sequence: i64) {
        let Some(held) = self.held.get_mut(&sequence) else { return };
        held.chain = match self.ordering {
            Ordering::None => None,
            Ordering::Subject => held.job.subject(),
            Ordering::All => Some(0),
        };
        match held.chain {
            Some(key) => {
                let chain = self.chains.entry(key).or_default();
                chain.first().map(|first| self.ready.remove(first));
                chain.insert(sequence);
                self.promote(key);
            }
            None if held.stage == Stage::Waiting => _ = self.ready.insert(sequence),
            None => {}
        }
    }

    fn promote(&mut self, key: i64) {
        match self.chains.get(&key).and_then(BTreeSet::first) {
            Some(first) if self.held[first].stage == Stage::Waiting => _ = self.ready.insert(*first),
            Some(_) => {}
            None => _ = self.chains.remove(&key),
        }
    }

    pub fn set_ordering(&mut self, ordering: Ordering) {
        self.ordering = ordering;
        self.chains.clear();
        self.ready.clear();
        for sequence in self.held.keys().copied().collect::<Vec<_>>() {
            self.link(sequence);
        }
    }

    /// Marks the earliest ready job as being sent.
    pub fn start(&mut self) -> Option<&Job> {
        let sequence = *self.ready.first()?;
        self.advance(sequence, Stage::Sending).map(|held| &held.job)
    }

    pub fn advance(&mut self, sequence: i64, stage: Stage) -> Option<&mut Held> {
        let held = self.held.get_mut(&sequence)?;
        match std::mem::replace(&mut held.stage, stage) {
            Stage::Waiting => self.waiting -= 1,
            Stage::Sending => self.sending -= 1,
            Stage::Recording { .. } => return Some(held),
        }
        self.ready.remove(&sequence);
        if let Stage::Recording { stays_owed } = stage {
            held.job.known_subject = stays_owed.then(|| held.job.subject()).flatten();
            held.job.event = None;
            self.bytes -= held.job.row.size as usize;
        } else {
            self.sending += 1;
        }
        Some(held)
    }

    /// Lets go of a job, and so readies the next of its chain.
    pub fn remove(&mut self, sequence: i64) {
        self.advance(sequence, Stage::Recording { stays_owed: false });
        if let Some(key) = self.held.remove(&sequence).and_then(|held| held.chain) {
            self.chains.get_mut(&key).map(|chain| chain.remove(&sequence));
            self.promote(key);
        }
    }

    /// The jobs from the log that wait behind this one.
    pub fn followers(&self, sequence: i64) -> Vec<i64> {
        let chain = self.held.get(&sequence).and_then(|held| self.chains.get(&held.chain?));
        let later = chain.into_iter().flat_map(|chain| chain.range(sequence + 1..)).copied();
        later.filter(|later| self.held[later].stage == Stage::Waiting && !self.held[later].has_row).collect()
    }

    /// The first job of each chain.
    pub fn heads(&self) -> Vec<i64> {
        self.chains.values().filter_map(|chain| chain.first().copied()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{event::testing::event, store::jobs::JobRow};

    #[test]
    fn an_event_that_no_longer_counts_is_let_go_and_its_job_keeps_its_place() {
        let (mut hand, event) = (Buffer::default(), Arc::new(event(&[("subject", "a")])));
        for sequence in [1, 2] {
            hand.add(
                Job::new(JobRow { sequence, size: 10, ..JobRow::default() }, Some(event.clone())),
                false,
            );
        }
        hand.start();
        hand.advance(1, Stage::Recording { stays_owed: true });
        assert_eq!((hand.bytes(), Arc::strong_count(&event)), (10, 2));
        hand.set_ordering(Ordering::Subject);
        assert_eq!(hand.followers(1), [2]);
    }
}
