//! Tells lanes that they have work: directly on this replica, and by `NOTIFY` on the others.
//!
//! Nothing depends on a wake-up. The dispatcher's sweep finds whatever is missed.

mod readers;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use self::readers::Readers;
use crate::{
    store::{Job, Store, Watermark, bounded, events::inbox::Appended},
    subscription::LaneId,
};

/// What one mailbox may hold, and all of them together. Further jobs are read from Postgres instead.
const MAILBOX_BYTES: usize = 4 << 20;
const ALL_MAILBOXES_BYTES: usize = 16 << 20;

/// Jobs wait for room in their lane only while more than this is free. It is for the lanes that keep up.
const SPARE_BYTES: usize = ALL_MAILBOXES_BYTES / 2;

/// How long jobs are kept for a lane that has not been claimed.
const EARLY_FOR: Duration = Duration::from_secs(2);

/// The memory of one commit's events and jobs. It is free again when no mailbox has any of them.
type Held = Arc<OwnedSemaphorePermit>;

/// The pause after a `NOTIFY` is this much for each lane that it woke, within these bounds. So a busy replica
/// wakes many lanes with each, and they share a read.
const PAUSE_PER_LANE: Duration = Duration::from_millis(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(15);

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// What a running lane has been told since it last looked.
#[derive(Default)]
pub struct Mail {
    pub tail: i64,
    pub generation: i64,
    parcels: VecDeque<Parcel>,
    bytes: usize,
    pub hand_over: Option<HandOver>,
}

/// The jobs that one commit made for a lane, with the events that ingest still had in memory.
struct Parcel {
    jobs: VecDeque<Job>,
    bytes: usize,
    held: Held,
}

/// Asks a lane to finish its sends and pass to `successor`, or else to any replica.
#[derive(Clone, Copy)]
pub struct HandOver {
    pub successor: Option<Uuid>,
}

impl Mail {
    /// Gives `take` each commit's jobs in turn, until it leaves some. Those are offered again next time. If the
    /// mailboxes are too full for that, they are dropped, and the lane reads them from Postgres.
    pub fn offer_jobs(&mut self, mut take: impl FnMut(&mut VecDeque<Job>)) {
        while let Some(Parcel { jobs, bytes, held }) = self.parcels.front_mut() {
            take(jobs);
            if !jobs.is_empty() && held.semaphore().available_permits() > SPARE_BYTES {
                return;
            }
            self.bytes -= *bytes;
            self.parcels.pop_front();
        }
        self.parcels.shrink_to_fit();
    }
}

#[derive(Default)]
pub struct Mailbox {
    pub mail: Mutex<Mail>,
    pub arrived: Notify,
}

impl Mailbox {
    pub fn post(&self, mark: Watermark) {
        self.post_with_jobs(mark, None);
    }

    fn post_with_jobs(&self, mark: Watermark, jobs: Option<(Vec<Job>, Held)>) {
        let mut mail = self.mail.lock();
        if mark.tail <= mail.tail && mark.generation <= mail.generation && jobs.is_none() {
            return;
        }
        (mail.tail, mail.generation) = (mail.tail.max(mark.tail), mail.generation.max(mark.generation));
        if let Some((jobs, held)) = jobs {
            let bytes = jobs.iter().map(|job| job.row.size as usize).sum();
            if mail.bytes + bytes <= MAILBOX_BYTES {
                mail.bytes += bytes;
                mail.parcels.push_back(Parcel { jobs: jobs.into(), bytes, held });
            }
        }
        self.arrived.notify_one();
    }

    /// For a lane that does not run yet.
    pub async fn asked_to_hand_over(&self) -> HandOver {
        loop {
            if let Some(asked) = self.mail.lock().hand_over {
                return asked;
            }
            self.arrived.notified().await;
        }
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
    /// The jobs of lanes that may be about to run here, and when the first of each came.
    early: HashMap<LaneId, (Arc<Mailbox>, Instant)>,
    /// What the next `NOTIFY` will carry.
    outgoing: HashMap<LaneId, Watermark>,
    has_missed: bool,
}

pub struct Wakeups {
    /// Whether this replica has a dispatcher.
    dispatches: bool,
    state: Mutex<State>,
    mailbox_bytes: Arc<Semaphore>,
    claimable: Notify,
    publishable: Notify,
    pub readers: Readers,
}

impl Wakeups {
    pub fn new(dispatches: bool) -> Arc<Self> {
        let (state, claimable, publishable, readers) = Default::default();
        let mailbox_bytes = Arc::new(Semaphore::new(ALL_MAILBOXES_BYTES));
        Arc::new(Self { dispatches, state, mailbox_bytes, claimable, publishable, readers })
    }

    /// Call it after the commit.
    pub fn announce(&self, mark: Watermark) {
        self.announce_with_jobs(mark, None);
    }

    fn announce_with_jobs(&self, mark: Watermark, jobs: Option<(Vec<Job>, Held)>) {
        if !self.wake_here(mark, jobs) {
            self.state.lock().outgoing.insert(mark.lane, mark);
            self.publishable.notify_one();
        }
    }

    /// `event_bytes` is the size of the events that the jobs hold, each counted once.
    pub fn appended(&self, lanes: Vec<Appended>, event_bytes: usize) {
        let bytes = event_bytes + lanes.iter().map(|lane| size_of_val(&lane.jobs[..])).sum::<usize>();
        let held = self.mailbox_bytes.clone().try_acquire_many_owned(bytes as u32).ok().map(Arc::new);
        for Appended { watermark: mark, needs_dispatch, jobs } in lanes {
            if needs_dispatch {
                self.announce_with_jobs(mark, held.clone().map(|held| (jobs, held)));
            } else {
                self.readers.wake(mark);
            }
        }
    }

    /// Returns whether the lane runs here.
    fn wake_here(&self, mark: Watermark, jobs: Option<(Vec<Job>, Held)>) -> bool {
        let mut state = self.state.lock();
        if let Some(mailbox) = state.mailboxes.get(&mark.lane) {
            mailbox.post_with_jobs(mark, jobs);
            return true;
        }
        if self.dispatches && jobs.is_some() {
            state
                .early
                .entry(mark.lane)
                .or_insert_with(|| (Arc::default(), Instant::now()))
                .0
                .post_with_jobs(mark, jobs);
        }
        if self.dispatches && state.unclaimed.insert(mark.lane) {
            self.claimable.notify_one();
        }
        false
    }

    pub fn open_mailbox(&self, lane: LaneId) -> Arc<Mailbox> {
        let mut state = self.state.lock();
        let early = state.early.remove(&lane).map(|(mailbox, _)| mailbox);
        state.mailboxes.entry(lane).or_insert_with(|| early.unwrap_or_default()).clone()
    }

    pub fn close_mailbox(&self, lane: LaneId) {
        let mut state = self.state.lock();
        state.mailboxes.remove(&lane);
        state.early.remove(&lane);
    }

    pub fn drop_stale_mail(&self) {
        self.state.lock().early.retain(|_, (_, since)| since.elapsed() < EARLY_FOR);
    }

    /// Waits for lanes that have work and do not run here.
    pub async fn unclaimed(&self) -> HashSet<LaneId> {
        self.claimable.notified().await;
        std::mem::take(&mut self.state.lock().unclaimed)
    }

    /// Whether this replica has begun listening since the last call, and so may have missed wake-ups before.
    pub fn take_missed(&self) -> bool {
        std::mem::take(&mut self.state.lock().has_missed)
    }

    /// Sends what other replicas need to hear, for ever. What piles up meanwhile goes in the next send.
    pub async fn publish(&self, store: &Store) {
        loop {
            self.publishable.notified().await;
            let marks: Vec<Watermark> = self.state.lock().outgoing.drain().map(|(_, mark)| mark).collect();
            if let Err(error) = bounded(store.notify(&marks)).await {
                tracing::debug!(%error, "wake-ups were not sent");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
            tokio::time::sleep((PAUSE_PER_LANE * marks.len() as u32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                .await;
        }
    }

    /// Passes on what other replicas announce, for ever.
    pub async fn listen(&self, store: &Store) {
        loop {
            if let Ok(mut listener) = bounded(store.listen()).await {
                self.state.lock().has_missed = true;
                while let Some(marks) = listener.next().await {
                    for mark in marks {
                        self.wake_here(mark, None);
                    }
                }
            }
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::JobRow;

    #[test]
    fn mailboxes_that_nobody_reads_hold_a_bounded_size_together() {
        let wakeups = Wakeups::new(true);
        let append = |lane| {
            let (mailbox, watermark) =
                (wakeups.open_mailbox(lane), Watermark { lane, tail: 1, generation: 0 });
            let jobs = vec![Job::new(JobRow { size: 1 << 20, ..JobRow::default() }, None, None)];
            wakeups.appended(vec![Appended { watermark, needs_dispatch: true, jobs }], 1 << 20);
            let mail = mailbox.mail.lock();
            assert_eq!(mail.tail, 1);
            mail.parcels.len()
        };
        assert_eq!((0..100).map(LaneId).map(append).sum::<usize>(), 15);
        wakeups.open_mailbox(LaneId(0)).mail.lock().offer_jobs(VecDeque::clear);
        assert_eq!([100, 101].map(LaneId).map(append), [1, 0]);

        // Lanes that take nothing keep less than half of it.
        let keeps = |lane| {
            let mailbox = wakeups.open_mailbox(lane);
            let mut mail = mailbox.mail.lock();
            mail.offer_jobs(|_| ());
            mail.parcels.len()
        };
        assert_eq!((0..102).map(LaneId).map(keeps).sum::<usize>(), 7);
    }
}
