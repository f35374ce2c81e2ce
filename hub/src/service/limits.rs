//! What one tenant may ask of one replica at a time.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::StatusCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Error, Result, shared_limit::SharedLimit};
use crate::{
    config::Config,
    telemetry::Conditions,
    tenant::{
        TenantId,
        share::{Budget, Share},
    },
};

/// How many long polls, and how many trials (pings and previews), may be under way. One tenant gets three
/// quarters at most.
const LONG_POLLS: usize = 4000;
const TRIALS: usize = 256;
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(10);

pub struct RequestLimits {
    pulls: DefaultKeyedRateLimiter<TenantId>,
    shared_pulls: Option<SharedLimit>,
    pull_rate: u32,
    long_polls: Arc<Budget>,
    trials: Arc<Budget>,
    /// The bytes of request and response bodies.
    pub bodies: Arc<Budget>,
    /// Cancelled when the replica stops or starts afresh, to end long polls and other waits.
    pub closing: CancellationToken,
}

impl RequestLimits {
    pub fn new(config: &Config) -> Self {
        let settings = &config.requests;
        let [rate, burst] =
            [settings.pull_rate, settings.pull_burst].map(|n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN));
        Self {
            pulls: RateLimiter::keyed(Quota::per_second(rate).allow_burst(burst)),
            shared_pulls: SharedLimit::of_pulls(config),
            pull_rate: settings.pull_rate,
            long_polls: Budget::new(LONG_POLLS),
            trials: Budget::new(TRIALS),
            bodies: Budget::new(config.limits.request_bytes),
            closing: CancellationToken::new(),
        }
    }

    /// Waits for the tenant's turn at the memory for bodies, and takes `bytes` of it.
    pub async fn reserve(&self, tenant: Option<&TenantId>, bytes: usize) -> Result<Share> {
        let mut share = self.bodies.share(tenant.unwrap_or(&TenantId::nobody()));
        let busy = |_| Error::unavailable("too many large requests are under way");
        let _turn = match share.room() {
            0 => Some(timeout(WAIT_FOR_MEMORY, share.turn()).await.map_err(busy)?),
            _ => None,
        };
        share.set(bytes.max(1));
        Ok(share)
    }

    pub async fn count_pull(&self, tenant: &TenantId) -> Result<()> {
        let shared = match &self.shared_pulls {
            Some(limit) => limit.take(tenant).await,
            None => None,
        };
        if shared.unwrap_or_else(|| self.pulls.check_key(tenant).is_ok()) {
            return Ok(());
        }
        let detail =
            format!("a tenant may pull {} times a second: use `wait` and a larger `limit`", self.pull_rate);
        Err(Error::new(StatusCode::TOO_MANY_REQUESTS, detail))
    }

    pub fn start_long_poll(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.long_polls, tenant, "long polls")
    }

    pub fn start_trial(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.trials, tenant, "pings and previews")
    }

    /// Keeps the connection through which the replicas share the pull rate. Runs for ever.
    pub async fn stay_connected(&self, conditions: &Conditions) {
        match &self.shared_pulls {
            Some(limit) => limit.stay_connected(conditions).await,
            None => std::future::pending().await,
        }
    }
}

fn take_one(budget: &Arc<Budget>, tenant: &TenantId, what: &str) -> Result<Share> {
    let mut share = budget.share(tenant);
    if share.room() == 0 {
        return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, format!("too many {what} are under way")));
    }
    share.set(1);
    Ok(share)
}
