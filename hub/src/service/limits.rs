//! What one tenant may ask of one replica at a time.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    Error, Result,
    rates::{Rates, Request},
};
use crate::{
    config::Config,
    memory,
    tenant::{
        TenantId,
        share::{Budget, Class, Share},
    },
};

/// How many long polls, and how many trials (pings and previews), may be under way. One tenant gets three
/// quarters at most.
const LONG_POLLS: usize = 4000;
const TRIALS: usize = 256;
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(10);

/// An eighth of the memory for bodies is kept for those up to this size, so that they never wait for large ones.
pub const SMALL_BODY: usize = 64 << 10;

pub struct RequestLimits {
    pub rates: Rates,
    pull: Request,
    pull_rate: u32,
    long_polls: Arc<Budget>,
    trials: Arc<Budget>,
    small_bodies: Arc<Budget>,
    /// The bytes of the other requests, and of pages of events.
    pub bodies: Arc<Budget>,
    /// Cancelled when the replica stops or starts afresh, to end long polls and other waits.
    pub closing: CancellationToken,
}

impl RequestLimits {
    pub fn new(config: &Config) -> Self {
        let settings = &config.requests;
        let cost = Duration::from_micros(1_000_000 / u64::from(settings.pull_rate));
        Self {
            rates: Rates::new(config),
            pull: Request { limit: "pull", cost, bucket: cost * settings.pull_burst, ..Request::default() },
            pull_rate: settings.pull_rate,
            long_polls: Budget::new(LONG_POLLS),
            trials: Budget::new(TRIALS),
            small_bodies: Budget::new(config.limits.request_bytes / 8),
            bodies: Budget::new(config.limits.request_bytes / 8 * 7),
            closing: CancellationToken::new(),
        }
    }

    /// Waits for the tenant's turn at the memory for bodies, and takes a request's `length` of it, if that is known.
    pub async fn reserve_body(&self, tenant: Option<&TenantId>, length: Option<usize>) -> Result<Share> {
        let budget =
            if length.is_some_and(|bytes| bytes <= SMALL_BODY) { &self.small_bodies } else { &self.bodies };
        reserve(budget, tenant.unwrap_or(&TenantId::nobody()), Class::Prompt, length.unwrap_or(0)).await
    }

    /// The same for a page of events. Its client may never read it, so pages cannot take what publishing needs.
    pub async fn reserve_page(&self, tenant: &TenantId, bytes: usize) -> Result<Share> {
        reserve(&self.bodies, tenant, Class::Suspect, bytes).await
    }

    pub async fn count_pull(&self, tenant: &TenantId) -> Result<()> {
        self.rates.take(tenant, self.pull).await.map_err(|wait| {
            let rate = self.pull_rate;
            Error::over_limit(
                format!("a tenant may pull {rate} times a second: use `wait` and a larger `limit`"),
                wait,
            )
        })
    }

    pub fn start_long_poll(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.long_polls, tenant, "long polls")
    }

    pub fn start_trial(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.trials, tenant, "pings and previews")
    }
}

async fn reserve(budget: &Arc<Budget>, tenant: &TenantId, class: Class, bytes: usize) -> Result<Share> {
    let share = timeout(WAIT_FOR_MEMORY, budget.take(tenant, class, bytes.max(1))).await;
    let share = share.map_err(|_| Error::unavailable("too many large requests are under way"))?;
    if memory::is_short() { Err(Error::unavailable(memory::SHORT)) } else { Ok(share) }
}

fn take_one(budget: &Arc<Budget>, tenant: &TenantId, what: &str) -> Result<Share> {
    let mut share = budget.share(tenant);
    if share.room() == 0 {
        return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, format!("too many {what} are under way")));
    }
    share.set(1);
    Ok(share)
}
