//! Where a worker says how something that it depends on is doing. Readiness reads it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// A detail for `/readyz`. An error makes the hub `Degraded`.
type Condition = Result<String, String>;

#[derive(Clone, Default)]
pub struct Conditions(Arc<Mutex<BTreeMap<&'static str, Condition>>>);

impl Conditions {
    pub fn note(&self, check: &'static str, condition: Condition) {
        self.0.lock().insert(check, condition);
    }

    pub fn forget(&self, check: &str) {
        self.0.lock().remove(check);
    }

    pub fn all(&self) -> BTreeMap<&'static str, Condition> {
        self.0.lock().clone()
    }
}
