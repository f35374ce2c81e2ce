//! Replays: stored events become new jobs a chunk at a time, while their lane has little else to do.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::{
    event::Event,
    ingest::Index,
    parts::Parts,
    store::{self, bounded, lanes::replays::Judged},
    subscription::{Document, LaneId, Ordering},
};

/// While a replay waits for its lane, the job rests. The rest doubles from the shortest up to the job's period.
const SHORTEST_REST: Duration = Duration::from_millis(5);
pub const PERIOD: Duration = Duration::from_millis(500);

/// A run ends after this even if replays go on, so that readiness hears that the job works.
const LONGEST_RUN: Duration = Duration::from_secs(30);

const LARGEST_CHUNK: u64 = 1000;

/// Runs every lane's replay in turn, for as long as they move.
pub async fn run_once(parts: Parts) -> Result<()> {
    let started = Instant::now();
    let mut rest = PERIOD;
    while started.elapsed() < LONGEST_RUN {
        if round(&parts).await? {
            rest = SHORTEST_REST;
        } else if rest < PERIOD {
            sleep(rest).await;
            rest *= 2;
        } else {
            break;
        }
    }
    Ok(())
}

/// Gives one replay of each tenant a chunk. Returns whether any moved.
async fn round(parts: &Parts) -> store::Result<bool> {
    let mut moved = false;
    let mut failure = None;
    for (lane, backlog) in bounded(parts.store.replays_to_step(LARGEST_CHUNK as i64)).await? {
        // One replay that cannot go on must not hold up the others.
        match bounded(add_chunk(parts, lane, backlog as u64)).await {
            Ok(added) => moved |= added,
            Err(error) => failure = Some(error),
        }
    }
    failure.filter(|_| !moved).map_or(Ok(moved), Err)
}

async fn add_chunk(parts: &Parts, lane: LaneId, backlog: u64) -> store::Result<bool> {
    let Parts { store, vault, wakeups, tenants, plugins, .. } = parts;
    let Some(subscription) = store.readable_subscription(vault, lane).await? else { return Ok(false) };
    let chunk = chunk(&subscription.document);
    if backlog >= chunk {
        return Ok(false);
    }
    let standing = tenants.standing_now(&subscription.tenant).await?;
    if let Some(most) = standing.rules.limits.and_then(|limits| limits.bytes_per_day)
        && store.bytes_today(&[&subscription.tenant]).await?[0] >= most
    {
        return Ok(false);
    }
    let converters = plugins.converters().await?.by_type.outline();
    let index =
        Index::with(&subscription.tenant, subscription.document.selection(), &standing.rules, converters);
    let judge = |event: &Event| {
        let found = index.candidates(event).select();
        Judged {
            matches: !found.lanes.is_empty(),
            major: found.converted.first().map(|(_, major)| *major),
            has_filter_error: !found.filter_errors.is_empty(),
        }
    };
    let added = store.step_replay(&subscription, chunk as usize, judge).await?;
    Ok(added.map(|appended| wakeups.appended(appended, 0)).is_some())
}

/// About what the subscription takes in a second or two. A live event waits behind two chunks at most.
fn chunk(Document { sink, delivery, .. }: &Document) -> u64 {
    let at_once = if delivery.ordering == Ordering::All { 1 } else { delivery.max_in_flight };
    match sink.is_pull() {
        true => LARGEST_CHUNK,
        false => (at_once * 16).min(delivery.rate_limit.unwrap_or(u64::MAX)).min(LARGEST_CHUNK),
    }
}
