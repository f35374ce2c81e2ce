//! Keeps the engine's memory as a costly script's top level leaves it, so that its calls can begin from there.
//!
//! A snapshot is taken before the script meets any event or config, and no call can change it.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use moka::sync::Cache;
use uuid::Uuid;

use super::javascript::Image;

/// A cheaper top level takes less time than changing from one memory to another.
const COSTLY_FUEL: u64 = 400_000;

/// A snapshot costs a few calls, so a script earns one by making this many without.
const CALLS_TO_EARN: u32 = 32;

/// A library may have noted the time at which it was loaded, so a snapshot does not grow old.
const KEPT_FOR: Duration = Duration::from_secs(600);

pub struct Candidate {
    key: Uuid,
    calls_without: AtomicU32,
}

impl Candidate {
    pub fn if_costly(top_level_fuel: u64) -> Option<Self> {
        (top_level_fuel >= COSTLY_FUEL).then(|| Self { key: Uuid::new_v4(), calls_without: 0.into() })
    }
}

pub struct Snapshots(Cache<Uuid, Image>);

impl Snapshots {
    pub fn new(max_bytes: u64) -> Self {
        let cache = Cache::builder().max_capacity(max_bytes).time_to_live(KEPT_FOR);
        Self(cache.weigher(|_, image: &Image| image.bytes.try_into().unwrap_or(u32::MAX)).build())
    }

    /// The script's snapshot, if it has one or has just earned one and `take` gives it.
    pub fn get(&self, script: &Candidate, take: impl FnOnce() -> Option<Image>) -> Option<Image> {
        self.0.get(&script.key).or_else(|| {
            let calls = script.calls_without.fetch_add(1, Relaxed).wrapping_add(1);
            let image = calls.is_multiple_of(CALLS_TO_EARN).then(take)??;
            self.0.insert(script.key, image.clone());
            Some(image)
        })
    }
}
