//! A budget of bytes or requests, shared among tenants first and then among a tenant's holders, such as its lanes.
//!
//! Nothing can be taken back from a request that hangs, so the rule keeps room instead: a tenant
//! may hold as much as is still free, and a holder as much as its tenant may still take. One tenant
//! thus gets half of the budget, and `n` greedy tenants leave `1 / (n + 1)` of it free. A holder that
//! has nothing may go further, until its tenant holds three times what is free, and then waits its turn.
//!
//! Each [`Class`] of a tenant's holders has a line of its own, and the slower classes get only a part of what the
//! tenant may. Tenants take turns, and a release wakes one waiter.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicI64, AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::tenant::TenantId;

/// How soon a holder is likely to give back what it takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Prompt,
    /// It has much to get through. Such holders together get two thirds of their tenant's part.
    Behind,
    /// It may hang. Such holders together get half of their tenant's part.
    Suspect,
}

impl Class {
    /// How many times the class's use counts against what is free. `None` if only the tenant's limit applies.
    fn weight(self) -> Option<i64> {
        match self {
            Self::Prompt => None,
            Self::Behind => Some(2),
            Self::Suspect => Some(3),
        }
    }
}

pub struct Budget {
    free: AtomicI64,
    /// The first waiter of each tenant's lines, in the order in which they came to be first.
    waiters: Mutex<BTreeMap<u64, Arc<Waiter>>>,
    arrivals: AtomicU64,
    tenants: Mutex<HashMap<TenantId, Weak<TenantShare>>>,
}

struct TenantShare {
    budget: Arc<Budget>,
    tenant: TenantId,
    used: AtomicI64,
    /// The parts of `used`, by class.
    used_by: [AtomicI64; 3],
    /// By class. Each is held by the first holder that waits, and the rest queue behind it in order.
    turnstiles: [Arc<Semaphore>; 3],
}

/// One holder's part. Dropping it gives everything back.
pub struct Share {
    tenant: Arc<TenantShare>,
    used: i64,
    class: Class,
}

struct Waiter {
    tenant: Arc<TenantShare>,
    class: Class,
    woken: Notify,
}

/// The right to take something now. Keep it until [`Share::set`] has recorded what was taken.
pub struct Turn {
    arrival: u64,
    waiter: Arc<Waiter>,
    _first_in_line: OwnedSemaphorePermit,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self {
            free: AtomicI64::new(total as i64),
            waiters: Mutex::default(),
            arrivals: AtomicU64::new(0),
            tenants: Mutex::default(),
        })
    }

    pub fn is_exhausted(&self) -> bool {
        self.free.load(SeqCst) <= 0
    }

    pub fn share(self: &Arc<Self>, tenant: &TenantId) -> Share {
        let mut tenants = self.tenants.lock();
        let tenant = tenants.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(TenantShare {
                budget: self.clone(),
                tenant: tenant.clone(),
                used: AtomicI64::new(0),
                used_by: Default::default(),
                turnstiles: std::array::from_fn(|_| Arc::new(Semaphore::new(1))),
            });
            tenants.insert(tenant.clone(), Arc::downgrade(&share));
            share
        });
        Share { tenant, used: 0, class: Class::Prompt }
    }

    /// Waits for the tenant's turn if there is no room, and takes this much.
    pub async fn take(self: &Arc<Self>, tenant: &TenantId, class: Class, amount: usize) -> Share {
        let mut share = self.share(tenant);
        share.set_class(class);
        let _turn = if share.room() == 0 { Some(share.turn().await) } else { None };
        share.set(amount);
        share
    }

    /// Wakes the first waiter that may now take something. That one wakes the next when its turn ends.
    fn wake_one(&self) {
        if self.is_exhausted() {
            return;
        }
        let mut waiters = self.waiters.lock();
        let first = waiters.iter().find(|(_, waiter)| waiter.tenant.admits_empty_holder(waiter.class));
        let woken = first.map(|(arrival, _)| *arrival).and_then(|arrival| waiters.remove(&arrival));
        drop(waiters);
        woken.inspect(|waiter| waiter.woken.notify_one());
    }
}

impl TenantShare {
    /// A tenant stops at 3/4 of the budget. Its holders that are behind stop at 3/7, and its suspects at 3/8.
    fn admits_empty_holder(&self, class: Class) -> bool {
        let most = 3 * self.budget.free.load(SeqCst);
        let class_uses = self.used_by[class as usize].load(SeqCst);
        self.used.load(SeqCst) < most && class.weight().is_none_or(|weight| (weight + 2) * class_uses < most)
    }
}

impl Share {
    /// How much more this holder may take now.
    pub fn room(&self) -> usize {
        let (tenant, class) = (&self.tenant, self.class);
        if tenant.turnstiles[class as usize].available_permits() == 0 {
            return 0;
        }
        // Taking `n` raises this holder's and the tenant's use by `n` each, and lowers `free` by `n`.
        let free = tenant.budget.free.load(SeqCst) - self.used;
        let mut fair = (free - tenant.used.load(SeqCst)) / 3;
        if let Some(weight) = class.weight() {
            fair = fair.min((free - weight * tenant.used_by[class as usize].load(SeqCst)) / (weight + 2));
        }
        fair.max(i64::from(self.used == 0 && tenant.admits_empty_holder(class))) as usize
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn set_class(&mut self, class: Class) {
        let old = std::mem::replace(&mut self.class, class);
        if old != class && self.used > 0 {
            self.tenant.used_by[class as usize].fetch_add(self.used, SeqCst);
            self.tenant.used_by[old as usize].fetch_sub(self.used, SeqCst);
            self.tenant.budget.wake_one();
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
        self.tenant.used_by[self.class as usize].fetch_add(change, SeqCst);
        self.tenant.budget.free.fetch_sub(change, SeqCst);
        if change < 0 {
            self.tenant.budget.wake_one();
        }
    }

    /// Waits in line. For a holder that has nothing and no room.
    pub fn turn(&self) -> impl Future<Output = Turn> + Send + use<> {
        let waiter =
            Arc::new(Waiter { tenant: self.tenant.clone(), class: self.class, woken: Notify::new() });
        async move {
            let Waiter { tenant, class, woken } = &*waiter;
            let _first_in_line =
                tenant.turnstiles[*class as usize].clone().acquire_owned().await.expect("it is never closed");
            let arrival = tenant.budget.arrivals.fetch_add(1, SeqCst);
            let turn = Turn { arrival, waiter: waiter.clone(), _first_in_line };
            loop {
                // It joins before it looks, so that a release in between finds it.
                tenant.budget.waiters.lock().insert(arrival, waiter.clone());
                if tenant.admits_empty_holder(*class) {
                    tenant.budget.waiters.lock().remove(&arrival);
                    return turn;
                }
                // What it was woken for may have gone to its own tenant, and still be there for another.
                tenant.budget.wake_one();
                woken.notified().await;
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let budget = &self.waiter.tenant.budget;
        budget.waiters.lock().remove(&self.arrival);
        budget.wake_one();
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
            share.set_class(Class::Suspect);
            share.set(share.room());
            share
        }));
        assert_eq!(budget.free.load(SeqCst), 4096 - 3072 / 2);

        let mut waiting = Box::pin(suspects[19_999].turn());
        assert!((&mut waiting).now_or_never().is_none());
        assert!(budget.share(&tenant).room() > 300);
        suspects[0].set_class(Class::Prompt);
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn holders_that_are_behind_leave_room_for_those_that_keep_up() {
        let (budget, tenant) = (Budget::new(4096), TenantId::stored("a"));
        let _behind = Vec::from_iter((0..20_000).map(|_| {
            let mut share = budget.share(&tenant);
            share.set_class(Class::Behind);
            share.set(share.room());
            share
        }));
        assert!(budget.share(&tenant).room() > 150);
    }

    #[test]
    fn a_release_wakes_only_the_first_waiter() {
        let budget = Budget::new(1);
        let mut holder = greedy(&budget, "holder", 1, 1);
        let mut waiting = Vec::from_iter((0..100).map(|tenant| {
            let mut turn = Box::pin(budget.share(&TenantId::stored(&tenant.to_string())).turn());
            assert!((&mut turn).now_or_never().is_none());
            turn
        }));
        holder.clear();
        assert_eq!(budget.waiters.lock().keys().next(), Some(&1));
        assert_eq!(budget.waiters.lock().len(), 99);

        // One that gives up passes the wake-up on.
        drop(waiting.remove(0));
        assert_eq!(budget.waiters.lock().len(), 98);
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
