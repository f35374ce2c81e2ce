//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::event::{Draft, Event};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// A valid event with no data, with `attributes` over the required ones.
pub fn event(attributes: &[(&str, &str)]) -> Event {
    let required = [("specversion", "1.0"), ("id", "1"), ("source", "s"), ("type", "t"), ("tenantid", "a")];
    let mut draft = Draft::default();
    for (name, value) in required.iter().chain(attributes) {
        draft.attributes.set(name, *value).unwrap();
    }
    draft.finish(None, 0).unwrap()
}
