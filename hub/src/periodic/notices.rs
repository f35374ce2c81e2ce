//! Disables subscriptions that only fail, deletes idle temporary ones, and publishes their changes of state.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::{
    event::{Draft, Event},
    ingest::{Ingest, IngestError, Transport},
    parts::Parts,
    store::{HUB, Store, bounded, history::notices::Notice},
    subscription::Status,
    time::duration::Span,
};

/// How many subscriptions or notices one query returns.
const BATCH: i64 = 200;

/// A notice that takes this long to publish is its tenant's last of the round.
const SLOW_SUBMIT: Duration = Duration::from_millis(100);
const LONGEST_SUBMIT: Duration = Duration::from_secs(2);

pub async fn run_once(parts: Parts, ingest: Ingest) -> Result<()> {
    let Parts { config, store, wakeups, .. } = &parts;
    bounded(store.forget_ended_holds()).await?;
    bounded(store.note_changes(config.health.failing_after)).await?;
    if config.health.auto_disable {
        disable_failing(&parts).await?;
    }
    publish_notices(store, &ingest).await?;
    for (tenant, id) in bounded(store.idle_subscriptions(BATCH)).await? {
        if let Some(watermark) = bounded(store.delete_subscription(HUB, &tenant, id, None)).await? {
            wakeups.announce(watermark);
            tracing::info!(subscription = %id, %tenant, "deleted: nobody was reading it");
        }
    }
    Ok(())
}

/// The notices of a tenant whose events this replica cannot match, or whose filters are slow, are left for a
/// later round, and hold up no others.
async fn publish_notices(store: &Store, ingest: &Ingest) -> Result<()> {
    let mut left = Vec::new();
    loop {
        let (known, mut published) = (left.len(), Vec::new());
        for notice in bounded(store.notices(BATCH, &left)).await? {
            if left.contains(&notice.tenant()) {
                continue;
            }
            // A notice that is stored twice has the same id, and so counts as a duplicate.
            let (started, events) = (Instant::now(), vec![Arc::new(event(&notice)?)]);
            let submitted = timeout(LONGEST_SUBMIT, ingest.submit(events, Transport::Hub, None)).await;
            if started.elapsed() > SLOW_SUBMIT || matches!(submitted, Ok(Err(IngestError::Unmatchable(_)))) {
                left.push(notice.tenant());
            }
            match submitted {
                Ok(Ok(_)) => published.push(notice),
                Ok(Err(IngestError::Unmatchable(_))) | Err(_) => {}
                Ok(Err(error)) => return Err(error.into()),
            }
        }
        if !published.is_empty() {
            bounded(store.forget_notices(&published)).await?;
        }
        if left.len() == known {
            return Ok(());
        }
    }
}

async fn disable_failing(Parts { config, store, vault, wakeups, .. }: &Parts) -> Result<()> {
    let (window, spread) = (config.health.failure_window, config.health.failure_spread);
    for (lane, revision, last_error) in bounded(store.lanes_to_disable(window, spread, BATCH)).await? {
        let found = bounded(store.readable_subscription(vault, lane)).await?;
        let Some(old) = found.filter(|found| found.revision == revision && found.status == Status::Active)
        else {
            continue;
        };
        let reason = format!("nothing was delivered for {}; the last error was: {last_error}", Span(window));
        let mut subscription = old.clone();
        subscription.disable(&reason);
        if let Ok(watermark) = bounded(store.save_subscription(HUB, None, &old, &mut subscription)).await? {
            wakeups.announce(watermark);
            tracing::warn!(subscription = %subscription.id, tenant = %subscription.tenant, "disabled: it only fails");
        }
    }
    Ok(())
}

fn event(notice: &Notice) -> Result<Event> {
    let Notice { at, state, reason, subscription, .. } = notice;
    let data = json!({"subscription": subscription, "name": notice.name(), "state": state, "reason": reason});
    let kind = format!("subscription.{state}");
    Ok(Event::of_hub(
        &notice.tenant(),
        &kind,
        &notice.event_id(),
        *subscription,
        *at,
        Draft::with_data(Some(data.to_string().into())),
    )?)
}
