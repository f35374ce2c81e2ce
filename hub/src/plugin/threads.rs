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

/// The tenants, or one tenant's lanes. The one that has used the least time goes next.
struct Accounts<K, T> {
    /// Those that have work.
    open: HashMap<K, Account<T>>,
    /// The most that any had used when it was given a thread. An account opens here, so being idle earns no credit.
    level: Duration,
    /// What closed accounts had used, while that is above the level. Otherwise two that make one long call at a
    /// time would come back as new for ever, and keep the others waiting.
    debts: HashMap<K, Duration>,
}

impl<K, T> Default for Accounts<K, T> {
    fn default() -> Self {
        Self { open: HashMap::new(), level: Duration::ZERO, debts: HashMap::new() }
    }
}

impl<K: Hash + Eq + Clone, T: Default> Accounts<K, T> {
    fn of(&mut self, key: K) -> &mut Account<T> {
        self.open.entry(key).or_insert_with_key(|key| Account {
            used: self.debts.remove(key).unwrap_or(self.level),
            ..Account::default()
        })
    }

    /// Gives a thread to the next of those that can use one.
    fn start(&mut self, can_run: impl Fn(&Account<T>) -> bool) -> Option<(K, &mut T)> {
        let (key, next) = self.open.iter_mut().filter(|(_, a)| can_run(a)).min_by_key(|(_, a)| a.used)?;
        if next.used > self.level {
            self.level = next.used;
            self.debts.retain(|_, used| *used > self.level);
        }
        next.running += 1;
        Some((key.clone(), &mut next.inner))
    }

    /// Takes a thread back.
    fn end(&mut self, key: K, used: Duration, has_work: bool) {
        let level = self.level;
        let account = self.of(key.clone());
        (account.running, account.used) = (account.running - 1, level.max(account.used + used));
        if !has_work {
            let used = account.used;
            self.open.remove(&key);
            self.debts.insert(key, used);
        }
        if self.open.is_empty() {
            self.debts.clear();
        }
    }
}

type Lanes = Accounts<Option<LaneId>, VecDeque<Task>>;

#[derive(Default)]
struct Queues {
    tenants: Accounts<TenantId, Lanes>,
}

impl Queues {
    /// Returns whether a thread might now have something to take.
    fn push(&mut self, payer: Payer, task: Task) -> bool {
        let lane = self.tenants.of(payer.tenant).inner.of(payer.lane);
        lane.inner.push_back(task);
        lane.running == 0 && lane.inner.len() == 1
    }

    /// Takes all the tasks of the lane that has had the least time. A lane runs on one thread at a time.
    fn take(&mut self, per_tenant: usize) -> Option<(Payer, VecDeque<Task>)> {
        let (tenant, lanes) =
            self.tenants.start(|tenant| tenant.running < per_tenant.min(tenant.inner.open.len()))?;
        let (lane, tasks) = lanes.start(|lane| lane.running == 0)?;
        Some((Payer { tenant, lane }, std::mem::take(tasks)))
    }

    fn give_back(&mut self, payer: &Payer, mut unfinished: VecDeque<Task>, used: Duration) {
        let lanes = &mut self.tenants.of(payer.tenant.clone()).inner;
        let tasks = &mut lanes.of(payer.lane).inner;
        unfinished.append(tasks);
        *tasks = unfinished;
        let lane_has_work = !tasks.is_empty();
        lanes.end(payer.lane, used, lane_has_work);
        let tenant_has_work = !lanes.open.is_empty();
        self.tenants.end(payer.tenant.clone(), used, tenant_has_work);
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
        if guard.tenants.open.len() > 1 {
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

    /// Each payer has one call at a time, and brings the next only once another's has begun.
    #[test]
    fn those_that_leave_the_queue_between_calls_get_no_more_than_their_share() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let tenant = |lane: usize| if seed % 2 == 0 { "one".into() } else { lane.to_string() };
            let costs = [1000, 1000, random.u64(100..1000), random.u64(100..1000)];
            let mut queues = Queues::default();
            (0..4).for_each(|lane| push(&mut queues, &tenant(lane), lane as i64));
            let (mut used, mut last) = ([0; 4], None::<usize>);
            while used.iter().sum::<u64>() < 400_000 {
                let (payer, _) = queues.take(1).unwrap();
                let lane = payer.lane.unwrap().0 as usize;
                last.replace(lane).inspect(|last| push(&mut queues, &tenant(*last), *last as i64));
                used[lane] += costs[lane];
                queues.give_back(&payer, VecDeque::new(), Duration::from_millis(costs[lane]));
            }
            let [spinner, other_spinner, ..] = used;
            assert!(spinner.abs_diff(other_spinner) <= 2000, "seed {seed}: {used:?}");
            assert!(used.iter().all(|used| *used >= 10_000), "seed {seed}: {used:?}");
            assert!(queues.tenants.debts.len() < 4);
        }
    }
}
