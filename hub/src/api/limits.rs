//! What one tenant may ask of one replica at a time.

use std::{num::NonZeroU32, sync::Arc};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::{Problem, Result};
use crate::{
    config::Requests,
    event::TenantId,
    share::{Budget, Share},
};

/// Long polls that wait, and pings and previews under way. A tenant gets three quarters at most.
const WAITING_READERS: usize = 4000;
const TRIALS: usize = 256;

pub struct Limits {
    pulls: DefaultKeyedRateLimiter<TenantId>,
    pull_rate: u32,
    waiting: Arc<Budget>,
    trials: Arc<Budget>,
}

impl Limits {
    pub fn new(settings: &Requests) -> Self {
        let [rate, burst] =
            [settings.pull_rate, settings.pull_burst].map(|n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN));
        Self {
            pulls: RateLimiter::keyed(Quota::per_second(rate).allow_burst(burst)),
            pull_rate: settings.pull_rate,
            waiting: Budget::new(WAITING_READERS),
            trials: Budget::new(TRIALS),
        }
    }

    pub fn pull(&self, tenant: &TenantId) -> Result<()> {
        let too_fast = |_| {
            Problem::too_many(format!(
                "a tenant may pull {} times a second: use `wait` and a larger `limit`",
                self.pull_rate
            ))
        };
        self.pulls.check_key(tenant).map_err(too_fast)
    }

    pub fn wait(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.waiting, tenant, "long polls")
    }

    pub fn trial(&self, tenant: &TenantId) -> Result<Share> {
        take_one(&self.trials, tenant, "pings and previews")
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
