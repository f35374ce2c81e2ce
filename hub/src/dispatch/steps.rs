//! A lane's calls to Postgres. Each waits out an outage.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Shared, Unreadable, logging::Line, window::Step};
use crate::{
    store::{
        jobs::{LogPage, RetryPage},
        leases::{Fence, Idle},
        notify::Watermark,
        progress::Write,
    },
    subscription::Subscription,
    tenant::TenantId,
};

pub(super) enum Done {
    /// The subscription was deleted, or another replica has the lane.
    Lost,
    Unreadable(Unreadable),
    Loaded {
        subscription: Box<Subscription>,
        watermark: Watermark,
        is_suspended: bool,
    },
    Log(LogPage),
    Retries(RetryPage),
    RetriesMadeDue(i64),
    Recorded,
}

pub struct Steps {
    shared: Arc<Shared>,
    fence: Fence,
    serial: i64,
}

impl Steps {
    pub fn new(shared: Arc<Shared>, fence: Fence) -> Self {
        Self { shared, fence, serial: 0 }
    }

    pub fn load(&self) -> BoxFuture<'static, Done> {
        let (shared, lane) = (self.shared.clone(), self.fence.lane);
        Box::pin(async move {
            let Shared { queries, vault, tenants, .. } = &*shared;
            let load = || queries.store.subscription_of(vault, lane);
            let (subscription, watermark) = match queries.read("load a subscription", load).await {
                Ok(Some(loaded)) => loaded,
                Ok(None) => return Done::Lost,
                Err(unreadable) => return Done::Unreadable(unreadable),
            };
            // After the generation, which a change of the tenant's state raises.
            let is_active =
                queries.persist("look up a tenant", || tenants.is_active_now(&subscription.tenant)).await;
            Done::Loaded { subscription: Box::new(subscription), watermark, is_suspended: !is_active }
        })
    }

    /// Disables the subscription unless it has changed since, and loads it either way.
    pub fn disable(&self, mut subscription: Subscription) -> BoxFuture<'static, Done> {
        let (shared, load) = (self.shared.clone(), self.load());
        subscription.disable("the receiver answered 410 Gone");
        Box::pin(async move {
            let Shared { queries, vault, .. } = &*shared;
            let save =
                || async { queries.store.save_subscription(vault, None, &mut subscription.clone()).await };
            if queries.persist("disable a subscription", save).await.is_ok() {
                let Subscription { id, tenant, .. } = &subscription;
                tracing::warn!(subscription = %id, %tenant, "disabled: the receiver answered 410 Gone");
            }
            load.await
        })
    }

    pub fn take(&mut self, step: Step, subscription: &Subscription) -> BoxFuture<'static, Done> {
        self.serial += 1;
        let (shared, fence, serial) = (self.shared.clone(), self.fence, self.serial);
        let (tenant, ordering) = (subscription.tenant.clone(), subscription.document.delivery.ordering);
        async move {
            let (queries, store) = (&shared.queries, &shared.queries.store);
            match step {
                Step::Record(progress) => {
                    match shared.recorder.record(Write { fence, serial, progress }).await {
                        true => Done::Recorded,
                        false => Done::Lost,
                    }
                }
                Step::ReadLog { after, limit } => {
                    let read = || store.read_log(&tenant, fence.lane, ordering, after, limit);
                    let page = queries.read("read jobs", read).await;
                    page.map_or_else(Done::Unreadable, |page| page.map_or(Done::Lost, Done::Log))
                }
                Step::ReadRetries { buffered, limit } => {
                    let read = || store.read_retries(&tenant, fence.lane, ordering, &buffered, limit);
                    queries.read("read retries", read).await.map_or_else(Done::Unreadable, Done::Retries)
                }
                Step::MakeRetriesDue(retry_requests) => {
                    let mut next = Some(0);
                    while let Some(after) = next {
                        next = queries
                            .persist("wake retries", || {
                                store.make_retries_due(fence, ordering, retry_requests, after)
                            })
                            .await;
                    }
                    Done::RetriesMadeDue(retry_requests)
                }
            }
        }
        .boxed()
    }

    pub async fn release(&self, idle: Idle) {
        let queries = &self.shared.queries;
        queries.persist("release a lane", || queries.store.release_idle(self.fence, idle)).await;
    }

    /// Leaves the lane to whichever replica can read it.
    pub async fn give_up(&self, Unreadable(what): &Unreadable) {
        // Without the subscription the tenant is not known, so all such lines share one bound.
        if self.shared.log_limit.allows(
            &TenantId::nobody(),
            self.fence.lane,
            Line::Unreadable,
            Instant::now(),
        ) {
            tracing::warn!(what, "this replica cannot read a lane's data, and leaves the lane to the others");
        }
        self.hand_over(None).await;
    }

    pub async fn hand_over(&self, successor: Option<Uuid>) {
        let queries = &self.shared.queries;
        queries.persist("hand over a lane", || queries.store.hand_over(self.fence, successor)).await;
    }
}
