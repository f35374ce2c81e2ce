//! Decides which waiting submissions are written together, and when. It has no I/O and no clock.
//!
//! Tenants that have little waiting share a *light* batch: whatever arrived during the last one. A
//! tenant that has much waiting gets a *heavy* batch of its own, on another connection, so the others need not
//! wait for it. A tenant is in one batch at a time, since two would only wait for each other's locks. Submissions
//! of several tenants may wait for any of theirs, so they always count as heavy.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use crate::tenant::{TenantId, turns::Turns};

/// Costs, in jobs: the most that a tenant may have waiting and still be light, and what fills each kind of batch.
const LIGHT_TENANT: u64 = 2500;
const LIGHT_BATCH: u64 = 5000;
const HEAVY_BATCH: u64 = 20_000;

const MOST_BATCHES: usize = 4;
const MOST_HEAVY: usize = 2;

/// A light batch that takes longer may be waiting for another replica's lock, so the next one goes beside it.
const OVERDUE: Duration = Duration::from_millis(50);

struct UnderWay {
    number: u64,
    tenants: HashSet<TenantId>,
    /// `None` for a heavy batch.
    overdue_at: Option<Instant>,
}

pub struct Schedule<T> {
    waiting: Turns<(TenantId, T)>,
    under_way: Vec<UnderWay>,
    started: u64,
}

impl<T> Schedule<T> {
    pub fn new() -> Self {
        Self { waiting: Turns::default(), under_way: Vec::new(), started: 0 }
    }

    pub fn push(&mut self, tenant: TenantId, cost: u64, submission: T) {
        self.waiting.push(tenant.clone(), cost, (tenant, submission));
    }

    /// Until when submissions gather behind a light batch, unless that ends sooner.
    pub fn gathers_until(&self, now: Instant) -> Option<Instant> {
        self.under_way.iter().filter_map(|batch| batch.overdue_at).max().filter(|at| *at > now)
    }

    /// The next batch that may start, and the number to [`Self::end`] it by.
    pub fn start(&mut self, now: Instant) -> Option<(u64, Vec<T>)> {
        if self.under_way.len() == MOST_BATCHES || self.gathers_until(now).is_some() {
            return None;
        }
        let under_way = &self.under_way;
        let is_free = |tenant: &TenantId| under_way.iter().all(|batch| !batch.tenants.contains(tenant));
        let is_heavy = |tenant: &TenantId, cost| cost > LIGHT_TENANT || tenant.as_str().is_empty();
        let has_heavy_room = under_way.iter().filter(|batch| batch.overdue_at.is_none()).count() < MOST_HEAVY;
        let heavy = self
            .waiting
            .next_tenant(|tenant, cost| has_heavy_room && is_heavy(tenant, cost) && is_free(tenant));

        let (batch, overdue_at) = match heavy.cloned() {
            Some(heavy) => (self.waiting.take(HEAVY_BATCH, |tenant, _| *tenant == heavy), None),
            None => {
                let is_light = |tenant: &TenantId, cost| !is_heavy(tenant, cost) && is_free(tenant);
                (self.waiting.take(LIGHT_BATCH, is_light), Some(now + OVERDUE))
            }
        };
        if batch.is_empty() {
            return None;
        }
        let (tenants, submissions) = batch.into_iter().unzip();
        self.started += 1;
        self.under_way.push(UnderWay { number: self.started, tenants, overdue_at });
        Some((self.started, submissions))
    }

    pub fn end(&mut self, number: u64) {
        self.under_way.retain(|batch| batch.number != number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_tenants_never_keep_a_light_one_waiting_and_no_tenant_is_in_two_batches() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut schedule = Schedule::new();
            let now = Instant::now();
            let mut under_way = Vec::<(u64, Vec<u8>)>::new();
            let mut waiting = Vec::new();
            for _ in 0..300 {
                // The tenants from 3 up are heavy.
                if random.bool() {
                    let tenant = random.u8(..7);
                    let cost = if tenant < 3 { 1 } else { random.u64(LIGHT_TENANT + 1..200_000) };
                    schedule.push(TenantId::stored(&tenant.to_string()), cost, tenant);
                    waiting.push(tenant);
                } else if !under_way.is_empty() {
                    schedule.end(under_way.swap_remove(random.usize(..under_way.len())).0);
                }
                while let Some((number, batch)) = schedule.start(now) {
                    for tenant in &batch {
                        assert!(under_way.iter().all(|(_, other)| !other.contains(tenant)), "seed {seed}");
                        waiting.remove(waiting.iter().position(|waiter| waiter == tenant).unwrap());
                    }
                    under_way.push((number, batch));
                }
                let is_light_under_way = under_way.iter().any(|(_, batch)| batch[0] < 3);
                assert!(is_light_under_way || waiting.iter().all(|tenant| *tenant >= 3), "seed {seed}");
                assert!(waiting.is_empty() || !under_way.is_empty(), "seed {seed}");
            }
        }
    }
}
