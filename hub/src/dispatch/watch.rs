//! Disables subscriptions that only fail, deletes idle temporary ones, and publishes their changes of state.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use crate::{
    event::Event,
    ingest::{Ingest, IngestError, Transport},
    parts::Parts,
    store::{Store, bounded, notices::Notice},
    subscription::Status,
    time::duration::Span,
};

/// How many subscriptions or notices one query returns.
const BATCH: i64 = 200;

/// Any number of replicas may run it at once.
pub async fn run_once(parts: &Parts, ingest: &Ingest) -> Result<()> {
    let Parts { config, store, wakeups, .. } = parts;
    bounded(store.note_changes(config.health.failing_after)).await?;
    if config.health.auto_disable {
        disable_failing(parts).await?;
    }
    publish_notices(store, ingest).await?;
    for (tenant, id) in bounded(store.idle_subscriptions(BATCH)).await? {
        if let Some(watermark) = bounded(store.delete_subscription(&tenant, id)).await? {
            wakeups.announce(watermark, Vec::new());
            tracing::info!(subscription = %id, %tenant, "deleted: nobody was reading it");
        }
    }
    Ok(())
}

/// The notices of a tenant whose events this replica cannot match are left for another, and hold up no others.
async fn publish_notices(store: &Store, ingest: &Ingest) -> Result<()> {
    let mut unmatchable = Vec::new();
    loop {
        let (known, mut published) = (unmatchable.len(), Vec::new());
        for notice in bounded(store.notices(BATCH, &unmatchable)).await? {
            if unmatchable.contains(&notice.tenant()) {
                continue;
            }
            // A notice that is stored twice has the same id, and so counts as a duplicate.
            match ingest.submit(vec![Arc::new(event(&notice)?)], Transport::Hub, None).await {
                Ok(_) => published.push(notice),
                Err(IngestError::Unmatchable(_)) => unmatchable.push(notice.tenant()),
                Err(error) => return Err(error.into()),
            }
        }
        if !published.is_empty() {
            bounded(store.forget_notices(&published)).await?;
        }
        if unmatchable.len() == known {
            return Ok(());
        }
    }
}

async fn disable_failing(Parts { config, store, vault, wakeups, .. }: &Parts) -> Result<()> {
    let (window, spread) = (config.health.failure_window, config.health.failure_spread);
    for (lane, revision, last_error) in bounded(store.lanes_to_disable(window, spread, BATCH)).await? {
        let found = bounded(store.readable_subscription(vault, lane)).await?;
        let Some(mut subscription) =
            found.filter(|found| found.revision == revision && found.status == Status::Active)
        else {
            continue;
        };
        let reason = format!("nothing was delivered for {}; the last error was: {last_error}", Span(window));
        subscription.disable(&reason);
        if let Ok(watermark) = bounded(store.save_subscription(vault, None, &mut subscription)).await? {
            wakeups.announce(watermark, Vec::new());
            tracing::warn!(subscription = %subscription.id, tenant = %subscription.tenant, "disabled: it only fails");
        }
    }
    Ok(())
}

fn event(notice: &Notice) -> Result<Event> {
    let Notice { at, state, reason, subscription, .. } = notice;
    let data = json!({"subscription": subscription, "name": notice.name(), "state": state, "reason": reason});
    let kind = format!("subscription.{state}");
    Ok(Event::of_hub(&notice.tenant(), &kind, &notice.event_id(), *subscription, *at, &data)?)
}
