//! What one tenant may ask of one replica at a time.

use std::{num::NonZeroU32, sync::Arc};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::{Api, Problem, Result};
use crate::{
    config::Config,
    platform::shared_limit::SharedLimit,
    tenant::{
        TenantId,
        share::{Budget, Share},
    },
};

/// Long polls that wait, and pings and previews under way. A tenant gets three quarters at most.
const WAITING_READERS: usize = 4000;
const TRIALS: usize = 256;

pub struct Limits {
    pulls: DefaultKeyedRateLimiter<TenantId>,
    shared_pulls: Option<SharedLimit>,
    pull_rate: u32,
    waiting: Arc<Budget>,
    trials: Arc<Budget>,
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let settings = &config.requests;
        let [rate, burst] =
            [settings.pull_rate, settings.pull_burst].map(|n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN));
        Self {
            pulls: RateLimiter::keyed(Quota::per_second(rate).allow_burst(burst)),
            shared_pulls: SharedLimit::of_pulls(config),
            pull_rate: settings.pull_rate,
            waiting: Budget::new(WAITING_READERS),
            trials: Budget::new(TRIALS),
        }
    }

    pub async fn pull(&self, tenant: &TenantId) -> Result<()> {
        let shared = match &self.shared_pulls {
            Some(limit) => limit.take(tenant).await,
            None => None,
        };
        let too_fast = || {
            Problem::too_many(format!(
                "a tenant may pull {} times a second: use `wait` and a larger `limit`",
                self.pull_rate
            ))
        };
        shared.unwrap_or_else(|| self.pulls.check_key(tenant).is_ok()).then_some(()).ok_or_else(too_fast)
    }

    pub fn wait(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.waiting, tenant, "long polls")
    }

    pub fn trial(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.trials, tenant, "pings and previews")
    }
}

impl Api {
    /// Runs for ever.
    pub async fn share_limits(self: Arc<Self>) {
        match &self.limits.shared_pulls {
            Some(limit) => limit.stay_connected(&self.readiness.conditions).await,
            None => std::future::pending().await,
        }
    }
}

fn take_one(budget: &Arc<Budget>, tenant: &TenantId, what: &str) -> Result<Share> {
    let mut share = budget.share(tenant);
    if share.room() == 0 {
        return Err(Problem::too_many(format!("too many {what} are under way")));
    }
    share.set(1);
    Ok(share)
}
