//! Replays: stored events become new jobs a chunk at a time, while their lane has little else to do.

use std::time::Duration;

use crate::{
    ingest::Index,
    parts::Parts,
    store::{self, bounded},
    subscription::{Document, LaneId, Ordering},
};

/// How long the worker rests when no replay can go on. The rest doubles up to the longest.
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(500);

const LARGEST_CHUNK: u64 = 1000;

/// Runs every lane's replay in turn, for ever. Any number of replicas may do so at once.
pub async fn run(parts: Parts) {
    let (mut rest, mut is_failing) = (SHORTEST_REST, false);
    loop {
        let round = round(&parts).await;
        if let (Err(error), false) = (&round, is_failing) {
            tracing::warn!(%error, "could not go on with replays; trying again");
        }
        is_failing = round.is_err();
        parts.conditions.note_run("replays", round.as_ref().err().map(ToString::to_string));
        if round.unwrap_or(false) {
            rest = SHORTEST_REST;
        } else {
            tokio::time::sleep(rest).await;
            rest = LONGEST_REST.min(rest * 2);
        }
    }
}

/// Gives one replay of each tenant a chunk. Returns whether any moved.
async fn round(parts: &Parts) -> store::Result<bool> {
    let (mut moved, mut failure) = (false, None);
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
    let Parts { store, vault, wakeups, tenants, .. } = parts;
    let Some(subscription) = store.readable_subscription(vault, lane).await? else { return Ok(false) };
    let chunk = chunk(&subscription.document);
    if backlog >= chunk {
        return Ok(false);
    }
    let standing = tenants.standing_now(&subscription.tenant).await?;
    let index = Index::with(&subscription.tenant, subscription.document.selection(), &standing.rules);
    let added =
        store.step_replay(&subscription, chunk as usize, |event| !index.select(event).is_empty()).await?;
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
