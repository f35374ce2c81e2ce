//! A budget of bytes or requests, shared among tenants first and then among a tenant's holders, such as its lanes.
//!
//! Nothing can be taken back from a request that hangs, so the rule keeps room instead: a tenant
//! may hold as much as is still free, and a holder as much as its tenant may still take. One tenant
//! thus gets half of the budget, and `n` greedy tenants leave `1 / (n + 1)` of it free. A holder that
//! has nothing may go further, until its tenant holds three times what is free, and then waits its turn.
//!
//! A holder that may hang is *suspect*. A tenant's suspects together get half of what the tenant may.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};

use crate::tenant::TenantId;

pub struct Budget {
    free: AtomicI64,
    freed: Notify,
    tenants: Mutex<HashMap<TenantId, Weak<TenantShare>>>,
}

struct TenantShare {
    budget: Arc<Budget>,
    tenant: TenantId,
    used: AtomicI64,
    /// The part of `used` that suspects hold.
    suspects_use: AtomicI64,
    /// Each is held by the first of the tenant's holders that wait, and the rest queue behind it in order.
    /// Suspects have the second, so that the others never wait behind them.
    turnstiles: [Arc<tokio::sync::Mutex<()>>; 2],
}

/// One holder's part. Dropping it gives everything back.
pub struct Share {
    tenant: Arc<TenantShare>,
    used: i64,
    is_suspect: bool,
}

/// The right to take something now. Keep it until [`Share::set`] has recorded what was taken.
pub struct Turn {
    _first_in_line: OwnedMutexGuard<()>,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { free: AtomicI64::new(total as i64), freed: Notify::new(), tenants: Mutex::default() })
    }

    pub fn is_exhausted(&self) -> bool {
        self.free.load(SeqCst) <= 0
    }

    pub fn share(self: &Arc<Self>, tenant: &TenantId) -> Share {
        let mut tenants = self.tenants.lock();
        let tenant = tenants.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (budget, (used, suspects_use, turnstiles)) = (self.clone(), Default::default());
            let share =
                Arc::new(TenantShare { budget, tenant: tenant.clone(), used, suspects_use, turnstiles });
            tenants.insert(tenant.clone(), Arc::downgrade(&share));
            share
        });
        Share { tenant, used: 0, is_suspect: false }
    }
}

impl TenantShare {
    fn admits_empty_holder(&self, is_suspect: bool) -> bool {
        let most = 3 * self.budget.free.load(SeqCst);
        // Suspects alone stop at 3/8 of the budget, and a tenant at 3/4.
        self.used.load(SeqCst) < most && (!is_suspect || 5 * self.suspects_use.load(SeqCst) < most)
    }
}

impl Share {
    /// How much more this holder may take now.
    pub fn room(&self) -> usize {
        let tenant = &self.tenant;
        if tenant.turnstiles[usize::from(self.is_suspect)].try_lock().is_err() {
            return 0;
        }
        // Taking `n` raises this holder's and the tenant's use by `n` each, and lowers `free` by `n`.
        let free = tenant.budget.free.load(SeqCst) - self.used;
        let mut fair = (free - tenant.used.load(SeqCst)) / 3;
        if self.is_suspect {
            fair = fair.min((free - 3 * tenant.suspects_use.load(SeqCst)) / 5);
        }
        fair.max(i64::from(self.used == 0 && tenant.admits_empty_holder(self.is_suspect))) as usize
    }

    pub fn set_suspect(&mut self, is_suspect: bool) {
        if is_suspect != std::mem::replace(&mut self.is_suspect, is_suspect) {
            self.tenant.suspects_use.fetch_add(if is_suspect { self.used } else { -self.used }, SeqCst);
            self.tenant.budget.freed.notify_waiters();
        }
    }

    /// Records that this holder has at least this much.
    pub fn raise_to(&mut self, used: usize) {
        self.set(used.max(self.used as usize));
    }

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    /// Records what this holder has now.
    pub fn set(&mut self, used: usize) {
        let change = used as i64 - self.used;
        if change == 0 {
            return;
        }
        self.used += change;
        self.tenant.used.fetch_add(change, SeqCst);
        if self.is_suspect {
            self.tenant.suspects_use.fetch_add(change, SeqCst);
        }
        self.tenant.budget.free.fetch_sub(change, SeqCst);
        if change < 0 {
            self.tenant.budget.freed.notify_waiters();
        }
    }

    /// Waits in line. For a holder that has nothing and no room.
    pub fn turn(&self) -> impl Future<Output = Turn> + Send + use<> {
        let (tenant, is_suspect) = (self.tenant.clone(), self.is_suspect);
        async move {
            let turnstile = tenant.turnstiles[usize::from(is_suspect)].clone();
            let turn = Turn { _first_in_line: turnstile.lock_owned().await };
            loop {
                let freed = tenant.budget.freed.notified();
                if tenant.admits_empty_holder(is_suspect) {
                    return turn;
                }
                freed.await;
            }
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Drop for TenantShare {
    fn drop(&mut self) {
        let mut tenants = self.budget.tenants.lock();
        if tenants.get(&self.tenant).is_some_and(|share| share.strong_count() == 0) {
            tenants.remove(&self.tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn greedy(budget: &Arc<Budget>, tenant: &str, holders: usize, wants: usize) -> Vec<Share> {
        let take = |_| {
            let mut share = budget.share(&TenantId::stored(tenant));
            share.set(share.room().min(wants));
            share
        };
        (0..holders).map(take).collect()
    }

    #[test]
    fn hanging_holders_leave_room_for_their_own_tenant_and_for_others() {
        let budget = Budget::new(4096);
        let hanging = greedy(&budget, "a", 200, 32);
        assert!(hanging.iter().all(|share| share.used > 0));
        assert_eq!(budget.share(&TenantId::stored("a")).room(), 1);
        assert!(budget.share(&TenantId::stored("b")).room() > 500);
    }

    #[test]
    fn suspects_take_half_of_their_tenants_part_and_wait_in_a_line_of_their_own() {
        let (budget, tenant) = (Budget::new(4096), TenantId::stored("a"));
        let mut suspects = Vec::from_iter((0..20_000).map(|_| {
            let mut share = budget.share(&tenant);
            share.set_suspect(true);
            share.set(share.room());
            share
        }));
        assert_eq!(budget.free.load(SeqCst), 4096 - 3072 / 2);

        let mut waiting = Box::pin(suspects[19_999].turn());
        assert!((&mut waiting).now_or_never().is_none());
        assert!(budget.share(&tenant).room() > 300);
        suspects[0].set_suspect(false);
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn no_number_of_holders_takes_more_than_three_quarters() {
        let budget = Budget::new(4096);
        let mut hanging = greedy(&budget, "a", 20_000, 1024);
        assert_eq!(hanging[0].used, 1024);
        assert_eq!(budget.free.load(SeqCst), 1024);

        let mut waiting = Box::pin(hanging[19_999].turn());
        assert!((&mut waiting).now_or_never().is_none());
        hanging[0].set(0);
        assert_eq!(hanging[0].room(), 0, "it may not pass the one that waits");
        assert!(waiting.now_or_never().is_some());

        drop(hanging);
        assert_eq!(budget.free.load(SeqCst), 4096);
        assert!(budget.tenants.lock().is_empty());
    }
}
