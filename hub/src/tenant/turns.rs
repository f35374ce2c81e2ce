//! A queue that serves tenants in turn, by cost. A tenant's own items keep their order.
//!
//! Each item is placed at the total cost of its tenant's items before it, counted from where the queue stood when
//! the tenant began to wait. So a tenant that has little waiting goes ahead of the most of one that has much.

use std::collections::{BTreeMap, HashMap};

use super::TenantId;

pub struct Turns<T> {
    /// By place, and then by arrival.
    waiting: BTreeMap<(u64, u64), Item<T>>,
    lines: HashMap<TenantId, Line>,
    /// The furthest place that has been served.
    served: u64,
    arrivals: u64,
}

struct Item<T> {
    tenant: TenantId,
    cost: u64,
    value: T,
}

/// What one tenant has waiting.
struct Line {
    next_place: u64,
    cost: u64,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), lines: HashMap::new(), served: 0, arrivals: 0 }
    }
}

impl<T> Turns<T> {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn push(&mut self, tenant: TenantId, cost: u64, value: T) {
        let cost = cost.max(1);
        let line = self.lines.entry(tenant.clone()).or_insert(Line { next_place: self.served, cost: 0 });
        self.waiting.insert((line.next_place, self.arrivals), Item { tenant, cost, value });
        line.next_place += cost;
        line.cost += cost;
        self.arrivals += 1;
    }

    /// The next tenant that `admits` takes. That is also told the cost of all that the tenant has waiting.
    pub fn next_tenant(&self, admits: impl Fn(&TenantId, u64) -> bool) -> Option<&TenantId> {
        let mut tenants = self.waiting.values().map(|item| &item.tenant);
        tenants.find(|tenant| admits(tenant, self.lines[*tenant].cost))
    }

    /// Takes the next items, of the tenants that `admits` takes, until they cost `enough`.
    pub fn take(&mut self, enough: u64, admits: impl Fn(&TenantId, u64) -> bool) -> Vec<T> {
        let mut total = 0;
        let mut keys = Vec::new();
        for (key, item) in &self.waiting {
            if total >= enough {
                break;
            } else if admits(&item.tenant, self.lines[&item.tenant].cost) {
                total += item.cost;
                keys.push(*key);
            }
        }
        keys.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    fn remove(&mut self, key: (u64, u64)) -> Option<T> {
        let Item { tenant, cost, value } = self.waiting.remove(&key)?;
        self.served = self.served.max(key.0);
        let line = self.lines.get_mut(&tenant)?;
        line.cost -= cost;
        if line.cost == 0 {
            self.lines.remove(&tenant);
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_that_wait_get_equal_shares_of_cost_and_keep_their_order() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let largest = [3, 40, 500];
            let mut turns = Turns::default();
            for (tenant, largest) in largest.into_iter().enumerate() {
                for number in 0..3000 {
                    let cost = random.u64(1..=largest);
                    turns.push(TenantId::stored(&tenant.to_string()), cost, (tenant, number, cost));
                }
            }

            let mut served = [(0, 0); 3];
            for (tenant, number, cost) in turns.take(9000, |_, _| true) {
                assert_eq!(number, served[tenant].0, "seed {seed}");
                served[tenant] = (number + 1, served[tenant].1 + cost);
            }
            assert!(served.iter().all(|(_, cost)| cost.abs_diff(3000) <= 500), "seed {seed}: {served:?}");

            turns.push(TenantId::stored("late"), 1, (9, 0, 1));
            assert!(turns.take(1000, |_, _| true).contains(&(9, 0, 1)), "seed {seed}");
            turns.take(u64::MAX, |_, _| true);
            assert!(turns.is_empty() && turns.lines.is_empty());
        }
    }
}
