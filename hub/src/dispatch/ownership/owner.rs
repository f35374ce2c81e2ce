//! Finds lanes with work, claims them and runs them, for as long as one lease lasts.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::{self, JoinError, JoinSet},
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    balance::{Activity, surplus},
    lease::Lease,
    sweep::{Sweep, Sweeper},
};
use crate::{
    dispatch::{
        first_load::FirstLoad,
        lane::{self, Exit},
        shared::Shared,
    },
    memory,
    store::{self, Busy, Fence, bounded},
    subscription::LaneId,
    wakeups::Mailbox,
};

/// A lane must have run here for this long before it is passed on to even out the replicas.
const MOVABLE_AFTER: Duration = Duration::from_secs(2);

/// The most lanes that one sweep passes on. Each takes several queries, for which other lanes wait.
const MOST_PASSED: usize = 500;

/// How long a lane that this replica could not read is left to the others before it is tried again.
const LEAVE_UNREADABLE: Duration = Duration::from_secs(10);

/// A lane is not passed to the same replica twice in this time: one that came back may be unreadable there.
const PASS_AGAIN: Duration = Duration::from_secs(60);

/// No more lanes are claimed while this many have yet to read their subscription. A burst for many thousands of
/// lanes then waits as numbers, and not as tasks.
const MOST_LOADING: usize = 256;

struct LaneTask {
    mailbox: Arc<Mailbox>,
    task: task::AbortHandle,
    epoch: i64,
    since: Instant,
}

pub struct Owner {
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    sweeper: Sweeper,
    activity: Activity,
    tasks: JoinSet<Exit>,
    lanes_of_tasks: HashMap<task::Id, LaneId>,
    running: HashMap<LaneId, LaneTask>,
    /// Lanes from a wake-up go before those from the sweep, so that one tenant's thousands do not delay another's.
    to_claim: VecDeque<LaneId>,
    loading: Arc<Semaphore>,
    /// Lanes that another replica had at the last look. Their wake-ups are not for this one.
    elsewhere: HashSet<LaneId>,
    /// When each lane was found unreadable, and when each was passed to a replica.
    unreadable: HashMap<LaneId, Instant>,
    passed: HashMap<(LaneId, Uuid), Instant>,
}

impl Owner {
    pub fn new(shared: Arc<Shared>, lease: Arc<Lease>) -> Self {
        let (tasks, lanes_of_tasks, running, to_claim, elsewhere, unreadable, passed) = Default::default();
        let (sweeper, activity) = (Sweeper::new(lease.replica), Activity::default());
        Self {
            shared,
            lease,
            sweeper,
            activity,
            tasks,
            lanes_of_tasks,
            running,
            to_claim,
            loading: Arc::new(Semaphore::new(MOST_LOADING)),
            elsewhere,
            unreadable,
            passed,
        }
    }

    /// Returns when `stop` has fired and every lane has been handed back.
    pub async fn run(mut self, stop: &CancellationToken) {
        stop.run_until_cancelled(self.work()).await;
        self.lease.drain();
        self.running.values().for_each(|lane| lane.mailbox.ask_to_hand_over(None));
        while let Some(ended) = self.tasks.join_next_with_id().await {
            self.ended(ended);
        }
    }

    async fn work(&mut self) {
        let mut sweeps =
            tokio::time::interval(Duration::from_millis(self.shared.parts.config.dispatch.sweep_ms));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let batch = self.shared.parts.config.dispatch.claim_batch.min(MOST_LOADING) as u32;
        let mut is_failing = false;
        loop {
            let may_claim = !self.to_claim.is_empty() && !memory::is_short();
            let result = tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => {
                    self.ended(ended);
                    continue;
                }
                lanes = self.shared.parts.wakeups.unclaimed() => {
                    self.woken(lanes);
                    continue;
                }
                _ = sweeps.tick() => self.sweep().await,
                Ok(places) = self.loading.clone().acquire_many_owned(batch), if may_claim => self.claim(places).await,
            };
            if let Err(error) = &result {
                self.to_claim.clear();
                self.sweeper.make_next_full();
                if !is_failing {
                    tracing::warn!(%error, "could not look for work; trying again");
                }
            }
            is_failing = result.is_err();
        }
    }

    fn woken(&mut self, lanes: HashSet<LaneId>) {
        for lane in lanes {
            if !self.elsewhere.contains(&lane) && !self.unreadable.contains_key(&lane) {
                self.to_claim.push_front(lane);
            } else if !self.running.contains_key(&lane) {
                // That drops the jobs which were kept for it.
                self.shared.parts.wakeups.close_mailbox(lane);
            }
        }
    }

    /// Finds the work that wake-ups missed.
    async fn sweep(&mut self) -> store::Result<()> {
        let me = self.lease.replica;
        if self.shared.parts.wakeups.take_missed() {
            self.sweeper.make_next_full();
        }
        self.shared.parts.wakeups.drop_stale_mail();
        let Sweep { others, busy, in_doubt, is_full } =
            bounded(self.sweeper.sweep(&self.shared.parts.store)).await?;
        let mut loads: HashMap<_, usize> = others.into_iter().map(|id| (id, 0)).collect();
        let (mut mine, mut unowned) = (HashSet::new(), Vec::new());
        if is_full {
            self.to_claim.clear();
            self.elsewhere.clear();
            self.activity.update(&busy, Instant::now());
        }
        in_doubt.iter().for_each(|lane| _ = self.elsewhere.remove(lane));
        for (lane, _) in self.unreadable.extract_if(|_, since| since.elapsed() > LEAVE_UNREADABLE) {
            self.sweeper.look_again(lane);
        }
        for Busy { watermark, owner, epoch, .. } in busy {
            let id = watermark.lane;
            self.elsewhere.remove(&id);
            match (owner, self.running.get(&id)) {
                (Some(owner), _) if owner != me => {
                    self.elsewhere.insert(id);
                    loads.entry(owner).and_modify(|lanes| *lanes += usize::from(self.activity.is_active(id)));
                }
                // Retention or an erasure has expired some jobs. An idle lane would not notice, so it is claimed afresh.
                (Some(_), Some(lane)) if lane.epoch < epoch => lane.task.abort(),
                (Some(_), Some(lane)) => {
                    lane.mailbox.post(watermark);
                    mine.insert(id);
                }
                // An unreadable lane is left alone, unless it was passed to this replica: only a claim can give that one up.
                (None, _) if self.unreadable.contains_key(&id) => {}
                _ => unowned.push(id),
            }
        }
        fastrand::shuffle(&mut unowned);
        self.to_claim.extend(unowned);
        if is_full {
            // These lanes were released or deleted. A deleted one must not send the jobs that it has buffered.
            for (_, lane) in self.running.iter().filter(|(id, _)| !mine.contains(id)) {
                lane.task.abort();
            }
            mine.retain(|lane| self.activity.is_active(*lane));
            self.even_out(&mine, &Vec::from_iter(loads));
        }
        self.shared.metrics.lanes.record(self.running.len() as u64, &[]);
        Ok(())
    }

    /// Passes active lanes to the replica that has the fewest, if this one has the most.
    fn even_out(&mut self, mine: &HashSet<LaneId>, others: &[(Uuid, usize)]) {
        self.passed.retain(|_, since| since.elapsed() < PASS_AGAIN);
        let Some((successor, count)) = surplus(self.lease.replica, mine.len(), others) else { return };
        if self.running.values().any(|lane| lane.mailbox.mail.lock().hand_over.is_some()) {
            return;
        }
        let movable = self.running.iter().filter(|(id, lane)| {
            mine.contains(id)
                && lane.since.elapsed() > MOVABLE_AFTER
                && !self.passed.contains_key(&(**id, successor))
        });
        for (id, lane) in Vec::from_iter(movable.take(count.min(MOST_PASSED))) {
            lane.mailbox.ask_to_hand_over(Some(successor));
            self.passed.insert((*id, successor), Instant::now());
        }
    }

    async fn claim(&mut self, mut places: OwnedSemaphorePermit) -> store::Result<()> {
        let count = places.num_permits().min(self.to_claim.len());
        let mut lanes: Vec<LaneId> = self.to_claim.drain(..count).collect();
        lanes.retain(|lane| !self.running.contains_key(lane) && !self.elsewhere.contains(lane));
        if lanes.is_empty() {
            return Ok(());
        }
        let (claims, wakeups) = (
            bounded(self.shared.parts.store.claim(self.lease.replica, &lanes)).await?,
            &self.shared.parts.wakeups,
        );
        let claimed = Vec::from_iter(claims.iter().map(|claim| claim.fence.lane));
        let mailboxes = Vec::from_iter(claimed.iter().map(|lane| wakeups.open_mailbox(*lane)));
        let first_load = FirstLoad::new(claimed, places.split(claims.len()));
        for (claim, mailbox) in claims.into_iter().zip(mailboxes) {
            let Fence { lane: id, epoch } = claim.fence;
            let task = self.tasks.spawn(lane::run(
                self.shared.clone(),
                self.lease.clone(),
                claim,
                mailbox.clone(),
                first_load.clone(),
            ));
            self.lanes_of_tasks.insert(task.id(), id);
            self.running.insert(id, LaneTask { mailbox, task, epoch, since: Instant::now() });
        }
        for lane in lanes.into_iter().filter(|lane| !self.running.contains_key(lane)) {
            self.elsewhere.insert(lane);
            wakeups.close_mailbox(lane);
            self.sweeper.look_again(lane);
        }
        Ok(())
    }

    /// The lane may have panicked, or a job may have come as it was released. The next sweep then claims it afresh.
    fn ended(&mut self, ended: Result<(task::Id, Exit), JoinError>) {
        let (task, exit) = ended.unwrap_or_else(|error| (error.id(), Exit::Normal));
        if let Some(lane) = self.lanes_of_tasks.remove(&task) {
            self.unreadable.extend((exit == Exit::Unreadable).then(|| (lane, Instant::now())));
            self.running.remove(&lane);
            self.shared.parts.wakeups.close_mailbox(lane);
            self.sweeper.look_again(lane);
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.running.keys().for_each(|lane| self.shared.parts.wakeups.close_mailbox(*lane));
    }
}
