//! Erases what is past each tenant's `retention`, at a pace that leaves Postgres to the other tenants.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::partitions::count_expired;
use crate::{
    parts::Parts,
    store::{self, Store, bounded},
    tenant::TenantId,
};

const TENANTS_AT_ONCE: i64 = 500;

/// A run ends after this long, so that the next finds the tenants that have fallen due meanwhile.
const LONGEST_RUN: Duration = Duration::from_secs(120);

/// Looking through many tenants and records may take a fiftieth of the time, but comes at least this often.
const SEARCH_REST_FACTOR: u32 = 50;
const LONGEST_SEARCH_REST: Duration = Duration::from_secs(300);

/// Gives each tenant that has old events a step in turn, and rests after each step for as long as it took.
pub async fn run_once(Parts { config, store, meter, .. }: Parts) -> Result<()> {
    let Some(is_default) = bounded(store.retention_in_use()).await? else { return Ok(()) };
    let started = Instant::now();
    let mut due = due_tenants(&store, is_default).await?;
    while bounded(store.erase_old_leftovers(config.tenancy.owner_of_unnamed())).await? {}
    let next_search = started + LONGEST_SEARCH_REST.min(started.elapsed() * SEARCH_REST_FACTOR);

    // Every tenant gets one step, however long that takes.
    let (mut first_steps, mut failure) = (due.len(), None);
    while first_steps > 0 || started.elapsed() < LONGEST_RUN {
        let Some(tenant) = due.pop_front() else {
            tokio::time::sleep_until(next_search).await;
            break;
        };
        first_steps = first_steps.saturating_sub(1);

        let step_began = Instant::now();
        // One tenant whose step fails must not hold up the others.
        match bounded(store.erase_old_events(&tenant)).await {
            Ok(aged) => {
                count_expired(&meter, aged.expired_jobs);
                due.extend(aged.has_more.then_some(tenant));
            }
            Err(error) => failure = Some(error.into()),
        }
        sleep(step_began.elapsed()).await;
    }
    failure.map_or(Ok(()), Err)
}

async fn due_tenants(store: &Store, is_default: bool) -> store::Result<VecDeque<TenantId>> {
    let (mut due, mut first) = (VecDeque::new(), String::new());
    loop {
        let mut page = bounded(store.tenants_with_retention(is_default, &first, TENANTS_AT_ONCE + 1)).await?;
        let next = if page.len() as i64 > TENANTS_AT_ONCE { page.pop() } else { None };
        due.extend(page.iter().filter(|(_, is_due)| *is_due).map(|(tenant, _)| TenantId::stored(tenant)));
        match next {
            Some((tenant, _)) => first = tenant,
            None => return Ok(due),
        }
    }
}
