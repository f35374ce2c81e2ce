//! Carries out erasures, and the deletion of tenants, at a pace that leaves Postgres to the other tenants.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::{parts::Parts, store::bounded};

/// After a step it rests this many times as long as the step took, within these bounds.
const REST_FACTOR: u32 = 4;
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_secs(2);

/// Gives each tenant's oldest erasure a step in turn, until none can go on.
pub async fn run_once(Parts { config, store, .. }: Parts) -> Result<()> {
    loop {
        let mut has_moved = false;
        let mut failure = None;
        for number in bounded(store.erasures_to_step()).await? {
            let started = Instant::now();
            // One erasure that cannot go on must not hold up the others.
            match bounded(store.step_erasure(number, config.tenancy.owner_of_unnamed())).await {
                Ok(moved) => has_moved |= moved,
                Err(error) => failure = Some(error.into()),
            }
            sleep((started.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST)).await;
        }
        if !has_moved {
            return failure.map_or(Ok(()), Err);
        }
    }
}
