//! A lane's calls to Postgres. Each waits out an outage.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::BoxFuture;
use tokio::time::{Duration, Instant, timeout};
use uuid::Uuid;

use super::{
    attempt::{Loaded, Pipeline},
    logging::Line,
    window::{StoreCall, StoreResult},
};
use crate::{
    dispatch::{
        queries::{Queries, Unreadable},
        shared::Shared,
    },
    memory::{self, Step},
    store::{self, Claim, Fence, HUB, Idle, LogRead, Write, lanes::subscriptions::LaneRow},
    subscription::Subscription,
    tenant::TenantId,
};

const WAIT_FOR_MEMORY: Duration = Duration::from_secs(1);

pub enum Reply {
    /// The subscription was deleted, or another replica has the lane.
    Lost,
    /// Memory stays short, perhaps because of the lanes that wait for it.
    NoMemory,
    Unreadable(Unreadable),
    Loaded(Box<Loaded>),
    Done(StoreResult),
}

pub struct LaneStore {
    shared: Arc<Shared>,
    queries: Arc<Queries>,
    fence: Fence,
    /// Numbers the calls, so that Postgres can tell a repeated write from a new one.
    serial: i64,
    /// Whether Postgres has a hold on the whole lane.
    is_held: Arc<AtomicBool>,
}

impl LaneStore {
    pub fn new(shared: Arc<Shared>, claim: &Claim) -> Self {
        let queries = Arc::new(shared.queries.of(&TenantId::stored(&claim.tenant)));
        Self { shared, queries, fence: claim.fence, serial: 0, is_held: Arc::new(claim.is_held.into()) }
    }

    /// Also notes in Postgres whether the operator lets the lane send. `row` is given if it has been read already.
    pub fn load(&self, row: Option<LaneRow>) -> BoxFuture<'static, Reply> {
        let (shared, fence, is_held) = (self.shared.clone(), self.fence, self.is_held.clone());
        let queries = self.queries.clone();
        Box::pin(async move {
            let (parts, lanes) = (&shared.parts, [fence.lane]);
            let load = || parts.store.load_lanes(&lanes, parts.tenants.has_manager);
            let row = match row {
                Some(row) => Some(row),
                None => queries.retry("load a subscription", load).await.remove(&fence.lane),
            };
            let Some(row @ LaneRow { watermark, asked, is_clear, .. }) = row else { return Reply::Lost };
            let (subscription, standing) = match row.open(&parts.vault) {
                Ok(opened) => opened,
                Err(store::Error::Corrupt(what)) => return Reply::Unreadable(Unreadable(what)),
                Err(other) => return Reply::Unreadable(Unreadable(other.to_string())),
            };
            let hold = standing.hold_on(&subscription.document.sink);
            if is_held.swap(hold.is_some(), Relaxed) || hold.is_some() {
                queries.hold_lane(fence, hold.as_deref()).await;
            }
            Reply::Loaded(Box::new(Loaded {
                subscription,
                standing: standing.into(),
                watermark,
                asked,
                is_clear,
            }))
        })
    }

    /// Disables the subscription unless it has changed since, and loads it either way.
    pub fn disable(&self, old: Subscription) -> BoxFuture<'static, Reply> {
        let (shared, load) = (self.shared.clone(), self.load(None));
        let mut subscription = old.clone();
        subscription.disable("the receiver answered 410 Gone");
        let queries = self.queries.clone();
        Box::pin(async move {
            let parts = &shared.parts;
            let save =
                || async { parts.store.save_subscription(HUB, None, &old, &mut subscription.clone()).await };
            if queries.retry("disable a subscription", save).await.is_ok() {
                let Subscription { id, tenant, .. } = &subscription;
                tracing::warn!(subscription = %id, %tenant, "disabled: the receiver answered 410 Gone");
            }
            load.await
        })
    }

    pub fn call(&mut self, call: StoreCall, pipeline: Arc<Pipeline>) -> BoxFuture<'static, Reply> {
        self.serial += 1;
        let (shared, fence, serial) = (self.shared.clone(), self.fence, self.serial);
        let queries = self.queries.clone();
        Box::pin(async move {
            let (store, subscription) = (&shared.parts.store, &pipeline.subscription);
            let _step = match &call {
                StoreCall::ReadLog { limit, .. } | StoreCall::ReadRetries { limit, .. } => {
                    if memory::is_short() && timeout(WAIT_FOR_MEMORY, memory::room()).await.is_err() {
                        return Reply::NoMemory;
                    }
                    Step::of(limit.bytes).await
                }
                _ => Step::default(),
            };
            match call {
                StoreCall::Record(progress) => {
                    let is_recorded =
                        shared.recorder.record(&queries, Write { fence, serial, progress }).await;
                    if is_recorded { Reply::Done(StoreResult::Recorded) } else { Reply::Lost }
                }
                StoreCall::ReadLog { after, limit } => {
                    let page = shared.reader.read(&queries, LogRead::new(subscription, after, limit)).await;
                    let reply = |page: Option<_>| page.map(StoreResult::Log).map_or(Reply::Lost, Reply::Done);
                    page.map_or_else(Reply::Unreadable, reply)
                }
                StoreCall::ReadRetries { buffered, limit } => {
                    let read = || store.read_retries(subscription, &buffered, limit);
                    let page = queries.read("read retries", read).await;
                    page.map(StoreResult::Retries).map_or_else(Reply::Unreadable, Reply::Done)
                }
                StoreCall::BringRetriesForward => {
                    while queries.retry("bring retries forward", || store.bring_retries_forward(fence)).await
                    {
                    }
                    Reply::Done(StoreResult::RetriesBroughtForward)
                }
                StoreCall::MakeRetriesDue(retry_generation) => {
                    let (ordering, mut next) = (subscription.document.delivery.ordering, Some(0));
                    while let Some(after) = next {
                        let chunk = || store.make_retries_due(fence, ordering, retry_generation, after);
                        next = queries.retry("wake retries", chunk).await;
                    }
                    Reply::Done(StoreResult::RetriesMadeDue(retry_generation))
                }
            }
        })
    }

    pub async fn key_subjects(&self) {
        let queries = &self.queries;
        while queries.retry("key a lane's subjects", || queries.store.key_subjects(self.fence.lane)).await {}
    }

    pub async fn release(&self, idle: Idle) {
        let queries = &self.queries;
        queries.retry("release a lane", || queries.store.release_idle(self.fence, idle)).await;
    }

    /// Leaves the lane to whichever replica can read it.
    pub async fn leave_unreadable(&self, Unreadable(what): &Unreadable) {
        // Without the subscription the tenant is not known, so all such lines share one bound.
        let (limit, nobody) = (&self.shared.log_limit, TenantId::nobody());
        if limit.allows(&nobody, self.fence.lane, Line::Unreadable, Instant::now()) {
            tracing::warn!(what, "this replica cannot read a lane's data, and leaves the lane to the others");
        }
        let reason = format!("the replica that last had it cannot read {what}");
        self.queries.hold_lane(self.fence, Some(&reason)).await;
        self.hand_over(None).await;
    }

    pub async fn hand_over(&self, successor: Option<Uuid>) {
        let queries = &self.queries;
        queries.retry("hand over a lane", || queries.store.hand_over(self.fence, successor)).await;
    }
}
