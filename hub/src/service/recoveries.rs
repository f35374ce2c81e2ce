//! Recovering every subscription after an outage. The job in `periodic::recoveries` carries it out.

use super::{prelude::*, replays::range_of, tenants::require_known};
use crate::{
    store::lanes::recoveries::{MAX_RECOVERIES, Recovery},
    time::moment::Moment,
};

keyword!(RecoveryStatus { Running = "running", Done = "done" });

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecoveryRequest {
    /// The range is of the times when jobs failed, and includes both ends.
    since: Moment,
    /// Now, by default and at the latest.
    until: Option<Moment>,
    /// Every tenant, by default.
    tenant: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Recovery)]
pub struct RecoveryView {
    id: Uuid,
    /// `done` once every job is queued, but for those of paused subscriptions.
    status: RecoveryStatus,
    since: DateTime<Utc>,
    until: DateTime<Utc>,
    tenant: Option<String>,
    requested_at: DateTime<Utc>,
    /// The subscriptions that it has found to have failed in that time.
    subscriptions: i64,
    /// Those of them that were paused, and stay so.
    paused: i64,
    /// New jobs, for the events whose jobs had given up.
    queued: i64,
    /// Such events that no longer match their subscription.
    unmatched: i64,
}

impl From<Recovery> for RecoveryView {
    fn from(recovery: Recovery) -> Self {
        let Recovery {
            id, tenant, since, until, requested_at, subscriptions, paused, queued, unmatched, ..
        } = recovery;
        let status = if recovery.is_running { RecoveryStatus::Running } else { RecoveryStatus::Done };
        Self { id, status, since, until, tenant, requested_at, subscriptions, paused, queued, unmatched }
    }
}

pub struct Recoveries {
    store: Store,
}

impl Recoveries {
    pub fn new(Parts { store, .. }: Parts) -> Self {
        Self { store }
    }

    pub async fn start(&self, caller: &Caller, id: Uuid, request: RecoveryRequest) -> Result<RecoveryView> {
        caller.require(Scope::Manage)?;
        let range = range_of(request.since, request.until)?;
        let tenant = request.tenant.map(|name| name.parse::<TenantId>()).transpose();
        let tenant = tenant.map_err(|problem| Error::invalid("tenant", problem))?;
        if let Some(tenant) = &tenant {
            require_known(&self.store, tenant).await.map_err(|error| error.at("tenant"))?;
        }

        let started = self.store.start_recovery(caller.actor(), id, tenant.as_ref(), range).await?;
        let too_many = || Error::conflict(format!("{MAX_RECOVERIES} recoveries are running: wait for one"));
        started.map(RecoveryView::from).ok_or_else(too_many)
    }

    pub async fn get(&self, caller: &Caller, id: Uuid) -> Result<RecoveryView> {
        caller.require(Scope::Manage)?;
        self.store.recovery(id).await?.map(RecoveryView::from).ok_or_else(|| Error::not_found("recovery"))
    }
}
