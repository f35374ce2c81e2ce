//! The threads that run plugins and costly filters, shared by time among tenants first and then among a tenant's lanes.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::{subscription::LaneId, tenant::TenantId};

/// A thread stays with one lane's calls for this long before it chooses again.
const SLICE: Duration = Duration::from_millis(2);

const STACK_BYTES: usize = 4 << 20;

/// Makes one call, and says whether it has finished.
type Task = Box<dyn FnMut() -> bool + Send>;

/// Whose time a call uses. Calls made for the API have no lane.
#[derive(Clone)]
pub struct Payer {
    pub tenant: TenantId,
    pub lane: Option<LaneId>,
}

impl Payer {
    /// A tenant's filters queue like one more lane. No real lane has the number 0.
    pub fn for_filters(tenant: &TenantId) -> Self {
        Self { tenant: tenant.clone(), lane: Some(LaneId(0)) }
    }
}

/// The thread time that a tenant or a lane has used, and how many threads it has now.
#[derive(Default)]
struct Account<T> {
    used: Duration,
    running: usize,
    inner: T,
}

type Lanes = HashMap<Option<LaneId>, Account<VecDeque<Task>>>;

#[derive(Default)]
struct Queues {
    tenants: HashMap<TenantId, Account<Lanes>>,
}

/// A new account starts at the lowest time that any other has used, so being idle earns no credit.
fn account<K: Hash + Eq, T: Default>(accounts: &mut HashMap<K, Account<T>>, key: K) -> &mut Account<T> {
    let is_new = !accounts.contains_key(&key);
    let used =
        is_new.then(|| accounts.values().map(|account| account.used).min()).flatten().unwrap_or_default();
    accounts.entry(key).or_insert_with(|| Account { used, ..Account::default() })
}

impl Queues {
    /// Returns whether a thread might now have something to take.
    fn push(&mut self, payer: Payer, task: Task) -> bool {
        let lane = account(&mut account(&mut self.tenants, payer.tenant).inner, payer.lane);
        lane.inner.push_back(task);
        lane.running == 0 && lane.inner.len() == 1
    }

    /// Takes all the tasks of the lane that has had the least time. A lane runs on one thread at a time.
    fn take(&mut self, per_tenant: usize) -> Option<(Payer, VecDeque<Task>)> {
        let has_work = |tenant: &Account<Lanes>| tenant.running < per_tenant.min(tenant.inner.len());
        let (tenant, share) =
            self.tenants.iter_mut().filter(|(_, t)| has_work(t)).min_by_key(|(_, t)| t.used)?;
        let (lane, queue) =
            share.inner.iter_mut().filter(|(_, l)| l.running == 0).min_by_key(|(_, l)| l.used)?;
        (share.running, queue.running) = (share.running + 1, 1);
        Some((Payer { tenant: tenant.clone(), lane: *lane }, std::mem::take(&mut queue.inner)))
    }

    fn give_back(&mut self, payer: &Payer, mut unfinished: VecDeque<Task>, used: Duration) {
        let share = account(&mut self.tenants, payer.tenant.clone());
        let queue = account(&mut share.inner, payer.lane);
        unfinished.append(&mut queue.inner);
        (queue.inner, queue.running, queue.used) = (unfinished, 0, queue.used + used);
        if queue.inner.is_empty() {
            share.inner.remove(&payer.lane);
        }
        (share.running, share.used) = (share.running - 1, share.used + used);
        if share.inner.is_empty() {
            self.tenants.remove(&payer.tenant);
        }
    }
}

/// The queues need no bound of their own, since requests in flight and connections are bounded.
#[derive(Clone)]
pub struct Threads {
    shared: Arc<(Mutex<Queues>, Condvar)>,
}

impl Threads {
    /// The threads last as long as the process. One tenant gets half of them at most.
    pub fn start(count: usize) -> std::io::Result<Self> {
        let shared = Arc::<(Mutex<Queues>, Condvar)>::default();
        for _ in 0..count {
            let (shared, thread) = (shared.clone(), std::thread::Builder::new());
            thread.name("plugin".into()).stack_size(STACK_BYTES).spawn(move || work(&shared, count / 2))?;
        }
        Ok(Self { shared })
    }

    /// Calls `step` on a plugin thread until it returns a value; others may get a turn between calls.
    /// Returns `None` if it panicked. Dropping the future cancels the calls that have not begun.
    pub async fn run<T: Send + 'static>(
        &self,
        payer: Payer,
        mut step: impl FnMut() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let mut reply = Some(reply);
        let task = move || {
            let Some(waiting) = reply.take().filter(|reply| !reply.is_closed()) else { return true };
            match step() {
                Some(value) => _ = waiting.send(value),
                None => reply = Some(waiting),
            }
            reply.is_none()
        };
        let (queues, work_added) = &*self.shared;
        if queues.lock().push(payer, Box::new(task)) {
            work_added.notify_one();
        }
        answer.await.ok()
    }
}

fn work((queues, work_added): &(Mutex<Queues>, Condvar), per_tenant: usize) {
    let mut guard = queues.lock();
    loop {
        let Some((payer, mut tasks)) = guard.take(per_tenant) else {
            work_added.wait(&mut guard);
            continue;
        };
        drop(guard);
        let started = Instant::now();
        while let Some(task) = tasks.front_mut().filter(|_| started.elapsed() < SLICE) {
            if catch_unwind(AssertUnwindSafe(task)).unwrap_or(true) {
                tasks.pop_front();
            }
        }
        guard = queues.lock();
        guard.give_back(&payer, tasks, started.elapsed());
        // This thread may choose another tenant, and leave work that a sleeping one could now take.
        if guard.tenants.len() > 1 {
            work_added.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queues: &mut Queues, tenant: &str, lane: i64) {
        queues.push(Payer { tenant: TenantId::stored(tenant), lane: Some(LaneId(lane)) }, Box::new(|| true));
    }

    #[test]
    fn one_tenant_never_holds_every_thread() {
        let mut queues = Queues::default();
        (0..10).for_each(|lane| push(&mut queues, "greedy", lane));
        assert!(queues.take(2).is_some() && queues.take(2).is_some() && queues.take(2).is_none());
        push(&mut queues, "other", 10);
        assert_eq!(queues.take(2).unwrap().0.tenant.as_str(), "other");
    }

    #[test]
    fn time_is_shared_by_tenant_and_then_by_lane() {
        let mut queues = Queues::default();
        [("a", 1), ("a", 2), ("b", 3)].into_iter().for_each(|(tenant, lane)| push(&mut queues, tenant, lane));
        let mut used = [0; 3];
        while used.iter().sum::<u64>() < 40_000 {
            let (payer, tasks) = queues.take(1).unwrap();
            let lane = payer.lane.unwrap().0 as usize - 1;
            let cost = if lane == 0 { 1000 } else { 2 };
            used[lane] += cost;
            queues.give_back(&payer, tasks, Duration::from_millis(cost));
        }
        for (used, fair) in used.into_iter().zip([10_000, 10_000, 20_000]) {
            assert!(used.abs_diff(fair) <= 1000, "{used} against {fair}");
        }
    }
}
