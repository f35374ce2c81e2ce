//! Where a worker says how something that it depends on is doing. Readiness reads it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// The `jobs` check names the periodic jobs that have only failed for this long.
const FAILING_AFTER: Duration = Duration::from_secs(60);

/// A detail for `/readyz`. An error makes the hub `Degraded`.
type Condition = Result<String, String>;

#[derive(Default)]
struct State {
    checks: BTreeMap<&'static str, Condition>,
    /// Since when each periodic job has failed, and its latest error.
    failing_jobs: BTreeMap<&'static str, (Instant, String)>,
}

#[derive(Clone, Default)]
pub struct Conditions(Arc<Mutex<State>>);

impl Conditions {
    pub fn note(&self, check: &'static str, condition: Condition) {
        self.0.lock().checks.insert(check, condition);
    }

    pub fn forget(&self, check: &str) {
        self.0.lock().checks.remove(check);
    }

    pub fn all(&self) -> BTreeMap<&'static str, Condition> {
        self.all_at(Instant::now())
    }

    fn all_at(&self, now: Instant) -> BTreeMap<&'static str, Condition> {
        let state = self.0.lock();
        let failing = state.failing_jobs.iter().filter(|(_, (since, _))| now - *since >= FAILING_AFTER);
        let failing = Vec::from_iter(failing.map(|(name, (_, error))| format!("{name}: {error}")));
        let mut checks = state.checks.clone();
        checks.extend((!failing.is_empty()).then(|| ("jobs", Err(failing.join("; ")))));
        checks
    }

    /// Notes how a periodic job's run has ended.
    pub fn note_run(&self, job: &'static str, error: Option<String>) {
        let failing = &mut self.0.lock().failing_jobs;
        let since = failing.remove(job).map_or_else(Instant::now, |(since, _)| since);
        failing.extend(error.map(|error| (job, (since, error))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_keeps_failing_is_reported_until_it_succeeds() {
        let conditions = Conditions::default();
        conditions.note_run("erasure", Some("first".into()));
        let later = Instant::now() + FAILING_AFTER;
        conditions.note_run("erasure", Some("second".into()));
        assert!(conditions.all().is_empty());
        assert_eq!(conditions.all_at(later)["jobs"], Err("erasure: second".into()));
        conditions.note_run("erasure", None);
        assert!(conditions.all_at(later).is_empty());
    }
}
