//! Tells lanes that they have work: directly on this replica, and by `NOTIFY` on the others.
//!
//! Nothing depends on a wake-up. The dispatcher's sweep finds whatever is missed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::{Job, Store, Watermark, bounded, inbox::Appended, readers::Readers};
use crate::subscription::LaneId;

/// Jobs beyond this do not go through the mailbox. The lane reads them from Postgres instead.
const MAILBOX_BYTES: usize = 4 << 20;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// What a running lane has been told since it last looked.
#[derive(Default)]
pub struct Mail {
    pub tail: i64,
    pub generation: i64,
    /// Committed jobs that ingest still had in memory.
    jobs: Vec<Job>,
    bytes: usize,
    pub hand_over: Option<HandOver>,
}

/// Asks a lane to finish its sends and pass to `successor`, or else to any replica.
#[derive(Clone, Copy)]
pub struct HandOver {
    pub successor: Option<Uuid>,
}

impl Mail {
    pub fn take_jobs(&mut self) -> Vec<Job> {
        self.bytes = 0;
        std::mem::take(&mut self.jobs)
    }
}

#[derive(Default)]
pub struct Mailbox {
    pub mail: Mutex<Mail>,
    pub arrived: Notify,
}

impl Mailbox {
    pub fn post(&self, mark: Watermark, jobs: Vec<Job>) {
        let mut mail = self.mail.lock();
        if mark.tail <= mail.tail && mark.generation <= mail.generation && jobs.is_empty() {
            return;
        }
        (mail.tail, mail.generation) = (mail.tail.max(mark.tail), mail.generation.max(mark.generation));
        let bytes = mail.bytes + jobs.iter().map(|job| job.row.size as usize).sum::<usize>();
        if bytes <= MAILBOX_BYTES {
            mail.bytes = bytes;
            mail.jobs.extend(jobs);
        }
        self.arrived.notify_one();
    }

    pub fn ask_to_hand_over(&self, successor: Option<Uuid>) {
        self.mail.lock().hand_over = Some(HandOver { successor });
        self.arrived.notify_one();
    }
}

#[derive(Default)]
struct State {
    /// Of the lanes that run on this replica.
    mailboxes: HashMap<LaneId, Arc<Mailbox>>,
    unclaimed: HashSet<LaneId>,
    /// What the next `NOTIFY` will carry.
    outgoing: HashMap<LaneId, Watermark>,
}

#[derive(Default)]
pub struct Wakeups {
    /// Whether this replica has a dispatcher.
    dispatches: bool,
    state: Mutex<State>,
    claimable: Notify,
    publishable: Notify,
    pub readers: Readers,
}

impl Wakeups {
    pub fn new(dispatches: bool) -> Arc<Self> {
        Arc::new(Self { dispatches, ..Self::default() })
    }

    /// Call it after the commit.
    pub fn announce(&self, mark: Watermark, jobs: Vec<Job>) {
        if !self.wake_here(mark, jobs) {
            self.state.lock().outgoing.insert(mark.lane, mark);
            self.publishable.notify_one();
        }
    }

    pub fn appended(&self, lanes: Vec<Appended>) {
        for Appended { watermark: mark, needs_dispatch, jobs } in lanes {
            if needs_dispatch { self.announce(mark, jobs) } else { self.readers.wake(mark) }
        }
    }

    /// Returns whether the lane runs here.
    fn wake_here(&self, mark: Watermark, jobs: Vec<Job>) -> bool {
        let mut state = self.state.lock();
        if let Some(mailbox) = state.mailboxes.get(&mark.lane) {
            mailbox.post(mark, jobs);
            return true;
        }
        if self.dispatches && state.unclaimed.insert(mark.lane) {
            self.claimable.notify_one();
        }
        false
    }

    pub fn open_mailbox(&self, lane: LaneId) -> Arc<Mailbox> {
        self.state.lock().mailboxes.entry(lane).or_default().clone()
    }

    pub fn close_mailbox(&self, lane: LaneId) {
        self.state.lock().mailboxes.remove(&lane);
    }

    /// Waits for lanes that have work and do not run here.
    pub async fn unclaimed(&self) -> HashSet<LaneId> {
        self.claimable.notified().await;
        std::mem::take(&mut self.state.lock().unclaimed)
    }

    /// Sends what other replicas need to hear, for ever. What piles up during a send goes in the next.
    pub async fn publish(&self, store: &Store) {
        loop {
            self.publishable.notified().await;
            let marks: Vec<Watermark> = self.state.lock().outgoing.drain().map(|(_, mark)| mark).collect();
            if let Err(error) = bounded(store.notify(&marks)).await {
                tracing::debug!(%error, "wake-ups were not sent");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    /// Passes on what other replicas announce, for ever.
    pub async fn listen(&self, store: &Store) {
        loop {
            if let Ok(mut listener) = bounded(store.listen()).await {
                while let Ok(marks) = listener.next().await {
                    for mark in marks {
                        self.wake_here(mark, Vec::new());
                    }
                }
            }
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}
