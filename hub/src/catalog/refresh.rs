//! Polls a manifest's URL whenever it is due, on whichever replica gets its lease.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use opentelemetry::KeyValue;
use uuid::Uuid;

use super::{
    Catalog,
    fetch::{Fetcher, Poll},
    review::{Origin, Result},
};
use crate::{
    manifest::{Finding, Outcome, Verdict},
    platform::tokens::Tokens,
    store::{bounded, catalog::polls::Due},
};

/// How long a dead replica keeps others from polling. A live one renews it.
const LEASE: Duration = Duration::from_secs(10);

const LOOK_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Keeps one URL's manifest fresh.
pub struct Poller {
    catalog: Arc<Catalog>,
    fetcher: Fetcher,
    poll: Poll,
    has_run: AtomicBool,
}

impl Poller {
    /// How often to see whether the poll is due.
    pub fn period(&self) -> Duration {
        LOOK_EVERY.min(self.catalog.config.producers.refresh / 2)
    }

    /// A replica that starts polls at once, unless another holds the lease.
    pub async fn run_once(self: Arc<Self>) -> anyhow::Result<()> {
        let interval = self.catalog.config.producers.refresh;
        let after = if self.has_run.load(Relaxed) { interval } else { Duration::ZERO };
        let due = Due { after_success: after, after_failure: after.min(RETRY_AFTER) };
        self.catalog.refresh_if(due, &self.fetcher, &self.poll).await?;
        self.has_run.store(true, Relaxed);
        Ok(())
    }
}

impl Catalog {
    pub fn pollers(self: &Arc<Self>, tokens: &Arc<Tokens>) -> reqwest::Result<Vec<Arc<Poller>>> {
        if self.polls.is_empty() {
            return Ok(Vec::new());
        }
        let fetcher = Fetcher::new(self.config.producers.timeout, tokens.clone())?;
        let poller = |poll: &Poll| Poller {
            catalog: self.clone(),
            fetcher: fetcher.clone(),
            poll: poll.clone(),
            has_run: false.into(),
        };
        Ok(self.polls.iter().map(poller).map(Arc::new).collect())
    }

    /// After an error no attempt is recorded, so the poll is made again once the lease has expired.
    async fn refresh_if(&self, due: Due, fetcher: &Fetcher, poll: &Poll) -> Result<()> {
        let holder = Uuid::new_v4();
        if !bounded(self.store.lease_poll(&poll.key, holder, LEASE, due)).await? {
            return Ok(());
        }
        let hold = async {
            loop {
                tokio::time::sleep(LEASE / 4).await;
                if !bounded(self.store.renew_poll(&poll.key, holder, LEASE)).await? {
                    return Result::<()>::Ok(());
                }
            }
        };
        let verdict = tokio::select! {
            verdict = self.refresh(fetcher, poll) => verdict?,
            lost = hold => return lost,
        };
        let outcome = verdict.outcome.as_str();
        if let Some(Finding { pointer, message: reason, .. }) = verdict.reason() {
            tracing::warn!(
                url = poll.shown,
                outcome,
                pointer,
                reason,
                "a manifest was not refreshed; see /admin/producers"
            );
        }
        let refreshes = self.meter.u64_counter("streaming_hub_manifest_refreshes_total").build();
        refreshes.add(1, &[KeyValue::new("outcome", outcome)]);
        Ok(bounded(self.store.finish_poll(&poll.key, holder, &poll.shown, &verdict)).await?)
    }

    async fn refresh(&self, fetcher: &Fetcher, poll: &Poll) -> Result<Verdict> {
        let bytes = match fetcher.manifest(poll).await {
            Ok(bytes) => bytes,
            Err(why) => {
                return Ok(Verdict { outcome: Outcome::Unreachable, ..Verdict::refusal("fetch", "", why) });
            }
        };
        let manifest = match self.parse(bytes).await {
            Ok(manifest) => manifest,
            Err(verdict) => return Ok(verdict),
        };
        let fetched = fetcher.schemas(poll, &manifest).await;
        self.review(&manifest, Origin::Poll(poll, &fetched)).await
    }
}
